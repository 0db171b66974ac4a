"""`env_cfg` and the launchers."""

import os
from datetime import timedelta

import cv2
import pytest
import torch

from dpobs import DpobsError
from dpobs.engine.environment import Environment
from dpobs.engine.training import train

TORCHRUN_VARIABLES = ("WORLD_SIZE", "RANK", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")


@pytest.fixture
def export_variables(monkeypatch):
    """A function that returns the torchrun variables that `init_distributed` sees. It opens no connection."""

    def export(launcher, variables, **env_cfg):
        exported = []
        with monkeypatch.context() as patch:
            patch.setattr(os, "environ", dict(variables))
            patch.setattr(
                "dpobs.utils.dist.init_distributed",
                lambda device: exported.extend(map(os.environ.get, TORCHRUN_VARIABLES)),
            )
            Environment(**env_cfg).init_distributed(launcher, "cpu")
        return exported

    return export


def test_slurm_launcher_exports_ranks_and_first_host(export_variables, tmp_path):
    (tmp_path / "scontrol").write_text(
        "#!/bin/sh\n[ \"$*\" = 'show hostnames node[3-4]' ] && echo node3 && echo node4\n"
    )
    (tmp_path / "scontrol").chmod(0o755)
    variables = {
        "PATH": str(tmp_path),
        "SLURM_NTASKS": "8",
        "SLURM_PROCID": "5",
        "SLURM_LOCALID": "1",
        "SLURM_STEP_TASKS_PER_NODE": "4(x2)",
        "SLURM_STEP_NODELIST": "node[3-4]",
    }
    assert export_variables("slurm", variables, dist_cfg=dict(port=1234)) == ["8", "5", "1", "4", "node3", "1234"]


def test_mpi_launcher_needs_master_address_only_across_nodes(export_variables):
    values = {"SIZE": "2", "RANK": "1", "LOCAL_RANK": "1", "LOCAL_SIZE": "2"}
    variables = {f"OMPI_COMM_WORLD_{name}": value for name, value in values.items()}
    assert export_variables("mpi", variables) == ["2", "1", "1", "2", "127.0.0.1", "29500"]
    with pytest.raises(DpobsError, match="set MASTER_ADDR"):
        export_variables("mpi", variables | {"OMPI_COMM_WORLD_SIZE": "4"})


@pytest.mark.parametrize(
    ("launcher", "variables", "message"),
    [("none", {"WORLD_SIZE": "2"}, "pass --launcher pytorch"), ("pytorch", {}, "torchrun"), ("slurm", {}, "with srun")],
)
def test_launcher_that_did_not_start_the_process_is_rejected(export_variables, launcher, variables, message):
    with pytest.raises(DpobsError, match=message):
        export_variables(launcher, variables)


def test_dist_cfg_sets_timeout_and_rejects_gloo_on_gpus(export_variables, monkeypatch):
    timeouts = []
    monkeypatch.setattr("dpobs.utils.dist.get_world_size", lambda: 2)
    monkeypatch.setattr("torch.distributed.set_timeout", timeouts.append)
    monkeypatch.setattr("torch.distributed.get_backend", lambda: "cpu:gloo,cuda:nccl")
    export_variables(None, {}, dist_cfg=dict(backend="nccl", timeout=90))
    assert timeouts == [timedelta(seconds=90)]
    with pytest.raises(DpobsError, match="on CPUs only"):
        export_variables(None, {}, dist_cfg=dict(backend="gloo"))


@pytest.mark.parametrize("is_benchmark_enabled", [True, False])
def test_env_cfg_applies_during_the_step(make_config, tmp_path, monkeypatch, request, is_benchmark_enabled):
    request.addfinalizer(lambda: cv2.setNumThreads(0))
    observed = []
    monkeypatch.setattr(
        "dpobs.engine.train_step.TrainStep._step_optimizer",
        lambda *_: observed.append((torch.backends.cudnn.benchmark, cv2.getNumThreads())),
    )
    env_cfg = dict(cudnn_benchmark=is_benchmark_enabled, mp_cfg=dict(opencv_num_threads=3))
    train(make_config({"env_cfg": env_cfg}), tmp_path, iters=1)
    assert observed == [(is_benchmark_enabled, 3)]
    assert not torch.backends.cudnn.benchmark
