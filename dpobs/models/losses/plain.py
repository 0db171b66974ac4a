"""Support for plain `nn.Module` losses, such as those of `torch.nn` and of other libraries."""

import inspect
from annotationlib import Format
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from dpobs.errors import DpobsError
from dpobs.models.losses.base import Loss, Term
from dpobs.registry import LOSSES
from dpobs.utils.validation import build_from_config

_ADAPTER_ARGUMENTS = ("prediction", "target", "weight")
_REMEDY = "subclass dpobs.models.losses.Loss, or Term to read the entire batch"


class ModuleLoss(Loss):
    """Adapts a module whose `forward(prediction, target)` returns a scalar.

    Args:
        module: The plain loss.
        prediction, target, weight: See `Loss`.

    Raises:
        DpobsError: If `module.forward` does not take two positional arguments.
    """

    def __init__(
        self, module: nn.Module, prediction: str = "restored", target: str = "clean", weight: float = 1.0
    ) -> None:
        super().__init__(prediction, target, weight)
        try:
            inspect.signature(module.forward, annotation_format=Format.FORWARDREF).bind(prediction, target)
        except TypeError as error:
            raise DpobsError(
                f"loss {type(module).__name__} cannot be called with (prediction, target): {error}; {_REMEDY}"
            ) from None
        self.module = module

    def compare(self, prediction: Tensor, target: Tensor) -> Tensor:
        loss = self.module(prediction, target)
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            actual = f"shape {tuple(loss.shape)}" if isinstance(loss, Tensor) else type(loss).__name__
            raise DpobsError(
                f"loss {type(self.module).__name__} returned {actual}; return a scalar tensor, or {_REMEDY}"
            )
        return loss.reshape(())


def _build_loss(component: Any, arguments: Mapping[str, Any]) -> Term:
    """Build a `Term`, or a plain module inside a `ModuleLoss`, which takes the `_ADAPTER_ARGUMENTS`."""
    if not isinstance(component, type) or issubclass(component, Term):
        return build_from_config(component, arguments)
    if not issubclass(component, nn.Module):
        raise DpobsError(f"loss {component.__name__} is not an nn.Module; {_REMEDY}")
    adapter_arguments = {name: value for name, value in arguments.items() if name in _ADAPTER_ARGUMENTS}
    module_arguments = {name: value for name, value in arguments.items() if name not in _ADAPTER_ARGUMENTS}
    if module_arguments and component.__init__ is nn.Module.__init__:  # its signature accepts any name
        raise DpobsError(f"loss {component.__name__} takes no argument '{next(iter(module_arguments))}'; remove it")
    module = build_from_config(component, module_arguments)
    return build_from_config(ModuleLoss, adapter_arguments | {"module": module})


LOSSES.build_component = _build_loss
