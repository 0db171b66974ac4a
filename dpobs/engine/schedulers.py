"""Learning-rate schedules: stateless maps from a stage's progress (0 to 1) to a factor, for any number of steps."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from dpobs.errors import DpobsError
from dpobs.registry import SCHEDULES


@dataclass(frozen=True, kw_only=True)
class _WarmupSchedule(ABC):
    """A decay after an optional linear warm-up.

    Args:
        warmup: Fraction of the stage, in [0, 1), during which the factor rises linearly from 0.
    """

    warmup: float = 0.0

    def __post_init__(self) -> None:
        if not 0 <= self.warmup < 1:
            raise DpobsError(f"{type(self).__name__}: warmup={self.warmup!r} must be at least 0 and less than 1")

    def __call__(self, progress: float) -> float:
        if progress < self.warmup:
            return progress / self.warmup
        return self._compute_decay(progress)

    @abstractmethod
    def _compute_decay(self, progress: float) -> float:
        """Return the factor at the stage's `progress`, which is at least `warmup`."""

    def _get_decay_progress(self, progress: float) -> float:
        """Map the part of the stage after the warm-up to [0, 1]."""
        return (progress - self.warmup) / (1 - self.warmup)


@SCHEDULES.register_module()
@dataclass(frozen=True)
class StepDecay(_WarmupSchedule):
    """Multiply the learning rate by `factor` at each milestone.

    Args:
        milestones: Fractions of the stage, from 0 to 1. With none, the learning rate is constant.
        factor: The multiplier per milestone.
    """

    milestones: Sequence[float] = ()
    factor: float = 0.1

    def _compute_decay(self, progress: float) -> float:
        decay_count = sum(progress >= milestone for milestone in self.milestones)
        return self.factor**decay_count


@SCHEDULES.register_module()
@dataclass(frozen=True)
class LinearDecay(_WarmupSchedule):
    """Linear decay from 1 to `floor`.

    Args:
        floor: The final factor.
    """

    floor: float = 0.0

    def _compute_decay(self, progress: float) -> float:
        return 1 + (self.floor - 1) * self._get_decay_progress(progress)


@SCHEDULES.register_module()
@dataclass(frozen=True)
class PolynomialDecay(_WarmupSchedule):
    """Decay from 1 to `floor` in proportion to `(1 - progress) ** power`.

    Args:
        power: A positive exponent.
        floor: The final factor.
    """

    power: float = 1.0
    floor: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.power <= 0:
            raise DpobsError(f"PolynomialDecay: power={self.power!r} must be greater than 0")

    def _compute_decay(self, progress: float) -> float:
        return self.floor + (1 - self.floor) * (1 - self._get_decay_progress(progress)) ** self.power


@SCHEDULES.register_module()
@dataclass(frozen=True)
class CosineDecay(_WarmupSchedule):
    """Cosine annealing from 1 to `floor`.

    Args:
        floor: The factor at the end of the cosine.
        span: (start, end) of the cosine, from 0 to 1, that this stage covers when one cosine spans several stages.
    """

    floor: float = 0.0
    span: Sequence[float] = (0.0, 1.0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.span) != 2:
            raise DpobsError(f"CosineDecay: span={self.span!r} must be (start, end)")

    def _compute_decay(self, progress: float) -> float:
        start, end = self.span
        return _interpolate_cosine(1, self.floor, start + (end - start) * self._get_decay_progress(progress))


@SCHEDULES.register_module()
@dataclass(frozen=True)
class CosineRestarts(_WarmupSchedule):
    """Cosine annealing to `floor` in each of several periods.

    Args:
        periods: The relative length of each period, in any unit. Together they fill the stage after the warm-up.
        restart_weights: The factor at the start of each period. None is 1 for all.
        floor: The factor at the end of each period.
    """

    periods: Sequence[float]
    restart_weights: Sequence[float] | None = None
    floor: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.periods or not all(isinstance(period, int | float) and period > 0 for period in self.periods):
            raise DpobsError(f"CosineRestarts: periods={self.periods!r} must be one or more positive numbers")
        if self.restart_weights is not None and len(self.restart_weights) != len(self.periods):
            raise DpobsError(
                f"CosineRestarts: restart_weights={self.restart_weights!r} must have one value for each of "
                f"periods={self.periods!r}"
            )

    def _compute_decay(self, progress: float) -> float:
        # Rounding keeps a step that falls exactly on a restart out of the previous period.
        position = round(self._get_decay_progress(progress) * sum(self.periods), 9)
        for index, period in enumerate(self.periods):
            if position < period:
                peak = self.restart_weights[index] if self.restart_weights else 1
                return _interpolate_cosine(peak, self.floor, position / period)
            position = round(position - period, 9)
        return self.floor


@SCHEDULES.register_module()
@dataclass(frozen=True)
class OneCycle:
    """The learning rate of `torch.optim.lr_scheduler.OneCycleLR`, with the optimizer's `lr` as its peak.

    Args:
        warmup: Fraction of the stage, in (0, 1), during which the factor rises from `start` to 1 along a cosine.
        start: The initial factor, `1 / div_factor`.
        floor: The final factor, `start / final_div_factor`.
    """

    warmup: float = 0.3
    start: float = 0.04
    floor: float = 4e-6

    def __post_init__(self) -> None:
        if not 0 < self.warmup < 1:
            raise DpobsError(f"OneCycle: warmup={self.warmup!r} must be greater than 0 and less than 1")

    def __call__(self, progress: float) -> float:
        if progress < self.warmup:
            return _interpolate_cosine(self.start, 1, progress / self.warmup)
        return _interpolate_cosine(1, self.floor, (progress - self.warmup) / (1 - self.warmup))


def _interpolate_cosine(start: float, end: float, phase: float) -> float:
    """Follow half a cosine period from `start` at `phase` 0 to `end` at `phase` 1."""
    return end + (start - end) * (1 + math.cos(math.pi * phase)) / 2
