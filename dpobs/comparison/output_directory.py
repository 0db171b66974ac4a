"""The layout of a comparison's output directory, and the checks that make it safe to write to or resume in."""

import json
from collections.abc import Iterable
from pathlib import Path

from dpobs.assembly.diff import diff_configs
from dpobs.comparison.budget import TrainingBudget
from dpobs.errors import DpobsError
from dpobs.io.sample_files import validate_outside_data

BUDGET_FILENAME = "comparison.json"
REPORT_FILENAME = "report.html"
RESULTS_STEM = "results"  # with the suffixes .json, .csv, .md and .tex
EVALUATION_CACHE_DIRNAME = "scores"
_RUNS_DIRNAME = "runs"


def get_work_dir(output_directory: Path, entry_name: str) -> Path:
    """Return the directory in which the entry `entry_name` is trained."""
    return output_directory / _RUNS_DIRNAME / entry_name


def validate_output_directory(
    output_directory: Path, budget: TrainingBudget, data_roots: Iterable[str | Path | None]
) -> None:
    """Check that a comparison can start or resume in `output_directory`.

    Args:
        output_directory: The directory to check. It need not exist.
        budget: The budget of this comparison.
        data_roots: Every training and test directory. None is ignored.

    Raises:
        DpobsError: If the directory is inside a data root, contains runs with another budget, or contains unrelated
            files that would be overwritten.
    """
    for data_root in data_roots:
        validate_outside_data(output_directory, data_root)
    if (output_directory / BUDGET_FILENAME).is_file():
        _validate_stored_budget(output_directory, budget)
    elif (
        output_directory.is_file()
        or any(output_directory.glob(f"{RESULTS_STEM}.*"))
        or (output_directory / REPORT_FILENAME).exists()
    ):
        raise DpobsError(
            f"{output_directory}: contains files that a comparison would overwrite; choose another output directory"
        )


def _validate_stored_budget(output_directory: Path, budget: TrainingBudget) -> None:
    path = output_directory / BUDGET_FILENAME
    try:
        stored_budget = json.loads(path.read_bytes())
    except ValueError:
        raise DpobsError(f"{path}: is not valid JSON; choose another output directory") from None
    change = next(diff_configs(stored_budget, budget.to_dict()), None)
    if change and any(output_directory.glob(f"{_RUNS_DIRNAME}/**/*.safetensors")):
        raise DpobsError(
            f"{output_directory}: contains runs with a different training budget ({change}); "
            "revert that option, or choose another output directory"
        )
