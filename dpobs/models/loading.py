"""Building a model from an untrusted config and state dict, without allocating more than the state dict justifies."""

import textwrap
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_module_registration_hook
from torch.overrides import TorchFunctionMode

from dpobs.errors import DpobsError
from dpobs.models.restorers import RestorationModel
from dpobs.registry import MODELS, find_plugin_types

# Activations and containers have no tensors, and a timm encoder builds layers that it then discards.
_MAX_MODULES_PER_TENSOR = 4
_MAX_EXTRA_MODULES = 1000
_MAX_CAUSE_LENGTH = 500


def build_model_from_tensors(
    config: Mapping[str, Any], tensors: Mapping[str, Tensor], source: object
) -> RestorationModel:
    """Build a model on the CPU and load its state dict, leaving the caller's RNG state unchanged.

    The model is first built on the meta device, so a config that does not match `tensors` allocates no parameters.

    Args:
        config: The config that `MODELS.build` takes.
        tensors: The state dict.
        source: The file that error messages name.

    Raises:
        DpobsError: If `config` cannot be built, or `tensors` does not match it; see `RestorationModel.load_strict`.
    """
    # Loading into meta parameters warns that it copies nothing, and the second build repeats any other warning.
    with warnings.catch_warnings(action="ignore"):
        with _wrap_build_errors(source):
            meta_model = _build_on_meta_device(config, len(tensors))
        if meta_model is not None:
            meta_model.load_strict(tensors, source)
    with _wrap_build_errors(source):
        model = _build_on_device(config, "cpu", len(tensors))
    model.load_strict(tensors, source)
    return model


def _build_on_meta_device(config: Mapping[str, Any], tensor_count: int) -> RestorationModel | None:
    """Return the model without storage, or None if a plugin's constructor needs the values of its tensors."""
    try:
        with _SkipInitialization():
            return _build_on_device(config, "meta", tensor_count)
    except RuntimeError, TypeError:  # from `Tensor.item` and `Tensor.numpy`
        if find_plugin_types(config):
            return None
        raise


def _build_on_device(config: Mapping[str, Any], device: str, tensor_count: int) -> RestorationModel:
    with torch.random.fork_rng(devices=[]), torch.device(device), _limit_module_count(tensor_count):
        return MODELS.build(config)


class _SkipInitialization(TorchFunctionMode):
    """Makes `torch.nn.init` functions no-ops. On the meta device some import torch's compiler, which takes seconds."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if getattr(func, "__module__", None) == nn.init.__name__:
            return args[0] if args else kwargs["tensor"]
        return func(*args, **kwargs)


@contextmanager
def _limit_module_count(tensor_count: int) -> Iterator[None]:
    """Abort this thread's construction of more modules than `tensor_count` tensors can fill.

    Modules take time and memory on the meta device too.
    """
    max_module_count = _MAX_MODULES_PER_TENSOR * tensor_count + _MAX_EXTRA_MODULES
    module_count = 0
    thread_id = threading.get_ident()

    def count_module(parent: nn.Module, name: str, module: nn.Module) -> None:
        nonlocal module_count
        if threading.get_ident() != thread_id:  # the hook is global
            return
        module_count += 1
        if module_count > max_module_count:
            raise DpobsError(
                f"the config declares more than {max_module_count:,} modules, which does not match the "
                f"{tensor_count:,} tensors in the file"
            )

    with register_module_module_registration_hook(count_module):
        yield


@contextmanager
def _wrap_build_errors(source: object) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # a constructor can raise anything on arbitrary arguments
        first_line = str(error).partition("\n")[0] or type(error).__name__  # torch appends C++ stack traces
        cause = textwrap.shorten(first_line, _MAX_CAUSE_LENGTH)
        raise DpobsError(f"{source}: its model cannot be built: {cause}") from None
