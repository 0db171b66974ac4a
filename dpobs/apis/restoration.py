"""Restore captures from files to files. For arrays and tensors, use `dpobs.load`."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import dpobs
from dpobs.errors import DpobsError
from dpobs.inference.controls import select_model, validate_controls
from dpobs.inference.directory import DirectoryRestorer, RestoreSummary
from dpobs.inference.restorer import Result
from dpobs.io.atomic import compute_sha256
from dpobs.io.capture import read_capture
from dpobs.io.images import check_writable
from dpobs.utils import dist
from dpobs.zoo import find_weights

_logger = logging.getLogger("dpobs")


def restore_capture(
    left: str | Path,
    right: str | Path | None = None,
    image: str | Path | None = None,
    *,
    output_path: str | Path,
    mask_path: str | Path | None = None,
    preview_path: str | Path | None = None,
    hole: str | Path | None = None,
    model: str | Path | None = None,
    scale: float | None = None,
    strength: float = 1.0,
    protect: str | Path | None = None,
    quality: str = "default",
    device: str | None = None,
    precision: str = "fast",
    **decode_options: Any,
) -> Result:
    """Restore one capture and write the result. Output paths are validated before the model is loaded.

    Args:
        left: The left view, a raw file, a two-page TIFF, or the input of a single-image model.
        right: The right view.
        image: A color image of the same capture, restored instead of the mean of the views.
        output_path: Receives the restored image, in the format of its suffix.
        mask_path: Receives the predicted mask as 8-bit grayscale.
        preview_path: Receives an 8-bit copy for display.
        hole: For an inpainting model, a mask that is bright or erased where the image is to be inpainted.
        model: A zoo model name, a weights file or a checkpoint. None selects the zoo model for `quality`.
        scale: The factor by which the frame is resized for the model. None selects it automatically.
        strength: Scales the correction, from 0 to 1.
        protect: A mask with the size of the result: bright or erased where no pixel may change.
        quality: "best" averages four flipped passes, and selects `unveil_large` if the zoo has it.
        device: A torch device. None selects the GPU if one is available.
        precision: "fast" or "exact", as in `dpobs.load`.
        **decode_options: `camera`, `transfer`, `black_level`, `white_level`, `axis`, `swap` and `metadata`, as in
            `read_capture`.

    Returns:
        The restored image and the mask.

    Raises:
        DpobsError: If an input is invalid, an output would overwrite an input or another output, or an output format
            cannot store the result.
    """
    validate_controls(strength, quality)
    model = select_model(model, quality)
    _validate_output_paths(
        [Path(path) for path in (output_path, mask_path, preview_path) if path],
        [Path(path) for path in (left, right, image, hole, protect, model) if path],
    )
    capture = read_capture(left, right, image, **decode_options)
    channel_count = capture.source.pixels.shape[2]
    check_writable(Path(output_path), capture.image_encoding.dtype, channel_count, capture.source.white_level)
    if mask_path:
        check_writable(Path(mask_path), np.dtype(np.uint8), 1)
    if preview_path:
        check_writable(Path(preview_path), np.dtype(np.uint8), min(channel_count, 3))

    _logger.info("restoring with %s", model)
    restorer = dpobs.load(model, device=device, precision=precision)
    result = restorer.restore(capture, scale, hole, strength=strength, protect=protect, quality=quality)
    if mask_path:
        result.save_mask(mask_path)
    if preview_path:
        result.save_preview(preview_path)
    result.save(output_path)
    return result


def restore_directory(
    input_directory: str | Path,
    output_directory: str | Path,
    *,
    mask_directory: str | Path | None = None,
    model: str | Path | None = None,
    scale: float | None = None,
    strength: float = 1.0,
    protect: str | Path | None = None,
    quality: str = "default",
    device: str | None = None,
    precision: str = "fast",
    on_progress: Callable[[int, int], None] = lambda done, total: None,
    **decode_options: Any,
) -> RestoreSummary:
    """Restore every capture under a directory, skipping those whose outputs are up to date.

    Under torchrun the captures are sharded by rank, and every rank returns the complete summary.

    Args:
        input_directory: Searched recursively for captures.
        output_directory: Receives NAME.png for each capture, or NAME.tif for floating-point input.
        mask_directory: Receives NAME_mask.png for each capture.
        model: A zoo model name, a weights file or a checkpoint. None selects the zoo model for `quality`.
        scale: The factor by which each frame is resized for the model. None selects it automatically.
        strength: As in `restore_capture`.
        protect: Likewise. The one mask applies to every capture.
        quality: Likewise.
        device: A torch device. None selects the GPU if one is available.
        precision: "fast" or "exact", as in `dpobs.load`.
        on_progress: Called with (completed count, total count) after each capture.
        **decode_options: As in `restore_capture`.

    Returns:
        The names of the `restored` and `skipped` captures, and a message for each of the `failures`.

    Raises:
        DpobsError: If the model cannot be loaded, `input_directory` has no captures, or `output_directory` is a file.
    """
    validate_controls(strength, quality)
    model = select_model(model, quality)
    dist.init_distributed(device)
    restorer = dpobs.load(model, device=device, precision=precision)
    model_fingerprint = [compute_sha256(find_weights(model)), precision]
    directory_restorer = DirectoryRestorer(
        restorer,
        model_fingerprint,
        Path(output_directory),
        Path(mask_directory) if mask_directory else None,
        scale,
        decode_options,
        strength=strength,
        protect=Path(protect) if protect else None,
        quality=quality,
    )
    return directory_restorer(Path(input_directory), on_progress)


def _validate_output_paths(output_paths: Sequence[Path], input_paths: Sequence[Path]) -> None:
    for index, path in enumerate(output_paths):
        if any(_is_same_file(path, other) for other in (*input_paths, *output_paths[:index])):
            raise DpobsError(f"{path}: would overwrite an input or another output; choose a different path")


def _is_same_file(first: Path, second: Path) -> bool:
    if first.exists() and second.exists():
        return first.samefile(second)
    return first.resolve() == second.resolve()
