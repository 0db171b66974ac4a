"""Training, testing and restoring on two ranks under torchrun."""

import json
import os
import shutil
import socket
import subprocess
import sys

import pytest
import torch

from dpobs import DpobsError
from dpobs.assembly.components import build_model
from dpobs.engine.runner import _convert_batch_norms
from dpobs.io.images import DecodedImage, write_image
from dpobs.io.weights import read_weights
from dpobs.utils.dist import init_distributed

LOOPBACK_ENVIRONMENT = {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}

# Each rank saves its batches and its final weights.
RECORDING_HOOK_SOURCE = """
import os, torch
from mmengine.hooks import Hook
from mmengine.registry import HOOKS

@HOOKS.register_module()
class BatchRecordingHook(Hook):
    batches = []
    def before_train_iter(self, runner, batch_idx, data_batch):
        self.batches.append(data_batch["left"])
    def after_train(self, runner):
        path = f"{runner.work_dir}/{os.environ.get('RANK', 'single_process')}.pt"
        torch.save([self.batches, runner.model.state_dict()], path)
"""

# Rank 0 sends SIGTERM to itself and to torchrun, as a job scheduler does.
SIGTERM_HOOK_SOURCE = """
import os, signal, time
from mmengine.hooks import Hook
from mmengine.registry import HOOKS

@HOOKS.register_module()
class SigtermHook(Hook):
    def before_train_iter(self, runner, batch_idx, data_batch):
        if batch_idx == 2 and os.environ["RANK"] == "0":
            for pid in (os.getpid(), os.getppid()):
                os.kill(pid, signal.SIGTERM)
            time.sleep(1)  # until torchrun has forwarded the signal
"""


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def run_on_two_ranks(*arguments):
    """Run `dpobs ARGUMENTS` under torchrun, and return its stdout."""
    address = ["--master-addr", "127.0.0.1", "--master-port", find_free_port()]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", *address, "-m", "dpobs"]
    return subprocess.check_output([*command, *map(str, arguments)], text=True, env=os.environ | LOOPBACK_ENVIRONMENT)


def test_ranks_shard_each_batch_and_keep_equal_weights(cli, root, tiny_fence_config, tmp_path):
    (tmp_path / "batch_recording_hook.py").write_text(RECORDING_HOOK_SOURCE)
    config_path = tmp_path / "config.py"
    config_path.write_text(
        f"_base_ = {str(tiny_fence_config)!r}\n"
        "custom_imports = dict(imports=['batch_recording_hook'])\n"
        "custom_hooks = [dict(type='BatchRecordingHook')]\n"
        "stages = dict(segment=dict(batch_size=3))\n"
    )
    environment = os.environ | LOOPBACK_ENVIRONMENT | {"PYTHON": sys.executable, "PORT": find_free_port()}
    command = [root / "tools/dist_train.sh", config_path, "2", "--work-dir", tmp_path / "run"]
    assert subprocess.check_output(command, env=environment, text=True).count("validation at step 7") == 1
    cli("train", config_path, "--work-dir", tmp_path)

    rank0_batches, rank0_weights = torch.load(tmp_path / "run/0.pt")
    rank1_batches, rank1_weights = torch.load(tmp_path / "run/1.pt")
    full_batches, _ = torch.load(tmp_path / "single_process.pt")
    torch.testing.assert_close(rank0_weights, rank1_weights, atol=0, rtol=0)
    for batch, rank0_batch, rank1_batch in zip(full_batches, rank0_batches, rank1_batches, strict=True):
        torch.testing.assert_close([rank0_batch, rank1_batch], [batch[::2], batch[1::2]], atol=1.01 / 255, rtol=0)


def test_sigterm_to_torchrun_and_rank_saves_checkpoint(tiny_config, tmp_path):
    (tmp_path / "sigterm_hook.py").write_text(SIGTERM_HOOK_SOURCE)
    config_path = tmp_path / "config.py"
    config_path.write_text(
        f"_base_ = {str(tiny_config)!r}\n"
        "custom_imports = dict(imports=['sigterm_hook'])\n"
        "custom_hooks = [dict(type='SigtermHook')]\n"
    )
    with pytest.raises(subprocess.CalledProcessError):
        run_on_two_ranks("train", config_path, "--work-dir", tmp_path)
    assert read_weights(tmp_path / "latest.safetensors").recipe["step"] == 3


def test_two_ranks_match_single_process_without_batch_norm(cli, photos, tmp_path):
    overrides = [
        "model.backbone.widths=(4, 8)",
        "model.backbone.blocks=(1, 1)",
        "synthesis.region=(64, 64)",
        "stages.large=None",
        "stages.small.crop=(32, 32)",
        "stages.small.batch_size=3",
        "data.samples.val=1",
        "optim_wrapper.optimizer={'_delete_': True, 'type': 'SGD', 'lr': 0.01}",
    ]
    arguments = ["train", "unveil", "--data", photos, "--iters", 3, "--precision", "exact", "--cfg-options", *overrides]
    run_on_two_ranks(*arguments, "--work-dir", tmp_path / "distributed")
    cli(*arguments, "--work-dir", tmp_path / "single")
    actual = read_weights(tmp_path / "distributed/best.safetensors").tensors
    expected = read_weights(tmp_path / "single/best.safetensors").tensors
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)
    assert expected["branch.head.conv.bias"].abs().max() > 1e-3  # initialized to 0


def test_uneven_shards_give_single_process_metrics(cli, tiny_config, tiny_run, tmp_path):
    arguments = ["test", tiny_config, "--work-dir", tiny_run, "--cfg-options", "data.samples.test=5", "--out"]
    cli(*arguments, tmp_path / "single.json")
    assert run_on_two_ranks(*arguments, tmp_path / "distributed.json").count("test split") == 1
    actual = json.loads((tmp_path / "distributed.json").read_text())
    expected = json.loads((tmp_path / "single.json").read_text())
    assert [sample["scene"] for sample in actual["samples"]] == [sample["scene"] for sample in expected["samples"]]
    assert actual["metrics"] == pytest.approx(expected["metrics"], rel=1e-4)  # the ranks use fewer threads


def test_ranks_restore_each_capture_in_directory_once(cli, pair, tmp_path):
    for view_name, view in zip("lr", pair, strict=True):
        write_image(tmp_path / f"in/a/{view_name}.png", DecodedImage(view))
    for capture_name in "bc":
        shutil.copytree(tmp_path / "in/a", tmp_path / "in" / capture_name)
    stdout = run_on_two_ranks("restore", tmp_path / "in", "-o", tmp_path / "out")
    assert stdout.count("wrote") == 3
    assert stdout.count("3 restored") == 1
    assert "3 up to date" in cli("restore", tmp_path / "in", "-o", tmp_path / "out")


def test_more_processes_than_gpus_is_rejected(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "4")
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    with pytest.raises(DpobsError, match=r"4 processes .* 2 GPU"):
        init_distributed(None)


def test_sync_bn_converts_batch_norms_on_gpus_and_is_rejected_on_cpus(make_config, monkeypatch):
    model = build_model(make_config())
    keys = list(model.state_dict())
    monkeypatch.setattr("dpobs.utils.dist.get_world_size", lambda: 2)
    with pytest.raises(DpobsError, match="sync_bn needs GPUs"):
        _convert_batch_norms(model, "torch", torch.device("cpu"))
    _convert_batch_norms(model, "torch", torch.device("cuda"))
    assert {type(module) for module in model.modules() if hasattr(module, "running_mean")} == {torch.nn.SyncBatchNorm}
    assert list(model.state_dict()) == keys


def test_slurm_script_passes_cpus_per_task_to_srun(root, tmp_path):
    for name in ("scontrol", "srun"):
        (tmp_path / name).write_text('#!/bin/sh\necho "$1"\n')
        (tmp_path / name).chmod(0o755)
    job = dict(SLURM_JOB_NODELIST="node", SLURM_JOB_NUM_NODES="1", SLURM_JOB_ID="1", SLURM_CPUS_PER_TASK="24")
    environment = job | {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    output = subprocess.check_output(["bash", root / "tools/slurm_train.sh", "unveil"], env=environment, text=True)
    assert output == "--cpus-per-task=24\n"
