"""The learning-rate schedules, against PyTorch's and MMEngine's schedulers."""

from functools import partial

import pytest
import torch
from mmengine.optim.scheduler import CosineRestartLR
from torch.optim import lr_scheduler

from dpobs import DpobsError
from dpobs.registry import SCHEDULES

STEP_COUNT = 30


@pytest.mark.parametrize(
    ("config", "build_reference"),
    [
        (
            dict(type="LinearDecay", floor=0.1),
            partial(lr_scheduler.LinearLR, start_factor=1, end_factor=0.1, total_iters=STEP_COUNT),
        ),
        (
            dict(type="PolynomialDecay", power=0.9),
            partial(lr_scheduler.PolynomialLR, total_iters=STEP_COUNT, power=0.9),
        ),
        (
            dict(type="StepDecay", milestones=(0.5, 0.8), factor=0.3),
            partial(lr_scheduler.MultiStepLR, milestones=[15, 24], gamma=0.3),
        ),
        (dict(type="CosineDecay", floor=0.1), partial(lr_scheduler.CosineAnnealingLR, T_max=STEP_COUNT, eta_min=0.1)),
        (
            dict(type="CosineRestarts", periods=(0.1, 0.2, 0.7), restart_weights=(1, 0.5, 0.25), floor=0.01),
            partial(CosineRestartLR, periods=[3, 6, 21], restart_weights=[1, 0.5, 0.25], eta_min=0.01),
        ),
        # PyTorch counts both ends, so that its peak is at step 10 - 1 of 31 - 1.
        (dict(type="OneCycle"), partial(lr_scheduler.OneCycleLR, max_lr=1, total_steps=31, pct_start=10 / 31)),
    ],
    ids=lambda value: value["type"] if isinstance(value, dict) else "",
)
def test_schedule_matches_reference_scheduler(config, build_reference):
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1)
    reference = build_reference(optimizer)
    schedule = SCHEDULES.build(config)
    for step in range(STEP_COUNT):
        assert schedule(step / STEP_COUNT) == pytest.approx(optimizer.param_groups[0]["lr"]), step
        optimizer.step()
        reference.step()


def test_decay_fills_the_stage_after_the_warmup():
    schedule = SCHEDULES.build(dict(type="LinearDecay", warmup=0.2))
    assert [schedule(progress) for progress in (0, 0.1, 0.2, 0.6, 1)] == pytest.approx([0, 0.5, 1, 0.5, 0])


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (dict(type="LinearDecay", warmup=500), "warmup=500"),
        (dict(type="OneCycle", warmup=0), "warmup=0"),
        (dict(type="PolynomialDecay", power=-1), "power=-1"),
        (dict(type="CosineRestarts", periods=[1, 0]), r"periods=\[1, 0\]"),
        (dict(type="CosineRestarts", periods=[1, 1], restart_weights=[1]), "one value for each"),
    ],
)
def test_invalid_schedule_argument_is_rejected(config, message):
    with pytest.raises(DpobsError, match=message):
        SCHEDULES.build(config)
