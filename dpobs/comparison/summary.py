"""Build the summary: the JSON content of results.json, from which every table is generated.

Its keys are a stored format, which checkpoints/index.json also embeds. A row's "marks" (its caveats) and "errors" are
display text, which no code interprets.

A row of several runs also has "seeds", and each of its estimates has "std" and "per_seed". Its "weights_sha256", "cost"
and "trials" are those of the first seed, and its training time is the mean.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from statistics import fmean, stdev
from typing import Any

import numpy as np

import dpobs
from dpobs.comparison.budget import TrainingBudget
from dpobs.comparison.caveats import Caveat, find_caveats
from dpobs.comparison.entries import ComparisonEntry
from dpobs.comparison.intervals import RESAMPLE_COUNT, estimate_paired_means
from dpobs.comparison.results import EntryResult, group_by_row
from dpobs.comparison.test_sets import TestSet
from dpobs.comparison.training import TrainedEntry
from dpobs.evaluation.evaluate import EvaluationResult

FORMAT_VERSION = 1
INPUT_BASELINE_NAME = "(input)"  # the first row: the metrics of the unprocessed input

type Summary = Mapping[str, Any]


def build_summary(
    results: Sequence[EntryResult],
    test_sets: Mapping[str, TestSet],
    budget: TrainingBudget,
    benchmark_setup: Mapping[str, Any],
) -> Summary:
    """Aggregate `results` into JSON values, with confidence intervals and caveats.

    Args:
        results: One result per entry, including the entries that have not been evaluated yet.
        test_sets: The test sets by name.
        budget: The comparison's budget.
        benchmark_setup: The "width", "height" and "hardware" at which inference costs are measured.
    """
    rows = group_by_row(results)
    estimates = {name: _estimate_metrics(name, test_set, rows) for name, test_set in test_sets.items()}
    input_baseline = EntryResult(TrainedEntry.from_entry(ComparisonEntry(INPUT_BASELINE_NAME)))
    return {
        "format_version": FORMAT_VERSION,
        "dpobs_version": dpobs.__version__,
        "terms": budget.to_dict(),
        "timing": benchmark_setup,
        "resamples": RESAMPLE_COUNT,
        "test_sets": {name: _summarize_test_set(test_set) for name, test_set in test_sets.items()},
        "rows": [
            _summarize_row(runs, estimates, find_caveats(runs, results, budget))
            for runs in ([input_baseline], *rows.values())
        ],
    }


def _summarize_test_set(test_set: TestSet) -> dict[str, Any]:
    baseline = test_set.input_baseline
    return {
        "data": baseline.data,
        "scenes": len({record["scene"] for record in baseline.samples}),
        "hash": baseline.data_hash,
        "protocol": test_set.protocol,
    }


def _summarize_row(
    runs: Sequence[EntryResult], estimates: Mapping[str, Mapping[str, Any]], caveats: Sequence[Caveat]
) -> dict[str, Any]:
    first_run = runs[0]
    trained = first_run.trained
    name = trained.entry.row_name
    cost: dict[str, float] = {}
    if first_run.parameter_count is not None:
        cost["parameters"] = first_run.parameter_count
    if first_run.cost:
        cost |= asdict(first_run.cost)
    row: dict[str, Any] = {
        "name": name,
        "scores": {test_set_name: by_row[name] for test_set_name, by_row in estimates.items() if name in by_row},
        **_summarize_run(first_run),
        "cost": cost,
        "trials": [{"learning_rate": lr, "validation": metric} for lr, metric in trained.trials.items()],
        "trained_here": trained.entry.config is not None,
        "marks": [str(caveat) for caveat in caveats],
        "errors": [
            (f"seed {run.trained.entry.seed}: " if len(runs) > 1 else "") + f"{failure.phase}: {failure.message}"
            for run in runs
            for failure in run.failures
        ],
    }
    if len(runs) > 1:
        row["seeds"] = [{"seed": run.trained.entry.seed} | _summarize_run(run) for run in runs]
        if durations := [run.trained.recipe["seconds"] for run in runs if run.trained.weights]:
            row["training"]["seconds"] = fmean(durations)
    return row


def _summarize_run(run: EntryResult) -> dict[str, Any]:
    trained = run.trained
    training = {key: trained.recipe[key] for key in ("data", "step", "seconds", "hardware") if key in trained.recipe}
    if "config" in trained.recipe:
        training["learning_rate"] = trained.recipe["config"]["optim_wrapper"]["optimizer"].get("lr")
    sha256 = trained.weights.sha256 if trained.weights and run.evaluations else None
    return {"weights_sha256": sha256, "training": training}


def _estimate_metrics(
    test_set_name: str, test_set: TestSet, rows: Mapping[str, Sequence[EntryResult]]
) -> dict[str, Any]:
    """Return the mean and the paired gap to the best model, with their intervals, by row name and metric name.

    A row is left out until all of its seeds are evaluated, since the mean of the seeds that did not fail is biased.
    """
    evaluated = {INPUT_BASELINE_NAME: [test_set.input_baseline]}
    for name, runs in rows.items():
        if all(test_set_name in run.evaluations for run in runs):
            evaluated[name] = [run.evaluations[test_set_name].result for run in runs]
    scenes = [record["scene"] for record in test_set.input_baseline.samples]
    metrics = dict.fromkeys(metric for seed_results in evaluated.values() for metric in seed_results[0].metrics)

    estimates: dict[str, Any] = {name: {} for name in evaluated}
    for metric in metrics:
        seed_means = {
            name: [result.metrics[metric] for result in seed_results]
            for name, seed_results in evaluated.items()
            if all(metric in result.metrics for result in seed_results)
        }
        if not seed_means:
            continue
        sign = -1 if any(metric in evaluated[name][0].lower_is_better for name in seed_means) else 1
        # The input baseline is the best only if no model has this metric.
        best_name = max(seed_means, key=lambda name: (name != INPUT_BASELINE_NAME, sign * fmean(seed_means[name])))
        sample_values = {name: _average_seeds(evaluated[name], metric) for name in seed_means}
        for name, (mean, gap) in estimate_paired_means(scenes, sample_values, best_name).items():
            estimates[name][metric] = mean._asdict() | {"best": name == best_name, "gap_to_best": gap._asdict()}
            if len(seed_means[name]) > 1:
                estimates[name][metric] |= {"std": stdev(seed_means[name]), "per_seed": seed_means[name]}
    return estimates


def _average_seeds(seed_results: Sequence[EvaluationResult], metric: str) -> list[float]:
    """Return each sample's mean of `metric` over the seeds, or NaN if it has no value."""
    return np.mean([result.get_observations(metric) for result in seed_results], axis=0).tolist()
