"""The public API for restoring a capture."""

import logging
import os
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, overload

import numpy as np
import torch
from torch import Tensor

from dpobs.errors import DpobsError
from dpobs.inference.batches import is_batch, split_batch
from dpobs.inference.composition import compose_image
from dpobs.inference.controls import validate_controls
from dpobs.inference.correction import Correction
from dpobs.inference.predictor import Predictor
from dpobs.inference.prefetch import prefetch
from dpobs.inference.report import describe_outcome
from dpobs.inference.view_order import ViewOrder, ViewOrderChecker
from dpobs.io.capture import Capture, read_capture
from dpobs.io.encoding import Encoding, to_uint8
from dpobs.io.exposure import Exposure
from dpobs.io.images import DecodedImage, write_image
from dpobs.io.views import View
from dpobs.utils.image_ops import compute_working_size
from dpobs.zoo import DEFAULT_MODEL

_MAX_GPU_PIXELS = 13_000_000  # at about 150 bytes each
_MIN_GPU_SCALE = 1 / 16  # CUDA's antialiasing filter has a limited width

_logger = logging.getLogger("dpobs")


@dataclass(frozen=True)
class Result:
    """A restored image with the size, channels, bit depth, orientation and tone curve of the input.

    The `save` methods write atomically, in the format given by the suffix of `path`. They raise `DpobsError` if that
    format cannot store the image or the file cannot be written.

    Attributes:
        image: An (H, W) or (H, W, C) array. For a tensor input, a tensor with its shape, dtype and device.
        mask: (H, W) float32 in [0, 1]: the obstruction's opacity or, for the papers' models, the probability that a
            pixel is obstructed. None if the model predicts no mask.
        decoded: `image` as (H, W, C) pixels with the input's metadata.
        encoding: The levels and tone curve of `image`.
        exposure: The normalization with which the model saw `image`.
        changed_fraction: The fraction of pixels that changed by at least half an 8-bit level, from 0 to 1.
        found_obstruction: False if the model changes next to no pixel visibly, whatever `strength` and `protect`.
        view_order: Whether the other view order finds an obstruction, and whether it was used.
        summary: The three attributes above as one line for the user.
    """

    image: np.ndarray | Tensor
    mask: np.ndarray | Tensor | None
    decoded: DecodedImage
    encoding: Encoding
    exposure: Exposure
    changed_fraction: float
    found_obstruction: bool
    view_order: ViewOrder
    summary: str

    @property
    def needs_preview(self) -> bool:
        """Whether `image` is linear, dark or too bright, so that only `save_preview` displays it well."""
        return self.exposure.needs_preview(self.encoding)

    @property
    def decoded_mask(self) -> DecodedImage:
        """`mask` as an 8-bit grayscale image. Raises `DpobsError` if there is no mask."""
        if self.mask is None:
            raise DpobsError("this model predicts no mask")
        return DecodedImage(to_uint8(torch.as_tensor(self.mask)[None]))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the restored image."""
        write_image(Path(path), self.decoded)

    def save_mask(self, path: str | os.PathLike[str]) -> None:
        """Write the mask as 8-bit grayscale."""
        write_image(Path(path), self.decoded_mask)

    def save_preview(self, path: str | os.PathLike[str]) -> None:
        """Write an 8-bit copy for display, without alpha. A linear or dark image is also brightened."""
        profile = None if self.needs_preview else self.decoded.icc_profile  # it does not describe the new tone curve
        pixels = self.to_preview(self.decoded.pixels)
        write_image(Path(path), replace(self.decoded, pixels=pixels, icc_profile=profile, white_level=None))

    def to_preview(self, pixels: np.ndarray) -> np.ndarray:
        """Convert (H, W, C) `pixels` with the encoding of `image` to uint8 for display, without alpha."""
        values = replace(self.encoding, half_height=False).decode(pixels[..., :3])
        return to_uint8(self.exposure.to_preview(values, self.encoding))


@dataclass(frozen=True)
class BatchResult:
    """The restored images of (N, C, H, W) inputs.

    Attributes:
        image: (N, C, H, W), with the dtype and the device of the input.
        mask: (N, H, W) float32 on that device, or None. See `Result.mask`.
        results: The `Result` of every capture.
    """

    image: Tensor
    mask: Tensor | None
    results: tuple[Result, ...]


class Restorer:
    """Removes obstructions from captures with a trained model. Create one with `dpobs.load`.

    Example:
        >>> restorer = dpobs.load()
        >>> restorer("left.png", "right.png").save("restored.png")
    """

    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor
        self._check_view_order = ViewOrderChecker(predictor)

    @overload
    def __call__(
        self, left: Tensor, right: View | None = None, image: View | None = None, **options: Any
    ) -> Result | BatchResult: ...

    @overload
    def __call__(
        self,
        left: str | os.PathLike[str] | np.ndarray,
        right: View | None = None,
        image: View | None = None,
        **options: Any,
    ) -> Result: ...

    def __call__(
        self,
        left: View,
        right: View | None = None,
        image: View | None = None,
        *,
        hole: View | None = None,
        scale: float | None = None,
        strength: float = 1.0,
        protect: View | None = None,
        quality: str = "default",
        **decode_options: Any,
    ) -> Result | BatchResult:
        """Restore the color `image` of a capture, or else the mean of its views.

        Every input is a path, an (H, W[, C]) array or a ([C,] H, W) tensor, in RGB order. If `left` is an
        (N, C, H, W) tensor, so are `right` and `image`, and `hole` and `protect` are such batches, (N, H, W)
        tensors or one mask for all captures. Each capture of a batch gives the same result as on its own.

        Args:
            left: The left view. Without `right`, a raw file, a two-page TIFF or the input of a single-image model.
            right: The right view.
            image: A color image of the same capture, at any resolution. The views are registered to it.
            hole: For a model that inpaints a given mask: bright or erased where the image is to be inpainted.
            scale: The factor by which the frame is resized for the model, in (0, 4]. None follows the weights and,
                for Unveil, the blur of the obstruction.
            strength: Scales the correction, from 0 to 1.
            protect: A mask with the size of the result: bright or erased where no pixel may change.
            quality: "best" averages four flipped passes of the model.
            **decode_options: `camera`, `transfer`, `black_level`, `white_level`, `axis`, `swap` and `metadata`; see
                `read_capture`.

        Raises:
            DpobsError: If an input or an option is invalid, or the model cannot use these inputs.
        """
        restore = partial(self.restore, scale=scale, strength=strength, quality=quality)
        results = []
        for inputs in split_batch({"left": left, "right": right, "image": image}, {"hole": hole, "protect": protect}):
            with inputs.name_errors():
                capture = read_capture(*inputs.views, **decode_options)
                results.append(_match_input_type(restore(capture, **inputs.masks), *inputs.views))
        return _stack_results(results) if is_batch(left) else results[0]

    def stream(
        self,
        captures: Iterable[View | Sequence[View]],
        *,
        hole: View | None = None,
        scale: float | None = None,
        strength: float = 1.0,
        protect: View | None = None,
        quality: str = "default",
        **decode_options: Any,
    ) -> Generator[Result]:
        """Restore a feed of any length in bounded memory. A recurrent model carries its state from frame to frame.

        A background thread takes the next capture from `captures` and decodes it while the model runs. A capture is
        copied before the next one is requested, so the feed may reuse its buffers. The keyword arguments are those of
        `__call__`, and apply to every capture.

        Args:
            captures: For every capture, the positional arguments of `__call__` as a tuple such as `(left, right)`, or
                stacked along a first axis, or its single file or image.

        Raises:
            DpobsError: As `__call__` does. Like an exception of `captures`, it follows the results of all earlier
                captures, and ends the stream.

        Example:
            >>> for index, result in enumerate(restorer.stream(zip(left_paths, right_paths))):
            ...     result.save(f"{index}.png")
        """
        if isinstance(captures, str) or not isinstance(captures, Iterable):
            raise DpobsError(f"captures is a {type(captures).__name__}; pass an iterable of (left, right) tuples")
        # A copy of the model holds this stream's state, so that other calls and streams cannot advance it.
        restorer = Restorer(self.predictor.copy())
        decoded_captures = prefetch(_read_stream_item(item, decode_options) for item in captures)
        with restorer.predictor.model.clip(), closing(decoded_captures):
            for capture, views in decoded_captures:
                result = restorer.restore(capture, scale, hole, strength=strength, protect=protect, quality=quality)
                yield _match_input_type(result, *views)

    def clip(self, frames: Iterable[View | Sequence[View]], **options: Any) -> list[Result]:
        """Return all results of `stream(frames, **options)`."""
        return list(self.stream(frames, **options))

    @torch.no_grad()
    def restore(
        self,
        capture: Capture,
        scale: float | None = None,
        hole: View | None = None,
        *,
        strength: float = 1.0,
        protect: View | None = None,
        quality: str = "default",
    ) -> Result:
        """Like `__call__`, for a `capture` that is already read. The result always holds arrays."""
        validate_controls(strength, quality)
        self._validate_inputs(capture, has_hole=hole is not None)
        is_protected = None if protect is None else capture.read_hole(protect)[0] > 0
        capture = capture.to_device(self._select_device(capture, scale))
        self._log_inputs(capture, scale)
        view_order, correction = self._predict_correction(capture, scale, hole, use_flips=quality == "best")
        model_gamma = self.predictor.working.gamma
        decoded, changes, predicted_changes = compose_image(capture, correction, model_gamma, strength, is_protected)
        mask = None
        if correction.has_mask:
            mask = capture.from_canonical(correction.compute_mask()[0, ..., None].cpu().numpy())[..., 0]
        pixels = decoded.pixels[..., 0] if decoded.pixels.shape[2] == 1 else decoded.pixels
        summary = describe_outcome(predicted_changes, view_order, capture.is_swapped)
        if changes is not predicted_changes:
            summary += f"; strength and protect reduce the changed pixels to {changes.changed_fraction:.1%}"
        log_level = logging.WARNING if view_order is ViewOrder.SUSPECT else logging.INFO
        _logger.log(log_level, "%s: %s", capture.view_names, summary)
        return Result(
            image=pixels,
            mask=mask,
            decoded=decoded,
            encoding=capture.image_encoding,
            exposure=capture.image_exposure,
            changed_fraction=changes.changed_fraction,
            found_obstruction=predicted_changes.is_visible,
            view_order=view_order,
            summary=summary,
        )

    def _predict_correction(
        self, capture: Capture, scale: float | None, hole: View | None, use_flips: bool
    ) -> tuple[ViewOrder, Correction]:
        """Predict the correction of `capture.image`, in the view order that the check selects."""
        sample = {"left": capture.left, "right": capture.right}
        if capture.color_image is not None:
            sample["image"] = capture.color_image
        exposures = {"left": capture.view_exposure, "right": capture.view_exposure, "image": capture.image_exposure}
        if hole is not None:
            sample["mask"] = capture.read_hole(hole).to(capture.left.device)
        predict = partial(
            self.predictor.predict_correction,
            scale=scale,
            exposures=exposures,
            prefer_opacity=True,
            use_flips=use_flips,
        )
        correction = predict(sample)
        if not correction.has_residual:
            raise DpobsError(
                f"this model only detects the obstruction; use a restoration model, such as {DEFAULT_MODEL}"
            )
        view_order, correction = self._check_view_order(
            correction, sample, scale, exposures, may_swap=not capture.has_known_order
        )
        if use_flips and view_order is ViewOrder.SWAPPED:  # the check runs without flips
            correction = predict(sample | {"left": capture.right, "right": capture.left})
        return view_order, correction

    def _select_device(self, capture: Capture, scale: float | None) -> torch.device:
        """Return the device for the work at full resolution: the model's GPU, unless the capture is too large."""
        pixel_count = max(capture.left.shape[1:].numel(), capture.image_shape[1:].numel())
        is_moderate = pixel_count <= _MAX_GPU_PIXELS and (scale is None or _MIN_GPU_SCALE <= scale <= 1)
        return self.predictor.device if self.predictor.device.type == "cuda" and is_moderate else torch.device("cpu")

    def _validate_inputs(self, capture: Capture, has_hole: bool) -> None:
        model_inputs = self.predictor.model.inputs
        if capture.color_image is not None and not self.predictor.reads_image:
            raise DpobsError(f"this model restores only the views; for a color image use {DEFAULT_MODEL}")
        if "mask" in model_inputs and not has_hole:
            raise DpobsError(f"this model only inpaints a given mask; pass a hole, or use {DEFAULT_MODEL}")
        if "mask" not in model_inputs and has_hole:
            raise DpobsError("this model detects the obstruction itself; do not pass a hole")
        if "left" in model_inputs:
            capture.require_two_views()

    def _log_inputs(self, capture: Capture, scale: float | None) -> None:
        height, width = compute_working_size(capture.left.shape[1:], self.predictor.working.frame_width, scale)
        _logger.info("views read as %s; the model works at %d×%d", capture.describe_views(), width, height)
        if capture.color_image is not None:
            _logger.info("image read as %s", capture.describe_image())


def _read_stream_item(item: View | Sequence[View], decode_options: dict[str, Any]) -> tuple[Capture, Sequence[View]]:
    views: Sequence[View]
    if isinstance(item, np.ndarray | Tensor):
        is_stack_of_views = item.ndim == 4 or (item.ndim == 3 and len(item) == 2)  # no image has two channels
        views = list(item) if is_stack_of_views else [item]
    else:
        views = [item] if isinstance(item, str | os.PathLike) else item
    if not isinstance(views, Sequence) or not 1 <= len(views) <= 3:
        raise DpobsError(
            f"a capture of the stream is an invalid {type(item).__name__}; "
            "expected (left, right) or (left, right, image)"
        )
    return read_capture(*views, **decode_options), views


def _stack_results(results: Sequence[Result]) -> BatchResult:
    images = torch.stack([torch.as_tensor(result.image) for result in results])
    masks = None if results[0].mask is None else torch.stack([torch.as_tensor(result.mask) for result in results])
    return BatchResult(images, masks, tuple(results))


def _match_input_type(result: Result, left: View, right: View | None = None, image: View | None = None) -> Result:
    """Give `result.image` the container type and the number of dimensions of the input that was restored."""
    source = left if image is None else image
    if isinstance(source, Tensor):
        image = torch.from_numpy(result.decoded.pixels).permute(2, 0, 1).to(source)
        mask = None if result.mask is None else torch.as_tensor(result.mask, device=source.device)
        return replace(result, image=image if source.ndim == 3 else image[0], mask=mask)
    if isinstance(source, np.ndarray) and source.ndim == 3:
        return replace(result, image=result.decoded.pixels)
    return result
