"""A config's `env_cfg` and `launcher`: process settings, and the start of a distributed run."""

import multiprocessing
import os
import re
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Self

import torch

from dpobs.errors import DpobsError
from dpobs.utils import dist
from dpobs.utils.validation import build_from_config, validate_choice, validate_type

_DEFAULT_PORT = 29500

_SECTION_KEY_TYPES: dict[str, dict[str, type]] = {
    "mp_cfg": {"mp_start_method": str, "opencv_num_threads": int},
    "dist_cfg": {"backend": str, "timeout": float, "port": int},
}

# For each launcher, the variables that correspond to torchrun's.
_TORCHRUN_VARIABLES = ("WORLD_SIZE", "RANK", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
_LAUNCHER_VARIABLES = {
    "slurm": ("SLURM_NTASKS", "SLURM_PROCID", "SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE"),
    "mpi": tuple(f"OMPI_COMM_WORLD_{name}" for name in ("SIZE", "RANK", "LOCAL_RANK", "LOCAL_SIZE")),
}
_LAUNCHER_COMMANDS = {"pytorch": "torchrun or tools/dist_train.sh", "slurm": "srun", "mpi": "Open MPI's mpirun"}


@dataclass(frozen=True)
class Environment:
    """A config's `env_cfg` section, with MMEngine's keys.

    Args:
        cudnn_benchmark: See `TrainSettings`.
        mp_cfg: `mp_start_method` of the data loader workers, and `opencv_num_threads` of the training process.
        dist_cfg: `timeout` of collective calls in seconds; `port` of rank 0 under Slurm or MPI; and `backend`, which
            is "nccl" for NCCL on GPUs and gloo on CPUs, or "gloo" on CPUs only.
        resource_limit: The minimum soft limit on open files.
    """

    cudnn_benchmark: bool = True
    mp_cfg: Mapping[str, Any] = field(default_factory=dict)
    dist_cfg: Mapping[str, Any] = field(default_factory=dict)
    resource_limit: int = 4096

    def __post_init__(self) -> None:
        for section, key_types in _SECTION_KEY_TYPES.items():
            for key, value in getattr(self, section).items():
                validate_choice(f"env_cfg.{section} key", key, key_types)
                validate_type(f"env_cfg.{section}.{key}", value, key_types[key])
        if start_method := self.mp_cfg.get("mp_start_method"):
            validate_choice("mp_start_method", start_method, multiprocessing.get_all_start_methods())
        validate_choice("env_cfg.dist_cfg.backend", self.dist_cfg.get("backend", "nccl"), ("nccl", "gloo"))

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        """Build the environment of a loaded config."""
        return build_from_config(cls, config.get("env_cfg") or {})

    def to_env_cfg(self) -> dict[str, Any]:
        """Return the part that MMEngine's `Runner.setup_env` applies."""
        return {"mp_cfg": dict(self.mp_cfg), "resource_limit": self.resource_limit}

    def init_distributed(self, launcher: str | None, device: str | None) -> None:
        """Join the process group, if there are several processes.

        Args:
            launcher: "none", "pytorch", "slurm" or "mpi". None is "pytorch" under torchrun, and otherwise "none".
            device: See `dist.init_distributed`.

        Raises:
            DpobsError: If `launcher` did not start this process, or `dist_cfg.backend` does not suit `device`.
        """
        if launcher is not None:
            self._export_torchrun_variables(validate_choice("launcher", launcher, ["none", *_LAUNCHER_COMMANDS]))
        dist.init_distributed(device)
        if dist.get_world_size() == 1:
            return
        if self.dist_cfg.get("backend") == "gloo" and torch.distributed.get_backend() != "gloo":
            raise DpobsError("env_cfg.dist_cfg.backend='gloo' is supported on CPUs only; set it to 'nccl'")
        if timeout := self.dist_cfg.get("timeout"):
            torch.distributed.set_timeout(timedelta(seconds=timeout))

    def _export_torchrun_variables(self, launcher: str) -> None:
        if launcher == "none":
            if (world_size := int(os.environ.get("WORLD_SIZE", 1))) > 1:
                raise DpobsError(f"launcher='none', but WORLD_SIZE={world_size}; pass --launcher pytorch")
            return
        source_names = _LAUNCHER_VARIABLES.get(launcher, _TORCHRUN_VARIABLES[:2])
        if missing_names := [name for name in source_names if name not in os.environ]:
            raise DpobsError(
                f"launcher={launcher!r}, but {missing_names[0]} is not set; "
                f"start the run with {_LAUNCHER_COMMANDS[launcher]}, or pass --launcher none"
            )
        if launcher == "pytorch":
            return
        for name, source_name in zip(_TORCHRUN_VARIABLES, source_names, strict=True):
            os.environ[name] = re.split(r"\D", os.environ[source_name])[0]  # Slurm writes 4 tasks on 2 nodes as 4(x2)
        os.environ["MASTER_PORT"] = str(self.dist_cfg.get("port") or os.environ.get("MASTER_PORT", _DEFAULT_PORT))
        if "MASTER_ADDR" not in os.environ:
            os.environ["MASTER_ADDR"] = _find_master_address(launcher)


def _find_master_address(launcher: str) -> str:
    """Return the host of rank 0."""
    if os.environ["LOCAL_WORLD_SIZE"] == os.environ["WORLD_SIZE"]:
        return "127.0.0.1"
    if launcher == "slurm" and (node_list := os.environ.get("SLURM_STEP_NODELIST")):
        result = subprocess.run(["scontrol", "show", "hostnames", node_list], capture_output=True, text=True)
        if result.returncode == 0 and (host_names := result.stdout.split()):
            return host_names[0]
    raise DpobsError(f"launcher={launcher!r}: the host of rank 0 is unknown; set MASTER_ADDR in every process")
