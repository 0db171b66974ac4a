"""Reading of upstream checkpoints, pickled or safetensors, without running any code from them."""

import re
import zipfile
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from dpobs.errors import DpobsError
from dpobs.io.legacy_checkpoint import IgnoredObject, read_legacy_checkpoint
from dpobs.zoo.converters.architectures import Architecture, Tensors
from dpobs.zoo.converters.key_renames import RenameRules

# The names under which training frameworks store a network, as dict keys or as key prefixes, in order of precedence.
# The EMA weights come first, because they are the ones that the authors evaluate.
_WRAPPER_NAMES = (
    "params_ema",
    "params",
    "state_dict",
    "model_state_dict",
    "generator_ema",
    "generator",
    "module",
    "model",
    "net",
)
_MAX_WRAPPER_DEPTH = 8  # a pickled dict may contain itself
_COMPILED_MODULE_PREFIX = "_orig_mod."  # torch.compile inserts it at the module that it wraps
_SAFETENSORS_HEADER_OFFSET = 8


class _Stub:
    """Replaces every class and function that a checkpoint names and torch's weights-only loader does not allow.

    Calling it returns an `OrderedDict`, which that loader may fill with items and attributes.
    """

    def __new__(cls, *args: object) -> Any:
        return OrderedDict()


def read_upstream_checkpoint(path: Path, architecture: Architecture) -> tuple[Tensors, dict[str, Any]]:
    """Read the network's tensors from a checkpoint. Its other objects are never instantiated.

    Args:
        path: A safetensors file, or a checkpoint in torch's zip or legacy format.
        architecture: The key mapping and the variant detection for the network.

    Returns:
        The state dict with dpobs's keys, and the overrides of the `model` config that select the network's variant.

    Raises:
        DpobsError: If the file is unreadable, has no state dict, or does not match `architecture`.
    """
    state_dict = _rename_keys(_read_state_dict(path), architecture.renames)
    try:
        return state_dict, architecture.convert_tensors(state_dict)
    except KeyError, IndexError, RuntimeError:
        raise DpobsError(f"{path}: does not match the model; check the architecture name") from None


def _read_state_dict(path: Path) -> Tensors:
    try:
        checkpoint = _read_checkpoint(path)
    except Exception as error:  # an arbitrary pickle can raise anything
        cause = getattr(error, "strerror", None) or (
            "not a PyTorch checkpoint or safetensors file that can be read without running code; "
            "if it was downloaded as a zip archive, extract it first"
        )
        raise DpobsError(f"{path}: {cause}") from None
    state_dict = _unwrap_state_dict(checkpoint) if isinstance(checkpoint, Mapping) else {}
    if not state_dict:
        raise DpobsError(f"{path}: contains no state dict; save one with torch.save(model.state_dict(), FILE)")
    return state_dict


def _read_checkpoint(path: Path) -> Any:
    """Read a file in the format that its content shows, whatever its suffix."""
    with path.open("rb") as file:
        file.seek(_SAFETENSORS_HEADER_OFFSET)
        is_safetensors = file.read(1) == b"{"
    if is_safetensors:
        return load_file(path)
    return _read_zip_checkpoint(path) if zipfile.is_zipfile(path) else read_legacy_checkpoint(path)


def _read_zip_checkpoint(path: Path) -> Any:
    stubs: list[Any] = []
    for name in torch.serialization.get_unsafe_globals_in_checkpoint(path):
        # The state of a NumPy dtype or array is a tuple, which the loader cannot set on an `OrderedDict`.
        base = IgnoredObject if name.startswith("numpy.") else _Stub
        stubs.append((type("Stub", (base,), {}), name))
    # Given a path, torch.load would choose the format by the suffix.
    with path.open("rb") as file, torch.serialization.safe_globals(stubs):
        return torch.load(file, map_location="cpu", weights_only=True)


def _unwrap_state_dict(checkpoint: Mapping[Any, Any]) -> Tensors:
    """Return the network's tensors from inside any combination of `_WRAPPER_NAMES`."""
    entries = checkpoint
    for _ in range(_MAX_WRAPPER_DEPTH):
        entries = {str(key).replace(_COMPILED_MODULE_PREFIX, ""): value for key, value in entries.items()}
        candidates = (_select_wrapped_entries(entries, name) for name in _WRAPPER_NAMES)
        entries = next(filter(None, candidates), entries)
    return {str(key): value for key, value in entries.items() if isinstance(value, Tensor)}


def _select_wrapped_entries(entries: Mapping[str, Any], wrapper_name: str) -> Mapping[Any, Any]:
    """Return the nested dict `wrapper_name`, or else the entries with that key prefix. Empty if it has no tensors."""
    wrapped = entries.get(wrapper_name)
    if not isinstance(wrapped, Mapping):
        # A digit follows if the name belongs to the network's own `nn.Sequential`, as LaMa's `model` does.
        pattern = re.compile(rf"{wrapper_name}\.(\D.*)")
        wrapped = {match[1]: value for key, value in entries.items() if (match := pattern.fullmatch(key))}
    # `params` and `model` are also common names of hyperparameter dicts.
    has_tensors = any(isinstance(value, Tensor) for value in wrapped.values())
    has_wrapper = any(isinstance(wrapped.get(name), Mapping) for name in _WRAPPER_NAMES)
    return wrapped if has_tensors or has_wrapper else {}


def _rename_keys(state_dict: Tensors, renames: RenameRules) -> Tensors:
    renamed = {}
    for key, tensor in state_dict.items():
        for pattern, replacement in renames:
            key = re.sub(pattern, replacement, key)
        renamed[key] = tensor
    return renamed
