"""Benchmarks of training steps and of their most expensive operations, each against a plain PyTorch baseline."""

import itertools
from collections import deque
from collections.abc import Iterator
from pathlib import Path

import baselines
import torch
from timing import Case, Row, Workload

from dpobs.assembly.components import build_dataset
from dpobs.assembly.config import load_config
from dpobs.engine.ema import ModelEMA
from dpobs.engine.objectives import ModelObjective
from dpobs.engine.optimizers import build_optimizer
from dpobs.engine.settings import TrainSettings
from dpobs.engine.stages import BuiltStage, build_stages
from dpobs.engine.train_step import TrainStep
from dpobs.models.backbones import cost_volume
from dpobs.models.layers.correlation import correlate
from dpobs.models.losses import ssim
from dpobs.registry import MODELS
from dpobs.structures import Sample

_STEP_COUNT = 96  # spans several refreshes of the layer cache
_STREAM_LENGTH = 9999  # more batches than any benchmark consumes
_CPU = torch.device("cpu")


def prepare_train_steps(config_name: str, stage_name: str) -> Workload:
    """Return a function that runs `_STEP_COUNT` training steps, including rendering and the EMA update."""
    config = load_config(config_name)
    stage = _get_stage(build_stages(config, build_dataset(config, "train")), stage_name)
    model = MODELS.build(config["model"])
    train_step = TrainStep(
        model, stage, build_optimizer(model, config["optim_wrapper"]), stage.batch_size, TrainSettings()
    )
    ema = ModelEMA(model, 0.99)
    batches = _start_stream(stage)

    def run_steps() -> None:
        for step, batch in enumerate(itertools.islice(batches, _STEP_COUNT)):
            train_step(batch)
            ema.update(step)

    return run_steps


def prepare_batches(config_name: str, stage_name: str) -> Workload:
    """Return a function that synthesizes and augments `_STEP_COUNT` batches."""
    config = load_config(config_name)
    batches = _start_stream(_get_stage(build_stages(config, build_dataset(config, "train")), stage_name))
    return lambda: deque(itertools.islice(batches, _STEP_COUNT), maxlen=0)


def use_plain_operations() -> None:
    """Replace the optimized SSIM and correlation by their plain versions, for the rest of this process."""
    vars(ssim)["compute_ssim_map"] = baselines.compute_ssim_map
    vars(cost_volume)["correlate"] = baselines.correlate


def prepare_baseline_step(config_name: str, stage_name: str) -> Workload:
    """Return a function that runs one float32 step with plain operations and the same optimizer, on a fixed batch."""
    config = load_config(config_name)
    stage = _get_stage(build_stages(config, build_dataset(config, "train")), stage_name)
    model = MODELS.build(config["model"])
    optim_wrapper = build_optimizer(model, config["optim_wrapper"])
    batch = next(stage.stream.iterate_batches(0, 1, stage.batch_size, _CPU))
    baselines.force_channels_first(model)
    use_plain_operations()
    objective = ModelObjective(model, stage.losses, None, use_bfloat16=False)

    def run_step() -> None:
        optim_wrapper.zero_grad()
        losses, _ = objective(batch)
        torch.stack(list(losses.values())).sum().backward()
        optim_wrapper.optimizer.step()

    return run_step


def prepare_ssim_loss(shape: tuple[int, ...], is_baseline: bool) -> Workload:
    """Return a function that runs SSIM forward and backward on (N, C, H, W) images of `shape`."""
    compute_ssim_map = baselines.compute_ssim_map if is_baseline else ssim.compute_ssim_map
    prediction = torch.rand(shape, requires_grad=True)
    target = torch.rand(shape)
    return lambda: compute_ssim_map(prediction, target).mean().backward()


def prepare_cost_volume(shape: tuple[int, ...], is_baseline: bool) -> Workload:
    """Return a function that correlates two (N, C, H, W) feature maps of `shape` at 17 subpixel shifts."""
    correlate_features = baselines.correlate if is_baseline else correlate
    left = torch.rand(shape)
    right = torch.rand(shape)
    shifts = [index / 4 for index in range(17)]
    return torch.no_grad()(lambda: correlate_features(left, right, shifts))


def generate_step_rows(scratch_directory: Path) -> Iterator[Row]:
    """Yield the rows of the training-step benchmarks."""
    for config_name, stage_name in (
        ("dprrn_compact", "remove"),
        ("freq_dp_net_compact", "segment"),
        ("unveil", "small"),
    ):
        case = Case(prepare_train_steps, (config_name, stage_name), _STEP_COUNT)
        baseline = Case(prepare_baseline_step, (config_name, stage_name), huge_pages=False)
        yield Row(f"Training step, `{config_name}`", case, "plain, on a ready batch", baseline)
        batches = Case(prepare_batches, (config_name, stage_name), _STEP_COUNT)
        yield Row("Its synthesis and augmentation", batches, "the whole step", case)


def generate_operation_rows(scratch_directory: Path) -> Iterator[Row]:
    """Yield the rows of the SSIM and cost-volume benchmarks."""
    ssim_shapes = ((4, 1, 96, 96), (12, 3, 120, 480))
    feature_shapes = ((1, 32, 196, 264), (1, 32, 756, 1008))
    for label, prepare, baseline_label, shapes in (
        ("SSIM loss and gradient", prepare_ssim_loss, "five 11×11 convolutions", ssim_shapes),
        ("Cost volume, 17 shifts", prepare_cost_volume, "an FFT round trip for each", feature_shapes),
    ):
        for shape in shapes:
            case = Case(prepare, (shape, False))
            baseline = Case(prepare, (shape, True), huge_pages=False)
            yield Row(f"{label}, {'×'.join(map(str, shape))}", case, baseline_label, baseline)


def _start_stream(stage: BuiltStage) -> Iterator[Sample]:
    """Return the batches of `stage`, advanced until the scene cache is full."""
    batches = stage.stream.iterate_batches(0, _STREAM_LENGTH, stage.batch_size, _CPU)
    for _ in range(_STEP_COUNT):
        next(batches)
    return batches


def _get_stage(stages: list[BuiltStage], name: str) -> BuiltStage:
    return next(stage for stage in stages if stage.config.name == name)
