"""Starting, resuming and stopping a training run, without overwriting an existing one."""

import copy
import gc
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any

from filelock import FileLock, Timeout

from dpobs.assembly.config import strip_paths
from dpobs.assembly.diff import ConfigChange, diff_configs
from dpobs.datasets.scene_record import SceneRecord
from dpobs.engine.environment import Environment
from dpobs.engine.hooks import is_unsupported_hook
from dpobs.engine.loops import StagedTrainLoop
from dpobs.engine.runner import Runner
from dpobs.engine.stages import DivergedError
from dpobs.errors import DpobsError
from dpobs.io.atomic import remove_partial_files
from dpobs.io.weights import read_weights
from dpobs.io.work_dir import BEST_FILENAME, LATEST_FILENAME
from dpobs.utils import dist

# The config keys that may change on resume, so that a run can move to another machine.
MACHINE_KEYS = (
    "train_cfg.workers",
    "train_cfg.render_on_cpu",
    "train_cfg.micro_batch",
    "train_cfg.tf32",
    "train_cfg.save_interval",
    "compile",
)


def train(
    config: dict[str, Any],
    work_dir: Path,
    *,
    iters: int | None = None,
    budget: float | None = None,
    resume: bool = False,
    device: str | None = None,
) -> Runner:
    """Train the model of `config`. SIGINT or SIGTERM saves a checkpoint and returns after the current step.

    Args:
        config: A loaded config. It is not modified.
        work_dir: The directory for logs and checkpoints.
        iters: The total number of steps. None keeps the configured stage lengths.
        budget: The approximate duration in seconds. Overrides `iters`.
        resume: Resume the run in `work_dir` with its stored plan, or start a new run if there is none. The config's
            `resume=True` does the same.
        device: A torch device name. None selects the GPU if there is one.

    Returns:
        The runner. `runner.train_loop.is_finished` is False if the run was interrupted.

    Raises:
        DivergedError: If a loss, a gradient or a weight is not finite.
        DpobsError: If `config` is invalid, or `work_dir` is locked or contains a run that is not or cannot be resumed.
    """
    gc.collect()  # a runner and its loops form a reference cycle, which keeps a previous run's scene cache alive
    Environment.from_config(config).init_distributed(config.get("launcher"), device)
    resume = resume or config.get("resume", False)
    config = copy.deepcopy(config)
    if data_root := config["data"].get("root"):
        config["data"]["root"] = str(Path(data_root).expanduser().resolve())

    checkpoint_path = work_dir / LATEST_FILENAME
    has_checkpoint = checkpoint_path.exists()
    if not resume and (has_checkpoint or (work_dir / BEST_FILENAME).exists()):
        raise DpobsError(f"{work_dir}: already contains a run; pass --resume or another --work-dir")
    runner = _resume_runner(config, work_dir, iters, device) if has_checkpoint else Runner(config, work_dir, device)
    try:
        with _lock_work_dir(work_dir):
            if not has_checkpoint:
                _back_up_best_weights(work_dir, runner.timestamp)
                runner.prepare_new_run(iters, budget)
            with _stop_on_signal(runner.train_loop):
                runner.train()
    except DivergedError as error:
        status = (
            f"{checkpoint_path} is the last valid checkpoint" if checkpoint_path.exists() else "no checkpoint exists"
        )
        raise DivergedError(f"stopped after step {runner.iter}: {error}; {status}; try a lower learning rate") from None
    finally:
        runner.close_visualizer()
    return runner


def _resume_runner(config: dict[str, Any], work_dir: Path, iters: int | None, device: str | None) -> Runner:
    """Restore a runner from the checkpoint in `work_dir`, if its config, step count and scenes are unchanged."""
    checkpoint_path = work_dir / LATEST_FILENAME
    checkpoint = read_weights(checkpoint_path)
    if not checkpoint.resume:
        raise DpobsError(f"{checkpoint_path}: contains no training state, so it cannot be resumed; use load_from")
    recipe = checkpoint.recipe
    config["data"]["root"] = config["data"].get("root") or checkpoint.resume["root"]
    if "layer_cache" not in recipe["config"].get("train_cfg", {}):  # a run that began without it keeps its samples
        config["train_cfg"].pop("layer_cache", None)

    # Earlier versions accepted these hooks, and the config must drop them.
    stored_hooks = [hook for hook in recipe["config"]["custom_hooks"] if not is_unsupported_hook(hook)]
    changes = [
        change
        for change in diff_configs(recipe["config"] | {"custom_hooks": stored_hooks}, strip_paths(config))
        if not change.key.startswith(MACHINE_KEYS)
    ]
    if iters not in (None, recipe["steps"]):
        changes.append(ConfigChange("--iters", recipe["steps"], iters))
    _reject_changes(work_dir, changes)

    scene_record = SceneRecord.from_recipe(recipe)
    runner = Runner(config, work_dir, device, scene_record)
    counts = runner.components.train_dataset.counts
    _reject_changes(work_dir, list(diff_configs(recipe["data_counts"], counts, "dataset")))
    if scene_record != runner.components.scene_record:
        raise DpobsError(f"{work_dir}: cannot resume, because the dataset has other scenes; pass the original --data")
    runner.resume(checkpoint)
    return runner


def _reject_changes(work_dir: Path, changes: Sequence[ConfigChange]) -> None:
    if changes:
        summary = "; ".join(str(change) for change in changes)
        raise DpobsError(f"{work_dir}: cannot resume, because {summary}; revert that, or pass another --work-dir")


def _back_up_best_weights(work_dir: Path, timestamp: str) -> None:
    """Rename best weights that have no checkpoint: they cannot be resumed, and a new run would overwrite them."""
    best_path = work_dir / BEST_FILENAME
    if dist.is_main_process() and best_path.exists():
        best_path.rename(work_dir / f"before_{timestamp}_{BEST_FILENAME}")


@contextmanager
def _lock_work_dir(work_dir: Path) -> Iterator[None]:
    """Lock out other runs, and delete the partial files of a killed one. The OS releases a dead process's lock."""
    lock = FileLock(work_dir / ".lock", blocking=False)
    if dist.is_main_process():
        try:
            lock.acquire()
        except Timeout:
            raise DpobsError(f"{work_dir}: locked by another run; wait for it, or pass another --work-dir") from None
        remove_partial_files(work_dir)
    try:
        yield
    finally:
        lock.release()


@contextmanager
def _stop_on_signal(loop: StagedTrainLoop) -> Iterator[None]:
    """Make SIGINT and SIGTERM stop `loop` after the current step. In a single process, a second SIGINT aborts.

    A second SIGTERM does not abort, because torchrun forwards the signal that a job scheduler has already sent to
    every process.
    """
    is_main_thread = threading.current_thread() is threading.main_thread()  # no other thread can set handlers
    signal_numbers = (signal.SIGINT, signal.SIGTERM) if is_main_thread else ()
    previous_handlers = {number: signal.getsignal(number) for number in signal_numbers}

    def handle_signal(number: int, frame: FrameType | None) -> None:
        loop.request_stop()
        if number == signal.SIGINT and dist.get_world_size() == 1:
            signal.signal(number, previous_handlers[signal.SIGINT])

    for number in signal_numbers:
        signal.signal(number, handle_signal)
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
