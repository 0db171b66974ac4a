"""Validation of names, types and arguments that come from users."""

import difflib
import importlib.util
import inspect
from annotationlib import Format
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import NoneType, UnionType
from typing import Any, NamedTuple, get_args, get_origin

from dpobs.errors import DpobsError


class _TypeRule(NamedTuple):
    accepted_types: Any  # the second argument of isinstance
    description: str


# The annotations that a config value can satisfy.
_TYPE_RULES: dict[Any, _TypeRule] = {
    bool: _TypeRule(bool, "True or False"),
    int: _TypeRule(int, "an integer"),
    float: _TypeRule(int | float, "a number"),
    str: _TypeRule(str, "a string"),
    Mapping: _TypeRule(Mapping, "a dict"),
    Sequence: _TypeRule(list | tuple, "a list"),
    tuple: _TypeRule(list | tuple, "a list"),
    NoneType: _TypeRule(NoneType, "None"),
}


def create_unknown_name_error(category: str, name: object, known_names: Iterable[str]) -> DpobsError:
    """Create the error for an unknown name. It suggests the closest of `known_names`, or lists them if none is close.

    Args:
        category: What `name` identifies, such as "backbone".
        name: The user's value.
        known_names: The valid values.
    """
    names = sorted(known_names)
    if (closest_name := _find_closest_name(name, names)) is not None:
        remedy = f"did you mean '{closest_name}'?"
    else:
        remedy = f"choose from: {', '.join(names) or '(none)'}"
    return DpobsError(f"unknown {category} '{name}'; {remedy}")


def validate_choice(category: str, name: str, known_names: Iterable[str]) -> str:
    """Return `name` if it is one of `known_names`.

    Raises:
        DpobsError: Otherwise; see `create_unknown_name_error`.
    """
    names = list(known_names)
    if name not in names:
        raise create_unknown_name_error(category, name, names)
    return name


def require_extra(feature: str, extra: str, *module_names: str) -> None:
    """Check that the modules of an optional dependency are installed.

    Args:
        feature: What needs them, as the subject of the error message.
        extra: The name of the dpobs extra that installs them.
        *module_names: Their top-level import names.

    Raises:
        DpobsError: If one is missing.
    """
    for module_name in module_names:
        if importlib.util.find_spec(module_name) is None:
            raise DpobsError(f"{feature} needs {module_name}; install dpobs[{extra}]")


def validate_format_version(source: object, version: int, max_version: int) -> None:
    """Check the format `version` of the file named by `source`.

    Raises:
        DpobsError: If `version` exceeds `max_version`.
    """
    if version > max_version:
        raise DpobsError(f"{source}: format version {version} needs a newer dpobs; this one reads up to {max_version}")


def validate_type(key: str, value: object, annotation: Any) -> None:
    """Check a config value against a type annotation.

    Args:
        key: The name of the value in the error message.
        value: The value from the config.
        annotation: A type or a union. If it includes a type that a config cannot express, every value passes.

    Raises:
        DpobsError: If `value` does not match `annotation`.
    """
    members = get_args(annotation) if isinstance(annotation, UnionType) else (annotation,)
    member_types = [get_origin(member) or member for member in members]
    if any(member_type not in _TYPE_RULES for member_type in member_types):
        return
    rules = [_TYPE_RULES[member_type] for member_type in member_types]
    if not any(isinstance(value, rule.accepted_types) for rule in rules):
        raise DpobsError(f"{key} is {value!r}; give {' or '.join(rule.description for rule in rules)}")


def build_from_config[T](factory: Callable[..., T], arguments: Mapping[str, Any]) -> T:
    """Validate `arguments` against the signature of `factory`, and return `factory(**arguments)`.

    Raises:
        DpobsError: If an argument is unknown, missing or of the wrong type.
    """
    # FORWARDREF, since a plugin's annotations may name types that it does not import at run time.
    signature = inspect.signature(factory, annotation_format=Format.FORWARDREF)
    parameters = signature.parameters
    try:
        signature.bind(**arguments)
    except TypeError as error:
        unknown_names = [name for name in arguments if name not in parameters]
        if not unknown_names:
            raise DpobsError(f"{factory.__name__}: {error}") from None
        message = str(create_unknown_name_error(f"{factory.__name__} argument", unknown_names[0], parameters))
        # A name that is not a typo was probably inherited from a base config of another type.
        if _find_closest_name(unknown_names[0], parameters) is None:
            message += "; a dict that replaces an inherited one needs _delete_=True"
        raise DpobsError(message) from None
    for name, value in arguments.items():
        if name in parameters:
            validate_type(f"{factory.__name__}'s {name}", value, parameters[name].annotation)
    return factory(**arguments)


def _find_closest_name(name: object, known_names: Iterable[str]) -> str | None:
    matches = difflib.get_close_matches(str(name), list(known_names), n=1)
    return matches[0] if matches else None
