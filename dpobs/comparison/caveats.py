"""Detect the conditions that make an entry not directly comparable with the others."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from dpobs.comparison.budget import TrainingBudget
from dpobs.comparison.results import EntryResult, group_by_row
from dpobs.comparison.training import TrainedEntry
from dpobs.utils.durations import format_duration

# A time budget is converted to steps from a short benchmark, so no run meets it exactly. The larger tolerance applies.
_TIME_RELATIVE_TOLERANCE = 0.15
_TIME_ABSOLUTE_TOLERANCE_SECONDS = 15

type _Recipe = Mapping[str, Any]


class CaveatKind(Enum):
    """The kinds of caveat. Each value is the format string of its display text."""

    UNKNOWN_TRAINING = "was trained elsewhere, on unknown data and budget"
    DIFFERENT_DATA = "was trained on other data than {reference}"
    DIFFERENT_SAMPLING = "was trained on other crops, batches, augmentation or seed than {reference}"
    DIFFERENT_BUDGET = "was trained on another budget: {steps} steps in {duration}"
    STOPPED_EARLY = "was stopped after {steps} of its {planned_steps} steps"
    DIFFERENT_HARDWARE = "was trained on other hardware: {hardware}"
    MIXED_HARDWARE = "has seeds that were trained on different hardware: {hardware}"
    NO_LEARNING_RATE_SEARCH = "was not included in the learning-rate search"
    PRETRAINED = "started from other weights"
    INITIAL_WEIGHTS = "has its initial weights in at least one run, because no later validation was better"
    GROUND_TRUTH_MASK = "takes the ground-truth mask as input"


@dataclass(frozen=True)
class Caveat:
    """A caveat, with the `details` that fill its kind's format string. `str()` gives the display text."""

    kind: CaveatKind
    details: Mapping[str, object] = field(default_factory=dict)

    def __str__(self) -> str:
        return self.kind.value.format_map(self.details)


def find_caveats(runs: Sequence[EntryResult], results: Sequence[EntryResult], budget: TrainingBudget) -> list[Caveat]:
    """Compare a row's training with `budget` and with the reference row, seed by seed.

    Args:
        runs: The results of the row's seeds.
        results: All entries, including `runs`. The reference is the first row that this comparison trained, or else
            the first whose weights store a config.
        budget: The comparison's budget.

    Returns:
        The first caveat of each kind.
    """
    caveats: dict[CaveatKind, Caveat] = {}
    for seed_index, run in enumerate(runs):
        peers = [row[seed_index] for row in group_by_row(results).values() if seed_index < len(row)]
        for caveat in _find_run_caveats(run, peers, budget):
            caveats.setdefault(caveat.kind, caveat)
    hardware = sorted({run.trained.recipe["hardware"] for run in runs if "hardware" in run.trained.recipe})
    if len(hardware) > 1:
        return [*caveats.values(), Caveat(CaveatKind.MIXED_HARDWARE, {"hardware": "; ".join(hardware)})]
    return list(caveats.values())


def _find_run_caveats(run: EntryResult, peers: Sequence[EntryResult], budget: TrainingBudget) -> Iterator[Caveat]:
    if "config" in run.trained.recipe:
        yield from _find_training_caveats(run.trained, _select_reference(peers), budget)
    elif run.trained.weights:
        yield Caveat(CaveatKind.UNKNOWN_TRAINING)
    if run.uses_ground_truth_mask:
        yield Caveat(CaveatKind.GROUND_TRUTH_MASK)


def _select_reference(results: Sequence[EntryResult]) -> TrainedEntry:
    candidates = [result.trained for result in results if "config" in result.trained.recipe]
    return next((trained for trained in candidates if trained.entry.config), candidates[0])


def _find_training_caveats(trained: TrainedEntry, reference: TrainedEntry, budget: TrainingBudget) -> Iterator[Caveat]:
    recipe = trained.recipe
    if _get_data_signature(recipe) != _get_data_signature(reference.recipe):
        yield Caveat(CaveatKind.DIFFERENT_DATA, {"reference": reference.entry.row_name})
    elif _get_sampling_signature(recipe) != _get_sampling_signature(reference.recipe):
        yield Caveat(CaveatKind.DIFFERENT_SAMPLING, {"reference": reference.entry.row_name})

    if not _matches_budget(recipe, reference.recipe, budget):
        duration = format_duration(recipe["seconds"])
        yield Caveat(CaveatKind.DIFFERENT_BUDGET, {"steps": recipe["step"], "duration": duration})
    elif recipe["step"] < recipe["steps"]:
        yield Caveat(CaveatKind.STOPPED_EARLY, {"steps": recipe["step"], "planned_steps": recipe["steps"]})

    if budget.seconds and recipe["hardware"] != reference.recipe["hardware"]:
        yield Caveat(CaveatKind.DIFFERENT_HARDWARE, {"hardware": recipe["hardware"]})
    if budget.learning_rates and not trained.entry.config:
        yield Caveat(CaveatKind.NO_LEARNING_RATE_SEARCH)
    config = recipe["config"]
    if config.get("load_from") or config["model"].get("backbone", {}).get("pretrained"):
        yield Caveat(CaveatKind.PRETRAINED)
    if recipe.get("chosen_step") == 0:
        yield Caveat(CaveatKind.INITIAL_WEIGHTS)


def _matches_budget(recipe: _Recipe, reference_recipe: _Recipe, budget: TrainingBudget) -> bool:
    """Return whether the run has or planned the length that `budget` sets, or else the reference's steps or time."""
    if budget.steps:
        return budget.steps in (recipe["step"], recipe["steps"])
    expected_seconds = budget.seconds or reference_recipe["seconds"]
    tolerance = max(_TIME_RELATIVE_TOLERANCE * expected_seconds, _TIME_ABSOLUTE_TOLERANCE_SECONDS)
    matches_time = abs(recipe["seconds"] - expected_seconds) <= tolerance
    if budget.seconds:
        return matches_time
    return matches_time or recipe["step"] == reference_recipe["step"]


def _get_data_signature(recipe: _Recipe) -> tuple[Any, ...]:
    """Return the values that determine which samples exist."""
    config = recipe["config"]
    format_flags = [bool(config["data"].get(key)) for key in ("colour", "picture", "match_histograms")]
    return recipe.get("data_counts"), recipe.get("scenes"), config["synthesis"], format_flags


def _get_sampling_signature(recipe: _Recipe) -> tuple[Any, ...]:
    """Return the values that determine how batches are drawn from the samples."""
    config = recipe["config"]
    enabled_stages = filter(None, config["stages"].values())
    batch_shapes = {(stage["batch_size"], *stage["crop"], *stage.get("clip_lengths", [1])) for stage in enabled_stages}
    return config["seed"], config["data"].get("transforms") or [], config["train_cfg"].get("layer_cache"), batch_shapes
