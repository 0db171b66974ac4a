"""Evaluate and benchmark one entry: `TrainedEntry` -> `EntryResult`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from dpobs.comparison.cost import InferenceCost, measure_cost
from dpobs.comparison.evaluation import Evaluation, evaluate_weights
from dpobs.comparison.failures import Failure, FailureCollector
from dpobs.comparison.test_sets import TestSet
from dpobs.comparison.training import TrainedEntry
from dpobs.comparison.weights import LoadedWeights
from dpobs.structures import Sample
from dpobs.utils.modules import count_parameters


@dataclass(frozen=True)
class EntryResult:
    """Everything measured for one entry. A failed phase leaves the results of the other phases intact.

    Attributes:
        trained: The entry that was evaluated.
        parameter_count: The size of the model. None if it was not built.
        uses_ground_truth_mask: Whether the model takes the ground-truth mask as an input.
        evaluations: The successful evaluations, by test set name.
        cost: The inference cost. None if the entry was not benchmarked.
        failures: Every failure of this entry, from config validation onward.
    """

    trained: TrainedEntry
    parameter_count: int | None = None
    uses_ground_truth_mask: bool = False
    evaluations: Mapping[str, Evaluation] = field(default_factory=dict)
    cost: InferenceCost | None = None
    failures: tuple[Failure, ...] = ()

    @classmethod
    def from_trained(cls, trained: TrainedEntry) -> Self:
        """Wrap `trained` without evaluating it."""
        return cls(trained, failures=trained.failures)

    @property
    def name(self) -> str:
        """The entry's name."""
        return self.trained.entry.name


def group_by_row(results: Iterable[EntryResult]) -> dict[str, list[EntryResult]]:
    """Return the results of each row's seeds, by row name, in their given order."""
    rows: dict[str, list[EntryResult]] = {}
    for result in results:
        rows.setdefault(result.trained.entry.row_name, []).append(result)
    return rows


def evaluate_entry(
    trained: TrainedEntry, test_sets: Mapping[str, TestSet], cache_directory: Path, device: str | None
) -> EntryResult:
    """Evaluate `trained` on each of the `test_sets`, reusing the evaluations in `cache_directory`.

    Returns:
        A result without `cost`, with any errors in its `failures`.
    """
    if trained.weights is None:
        return EntryResult.from_trained(trained)
    entry_name = trained.entry.name
    collector = FailureCollector(entry_name, trained.failures)
    with collector.catch("loading"):
        parameter_count, uses_ground_truth_mask = _inspect_model(trained.weights)
    if collector.failures:
        return EntryResult(trained, failures=collector.failures)
    evaluations = {}
    for name, test_set in test_sets.items():
        with collector.catch(f"evaluation on {name}"):
            evaluations[name] = evaluate_weights(
                trained.weights, test_set, cache_directory, device, f"evaluating {entry_name}"
            )
    return EntryResult(trained, parameter_count, uses_ground_truth_mask, evaluations, failures=collector.failures)


def benchmark_entry(result: EntryResult, sample: Sample, device: str | None) -> EntryResult:
    """Return `result` with its `cost` on `sample`, or with one more failure. An unevaluated entry passes through."""
    if result.trained.weights is None or not result.evaluations:
        return result
    collector = FailureCollector(result.name, result.failures)
    with collector.catch("benchmarking"):
        return replace(result, cost=measure_cost(result.trained.weights, device, sample))
    return replace(result, failures=collector.failures)


def _inspect_model(weights: LoadedWeights) -> tuple[int, bool]:
    """Return the parameter count, and whether the ground-truth mask is an input."""
    model = weights.build_predictor("cpu", "exact").model  # fast precision fuses some parameters
    return count_parameters(model), "mask" in model.inputs
