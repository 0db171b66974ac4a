"""JPEG XL and JPEG 2000, coded by imagecodecs. Both store EXIF data in a box of their container."""

import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np

from dpobs.errors import DpobsError
from dpobs.io.color_profiles import build_profile_from_codes
from dpobs.io.decoded_image import DecodedImage, check_size, compute_white_level
from dpobs.io.metadata import EXIF_PREFIX, parse_orientation_and_dpi
from dpobs.io.orientation import DEFAULT_ORIENTATION

_JPEG_XL_SIGNATURES = (b"\0\0\0\x0cJXL ", b"\xff\x0a")  # a container, and a bare codestream
BOXED_SIGNATURES = (*_JPEG_XL_SIGNATURES, b"\0\0\0\x0cjP  ", b"\xff\x4f\xff\x51")

_BOX_HEADER = struct.Struct(">I4s")  # size and type
_CODESTREAM_BOX_TYPES = (b"jxlc", b"jxlp", b"jp2c")
_JPEG_2000_EXIF_UUID = b"JpgTiffExif->JP2"
_JPEG_XL_EFFORT = 3  # the default of 7 is several times slower for a few percent of the size


def check_boxed(path: Path) -> tuple[int, int]:
    """Validate the header and return the stored (width, height). Raises like `read_boxed`."""
    height, width = _parse_header(path.read_bytes(), path)["shape"][:2]
    return width, height


def read_boxed(path: Path) -> DecodedImage:
    """Decode a JPEG XL or JPEG 2000 file, in stored orientation.

    Raises:
        ValueError: If the file is truncated.
        DpobsError: If the image is too large, is animated, or is not grayscale, RGB or RGBA.
    """
    content = path.read_bytes()
    header = _parse_header(content, path)
    exif = _find_exif(content)
    orientation, dpi = parse_orientation_and_dpi(exif)
    profile = header["iccprofile"]
    if content.startswith(_JPEG_XL_SIGNATURES):
        pixels = imagecodecs.jpegxl_decode(content, keeporientation=True, planar=False)
        orientation = int(header["orientation"] or DEFAULT_ORIENTATION)  # takes precedence over the EXIF tag
        profile = profile or build_profile_from_codes(path, header["primaries"], header["transfer"])
    else:
        pixels = imagecodecs.jpeg2k_decode(content, planar=False)
    white_level = compute_white_level(header["bitspersample"], pixels.dtype)
    return DecodedImage(np.atleast_3d(pixels), profile, white_level, orientation, exif, dpi)


def encode_jpeg_xl(path: Path, image: DecodedImage) -> bytes:
    """Encode `image` losslessly."""
    content = imagecodecs.jpegxl_encode(
        _squeeze_channels(image.pixels),
        lossless=True,
        effort=_JPEG_XL_EFFORT,
        planar=False,
        bitspersample=image.bit_depth,
        iccprofile=image.icc_profile,
        transfer=None if image.icc_profile else imagecodecs.JPEGXL.TRANSFER_FUNCTION.SRGB,  # floats default to linear
        usecontainer=True,
    )
    return _insert_box(bytes(content), b"Exif", bytes(4) + image.exif) if image.exif else bytes(content)


def encode_jpeg_2000(path: Path, image: DecodedImage) -> bytes:
    """Encode `image` losslessly. A `path` that ends in .j2k gets a bare codestream, which has no metadata."""
    is_codestream = path.suffix.lower() == ".j2k"
    content = imagecodecs.jpeg2k_encode(
        _squeeze_channels(image.pixels),
        reversible=True,
        planar=False,
        bitspersample=image.bit_depth,
        codecformat="j2k" if is_codestream else "jp2",
        iccprofile=None if is_codestream else image.icc_profile,
    )
    if is_codestream or not image.exif:
        return bytes(content)
    return _insert_box(bytes(content), b"uuid", _JPEG_2000_EXIF_UUID + image.exif)


def _parse_header(content: bytes, path: Path) -> dict[str, Any]:
    for _ in _iterate_boxes(content):  # detects truncation
        pass
    if content.startswith(_JPEG_XL_SIGNATURES):
        header = imagecodecs.jpegxl_info(content, keeporientation=True, planar=False)
    else:
        header = imagecodecs.jpeg2k_info(content, planar=False)
    shape = header["shape"]
    if header.get("frames", 1) > 1 or max(shape[2:], default=1) > 4:
        raise DpobsError(f"{path}: has shape {shape}; save it as a single grayscale, RGB or RGBA image")
    check_size(path, shape[1], shape[0])
    return header


def _iterate_boxes(content: bytes) -> Iterator[tuple[int, bytes, memoryview]]:
    """Yield the offset, type and payload of every top-level box. A bare codestream has none."""
    offset = 0
    while content.startswith(b"\0") and offset + _BOX_HEADER.size <= len(content):
        size, box_type = _BOX_HEADER.unpack_from(content, offset)
        start = offset + _BOX_HEADER.size
        if size == 1:  # a 64-bit size follows
            size = int.from_bytes(content[start : start + 8])
            start += 8
        end = offset + size if size else len(content)
        if not start <= end <= len(content):
            raise ValueError(f"the box at offset {offset} extends past the end of the file")
        yield offset, box_type, memoryview(content)[start:end]
        offset = end


def _find_exif(content: bytes) -> bytes | None:
    for _, box_type, payload in _iterate_boxes(content):
        if box_type == b"uuid" and payload[:16] == _JPEG_2000_EXIF_UUID:
            return bytes(payload[16:]).removeprefix(EXIF_PREFIX)
        if box_type == b"brob" and payload[:4] == b"Exif":  # a Brotli-compressed box
            with suppress(imagecodecs.BrotliError):
                payload = memoryview(imagecodecs.brotli_decode(payload[4:], out=2**24))
                box_type = b"Exif"
        if box_type == b"Exif":  # starts with the offset of the block
            return bytes(payload[4 + int.from_bytes(payload[:4]) :])
    return None


def _insert_box(content: bytes, box_type: bytes, payload: bytes) -> bytes:
    """Insert a box before the codestream."""
    offset = next(offset for offset, other_type, _ in _iterate_boxes(content) if other_type in _CODESTREAM_BOX_TYPES)
    return content[:offset] + _BOX_HEADER.pack(_BOX_HEADER.size + len(payload), box_type) + payload + content[offset:]


def _squeeze_channels(pixels: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
