"""The formats that Pillow identifies. OpenCV codes those with 16-bit color, which Pillow reduces to 8 bits."""

import struct
import threading
from io import BytesIO
from pathlib import Path
from typing import Any

import cv2
import imagecodecs
import numpy as np
from PIL import Image, ImageFile, PngImagePlugin

from dpobs.errors import DpobsError
from dpobs.io.color_profiles import build_profile_from_codes, build_srgb_profile, convert_to_srgb
from dpobs.io.decoded_image import MAX_PIXELS, DecodedImage, check_size, compute_white_level
from dpobs.io.metadata import EXIF_PREFIX, convert_to_dpi, parse_orientation_and_dpi

_OPENCV_DECODED_FORMATS = ("PNG", "JPEG", "MPO", "PPM", "WEBP", "BMP", "AVIF")
_PILLOW_DECODED_FORMATS = ("GIF", "QOI", "TGA")
_JPEG_FORMATS = ("JPEG", "MPO")
_PILLOW_SAVE_OPTIONS: dict[str, dict[str, Any]] = {"JPEG": {"quality": 95}, "WEBP": {"lossless": True, "exact": True}}
_PNG_HEADER_LENGTH = 33  # the signature and the IHDR chunk
_METERS_PER_INCH = 0.0254

cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)  # failures are raised instead
_pixel_limit_lock = threading.Lock()


def check_with_pillow(path: Path) -> tuple[int, int]:
    """Validate a file without the cost of decoding it, and return its stored (width, height).

    Raises:
        DpobsError: If the image is too large, or Pillow identifies an unsupported format.
        Image.UnidentifiedImageError: If Pillow does not identify the format.
    """
    with _open_image(path) as image:
        size = image.size
        if image.format in _JPEG_FORMATS:  # JPEG has no checksum, but decodes quickly at 1/8 scale
            image.draft(None, (1, 1))
            image.load()
        else:
            image.verify()
    return size


def read_with_pillow(path: Path) -> DecodedImage:
    """Decode the first frame in stored orientation. Raises like `check_with_pillow`."""
    check_with_pillow(path)
    with _open_image(path) as image:
        profile = image.info.get("icc_profile")
        exif = image.info.get("exif")
        white_level = _get_netpbm_white_level(image)
        if image.mode == "CMYK":
            pixels = convert_to_srgb(np.array(image), profile)
            profile = None if pixels is None else build_srgb_profile()
            if pixels is None:
                pixels = np.array(image.convert("RGB"))
        elif image.format in _PILLOW_DECODED_FORMATS:
            opaque_mode = "L" if image.mode in ("1", "L") else "RGB"
            pixels = np.atleast_3d(np.array(image.convert("RGBA" if image.has_transparency_data else opaque_mode)))
        else:
            pixels, opencv_exif = _decode_with_opencv(path)
            exif = exif or opencv_exif  # Pillow does not see a PNG chunk that follows the pixels
            if pixels.shape[2] == 1 and "transparency" in image.info:  # OpenCV ignores a grayscale color key
                alpha = (pixels != image.info["transparency"]).astype(pixels.dtype) * np.iinfo(pixels.dtype).max
                pixels = np.dstack([pixels, alpha])
        if image.format == "AVIF":
            header = imagecodecs.avif_info(path.read_bytes())
            white_level = compute_white_level(header["bitspersample"], pixels.dtype)
            profile = profile or build_profile_from_codes(path, header["primaries"], header["transfer"])
        exif = exif.removeprefix(EXIF_PREFIX) if isinstance(exif, bytes) else None
        orientation, exif_dpi = parse_orientation_and_dpi(exif)
        return DecodedImage(pixels, profile, white_level, orientation, exif, _get_header_dpi(image) or exif_dpi)


def encode_with_pillow(path: Path, image: DecodedImage) -> bytes:
    """Encode a uint8 `image` in the format of the suffix of `path`."""
    format_name = Image.registered_extensions()[path.suffix.lower()]
    metadata = {"icc_profile": image.icc_profile, "exif": image.exif and EXIF_PREFIX + image.exif, "dpi": image.dpi}
    options = {name: value for name, value in metadata.items() if value} | _PILLOW_SAVE_OPTIONS.get(format_name, {})
    buffer = BytesIO()
    pixels = image.pixels[..., 0] if image.pixels.shape[2] == 1 else image.pixels
    Image.fromarray(pixels).save(buffer, format_name, **options)
    return buffer.getvalue()


def encode_png(path: Path, image: DecodedImage) -> bytes:
    """Encode a uint8 or uint16 `image`."""
    content = _encode_with_opencv(path, image)
    if image.dpi is None:
        return content
    pixels_per_meter = [round(value / _METERS_PER_INCH) for value in image.dpi]
    chunk = BytesIO()
    PngImagePlugin.putchunk(chunk, b"pHYs", struct.pack(">II?", *pixels_per_meter, True))
    return content[:_PNG_HEADER_LENGTH] + chunk.getvalue() + content[_PNG_HEADER_LENGTH:]


def encode_avif(path: Path, image: DecodedImage) -> bytes:
    """Encode an 8-bit, 10-bit or 12-bit `image` losslessly."""
    return _encode_with_opencv(path, image, cv2.IMWRITE_AVIF_QUALITY, 100, cv2.IMWRITE_AVIF_DEPTH, image.bit_depth)


def encode_netpbm(path: Path, image: DecodedImage) -> bytes:
    """Encode a grayscale or RGB `image` with its white level. The format has no other metadata."""
    content = _encode_with_opencv(path, DecodedImage(image.pixels))
    if not image.white_level:
        return content
    dtype_maximum = np.iinfo(image.pixels.dtype).max  # OpenCV always writes this into the header
    return content.replace(b"\n%d\n" % dtype_maximum, b"\n%d\n" % image.white_level, 1)


def _open_image(path: Path) -> ImageFile.ImageFile:
    try:
        image = Image.open(path)
    except Image.DecompressionBombError:
        image = _open_large_image(path)
    try:
        if image.format not in (*_OPENCV_DECODED_FORMATS, *_PILLOW_DECODED_FORMATS):
            raise DpobsError(f"{path}: the {image.format} format is not supported; convert it to PNG or TIFF")
        check_size(path, *image.size)
    except DpobsError:
        image.close()
        raise
    return image


def _open_large_image(path: Path) -> ImageFile.ImageFile:
    """Parse a header with the limit `MAX_PIXELS`. Pillow's limit is a global, so the caller's value is restored."""
    with _pixel_limit_lock:
        caller_limit = Image.MAX_IMAGE_PIXELS
        Image.MAX_IMAGE_PIXELS = MAX_PIXELS // 2  # Pillow raises above twice this value
        try:
            return Image.open(path)
        finally:
            Image.MAX_IMAGE_PIXELS = caller_limit


def _get_header_dpi(image: ImageFile.ImageFile) -> tuple[float, float] | None:
    if image.format in _JPEG_FORMATS and not image.info.get("jfif_unit"):  # Pillow reports a default of 72
        return None
    return convert_to_dpi(image.info.get("dpi"))


def _get_netpbm_white_level(image: ImageFile.ImageFile) -> int | None:
    """Return the maximum value in a PGM or PPM header, unless it is the dtype's."""
    for tile in image.tile:
        if tile.codec_name in ("ppm", "ppm_plain") and isinstance(tile.args, tuple):  # Pillow's codecs that rescale
            white_level = tile.args[-1]
            is_rescaled_by_opencv = tile.codec_name == "ppm_plain" and white_level <= 255
            return None if white_level == 65535 or is_rescaled_by_opencv else white_level
    return None


def _decode_with_opencv(path: Path) -> tuple[np.ndarray, bytes | None]:
    """Return (H, W, C) pixels in stored orientation, and the EXIF block."""
    content = np.fromfile(path, np.uint8)
    pixels, metadata_types, metadata_blocks = cv2.imdecodeWithMetadata(content, flags=cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise ValueError("OpenCV cannot decode the file")
    exif = dict(zip(metadata_types, metadata_blocks, strict=True)).get(cv2.IMAGE_METADATA_EXIF)
    return _swap_red_and_blue(np.atleast_3d(pixels)), None if exif is None else exif.tobytes()


def _encode_with_opencv(path: Path, image: DecodedImage, *parameters: int) -> bytes:
    metadata = {cv2.IMAGE_METADATA_ICCP: image.icc_profile, cv2.IMAGE_METADATA_EXIF: image.exif}
    blocks = {metadata_type: np.frombuffer(block, np.uint8) for metadata_type, block in metadata.items() if block}
    succeeded, encoded = cv2.imencodeWithMetadata(
        path.suffix.lower(), _swap_red_and_blue(image.pixels), list(blocks), list(blocks.values()), parameters
    )
    if not succeeded:
        raise ValueError("the encoder rejects it")
    return encoded.tobytes()


def _swap_red_and_blue(pixels: np.ndarray) -> np.ndarray:
    conversion = {3: cv2.COLOR_BGR2RGB, 4: cv2.COLOR_BGRA2RGBA}.get(pixels.shape[2])
    return np.ascontiguousarray(pixels) if conversion is None else cv2.cvtColor(pixels, conversion)
