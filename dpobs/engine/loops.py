"""The training and validation loops."""

import itertools
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NoReturn, TypedDict

import torch
from mmengine.runner import BaseLoop
from torch import Tensor

from dpobs.datasets import SampleSet
from dpobs.engine.budget import BudgetController
from dpobs.engine.ema import ModelEMA
from dpobs.engine.optimizers import build_optimizer
from dpobs.engine.plan import Plan
from dpobs.engine.resume_state import FlatState, add_prefix, extract_prefix, load_optimizer_state
from dpobs.engine.stages import BuiltStage, DivergedError
from dpobs.engine.train_step import TrainStep
from dpobs.errors import DpobsError
from dpobs.evaluation import Evaluator
from dpobs.evaluation.evaluate import EvaluationResult, evaluate_dataset
from dpobs.inference.predictor import Predictor
from dpobs.io.work_dir import LATEST_FILENAME
from dpobs.models.restorers import RestorationModel
from dpobs.structures import Sample
from dpobs.utils import dist

if TYPE_CHECKING:
    from dpobs.engine.runner import Runner

_UNBOUNDED_BATCH_COUNT = 10**12


class TrainLoopState(TypedDict):
    """The state from which `StagedTrainLoop` resumes bit-exactly.

    Attributes:
        iter: The number of completed steps.
        is_validation_pending: Whether a stop interrupted the validation after that step.
        stop_training: Whether a hook has ended the run early.
        plan: The plan of the run.
        weights: The state dict of `saved_model`.
        resume_tensors: `TrainStep.state_dict()`, plus the non-averaged weights under `model/` if EMA is enabled.
    """

    iter: int
    is_validation_pending: bool
    stop_training: bool
    plan: Plan
    weights: dict[str, Tensor]
    resume_tensors: FlatState


@dataclass(frozen=True)
class _LoaderInfo:
    """The attributes of a `DataLoader` that hooks read from `runner.train_dataloader`."""

    dataset: SampleSet
    batch_size: int

    def __len__(self) -> int:
        return math.ceil(len(self.dataset) / self.batch_size)


class StagedTrainLoop(BaseLoop):
    """Run the stages of a plan, and own the training state. Call `set_plan` or `load_state_dict`, then `run`.

    Besides MMEngine's hook points, it calls `after_step_and_validation` when a step and its validation are complete.

    Attributes:
        iter: The number of completed steps.
        epoch: The number of completed epochs of all stages. A stage's last epoch may be partial.
        stage: The current stage.
        train_step: The current stage's step. It does not exist until a stage starts.
        stop_training: A hook sets it, on any rank, to finish the run after the current step and a validation.
        is_interrupted: Whether the ranks have agreed to stop because of `request_stop` or unreadable data.
        is_validation_pending: Whether the validation after step `iter` is due and has not completed.
    """

    runner: Runner
    plan: Plan
    train_step: TrainStep

    def __init__(self, runner: Runner, stages: Sequence[BuiltStage]) -> None:
        super().__init__(runner, _LoaderInfo(stages[0].stream.dataset, stages[0].batch_size))
        self.stages = stages
        self.stage = stages[0]
        self.iter = 0
        self.epoch = 0
        self.ema = ModelEMA(runner.model, runner.settings.ema) if runner.settings.ema else None
        self.stop_training = False
        self.is_stop_requested = False
        self.is_interrupted = False
        self.is_validation_pending = False
        self._loaded_tensors: FlatState = {}
        self._budget_controller: BudgetController | None = None

    @property
    def max_iters(self) -> int:
        """The number of steps of all stages."""
        return self.plan.total_steps

    @property
    def max_epochs(self) -> int:
        """The number of epochs of all stages."""
        return self._count_epochs(self.max_iters)

    @property
    def is_stopping(self) -> bool:
        """Whether no further step will run, regardless of the plan."""
        return self.stop_training or self.is_interrupted

    @property
    def is_finished(self) -> bool:
        """Whether the plan is complete or a hook has ended the run, and the last validation is complete."""
        return (self.iter == self.max_iters or self.stop_training) and not self.is_validation_pending

    @property
    def is_model_complete(self) -> bool:
        """Whether no submodule can be untrained: in the last stage, or at a validation of `load_from` at step 0."""
        return self.iter == 0 or self.stage is self.stages[-1]

    @property
    def saved_model(self) -> RestorationModel:
        """The model that is validated and saved: the EMA model if EMA is enabled, otherwise the trained model."""
        return self.ema.model if self.ema else self.runner.model

    @property
    def has_train_step(self) -> bool:
        """Whether a stage has started, so that `train_step` exists."""
        return hasattr(self, "train_step")

    @property
    def _compile_options(self) -> dict[str, Any] | None:
        """The arguments of `torch.compile`, or None to run eagerly."""
        requested = self.runner.config.get("compile")
        if isinstance(requested, Mapping):
            return dict(requested)
        return {} if requested else None

    def set_plan(self, plan: Plan, validate_initial_weights: bool = False) -> None:
        """Start a new run from the model's current weights, optionally with a validation at step 0."""
        self.plan = plan
        self.is_validation_pending = validate_initial_weights
        if self.ema:
            self.ema.model.load_state_dict(self.runner.model.state_dict())

    def request_stop(self) -> None:
        """Interrupt all ranks after the current step. Safe to call from a signal handler, and on one rank only."""
        self.is_stop_requested = True

    def state_dict(self) -> TrainLoopState:
        """Return the training state. The tensors are references, not copies."""
        resume_tensors = self._get_step_state()
        if self.ema:
            resume_tensors = resume_tensors | add_prefix("model", self.runner.model.state_dict())
        return TrainLoopState(
            iter=self.iter,
            is_validation_pending=self.is_validation_pending,
            stop_training=self.stop_training,
            plan=self.plan,
            weights=self.saved_model.state_dict(),
            resume_tensors=resume_tensors,
        )

    def load_state_dict(self, state: TrainLoopState) -> None:
        """Load `state` before `run`. The optimizer and the adversary are restored when their stage starts.

        Raises:
            DpobsError: If the weights do not match the model.
        """
        self.saved_model.load_strict(state["weights"], LATEST_FILENAME)
        if self.ema:
            self.runner.model.load_strict(extract_prefix("model", state["resume_tensors"]), LATEST_FILENAME)
        self._loaded_tensors = state["resume_tensors"]
        self.iter = state["iter"]
        self.is_validation_pending = state["is_validation_pending"]
        self.stop_training = state["stop_training"]
        self.plan = state["plan"]
        self.epoch = self._count_epochs(self.iter)
        # This machine may have less memory than the one that made the plan.
        if limit := self.runner.settings.micro_batch:
            self.plan = replace(self.plan, micro_batches=[min(limit, size) for size in self.plan.micro_batches])

    def run(self) -> None:
        """Train from step `iter` until the plan ends, a hook ends the run, or it is interrupted."""
        self.runner.call_hook("before_train")
        if self.plan.budget and not self.iter:  # a resumed run keeps its stored step counts
            self._budget_controller = BudgetController(self.plan.budget)
        if self.is_validation_pending and not self.iter:
            self._finish_step()
        for stage_index, stage in enumerate(self.stages):
            first_step = self.iter - sum(self.plan.steps[:stage_index])
            step_count = self.plan.steps[stage_index]
            if self.is_validation_pending and 0 < first_step <= step_count:
                self.stage = stage
                self._finish_step()
            if first_step < step_count and not self.is_stopping:
                self._start_stage(stage, self.plan.micro_batches[stage_index], is_resumed=first_step > 0)
                self._run_stage(stage_index, first_step)
        self.runner.call_hook("after_train")

    def raise_if_diverged(self) -> None:
        """See `TrainStep.raise_if_diverged`."""
        if self.has_train_step:
            self.train_step.raise_if_diverged()

    def _count_epochs(self, step_count: int) -> int:
        """Return the number of epochs that the first `step_count` steps complete."""
        epoch_count = 0
        for stage, stage_steps in zip(self.stages, self.plan.steps, strict=True):
            if step_count < stage_steps:
                return epoch_count + step_count // stage.steps_per_epoch
            epoch_count += math.ceil(stage_steps / stage.steps_per_epoch)
            step_count -= stage_steps
        return epoch_count

    def _get_step_state(self) -> FlatState:
        """Return the state of the most recent stage, which is the loaded state until a stage starts."""
        return self.train_step.state_dict() if self.has_train_step else self._loaded_tensors

    def _start_stage(self, stage: BuiltStage, micro_batch_size: int, is_resumed: bool) -> None:
        runner = self.runner
        previous_state = self._get_step_state()
        optim_wrapper = build_optimizer(runner.model, runner.config["optim_wrapper"])
        self.stage = stage
        self.dataloader = _LoaderInfo(stage.stream.dataset, stage.batch_size)
        if self._compile_options is not None:
            runner.logger.info(f"compiling stage {stage.config.name}; its first steps can take minutes")
        self.train_step = TrainStep(
            runner.model, stage, optim_wrapper, micro_batch_size, runner.settings, self._compile_options
        )
        if is_resumed:
            self.train_step.load_state_dict(previous_state)
        elif stage.config.keep_optimizer:
            load_optimizer_state(optim_wrapper.optimizer, previous_state)

    def _run_stage(self, stage_index: int, first_step: int) -> None:
        """Run the current stage from its step `first_step`. A time budget can change its length meanwhile."""
        runner = self.runner
        batch_sizes = [stage.batch_size for stage in self.stages[:stage_index]]
        stream_position = math.sumprod(self.plan.steps[:stage_index], batch_sizes) + first_step * self.stage.batch_size
        if self._budget_controller:
            self._budget_controller.start_stage()
        batches = self.stage.stream.iterate_batches(
            int(stream_position),
            _UNBOUNDED_BATCH_COUNT if self._budget_controller else self.plan.steps[stage_index] - first_step,
            self.stage.batch_size,
            runner.device,
            runner.settings.get_worker_count(runner.device, self.stage.stream.dataset),
            runner.settings.render_on_cpu,
            self._compile_options,
        )
        is_in_epoch = False
        for step in itertools.count(first_step):
            if not is_in_epoch:
                runner.call_hook("before_train_epoch")
            self._run_iter(self._load_batch(batches), step, self.plan.steps[stage_index])
            if self._budget_controller:
                plan = self._budget_controller.correct_plan(self.plan, stage_index, step + 1)
                self.plan = dist.all_gather_object(plan)[0]
            is_last_step = step + 1 == self.plan.steps[stage_index]
            is_in_epoch = not is_last_step and (step + 1) % self.stage.steps_per_epoch != 0
            if not is_in_epoch:
                self._finish_epoch()
            self.is_validation_pending = self.plan.is_validation_step(self.iter)
            self._finish_step()
            if self.is_stopping or is_last_step:
                break
        if is_in_epoch and self.stop_training:  # an interrupted epoch ends after the resume instead
            self._finish_epoch()
        self.train_step.raise_if_diverged()
        self.train_step.release_memory()

    def _finish_epoch(self) -> None:
        self.runner.call_hook("after_train_epoch")
        self.epoch += 1

    def _finish_step(self) -> None:
        """Run a pending validation, agree on whether to stop, and let the hooks save a checkpoint."""
        if self.is_validation_pending:
            self._validate()
        self._sync_stop_flags()
        if self.stop_training and not self.is_validation_pending and not self.runner.val_loop.is_up_to_date:
            self.is_validation_pending = True  # the final weights may be the best
            self._validate()
            self._sync_stop_flags()
        self.runner.call_hook("after_step_and_validation")

    def _validate(self) -> None:
        self.raise_if_diverged()
        if self.has_train_step:
            self.train_step.release_memory()
        start_time = time.monotonic()
        try:
            self.runner.val_loop.run()
        except DivergedError:
            raise
        except DpobsError as error:
            self._save_and_raise(error)
        if self._budget_controller:
            self._budget_controller.record_validation(time.monotonic() - start_time)

    def _sync_stop_flags(self) -> None:
        flags_by_rank = dist.all_gather_object((self.stop_training, self.is_stop_requested))
        self.stop_training, self.is_interrupted = map(any, zip(*flags_by_rank, strict=True))

    def _load_batch(self, batches: Iterator[Sample]) -> Sample:
        """Return the next batch. If any rank cannot read its shard, all ranks save and raise."""
        batch: Sample = {}
        rank_error = None
        try:
            batch = next(batches)
        except DpobsError as error:
            rank_error = error
        if first_error := next(filter(None, dist.all_gather_object(rank_error)), None):
            self._save_and_raise(first_error)
        return batch

    def _save_and_raise(self, error: DpobsError) -> NoReturn:
        self.is_interrupted = True
        self.runner.call_hook("after_step_and_validation")
        dist.all_gather_object(None)  # torchrun kills all ranks when one exits, so wait until rank 0 has saved
        raise DpobsError(f"{error}; a checkpoint was saved after step {self.iter}; continue with --resume") from None

    def _run_iter(self, batch: Sample, step: int, step_count: int) -> None:
        self.train_step.set_progress(step / step_count)
        # A seed per step and rank makes random operations inside the model reproducible after a resume.
        torch.manual_seed(self.runner.seed * 2**32 + self.iter * dist.get_world_size() + dist.get_rank())
        self.runner.call_hook("before_train_iter", batch_idx=self.iter, data_batch=batch)
        losses = self.train_step(batch)
        if self.ema:
            self.ema.update(step)
        self.runner.call_hook("after_train_iter", batch_idx=self.iter, data_batch=batch, outputs=losses)
        self.iter += 1


class ValLoop(BaseLoop):
    """Evaluate the runner's `saved_model` with the same predictor as `dpobs test`.

    Attributes:
        scores: The result of the most recent validation, or None before the first.
    """

    runner: Runner

    def __init__(self, runner: Runner, dataset: SampleSet, evaluators: Sequence[Evaluator]) -> None:
        super().__init__(runner, dataset)
        self.dataset = dataset
        self.evaluators = evaluators
        self.scores: EvaluationResult | None = None
        self._validated_iter: int | None = None

    @property
    def is_up_to_date(self) -> bool:
        """Whether `scores` is the result of the current weights."""
        return self._validated_iter == self.runner.iter

    def build_predictor(self) -> Predictor:
        """Return a predictor for the current weights."""
        return Predictor(self.runner.saved_model, self.runner.working_space, self.runner.settings.precision)

    def run(self) -> dict[str, float]:
        """Evaluate the validation dataset, and return the mean of each metric.

        A stop request ends it after the current sample, with no metrics. The validation then stays pending, and a
        resumed run starts with it.
        """
        train_loop = self.runner.train_loop
        self.runner.call_hook("before_val")
        self.runner.call_hook("before_val_epoch")
        predictor = self.build_predictor()
        sample_indices = iter(dist.shard_by_rank(range(len(self.dataset))))

        def predict(sample: Sample) -> Sample:
            self.runner.call_hook("before_val_iter", batch_idx=next(sample_indices), data_batch=sample)
            return predictor(sample)

        result = evaluate_dataset(
            predict,
            self.dataset,
            self.evaluators,
            self._call_sample_hooks,
            should_stop=lambda: train_loop.is_stop_requested,
        )
        if len(result.samples) < len(self.dataset):
            return {}
        self.scores = result
        self._validated_iter = train_loop.iter
        train_loop.is_validation_pending = False
        self.runner.call_hook("after_val_epoch", metrics=result.metrics)
        self.runner.call_hook("after_val")
        return result.metrics

    def _call_sample_hooks(self, index: int, sample: Sample, prediction: Sample) -> None:
        self.runner.call_hook("after_val_iter", batch_idx=index, data_batch=sample, outputs=prediction)
