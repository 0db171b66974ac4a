"""The evaluator base class."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from dpobs.structures import Sample


class Evaluator(ABC):
    """Computes values for one sample, which `aggregate` reduces to the metrics of a dataset.

    Attributes:
        reads: The required prediction key. The evaluator is skipped for a model that does not predict it.
        lower_is_better: Whether lower values of these metrics are better.
    """

    reads = "restored"
    lower_is_better = False

    @abstractmethod
    def __call__(self, prediction: Sample, sample: Sample) -> dict[str, float]:
        """Compute one sample's metrics, or the statistics that an overridden `aggregate` needs.

        Args:
            prediction: The model's (C, H, W) outputs. `restored` is already clamped to [0, 1].
            sample: The (C, H, W) inputs and ground truth.

        Returns:
            Values by name; empty if `sample` lacks the required ground truth.
        """

    def aggregate(self, sample_values: Sequence[dict[str, float]]) -> dict[str, float]:
        """Return the metrics of a group of samples. The default is each value's mean over the samples that have it.

        Override it to pool over the dataset. It is also called for each obstruction type and for each single sample.

        Args:
            sample_values: The non-empty results of `__call__`, from all ranks. There is at least one.
        """
        values_by_name = defaultdict(list)
        for values in sample_values:
            for name, value in values.items():
                values_by_name[name].append(value)
        return {name: fmean(values) for name, values in values_by_name.items()}

    @property
    def is_pooled(self) -> bool:
        """Whether `aggregate` is overridden, so that a dataset's metric may differ from the mean over its samples."""
        return type(self).aggregate is not Evaluator.aggregate

    def compute_sample_metrics(self, prediction: Sample, sample: Sample) -> dict[str, float]:
        """Return the metrics of a dataset that consists of `sample` alone."""
        values = self(prediction, sample)
        return self.aggregate([values]) if values else {}
