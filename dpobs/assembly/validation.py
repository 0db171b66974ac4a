"""Detection of typos in the parts of a config that accept any name, where no constructor would reject them."""

import difflib
import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import product
from typing import Any

from dpobs.assembly.mmengine_keys import UNSUPPORTED_KEYS
from dpobs.errors import DpobsError
from dpobs.utils.validation import create_unknown_name_error

# The optional top-level keys that determine where and how a run executes. Weights files do not store them.
RUNTIME_KEY_TYPES: dict[str, Any] = {
    "work_dir": str | None,
    "resume": bool,
    "launcher": str | None,
    "env_cfg": Mapping | None,
    "visualizer": Mapping | None,
    "log_level": str,
    "log_processor": Mapping | None,
    "experiment_name": str | None,
    "custom_imports": Mapping | None,
}

# All top-level keys of a config and their types.
KEY_TYPES: dict[str, Any] = {
    "model": Mapping,
    "synthesis": Mapping,
    "stages": Mapping,
    "optim_wrapper": Mapping,
    "evaluators": Sequence,
    "data": Mapping,
    "train_cfg": Mapping,
    "seed": int,
    "sync_bn": bool | str | None,
    "compile": bool | Mapping,
    "load_from": str | Mapping | None,
    "custom_hooks": Sequence,
    "default_hooks": Mapping,
    **RUNTIME_KEY_TYPES,
}

_TYPO_MIN_SIMILARITY = 0.75  # a difflib ratio


def select_config_keys(variables: Mapping[str, Any], source: str) -> dict[str, Any]:
    """Return the top-level `variables` of a config without its helper variables.

    Args:
        variables: Everything that the config defines or inherits.
        source: The source code of the config and its bases.

    Raises:
        DpobsError: If a variable that `source` never reads is a probable typo of a key.
    """
    code = re.sub(r"#.*", "", source)
    read_names = set(re.findall(r"""(?<![/\\'"])\b(\w+)\b(?!\s*=[^=])""", code))
    for name in variables.keys() - KEY_TYPES.keys() - UNSUPPORTED_KEYS - read_names:
        if not name.startswith("_") and _is_probable_typo(name, KEY_TYPES):
            raise create_unknown_name_error("config key", name, KEY_TYPES)
    # MMEngine's Runner ignores these two, so its configs use them as helper variables. Unread, they are mistakes.
    helper_names = read_names & {"optimizer", "vis_backends"}
    config_keys = (KEY_TYPES.keys() | UNSUPPORTED_KEYS) - helper_names
    return {name: value for name, value in variables.items() if name in config_keys}


def validate_stage_names(stages: Mapping[str, Any]) -> None:
    """Reject misspelled names of inherited stages and losses.

    Under a misspelled name, an override would add a new stage, and `None` would remove nothing.

    Args:
        stages: A config's `stages` section, after inheritance.

    Raises:
        DpobsError: If a name is a probable typo of another.
    """
    defined_names = [name for name, stage in stages.items() if isinstance(stage, Mapping)]
    complete_names = [name for name in defined_names if "losses" in stages[name]]
    for name in defined_names:
        if name not in complete_names and _is_probable_typo(name, complete_names):
            error = create_unknown_name_error("stage", name, complete_names)
            raise DpobsError(f"stages.{name} has no losses: {error}")

    _validate_removed_names(stages)
    for name in complete_names:
        if isinstance(losses := stages[name]["losses"], Mapping):
            _validate_removed_names(losses)


def validate_argument_names(factory: Callable[..., Any], names: Iterable[str]) -> None:
    """Reject a name that `factory` does not take. This is for types that mmengine builds, not `build_from_config`."""
    if unknown_names := find_unknown_arguments(factory, names):
        known_names = inspect.signature(factory).parameters
        raise create_unknown_name_error(f"{factory.__name__} argument", unknown_names[0], known_names)


def find_unknown_arguments(factory: Callable[..., Any], names: Iterable[str]) -> list[str]:
    """Return the `names` that `factory` does not take as keyword arguments, sorted."""
    parameters = inspect.signature(factory).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return []
    return sorted(set(names) - parameters.keys())


def _validate_removed_names(section: Mapping[str, Any]) -> None:
    """Reject a name set to None that is a remaining name with letters transposed, or one letter more or fewer."""
    remaining_names = [name for name, value in section.items() if value is not None]
    removed_names = [name for name, value in section.items() if value is None]
    for removed, remaining in product(removed_names, remaining_names):
        # A substituted character is intentional, as in stage1 and stage2.
        is_transposition = sorted(removed) == sorted(remaining)
        is_insertion_or_deletion = abs(len(removed) - len(remaining)) == 1 and _is_probable_typo(removed, [remaining])
        if is_transposition or is_insertion_or_deletion:
            raise create_unknown_name_error("name", removed, remaining_names)


def _is_probable_typo(name: str, known_names: Iterable[str]) -> bool:
    return bool(difflib.get_close_matches(name, list(known_names), cutoff=_TYPO_MIN_SIMILARITY))
