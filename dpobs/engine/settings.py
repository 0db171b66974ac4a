"""A config's `train_cfg` section."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from dpobs.datasets import SampleSet
from dpobs.datasets.rendered import RenderedSet
from dpobs.errors import DpobsError
from dpobs.utils.precision import PRECISIONS
from dpobs.utils.validation import validate_choice

_MAX_DEFAULT_WORKERS = 12
_STREAMING_WORKERS = 2  # they decode uncached scenes ahead of a CPU step


@dataclass(frozen=True)
class TrainSettings:
    """The settings that apply to all stages of a run.

    Args:
        precision: "fast" is mixed bfloat16 where the hardware supports it; "exact" is float32.
        tf32: Let a GPU round float32 convolutions to TF32 in "exact" training steps, as PyTorch does by default.
        ema: The EMA decay, between 0 and 1. If set, the EMA weights are the ones validated and saved.
        validations: The maximum number of validations. Short runs have fewer.
        select_by: The validation metric that selects the best weights.
        save_interval: Also keep the weights of every this many steps. None keeps only the best and the latest.
        micro_batch: The maximum number of samples per forward pass. None selects as many as fit in memory.
        workers: The number of data loader processes. None selects up to 12 per GPU; on a CPU 0, or 2 if the
            scenes exceed `data.scene_cache_gb`.
        render_on_cpu: Render the samples in the workers instead of on the training device.
        pictures: The number of samples that each validation visualizes.
        layer_cache: Arguments of `LayerCacheSettings`, to composite rendered samples from cached layers. It replaces
            a stage's `echoes` and `render_on_cpu`. Stored datasets and stages with clips do not use it.
        cudnn_benchmark: Let cuDNN search for the fastest convolution algorithms. Configs set it in `env_cfg`.
    """

    precision: str = "fast"
    tf32: bool = True
    ema: float | None = None
    validations: int = 10
    select_by: str = "psnr"
    save_interval: int | None = None
    micro_batch: int | None = None
    workers: int | None = None
    render_on_cpu: bool = False
    pictures: int = 3
    layer_cache: Mapping[str, Any] | None = None
    cudnn_benchmark: bool = True

    def __post_init__(self) -> None:
        validate_choice("precision", self.precision, PRECISIONS)
        if self.ema is not None and not 0 < self.ema < 1:
            raise DpobsError(f"train_cfg.ema={self.ema!r} must be None or a decay between 0 and 1, such as 0.995")
        minimums = {"validations": 1, "save_interval": 1, "micro_batch": 1, "workers": 0, "pictures": 0}
        for name, minimum in minimums.items():
            value = getattr(self, name)
            if value is not None and value < minimum:
                raise DpobsError(f"train_cfg.{name}={value!r} must be an integer of at least {minimum}")

    def get_worker_count(self, device: torch.device, dataset: SampleSet) -> int:
        """Return `workers`, or its default for training on `dataset` on `device`."""
        if self.workers is not None:
            return self.workers
        if device.type != "cuda":
            return _STREAMING_WORKERS if isinstance(dataset, RenderedSet) and dataset.exceeds_scene_cache else 0
        cores_per_rank = (os.process_cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        return max(1, min(_MAX_DEFAULT_WORKERS, cores_per_rank - 1))
