"""Building a config's hooks, and rejecting the stock hooks of MMEngine that cannot work here."""

from collections.abc import Mapping
from typing import Any

from mmengine import hooks
from mmengine.registry import HOOKS
from mmengine.runner import Priority

from dpobs.engine.hooks.stock import EarlyStoppingHook, ProfilerHook
from dpobs.errors import DpobsError
from dpobs.utils.validation import build_from_config, validate_choice

_ADAPTED_HOOKS: dict[type, Any] = {hooks.EarlyStoppingHook: EarlyStoppingHook, hooks.ProfilerHook: ProfilerHook}

# The remedy for each unsupported hook and its subclasses.
_UNSUPPORTED_HOOKS = {
    hooks.CheckpointHook: (
        "latest.safetensors and best.safetensors are always written; for interval set train_cfg.save_interval "
        "(in steps), and for save_best set train_cfg.select_by"
    ),
    hooks.EMAHook: "set train_cfg.ema to the decay, which is 1 - momentum",
    hooks.ParamSchedulerHook: "remove it, since every step applies its stage's schedule",
    hooks.DistSamplerSeedHook: "remove it, since every epoch is reshuffled from the seed",
    hooks.RuntimeInfoHook: "remove it, since the message_hub is always updated",
    hooks.SyncBuffersHook: "remove it, since every step averages the BatchNorm statistics over the ranks",
    hooks.NaiveVisualizationHook: "set train_cfg.pictures, or run dpobs test --show-dir",
    hooks.PrepareTTAHook: "run dpobs restore --quality best, which averages flipped passes",
    hooks.NPUProfilerHook: "use ProfilerHook",
}


def build_hook(config: object) -> hooks.Hook:
    """Build one entry of `custom_hooks`: `dict(type=..., priority=..., **arguments)`.

    Raises:
        DpobsError: If the type is unknown or unsupported, or the priority or an argument is invalid.
    """
    if not isinstance(config, Mapping):
        raise DpobsError(f"custom_hooks: each hook must be dict(type=..., ...), got {config!r}")
    arguments = dict(config)
    type_name = validate_choice("hook", arguments.pop("type", ""), HOOKS.module_dict)
    hook_class = HOOKS.get(type_name)
    if remedy := _find_remedy(hook_class):
        raise DpobsError(f"the hook {type_name} is not supported; {remedy}")
    if hook_class is hooks.LoggerHook:
        arguments.setdefault("log_metric_by_epoch", False)  # all other scalars are plotted by step
    priority = arguments.pop("priority", None)
    try:
        hook: hooks.Hook = build_from_config(_ADAPTED_HOOKS.get(hook_class, hook_class), arguments)
    except (AssertionError, TypeError, ValueError) as error:  # how MMEngine's hooks reject an argument
        raise DpobsError(f"{type_name}: {error}") from None
    if priority is not None:
        hook.priority = _validate_priority(type_name, priority)
    return hook


def is_unsupported_hook(config: Mapping[str, Any]) -> bool:
    """Return whether `config` names a registered hook that `build_hook` rejects."""
    hook_class = HOOKS.module_dict.get(config.get("type"))
    return hook_class is not None and _find_remedy(hook_class) is not None


def _find_remedy(hook_class: type) -> str | None:
    base_classes = getattr(hook_class, "__mro__", ())  # a registered factory function has none
    return next((_UNSUPPORTED_HOOKS[base] for base in base_classes if base in _UNSUPPORTED_HOOKS), None)


def _validate_priority(type_name: str, priority: object) -> int | str:
    if isinstance(priority, str):
        return validate_choice(f"{type_name} priority", priority.upper(), Priority.__members__)
    if type(priority) is not int or not 0 <= priority <= 100:
        raise DpobsError(f"{type_name}: priority={priority!r} must be an integer from 0 to 100, or a name such as HIGH")
    return priority
