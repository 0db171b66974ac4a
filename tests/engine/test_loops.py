"""Stage transitions and the state of the train loop."""

import signal

import pytest
import torch
from mmengine.hooks import Hook
from mmengine.registry import HOOKS

from dpobs.engine.runner import Runner
from dpobs.engine.training import train
from dpobs.io.weights import read_weights
from dpobs.registry import MODELS


def test_state_dict_transfers_run_to_new_loop(make_config, interrupt_at, assert_checkpoints_equal, tiny_run, tmp_path):
    interrupt_at(5)
    state = train(make_config(), tmp_path / "stopped").train_loop.state_dict()
    runner = Runner(make_config(), tmp_path / "restored")
    runner.train_loop.load_state_dict(state)

    loaded_state = runner.train_loop.state_dict()
    assert loaded_state["iter"] == 6
    assert loaded_state["plan"].steps == [4, 8]
    for key in ("weights", "resume_tensors"):
        torch.testing.assert_close(loaded_state[key], state[key], atol=0, rtol=0)
    runner.train()
    assert_checkpoints_equal(tmp_path / "restored", tiny_run)


def test_detect_stage_updates_only_detectors(make_config, tmp_path):
    initial = MODELS.build(make_config()["model"]).state_dict()
    trained = train(make_config({"stages.remove": None}), tmp_path).model.state_dict()
    updated_keys = [key for key in initial if not torch.equal(initial[key], trained[key])]
    assert {key.split(".")[0] for key in updated_keys} == {"detectors"}


@pytest.mark.parametrize("stop_step", [3, 5], ids=["stage boundary", "second stage"])
def test_keep_optimizer_preserves_step_count_and_resumes_bit_exactly(
    make_config, interrupt_at, assert_checkpoints_equal, tmp_path, stop_step
):
    config = make_config({"stages.remove.keep_optimizer": True})
    train(config, tmp_path / "uninterrupted")
    interrupt_at(stop_step)
    train(config, tmp_path / "resumed")
    train(config, tmp_path / "resumed", resume=True)
    assert_checkpoints_equal(tmp_path / "resumed", tmp_path / "uninterrupted")
    checkpoint = read_weights(tmp_path / "uninterrupted/latest.safetensors")
    assert checkpoint.resume_tensors["optimizer/1/step"] == 12  # parameter 1 is a detector's bias


def test_freeze_norms_and_lr_factor_apply_to_stage(make_config, tmp_path):
    runner = train(make_config({"stages.remove": dict(freeze_norms=0.25, lr_factor=3, schedule=None)}), tmp_path)
    batch_norm = next(module for module in runner.model.fuser.modules() if isinstance(module, torch.nn.BatchNorm2d))
    assert batch_norm.num_batches_tracked == 2  # of 8 steps
    assert runner.optim_wrapper.optimizer.param_groups[0]["lr"] == pytest.approx(6e-3)


def test_signal_ends_validation_and_resume_repeats_it(make_config, tiny_run, assert_checkpoints_equal, tmp_path):
    validated_indices = []

    @HOOKS.register_module(force=True)
    class SignalDuringValidationHook(Hook):
        def after_val_iter(self, runner, batch_idx, data_batch, outputs):
            if not validated_indices:
                signal.raise_signal(signal.SIGTERM)
            validated_indices.append(batch_idx)

    config = make_config({"custom_hooks": [dict(type="SignalDuringValidationHook")]})
    runner = train(config, tmp_path)
    assert (runner.iter, runner.train_loop.is_finished, validated_indices) == (12, False, [0])
    assert not (tmp_path / "best.safetensors").exists()

    assert train(config, tmp_path, resume=True).train_loop.is_finished
    assert validated_indices == [0, 0, 1]
    assert_checkpoints_equal(tmp_path, tiny_run)
    assert read_weights(tmp_path / "best.safetensors").metrics == read_weights(tiny_run / "best.safetensors").metrics


def test_scenes_beyond_the_cache_are_streamed_by_workers(make_config, tiny_run, assert_checkpoints_equal, tmp_path):
    runner = train(make_config({"data.scene_cache_gb": 1e-9}), tmp_path)
    dataset = runner.components.train_dataset
    assert runner.settings.get_worker_count(runner.device, dataset) == 2
    assert len(dataset._scene_cache) < len(dataset.scene_names)
    assert_checkpoints_equal(tmp_path, tiny_run)


def test_epoch_events_fire_per_stage_and_continue_after_a_resume(make_config, interrupt_at, tmp_path):
    events = []

    @HOOKS.register_module(force=True)
    class EventRecordingHook(Hook):
        def before_train_epoch(self, runner):
            events.append(f"begin {runner.epoch}/{runner.max_epochs} at {runner.iter}")

        def after_train_epoch(self, runner):
            events.append(f"end {runner.epoch} at {runner.iter}")

        def before_val_iter(self, runner, batch_idx, data_batch):
            events.append(f"val {batch_idx}")

    config = make_config({"custom_hooks": [dict(type="StepCallbackHook"), dict(type="EventRecordingHook")]})
    interrupt_at(7)
    train(config, tmp_path, iters=9)  # 3 + 6 steps, at 4 per epoch
    assert events == ["begin 0/3 at 0", "end 0 at 3", "begin 1/3 at 3", "end 1 at 7", "begin 2/3 at 7"]
    events.clear()
    assert train(config, tmp_path, resume=True).epoch == 3
    assert events == ["begin 2/3 at 8", "end 2 at 9", "val 0", "val 1"]


def test_hooks_run_by_priority_and_one_can_finish_the_run_in_any_stage(make_config, tmp_path):
    labels = []

    @HOOKS.register_module(force=True)
    class StoppingHook(Hook):
        def __init__(self, label):
            self.label = label

        def after_train_iter(self, runner, batch_idx, data_batch, outputs):
            labels.append(self.label)
            runner.train_loop.stop_training = True

    priorities = {"low": "LOW", "default": None, "ten": 10}
    hooks = [dict(type="StoppingHook", label=label, priority=priority) for label, priority in priorities.items()]
    runner = train(make_config({"custom_hooks": hooks}), tmp_path)
    assert labels == ["ten", "default", "low"]
    assert (runner.iter, runner.epoch, runner.train_loop.is_finished) == (1, 1, True)
    assert "psnr" in read_weights(tmp_path / "best.safetensors").metrics["val"]["metrics"]


def test_accumulation_equals_a_larger_batch_in_micro_batches(make_config, assert_checkpoints_equal, tmp_path):
    runner = train(make_config({"stages.remove": None, "optim_wrapper.accumulative_counts": 2}), tmp_path / "actual")
    overrides = {"stages.remove": None, "stages.detect.batch_size": 4, "train_cfg.micro_batch": 2}
    train(make_config(overrides), tmp_path / "expected")
    assert runner.iter == 2  # one epoch of eight samples
    assert_checkpoints_equal(tmp_path / "actual", tmp_path / "expected")
