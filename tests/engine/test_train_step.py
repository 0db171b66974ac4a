"""Gradient accumulation, precision and clips in the training step."""

import pytest
import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

import dpobs
from dpobs.assembly.components import build_dataset
from dpobs.assembly.config import load_config
from dpobs.engine.optimizers import build_optimizer
from dpobs.engine.settings import TrainSettings
from dpobs.engine.stages import build_stages
from dpobs.engine.train_step import TrainStep
from dpobs.engine.training import train
from dpobs.registry import MODELS

CPU = torch.device("cpu")


def test_micro_batches_accumulate_full_batch_gradient(make_config):
    zero_lr_sgd = {"_delete_": True, "type": "SGD", "lr": 0.0}
    config = make_config({"stages.remove.batch_size": 5, "optim_wrapper.optimizer": zero_lr_sgd})
    stage = build_stages(config, build_dataset(config, "train"))[1]
    model = MODELS.build(config["model"]).eval()  # BatchNorm's batch statistics depend on the micro-batch size
    batch = next(stage.stream.iterate_batches(0, 1, 5, CPU))

    def compute_gradients(micro_batch_size):
        TrainStep(
            model,
            stage,
            build_optimizer(model, config["optim_wrapper"]),
            micro_batch_size,
            TrainSettings("exact", tf32=False),
        )(batch)
        return [parameter.grad.clone() for parameter in model.parameters()]

    torch.testing.assert_close(compute_gradients(5), compute_gradients(2))


@pytest.mark.parametrize("tf32", [False, True])
def test_tf32_setting_applies_to_backward(make_config, tf32):
    config = make_config()
    stage = build_stages(config, build_dataset(config, "train"))[0]
    model = MODELS.build(config["model"])
    tf32_flags = []
    next(model.parameters()).register_hook(lambda gradient: tf32_flags.append(torch.backends.cudnn.allow_tf32))
    train_step = TrainStep(
        model, stage, build_optimizer(model, config["optim_wrapper"]), 2, TrainSettings("exact", tf32)
    )
    train_step(next(stage.stream.iterate_batches(0, 1, 2, CPU)))
    assert tf32_flags == [tf32]


def test_mixed_precision_keeps_float32_weights(make_config, tmp_path, monkeypatch):
    monkeypatch.setattr("dpobs.utils.precision.has_bfloat16", lambda device: True)
    weights = {}
    for precision in ("fast", "exact"):
        runner = train(make_config({"train_cfg.precision": precision}), tmp_path / precision, iters=3)
        weights[precision] = runner.model.fuser.head.conv.weight
    assert weights["fast"].dtype == torch.float32
    assert 0 < (weights["fast"] - weights["exact"]).abs().max() < 0.01


@pytest.mark.parametrize(
    ("optimizer_type", "precision", "expected_dtype"),
    [("ConvMuon", "fast", torch.bfloat16), ("ConvMuon", "exact", torch.float32), ("Adam", "fast", torch.float32)],
)
def test_only_conv_muon_steps_under_autocast(
    make_config, tmp_path, monkeypatch, optimizer_type, precision, expected_dtype
):
    monkeypatch.setattr("dpobs.utils.precision.has_bfloat16", lambda device: True)
    overrides = {
        "train_cfg.precision": precision,
        "optim_wrapper.optimizer": dict(_delete_=True, type=optimizer_type, lr=1e-3),
    }
    matmul_dtypes = set()
    with register_optimizer_step_pre_hook(lambda *_: matmul_dtypes.add((torch.eye(2) @ torch.eye(2)).dtype)):
        train(make_config(overrides), tmp_path, iters=2)
    assert matmul_dtypes == {expected_dtype}


def test_rdpd_trains_recurrent_state_on_micro_batched_clips(photos, tmp_path):
    overrides = {
        "model.backbone.widths": (4, 8),
        "synthesis": dict(camera=dict(width=400), region=(72, 56)),
        "data.samples": dict(train=8, val=1, test=1),
        "stages.restore": dict(crop=(32, 32), clip_lengths=(1, 2)),
        "train_cfg.micro_batch": 3,
    }
    runner = train(load_config("rdpd_compact", overrides, photos), tmp_path, iters=2)
    assert runner.model.branch.backbone.lstm.from_hidden.weight in runner.optim_wrapper.optimizer.state

    restorer = dpobs.load(tmp_path / "best.safetensors")
    captures = torch.rand(2, 2, 1, 24, 24)  # (frame, view, C, H, W)
    matches_single_frame = [
        torch.equal(frame.image, restorer(*capture).image)
        for frame, capture in zip(restorer.clip(captures), captures, strict=True)
    ]
    assert matches_single_frame == [True, False]
