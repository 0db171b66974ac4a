"""One training step: forward and backward passes, gradient synchronization and optimizer update."""

from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import Any

import torch
from mmengine.optim import OptimWrapper
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.parallel import DistributedDataParallel

from dpobs.engine.cuda_graph import CudaGraphFunction
from dpobs.engine.loss_values import LossValues
from dpobs.engine.objectives import DiscriminatorObjective, ModelObjective, get_clip_length
from dpobs.engine.optimizers import ConvMuon
from dpobs.engine.resume_state import (
    FlatState,
    add_prefix,
    extract_prefix,
    flatten_optimizer_state,
    load_optimizer_state,
)
from dpobs.engine.settings import TrainSettings
from dpobs.engine.stages import BuiltStage, DivergedError
from dpobs.models.restorers import RestorationModel
from dpobs.structures import Sample
from dpobs.utils import dist
from dpobs.utils.precision import cudnn_training_context, uses_bfloat16

_MAX_QUEUED_STEPS = 2  # enough to keep a GPU busy, and few enough that signals and divergence are seen promptly
_NEGLIGIBLE_LR = 1e-30  # stands for 0, by which capturable Adam would divide


class TrainStep:
    """The training step of one stage. Holds the optimizer, and the adversary if the stage has one.

    With capturable optimizers, which `build_optimizer` selects on a GPU, the step reads no value back from the device.

    Args:
        model: The model to train, already on its device.
        stage: The stage that provides the losses and the schedule.
        optim_wrapper: A new optimizer for `model`.
        micro_batch_size: The maximum number of samples per forward pass. Gradients are accumulated over a batch.
        settings: Provides `precision`, `tf32` and `cudnn_benchmark`.
        compile_options: Arguments of `torch.compile`, or None to run eagerly. A compiled step on one GPU is also
            replayed as a CUDA graph, unless it has clips or an optimizer that is not capturable.
    """

    def __init__(
        self,
        model: RestorationModel,
        stage: BuiltStage,
        optim_wrapper: OptimWrapper,
        micro_batch_size: int,
        settings: TrainSettings,
        compile_options: Mapping[str, Any] | None = None,
    ) -> None:
        self.model = model
        self.stage = stage
        self.optim_wrapper = optim_wrapper
        self.micro_batch_size = micro_batch_size
        self.device = next(model.parameters()).device
        self.adversary = stage.build_adversary(self.device)
        self._use_bfloat16 = uses_bfloat16(settings.precision, self.device)
        self._allow_tf32 = settings.tf32 or settings.precision == "fast"
        self._use_cudnn_benchmark = settings.cudnn_benchmark

        objective = ModelObjective(model, stage.losses, self.adversary, self._use_bfloat16)
        if compile_options is not None:
            torch.compiler.reset()  # the previous stages' graphs would count toward the recompilation limit
            objective.compile(**{"dynamic": False, **compile_options})
        self._objectives = [_wrap_distributed(objective)]
        self._optim_wrappers = [optim_wrapper]
        self._loss_names = ["loss", *stage.losses]
        if self.adversary:
            self._objectives.append(_wrap_distributed(DiscriminatorObjective(self.adversary, self._use_bfloat16)))
            self._optim_wrappers.append(self.adversary.optim_wrapper)
            self._loss_names += self.adversary.losses

        self._base_lrs = [stage.config.lr_factor * group["lr"] for group in optim_wrapper.optimizer.param_groups]
        groups = [group for wrapper in self._optim_wrappers for group in wrapper.optimizer.param_groups]
        self._is_capturable = all(group.get("capturable") for group in groups)
        if self._is_capturable:
            for group in groups:
                group["lr"] = torch.tensor(group["lr"], device=self.device)
        self._is_finite = torch.ones((), dtype=torch.bool, device=self.device)
        self._queued_steps: deque[tuple[torch.cuda.Event, Tensor]] = deque()

        has_static_batches = max(stage.config.clip_lengths) == 1
        is_single_gpu = self.device.type == "cuda" and dist.get_world_size() == 1
        self._graph = None
        if compile_options is not None and is_single_gpu and has_static_batches and self._is_capturable:
            self._graph = CudaGraphFunction(self._update_weights)
        self._are_norms_frozen = False

    def set_progress(self, progress: float) -> None:
        """Set the learning rate and the modules' training mode for `progress`, from 0 to 1 within the stage."""
        for group, base_lr in zip(self.optim_wrapper.optimizer.param_groups, self._base_lrs, strict=True):
            learning_rate = base_lr * self.stage.schedule(progress)
            if self._is_capturable:
                group["lr"].fill_(max(learning_rate, _NEGLIGIBLE_LR))
            else:
                group["lr"] = learning_rate

        self.model.train()
        are_norms_frozen = progress >= self.stage.config.freeze_norms
        if are_norms_frozen:
            for batch_norm in _find_batch_norms(self.model):
                batch_norm.eval()
        if self._graph and are_norms_frozen != self._are_norms_frozen:
            self.release_memory()
            self._graph = CudaGraphFunction(self._update_weights)
        self._are_norms_frozen = are_norms_frozen

    def __call__(self, batch: Sample) -> LossValues:
        """Update the weights from one batch. Every rank must call this.

        Args:
            batch: This rank's shard of the batch, as tensors of shape (N, ...).

        Returns:
            Each loss by name, averaged over the global batch, and the sum of the model's losses as "loss".

        Raises:
            DivergedError: If a loss or a gradient is not finite. On a GPU this is raised up to two steps late. The
                parameters do not change in that step or after it.
        """
        with cudnn_training_context(self._allow_tf32):
            torch.backends.cudnn.benchmark = self._use_cudnn_benchmark  # the context restores it
            losses = (self._graph or self._update_weights)(batch)
        if self.device.type == "cuda":
            self._limit_queued_steps()
        return LossValues(self._loss_names, losses)

    def raise_if_diverged(self) -> None:
        """Wait for all steps to finish, and raise `DivergedError` if one had a non-finite loss or gradient."""
        _require_finite(self._is_finite)

    def release_memory(self) -> None:
        """Free the gradients and the CUDA graph's memory pool, for validation or for the next stage."""
        for optim_wrapper in self._optim_wrappers:
            optim_wrapper.zero_grad()
        if self._graph:
            self._graph.release()

    def state_dict(self) -> FlatState:
        """Return the state of the optimizer (`optimizer/...`) and of any adversary (`adversary/...`)."""
        tensors = flatten_optimizer_state(self.optim_wrapper.optimizer)
        if self.adversary:
            tensors |= add_prefix("adversary", flatten_optimizer_state(self.adversary.optim_wrapper.optimizer))
            tensors |= add_prefix("adversary/model", self.adversary.discriminator.state_dict())
        return tensors

    def load_state_dict(self, tensors: FlatState) -> None:
        """Load the keys of `state_dict`, ignoring others."""
        load_optimizer_state(self.optim_wrapper.optimizer, tensors)
        if self.adversary:
            self.adversary.discriminator.load_state_dict(extract_prefix("adversary/model", tensors))
            load_optimizer_state(self.adversary.optim_wrapper.optimizer, extract_prefix("adversary", tensors))

    def _update_weights(self, batch: Sample) -> Tensor:
        """Run the step, and return the values of `_loss_names`."""
        for optim_wrapper in self._optim_wrappers:
            optim_wrapper.zero_grad()
        micro_batches = list(_split_batch(batch, self.micro_batch_size))
        losses = torch.stack(
            [self._accumulate_gradients(part, is_last=part is micro_batches[-1]) for part in micro_batches]
        ).sum(0)
        if dist.get_world_size() > 1:
            self._average_over_ranks(losses)
        self._guard_update(losses)
        for optim_wrapper in self._optim_wrappers:
            self._step_optimizer(optim_wrapper)
        return torch.cat([losses[: len(self.stage.losses)].sum(0, keepdim=True), losses])

    def _accumulate_gradients(self, batch: Sample, is_last: bool) -> Tensor:
        """Run forward and backward on a micro-batch, and return its weighted losses."""
        # DistributedDataParallel averages over the ranks, whose shards can differ in size.
        weight = len(batch["image"]) * dist.get_world_size() / self.stage.batch_size

        def backpropagate(losses: Mapping[str, Tensor]) -> Tensor:
            values = torch.stack(list(losses.values()))
            (weight * values.sum()).backward()
            return weight * values.detach()

        with ExitStack() as stack:
            for objective in self._objectives:
                if isinstance(objective, DistributedDataParallel) and not is_last:
                    stack.enter_context(objective.no_sync())
            if self.adversary is None:
                return backpropagate(self._objectives[0](batch)[0])
            self.adversary.discriminator.requires_grad_(False)
            model_losses, predictions = self._objectives[0](batch)
            model_values = backpropagate(model_losses)
            self.adversary.discriminator.requires_grad_(True)
            return torch.cat([model_values, backpropagate(self._objectives[1](predictions, batch))])

    def _average_over_ranks(self, losses: Tensor) -> None:
        """Average `losses` and the BatchNorm statistics in place, so that all ranks validate and save equal models."""
        tensors = [losses]
        for objective in self._objectives:
            for batch_norm in _find_batch_norms(objective):
                if batch_norm.training:
                    tensors += [buffer for buffer in batch_norm.buffers() if buffer.is_floating_point()]
        torch._foreach_div_(tensors, dist.get_world_size())
        dist.all_reduce_sum(tensors)

    def _guard_update(self, losses: Tensor) -> None:
        """Keep a non-finite loss or gradient from reaching the parameters."""
        groups = [group for wrapper in self._optim_wrappers for group in wrapper.optimizer.param_groups]
        gradients = [parameter.grad for group in groups for parameter in group["params"] if parameter.grad is not None]
        self._is_finite &= (losses.sum() + torch.nn.utils.get_total_norm(gradients)).isfinite()
        if not self._is_capturable:
            self.raise_if_diverged()
            return
        # The optimizer runs regardless, since a branch would need the value on the host.
        has_diverged = ~self._is_finite
        for gradient in gradients:
            gradient.masked_fill_(has_diverged, 0)
        for group in groups:
            group["lr"].masked_fill_(has_diverged, _NEGLIGIBLE_LR)

    def _step_optimizer(self, optim_wrapper: OptimWrapper) -> None:
        """`OptimWrapper.step` would read the gradient norm back for its log."""
        optimizer = optim_wrapper.optimizer
        if optim_wrapper.clip_grad_kwargs:
            parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
            optim_wrapper.clip_func(parameters, **optim_wrapper.clip_grad_kwargs)
        if self._use_bfloat16 and isinstance(optimizer, ConvMuon):
            # ConvMuon's Newton-Schulz iteration tolerates bfloat16; other optimizers step in float32.
            with torch.autocast(self.device.type, torch.bfloat16):
                optimizer.step()
        else:
            optimizer.step()

    def _limit_queued_steps(self) -> None:
        """Wait for an earlier step, which leaves the GPU busy, and check that it was finite."""
        is_finite = self._is_finite.to("cpu", non_blocking=True)
        self._queued_steps.append((torch.cuda.current_stream().record_event(), is_finite))
        if len(self._queued_steps) > _MAX_QUEUED_STEPS:
            event, was_finite = self._queued_steps.popleft()
            event.synchronize()
            _require_finite(was_finite)


def _require_finite(is_finite: Tensor) -> None:
    if not is_finite:
        raise DivergedError("the loss or its gradient is not finite")


def _wrap_distributed(objective: nn.Module) -> nn.Module:
    if dist.get_world_size() == 1:
        return objective
    # A stage's losses may reach only some submodules. `_average_over_ranks` handles the buffers.
    return DistributedDataParallel(objective, broadcast_buffers=False, find_unused_parameters=True)


def _split_batch(batch: Sample, max_size: int) -> Iterator[Sample]:
    """Yield micro-batches of complete clips, with at most `max_size` samples unless one clip is longer."""
    clip_length = get_clip_length(batch)
    size = max(clip_length, max_size - max_size % clip_length)
    for start in range(0, len(batch["image"]), size):
        yield {name: tensor[start : start + size] for name, tensor in batch.items()}


def _find_batch_norms(network: nn.Module) -> list[_BatchNorm]:
    return [module for module in network.modules() if isinstance(module, _BatchNorm)]
