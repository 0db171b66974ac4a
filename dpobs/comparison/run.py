"""The main loop of a comparison: train, evaluate and benchmark each entry, and write the report."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from dpobs.comparison.budget import TrainingBudget
from dpobs.comparison.entries import ComparisonEntry
from dpobs.comparison.failures import Failure
from dpobs.comparison.output_directory import BUDGET_FILENAME, EVALUATION_CACHE_DIRNAME, get_work_dir
from dpobs.comparison.report.layout import Table, build_table
from dpobs.comparison.report.writer import write_html_report, write_result_files
from dpobs.comparison.results import EntryResult, benchmark_entry, evaluate_entry, group_by_row
from dpobs.comparison.summary import Summary, build_summary
from dpobs.comparison.test_sets import TestSet
from dpobs.comparison.training import TrainedEntry, train_entry, train_further_seed
from dpobs.io.atomic import write_json
from dpobs.utils.precision import describe_hardware, resolve_device

_logger = logging.getLogger("dpobs")


@dataclass(frozen=True)
class ComparisonResult:
    """The outcome of a comparison.

    Attributes:
        entries: One result per training run, in the order of the rows and then of the seeds.
        summary: The content of results.json.
        table: The formatted table, for the functions in `dpobs.comparison.report.tables`.
        report_path: The HTML report.
    """

    entries: tuple[EntryResult, ...]
    summary: Summary
    table: Table
    report_path: Path

    @property
    def failures(self) -> list[Failure]:
        """The first failure of each entry that failed."""
        return [entry.failures[0] for entry in self.entries if entry.failures]


def run_comparison(
    entries: Sequence[ComparisonEntry],
    test_sets: Mapping[str, TestSet],
    budget: TrainingBudget,
    output_directory: Path,
    metrics: Sequence[str],
    device: str | None,
) -> ComparisonResult:
    """Process validated entries, resuming from the checkpoints and cached evaluations in `output_directory`.

    Args:
        entries: The result of `validate_entries`. An entry that fails does not stop the others.
        test_sets: The test sets by name. The first sample of the first is the benchmark input.
        budget: The budget of each config.
        output_directory: Receives the runs, the result files and the report.
        metrics: The metrics to show in the tables. If empty, defaults are chosen by model type.
        device: A torch device. None selects the GPU if there is one.
    """
    benchmark_sample = next(iter(test_sets.values())).dataset[0]
    height, width = benchmark_sample["image"].shape[1:]
    benchmark_setup = {"width": width, "height": height, "hardware": describe_hardware(resolve_device(device), "fast")}
    write_json(output_directory / BUDGET_FILENAME, budget.to_dict())

    def write_outputs(results: Sequence[EntryResult]) -> ComparisonResult:
        summary = build_summary(results, test_sets, budget, benchmark_setup)
        table = build_table(summary, metrics)
        write_result_files(output_directory, summary, table)
        report_path = write_html_report(output_directory, summary, table, results)
        return ComparisonResult(tuple(results), summary, table, report_path)

    results = [EntryResult.from_trained(TrainedEntry.from_entry(entry)) for entry in entries]
    for index, entry in enumerate(entries):
        _logger.info("%s (%d of %d)", entry.name, index + 1, len(entries))
        earlier_runs = [result.trained for result in group_by_row(results[:index]).get(entry.row_name, [])]
        work_dir = get_work_dir(output_directory, entry.name)
        if not earlier_runs:
            trained = train_entry(entry, budget, work_dir, device)
        elif all(run.weights for run in earlier_runs):
            trained = train_further_seed(entry, earlier_runs[0], budget, work_dir, device)
        else:
            continue  # a row with a failed seed has no metrics
        results[index] = evaluate_entry(trained, test_sets, output_directory / EVALUATION_CACHE_DIRNAME, device)
        write_outputs(results)  # a crash in a later entry then leaves the tables of the earlier ones
    # Benchmarks run back to back and are never cached, so that all entries see the same machine load.
    benchmarked_results = []
    for first_result, *other_results in group_by_row(results).values():
        benchmarked_results += [benchmark_entry(first_result, benchmark_sample, device), *other_results]
    return write_outputs(benchmarked_results)
