"""The infinite stream of training samples. A sample depends only on the seed and its position in the stream."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch

from dpobs.datasets.base import SampleSet
from dpobs.datasets.layer_cache import LayerCache, LayerCacheSettings
from dpobs.datasets.rendered import RenderedSet
from dpobs.datasets.transforms import TransformPipeline
from dpobs.datasets.workers import move_to_device, run_jobs
from dpobs.structures import Sample, Size
from dpobs.utils import dist

_ECHO_INTERVAL = 32  # batches between two uses of the same batch
_RENDER_CHUNK_SIZE = 2  # samples per render call in a worker; a full batch overflows the CPU cache and is twice as slow
_MAX_DRIFT_PIXELS = 8  # scene motion per frame of a clip, along each axis

# Seed components that make these random streams independent of each other and of the samples' streams.
_SHUFFLE_STREAM_ID = 1
_DRIFT_STREAM_ID = 2
_ECHO_STREAM_ID = 3


class _SampleIndex(NamedTuple):
    position: int  # in the stream; all frames of a clip have the same position
    frame: int


class _LoadRequest(NamedTuple):
    indices: Sequence[_SampleIndex]
    render: bool


class _LoadResult(NamedTuple):
    data: Any  # a CPU batch if the request had `render`, else the results of `SampleSet.draw`
    generators: Sequence[np.random.Generator]  # one per sample; the transforms continue them


class TrainingStream:
    """Augmented random crops of a dataset, reshuffled every epoch.

    Args:
        dataset: The training split.
        crop: The crop size.
        seed: The seed of the run.
        clip_lengths: Batches cycle through these lengths. With a length above 1, a batch consists of clips of that
            many consecutive frames in which the scene drifts, and `frame` holds each sample's index in its clip.
        echoes: Data echoing: how many times each batch is used, with new augmentation, which saves rendering time.
        layer_cache: Composite the samples from a `LayerCache` instead of echoing. Stored datasets and clips ignore it.
    """

    def __init__(
        self,
        dataset: SampleSet,
        crop: Size,
        seed: int,
        clip_lengths: Sequence[int] = (1,),
        echoes: int = 1,
        layer_cache: LayerCacheSettings | None = None,
    ) -> None:
        self.dataset = dataset
        self.crop = crop
        self.seed = seed
        self.clip_lengths = clip_lengths
        self.echoes = echoes
        self.pipeline = TransformPipeline(dataset.options.transforms)
        self.layer_cache = layer_cache if isinstance(dataset, RenderedSet) and max(clip_lengths) == 1 else None

    def estimate_cache_bytes(self, batch_size: int) -> int:
        """Return an upper bound on the device memory that this rank's layer cache needs."""
        if self.layer_cache is None:
            return 0
        return self.layer_cache.estimate_bytes(
            self.dataset.options, self.crop, len(dist.shard_by_rank(range(batch_size)))
        )

    def iterate_batches(
        self,
        start: int,
        count: int,
        batch_size: int,
        device: torch.device,
        workers: int = 0,
        on_cpu: bool = False,
        compile_options: Mapping[str, Any] | None = None,
    ) -> Iterator[Sample]:
        """Yield this rank's shard of consecutive batches. Resuming needs no replay of earlier batches.

        Args:
            start: The stream position of the first sample.
            count: The number of batches.
            batch_size: The batch size summed over all ranks.
            device: The device of the returned batches.
            workers: The number of data loader workers.
            on_cpu: Render in the workers. Otherwise they only sample parameters, and `device` renders.
            compile_options: Arguments of `torch.compile` for the layer cache, or None to run it eagerly.

        Raises:
            DpobsError: If a sample cannot be loaded.
        """
        if workers:
            self.dataset.preload()
        if self.layer_cache is None:
            return self._render_batches(start, count, batch_size, device, workers, on_cpu)
        assert isinstance(self.dataset, RenderedSet)
        cache = LayerCache(self.dataset, self.pipeline, self.crop, self.seed, batch_size, self.layer_cache)
        return cache.iterate_batches(start, count, device, workers, compile_options)

    def _render_batches(
        self, start: int, count: int, batch_size: int, device: torch.device, workers: int, on_cpu: bool
    ) -> Iterator[Sample]:
        batch_positions = range(start, start + count * batch_size, batch_size)
        echo_period = _ECHO_INTERVAL * batch_size

        def get_source_position(position: int) -> int:
            """Return the position of the batch that the batch at `position` echoes, which may be itself."""
            echo_index = position // echo_period % self.echoes
            return position - echo_index * echo_period

        def needs_loading(position: int) -> bool:
            # The echo cache is empty during the first period after `start`.
            return get_source_position(position) == position or position - echo_period < start

        requests = (
            _LoadRequest(self._list_sample_indices(get_source_position(position), batch_size), on_cpu)
            for position in batch_positions
            if needs_loading(position)
        )
        results = run_jobs(self._load_batch, requests, workers, pin_memory=on_cpu and device.type == "cuda")
        echo_cache: dict[int, Sample] = {}
        for position in batch_positions:
            if needs_loading(position):
                data, generators = next(results)
                batch = move_to_device(data, device) if on_cpu else self.dataset.assemble(data, device)
                if self.echoes > 1:
                    echo_cache[position % echo_period] = batch
            source_position = get_source_position(position)
            indices = self._list_sample_indices(source_position, batch_size)
            if source_position != position:
                batch = echo_cache[position % echo_period]
                generators = [
                    np.random.default_rng([self.seed, index.position, _ECHO_STREAM_ID, position]) for index in indices
                ]
            augmented = self.pipeline.apply(batch, move_to_device(self.pipeline.draw(generators), device), generators)
            frames = [index.frame for index in indices]
            yield augmented | ({"frame": torch.tensor(frames)} if any(frames) else {})

    def _list_sample_indices(self, batch_position: int, batch_size: int) -> list[_SampleIndex]:
        """Return this rank's samples of the batch at `batch_position`. A clip is never divided between ranks."""
        clip_length = self.clip_lengths[batch_position // batch_size % len(self.clip_lengths)]
        clip_positions = dist.shard_by_rank(range(batch_position, batch_position + batch_size, clip_length))
        return [_SampleIndex(position, frame) for position in clip_positions for frame in range(clip_length)]

    def _load_batch(self, request: _LoadRequest) -> _LoadResult:
        """Draw one batch, and render it if requested. This runs in a data loader worker."""
        draws, generators = zip(*map(self._draw_sample, request.indices), strict=True)
        return _LoadResult(self._render_on_cpu(draws) if request.render else draws, generators)

    def _draw_sample(self, index: _SampleIndex) -> tuple[Any, np.random.Generator]:
        epoch, offset = divmod(index.position, len(self.dataset))
        dataset_index = int(_get_epoch_permutation(self.seed, epoch, len(self.dataset))[offset])
        drift_rng = np.random.default_rng([self.seed, index.position, _DRIFT_STREAM_ID])
        shift_x, shift_y = index.frame * drift_rng.integers(-_MAX_DRIFT_PIXELS, _MAX_DRIFT_PIXELS + 1, 2)
        rng = np.random.default_rng([self.seed, index.position])
        return self.dataset.draw(dataset_index, rng, self.crop, (int(shift_x), int(shift_y))), rng

    def _render_on_cpu(self, draws: Sequence[Any]) -> Sample:
        chunks = [
            self.dataset.assemble(draws[start : start + _RENDER_CHUNK_SIZE], "cpu")
            for start in range(0, len(draws), _RENDER_CHUNK_SIZE)
        ]
        return {key: torch.cat([chunk[key] for chunk in chunks]) for key in chunks[0]}


@lru_cache(maxsize=2)
def _get_epoch_permutation(seed: int, epoch: int, length: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch, _SHUFFLE_STREAM_ID]).permutation(length)
