"""Checkpoint intervals, selection of the best weights, and failures during a save."""

import errno
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from mmengine.hooks import Hook
from mmengine.registry import HOOKS

from dpobs import DpobsError
from dpobs.assembly.config import load_config
from dpobs.engine.hooks import SafetensorsCheckpointHook
from dpobs.engine.testing import evaluate
from dpobs.engine.training import train
from dpobs.io.weights import read_weights

# Saves after every step, and kills itself when 999 bytes of the seventh checkpoint are on disk.
KILL_DURING_SAVE_SCRIPT = """
import itertools, os, signal, sys
import dpobs.cli, dpobs.engine.hooks.checkpoints

dpobs.engine.hooks.checkpoints._SAVE_INTERVAL_SECONDS = 0
save_counter = itertools.count(1)

def fsync(descriptor):
    if next(save_counter) == 7:
        os.ftruncate(descriptor, 999)
        os.kill(os.getpid(), signal.SIGKILL)

os.fsync = fsync
dpobs.cli.main(sys.argv[1:])
"""


@pytest.mark.parametrize(("budget", "expected_times"), [(None, [300, 600]), (1000, [100, 200, 300, 400, 500, 600])])
def test_checkpoints_are_saved_at_time_intervals(monkeypatch, budget, expected_times):
    hook = SafetensorsCheckpointHook()
    clock = SimpleNamespace(now=0)
    save_times = []
    monkeypatch.setattr("dpobs.engine.hooks.checkpoints.time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(hook, "_save_checkpoint", lambda *_, **__: save_times.append(clock.now))
    runner = SimpleNamespace(
        train_loop=SimpleNamespace(plan=SimpleNamespace(budget=budget), is_stopping=False),
        val_loop=SimpleNamespace(is_up_to_date=False),
        settings=SimpleNamespace(save_interval=None),
    )
    hook.before_train(runner)
    for seconds in range(0, 650, 50):
        clock.now = seconds
        hook.after_step_and_validation(runner)
    assert save_times == expected_times


def test_best_weights_are_not_saved_before_last_stage(make_config, interrupt_at, tmp_path, monkeypatch):
    monkeypatch.setattr("dpobs.engine.plan._MIN_STEPS_PER_VALIDATION", 2)
    interrupt_at(3)
    assert train(make_config(), tmp_path).val_loop.scores
    assert not (tmp_path / "best.safetensors").exists()


def test_best_weights_are_validated_ema_weights(tiny_config, photos, tiny_run):
    best = read_weights(tiny_run / "best.safetensors")
    latest = read_weights(tiny_run / "latest.safetensors")
    key = "fuser.head.conv.weight"
    assert not torch.equal(best.tensors[key], latest.resume_tensors[f"model/{key}"])

    config = load_config(tiny_config, data=photos)
    result = evaluate(config, tiny_run / "best.safetensors", split="val", precision="fast")
    assert result.metrics == best.metrics["val"]["metrics"]
    assert result.data_hash == best.metrics["val"]["data_hash"]


def test_sigkill_during_save_resumes_bit_exactly_from_previous_checkpoint(
    cli, tiny_config, photos, tiny_run, assert_checkpoints_equal, tmp_path
):
    arguments = ["train", tiny_config, "--data", photos, "--work-dir", tmp_path]
    assert subprocess.run([sys.executable, "-c", KILL_DURING_SAVE_SCRIPT, *arguments]).returncode == -signal.SIGKILL
    assert read_weights(tmp_path / "latest.safetensors").recipe["step"] == 6
    assert [path.stat().st_size for path in tmp_path.glob(".*.partial")] == [999]
    cli(*arguments, "--resume")
    assert_checkpoints_equal(tmp_path, tiny_run)
    assert not list(tmp_path.glob(".*.partial"))


def test_full_disk_keeps_previous_checkpoint_intact(run_failing_cli, tiny_config, tmp_path, monkeypatch):
    def fail_after_first_save(descriptor):
        if (tmp_path / "latest.safetensors").exists():
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.fsync", fail_after_first_save)
    monkeypatch.setattr("dpobs.engine.hooks.checkpoints._SAVE_INTERVAL_SECONDS", 0)
    assert "No space left" in run_failing_cli("train", tiny_config, "--work-dir", tmp_path)
    assert read_weights(tmp_path / "latest.safetensors").recipe["step"] == 1


def test_save_interval_keeps_weights_and_hook_state_must_be_json(make_config, tmp_path):
    @HOOKS.register_module(force=True)
    class TensorStateHook(Hook):
        def before_save_checkpoint(self, runner, checkpoint):
            checkpoint["state"] = torch.zeros(1) if checkpoint["meta"]["iter"] == 4 else 1

    config = make_config({"train_cfg.save_interval": 2, "custom_hooks": [dict(type="TensorStateHook")]})
    with pytest.raises(DpobsError, match=r"checkpoint\['state'\] cannot be stored"):
        train(config, tmp_path)
    steps = {path.stem: read_weights(path).recipe["step"] for path in tmp_path.glob("*.safetensors")}
    assert steps == {"iter_2": 2, "iter_4": 4, "latest": 2}


def test_metric_of_one_obstruction_type_can_select_the_best_weights(make_config, tmp_path, monkeypatch):
    monkeypatch.setattr("dpobs.datasets.rendered.RenderedSet.get_obstruction_type", lambda _, index: f"type{index}")
    runner = train(make_config({"train_cfg.select_by": "psnr/type1"}), tmp_path, iters=1)
    assert runner.best_score == runner.val_loop.scores.samples[1]["metrics"]["psnr"]
