"""Helpers for multi-process runs under torchrun. All of them also work in a single process."""

import atexit
import os
from collections.abc import Sequence
from datetime import timedelta

import torch
from mmengine.dist import all_gather_object, get_rank, get_world_size, is_main_process
from torch import Tensor, distributed

from dpobs.errors import DpobsError

__all__ = [
    "all_gather_object",
    "all_reduce_sum",
    "get_rank",
    "get_world_size",
    "init_distributed",
    "is_main_process",
    "shard_by_rank",
]

# One rank may have much slower files than another. A long timeout is safe: torchrun stops all ranks if one fails.
_COLLECTIVE_TIMEOUT = timedelta(days=1)


def init_distributed(device: str | None) -> None:
    """Initialize the process group if torchrun started several processes. `mmengine.dist.init_dist` requires a GPU.

    Args:
        device: "cpu" keeps all ranks on the CPU. Otherwise each rank selects the GPU `LOCAL_RANK`, if there are GPUs.

    Raises:
        DpobsError: If there are several processes and `device` has an index, such as "cuda:0", or if a machine has
            more processes than GPUs.
    """
    if int(os.environ.get("WORLD_SIZE", 1)) <= 1 or distributed.is_initialized():
        return
    if device and ":" in device:
        raise DpobsError(
            f"device '{device}': each rank selects its GPU by LOCAL_RANK; omit the index and set CUDA_VISIBLE_DEVICES"
        )
    use_gpu = torch.cuda.is_available() and device != "cpu"
    if use_gpu:
        local_process_count = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        if local_process_count > torch.cuda.device_count():
            raise DpobsError(
                f"{local_process_count} processes were started on a machine with {torch.cuda.device_count()} GPU(s); "
                "start one process per GPU, or pass --device cpu"
            )
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
    distributed.init_process_group("cpu:gloo,cuda:nccl" if use_gpu else "gloo", timeout=_COLLECTIVE_TIMEOUT)
    atexit.register(distributed.destroy_process_group)


def shard_by_rank[T](items: Sequence[T]) -> Sequence[T]:
    """Return `items[rank::world_size]`. Shards are not padded, so their lengths can differ by one."""
    return items[get_rank() :: get_world_size()]


def all_reduce_sum(tensors: Sequence[Tensor]) -> None:
    """Sum each tensor over all ranks in place, in one collective call.

    `mmengine.dist.all_reduce_params` would copy CUDA tensors to the CPU under the "cpu:gloo,cuda:nccl" backend.
    """
    if get_world_size() == 1 or not tensors:
        return
    flat_buffer = torch.cat([tensor.flatten() for tensor in tensors])
    distributed.all_reduce(flat_buffer)
    sums = flat_buffer.split([tensor.numel() for tensor in tensors])
    for tensor, summed in zip(tensors, sums, strict=True):
        tensor.copy_(summed.view(tensor.shape))
