"""Logging of training losses, validation metrics and validation images."""

import math
import time
from typing import TYPE_CHECKING

from mmengine.hooks import Hook

from dpobs.engine.loss_values import LossValues
from dpobs.structures import Sample
from dpobs.utils.durations import format_duration
from dpobs.visualization.figures import draw_result_row

if TYPE_CHECKING:
    from dpobs.engine.plan import Plan
    from dpobs.engine.runner import Runner
    from dpobs.engine.stages import BuiltStage

_LOG_INTERVAL_SECONDS = 10


class LoggingHook(Hook):
    """Log the mean losses and the remaining time every 10 seconds, and the metrics and images of each validation."""

    def before_train(self, runner: Runner) -> None:
        self._start_time = time.monotonic()
        self._start_step = runner.iter
        self._last_log_time = -math.inf
        self._stage: BuiltStage | None = None
        self._window_size = 0  # the steps of `_stage` since the last log line

    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: Sample, outputs: LossValues) -> None:
        loop = runner.train_loop
        self._window_size = self._window_size + 1 if loop.stage is self._stage else 1
        self._stage = loop.stage
        step = batch_idx + 1
        now = time.monotonic()
        if now - self._last_log_time < _LOG_INTERVAL_SECONDS and step < loop.max_iters:
            return

        get_scalar = runner.message_hub.get_scalar
        scalars = {name: float(get_scalar(f"train/{name}").mean(self._window_size)) for name in outputs}
        scalars["lr"] = float(get_scalar("train/lr").current())
        remaining_seconds = self._estimate_remaining_seconds(loop.plan, step, now)
        runner.logger.info(
            f"{loop.stage.config.name}  step {step}/{loop.max_iters}  loss {scalars['loss']:.4f}  "
            f"lr {scalars['lr']:.1e}  eta {format_duration(remaining_seconds)}"
        )
        _add_scalars(runner, "train", scalars, step)
        self._last_log_time = now
        self._window_size = 0

    def after_val_iter(self, runner: Runner, batch_idx: int, data_batch: Sample, outputs: Sample) -> None:
        if batch_idx < runner.settings.pictures:
            runner.visualizer.add_image(f"val_{batch_idx}", draw_result_row(data_batch, outputs), step=runner.iter)

    def after_val_epoch(self, runner: Runner, metrics: dict[str, float]) -> None:
        assert runner.val_loop.scores is not None
        input_metrics = runner.val_loop.scores.input
        entries = []
        for name, value in metrics.items():
            entry = f"{name} {value:.4g}"
            if name in input_metrics:
                entry += f" (input {input_metrics[name]:.4g})"
            entries.append(entry)
        runner.logger.info(f"validation at step {runner.iter}: {'  '.join(entries)}")
        _add_scalars(runner, "val", metrics, runner.iter)

    def _estimate_remaining_seconds(self, plan: Plan, step: int, now: float) -> float:
        """Extrapolate the time since `before_train`, weighting each step by the cost of its stage."""
        current_cost = plan.get_cumulative_cost(step)
        elapsed_cost = current_cost - plan.get_cumulative_cost(self._start_step)
        remaining_cost = plan.get_cumulative_cost(plan.total_steps) - current_cost
        return (now - self._start_time) * remaining_cost / elapsed_cost


def _add_scalars(runner: Runner, prefix: str, scalars: dict[str, float], step: int) -> None:
    # MMEngine's Weights & Biases backend ignores `step`, so "iter" is the x-axis there.
    tagged_scalars = {f"{prefix}/{name}": value for name, value in scalars.items()}
    runner.visualizer.add_scalars(tagged_scalars | {"iter": step}, step=step)
