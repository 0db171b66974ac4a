"""Fitting a run to the available memory and the time budget before its first step."""

import copy
import math
import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import psutil
import torch
from torch import Tensor

from dpobs.engine.objectives import DiscriminatorObjective, ModelObjective
from dpobs.engine.optimizers import build_optimizer
from dpobs.engine.settings import TrainSettings
from dpobs.engine.stages import BuiltStage
from dpobs.engine.train_step import TrainStep
from dpobs.errors import DpobsError
from dpobs.models.restorers import RestorationModel
from dpobs.utils import dist
from dpobs.utils.precision import uses_bfloat16

_MIN_STEPS_PER_VALIDATION = 100
_MAX_VALIDATION_FRACTION = 0.1  # of the time budget

_BACKWARD_OVERHEAD = 1.2  # ratio of a step's peak memory to the tensors saved for backward
_PARAMETER_COPIES = 5  # gradients, two optimizer moments, the EMA model and the predictor's copy
_USABLE_GPU_FRACTION = 0.9
_USABLE_RAM_FRACTION = 0.7  # lower than on a GPU, because running out of RAM kills the process
_CGROUP_LIMIT_PATHS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))

_MAX_TIMED_STEPS = 11
_MAX_TIMED_SECONDS = 3


@dataclass(frozen=True)
class Plan:
    """The step counts and micro-batch sizes of a run. Checkpoints store it under these field names.

    Args:
        steps: The number of steps of each stage.
        micro_batches: The micro-batch size of each stage.
        costs: The relative cost of one step of each stage.
        validations: The number of validations, evenly spaced over the run.
        budget: The time budget in seconds, if the plan was made for one.
        validation_seconds: The estimated duration of one validation.
    """

    steps: list[int]
    micro_batches: list[int]
    costs: list[float]
    validations: int
    budget: float | None = None
    validation_seconds: float = 0.0

    @property
    def total_steps(self) -> int:
        """The number of steps of all stages."""
        return sum(self.steps)

    def is_validation_step(self, step: int) -> bool:
        """Return whether a validation follows step number `step`, counted from 1. One always follows the last step."""
        return step * self.validations // self.total_steps > (step - 1) * self.validations // self.total_steps

    def get_cumulative_cost(self, step_count: int) -> float:
        """Return the relative cost of the first `step_count` steps."""
        stage_starts = accumulate(self.steps, initial=0)
        return sum(
            cost * min(max(step_count - start, 0), stage_steps)
            for cost, stage_steps, start in zip(self.costs, self.steps, stage_starts, strict=False)
        )


def make_plan(
    model: RestorationModel,
    stages: Sequence[BuiltStage],
    optim_config: Mapping[str, Any],
    settings: TrainSettings,
    estimate_validation_seconds: Callable[[], float],
    iters: int | None = None,
    budget: float | None = None,
) -> Plan:
    """Profile every stage on a copy of `model`, and scale the stage lengths to `iters` or `budget`.

    Args:
        model: The model, on the training device.
        stages: The stages of the run.
        optim_config: The config's `optim_wrapper` section.
        settings: The config's `train_cfg` section.
        estimate_validation_seconds: Returns the duration of one validation.
        iters: The total number of steps. None keeps the configured lengths.
        budget: The approximate duration of the run in seconds. Overrides `iters`.

    Returns:
        The plan of rank 0, on every rank.

    Raises:
        DpobsError: If a stage's losses train no parameter, or one sample does not fit in memory.
    """
    model = copy.deepcopy(model).train()
    sample_bytes = [_measure_sample_bytes(model, stage, settings.precision) for stage in stages]
    micro_batch_sizes = []
    costs = []  # without a budget nothing is timed, and a batch's memory approximates its cost
    for stage, bytes_per_sample in zip(stages, sample_bytes, strict=True):
        micro_batch_sizes.append(_select_micro_batch_size(model, stage, bytes_per_sample, settings.micro_batch))
        costs.append(bytes_per_sample * stage.batch_size)

    configured_steps = [stage.steps for stage in stages]
    total_steps = iters or sum(configured_steps)
    validation_count = settings.validations
    validation_seconds = estimate_validation_seconds()
    if budget is not None:
        costs = [
            _measure_step_seconds(
                TrainStep(model, stage, build_optimizer(model, optim_config), micro_batch_size, settings), settings
            )
            for stage, micro_batch_size in zip(stages, micro_batch_sizes, strict=True)
        ]
        validation_count = max(1, min(validation_count, int(_MAX_VALIDATION_FRACTION * budget / validation_seconds)))
        training_seconds = max(budget - validation_count * validation_seconds, budget / 2)
        mean_step_seconds = math.sumprod(costs, configured_steps) / sum(configured_steps)
        total_steps = max(len(stages), round(training_seconds / mean_step_seconds))
    validation_count = max(1, min(validation_count, total_steps // _MIN_STEPS_PER_VALIDATION))

    plan = Plan(
        allocate_steps(total_steps, configured_steps),
        micro_batch_sizes,
        costs,
        validation_count,
        budget,
        validation_seconds,
    )
    return dist.all_gather_object(plan)[0]


def allocate_steps(total_steps: int, configured_steps: Sequence[int]) -> list[int]:
    """Divide `total_steps` among the stages in proportion to `configured_steps`.

    Every stage gets at least one step. If there are fewer steps than stages, the last stages get them.
    """
    stage_ends = [total_steps]
    for index in reversed(range(1, len(configured_steps))):
        proportional_end = round(total_steps * sum(configured_steps[:index]) / sum(configured_steps))
        end = min(max(proportional_end, index), stage_ends[0] - 1)
        stage_ends.insert(0, max(0, end))
    return [end - start for start, end in pairwise([0, *stage_ends])]


def get_usable_memory(device: torch.device) -> float:
    """Return the number of bytes that this process may allocate on `device`."""
    if device.type == "cuda":
        return _USABLE_GPU_FRACTION * torch.cuda.mem_get_info(device)[0]
    available_bytes = psutil.virtual_memory().available
    for path in _CGROUP_LIMIT_PATHS:
        if path.is_file() and (limit := path.read_text().strip()).isdigit():
            available_bytes = min(available_bytes, int(limit))
    return _USABLE_RAM_FRACTION * available_bytes / int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def _measure_sample_bytes(model: RestorationModel, stage: BuiltStage, precision: str) -> float:
    """Estimate the peak memory per sample from the tensors that autograd saves in a forward pass.

    The pass also checks that every prediction and target that the stage's losses name exists.
    """
    saved_bytes: dict[int, int] = {}  # by storage address

    def record_storage(tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        saved_bytes[storage.data_ptr()] = storage.nbytes()
        return tensor.detach()

    device = next(model.parameters()).device
    adversary = stage.build_adversary(device)
    dataset = stage.stream.dataset
    batch = dataset.assemble([dataset.draw(0, np.random.default_rng(0), stage.stream.crop)], device)
    # In training mode, BatchNorm rejects the 1×1 feature map that a single small crop can be reduced to.
    model.eval()
    with torch.autograd.graph.saved_tensors_hooks(record_storage, lambda tensor: tensor):
        use_bfloat16 = uses_bfloat16(precision, device)
        model_losses, predictions = ModelObjective(model, stage.losses, adversary, use_bfloat16)(batch)
        loss_groups = [model_losses]
        if adversary:
            loss_groups.append(DiscriminatorObjective(adversary, use_bfloat16)(predictions, batch))
    model.train()

    for losses in loss_groups:
        if not any(loss.requires_grad for loss in losses.values()):
            raise DpobsError(
                f"stages.{stage.config.name}: the losses {list(losses)} depend on no trainable parameter; "
                "check their `prediction` arguments"
            )
    for parameter in model.parameters():
        saved_bytes.pop(parameter.untyped_storage().data_ptr(), None)
    return _BACKWARD_OVERHEAD * sum(saved_bytes.values())


def _select_micro_batch_size(
    model: RestorationModel, stage: BuiltStage, bytes_per_sample: float, configured_size: int | None
) -> int:
    """Return `configured_size`, or else the size that splits a batch evenly into the fewest passes that fit."""
    batch_size = stage.config.batch_size
    if stage.config.accumulative_counts > 1:  # a pass then takes at most this rank's shard of one batch
        batch_size = math.ceil(batch_size / dist.get_world_size())
    if configured_size:
        return min(configured_size, batch_size)
    fixed_bytes = _PARAMETER_COPIES * sum(parameter.nbytes for parameter in model.parameters())
    fixed_bytes += stage.stream.estimate_cache_bytes(stage.batch_size)
    usable_bytes = get_usable_memory(next(model.parameters()).device)
    max_size = int((usable_bytes - fixed_bytes) / bytes_per_sample)
    if max_size < 1:
        raise DpobsError(
            f"stages.{stage.config.name}: one sample needs {(bytes_per_sample + fixed_bytes) / 1e9:.1f} GB, "
            f"but {usable_bytes / 1e9:.1f} GB is available; use a smaller crop"
        )
    micro_batch_count = math.ceil(batch_size / max_size)
    return math.ceil(batch_size / micro_batch_count)


def _measure_step_seconds(train_step: TrainStep, settings: TrainSettings) -> float:
    """Return the median duration of an eager step on the slowest rank, data loading included, after a warm-up step."""
    stage = train_step.stage
    device = train_step.device
    worker_count = settings.get_worker_count(device, stage.stream.dataset)
    batches = stage.stream.iterate_batches(
        0, _MAX_TIMED_STEPS + 1, stage.batch_size, device, worker_count, settings.render_on_cpu
    )
    # These first batches are all rendered, but in the long run only one in `echoes` is.
    rendered_fraction = 1 if stage.stream.layer_cache else 1 / stage.config.echoes

    def time_step() -> float:
        start_time = time.perf_counter()
        batch = next(batches)
        skipped_render_seconds = (time.perf_counter() - start_time) * (1 - rendered_fraction)
        train_step(batch)
        train_step.raise_if_diverged()  # waits for the device
        return max(dist.all_gather_object(time.perf_counter() - start_time - skipped_render_seconds))

    time_step()
    durations: list[float] = []
    while len(durations) < _MAX_TIMED_STEPS and sum(durations) < _MAX_TIMED_SECONDS:
        durations.append(time_step())
    return median(durations)
