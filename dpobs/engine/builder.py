"""Building the components of a training run, so that config errors are raised before training starts."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from mmengine.hooks import Hook
from mmengine.runner import LogProcessor

from dpobs.assembly.components import build_evaluators, data_options
from dpobs.datasets import DataOptions, SampleSet, StoredSet, open_dataset
from dpobs.datasets.derived_masks import MASK_KEYS
from dpobs.datasets.leakage import validate_distinct_splits
from dpobs.datasets.scene_record import SceneRecord, get_inherited_scenes
from dpobs.datasets.verification import verify_files
from dpobs.engine.environment import Environment
from dpobs.engine.hooks import build_hook
from dpobs.engine.optimizers import build_optimizer
from dpobs.engine.schedulers import StepDecay
from dpobs.engine.settings import TrainSettings
from dpobs.engine.stages import BuiltStage, build_stages
from dpobs.engine.visualizer import build_log_processor, build_visualizer_config
from dpobs.errors import DpobsError
from dpobs.evaluation import Evaluator
from dpobs.io.weights import read_weights
from dpobs.models.restorers import RestorationModel
from dpobs.registry import MODELS
from dpobs.utils.validation import build_from_config
from dpobs.zoo import find_weights

_PER_VIEW_TARGETS = ("clean_left", "clean_right")


class TrainingComponents(NamedTuple):
    """The objects that a config describes.

    Attributes:
        model: On the CPU, initialized from the config's seed.
        scene_record: The training and validation scenes, which a test set must not contain.
        notes: Messages for the log, about what was inferred, derived or dropped.
    """

    settings: TrainSettings
    train_dataset: SampleSet
    val_dataset: SampleSet
    stages: list[BuiltStage]
    evaluators: list[Evaluator]
    model: RestorationModel
    custom_hooks: list[Hook]
    environment: Environment
    visualizer_config: dict[str, Any]
    log_processor: LogProcessor
    scene_record: SceneRecord
    notes: list[str]


def build_training_components(
    config: Mapping[str, Any], resumed_scenes: SceneRecord | None = None
) -> TrainingComponents:
    """Build the components of `config` and check its data, without writing any file.

    Args:
        config: A loaded config.
        resumed_scenes: The scenes of the run to resume, which replace the split rules.

    Raises:
        DpobsError: If a section of `config` or a file is invalid, or two splits share an image.
    """
    environment = Environment.from_config(config)
    settings = build_from_config(TrainSettings, {"cudnn_benchmark": environment.cudnn_benchmark, **config["train_cfg"]})
    custom_hooks = [build_hook(hook_config) for hook_config in config["custom_hooks"]]
    visualizer_config = build_visualizer_config(config.get("visualizer"))
    log_processor = build_log_processor(config.get("log_processor"), custom_hooks)
    if not 0 <= config["seed"] < 2**31:
        raise DpobsError(f"seed={config['seed']!r} must be an integer from 0 to 2**31 - 1")
    options = replace(data_options(config), scene_record=resumed_scenes, resuming=resumed_scenes is not None)
    train_dataset = open_dataset(options, "train")
    val_dataset = open_dataset(options, "val")
    stages = build_stages(config, train_dataset)
    evaluators = build_evaluators(config)
    # The adversaries and the optimizer are built only to validate their configs; each stage builds new ones.
    for stage in stages:
        stage.build_adversary(torch.device("cpu"))
    torch.manual_seed(config["seed"])
    model = MODELS.build(config["model"])
    build_optimizer(model, config["optim_wrapper"])

    train_dataset.validate_model_inputs(model.inputs)
    if resumed_scenes is None:
        _validate_splits(options, train_dataset, val_dataset)
        _validate_milestones(stages)
    verify_files(train_dataset, [stage.stream.crop for stage in stages])
    verify_files(val_dataset)
    notes = list(train_dataset.notes)
    if isinstance(train_dataset, StoredSet) and isinstance(val_dataset, StoredSet):
        stored_keys = set(train_dataset[0])
        stages = [_drop_per_view_losses(stage, stored_keys, notes) for stage in stages]
        train_dataset.derives_masks = _report_derived_masks(stages, model, stored_keys, notes)
        needs_val_masks = "mask" in model.inputs or settings.select_by.startswith(("mask", "psnr_obstructed"))
        if needs_val_masks and "mask" not in val_dataset[0]:
            val_dataset.derives_masks = True
            notes.append("validation uses masks that are derived from the difference to the ground truth")

    val_scenes = frozenset(val_dataset.fingerprints)
    has_v1_splits = resumed_scenes is not None and resumed_scenes.val_scenes is None
    record = SceneRecord(val_scenes.union(train_dataset.fingerprints), None if has_v1_splits else val_scenes)
    return TrainingComponents(
        settings,
        train_dataset,
        val_dataset,
        stages,
        evaluators,
        model,
        custom_hooks,
        environment,
        visualizer_config,
        log_processor,
        record,
        notes,
    )


def read_initial_scenes(config: Mapping[str, Any]) -> frozenset[str]:
    """Return the fingerprints of all scenes that the `load_from` weights of `config` have seen.

    Raises:
        DpobsError: If a weights file cannot be read.
    """
    load_from = config["load_from"] or {}
    scenes: set[str] = set()
    for source in load_from.values() if isinstance(load_from, Mapping) else [load_from]:
        recipe = read_weights(find_weights(source)).recipe
        scenes |= SceneRecord.from_recipe(recipe).scenes | get_inherited_scenes(recipe)
    return frozenset(scenes)


def _validate_splits(options: DataOptions, train_dataset: SampleSet, val_dataset: SampleSet) -> None:
    datasets = [train_dataset, val_dataset]
    with suppress(DpobsError):  # training needs no test split
        datasets.append(open_dataset(options, "test"))
    validate_distinct_splits(datasets)


def _drop_per_view_losses(stage: BuiltStage, stored_keys: set[str], notes: list[str]) -> BuiltStage:
    """Remove the losses against clean views that the data lacks. A combined ground truth does not determine them."""
    missing_targets = set(_PER_VIEW_TARGETS) - stored_keys
    dropped = [name for name, loss in stage.losses.items() if getattr(loss, "target", None) in missing_targets]
    if not dropped:
        return stage
    losses = {name: loss for name, loss in stage.losses.items() if name not in dropped}
    if not losses:
        raise DpobsError(
            f"stages.{stage.config.name}: all its losses need clean_left or clean_right, which the data lacks; "
            "add them, or set the stage to None"
        )
    notes.append(
        f"stages.{stage.config.name}: the losses {', '.join(dropped)} are dropped: the data has no per-view targets"
    )
    return replace(stage, losses=losses)


def _report_derived_masks(
    stages: Sequence[BuiltStage], model: RestorationModel, stored_keys: set[str], notes: list[str]
) -> bool:
    """Add a note for every use of a mask that the data lacks, and return whether there is any."""
    missing_masks = set(MASK_KEYS) - stored_keys
    origin = "the stored masks" if stored_keys.intersection(MASK_KEYS) else "the difference to the ground truth"
    uses = []
    for stage in stages:
        if names := [name for name, loss in stage.losses.items() if getattr(loss, "target", None) in missing_masks]:
            uses.append(f"stages.{stage.config.name}: the targets of the losses {', '.join(names)}")
    if missing_masks.intersection(model.inputs):
        uses.append("the model's input masks")
    notes += [f"{use} are derived from {origin}" for use in uses]
    return bool(uses)


def _validate_milestones(stages: Sequence[BuiltStage]) -> None:
    """Reject milestones in steps or epochs, which are never reached. A resumed run cannot change them."""
    for stage in stages:
        if isinstance(stage.schedule, StepDecay) and any(milestone > 1 for milestone in stage.schedule.milestones):
            raise DpobsError(
                f"stages.{stage.config.name}.schedule: milestones={stage.schedule.milestones} must be fractions of "
                "the stage, from 0 to 1; divide them by its length"
            )
