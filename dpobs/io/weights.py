"""Weights files and checkpoints: safetensors with JSON metadata, so that loading one runs no code.

A checkpoint is a weights file that also contains the state needed to resume training.
"""

import json
import reprlib
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from dpobs.errors import DpobsError
from dpobs.io.atomic import write_atomically
from dpobs.io.migrations import migrate_weights
from dpobs.io.work_dir import BEST_FILENAME, LATEST_FILENAME
from dpobs.utils.validation import validate_format_version

FORMAT_VERSION = 2

_METADATA_KEY = "dpobs"
_RESUME_PREFIX = "resume/"
_MAX_METADATA_DEPTH = 32  # far below the recursion limit, so that code may traverse the metadata recursively
_MAX_FRAME_WIDTH = 2**20
_MAX_CAUSE_LENGTH = 200

# The JSON types of the metadata entries by key path. Whether an entry is required is not checked here.
_METADATA_TYPES: dict[tuple[str, ...], type | tuple[type, ...]] = {
    ("format_version",): int,
    ("model",): dict,
    ("working",): dict,
    ("working", "frame_width"): (int, float),
    ("working", "gamma"): (int, float),
    ("recipe",): dict,
    ("recipe", "config"): dict,
    ("recipe", "plugins"): dict,
    ("recipe", "scenes"): (list, dict),
    ("recipe", "inherited_scenes"): list,
    ("recipe", "seconds"): (int, float),
    ("recipe", "step"): int,
    ("recipe", "steps"): int,
    ("metrics",): dict,
    ("metrics", "val"): dict,
    ("resume",): dict,
}


@dataclass(frozen=True)
class WorkingSpace:
    """The resolution and tone curve that a model was trained at.

    Attributes:
        frame_width: The long side of a full frame, in pixels.
        gamma: The exponent of the tone curve, in (0, 10).
    """

    frame_width: int
    gamma: float

    def __post_init__(self) -> None:
        if not (1 <= self.frame_width <= _MAX_FRAME_WIDTH and 0 < self.gamma < 10):
            raise ValueError(f"{self} is out of range; expected frame_width 1 to {_MAX_FRAME_WIDTH} and 0 < gamma < 10")


@dataclass(frozen=True)
class Weights:
    """The contents of a weights file or checkpoint.

    Attributes:
        model: The config that `MODELS.build` takes.
        working: The resolution and tone curve that the model expects.
        tensors: The model's state dict.
        recipe: How the model was trained.
        metrics: Its validation metrics.
        resume: The JSON-serializable training state. Empty unless the file is a checkpoint.
        resume_tensors: The tensors of the training state. Empty unless the file is a checkpoint.
    """

    model: dict[str, Any]
    working: WorkingSpace
    tensors: dict[str, Tensor]
    recipe: dict[str, Any] = field(default_factory=dict)
    metrics: dict[str, Any] = field(default_factory=dict)
    resume: dict[str, Any] = field(default_factory=dict)
    resume_tensors: dict[str, Tensor] = field(default_factory=dict)


def write_weights(path: Path, weights: Weights) -> None:
    """Write `weights` to `path` atomically, in the current format version.

    Raises:
        DpobsError: If the file cannot be written.
    """
    metadata = {
        "format_version": FORMAT_VERSION,
        "model": weights.model,
        "working": asdict(weights.working),
        "recipe": weights.recipe,
        "metrics": weights.metrics,
        "resume": weights.resume,
    }
    tensors = weights.tensors | {_RESUME_PREFIX + key: value for key, value in weights.resume_tensors.items()}
    cpu_tensors = {key: value.detach().cpu().contiguous() for key, value in tensors.items()}
    write_atomically(path, save(cpu_tensors, {_METADATA_KEY: json.dumps(metadata)}))


def read_weights(path: Path) -> Weights:
    """Read a weights file or checkpoint, and migrate it to the current format version.

    Raises:
        DpobsError: If the file is missing, damaged, not written by dpobs, or in a newer format version.
    """
    if not path.is_file():
        raise DpobsError(f"{path}: no such weights file")
    try:
        with safe_open(path, "pt") as file:
            metadata_json = (file.metadata() or {}).get(_METADATA_KEY)
            tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118 (not a dict)
    except SafetensorError, OSError:
        raise DpobsError(
            f"{path}: not a valid safetensors file; pickled checkpoints are rejected because they can run code"
        ) from None
    if metadata_json is None:
        raise DpobsError(f"{path}: has no dpobs metadata; pass a file that dpobs wrote")
    try:
        metadata = json.loads(metadata_json)
        _validate_structure(metadata)
        version = metadata.pop("format_version")
        validate_format_version(path, version, FORMAT_VERSION)
        metadata, tensors = migrate_weights(version, metadata, tensors)
        _validate_plugin_sources(metadata.get("recipe", {}).get("plugins") or {})
        resume_keys = [key for key in tensors if key.startswith(_RESUME_PREFIX)]
        resume_tensors = {key.removeprefix(_RESUME_PREFIX): tensors.pop(key) for key in resume_keys}
        working = WorkingSpace(**metadata.pop("working"))
        return Weights(working=working, tensors=tensors, resume_tensors=resume_tensors, **metadata)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        cause = repr(error)[:_MAX_CAUSE_LENGTH]
        raise DpobsError(f"{path}: its metadata is damaged ({cause}); download or write the file again") from None


def read_weights_with_final_recipe(path: Path) -> Weights:
    """Like `read_weights`, but give a work directory's best weights the recipe of its latest checkpoint.

    The best weights may come from an early step, but selecting them cost the whole run. Their step is kept in the
    recipe as `chosen_step`.
    """
    weights = read_weights(path)
    if path.name != BEST_FILENAME:
        return weights
    latest_path = path.with_name(LATEST_FILENAME)
    if not latest_path.is_file():
        return weights
    final_recipe = read_weights(latest_path).recipe
    return replace(weights, recipe=final_recipe | {"chosen_step": weights.recipe.get("step")})


def _validate_structure(metadata: Any) -> None:
    """Raise `ValueError` if `metadata` is nested too deeply, or an entry does not match `_METADATA_TYPES`."""
    pending: list[tuple[tuple[str, ...], Any]] = [((), metadata)]
    while pending:
        key_path, value = pending.pop()
        if len(key_path) > _MAX_METADATA_DEPTH:
            raise ValueError(f"{key_path[0]} is nested more than {_MAX_METADATA_DEPTH} levels deep")
        if not isinstance(value, _METADATA_TYPES.get(key_path, object)):
            raise ValueError(f"{'.'.join(key_path)}={reprlib.repr(value)} has the wrong type")
        if isinstance(value, dict):
            pending += [((*key_path, key), item) for key, item in value.items()]
        elif isinstance(value, list):
            item_path = (*key_path, "[]")
            pending += [(item_path, item) for item in value]


def _validate_plugin_sources(sources: dict[str, Any]) -> None:
    for type_name, source in sources.items():
        match source:
            case [str(), str(name)] if (type_name + name).isprintable():
                continue
        raise ValueError(f"recipe.plugins.{type_name}={reprlib.repr(source)} is not a [kind, name] pair")
