"""The MMEngine config keys that dpobs rejects, each with what to write in that config instead."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from dpobs.errors import DpobsError

type _Config = Mapping[str, Any]

_SCHEDULE_REFERENCE = "a schedule from docs/configs.md"

# The remedy for each unsupported key. `_TRANSLATORS` replaces it if the key's value has an exact equivalent.
_REMEDIES = {
    "train_dataloader": "set data, train_cfg.workers, and each stage's batch_size and crop",
    "val_dataloader": "validation reads the val split of --data; set data.samples.val for rendered samples",
    "test_dataloader": "dpobs test reads the test split of --data; set data.samples.test for rendered samples",
    "val_evaluator": "set evaluators",
    "test_evaluator": "set evaluators",
    "val_cfg": "remove it, and set train_cfg.validations for the number of validations",
    "test_cfg": "remove it, and run dpobs test",
    "param_scheduler": f"set each stage's schedule to {_SCHEDULE_REFERENCE}",
    "auto_scale_lr": "remove it; batch_size is summed over all ranks, so it does not change with their number",
    "randomness": "set seed",
    "data_preprocessor": "remove it; samples are already float tensors in [0, 1], and data.transforms augments them",
    "default_scope": "remove it; register other types through custom_imports",
    "model_wrapper_cfg": "remove it; a distributed run always uses DistributedDataParallel",
    "find_unused_parameters": "remove it; it is always enabled",
    "activation_checkpointing": "set train_cfg.micro_batch to reduce memory",
    "efficient_conv_bn_eval": "remove it, and set train_cfg.micro_batch to reduce memory",
    "runner_type": "remove it; dpobs has one runner",
    "strategy": "remove it; a distributed run always uses DistributedDataParallel",
    "tta_model": "run dpobs restore --quality best, which averages flipped passes",
    "optimizer": "move it to optim_wrapper.optimizer",
    "vis_backends": "move it to visualizer.vis_backends",
    "train_cfg.max_iters": "pass --iters, or set each stage's steps",
    "train_cfg.max_epochs": "set each stage's epochs",
    "train_cfg.val_interval": "set train_cfg.validations to the number of validations in the whole run",
    "train_cfg.val_begin": "set train_cfg.validations, which are evenly spaced",
    "train_cfg.dynamic_intervals": "set train_cfg.validations, which are evenly spaced",
    "train_cfg.by_epoch": "remove it; each stage sets either epochs or steps",
    "train_cfg.type": "remove it; each stage sets either epochs or steps",
}

UNSUPPORTED_KEYS = frozenset(key for key in _REMEDIES if "." not in key)


def reject_unsupported_keys(config: _Config) -> None:
    """Raise a `DpobsError` for the first unsupported MMEngine key of a merged config."""
    for key, remedy in _REMEDIES.items():
        section_name, _, name = key.rpartition(".")
        section = config.get(section_name) if section_name else config
        if not isinstance(section, Mapping) or name not in section:
            continue
        try:
            settings = _TRANSLATORS[key](section[name], config) if key in _TRANSLATORS else {}
        except ArithmeticError, AttributeError, LookupError, TypeError, ValueError:  # the value has no equivalent
            settings = {}
        if settings:
            remedy = "set " + " and ".join(f"{setting}={value!r}" for setting, value in settings.items())
            remedy += _CAVEATS.get(key, "")
        raise DpobsError(f"the MMEngine key {key} is not supported; {remedy}")


def _get_stages(config: _Config) -> dict[str, _Config]:
    return {name: stage for name, stage in config["stages"].items() if stage is not None}


def _set_in_stages(config: _Config, key: str, value: object) -> dict[str, Any]:
    return {f"stages.{name}.{key}": value for name in _get_stages(config)}


def _round_fraction(value: float) -> float:
    return float(f"{value:.6g}")


def _translate_train_dataloader(dataloader: _Config, config: _Config) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    if "batch_size" in dataloader:
        settings |= _set_in_stages(config, "batch_size", dataloader["batch_size"])
    if "num_workers" in dataloader:
        settings["train_cfg.workers"] = dataloader["num_workers"]
    if data_root := dataloader.get("dataset", {}).get("data_root"):
        settings["data.root"] = data_root
    return settings


def _split_length(config: _Config, total: float) -> dict[str, float]:
    """Divide `total` among the stages in their current proportions, or evenly if they differ in their unit."""
    stages = _get_stages(config)
    unit = "steps" if any(stage.get("steps") for stage in stages.values()) else "epochs"
    lengths = {name: stage.get(unit) for name, stage in stages.items()}
    weights = {name: length if length and all(lengths.values()) else 1 for name, length in lengths.items()}
    return {name: total * weight / sum(weights.values()) for name, weight in weights.items()}


def _translate_max_iters(max_iters: int, config: _Config) -> dict[str, Any]:
    # MMEngine counts batches, and dpobs optimizer steps.
    step_count = math.ceil(max_iters / config["optim_wrapper"].get("accumulative_counts", 1))
    steps = {name: max(1, round(length)) for name, length in _split_length(config, step_count).items()}
    steps[max(steps, key=steps.__getitem__)] += step_count - sum(steps.values())
    return {f"stages.{name}.steps": count for name, count in steps.items()}


def _translate_max_epochs(max_epochs: int, config: _Config) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for name, length in _split_length(config, max_epochs).items():
        settings[f"stages.{name}.epochs"] = _round_fraction(length)
        if config["stages"][name].get("steps"):  # it overrides `epochs`
            settings[f"stages.{name}.steps"] = None
    return settings


def _translate_val_interval(interval: int, config: _Config) -> dict[str, Any]:
    stages = _get_stages(config).values()
    total = sum(stage.get("steps") or 0 for stage in stages) or sum(stage["epochs"] for stage in stages)
    return {"train_cfg.validations": round(total / interval)} if interval <= total else {}


def _translate_auto_scale_lr(section: _Config, config: _Config) -> dict[str, Any]:
    if not section.get("enable"):
        return {}
    return {
        f"stages.{name}.lr_factor": stage.get("lr_factor", 1) * stage["batch_size"] / section["base_batch_size"]
        for name, stage in _get_stages(config).items()
    }


def _translate_param_scheduler(schedulers: Any, config: _Config) -> dict[str, Any]:
    """Translate one scheduler, which may follow a `LinearLR` warm-up."""
    *warmups, scheduler = [schedulers] if isinstance(schedulers, Mapping) else schedulers or [None]
    if [warmup["type"] for warmup in warmups] not in ([], ["LinearLR"]):
        return {}
    settings = {}
    for name, stage in _get_stages(config).items():
        schedule = _translate_scheduler(scheduler, stage, config)
        if warmups:
            schedule["warmup"] = _round_fraction(warmups[0]["end"] / _get_length(warmups[0], scheduler, stage, config))
        settings[f"stages.{name}.schedule"] = {"_delete_": True, **schedule}
    if scheduler["type"] == "OneCycleLR":
        settings["optim_wrapper.optimizer.lr"] = scheduler["eta_max"]
    return settings


def _get_length(scheduler: _Config, last_scheduler: _Config, stage: _Config, config: _Config) -> float:
    """Return the length of the schedule in the unit of `scheduler`. Raise a `KeyError` if it is unknown."""
    by_epoch = scheduler.get("by_epoch", True)
    if last_scheduler.get("by_epoch", True) == by_epoch and "end" in last_scheduler:
        return last_scheduler["end"]
    run_key, stage_key = ("max_epochs", "epochs") if by_epoch else ("max_iters", "steps")
    return config.get("train_cfg", {}).get(run_key) or stage[stage_key]


def _translate_scheduler(scheduler: _Config, stage: _Config, config: _Config) -> dict[str, Any]:
    """Return the schedule for an MMEngine scheduler. Raise a `KeyError` if there is none."""
    min_lr = scheduler.get("eta_min") or 0
    floor = _round_fraction(scheduler.get("eta_min_ratio") or min_lr / config["optim_wrapper"]["optimizer"]["lr"])
    match scheduler["type"]:
        case "CosineAnnealingLR":
            return {"type": "CosineDecay", "floor": floor}
        case "PolyLR":
            return {"type": "PolynomialDecay", "power": scheduler.get("power", 1), "floor": floor}
        case "LinearLR" if scheduler.get("start_factor") == 1:
            return {"type": "LinearDecay", "floor": scheduler.get("end_factor", 1)}
        case "CosineRestartLR":
            weights = scheduler.get("restart_weights")
            return {
                "type": "CosineRestarts",
                "periods": scheduler["periods"],
                "restart_weights": weights,
                "floor": floor,
            }
        case "OneCycleLR":
            start = 1 / scheduler.get("div_factor", 25)
            floor = _round_fraction(start / scheduler.get("final_div_factor", 1e4))
            return {"type": "OneCycle", "warmup": scheduler.get("pct_start", 0.3), "start": start, "floor": floor}
        case "MultiStepLR":
            length = _get_length(scheduler, scheduler, stage, config)
            milestones = [_round_fraction(step / length) for step in scheduler["milestones"] if step <= length]
            return {"type": "StepDecay", "milestones": milestones, "factor": scheduler.get("gamma", 0.1)}
    raise KeyError(scheduler["type"])


# Each maps a key's value and the config to the equivalent settings, by dotted key.
_TRANSLATORS: dict[str, Callable[[Any, _Config], dict[str, Any]]] = {
    "train_dataloader": _translate_train_dataloader,
    "param_scheduler": _translate_param_scheduler,
    "auto_scale_lr": _translate_auto_scale_lr,
    "randomness": lambda section, config: {"seed": int(section["seed"])},
    "optimizer": lambda section, config: {
        f"optim_wrapper.optimizer.{key}": value for key, value in section.items() if not key.startswith("_")
    },
    "train_cfg.max_iters": _translate_max_iters,
    "train_cfg.max_epochs": _translate_max_epochs,
    "train_cfg.val_interval": _translate_val_interval,
}

_CAVEATS = {
    "train_dataloader": " (batch_size is summed over all ranks)",
    "train_cfg.max_iters": " (or pass their sum as --iters)",
}
