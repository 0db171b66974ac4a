"""Merging of `optim_wrapper` sections: the wrapper's type, and a change of the optimizer's type."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mmengine.config import Config
from mmengine.registry import OPTIMIZERS

from dpobs.assembly.validation import find_unknown_arguments
from dpobs.errors import DpobsError
from dpobs.utils.validation import validate_choice

_WRAPPER_PRECISIONS = {"OptimWrapper": "exact", "AmpOptimWrapper": "fast"}
_AMP_ARGUMENTS = {"dtype": "bfloat16", "loss_scale": "dynamic"}  # the only values that "fast" precision satisfies

# While a config is merged, this key of an optimizer lists the arguments that were written for another type.
_INHERITED_KEY = "_inherited_"


def apply_wrapper_type(config: Config) -> None:
    """Replace `optim_wrapper.type` by the `train_cfg.precision` that it stands for, in place.

    Raises:
        DpobsError: If the type is unknown, or asks for float16 or a loss scale.
    """
    wrapper = config.get("optim_wrapper")
    if not isinstance(wrapper, dict):
        return
    for key, supported_value in _AMP_ARGUMENTS.items():
        if (value := wrapper.pop(key, None)) not in (None, supported_value):
            raise DpobsError(
                f"optim_wrapper.{key}={value!r} is not supported, because mixed precision is bfloat16, "
                "which needs no loss scaling; remove it"
            )
    if "type" in wrapper and isinstance(config.get("train_cfg", {}), dict):
        type_name = validate_choice("optim_wrapper.type", wrapper.pop("type"), _WRAPPER_PRECISIONS)
        config.merge_from_dict({"train_cfg.precision": _WRAPPER_PRECISIONS[type_name]})


@contextmanager
def track_inherited_arguments() -> Iterator[None]:
    """Make mmengine's merge mark the arguments that an optimizer inherits from one of another type.

    The result must pass through `drop_inherited_arguments`. That is a separate step because the new type may be
    registered only by the config's `custom_imports`.
    """
    config_class: Any = Config
    merge = config_class._merge_a_into_b

    def merge_and_mark(child: Any, base: Any, allow_list_keys: bool = False) -> Any:
        merged = merge(child, base, allow_list_keys)
        new, old = (section.get("optimizer") if isinstance(section, dict) else None for section in (child, base))
        if isinstance(new, dict) and isinstance(old, dict):
            has_new_type = new.get("type", old.get("type")) != old.get("type")
            inherited_names = old if has_new_type else old.get(_INHERITED_KEY, ())
            merged["optimizer"][_INHERITED_KEY] = [name for name in inherited_names if name not in new]
        return merged

    config_class._merge_a_into_b = staticmethod(merge_and_mark)
    try:
        yield
    finally:
        config_class._merge_a_into_b = staticmethod(merge)


def drop_inherited_arguments(section: Any) -> Any:
    """Return a copy of `section` whose optimizers lack the marked arguments that their type does not take."""
    if not isinstance(section, dict):
        return section
    dropped_names = {_INHERITED_KEY}
    if inherited_names := set(section.get(_INHERITED_KEY, ())) - {"lr", _INHERITED_KEY}:
        importlib.import_module("dpobs.engine.optimizers")  # registers all optimizers, as a registry's location does
        if optimizer_class := OPTIMIZERS.module_dict.get(str(section.get("type"))):  # else `build_optimizer` raises
            dropped_names.update(find_unknown_arguments(optimizer_class, inherited_names))
    return {key: drop_inherited_arguments(value) for key, value in section.items() if key not in dropped_names}
