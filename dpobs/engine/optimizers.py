"""Optimizers that PyTorch does not provide, and a validating builder for MMEngine's `OptimWrapper`."""

import copy
import importlib.util
import inspect
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import torch
from mmengine.optim import OptimWrapper, build_optim_wrapper
from mmengine.optim.optimizer import default_constructor
from mmengine.registry import OPTIM_WRAPPER_CONSTRUCTORS, OPTIMIZERS
from torch import Tensor, nn
from torch.optim.optimizer import ParamsT

from dpobs.assembly.validation import validate_argument_names
from dpobs.errors import DpobsError
from dpobs.utils.validation import create_unknown_name_error, validate_choice, validate_type

# MMEngine's own check calls `pkgutil.find_loader`, which Python 3.14 removed, for every `paramwise_cfg`.
default_constructor.mmcv_full_available = lambda: importlib.util.find_spec("mmcv._ext") is not None

_DEFAULT_CONSTRUCTOR = "DefaultOptimWrapperConstructor"
_WRAPPER_KEY_TYPES: dict[str, Any] = {
    "optimizer": Mapping,
    "clip_grad": Mapping | None,
    "paramwise_cfg": Mapping | None,
    "constructor": str,
}
_UNSUPPORTED_OPTIMIZERS = {"LBFGS": "evaluates the loss several times per step", "SparseAdam": "needs sparse gradients"}

# MMEngine silently ignores any other key of `paramwise_cfg`.
_PARAMWISE_KEYS = (
    "custom_keys",
    "bias_lr_mult",
    "bias_decay_mult",
    "norm_decay_mult",
    "dwconv_decay_mult",
    "flat_decay_mult",
    "bypass_duplicate",
)

_RADAM_MIN_SMA_LENGTH = 5  # RAdam rectifies the variance only above this length of the simple moving average
_MAX_HEAD_CHANNELS = 3
_ADAM_UPDATE_RMS = 0.2
_NEWTON_SCHULZ_STEPS = 5
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)


@OPTIMIZERS.register_module()
class WaitingRAdam(torch.optim.RAdam):
    """RAdam as in DPRRN's released code: until the variance is tractable, it updates the moments but not the weights.

    `torch.optim.RAdam` takes plain momentum steps during that period, which is five steps with the default betas.
    The arguments are those of `torch.optim.RAdam`.
    """

    def step(self, closure: Callable[[], float] | None = None) -> Any:
        learning_rates = [group["lr"] for group in self.param_groups]
        steps = [state["step"] for state in self.state.values()]
        step = torch.stack(steps).max().double() + 1 if steps else torch.tensor(1.0, dtype=torch.float64)
        for group in self.param_groups:
            beta2 = group["betas"][1]
            max_sma_length = 2 / (1 - beta2) - 1
            is_tractable = max_sma_length - 2 * step * beta2**step / (1 - beta2**step) > _RADAM_MIN_SMA_LENGTH
            group["lr"] = group["lr"] * (is_tractable if group["capturable"] else bool(is_tractable))
        try:
            return super().step(closure)
        finally:
            for group, learning_rate in zip(self.param_groups, learning_rates, strict=True):
                group["lr"] = learning_rate


@OPTIMIZERS.register_module()
class ConvMuon(torch.optim.Adam):
    """Muon (Jordan et al., 2024) for convolution kernels, and Adam for all other parameters.

    Muon steps along the orthogonalized momentum. `torch.optim.Muon` rejects 4-D weights. Kernels with at most three
    output channels belong to heads, and use Adam.

    Args:
        params: Parameters or parameter groups.
        lr: The learning rate of both algorithms.
        betas: Adam's betas. The first is also Muon's momentum.
        kernel_decay: Decoupled weight decay of the kernels that Muon updates.
        fused, capturable: As in `torch.optim.Adam`.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float,
        betas: tuple[float, float] = (0.9, 0.99),
        kernel_decay: float = 0.0,
        fused: bool = False,
        capturable: bool = False,
    ) -> None:
        super().__init__(params, lr, betas, foreach=not fused, fused=fused, capturable=capturable)
        self.kernel_decay = kernel_decay

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> Any:
        for group in self.param_groups:
            kernels_by_shape = defaultdict(list)
            for parameter in group["params"]:
                if parameter.grad is not None and parameter.ndim >= 4 and len(parameter) > _MAX_HEAD_CHANNELS:
                    kernels_by_shape[parameter.shape].append(parameter)
            for kernels in kernels_by_shape.values():
                self._update_kernels(kernels, group["lr"], group["betas"][0])
        return super().step(closure)

    def _update_kernels(self, kernels: list[Tensor], lr: float | Tensor, beta: float) -> None:
        """Apply one batched Muon update to kernels of equal shape."""
        gradients = []
        for kernel in kernels:
            if not self.state[kernel]:
                # `Adam.load_state_dict` requires a "step" entry.
                self.state[kernel].update(step=torch.tensor(0.0), momentum=torch.zeros_like(kernel))
            assert kernel.grad is not None
            gradients.append(kernel.grad)
            kernel.grad = None  # Adam skips parameters without a gradient
        momenta = [self.state[kernel]["momentum"] for kernel in kernels]
        torch._foreach_lerp_(momenta, gradients, 1 - beta)
        nesterov_directions = torch.stack(torch._foreach_lerp(gradients, momenta, beta))
        updates = _orthogonalize(nesterov_directions.flatten(2)).float()
        # This scale matches the RMS of the update to Adam's at the same learning rate.
        updates = updates * (lr * _ADAM_UPDATE_RMS * max(updates.shape[1:]) ** 0.5)
        torch._foreach_mul_(kernels, 1 - lr * self.kernel_decay)
        torch._foreach_sub_(kernels, updates.contiguous().view_as(nesterov_directions).unbind())


def _orthogonalize(matrices: Tensor) -> Tensor:
    """Move the singular values of (N, rows, columns) matrices close to 1 by Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalize(matrices.mT).mT
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-9)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = matrices @ matrices.mT
        gram_polynomial = gram.baddbmm(gram, gram, beta=cubic, alpha=quintic)
        matrices = matrices.baddbmm(gram_polynomial, matrices, beta=linear)
    return matrices


def build_optimizer(model: nn.Module, config: Mapping[str, Any]) -> OptimWrapper:
    """Build a new optimizer. On a GPU it is fused and capturable, if it has those options and `config` sets neither.

    Args:
        model: The module whose parameters are optimized.
        config: An `optim_wrapper` section: `optimizer`, and optionally `clip_grad`, `paramwise_cfg` and
            `constructor`. Its `accumulative_counts` is applied by `build_stages`.

    Raises:
        DpobsError: If `config` has an unknown key or an invalid value.
    """
    config = {key: copy.deepcopy(section) for key, section in config.items() if key != "accumulative_counts"}
    for key, section in config.items():
        validate_choice("optim_wrapper key", key, [*_WRAPPER_KEY_TYPES, "accumulative_counts"])
        validate_type(f"optim_wrapper.{key}", section, _WRAPPER_KEY_TYPES[key])
    _validate_optimizer_config(config.get("optimizer", {}))
    constructor = config.get("constructor", _DEFAULT_CONSTRUCTOR)
    validate_choice("optim_wrapper.constructor", constructor, OPTIM_WRAPPER_CONSTRUCTORS.module_dict)
    if constructor == _DEFAULT_CONSTRUCTOR:  # another one defines its own keys
        _validate_paramwise_config(config.get("paramwise_cfg") or {}, model)
    for key in config.get("clip_grad") or ():
        validate_choice("clip_grad key", key, ("type", "max_norm", "norm_type", "clip_value"))
    arguments = config["optimizer"]
    if next(model.parameters()).is_cuda and not arguments.keys() & {"fused", "capturable", "foreach"}:
        options = inspect.signature(OPTIMIZERS.get(arguments["type"])).parameters
        config["optimizer"] = {name: True for name in ("fused", "capturable") if name in options} | dict(arguments)
    try:
        return build_optim_wrapper(model, config)
    except (KeyError, TypeError, ValueError, AssertionError) as error:
        raise DpobsError(f"optim_wrapper: {error}") from None


def _validate_optimizer_config(config: Mapping[str, Any]) -> None:
    type_name = validate_choice("optimizer", config.get("type", ""), OPTIMIZERS.module_dict)
    if reason := _UNSUPPORTED_OPTIMIZERS.get(type_name):
        raise DpobsError(f"the optimizer {type_name} is not supported, because it {reason}; use another, such as AdamW")
    validate_argument_names(OPTIMIZERS.get(type_name), config.keys() - {"type"})


def _validate_paramwise_config(config: Mapping[str, Any], model: nn.Module) -> None:
    for key in config:
        validate_choice("paramwise_cfg key", key, _PARAMWISE_KEYS)
    parameter_names = [name for name, _ in model.named_parameters()]
    for substring, multipliers in config.get("custom_keys", {}).items():
        if not any(substring in name for name in parameter_names):
            name_components = {component for name in parameter_names for component in name.split(".")}
            raise create_unknown_name_error("module name in custom_keys", substring, name_components)
        for key in multipliers:
            validate_choice("custom_keys multiplier", key, ("lr_mult", "decay_mult"))
