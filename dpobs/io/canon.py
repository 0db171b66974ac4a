"""Canon Dual Pixel RAW and dual-pixel DNG files, decoded with rawpy. Not tested on a camera's file."""

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from dpobs.errors import DpobsError
from dpobs.io.color_profiles import build_srgb_profile
from dpobs.io.decoded_image import DecodedImage, check_size
from dpobs.io.metadata import read_tiff_exif, serialize_exif
from dpobs.io.orientation import DEFAULT_ORIENTATION, apply_orientation
from dpobs.utils.validation import require_extra

if TYPE_CHECKING:
    from rawpy import RawPy

_CANON_SUFFIXES = (".cr2", ".cr3")
RAW_SUFFIXES = (*_CANON_SUFFIXES, ".dng")

_EXIF_ORIENTATION_BY_LIBRAW_FLIP = {3: 3, 5: 8, 6: 6}
_MIN_VIEW_FRACTION = 0.35  # of the light in the combined frame
_MAX_VIEW_FRACTION = 0.65
_SATURATION_FRACTION = 0.97  # of the white level
_SRGB_CURVE = (2.4, 12.92)  # exponent and toe slope


def is_raw(path: Path) -> bool:
    """Return whether `path` has the suffix of a Canon raw file."""
    return path.suffix.lower() in _CANON_SUFFIXES


def read_raw_views(path: Path) -> tuple[DecodedImage, DecodedImage]:
    """Decode both views of a Dual Pixel RAW file, or of a DNG file with the same two frames.

    The file stores the sum of the views and one view, which is assumed to be the left.

    Returns:
        The left and right views as upright 16-bit sRGB, both as bright as the combined frame.

    Raises:
        DpobsError: If rawpy is not installed, or the file is unreadable or has no second view.
    """
    require_extra(f"{path}: reading raw files", "raw", "rawpy")
    import rawpy

    single_frame_error = DpobsError(f"{path}: holds one frame, not two; enable Dual Pixel RAW in the camera")
    with ExitStack() as stack:
        frames = []
        for frame_index in (0, 1):
            frame = stack.enter_context(rawpy.RawPy())
            frame.set_unpack_params(shot_select=frame_index)  # has no effect once the file is open
            try:
                with path.open("rb") as file:
                    frame.open_buffer(file)
                check_size(path, frame.sizes.raw_width, frame.sizes.raw_height)
                frame.unpack()
            except (rawpy.LibRawError, OSError) as error:
                if frame_index == 1:
                    raise single_frame_error from None
                cause = getattr(error, "strerror", None) or "not a raw file that LibRaw reads, or a damaged one"
                raise DpobsError(f"{path}: {cause}") from None
            frames.append(frame)

        combined, single_view = (frame.raw_image_visible - _get_black_levels(frame) for frame in frames)
        if combined.shape != single_view.shape or np.array_equal(combined, single_view):
            raise single_frame_error
        black_levels = _get_black_levels(frames[0])
        white_level = _get_saturation_level(frames[0]) - int(black_levels.max())
        # Read before developing, because `postprocess` resets `sizes.flip`.
        orientation = _EXIF_ORIENTATION_BY_LIBRAW_FLIP.get(frames[0].sizes.flip, DEFAULT_ORIENTATION)
        exif = serialize_exif(read_tiff_exif(path))
        views = []
        for mosaic in split_mosaic(combined, single_view, white_level, path):
            pixels = apply_orientation(_develop_mosaic(frames[0], mosaic + black_levels, white_level), orientation)
            views.append(DecodedImage(np.ascontiguousarray(pixels), build_srgb_profile(), 65535, orientation, exif))
    return views[0], views[1]


def split_mosaic(
    combined: np.ndarray, single_view: np.ndarray, white_level: float, path: Path
) -> tuple[np.ndarray, np.ndarray]:
    """Recover both views from their sum and one of them.

    Args:
        combined: The (H, W) sum of the views, with black at 0.
        single_view: One (H, W) view, with black at 0.
        white_level: The value at which `combined` saturates.
        path: Identifies the file in error messages.

    Returns:
        `single_view` and the other view, both doubled. Saturated pixels cannot be separated and equal `combined`.

    Raises:
        DpobsError: If `single_view` does not have about half of the light in `combined`.
    """
    saturated = combined >= _SATURATION_FRACTION * white_level
    fraction = single_view[~saturated].sum(dtype=np.float64) / max(combined[~saturated].sum(dtype=np.float64), 1)
    if not _MIN_VIEW_FRACTION < fraction < _MAX_VIEW_FRACTION:
        raise DpobsError(
            f"{path}: its second frame has {fraction:.0%} of the first frame's light, not half, "
            "so it is not a dual-pixel view"
        )
    return np.where(saturated, combined, 2 * single_view), np.where(saturated, combined, 2 * (combined - single_view))


def _get_black_levels(frame: RawPy) -> np.ndarray:
    """Return the (H, W) black level of every visible pixel."""
    return np.array(frame.black_level_per_channel, np.float32)[frame.raw_colors_visible]


def _get_saturation_level(frame: RawPy) -> int:
    """Return the stored value at which the sensor clips. It depends on the ISO, and `white_level` does not."""
    black_level = max(frame.black_level_per_channel)
    camera_levels = [level for level in frame.camera_white_level_per_channel or () if level > black_level]
    return min([frame.white_level, *camera_levels])


def _develop_mosaic(frame: RawPy, mosaic: np.ndarray, white_level: int) -> np.ndarray:
    """Demosaic to (H, W, 3) uint16 in sensor orientation. No step depends on the content.

    Args:
        frame: Provides the settings. Its pixels are overwritten.
        mosaic: (H, W) stored values, including the black level.
        white_level: The saturation level above black. Clipped highlights are magenta if it is too high.
    """
    frame.raw_image_visible[:] = mosaic.round().clip(0, np.iinfo(np.uint16).max)
    return frame.postprocess(
        use_camera_wb=True,
        no_auto_bright=True,
        adjust_maximum_thr=0,
        user_sat=white_level,
        gamma=_SRGB_CURVE,
        output_bps=16,
        user_flip=0,
    )
