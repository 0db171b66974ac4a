"""Running jobs in data loader workers, and the workers' signal handling."""

import copy
import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator

import cv2
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only
from torch.utils.data import DataLoader, Dataset

from dpobs.errors import DpobsError

_SIGTERM_GRACE_SECONDS = 60
_PREFETCH_FACTOR = 4  # results are delivered in order, and the duration of a job varies by a factor of ten


class _JobDataset[Job, Result](Dataset[Result | DpobsError]):
    def __init__(self, run_job: Callable[[Job], Result]) -> None:
        self.run_job = run_job

    def __getitem__(self, job: Job) -> Result | DpobsError:
        try:
            return self.run_job(job)
        except DpobsError as error:
            return error  # `DataLoader` would add a traceback to the message of a raised error


def run_jobs[Job, Result](
    run_job: Callable[[Job], Result], jobs: Iterable[Job], worker_count: int, pin_memory: bool
) -> Iterator[Result]:
    """Yield `run_job(job)` for each job in order, computed ahead by `worker_count` processes, or by this one if 0.

    Raises:
        DpobsError: If `run_job` raises it.
    """
    loader = DataLoader(
        _JobDataset(run_job),
        batch_size=None,
        sampler=jobs,
        num_workers=worker_count,
        collate_fn=copy.copy,  # the default would convert NumPy arrays to tensors
        pin_memory=pin_memory,
        prefetch_factor=_PREFETCH_FACTOR if worker_count else None,
        worker_init_fn=_initialize_worker,
    )
    for result in loader:
        if isinstance(result, DpobsError):
            raise result
        yield result


def move_to_device[Tree](tree: Tree, device: torch.device) -> Tree:
    """Copy the tensors in nested containers to `device`. The copy does not block if they are pinned."""
    return tree_map_only(Tensor, lambda tensor: tensor.to(device, non_blocking=True), tree)


def _initialize_worker(worker_id: int) -> None:
    """Keep a worker alive while its parent saves a checkpoint, and exit when the parent dies.

    Terminals and job schedulers signal the entire process group, and a worker that exited immediately would crash
    the parent before it saved. So the worker ignores SIGINT, and exits only a grace period after SIGTERM.

    Args:
        worker_id: Unused; `DataLoader` passes it to `worker_init_fn`.
    """
    cv2.setNumThreads(0)  # the workers already occupy the cores
    threading.Thread(target=_exit_with_parent, args=[os.getppid()], daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, _schedule_exit)


def _schedule_exit(*_: object) -> None:
    timer = threading.Timer(_SIGTERM_GRACE_SECONDS, os._exit, [0])
    timer.daemon = True
    timer.start()


def _exit_with_parent(parent_pid: int) -> None:
    """Poll the parent process. After it is killed, the worker would block forever on its result queue."""
    while os.getppid() == parent_pid:
        time.sleep(1)
    os._exit(0)
