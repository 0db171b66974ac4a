"""Validation of a config's `visualizer` and `log_processor` sections."""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import Any

from mmengine.hooks import Hook, LoggerHook
from mmengine.registry import LOG_PROCESSORS, VISBACKENDS, VISUALIZERS, Registry
from mmengine.runner import LogProcessor

from dpobs.assembly.validation import validate_argument_names
from dpobs.errors import DpobsError
from dpobs.utils.validation import build_from_config, validate_choice, validate_type


def build_visualizer_config(config: Mapping[str, Any] | None) -> dict[str, Any]:
    """Validate a `visualizer` section, and return it with its defaults.

    `LocalVisBackend` is always included, because it saves the config and the scalars that `dpobs compare` plots.
    Without `vis_backends`, TensorBoard is too, if it is installed.

    Raises:
        DpobsError: If a type or an argument is unknown.
    """
    visualizer = {"type": "Visualizer", **(config or {})}
    visualizer.pop("name", None)  # MMEngine would return an earlier run's visualizer of that name
    _validate_component("visualizer", visualizer, VISUALIZERS)
    backends = visualizer.get("vis_backends")
    if backends is None:
        backends = [{"type": "TensorboardVisBackend"}] if find_spec("tensorboard") else []
    elif isinstance(backends, Mapping):
        backends = [backends]
    validate_type("visualizer.vis_backends", backends, Sequence)
    for backend in backends:
        validate_type("an item of visualizer.vis_backends", backend, Mapping)
        _validate_component("vis_backend", backend, VISBACKENDS)
    names = [backend.get("name", backend["type"]) for backend in backends]
    if len(set(names)) < len(names):
        raise DpobsError(f"visualizer.vis_backends: the names {names} repeat; give each backend its own name=...")
    if "LocalVisBackend" not in (backend["type"] for backend in backends):
        backends = [{"type": "LocalVisBackend"}, *backends]
    return visualizer | {"vis_backends": backends}


def build_log_processor(config: Mapping[str, Any] | None, hooks: Sequence[Hook]) -> LogProcessor:
    """Build the formatter of `LoggerHook` from a `log_processor` section. It counts steps, not epochs.

    Raises:
        DpobsError: If `config` is invalid, or is given while `hooks` has no `LoggerHook`.
    """
    if config and not any(isinstance(hook, LoggerHook) for hook in hooks):
        raise DpobsError("log_processor formats only LoggerHook's lines; add default_hooks.logger={}, or remove it")
    arguments = {"type": "LogProcessor", "by_epoch": False, **(config or {})}
    if arguments["by_epoch"]:
        raise DpobsError("log_processor.by_epoch=True is not supported, because runs count steps; set it to False")
    type_name = validate_choice("log_processor", str(arguments.pop("type")), LOG_PROCESSORS.module_dict)
    try:
        return build_from_config(LOG_PROCESSORS.get(type_name), arguments)
    except AssertionError as error:
        raise DpobsError(f"log_processor: {error}") from None


def _validate_component(category: str, config: Mapping[str, Any], registry: Registry) -> None:
    type_name = validate_choice(category, config.get("type", ""), registry.module_dict)
    validate_argument_names(registry.get(type_name), config.keys() - {"type", "name"})
