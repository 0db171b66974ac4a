"""Reading and writing image files at their full bit depth. A file is read by its content and written by its suffix."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from dpobs.errors import DpobsError
from dpobs.io import boxed_formats, pillow_formats, tiff
from dpobs.io.atomic import write_atomically
from dpobs.io.color_profiles import get_color_space
from dpobs.io.decoded_image import DecodedImage, check_size
from dpobs.io.metadata import reset_orientation
from dpobs.io.orientation import DEFAULT_ORIENTATION, apply_orientation, is_transposed, make_contiguous


class _OutputFormat(NamedTuple):
    """An encoder and the images that it stores.

    Attributes:
        white_levels: The values of `DecodedImage.white_level` that the header can declare.
        has_grayscale: False if the format stores a grayscale image as RGB.
    """

    encode: Callable[[Path, DecodedImage], bytes]
    dtypes: tuple[str, ...]
    channel_counts: tuple[int, ...] = (1, 3, 4)
    white_levels: range | tuple[int, ...] = ()
    has_grayscale: bool = True


_UINT8 = ("uint8",)
_INTEGERS = ("uint8", "uint16")
_BIT_DEPTH_LEVELS = tuple(2**bits - 1 for bits in range(9, 16))
_TIFF = _OutputFormat(tiff.encode_tiff, (*_INTEGERS, "float16", "float32", "float64"), white_levels=_BIT_DEPTH_LEVELS)
_NETPBM = _OutputFormat(pillow_formats.encode_netpbm, _INTEGERS, (1, 3), range(1, 2**16))
_JPEG = _OutputFormat(pillow_formats.encode_with_pillow, _UINT8, (1, 3))
_JPEG_2000 = _OutputFormat(boxed_formats.encode_jpeg_2000, _INTEGERS, white_levels=_BIT_DEPTH_LEVELS)
_OUTPUT_FORMATS = {
    ".png": _OutputFormat(pillow_formats.encode_png, _INTEGERS),
    ".tif": _TIFF,
    ".tiff": _TIFF,
    ".pgm": _NETPBM._replace(channel_counts=(1,)),
    ".ppm": _NETPBM._replace(channel_counts=(3,)),
    ".pnm": _NETPBM,
    ".jpg": _JPEG,
    ".jpeg": _JPEG,
    ".webp": _OutputFormat(pillow_formats.encode_with_pillow, _UINT8, has_grayscale=False),
    ".avif": _OutputFormat(pillow_formats.encode_avif, _UINT8, white_levels=(1023, 4095)),
    ".jxl": _OutputFormat(
        boxed_formats.encode_jpeg_xl, (*_INTEGERS, "float16", "float32"), white_levels=_BIT_DEPTH_LEVELS
    ),
    ".jp2": _JPEG_2000,
    ".j2k": _JPEG_2000,
    ".bmp": _OutputFormat(pillow_formats.encode_with_pillow, _UINT8, (1, 3)),
    ".tga": _OutputFormat(pillow_formats.encode_with_pillow, _UINT8),
    ".qoi": _OutputFormat(pillow_formats.encode_with_pillow, _UINT8, (3, 4)),
}
# Formats that no decoder identifies, with the offset and the bytes of their signatures.
_UNSUPPORTED_SIGNATURES = {
    "HEIF": (4, (b"ftyphei", b"ftyphev", b"ftypmif1", b"ftypmsf1")),
    "OpenEXR": (0, (b"v/1\x01",)),
    "Radiance HDR": (0, (b"#?RADIANCE", b"#?RGBE")),
    "JPEG XR": (0, (b"II\xbc",)),
    "PAM": (0, (b"P7\n",)),
    "color PFM": (0, (b"PF\n",)),
    "PDF": (0, (b"%PDF",)),
    "NumPy": (0, (b"\x93NUMPY",)),
    "raw": (0, (b"FUJIFILM", b"IIRO", b"IIU\0", b"FOVb")),
    "MP4 or QuickTime": (4, (b"ftypisom", b"ftypmp4", b"ftypqt")),
}
# These have TIFF structure, but their only decodable page is a preview.
_UNSUPPORTED_RAW_SUFFIXES = (".3fr", ".arw", ".erf", ".iiq", ".nef", ".nrw", ".pef", ".sr2", ".srw", ".cr2")
_SIGNATURE_LENGTH = 16

logging.getLogger("tifffile").addHandler(logging.NullHandler())

IMAGE_SUFFIXES = (*_OUTPUT_FORMATS, ".pbm")


def read_image(path: Path, *, page_index: int = 0) -> DecodedImage:
    """Decode an image file and apply its EXIF orientation.

    Args:
        page_index: Selects among the full-size pages of a TIFF file. Thumbnails are not counted.

    Raises:
        DpobsError: If the file is missing, damaged, too large or in an unsupported format.
    """
    with _translate_errors(path):
        signature = _read_signature(path)
        if signature.startswith(tiff.TIFF_SIGNATURES):
            image = tiff.read_tiff(path, page_index)
        elif signature.startswith(boxed_formats.BOXED_SIGNATURES):
            image = boxed_formats.read_boxed(path)
        else:
            image = pillow_formats.read_with_pillow(path)
    orientation = image.orientation if image.orientation in range(1, 9) else DEFAULT_ORIENTATION
    pixels = apply_orientation(image.pixels, orientation)
    if pixels.shape[2] == 2:  # grayscale with alpha becomes RGBA
        pixels = pixels[..., [0, 0, 0, 1]]
    dpi = image.dpi[::-1] if image.dpi and is_transposed(orientation) else image.dpi
    return replace(image, pixels=make_contiguous(pixels), orientation=orientation, dpi=dpi)


def check_header(path: Path) -> tuple[int, int]:
    """Validate an image file without the cost of decoding it.

    Returns:
        The (width, height) as stored, before the EXIF orientation is applied.

    Raises:
        DpobsError: If the file is missing, truncated, too large or in an unsupported format.
    """
    with _translate_errors(path):
        signature = _read_signature(path)
        if signature.startswith(tiff.TIFF_SIGNATURES):
            return tiff.check_tiff(path)
        if signature.startswith(boxed_formats.BOXED_SIGNATURES):
            return boxed_formats.check_boxed(path)
        return pillow_formats.check_with_pillow(path)


def inspect_pages(path: Path) -> tuple[int, bool]:
    """Return the number of full-size pages, which is 1 except in TIFF and DNG, and whether they are raw mosaics.

    Raises:
        DpobsError: If the file is missing or damaged.
    """
    with _translate_errors(path):
        return tiff.inspect_tiff(path) if _read_signature(path).startswith(tiff.TIFF_SIGNATURES) else (1, False)


def write_image(path: Path, image: DecodedImage) -> None:
    """Write `image` atomically, in the format given by the suffix of `path`. Only JPEG is lossy.

    Raises:
        DpobsError: If the format cannot store `image`, or the file cannot be written.
    """
    write_atomically(path, encode_image(path, image))


def encode_image(path: Path, image: DecodedImage) -> bytes:
    """Return the bytes that `write_image` would write to `path`.

    If the format cannot declare `image.white_level`, the values are scaled to the range of their dtype. A color
    profile is omitted if it describes another color space than that of the stored pixels.

    Raises:
        DpobsError: If the format cannot store `image`.
    """
    channel_count = image.pixels.shape[2]
    check_writable(path, image.pixels.dtype, channel_count, image.white_level)
    output_format = _OUTPUT_FORMATS[path.suffix.lower()]
    if white_level := image.white_level:
        image = replace(image, pixels=image.pixels.clip(0, white_level))
        if white_level not in output_format.white_levels:
            image = _expand_to_dtype_range(image, white_level)
    color_space = "GRAY" if channel_count == 1 and output_format.has_grayscale else "RGB"
    profile = image.icc_profile if get_color_space(image.icc_profile) == color_space else None
    try:
        return output_format.encode(path, replace(image, icc_profile=profile, exif=reset_orientation(image.exif)))
    except (OSError, RuntimeError, ValueError) as error:  # such as a side or an EXIF block above the format's limit
        raise DpobsError(f"{path}: the image cannot be encoded as {path.suffix}: {error}; use .png or .tif") from None


def check_writable(path: Path, dtype: np.dtype, channels: int, white_level: int | None = None) -> None:
    """Check that the format of `path` can store an image with this `dtype`, number of `channels` and `white_level`.

    Raises:
        DpobsError: If `path` is a directory, has an unknown suffix, or would lose bit depth or channels.
    """
    if path.is_dir():
        raise DpobsError(f"{path}: is a directory; specify a file")
    if path.suffix.lower() not in _OUTPUT_FORMATS:
        raise DpobsError(f"{path}: the name needs one of these suffixes: {', '.join(_OUTPUT_FORMATS)}")
    compatible_suffixes = [
        suffix
        for suffix, output_format in _OUTPUT_FORMATS.items()
        if (dtype.name in output_format.dtypes or (white_level or 0) in output_format.white_levels)
        and channels in output_format.channel_counts
    ]
    if path.suffix.lower() not in compatible_suffixes:
        alternatives = " or ".join(compatible_suffixes[:2]) or "uint8, uint16 or float values"
        raise DpobsError(f"{path}: this format cannot hold a {channels}-channel {dtype.name} image; use {alternatives}")


def _expand_to_dtype_range(image: DecodedImage, white_level: int) -> DecodedImage:
    dtype = image.pixels.dtype
    lookup_table = np.linspace(0, np.iinfo(dtype).max, white_level + 1).round().astype(dtype)
    return replace(image, pixels=lookup_table[image.pixels], white_level=None)


def _read_signature(path: Path) -> bytes:
    """Return the first bytes of the file. Raises `DpobsError` if it is empty or in a known unsupported format."""
    with path.open("rb") as file:
        signature = file.read(_SIGNATURE_LENGTH)
    if not signature:
        raise DpobsError(f"{path}: the file is empty")
    format_names = [
        name for name, (offset, prefixes) in _UNSUPPORTED_SIGNATURES.items() if signature.startswith(prefixes, offset)
    ]
    if path.suffix.lower() in _UNSUPPORTED_RAW_SUFFIXES:
        format_names.append(f"{path.suffix[1:].upper()} raw")
    if format_names:
        raise DpobsError(f"{path}: the {format_names[0]} format is not supported; convert it to PNG or TIFF")
    return signature


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    """Convert decoder and operating system errors to a `DpobsError` that names `path`."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Image.DecompressionBombError:
        check_size(path, np.inf, np.inf)
    except Image.UnidentifiedImageError:
        if path.suffix.lower() in IMAGE_SUFFIXES:
            raise DpobsError(f"{path}: not an image, or a damaged one; copy or export it again") from None
        raise DpobsError(f"{path}: not an image in a supported format; convert it to PNG or TIFF") from None
    except DpobsError, MemoryError:
        raise
    except Exception as error:  # decoders raise many exception types on damaged data
        cause = getattr(error, "strerror", None) or "the file is truncated or damaged; copy it again"
        raise DpobsError(f"{path}: {cause}") from None
