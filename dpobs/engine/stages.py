"""The stages of a training run: their config, and the stream, losses and schedule built from it."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from dpobs.datasets import SampleSet
from dpobs.datasets.layer_cache import LayerCacheSettings
from dpobs.datasets.stream import TrainingStream
from dpobs.engine.gan import Adversary
from dpobs.errors import DpobsError
from dpobs.models.losses.base import Loss
from dpobs.registry import LOSSES, SCHEDULES
from dpobs.structures import Size
from dpobs.synthesis.ranges import validate_probability
from dpobs.utils import dist
from dpobs.utils.validation import build_from_config, validate_type


class DivergedError(DpobsError):
    """A loss, a gradient or a weight is not finite. No checkpoint is affected."""


@dataclass(frozen=True)
class Stage:
    """One entry of a config's `stages` section.

    Args:
        name: The key of the entry.
        seed: The config's seed.
        batch_size: Samples per batch, summed over all ranks.
        crop: (width, height) in pixels.
        losses: Loss configs by logged name; None disables a loss. The model computes only the outputs that they read.
        epochs: Length of the stage in epochs.
        steps: Length of the stage in steps. Overrides `epochs`.
        schedule: Config of the learning-rate schedule. None keeps the learning rate constant.
        lr_factor: Multiplies the learning rate throughout the stage.
        adversary: Arguments of `Adversary`. Its discriminator is initialized at the start of the stage.
        keep_optimizer: Reuse the previous stage's optimizer state.
        freeze_norms: Fraction of the stage, from 0 to 1, after which BatchNorm layers switch to eval mode. The batch
            statistics of a few small crops are noise that the network cannot compensate, especially in color.
        clip_lengths: See `TrainingStream`. Each length must divide `batch_size`.
        echoes: See `TrainingStream`.
        accumulative_counts: Batches per optimizer step. Its default is `optim_wrapper.accumulative_counts`.
    """

    name: str
    seed: int
    batch_size: int
    crop: Sequence[int]
    losses: Mapping[str, Mapping[str, Any] | None]
    epochs: float = 0
    steps: int | None = None
    schedule: Mapping[str, Any] | None = None
    lr_factor: float = 1.0
    adversary: Mapping[str, Any] | None = None
    keep_optimizer: bool = False
    freeze_norms: float = 1.0
    clip_lengths: Sequence[int] = (1,)
    echoes: int = 1
    accumulative_counts: int = 1

    def __post_init__(self) -> None:
        counts = {
            "epochs or steps": self.steps or self.epochs,
            "batch_size": self.batch_size,
            "echoes": self.echoes,
            "accumulative_counts": self.accumulative_counts,
        }
        for key, value in counts.items():
            if value <= 0:
                raise DpobsError(f"{key} must be greater than 0, got {value!r}")
        lengths = self.clip_lengths
        are_divisors = all(type(length) is int and length > 0 and self.batch_size % length == 0 for length in lengths)
        if not lengths or not are_divisors:
            raise DpobsError(
                f"clip_lengths={lengths!r} must be positive integers that divide batch_size={self.batch_size}"
            )
        if self.batch_size // max(lengths) < dist.get_world_size():
            raise DpobsError(
                f"batch_size={self.batch_size} must be at least "
                f"world_size={dist.get_world_size()} * max(clip_lengths)={max(lengths)}"
            )
        validate_probability("freeze_norms", self.freeze_norms)
        if all(loss_config is None for loss_config in self.losses.values()):
            raise DpobsError("has no losses; add at least one to `losses`")


@dataclass(frozen=True)
class BuiltStage:
    """The objects that a `Stage` describes. Training state belongs to `TrainStep`.

    Args:
        config: The stage's config.
        stream: The source of training batches.
        losses: The model's losses by name.
        schedule: Maps the stage's progress, from 0 to 1, to a learning-rate factor.
    """

    config: Stage
    stream: TrainingStream
    losses: Mapping[str, Loss]
    schedule: Callable[[float], float]

    @property
    def batch_size(self) -> int:
        """Samples per step, summed over all ranks and accumulated batches."""
        return self.config.batch_size * self.config.accumulative_counts

    @property
    def steps_per_epoch(self) -> int:
        """The number of steps that cover the dataset once."""
        return math.ceil(len(self.stream.dataset) / self.batch_size)

    @property
    def steps(self) -> int:
        """The configured length in steps, before `Plan` rescales it."""
        return self.config.steps or math.ceil(self.config.epochs * self.steps_per_epoch)

    def build_adversary(self, device: torch.device) -> Adversary | None:
        """Reseed torch and build a new adversary on `device`. Return None if the stage has none."""
        if not self.config.adversary:
            return None
        torch.manual_seed(self.config.seed)
        return build_from_config(Adversary, {**self.config.adversary, "device": device})


def build_stages(config: Mapping[str, Any], dataset: SampleSet) -> list[BuiltStage]:
    """Build the stages of `config` in order, skipping those set to None.

    Args:
        config: A loaded config.
        dataset: Its training dataset.

    Raises:
        DpobsError: If a stage is invalid, or there is none.
    """
    layer_cache = None
    if (cache_arguments := config["train_cfg"].get("layer_cache")) is not None:
        layer_cache = build_from_config(LayerCacheSettings, cache_arguments)
    defaults = {"seed": config["seed"], "accumulative_counts": config["optim_wrapper"].get("accumulative_counts", 1)}
    stages = []
    for name, arguments in config["stages"].items():
        if arguments is None:
            continue
        try:
            validate_type("a stage", arguments, Mapping)
            stage_config = build_from_config(Stage, {"name": name, **defaults, **arguments})
            stages.append(_build_stage(stage_config, dataset, layer_cache))
        except DpobsError as error:
            raise DpobsError(f"stages.{name}: {error}") from None
    if not stages:
        raise DpobsError("stages: must contain at least one stage that is not None")
    return stages


def _build_stage(config: Stage, dataset: SampleSet, layer_cache: LayerCacheSettings | None) -> BuiltStage:
    crop_size = Size.from_config("crop", config.crop)
    return BuiltStage(
        config=config,
        stream=TrainingStream(dataset, crop_size, config.seed, config.clip_lengths, config.echoes, layer_cache),
        losses={name: LOSSES.build(loss) for name, loss in config.losses.items() if loss is not None},
        schedule=SCHEDULES.build(config.schedule or {"type": "StepDecay"}),
    )
