"""The base class of batched transforms, and the pipeline that runs them together with per-sample ones."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from mmcv.transforms import BaseTransform
from torch import Tensor

from dpobs.registry import TRANSFORMS
from dpobs.structures import Sample, stack_samples, unstack_batch


class BatchTransform(BaseTransform):
    """A transform in two steps: `draw` samples numbers on the CPU, and `apply` runs on a whole batch on any device.

    It is also an mmcv transform of one sample, which holds its generator under the key "rng".
    """

    @abstractmethod
    def draw(self, rng: np.random.Generator) -> Sequence[float]:
        """Return the N random parameters of one sample. N must be constant."""

    @abstractmethod
    def apply(self, batch: Sample, *parameters: Tensor) -> Sample:
        """Transform a batch with static shapes and without reading a tensor's value on the host.

        Args:
            batch: (B, C, H, W) tensors, which must not be modified in place.
            parameters: The N parameters of `draw`, each as a (B, 1, 1, 1) float32 tensor.
        """

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        sample = dict(results)
        rng = sample.pop("rng")
        device = next(iter(sample.values())).device
        parameters = torch.tensor([self.draw(rng)], dtype=torch.float32, device=device)
        return unstack_batch(self.apply(stack_samples([sample]), *_split_columns(parameters)))[0] | {"rng": rng}


class TransformPipeline:
    """Runs the transforms of `data.transforms` in order.

    Args:
        configs: Each builds a `BatchTransform`, or an mmcv transform of one sample.
    """

    def __init__(self, configs: Sequence[Mapping[str, Any]]) -> None:
        self.transforms = [TRANSFORMS.build(config) for config in configs]
        self.is_batched = all(isinstance(transform, BatchTransform) for transform in self.transforms)

    def draw(self, generators: Sequence[np.random.Generator]) -> dict[int, Tensor]:
        """Return the (B, N) parameters of each `BatchTransform` by its index, from one generator per sample."""
        return {
            index: torch.tensor([transform.draw(rng) for rng in generators], dtype=torch.float32)
            for index, transform in enumerate(self.transforms)
            if isinstance(transform, BatchTransform)
        }

    def apply(
        self, batch: Sample, parameters: Mapping[int, Tensor], generators: Sequence[np.random.Generator] = ()
    ) -> Sample:
        """Transform a batch. The result has the keys of `batch`, in the same order.

        Args:
            batch: (B, C, H, W) tensors.
            parameters: The result of `draw`, on the device of `batch`.
            generators: One per sample. Only per-sample transforms use them.
        """
        names = list(batch)
        for index, transform in enumerate(self.transforms):
            if index in parameters:
                batch = transform.apply(batch, *_split_columns(parameters[index]))
            else:
                samples = zip(unstack_batch(batch), generators, strict=True)
                results = [transform(sample | {"rng": rng}) for sample, rng in samples]
                batch = stack_samples([{name: result[name] for name in names} for result in results])
        return {name: batch[name] for name in names}


def apply_where(flag: Tensor, function: Callable[..., Sample], batch: Sample, *parameters: Tensor) -> Sample:
    """Transform the samples whose (B, 1, 1, 1) `flag` is above 0.

    Args:
        flag: Selects the samples.
        function: Maps a batch and its `parameters` to the tensors that change.
        batch: (B, C, H, W) tensors.
        parameters: Tensors with one row per sample.
    """
    if flag.device.type != "cpu" or torch.compiler.is_compiling():
        changed = function(batch, *parameters)
        return batch | {name: torch.where(flag > 0, values, batch[name]) for name, values in changed.items()}
    # On a CPU, reading the flags is free and computing the other samples is not.
    indices = flag.flatten().nonzero()[:, 0]
    if not len(indices):
        return batch
    selected = {name: values.index_select(0, indices) for name, values in batch.items()}
    changed = function(selected, *(values[indices] for values in parameters))
    return batch | {
        name: batch[name].index_copy(0, indices, values.expand_as(selected[name])) for name, values in changed.items()
    }


def _split_columns(parameters: Tensor) -> tuple[Tensor, ...]:
    return parameters[..., None, None, None].unbind(1)
