"""Resolve config names, zoo names and paths to comparison entries."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dpobs import zoo
from dpobs.assembly.config import list_shipped_configs, load_config
from dpobs.comparison.budget import TrainingBudget
from dpobs.comparison.failures import Failure
from dpobs.comparison.weights import LoadedWeights
from dpobs.datasets.scene_record import SceneRecord, get_inherited_scenes
from dpobs.errors import DpobsError
from dpobs.io.work_dir import BEST_FILENAME, LATEST_FILENAME

_ZOO_PREFIX = "zoo:"


@dataclass(frozen=True)
class ComparisonEntry:
    """One training run in a comparison. Exactly one of `config` and `weights` is set.

    Attributes:
        name: The name of the entry's work directory, and by default of its row.
        config: The config, if the comparison trains the model.
        weights: The weights, if the model is already trained.
        seen_scenes: Fingerprints of the training and validation scenes. `validate_entries` sets them for a config.
        inherited_scenes: Likewise, for the scenes that its `load_from` weights had seen.
        failures: The error that `validate_entries` found in the config, if any.
        seed_group: The name of the row that this entry shares with runs of other seeds, if that is not `name`.
    """

    name: str
    config: dict[str, Any] | None = None
    weights: LoadedWeights | None = None
    seen_scenes: frozenset[str] = frozenset()
    inherited_scenes: frozenset[str] = frozenset()
    failures: tuple[Failure, ...] = ()
    seed_group: str | None = None

    @property
    def row_name(self) -> str:
        """The label of the entry's row in the tables."""
        return self.seed_group or self.name

    @property
    def seed(self) -> int | None:
        """The training seed. None for imported weights."""
        config = self.weights.recipe.get("config") if self.weights else self.config
        return config["seed"] if config else None


def resolve_entries(
    sources: Sequence[str], budget: TrainingBudget, options: Mapping[str, Any], data: Path | None
) -> list[ComparisonEntry]:
    """Return one entry per source.

    Args:
        sources: Configs, weights files, work directories, zoo names or "zoo:NAME".
        budget: If it requests training, a name that is both a shipped config and a zoo model means the config.
        options: Dotted config overrides, merged into every config.
        data: The dataset root, merged into every config.

    Raises:
        DpobsError: If a source cannot be loaded.
    """
    return [_resolve_entry(source, budget.requests_training, options, data) for source in sources]


def validate_unique_names(entries: Sequence[ComparisonEntry]) -> None:
    """Raise `DpobsError` if two entries share a name. Names become directories, so the case is ignored."""
    name_counts = Counter(entry.name.casefold() for entry in entries)
    for entry in entries:
        if name_counts[entry.name.casefold()] > 1:
            raise DpobsError(f"two entries would be named {entry.name}; remove one, or rename its file")


def load_task_options(task: str) -> dict[str, Any]:
    """Return overrides that replace any config's `synthesis`, `data` and `evaluators` with those of config `task`."""
    config = load_config(task)
    return {
        "synthesis": {"_delete_": True, **config["synthesis"]},
        "data": {"_delete_": True, **config["data"]},
        "evaluators": config["evaluators"],
    }


def _resolve_entry(source: str, prefer_config: bool, options: Mapping[str, Any], data: Path | None) -> ComparisonEntry:
    if _is_zoo_model(source, prefer_config):
        return _load_weights_entry(source.replace(":", "_"), zoo.fetch_weights(source.removeprefix(_ZOO_PREFIX)))
    path = Path(source)
    if path.is_dir():
        path /= BEST_FILENAME
    elif path.suffix.lower() in ("", ".py"):
        return ComparisonEntry(path.stem, config=load_config(source, options, data))
    if path.name in (BEST_FILENAME, LATEST_FILENAME):
        return _load_weights_entry(f"{path.resolve().parent.name}_{path.stem}", path)
    return _load_weights_entry(path.stem, path)


def _is_zoo_model(source: str, prefer_config: bool) -> bool:
    if source.startswith(_ZOO_PREFIX):
        return True
    if prefer_config and source in list_shipped_configs():
        return False
    return source in zoo.load_shipped_index()["models"]


def _load_weights_entry(name: str, path: Path) -> ComparisonEntry:
    weights = LoadedWeights.read(path)
    seen_scenes = SceneRecord.from_recipe(weights.recipe).scenes
    return ComparisonEntry(
        name, weights=weights, seen_scenes=seen_scenes, inherited_scenes=get_inherited_scenes(weights.recipe)
    )
