"""A safe reader for checkpoints from before PyTorch 1.6, which `torch.load` reads only with unrestricted pickle."""

import pickle
from collections import OrderedDict
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import torch
from torch import Tensor

_STORAGE_DTYPES = {
    "BFloat16Storage": torch.bfloat16,
    "BoolStorage": torch.bool,
    "ByteStorage": torch.uint8,
    "CharStorage": torch.int8,
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "IntStorage": torch.int32,
    "LongStorage": torch.int64,
    "ShortStorage": torch.int16,
}
_HEADER_PICKLE_COUNT = 3  # the magic number, the protocol version and the system information


class IgnoredObject:
    """Replaces a class or function that a pickle names. It discards its arguments, its state and its items."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        pass

    __call__ = __setstate__ = __setitem__ = append = extend = __init__


class _StorageReference(NamedTuple):
    key: str
    offset: int


class _TensorPlaceholder(NamedTuple):
    """A tensor whose storage follows later in the file."""

    storage_key: str
    offset: int
    size: tuple[int, ...]
    stride: tuple[int, ...]


class _RestrictedUnpickler(pickle.Unpickler):
    """Builds only plain data and tensor placeholders, and replaces any other object with an `IgnoredObject`.

    Args:
        file: The checkpoint, positioned at the start of a pickle.
        storage_dtypes: Receives the dtype of each storage key that the pickle references.
    """

    def __init__(self, file: BinaryIO, storage_dtypes: dict[str, torch.dtype]) -> None:
        super().__init__(file, encoding="latin1")  # Python 2 pickled the data of NumPy objects as str
        self.storage_dtypes = storage_dtypes

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch", _ if name in _STORAGE_DTYPES:
                return _STORAGE_DTYPES[name]
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                # A new function per lookup: a pickle can set attributes on the objects that it receives.
                return lambda storage, offset, size, stride, *_: _TensorPlaceholder(
                    storage.key, storage.offset + offset, size, stride
                )
            case "torch._utils", "_rebuild_parameter":
                return lambda placeholder, *_: placeholder
        return type(IgnoredObject.__name__, (IgnoredObject,), {})

    def persistent_load(self, persistent_id: Any) -> Any:
        if persistent_id[0] == "module":  # an `nn.Module` subclass, followed by its source code
            return persistent_id[1]
        _, dtype, key, _, _, view_metadata = persistent_id
        self.storage_dtypes[key] = dtype
        return _StorageReference(key, view_metadata[1] if view_metadata else 0)


def read_legacy_checkpoint(path: Path) -> Any:
    """Read a checkpoint in PyTorch's legacy (non-zip) format without executing code.

    The file consists of the header pickles, the pickled object, the pickled list of storage keys, and then the
    element count and the raw data of each storage.

    Returns:
        The saved object, with CPU tensors. Tensors are restored only at the top level and in nested dicts.
        An object other than a tensor or plain data becomes an `IgnoredObject`.

    Raises:
        Exception: A malformed file can raise any exception.
    """
    storage_dtypes: dict[str, torch.dtype] = {}
    storages: dict[str, Tensor] = {}
    with path.open("rb") as file:
        for _ in range(_HEADER_PICKLE_COUNT):
            _RestrictedUnpickler(file, storage_dtypes).load()
        content = _RestrictedUnpickler(file, storage_dtypes).load()
        storage_keys = _RestrictedUnpickler(file, storage_dtypes).load()
        for key in storage_keys:
            element_count = int.from_bytes(file.read(8), "little")
            dtype = storage_dtypes[key]
            storages[key] = torch.from_numpy(np.fromfile(file, f"<i{dtype.itemsize}", element_count)).view(dtype)
    return _resolve_placeholders(content, storages)


def _resolve_placeholders(value: Any, storages: dict[str, Tensor]) -> Any:
    if isinstance(value, _TensorPlaceholder):
        return storages[value.storage_key].as_strided(value.size, value.stride, value.offset)
    if isinstance(value, dict):
        return {key: _resolve_placeholders(item, storages) for key, item in value.items()}
    return value
