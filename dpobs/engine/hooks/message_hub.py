"""Publishing of the losses, the learning rate and the metrics to MMEngine's `MessageHub`."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from mmengine.hooks import RuntimeInfoHook
from mmengine.logging import HistoryBuffer
from torch import Tensor

from dpobs.engine.loss_values import LossValues
from dpobs.structures import Sample

if TYPE_CHECKING:
    from dpobs.engine.runner import Runner


class DeferredHistoryBuffer(HistoryBuffer):
    """A `HistoryBuffer` whose new values stay on the device until it is read, since reading synchronizes a GPU."""

    def __init__(self) -> None:
        self._deferred_values: list[Tensor] = []
        super().__init__()

    def append_deferred(self, value: Tensor) -> None:
        """Append a scalar tensor with a count of 1. The caller must not modify it afterwards."""
        self._deferred_values.append(value)

    # Every method of the base class goes through these two arrays.
    @property
    def _log_history(self) -> np.ndarray:
        self._read_deferred_values()
        return self._values

    @_log_history.setter
    def _log_history(self, values: np.ndarray) -> None:
        self._values = values

    @property
    def _count_history(self) -> np.ndarray:
        self._read_deferred_values()
        return self._counts

    @_count_history.setter
    def _count_history(self, counts: np.ndarray) -> None:
        self._counts = counts

    def _read_deferred_values(self) -> None:
        if self._deferred_values:
            values = torch.stack(self._deferred_values).tolist()
            self._deferred_values = []
            self._values = np.append(self._values, values)[-self.max_length :]
            self._counts = np.append(self._counts, np.ones(len(values)))[-self.max_length :]


class MessageHubHook(RuntimeInfoHook):
    """MMEngine's `RuntimeInfoHook`, except that `train/lr` and each `train/{loss name}` are deferred."""

    def __init__(self) -> None:
        self.last_loop_stage = None
        self._loss_names: tuple[str, ...] = ()

    def before_run(self, runner: Runner) -> None:
        # The base class also formats the config and runs git, for a checkpoint format that dpobs does not write.
        runner.message_hub.update_info_dict({"seed": runner.seed, "experiment_name": runner.experiment_name})

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Sample) -> None:
        runner.message_hub.update_info_dict({"iter": runner.iter, "max_iters": runner.max_iters})
        learning_rate = runner.train_loop.train_step.optim_wrapper.optimizer.param_groups[0]["lr"]
        # A capturable optimizer's learning rate is a device tensor that is updated in place.
        _append_scalar(runner, "train/lr", torch.asarray(learning_rate, dtype=torch.float64, copy=True))

    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: Sample, outputs: LossValues) -> None:
        for name in set(self._loss_names).difference(outputs.names):  # loggers would repeat an earlier stage's losses
            del runner.message_hub.log_scalars[f"train/{name}"]
        self._loss_names = outputs.names
        for name, value in zip(outputs.names, outputs.tensor.unbind(), strict=True):
            _append_scalar(runner, f"train/{name}", value)


def _append_scalar(runner: Runner, key: str, value: Tensor) -> None:
    buffers = runner.message_hub.log_scalars
    if not isinstance(buffers.get(key), DeferredHistoryBuffer):
        buffers[key] = DeferredHistoryBuffer()
    buffers[key].append_deferred(value)
