"""The full-size configs reproduce the training recipes of their papers."""

import math

import pytest

from dpobs.assembly.components import build_dataset
from dpobs.assembly.config import load_config
from dpobs.engine.plan import allocate_steps
from dpobs.engine.stages import build_stages

DPRRN_STEPS_PER_EPOCH = 164  # 1960 samples in batches of 12


def load_stages(config_name):
    config = load_config(config_name)
    return build_stages(config, build_dataset(config, "train"))


def test_dprrn_stages_match_paper():
    detect, remove = load_stages("dprrn_pixel4")
    assert [(stage.steps, stage.batch_size, stage.stream.crop) for stage in (detect, remove)] == [
        (100 * DPRRN_STEPS_PER_EPOCH, 12, (480, 120)),
        (400 * DPRRN_STEPS_PER_EPOCH, 12, (480, 120)),
    ]
    assert (len(detect.losses), len(remove.losses)) == (2, 5)
    assert remove.stream.pipeline.transforms == []

    epochs = (0, 119, 120, 239, 240, 359, 360, 399)
    lr_factors = [remove.schedule(epoch * DPRRN_STEPS_PER_EPOCH / remove.steps) for epoch in epochs]
    assert lr_factors == pytest.approx([1, 1, 0.2, 0.2, 0.04, 0.04, 0.008, 0.008])
    assert detect.schedule(0.99) == 1


def test_dprrn_released_stages_match_released_code():
    detect, remove = load_stages("dprrn_released")
    assert (detect.batch_size, detect.stream.crop, len(remove.losses)) == (16, (528, 120), 6)


def test_dprrn_no_detection_ablation_has_no_mask_losses():
    assert [list(stage.losses) for stage in load_stages("dprrn_no_detection_pixel4")] == [["left", "right", "fused"]]


def test_restormer_stages_share_one_cosine_schedule_over_growing_crops():
    stages = load_stages("restormer_pixel4")
    assert [(stage.steps // 1000, stage.batch_size, stage.stream.crop.width) for stage in stages] == [
        (92, 64, 128), (64, 40, 160), (48, 32, 192), (36, 16, 256), (36, 8, 320), (24, 8, 384),
    ]  # fmt: skip

    max_lr = 3e-4
    min_lr = 1e-6
    boundary_lrs = [max_lr * stage.schedule(0) for stage in stages] + [max_lr * stages[-1].schedule(1)]
    decay_progress = [kilosteps / 208 for kilosteps in (0, 0, 64, 112, 148, 184, 208)]
    expected = [min_lr + (max_lr - min_lr) * (1 + math.cos(math.pi * progress)) / 2 for progress in decay_progress]
    assert boundary_lrs == pytest.approx(expected)
    assert stages[0].schedule(0.7) == 1


def test_mprnet_learning_rate_warms_up_for_three_epochs():
    (stage,) = load_stages("mprnet_pixel4")
    assert [stage.schedule(epoch / 250) for epoch in (1.5, 3, 250)] == pytest.approx([0.5, 1, 1e-6 / 2e-4])


@pytest.mark.parametrize(("total", "expected"), [(1, [0, 1]), (2, [1, 1]), (10, [2, 8]), (82000, [16400, 65600])])
def test_dprrn_stage_lengths_scale_to_any_total_step_count(total, expected):
    assert allocate_steps(total, [16400, 65600]) == expected
