"""Device selection, and the "fast" and "exact" precision modes of training and inference."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from dpobs.errors import DpobsError

PRECISIONS = ("fast", "exact")

# The objects that have an `fp32_precision`. An operation's value "none" inherits that of its group.
_backends: Any = torch.backends
_GROUP_SETTINGS = (_backends, _backends.cudnn)
_CUDNN_SETTINGS = (_backends.cudnn.conv, _backends.cudnn.rnn)
_OTHER_SETTINGS = (_backends.cuda.matmul, _backends.mkldnn.conv, _backends.mkldnn.rnn, _backends.mkldnn.matmul)

_settings_lock = threading.Lock()
_active_precisions: list[str] = []
_caller_settings = ExitStack()


def resolve_device(name: str | None = None) -> torch.device:
    """Return the device `name`. None selects the GPU if there is one, otherwise the CPU.

    Raises:
        DpobsError: If the device is unknown or unavailable.
    """
    try:
        return torch.empty(0, device=name or ("cuda" if torch.cuda.is_available() else "cpu")).device
    except RuntimeError, AssertionError, ImportError:
        raise DpobsError(f"device '{name}' is not available; use cpu, or cuda on a machine with a GPU") from None


def has_bfloat16(device: torch.device) -> bool:
    """Return whether `device` supports bfloat16 natively. Emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and (torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())


def describe_hardware(device: torch.device, precision: str) -> str:
    """Return the device and the number format, such as "NVIDIA H200 in mixed bfloat16"."""
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else f"{torch.get_num_threads()} CPU thread(s)"
    number_format = "mixed bfloat16" if uses_bfloat16(precision, device) else "float32"
    return f"{name} in {number_format}"


@contextmanager
def tf32_context(precision: str) -> Iterator[None]:
    """Compute float32 operations in full precision, but let cuDNN round to TF32 if `precision` is "fast".

    The caller's precision settings have no effect inside the context. They are global, so they are restored when the
    last context of any thread exits.
    """
    with _settings_lock:
        if not _active_precisions:
            _caller_settings.enter_context(_preserve_settings())
        _active_precisions.append(precision)
        _apply_settings(precision)
    try:
        yield
    finally:
        with _settings_lock:
            last_index = max(index for index, active in enumerate(_active_precisions) if active == precision)
            del _active_precisions[last_index]
            if _active_precisions:
                _apply_settings(_active_precisions[-1])
            else:
                _caller_settings.close()


@contextmanager
def cudnn_training_context(allow_tf32: bool) -> Iterator[None]:
    """Let cuDNN search for the fastest convolution algorithms, which pays off for the fixed shapes of training."""
    previous = torch.backends.cudnn.benchmark
    torch.backends.cudnn.benchmark = True
    try:
        with tf32_context("fast" if allow_tf32 else "exact"):
            yield
    finally:
        torch.backends.cudnn.benchmark = previous


@contextmanager
def autocast_context(precision: str, device: torch.device) -> Iterator[None]:
    """Apply `tf32_context`, and autocast to bfloat16 if `precision` is "fast" and `device` supports it."""
    enabled = uses_bfloat16(precision, device)
    with tf32_context(precision), torch.autocast(device.type, torch.bfloat16, enabled=enabled):
        yield


def uses_bfloat16(precision: str, device: torch.device) -> bool:
    """Return whether networks run in mixed bfloat16 at `precision` on `device`."""
    return precision == "fast" and has_bfloat16(device)


def _apply_settings(precision: str) -> None:
    # `torch.export` and Inductor read the legacy flags, whose getters raise if they disagree with `fp32_precision`.
    torch.set_float32_matmul_precision("highest")
    _backends.cudnn.allow_tf32 = precision == "fast"
    for setting in _GROUP_SETTINGS:
        setting.fp32_precision = "none"
    for setting in _CUDNN_SETTINGS:
        setting.fp32_precision = "tf32" if precision == "fast" else "ieee"
    for setting in _OTHER_SETTINGS:
        setting.fp32_precision = "ieee"


@contextmanager
def _preserve_settings() -> Iterator[None]:
    """Restore all precision settings on exit, including which of them inherit. Entering changes them."""
    with ExitStack() as restore:
        # The initial value of cuDNN's operations, "inherit, or else TF32", has no public name. Older torch lacks it.
        if hasattr(_backends, "_get_fp32_precision_state"):
            restore.callback(_backends._set_fp32_precision_state, _backends._get_fp32_precision_state())
        # A getter resolves inheritance, so the groups are cleared before their operations are read.
        for setting in (*_GROUP_SETTINGS, *_CUDNN_SETTINGS, *_OTHER_SETTINGS):
            restore.callback(setattr, setting, "fp32_precision", setting.fp32_precision)
            setting.fp32_precision = "none" if setting in _GROUP_SETTINGS else "ieee"
        # The legacy setters overwrite `fp32_precision`, so they are registered last, and run first.
        restore.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        try:
            allow_tf32 = _backends.cudnn.allow_tf32
        except RuntimeError:  # the flag disagrees with "ieee"
            allow_tf32 = True
        restore.callback(setattr, _backends.cudnn, "allow_tf32", allow_tf32)
        yield
