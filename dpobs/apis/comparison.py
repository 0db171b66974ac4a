"""Train and evaluate several models under one budget and protocol."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dpobs.comparison.budget import TrainingBudget
from dpobs.comparison.entries import load_task_options, resolve_entries, validate_unique_names
from dpobs.comparison.output_directory import validate_output_directory
from dpobs.comparison.papers import TABLES
from dpobs.comparison.run import ComparisonResult, run_comparison
from dpobs.comparison.seeds import assign_seeds
from dpobs.comparison.test_sets import build_test_sets, resolve_test_configs, validate_metric_names, validate_no_leakage
from dpobs.comparison.training import validate_entries
from dpobs.errors import DpobsError
from dpobs.utils.validation import validate_choice


def compare(
    models: Sequence[str | Path],
    output_directory: str | Path,
    *,
    table: str | None = None,
    compact: bool = False,
    budget: float | None = None,
    iters: int | None = None,
    learning_rates: Sequence[float] = (),
    seeds: int = 1,
    data: str | Path | None = None,
    options: Mapping[str, Any] | None = None,
    test_data: Mapping[str, str | Path] | None = None,
    clean_pairs: bool = False,
    task: str | None = None,
    test_config: str | None = None,
    metrics: Sequence[str] = (),
    device: str | None = None,
) -> ComparisonResult:
    """Train, evaluate and benchmark `models`, and write the tables and the HTML report.

    Calling it again with the same arguments resumes an interrupted comparison.

    Args:
        models: Configs to train, weights files, work directories or "zoo:NAME". A name that is both a config and a
            zoo model is trained if `budget`, `iters` or `learning_rates` is set.
        output_directory: Receives report.html, results.{json,csv,md,tex}, the runs and the cached evaluations.
        table: A key of `dpobs.comparison.papers.TABLES`. Its configs precede `models`, and it sets default `metrics`.
        compact: Use the compact configs of `table` instead of the full-size ones.
        budget: Approximate training time per config, in seconds. Mutually exclusive with `iters`.
        iters: Training steps per config. Without `budget` or `iters`, each config follows its own schedule.
        learning_rates: Candidates for a per-model search. Each trial takes a tenth of the training length.
        seeds: Training runs per row, from 1 to 100. Each config is trained with this many consecutive seeds, and
            weights that differ only in their seed form one row. Rows then report the mean and standard deviation.
        data: The dataset root of every config. None keeps each config's.
        options: Dotted config overrides for every config, such as `{"seed": 1}`.
        test_data: Test directories by name. By default, the test split of the training data.
        clean_pairs: Test pairs without ground truth are clean scenes. Implied if a model is trained on them.
        task: A config whose `synthesis`, `data` and `evaluators` replace those of every config.
        test_config: A config that defines the test sets and the evaluators, without affecting training.
        metrics: The metrics to show in the tables. By default, they are chosen by model type.
        device: A torch device. None selects the GPU if there is one.

    Returns:
        The results. A model that fails raises no exception: it is listed in `failures`, and the others continue.

    Raises:
        DpobsError: Before any training, if an argument or every config is invalid, the configs disagree on the test
            data or the evaluators, a model has seen a test scene, a group of weights does not have `seeds` finished
            runs, or `output_directory` cannot be used.

    Example:
        >>> result = compare(["dprrn_compact", "zoo:unveil"], "results", budget=20 * 60, data="photos")
        >>> result.summary["rows"][1]["scores"]["test"]["psnr"]["mean"]
    """
    sources = [str(model) for model in models]
    if table:
        paper_table = TABLES[validate_choice("table", table, TABLES)]
        sources = paper_table.list_configs(compact) + sources
        metrics = metrics or paper_table.metrics
    elif compact:
        raise DpobsError("--compact requires --table; otherwise pass the compact configs by name")
    if not sources:
        raise DpobsError("no models to compare; pass configs, weights files or --table")

    output_directory = Path(output_directory)
    data_root = None if data is None else Path(data)
    test_directories = {name: Path(directory) for name, directory in (test_data or {}).items()}
    training_budget = TrainingBudget(budget, iters, tuple(sorted(set(learning_rates))))
    overrides = load_task_options(task) if task else {}
    overrides.update(options or {})

    entries = assign_seeds(resolve_entries(sources, training_budget, overrides, data_root), seeds)
    validate_unique_names(entries)
    config_roots = [entry.config["data"].get("root") for entry in entries if entry.config]
    validate_output_directory(output_directory, training_budget, [data_root, *config_roots, *test_directories.values()])
    entries = validate_entries(entries, output_directory)

    test_configs = resolve_test_configs(entries, test_config, overrides, data_root)
    test_sets = build_test_sets(test_configs, test_directories, entries, clean_pairs)
    validate_metric_names(metrics, test_sets)
    validate_no_leakage(entries, test_sets)
    return run_comparison(entries, test_sets, training_budget, output_directory, metrics, device)
