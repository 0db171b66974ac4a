"""The runner: MMEngine's logger, hooks and visualizer, with the loops and checkpoints of dpobs."""

import copy
import math
import time
import uuid
from pathlib import Path
from typing import Any

import mmengine.runner
import torch
from mmengine.config import Config
from mmengine.hooks import EarlyStoppingHook, LoggerHook
from mmengine.optim import OptimWrapper

from dpobs.assembly.components import get_working_space
from dpobs.datasets.scene_record import SceneRecord, get_inherited_scenes
from dpobs.engine.builder import build_training_components, read_initial_scenes
from dpobs.engine.hooks import LoggingHook, MessageHubHook, SafetensorsCheckpointHook
from dpobs.engine.loops import StagedTrainLoop, ValLoop
from dpobs.engine.plan import make_plan
from dpobs.errors import DpobsError
from dpobs.evaluation.evaluate import evaluate_dataset
from dpobs.io.weights import Weights, read_weights
from dpobs.models.restorers import RestorationModel
from dpobs.utils import dist
from dpobs.utils.modules import count_parameters
from dpobs.utils.precision import describe_hardware, resolve_device
from dpobs.utils.validation import validate_choice
from dpobs.zoo import find_weights

_LOG_LEVELS = ("DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL")


class Runner(mmengine.runner.Runner):
    """Train one config. Call `prepare_new_run` or `resume`, then `train`.

    The training state belongs to `train_loop`, and the checkpoints to `checkpoint_hook`. MMEngine's checkpoints are
    not used: they are pickles that it cannot load safely, written non-atomically and loaded non-strictly.

    Args:
        config: A loaded config.
        work_dir: The directory for logs and checkpoints.
        device: A torch device name. None selects the GPU if there is one.
        resumed_scenes: The scenes of the run that `resume` will restore.

    Raises:
        DpobsError: If `config` or `device` is invalid, or `work_dir` is not writable.
    """

    # The types of attributes that the base class defines.
    model: RestorationModel
    train_loop: StagedTrainLoop
    val_loop: ValLoop
    iter: int
    max_iters: int
    epoch: int

    def __init__(
        self,
        config: dict[str, Any],
        work_dir: Path,
        device: str | None = None,
        resumed_scenes: SceneRecord | None = None,
    ) -> None:
        # The components are built first, so that an invalid config does not create `work_dir`.
        self.config = config
        self.device = resolve_device(device)
        self.components = build_training_components(config, resumed_scenes)
        self.settings = self.components.settings
        if config.get("sync_bn"):
            _convert_batch_norms(self.components.model, config["sync_bn"], self.device)
        self.working_space = get_working_space(config)
        self.hardware_description = describe_hardware(self.device, self.settings.precision)
        if dist.get_world_size() > 1:
            self.hardware_description += f", in each of {dist.get_world_size()} processes"
        self.checkpoint_hook = SafetensorsCheckpointHook()
        self.inherited_scenes: frozenset[str] = frozenset()

        self._is_visualizer_closed = False
        log_level = validate_choice("log_level", config.get("log_level", "INFO"), _LOG_LEVELS)
        # MMEngine caches loggers, message hubs and visualizers globally by name, so each run needs its own.
        experiment_name = f"{config.get('experiment_name') or work_dir.name}_{uuid.uuid4().hex[:8]}"
        try:
            super().__init__(
                self.components.model.to(self.device),
                str(work_dir),
                custom_hooks=[MessageHubHook(), LoggingHook(), self.checkpoint_hook, *self.components.custom_hooks],
                env_cfg=self.components.environment.to_env_cfg(),
                log_processor=self.components.log_processor,
                log_level="WARNING",  # suppresses MMEngine's long startup log; the config is saved next to the log
                visualizer=copy.deepcopy(self.components.visualizer_config),
                randomness={"seed": config["seed"]},
                experiment_name=experiment_name,
                cfg=Config(copy.deepcopy(config) | {"work_dir": str(work_dir)}),
            )
        except ImportError as error:  # each backend imports its library on first use
            raise DpobsError(f"visualizer.vis_backends: {error}") from None
        except OSError as error:
            raise DpobsError(
                f"{work_dir}: cannot be used as a work directory ({error.strerror}); pass another --work-dir"
            ) from None
        for log_target in (self.logger, *self.logger.handlers):
            log_target.setLevel(log_level if dist.is_main_process() else "ERROR")
        self._distributed = dist.get_world_size() > 1  # with a `launcher`, MMEngine would also limit the threads
        self._train_loop = StagedTrainLoop(self, self.components.stages)
        self._val_loop = ValLoop(self, self.components.val_dataset, self.components.evaluators)

    @property
    def saved_model(self) -> RestorationModel:
        """See `StagedTrainLoop.saved_model`."""
        return self.train_loop.saved_model

    @property
    def best_score(self) -> float | None:
        """See `SafetensorsCheckpointHook.best_score`."""
        return self.checkpoint_hook.best_score

    @property
    def optim_wrapper(self) -> OptimWrapper | None:
        """The current stage's optimizer, for MMEngine hooks. None until a stage starts."""
        return self.train_loop.train_step.optim_wrapper if self.train_loop.has_train_step else None

    @optim_wrapper.setter
    def optim_wrapper(self, value: None) -> None:
        if value is not None:  # MMEngine's constructor assigns None
            raise AttributeError("optim_wrapper is read-only: each stage builds it from the config")

    def prepare_new_run(self, iters: int | None = None, budget: float | None = None) -> None:
        """Load the initial weights and make the plan. See `make_plan` for `iters` and `budget`."""
        is_fully_loaded = self._load_initial_weights()
        self.inherited_scenes = read_initial_scenes(self.config)
        self.logger.info("profiling the memory and speed of each stage")
        plan = make_plan(
            self.model,
            self.train_loop.stages,
            self.config["optim_wrapper"],
            self.settings,
            self._estimate_validation_seconds,
            iters,
            budget,
        )
        self.train_loop.set_plan(plan, validate_initial_weights=is_fully_loaded)

    def resume(self, checkpoint: Weights) -> None:
        """Restore the run that `checkpoint` was saved from."""
        self.checkpoint_hook.load_checkpoint(self, checkpoint)
        self.inherited_scenes = get_inherited_scenes(checkpoint.recipe)
        self.logger.info(f"resuming after step {self.iter} of {self.max_iters}")

    def train(self) -> RestorationModel:
        """Run the plan until it ends or a stop is requested, and return `saved_model`."""
        self._log_run_summary()
        self.call_hook("before_run")
        try:
            self.checkpoint_hook.restore_hook_state(self)
            self.train_loop.run()
        finally:
            self.call_hook("after_run")
            # MMEngine's `LoggerHook.after_run` closes the visualizer, which some backends allow only once.
            self._is_visualizer_closed = any(isinstance(hook, LoggerHook) for hook in self.hooks)
            self.close_visualizer()
        return self.saved_model

    def close_visualizer(self) -> None:
        """End the run in every backend, unless that is done. An open backend would receive the next run's scalars."""
        if not self._is_visualizer_closed:
            self._is_visualizer_closed = True
            self.visualizer.close()

    def wrap_model(self, model_wrapper_cfg: object, model: RestorationModel) -> RestorationModel:
        """Return `model` unwrapped: it is already on its device, and `TrainStep` synchronizes the gradients."""
        return model

    def register_default_hooks(self, hooks: object = None) -> None:
        """Do nothing: the hooks of `dpobs.engine.hooks` replace MMEngine's default hooks."""

    def dump_config(self) -> None:
        """Do nothing: the visualizer saves the config in the log directory, where it cannot overwrite a user's file."""

    def _log_env(self, env_cfg: object) -> None:
        """Do nothing: MMEngine runs compilers to query their versions. `_log_run_summary` logs the hardware."""

    def _load_initial_weights(self) -> bool:
        """Load `load_from`, which names weights for the model or for its submodels, or else any pretrained weights.

        Returns:
            Whether `load_from` covers the whole model.
        """
        load_from = self.config["load_from"]
        if not load_from:
            for module in self.model.modules():
                if load_pretrained := getattr(module, "load_pretrained", None):
                    load_pretrained()
            return False
        if isinstance(load_from, dict):
            children = self.model.named_children()
            submodels = {name: child for name, child in children if isinstance(child, RestorationModel)}
            for name, source in load_from.items():
                path = find_weights(source)
                submodel = submodels[validate_choice("submodel in load_from", name, submodels)]
                submodel.load_strict(read_weights(path).tensors, path)
            return all(key.split(".")[0] in load_from for key in self.model.state_dict())
        path = find_weights(load_from)
        self.model.load_strict(read_weights(path).tensors, path)
        return True

    def _estimate_validation_seconds(self) -> float:
        """Extrapolate the validation time from one sample, and check that the monitored metrics are computed."""
        loop = self.val_loop
        monitored_metrics = [("train_cfg.select_by metric", self.settings.select_by)]
        for hook in self.hooks:
            if isinstance(hook, EarlyStoppingHook):
                monitored_metrics.append(("EarlyStoppingHook monitor", hook.monitor))
        # Only the whole dataset determines which per-type metrics, such as "psnr/Fence", exist.
        sample_count = len(loop.dataset) if any("/" in name for _, name in monitored_metrics) else 1
        predictor = loop.build_predictor()
        start_time = time.perf_counter()
        result = evaluate_dataset(predictor, loop.dataset, loop.evaluators, count=sample_count)
        for category, name in monitored_metrics:
            validate_choice(category, name, result.metrics)
        world_size = dist.get_world_size()
        seconds_per_sample = (time.perf_counter() - start_time) / math.ceil(sample_count / world_size)
        return seconds_per_sample * math.ceil(len(loop.dataset) / world_size)

    def _log_run_summary(self) -> None:
        model_type = self.config["model"]["type"]
        self.logger.info(f"{model_type}, {count_parameters(self.model):,} parameters, on {self.hardware_description}")
        self.logger.info(f"training on {self.components.train_dataset.description} per epoch")
        self.logger.info(f"validating on {self.components.val_dataset.description}")
        for note in self.components.notes:
            self.logger.info(note)
        loop = self.train_loop
        for stage, step_count, micro_batch_size in zip(
            loop.stages, loop.plan.steps, loop.plan.micro_batches, strict=True
        ):
            line = f"stage {stage.config.name}: {step_count} steps of {stage.batch_size} crops of {stage.stream.crop}"
            if micro_batch_size < stage.batch_size:
                line += f", in micro-batches of {micro_batch_size}"
            self.logger.info(line)


def _convert_batch_norms(model: RestorationModel, sync_bn: bool | str, device: torch.device) -> None:
    """Make the BatchNorm layers of `model` compute their statistics over all ranks, in place."""
    if sync_bn not in (True, "torch"):
        raise DpobsError(f"sync_bn={sync_bn!r} must be True, 'torch' or None")
    if dist.get_world_size() == 1:
        return
    if device.type != "cuda":
        raise DpobsError("sync_bn needs GPUs, because PyTorch has no SyncBatchNorm for the CPU; set sync_bn=None")
    torch.nn.SyncBatchNorm.convert_sync_batchnorm(model)
