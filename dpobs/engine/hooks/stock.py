"""Subclasses that adapt MMEngine's stock hooks to staged, resumable runs. Configs name them as in MMEngine."""

from typing import TYPE_CHECKING, Any

from mmengine import hooks

from dpobs.engine.loss_values import LossValues
from dpobs.structures import Sample

if TYPE_CHECKING:
    from dpobs.engine.runner import Runner


class EarlyStoppingHook(hooks.EarlyStoppingHook):
    """Count only the validations that can select the best weights, and keep the count across a resume.

    Without `rule`, the direction is the one that the metric's evaluator declares.
    """

    _infers_rule = False

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        state = {name: getattr(self, name) for name in ("rule", "min_delta", "best_score", "wait_count")}
        checkpoint[f"early_stopping/{self.monitor}"] = state

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        for name, value in checkpoint.get(f"early_stopping/{self.monitor}", {}).items():
            setattr(self, name, value)

    def after_val_epoch(self, runner: Runner, metrics: dict[str, float]) -> None:
        if not runner.train_loop.is_model_complete:
            return
        assert runner.val_loop.scores is not None
        if self._infers_rule and self.rule == "greater" and self.monitor in runner.val_loop.scores.lower_is_better:
            self.rule: str = "less"
            self.min_delta: float = -self.min_delta
            self.best_score = float("inf")
        super().after_val_epoch(runner, metrics)

    def _init_rule(self, monitor: str) -> str:
        """Return a provisional rule. Metrics declare their direction at the first validation."""
        self._infers_rule = True
        return "greater"


class ProfilerHook(hooks.ProfilerHook):
    """Profile only a run that starts at step 0, and stop with the run. The base class would never stop otherwise."""

    def before_run(self, runner: Runner) -> None:
        self._closed = runner.iter > 0
        if not self._closed:
            self.profile_times: int = min(self.profile_times, runner.max_iters)
            super().before_run(runner)

    def after_train_epoch(self, runner: Runner) -> None:
        if self.by_epoch:
            super().after_train_epoch(runner)

    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: Sample, outputs: LossValues) -> None:
        if not self._closed:
            super().after_train_iter(runner, batch_idx, data_batch, outputs)

    def after_run(self, runner: Runner) -> None:
        if not self._closed:
            self._export_chrome_trace(runner)
