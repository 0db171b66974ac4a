"""Saving and loading of checkpoints, and selection of the best weights."""

import json
import math
import time
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from mmengine.hooks import Hook

import dpobs
from dpobs.assembly.config import strip_paths
from dpobs.engine.loops import TrainLoopState
from dpobs.engine.plan import Plan
from dpobs.engine.stages import DivergedError
from dpobs.errors import DpobsError
from dpobs.io.weights import Weights, write_weights
from dpobs.io.work_dir import BEST_FILENAME, LATEST_FILENAME
from dpobs.registry import find_plugin_types
from dpobs.utils import dist

if TYPE_CHECKING:
    from dpobs.engine.runner import Runner

_SAVE_INTERVAL_SECONDS = 300
_MIN_SAVES_PER_BUDGET = 10


class SafetensorsCheckpointHook(Hook):
    """Write `best.safetensors` and `latest.safetensors` to the work directory, and restore a run from the latter.

    The latest checkpoint is saved after each validation, on a stop, and every five minutes or every tenth of the
    time budget, whichever is shorter. With `train_cfg.save_interval`, the weights are also kept as
    `iter_{step}.safetensors`.

    Hooks keep their own state as in MMEngine: the keys that `before_save_checkpoint` adds to `checkpoint` reach
    `after_load_checkpoint` on resume. Their values must be JSON-serializable.

    Attributes:
        best_score: The best value of the `train_cfg.select_by` metric, negated if lower is better. None until the
            last stage, or the `load_from` weights at step 0, have been validated.
    """

    priority = "VERY_LOW"

    def __init__(self) -> None:
        self.best_score: float | None = None
        self._seconds_before_resume = 0.0
        self._loaded_hook_state: dict[str, Any] | None = None

    def load_checkpoint(self, runner: Runner, checkpoint: Weights) -> None:
        """Restore the state of the train loop, the best metric and the elapsed time from `checkpoint`."""
        state = TrainLoopState(
            iter=checkpoint.recipe["step"],
            is_validation_pending=checkpoint.resume.get("is_validation_pending", False),
            stop_training=checkpoint.resume.get("stop_training", False),
            plan=Plan(**checkpoint.resume["plan"]),
            weights=checkpoint.tensors,
            resume_tensors=checkpoint.resume_tensors,
        )
        runner.train_loop.load_state_dict(state)
        self.best_score = checkpoint.resume["best_score"]
        self._seconds_before_resume = checkpoint.recipe["seconds"]
        self._loaded_hook_state = checkpoint.resume.get("hooks", {})

    def restore_hook_state(self, runner: Runner) -> None:
        """Call `after_load_checkpoint` if the run was resumed. Hooks expect that after `before_run`."""
        if self._loaded_hook_state is not None:
            runner.call_hook("after_load_checkpoint", checkpoint=_get_base_checkpoint(runner) | self._loaded_hook_state)

    def before_train(self, runner: Runner) -> None:
        budget = runner.train_loop.plan.budget or math.inf
        self._save_interval = min(_SAVE_INTERVAL_SECONDS, budget / _MIN_SAVES_PER_BUDGET)
        self._start_time = time.monotonic()
        self._next_save_time = self._start_time + self._save_interval

    def after_step_and_validation(self, runner: Runner) -> None:
        is_due = runner.train_loop.is_stopping or time.monotonic() >= self._next_save_time
        if runner.val_loop.is_up_to_date:
            self._save_if_best(runner)
            is_due = True
        if (interval := runner.settings.save_interval) and runner.iter and runner.iter % interval == 0:
            self._save_checkpoint(runner, f"iter_{runner.iter}.safetensors", resumable=False)
            is_due = True
        if is_due:
            self._save_checkpoint(runner, LATEST_FILENAME, resumable=True)
            self._next_save_time = time.monotonic() + self._save_interval

    def _save_if_best(self, runner: Runner) -> None:
        result = runner.val_loop.scores
        assert result is not None
        metric_name = runner.settings.select_by
        score = result.metrics[metric_name]
        if metric_name in result.lower_is_better:
            score = -score
        # An incomplete model is a candidate only if the run ends with it, regardless of the metric.
        is_candidate = runner.train_loop.is_model_complete or runner.train_loop.stop_training
        if is_candidate and math.isfinite(score) and (self.best_score is None or score > self.best_score):
            self.best_score = score
            self._save_checkpoint(runner, BEST_FILENAME, resumable=False)

    def _save_checkpoint(self, runner: Runner, filename: str, resumable: bool) -> None:
        """Write the weights on rank 0, and with `resumable` also the state that `load_checkpoint` reads."""
        runner.train_loop.raise_if_diverged()
        if not all(tensor.isfinite().all() for tensor in runner.model.state_dict().values()):
            raise DivergedError("the weights are not finite")
        if not dist.is_main_process():
            return

        state = runner.train_loop.state_dict()
        metrics = {}
        if runner.val_loop.scores and runner.val_loop.is_up_to_date:
            metrics["val"] = asdict(runner.val_loop.scores)
            del metrics["val"]["samples"]
        resume_metadata = {
            "plan": asdict(state["plan"]),
            "is_validation_pending": state["is_validation_pending"],
            "stop_training": state["stop_training"],
            "hooks": _collect_hook_state(runner) if resumable else {},
            "best_score": self.best_score,
            "root": runner.config["data"].get("root"),
        }
        checkpoint = Weights(
            model=runner.config["model"],
            working=runner.working_space,
            tensors=state["weights"],
            recipe=self._build_recipe(runner),
            metrics=metrics,
            resume=resume_metadata if resumable else {},
            resume_tensors=state["resume_tensors"] if resumable else {},
        )
        write_weights(Path(runner.work_dir) / filename, checkpoint)

    def _build_recipe(self, runner: Runner) -> dict[str, Any]:
        """Return the JSON metadata that records how the weights were trained."""
        train_dataset = runner.components.train_dataset
        return {
            "config": strip_paths(runner.config),
            "data": train_dataset.description,
            "data_counts": train_dataset.counts,
            **runner.components.scene_record.to_recipe(),
            "inherited_scenes": sorted(runner.inherited_scenes),
            "step": runner.iter,
            "steps": runner.max_iters,
            "seconds": round(self._seconds_before_resume + time.monotonic() - self._start_time, 1),
            "hardware": runner.hardware_description,
            "versions": {"dpobs": dpobs.__version__, "torch": torch.__version__},
            "plugins": find_plugin_types(runner.config["model"]),
        }


def _get_base_checkpoint(runner: Runner) -> dict[str, Any]:
    """Return the entries of an MMEngine checkpoint that hooks may read."""
    return {"meta": {"iter": runner.iter, "epoch": runner.epoch}, "state_dict": runner.saved_model.state_dict()}


def _collect_hook_state(runner: Runner) -> dict[str, Any]:
    checkpoint = _get_base_checkpoint(runner)
    runner.call_hook("before_save_checkpoint", checkpoint=checkpoint)
    checkpoint.pop("state_dict", None)
    for key, value in checkpoint.items():
        try:
            json.dumps(value)
        except TypeError as error:
            raise DpobsError(
                f"before_save_checkpoint: checkpoint[{key!r}] cannot be stored ({error}); "
                "use only numbers, strings, lists and dicts"
            ) from None
    return checkpoint
