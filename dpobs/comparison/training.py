"""Train one entry under the comparison's budget: `ComparisonEntry` -> `TrainedEntry`."""

import copy
import json
import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from dpobs.comparison.budget import TrainingBudget
from dpobs.comparison.entries import ComparisonEntry
from dpobs.comparison.failures import Failure, FailureCollector
from dpobs.comparison.output_directory import get_work_dir
from dpobs.comparison.weights import LoadedWeights
from dpobs.datasets.scene_record import SceneRecord, get_inherited_scenes
from dpobs.engine.builder import build_training_components, read_initial_scenes
from dpobs.engine.stages import DivergedError
from dpobs.engine.training import train
from dpobs.errors import DpobsError
from dpobs.io.weights import read_weights
from dpobs.io.work_dir import BEST_FILENAME, LATEST_FILENAME

_TRIAL_FRACTION = 0.1  # length of one learning-rate trial, relative to the full run
_TRIAL_PREFIX = "trial_"

_logger = logging.getLogger("dpobs")

type Curve = list[tuple[float, float]]  # (fraction of the run's steps, value) points


@dataclass(frozen=True)
class TrainedEntry:
    """An entry after the training phase.

    Attributes:
        entry: The entry that was trained, or passed through if it came with weights.
        weights: The weights to evaluate. None if training failed or has not run yet.
        trials: The validation metric of each searched learning rate, or None if the trial diverged.
        curves: The logged scalars by name, such as "train/loss" or "val/psnr".
        failures: Every failure of this entry so far.
    """

    entry: ComparisonEntry
    weights: LoadedWeights | None
    trials: Mapping[float, float | None] = field(default_factory=dict)
    curves: Mapping[str, Curve] = field(default_factory=dict)
    failures: tuple[Failure, ...] = ()

    @classmethod
    def from_entry(cls, entry: ComparisonEntry) -> Self:
        """Wrap `entry` without training it."""
        return cls(entry, entry.weights, failures=entry.failures)

    @property
    def recipe(self) -> Mapping[str, Any]:
        """The training metadata of `weights`. Empty if there are no weights."""
        return self.weights.recipe if self.weights else {}


def validate_entries(entries: Sequence[ComparisonEntry], output_directory: Path) -> list[ComparisonEntry]:
    """Build the components of every config, so that config errors surface before any training.

    Returns:
        The entries, with `seen_scenes` set for each valid config and `failures` for each invalid one.

    Raises:
        DpobsError: If every entry is invalid.
    """
    validated = [_validate_entry(entry, get_work_dir(output_directory, entry.name)) for entry in entries]
    if all(entry.failures for entry in validated):
        raise DpobsError(str(validated[0].failures[0]))
    return validated


def train_entry(entry: ComparisonEntry, budget: TrainingBudget, work_dir: Path, device: str | None) -> TrainedEntry:
    """Run the learning-rate search and the full training, resuming from any checkpoints in `work_dir`.

    Returns:
        The trained entry, with any error in its `failures`. Entries with weights or an invalid config pass through.

    Raises:
        KeyboardInterrupt: If a signal stopped training. The checkpoint has been saved by then.
    """
    if entry.config is None or entry.failures:
        return TrainedEntry.from_entry(entry)
    collector = FailureCollector(entry.name)
    trials: dict[float, float | None] = {}
    with collector.catch("training"):
        config = entry.config
        if budget.learning_rates:
            trials = {lr: _run_trial(config, lr, budget, work_dir, device) for lr in budget.learning_rates}
            config = _override_learning_rate(config, _select_learning_rate(trials))
        _train_to_completion(config, work_dir, budget.steps, budget.seconds, device)
        weights = LoadedWeights.read(work_dir / BEST_FILENAME)
        return TrainedEntry(entry, weights, trials, _read_curves(work_dir, weights.recipe["steps"]))
    return TrainedEntry(entry, None, trials, failures=collector.failures)


def train_further_seed(
    entry: ComparisonEntry, first_run: TrainedEntry, budget: TrainingBudget, work_dir: Path, device: str | None
) -> TrainedEntry:
    """Like `train_entry`, with the learning rate and step count of `first_run`, so that only the seed differs."""
    if entry.config and budget.learning_rates:
        entry = replace(entry, config=_override_learning_rate(entry.config, _select_learning_rate(first_run.trials)))
    steps = first_run.recipe["steps"] if budget.seconds else budget.steps
    return train_entry(entry, TrainingBudget(steps=steps), work_dir, device)


def _validate_entry(entry: ComparisonEntry, work_dir: Path) -> ComparisonEntry:
    if entry.config is None:
        return entry
    collector = FailureCollector(entry.name)
    seen_scenes: set[str] = set()
    inherited_scenes: frozenset[str] = frozenset()
    with collector.catch("config validation"):
        checkpoint_path = work_dir / LATEST_FILENAME
        resumed_scenes = None
        if checkpoint_path.is_file():  # a resumed run keeps the scenes of its checkpoint
            recipe = read_weights(checkpoint_path).recipe
            resumed_scenes = SceneRecord.from_recipe(recipe)
            seen_scenes.update(resumed_scenes.scenes)
            inherited_scenes = get_inherited_scenes(recipe)
        else:
            inherited_scenes = read_initial_scenes(entry.config)
        seen_scenes.update(build_training_components(entry.config, resumed_scenes).scene_record.scenes)
    return replace(
        entry, seen_scenes=frozenset(seen_scenes), inherited_scenes=inherited_scenes, failures=collector.failures
    )


def _run_trial(
    config: dict[str, Any], learning_rate: float, budget: TrainingBudget, work_dir: Path, device: str | None
) -> float | None:
    """Train briefly at `learning_rate`, and return the validation metric, or None if training diverged."""
    _logger.info("learning-rate trial: lr=%g", learning_rate)
    config = _override_learning_rate(config, learning_rate)
    config["train_cfg"]["validations"] = 1
    steps, seconds = _compute_trial_length(config, budget, work_dir)
    try:
        return _train_to_completion(config, work_dir / f"{_TRIAL_PREFIX}{learning_rate:g}", steps, seconds, device)
    except DivergedError:
        return None


def _compute_trial_length(
    config: dict[str, Any], budget: TrainingBudget, work_dir: Path
) -> tuple[int | None, float | None]:
    """Return the (steps, seconds) of a trial. Exactly one of them is set."""
    # All trials of a model reuse the step count of the first, so that timing noise cannot decide the search.
    if checkpoints := sorted(work_dir.glob(f"{_TRIAL_PREFIX}*/{LATEST_FILENAME}")):
        return read_weights(checkpoints[0]).recipe["steps"], None
    if budget.seconds:
        return None, _TRIAL_FRACTION * budget.seconds
    stages = build_training_components(config).stages
    total_steps = budget.steps or sum(stage.steps for stage in stages)
    return max(len(stages), round(_TRIAL_FRACTION * total_steps)), None


def _select_learning_rate(trials: Mapping[float, float | None]) -> float:
    completed = {learning_rate: metric for learning_rate, metric in trials.items() if metric is not None}
    if not completed:
        raise DpobsError(f"diverged at every learning rate in {list(trials)}; pass lower values to --rates")
    return max(completed, key=completed.__getitem__)


def _override_learning_rate(config: dict[str, Any], learning_rate: float) -> dict[str, Any]:
    config = copy.deepcopy(config)
    config["optim_wrapper"]["optimizer"]["lr"] = learning_rate
    return config


def _train_to_completion(
    config: dict[str, Any], work_dir: Path, steps: int | None, seconds: float | None, device: str | None
) -> float | None:
    """Start or resume a run, and return its best validation metric."""
    runner = train(config, work_dir, iters=steps, budget=seconds, resume=True, device=device)
    if runner.train_loop.is_interrupted:
        raise KeyboardInterrupt  # `train` intercepted the signal in order to save a checkpoint first
    return runner.best_score


def _read_curves(work_dir: Path, total_steps: int) -> dict[str, Curve]:
    """Merge the scalar logs of a run and its resumes. A later log replaces all records from its first step onward."""
    records: list[dict[str, float]] = []
    for log_path in sorted(work_dir.glob("*/vis_data/scalars.json")):
        complete_lines = log_path.read_text().split("\n")[:-1]  # a killed process can leave the last line truncated
        if new_records := [json.loads(line) for line in complete_lines]:
            records = [record for record in records if record["step"] < new_records[0]["step"]] + new_records
    curves = defaultdict(list)
    for record in records:
        for name in record.keys() - {"step"}:
            curves[name].append((record["step"] / total_steps, record[name]))
    return dict(curves)
