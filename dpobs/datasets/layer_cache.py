"""Training batches that are composited on the training device from cached, already blurred layers.

Rendering an obstruction takes a CPU core 0.1 s or more, but blending it over a scene takes a few elementwise
operations. So workers render entries, each a scene with its blurred layer, and every entry serves many samples.

Each index of the batch has its own ring buffer of entries, a lane. A lane's contents are a function of the seed and
the batch number, so a sample depends neither on the number of workers or processes, nor on a resume.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dpobs.datasets.base import DataOptions
from dpobs.datasets.rendered import RenderedSet
from dpobs.datasets.transforms import TransformPipeline
from dpobs.datasets.workers import move_to_device, run_jobs
from dpobs.errors import DpobsError
from dpobs.structures import Sample, Size
from dpobs.synthesis.recompositing import extract_layer, recomposite
from dpobs.utils import dist
from dpobs.utils.pixel_noise import MAX_NOISE_SEED

_ENTRY_STREAM = 4  # separates the entries' generators from the samples' generators


@dataclass(frozen=True)
class LayerCacheSettings:
    """The `train_cfg.layer_cache` section of a config.

    Args:
        reuse: The mean number of samples that one rendered entry serves.
        depth: The number of entries per index of the batch.
        margin: Entries are larger than the crop by this many pixels on each side, so that their crops vary.

    Raises:
        DpobsError: If a value is out of range.
    """

    reuse: int = 4
    depth: int = 16
    margin: int = 16

    def __post_init__(self) -> None:
        for name, minimum in (("reuse", 1), ("depth", 1), ("margin", 0)):
            if getattr(self, name) < minimum:
                raise DpobsError(f"train_cfg.layer_cache.{name}={getattr(self, name)}: must be at least {minimum}")

    def get_entry_size(self, crop: Size) -> Size:
        """Return the size of the entries that serve samples of size `crop`."""
        return Size(crop.width + 2 * self.margin, crop.height + 2 * self.margin)

    def estimate_bytes(self, options: DataOptions, crop: Size, lane_count: int) -> int:
        """Return an upper bound on the memory of a cache with `lane_count` lanes."""
        view_count = 3 if options.picture else 2
        channel_count = 3 if options.is_color("image") else 1
        plane_count = view_count * (2 * channel_count + 3) + 1  # scene, foreground, three masks, and `radial`
        return lane_count * self.depth * math.prod(self.get_entry_size(crop)) * plane_count * torch.half.itemsize


class _Job(NamedTuple):
    entries: list[tuple[int, int]]  # the lane and the sequence number of each entry to render
    positions: list[int]  # of the samples to draw; empty while the cache is being filled


class _JobResult(NamedTuple):
    slots: Tensor  # (N,) the cache indices of `entries`
    entries: Sample  # (N, ...) tensors; empty if N is 0
    selections: Tensor  # (B, 7) the rows of `_draw_selection`
    transform_parameters: dict[int, Tensor]
    generators: list[np.random.Generator]  # only for per-sample transforms


class LayerCache:
    """Makes random crops, each a cached layer over a cached scene, with new sensor noise.

    A layer that depends on its scene, as a raindrop's refraction does, keeps that scene at another offset.

    Args:
        dataset: The scenes and their renderer.
        pipeline: The transforms.
        crop: The sample size.
        seed: The run's seed.
        batch_size: The batch size, summed over all processes.
        settings: The size of the cache and its refresh rate.
    """

    def __init__(
        self,
        dataset: RenderedSet,
        pipeline: TransformPipeline,
        crop: Size,
        seed: int,
        batch_size: int,
        settings: LayerCacheSettings,
    ) -> None:
        self.dataset = dataset
        self.crop = crop
        self.seed = seed
        self.batch_size = batch_size
        self.settings = settings
        self.pipeline = pipeline
        self.lanes = dist.shard_by_rank(range(batch_size))

    def iterate_batches(
        self, start: int, count: int, device: torch.device, workers: int, compile_options: Mapping[str, Any] | None
    ) -> Iterator[Sample]:
        """Yield this process's shard of `count` batches on `device`, from the sample position `start` on.

        Args:
            start: The position of the first sample.
            count: The number of batches.
            device: The device that holds the cache and composites the batches.
            workers: The number of processes that render entries. With 0 the calling process does.
            compile_options: Arguments of `torch.compile` for compositing and transforms, or None to run them eagerly.
        """
        compose = self._compose
        if compile_options is not None:
            compose = torch.compile(compose, **{"dynamic": False, **compile_options})
        cache: Sample = {}
        for result in run_jobs(self._run_job, self._plan_jobs(start, count), workers, device.type == "cuda"):
            slots, entries, selections, parameters, generators = move_to_device(result, device)
            for name, values in entries.items():
                if name not in cache:
                    cache[name] = values.new_empty(len(self.lanes) * self.settings.depth, *values.shape[1:])
                cache[name].index_copy_(0, slots, values)
            if len(selections):
                batch = compose(cache, selections, parameters)
                yield batch if self.pipeline.is_batched else self.pipeline.apply(batch, parameters, generators)

    def _plan_jobs(self, start: int, count: int) -> Iterator[_Job]:
        """Yield the jobs that fill the cache as it was before position `start`, then one job per batch."""
        first_batch = start // self.batch_size
        for lane in self.lanes:
            newest = self._get_newest_entry(lane, first_batch - 1)
            for sequence_number in range(newest, newest - self.settings.depth, -1):
                yield _Job([(lane, sequence_number)], [])
        for offset in range(count):
            batch_number = first_batch + offset
            refreshed = [lane for lane in self.lanes if (batch_number + lane) % self.settings.reuse == 0]
            yield _Job(
                [(lane, self._get_newest_entry(lane, batch_number)) for lane in refreshed],
                [start + offset * self.batch_size + lane for lane in self.lanes],
            )

    def _get_newest_entry(self, lane: int, batch_number: int) -> int:
        """Return the sequence number of a lane's newest entry. Lanes are refreshed in turn, which evens the load."""
        return (batch_number + lane) // self.settings.reuse + self.settings.depth

    def _run_job(self, job: _Job) -> _JobResult:
        depth = self.settings.depth
        slots = [self.lanes.index(lane) * depth + sequence_number % depth for lane, sequence_number in job.entries]
        entries = [self._render_entry(lane, sequence_number) for lane, sequence_number in job.entries]
        generators = [np.random.default_rng([self.seed, position]) for position in job.positions]
        return _JobResult(
            torch.tensor(slots, dtype=torch.int64),
            {name: torch.cat([entry[name] for entry in entries]) for name in entries[0]} if entries else {},
            torch.tensor([self._draw_selection(rng, index) for index, rng in enumerate(generators)]),
            self.pipeline.draw(generators) if generators else {},
            [] if self.pipeline.is_batched else generators,
        )

    def _render_entry(self, lane: int, sequence_number: int) -> Sample:
        rng = np.random.default_rng([self.seed, sequence_number, _ENTRY_STREAM, self.batch_size, lane])
        parameters = self.dataset.draw(0, rng, self.settings.get_entry_size(self.crop))
        radial = self.dataset.compute_radial([parameters])
        return extract_layer(self.dataset.renderer, parameters) | {"radial": radial.half()}

    def _draw_selection(self, rng: np.random.Generator, lane_index: int) -> Sequence[int]:
        """Draw the cache indices of a layer and a scene, the (x, y) crop offset of each, and a noise seed."""
        slots = lane_index * self.settings.depth + rng.integers(self.settings.depth, size=2)
        offsets = rng.integers(2 * self.settings.margin + 1, size=4)
        return [*slots.tolist(), *offsets.tolist(), int(rng.integers(MAX_NOISE_SEED))]

    def _compose(self, cache: Sample, selections: Tensor, transform_parameters: dict[int, Tensor]) -> Sample:
        layer_slots, scene_slots, layer_offsets, scene_offsets, noise_seeds = selections.split([1, 1, 2, 2, 1], dim=1)
        layer_slots, scene_slots = layer_slots[:, 0], scene_slots[:, 0]
        # Unobstructed entries have their own scene statistics (`with_scenery`, `before_focus_if_clear`).
        is_same_class = cache["is_obstructed"][scene_slots] == cache["is_obstructed"][layer_slots]
        scene_slots = torch.where(is_same_class & ~cache["depends_on_scene"][layer_slots], scene_slots, layer_slots)
        if self.dataset.renderer.compositor.blur_composite:  # the layer contains the blurred scene
            scene_slots, scene_offsets = layer_slots, layer_offsets

        layer = {}
        for name, values in cache.items():
            if name in ("foreground", "opacity", "sharp_opacity", "is_brightened", "radial"):
                layer[name] = self._crop_entries(values, layer_slots, layer_offsets)
            elif name != "scene":
                layer[name] = values[layer_slots]
        scene = self._crop_entries(cache["scene"], scene_slots, scene_offsets)
        batch = recomposite(self.dataset.renderer, layer, scene, noise_seeds[:, 0]) | {"radial": layer["radial"]}
        return self.pipeline.apply(batch, transform_parameters) if self.pipeline.is_batched else batch

    def _crop_entries(self, entries: Tensor, slots: Tensor, offsets: Tensor) -> Tensor:
        """Gather (B, ..., h, w) float32 crops from (N, ..., H, W) entries at (B,) slots and (B, 2) offsets."""
        windows = entries.unfold(-2, self.crop.height, 1).unfold(-2, self.crop.width, 1)  # (N, ..., y, x, h, w)
        return windows.movedim((-4, -3), (1, 2))[slots, offsets[:, 1], offsets[:, 0]].float()
