"""Publishing of a training checkpoint as a compact weights file with an index entry."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from torch import Tensor

from dpobs.errors import DpobsError
from dpobs.io.atomic import compute_sha256, write_json
from dpobs.io.weights import read_weights_with_final_recipe, write_weights
from dpobs.zoo.index import FORMAT_VERSION, INDEX_FILENAME, MODEL_NAME_PATTERN, IndexEntry, parse_index

# The recipe keys that are copied to the `training` field of an index entry.
_INDEXED_RECIPE_KEYS = ("data", "step", "chosen_step", "seconds", "hardware", "imported_from")


def publish_weights(
    checkpoint: Path, output: Path, config: str | None = None, note: str = "", half: bool = True
) -> IndexEntry:
    """Write a checkpoint without its resume state, and add it to the `index.json` in the output directory.

    Args:
        checkpoint: A checkpoint or weights file.
        output: The path NAME.safetensors to write. NAME becomes the model's name.
        config: The config name to record in the entry. Defaults to NAME.
        note: A one-line description for the entry.
        half: Whether to store the weight matrices and convolution kernels in float16.

    Returns:
        The new index entry.

    Raises:
        DpobsError: If `output` has an invalid name or exists, a tensor is not finite, or the existing index is invalid.
    """
    if output.suffix != ".safetensors" or not MODEL_NAME_PATTERN.fullmatch(output.stem):
        raise DpobsError(f"{output}: invalid filename; use NAME.safetensors, with letters, digits, _ and - in NAME")
    weights = read_weights_with_final_recipe(checkpoint)
    for key, tensor in weights.tensors.items():
        if not tensor.isfinite().all():
            raise DpobsError(f"{checkpoint}: {key} contains NaN or infinite values")
    tensors = {key: _convert_to_half(tensor) if half else tensor for key, tensor in weights.tensors.items()}

    output.parent.mkdir(parents=True, exist_ok=True)
    index_path = output.with_name(INDEX_FILENAME)
    with FileLock(output.with_name(f".{INDEX_FILENAME}.lock")):
        if output.exists():
            raise DpobsError(f"{output}: already exists; choose another name, or delete it")
        index: dict[str, Any] = {"format_version": FORMAT_VERSION, "models": {}}
        if index_path.exists():
            index = parse_index(index_path.read_bytes(), index_path)
        write_weights(output, replace(weights, tensors=tensors, resume={}, resume_tensors={}))
        entry = {
            "config": config or output.stem,
            "type": weights.model["type"],
            "note": note,
            "bytes": output.stat().st_size,
            "sha256": compute_sha256(output),
            "training": {key: weights.recipe[key] for key in _INDEXED_RECIPE_KEYS if key in weights.recipe},
            "validation": weights.metrics.get("val", {}).get("metrics", {}),
        }
        index["models"][output.stem] = entry
        write_json(index_path, index)
    return entry


def _convert_to_half(tensor: Tensor) -> Tensor:
    """Return a float32 matrix or kernel as float16 unless it overflows, and any other tensor unchanged."""
    # Biases and normalization parameters are small, and a running variance may lie outside the float16 range.
    if tensor.dtype != torch.float32 or tensor.ndim <= 1:
        return tensor
    half_tensor = tensor.half()
    return half_tensor if half_tensor.isfinite().all() else tensor
