"""The training budget that applies to every config in a comparison."""

import math
from dataclasses import dataclass
from typing import Any

from dpobs.errors import DpobsError


@dataclass(frozen=True)
class TrainingBudget:
    """Training length and learning-rate search. Without `seconds` or `steps`, each config follows its own schedule.

    Attributes:
        seconds: Approximate training time per config.
        steps: Training steps per config. Mutually exclusive with `seconds`.
        learning_rates: Candidates from which each model takes the best on validation. If empty, each model keeps
            the learning rate of its config.
    """

    seconds: float | None = None
    steps: int | None = None
    learning_rates: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        if self.seconds is not None and self.steps is not None:
            raise DpobsError(f"budget={self.seconds} and iters={self.steps} are mutually exclusive; pass one of them")
        values = [("budget", self.seconds), ("iters", self.steps)]
        values += [("learning rate", learning_rate) for learning_rate in self.learning_rates]
        for name, value in values:
            if value is not None and not 0 < value < math.inf:
                raise DpobsError(f"{name}={value} is out of range; pass a finite number above 0")

    @property
    def requests_training(self) -> bool:
        """Whether a training length or a learning-rate search is set."""
        return self != TrainingBudget()

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON form: the content of comparison.json, and `terms` in results.json."""
        return {"budget": self.seconds, "iters": self.steps, "rates": list(self.learning_rates)}
