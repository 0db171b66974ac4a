"""Evaluation of a model on a dataset, together with the input baseline."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

from rich.markup import escape
from rich.table import Table

from dpobs.datasets import SampleSet
from dpobs.errors import DpobsError
from dpobs.evaluation.base import Evaluator
from dpobs.structures import Sample
from dpobs.utils import dist

type _EvaluatorValues = list[dict[str, float]]  # each evaluator's result for one sample; empty if it does not apply


@dataclass(frozen=True)
class EvaluationResult:
    """The metrics of one model on one dataset. The field names are the keys of the stored JSON.

    Attributes:
        metrics: The metrics of the model's predictions. The first is repeated for each type in `by_type`, under a
            name such as "psnr/Fence".
        input: The same for the input baseline, which returns `image` unchanged.
        data: The description of the dataset.
        data_hash: A hash of all tensors of the evaluated samples.
        samples: For each sample, its "scene" name, its "obstruction_type" or None, and its "metrics" and "input".
        lower_is_better: The names of the metrics for which lower values are better.
        by_type: For each obstruction type, its sample "count", "metrics" and "input". Empty unless there are several.
        pooled: The names of the metrics that are not means over the samples.
    """

    metrics: dict[str, float]
    input: dict[str, float]
    data: str
    data_hash: str
    samples: list[dict[str, Any]]
    lower_is_better: list[str]
    by_type: dict[str, dict[str, Any]] = field(default_factory=dict)
    pooled: list[str] = field(default_factory=list)

    def get_observations(self, metric: str) -> list[float]:
        """Return one value per sample, or NaN, such that the mean of the values is `metrics[metric]`.

        A pooled metric is a single observation, at index 0, so that it gets no confidence interval.
        """
        if metric in self.pooled:
            return [self.metrics[metric]] + [math.nan] * (len(self.samples) - 1)
        observations = []
        for record in self.samples:
            values = record["metrics"]
            if obstruction_type := record.get("obstruction_type"):
                values = values | {_qualify_name(name, obstruction_type): value for name, value in values.items()}
            observations.append(values.get(metric, math.nan))
        return observations

    def to_table(self) -> Table:
        """Return a table with the input baseline, the result and their difference for each metric."""
        table = Table("metric", "input", "result", "change", box=None)
        for column in table.columns[1:]:
            column.justify = "right"
        for name, value in self.metrics.items():
            baseline = self.input.get(name)
            if baseline is None:
                table.add_row(escape(name), "", format_metric(name, value), "")
            else:
                change = format_metric(name, value - baseline, "+")
                table.add_row(escape(name), format_metric(name, baseline), format_metric(name, value), change)
        return table


class _SampleResult(NamedTuple):
    sample_index: int
    digest: bytes
    scene: str
    obstruction_type: str | None
    values: _EvaluatorValues
    input_values: _EvaluatorValues


def format_metric(name: str, value: float, sign: str = "") -> str:
    """Format `value` as papers do: 2 decimals if `name` is a PSNR, else 4. `sign="+"` always shows the sign."""
    decimals = 2 if name.startswith("psnr") else 4
    return f"{value:{sign}.{decimals}f}"


def evaluate_dataset(
    predict: Callable[[Sample], Sample],
    dataset: SampleSet,
    evaluators: Sequence[Evaluator],
    on_sample: Callable[[int, Sample, Sample], None] = lambda index, sample, prediction: None,
    count: int | None = None,
    should_stop: Callable[[], bool] = lambda: False,
) -> EvaluationResult:
    """Evaluate a model and the input baseline. In a distributed run, every rank must call this.

    Args:
        predict: Maps a sample to a prediction.
        dataset: The samples, which are sharded over the ranks.
        evaluators: The evaluators to run.
        on_sample: Called with the index, the sample and the prediction for each sample of this rank.
        count: Evaluate only the first `count` samples. None evaluates all.
        should_stop: Once it returns True, this rank skips its remaining samples, and the result is partial.

    Returns:
        The result over all ranks.

    Raises:
        DpobsError: On every rank, if any rank cannot read a sample.
    """
    rank_results = []
    rank_error = None
    for index in dist.shard_by_rank(range(count or len(dataset))):
        if should_stop():
            break
        try:
            sample = dataset[index]
        except DpobsError as error:
            rank_error = error
            break
        digest = _hash_sample(sample)
        prediction = predict(sample)
        rank_results.append(
            _SampleResult(
                index,
                digest,
                dataset.scene_name(index),
                dataset.get_obstruction_type(index),
                _run_evaluators(evaluators, prediction, sample),
                _run_evaluators(evaluators, {"restored": sample["image"]}, sample),
            )
        )
        on_sample(index, sample, prediction)

    results_by_rank, errors = zip(*dist.all_gather_object((rank_results, rank_error)), strict=True)
    if first_error := next(filter(None, errors), None):
        raise first_error
    results = sorted(chain.from_iterable(results_by_rank), key=lambda result: result.sample_index)
    return _summarize_results(results, evaluators, dataset.description)


def _hash_sample(sample: Sample) -> bytes:
    hasher = hashlib.sha256()
    for key in sorted(sample):
        hasher.update(sample[key].numpy().tobytes())
    return hasher.digest()


def _run_evaluators(evaluators: Sequence[Evaluator], prediction: Sample, sample: Sample) -> _EvaluatorValues:
    return [evaluator(prediction, sample) if evaluator.reads in prediction else {} for evaluator in evaluators]


def _summarize_results(
    results: Sequence[_SampleResult], evaluators: Sequence[Evaluator], description: str
) -> EvaluationResult:
    """Aggregate `results` over the dataset, over each obstruction type and over each single sample."""
    evaluator_by_metric: dict[str, Evaluator] = {}

    def aggregate_values(sample_values: Sequence[_EvaluatorValues]) -> dict[str, float]:
        metrics: dict[str, float] = {}
        for index, evaluator in enumerate(evaluators):
            if applicable_values := [values[index] for values in sample_values if values[index]]:
                evaluator_metrics = evaluator.aggregate(applicable_values)
                metrics |= {name: float(value) for name, value in evaluator_metrics.items()}
                evaluator_by_metric.update(dict.fromkeys(evaluator_metrics, evaluator))
        return metrics

    def aggregate_group(group: Sequence[_SampleResult]) -> dict[str, Any]:
        return {
            "metrics": aggregate_values([result.values for result in group]),
            "input": aggregate_values([result.input_values for result in group]),
        }

    overall = aggregate_group(results)
    by_type: dict[str, dict[str, Any]] = {
        name: aggregate_group(group) | {"count": len(group)} for name, group in _group_by_type(results).items()
    }
    for key, metrics in overall.items():
        first_metric = next(iter(metrics), "")
        for obstruction_type, summary in by_type.items():
            if first_metric in summary[key]:
                name = _qualify_name(first_metric, obstruction_type)
                metrics[name] = summary[key][first_metric]
                evaluator_by_metric[name] = evaluator_by_metric[first_metric]
    return EvaluationResult(
        metrics=overall["metrics"],
        input=overall["input"],
        data=description,
        data_hash=hashlib.sha256(b"".join(result.digest for result in results)).hexdigest()[:16],
        samples=[
            {"scene": result.scene, "obstruction_type": result.obstruction_type} | aggregate_group([result])
            for result in results
        ],
        lower_is_better=sorted(name for name, evaluator in evaluator_by_metric.items() if evaluator.lower_is_better),
        by_type=by_type,
        pooled=sorted(name for name, evaluator in evaluator_by_metric.items() if evaluator.is_pooled),
    )


def _group_by_type(results: Sequence[_SampleResult]) -> dict[str, list[_SampleResult]]:
    """Return the results of each known obstruction type, sorted by name, or nothing if all have the same type."""
    if len({result.obstruction_type for result in results}) < 2:
        return {}
    groups = defaultdict(list)
    for result in results:
        if result.obstruction_type is not None:
            groups[result.obstruction_type].append(result)
    return dict(sorted(groups.items()))


def _qualify_name(metric: str, obstruction_type: str) -> str:
    return f"{metric}/{obstruction_type}"
