"""Rows of several training seeds: a config is expanded to one entry per seed, and finished runs are grouped."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from dpobs.assembly.diff import ConfigChange, diff_configs
from dpobs.comparison.entries import ComparisonEntry
from dpobs.engine.training import MACHINE_KEYS
from dpobs.errors import DpobsError
from dpobs.io.weights import read_weights
from dpobs.io.work_dir import BEST_FILENAME, LATEST_FILENAME

MAX_SEED_COUNT = 100

_SEED_SUFFIX = re.compile(r"[\W_]*(seed[\W_]*\d*)?$", re.IGNORECASE)


@dataclass(frozen=True)
class _FinishedRun:
    """An entry with weights, its seed, and the `settings` that all runs of a row share."""

    entry: ComparisonEntry
    path: Path
    seed: int
    settings: Mapping[str, Any]

    @classmethod
    def from_entry(cls, entry: ComparisonEntry) -> Self:
        assert entry.weights is not None
        path, recipe = entry.weights.path, entry.weights.recipe
        if "config" not in recipe:
            raise DpobsError(f"{path}: imported weights record no seed; compare them without --seeds")
        if recipe["step"] < recipe["steps"] and _is_resumable(path):
            raise DpobsError(f"{path}: its run is at step {recipe['step']} of {recipe['steps']}; finish it first")
        settings = recipe["config"] | {"--iters": recipe["steps"], "scenes": hash(entry.seen_scenes)}
        return cls(entry, path, settings.pop("seed"), settings)

    def list_differences(self, other: Self) -> list[ConfigChange]:
        changes = diff_configs(self.settings, other.settings)
        return [change for change in changes if not change.key.startswith(MACHINE_KEYS)]


def assign_seeds(entries: Sequence[ComparisonEntry], seed_count: int) -> list[ComparisonEntry]:
    """Return `seed_count` adjacent entries per row, in ascending order of their seeds.

    A config is repeated with consecutive seeds, starting at its own. Weights form a row if their recipes differ only
    in the seed. With `seed_count=1`, each of the `entries` stays a row of its own.

    Raises:
        DpobsError: If `seed_count` is out of range, a run is unfinished or imported, or a group of runs does not have
            `seed_count` distinct seeds.
    """
    if not 1 <= seed_count <= MAX_SEED_COUNT:
        raise DpobsError(f"seeds={seed_count} is out of range; pass 1 to {MAX_SEED_COUNT}")
    if seed_count == 1:
        return list(entries)

    groups = _group_runs(
        {index: _FinishedRun.from_entry(entry) for index, entry in enumerate(entries) if entry.weights}
    )
    for group in groups.values():
        _validate_group(group, groups.values(), seed_count)
    rows = {index: _repeat_config(entry, seed_count) for index, entry in enumerate(entries) if entry.config}
    common_names = {index: _find_common_name(group) for index, group in groups.items()}
    name_counts = Counter([*common_names.values(), *(entry.name for entry in entries if entry.config)])
    for index, group in groups.items():
        name = common_names[index]
        if not name or name_counts[name] > 1:
            name = _get_run_path(group[0]).name
        runs = sorted(group, key=lambda run: run.seed)
        rows[index] = [replace(run.entry, name=f"{name}_seed{run.seed}", seed_group=name) for run in runs]
    return [entry for index in sorted(rows) for entry in rows[index]]


def _is_resumable(path: Path) -> bool:
    """Return whether the run of the weights at `path` has a checkpoint, and no hook has stopped it early."""
    checkpoint_path = path.with_name(LATEST_FILENAME) if path.name == BEST_FILENAME else path
    resume_metadata = read_weights(checkpoint_path).resume if checkpoint_path.is_file() else {}
    return bool(resume_metadata) and not resume_metadata.get("stop_training")


def _repeat_config(entry: ComparisonEntry, seed_count: int) -> list[ComparisonEntry]:
    """The first entry keeps its name and work directory, so seeds can be added to a finished comparison."""
    assert entry.config is not None
    first_seed = entry.config["seed"]
    return [entry] + [
        replace(entry, name=f"{entry.name}_seed{seed}", config=entry.config | {"seed": seed}, seed_group=entry.name)
        for seed in range(first_seed + 1, first_seed + seed_count)
    ]


def _group_runs(runs: Mapping[int, _FinishedRun]) -> dict[int, list[_FinishedRun]]:
    """Group `runs`, which are keyed by their position in the arguments. A group has the key of its first run."""
    groups: dict[int, list[_FinishedRun]] = {}
    for index, run in runs.items():
        first_index = next((key for key in groups if not runs[key].list_differences(run)), index)
        groups.setdefault(first_index, []).append(run)
    return groups


def _validate_group(group: Sequence[_FinishedRun], groups: Iterable[Sequence[_FinishedRun]], seed_count: int) -> None:
    runs_by_seed: dict[int, _FinishedRun] = {}
    for run in group:
        if (duplicate := runs_by_seed.setdefault(run.seed, run)) is not run:
            raise DpobsError(f"{run.path}: has the same config and seed={run.seed} as {duplicate.path}; remove one")
    if len(group) == seed_count:
        return
    first = group[0]
    message = f"{first.path}: its config has {len(group)} run(s), with seeds {sorted(runs_by_seed)}"
    if incomplete := [other[0] for other in groups if other is not group and len(other) < seed_count]:
        closest = min(incomplete, key=lambda run: len(first.list_differences(run)))
        message += f" ({closest.path} differs in {first.list_differences(closest)[0].key})"
    raise DpobsError(f"{message}; --seeds {seed_count} requires {seed_count} that differ only in their seed")


def _find_common_name(group: Sequence[_FinishedRun]) -> str:
    """Return "unveil" for the runs unveil_seed0 and unveil_seed1, or unveil/0 and unveil/1."""
    paths = [str(_get_run_path(run)) for run in group]
    prefix = os.path.commonprefix(paths)  # noqa: RUF071 (the prefix may end inside a file name)
    return Path(_SEED_SUFFIX.sub("", prefix)).name


def _get_run_path(run: _FinishedRun) -> Path:
    """Return the run's work directory, or else its weights file without the suffix."""
    path = Path(os.path.normpath(run.path.absolute()))
    return path.parent if path.name in (BEST_FILENAME, LATEST_FILENAME) else path.with_suffix("")
