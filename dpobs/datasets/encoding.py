"""The one encoding of a dataset, which its inputs and targets share."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from torch import Tensor

from dpobs.datasets.scene_record import cache_by_file
from dpobs.errors import DpobsError
from dpobs.io.canon import RAW_SUFFIXES
from dpobs.io.capture import Capture, read_capture, read_display_image
from dpobs.io.encoding import Encoding, detect_encoding
from dpobs.io.images import DecodedImage
from dpobs.io.masks import read_mask
from dpobs.io.pairing import CaptureFiles, contains_two_views
from dpobs.io.views import drop_redundant_channels, load_view
from dpobs.structures import Sample, is_mask
from dpobs.utils.progress import show_progress_bar

_UINT8_SUFFIXES = (".jpg", ".jpeg", ".webp", ".bmp")
_PROBED_CAPTURE_COUNT = 8
_HOT_PIXEL_FRACTION = 1e-4
_MIN_HOT_PIXEL_COUNT = 8
_WHITE_10_BIT, _WHITE_12_BIT, _WHITE_14_BIT, _WHITE_16_BIT = (2**bits - 1 for bits in (10, 12, 14, 16))


class _ImageStatistics(NamedTuple):
    """What one image contributes to the encoding of its dataset.

    Attributes:
        peak: The largest value apart from hot pixels, in a 16-bit file whose header has no white level; otherwise 0.
        is_raw: Whether its shape and range are those of a phone's raw frame.
    """

    dtype: np.dtype
    shape: tuple[int, ...]
    peak: int = 0
    is_raw: bool = False


@dataclass(frozen=True)
class DatasetEncoding:
    """Reads the images of a dataset.

    Attributes:
        stated: `data.encoding`: the `camera`, `transfer`, `black_level` and `white_level` of `read_capture`.
        is_raw_by_shape: Whether the 16-bit files of an (H, W, C) shape are a phone's raw frames.
        peak: The largest value of the other 16-bit files whose header has no white level, or 0 if it is not needed.
    """

    stated: Mapping[str, Any]
    is_raw_by_shape: Mapping[tuple[int, ...], bool] = field(default_factory=dict)
    peak: int = 0

    @classmethod
    def decide(cls, stated: Mapping[str, Any], captures: Sequence[CaptureFiles]) -> Self:
        """Infer what `stated` leaves open from `captures`, which must include every split."""
        if "camera" in stated:
            return cls(stated)
        probed_paths = _list_deep_files(captures[:: max(1, len(captures) // _PROBED_CAPTURE_COUNT)])
        probes = [statistics for statistics in map(_try_measure_file, probed_paths) if statistics and statistics.peak]
        votes = Counter((statistics.shape, statistics.is_raw) for statistics in probes)
        encoding = cls(stated, {shape: votes[shape, True] > votes[shape, False] for shape, _ in votes})
        if "white_level" in stated or all(map(encoding._is_raw, probes)):
            return encoding

        paths = _list_deep_files(captures)
        peak = 0
        with show_progress_bar("measuring the bit depth") as on_progress:
            for completed_count, statistics in enumerate(map(_try_measure_file, paths), 1):
                if statistics and not encoding._is_raw(statistics):
                    peak = max(peak, statistics.peak)
                if peak > _WHITE_14_BIT:
                    break
                on_progress(completed_count, len(paths))
        return replace(encoding, peak=peak)

    @property
    def white_level(self) -> int:
        """The white level that `peak` implies. A dark 16-bit dataset can fit in 14 bits, so those must saturate."""
        if self.peak == _WHITE_14_BIT:
            return _WHITE_14_BIT
        return next((white for white in (_WHITE_10_BIT, _WHITE_12_BIT) if 0 < self.peak <= white), _WHITE_16_BIT)

    @property
    def notes(self) -> list[str]:
        """A message for the log if the white level is an inference."""
        if not 0 < self.peak <= _WHITE_14_BIT:
            return []
        return [
            f"the dataset's 16-bit values reach only {self.peak}, and are read with white at {self.white_level}; "
            "if that is wrong, set data.encoding.white_level"
        ]

    def get_encoding(self, image: DecodedImage) -> Encoding:
        """Return the encoding of one image of the dataset."""
        options = self._get_decode_options(_measure_image(image))
        pixels = drop_redundant_channels(image.pixels)
        encoding = detect_encoding(pixels, image.white_level, options.get("camera"), image.icc_profile)
        return encoding.apply_overrides(options.get("transfer"), options.get("black_level"), options.get("white_level"))

    def read_capture(self, files: Mapping[str, Path], **geometry_options: Any) -> Capture:
        """Read the inputs among `files`, which is keyed by role. `geometry_options` are `axis` and `swap`."""
        left_path = files["left"]
        options = self.stated
        if (self.stated or self.is_raw_by_shape) and left_path.suffix.lower() not in RAW_SUFFIXES:
            options = self._get_decode_options(_measure_file(left_path))
        if "right" not in files and not contains_two_views(left_path):
            geometry_options["axis"] = "x"  # a single image has no disparity
        return read_capture(left_path, files.get("right"), files.get("image"), **options, **geometry_options)

    def read_photo(self, path: Path) -> Tensor:
        """Read an upright (C, H, W) image in the tone curve of samples."""
        if not self.stated and not self.is_raw_by_shape:
            return read_display_image(path)
        _, image = load_view(path, "the image")
        return _decode_for_display(image, self.get_encoding(image))

    def read_targets(self, files: Mapping[str, Path], capture: Capture) -> Sample:
        """Read the ground truths and masks among `files` as canonical (C, H, W) tensors in the tone curve of samples.

        A ground truth has the encoding of its input, unless their dtypes differ. "clean" defaults to the mean of the
        clean views.

        Raises:
            DpobsError: If a file is invalid or differs in size from its input.
        """
        targets = {}
        for role, path in files.items():
            if role in ("left", "right", "image"):
                continue
            is_per_view = role.endswith(("_left", "_right"))
            if is_mask(role):
                values = read_mask(path)
            else:
                input_encoding = capture.encoding if is_per_view else capture.image_encoding
                values = self._read_ground_truth(path, input_encoding, capture.left.shape[1:].numel())
            targets[role] = capture.to_canonical(values)
            input_role = "left" if is_per_view or "image" not in files else "image"
            if targets[role].shape[1:] != getattr(capture, input_role).shape[1:]:
                raise DpobsError(f"{path}: differs in size from {files[input_role]}; resize it")
        if "clean" not in targets and "clean_left" in targets:
            targets["clean"] = (targets["clean_left"] + targets["clean_right"]) / 2
        return targets

    def _is_raw(self, statistics: _ImageStatistics) -> bool:
        return self.is_raw_by_shape.get(statistics.shape, statistics.is_raw)

    def _get_decode_options(self, statistics: _ImageStatistics) -> Mapping[str, Any]:
        """Return the keyword arguments of `read_capture` that give one image the dataset's encoding."""
        if statistics.dtype == np.uint8:  # such as a camera's JPEG, beside deeper files that `stated` describes
            highest_level = max(self.stated.get("black_level", 0), self.stated.get("white_level", 0))
            return {} if "camera" in self.stated or highest_level > 255 else self.stated
        if "camera" in self.stated or not statistics.peak:
            return self.stated
        if self._is_raw(statistics):
            return self.stated if statistics.is_raw else {"camera": "pixel-raw", **self.stated}
        inferred = {"transfer": "gamma", "black_level": 0} if statistics.is_raw else {}
        return {**inferred, "white_level": self.white_level, **self.stated}

    def _read_ground_truth(self, path: Path, input_encoding: Encoding, view_pixel_count: int) -> Tensor:
        _, image = load_view(path, "the ground truth")
        if image.pixels.dtype != input_encoding.dtype:
            return _decode_for_display(image, self.get_encoding(image))
        height, width = image.pixels.shape[:2]
        is_half_height = input_encoding.half_height and height * width < view_pixel_count
        encoding = replace(input_encoding, half_height=is_half_height)
        if image.white_level and not self.stated.get("white_level"):
            encoding = replace(encoding, white=image.white_level)
        return _decode_for_display(image, encoding)


def _decode_for_display(image: DecodedImage, encoding: Encoding) -> Tensor:
    (pixels,) = drop_redundant_channels(image.pixels)
    return encoding.to_display(encoding.decode(pixels))


def _list_deep_files(captures: Sequence[CaptureFiles]) -> list[Path]:
    """Return the images that may have 16 bits."""
    paths = [path for capture in captures for role, path in capture.paths.items() if not is_mask(role)]
    return [path for path in paths if path.suffix.lower() not in _UINT8_SUFFIXES]


def _measure_image(image: DecodedImage) -> _ImageStatistics:
    (pixels,) = drop_redundant_channels(image.pixels)
    if pixels.dtype != np.uint16 or image.white_level:
        return _ImageStatistics(pixels.dtype, pixels.shape)
    hot_pixel_count = max(_MIN_HOT_PIXEL_COUNT, int(_HOT_PIXEL_FRACTION * pixels.size))
    peak_index = max(0, pixels.size - 1 - hot_pixel_count)
    peak = int(np.partition(pixels, peak_index, axis=None)[peak_index])
    return _ImageStatistics(pixels.dtype, pixels.shape, max(1, peak), detect_encoding([pixels]).black > 0)


@cache_by_file
def _measure_file(path: Path) -> _ImageStatistics:
    return _measure_image(load_view(path, "the image")[1])


def _try_measure_file(path: Path) -> _ImageStatistics | None:
    try:
        return _measure_file(path)
    except DpobsError:  # reported when its split is checked
        return None
