"""EXIF blocks, parsed and serialized by Pillow, and the selection of the metadata that a result keeps."""

import warnings
from contextlib import suppress
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from typing import Any

import tifffile
from PIL import Image
from PIL.ExifTags import IFD, Base

from dpobs.io.decoded_image import DecodedImage
from dpobs.io.orientation import DEFAULT_ORIENTATION
from dpobs.utils.validation import validate_choice

METADATA_POLICIES = ("all", "none")
EXIF_PREFIX = b"Exif\0\0"  # precedes the block in a JPEG segment and in Pillow's API

# The tags of the main directory that describe the photo. The others describe the layout of the source file, or embed
# records (XMP, Photoshop resources, DNG private data) that can contain a location or a thumbnail.
_DESCRIPTIVE_TAGS = (
    Base.ImageDescription,
    Base.Make,
    Base.Model,
    Base.Software,
    Base.DateTime,
    Base.Artist,
    Base.Copyright,
    Base.Rating,
    Base.XPTitle,
    Base.XPComment,
    Base.XPAuthor,
    Base.XPKeywords,
    Base.XPSubject,
)
_SOURCE_LAYOUT_TAGS = (IFD.Interop, Base.ExifImageWidth, Base.ExifImageHeight)
_PRIVATE_TAGS = (Base.MakerNote, Base.BodySerialNumber, Base.LensSerialNumber)
_RESOLUTION_UNIT_INCH = 2
_UNITS_PER_INCH = {_RESOLUTION_UNIT_INCH: 1, 3: 2.54}  # keyed by ResolutionUnit; 3 is the centimeter

type Tags = dict[int, Any]  # the value of `IFD.Exif` or `IFD.GPSInfo` is a nested `Tags`


def select_metadata(image: DecodedImage, policy: str | None) -> DecodedImage:
    """Return `image` with the EXIF data and DPI that `policy` keeps. The color profile is always kept.

    Args:
        policy: "all", "none", or None to drop only GPS data, maker notes, serial numbers and the thumbnail.

    Raises:
        DpobsError: If `policy` is invalid.
    """
    if policy is not None:
        keeps_all = validate_choice("metadata", policy, METADATA_POLICIES) == "all"
        return image if keeps_all else replace(image, exif=None, dpi=None)
    tags = parse_exif(image.exif)
    tags.pop(IFD.GPSInfo, None)
    for tag in _PRIVATE_TAGS:
        tags.get(IFD.Exif, {}).pop(tag, None)
    return replace(image, exif=serialize_exif(tags | build_resolution_tags(image.dpi)))


def parse_exif(block: bytes | None) -> Tags:
    """Return the tags of `block` that remain valid for another file of the same photo. Damaged data has no tags."""
    return _extract_tags(_load_exif(block))


def read_tiff_exif(path: Path) -> Tags:
    """Like `parse_exif`, for the first directory of a file with TIFF structure, such as TIFF, DNG or CR2."""
    exif = Image.Exif()
    with path.open("rb") as file:
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            exif.load_from_fp(file)
        return _extract_tags(exif)


def serialize_exif(tags: Tags) -> bytes | None:
    """Return `tags` as a little-endian block, or None if there are none. Tags with invalid values are omitted."""
    tags = _drop_invalid_tags(tags)
    return _pack_tags(tags) if tags else None


def parse_orientation_and_dpi(block: bytes | None) -> tuple[int, tuple[float, float] | None]:
    """Return the orientation and the resolution that `block` declares."""
    exif = _load_exif(block)
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        resolution = exif.get(Base.XResolution), exif.get(Base.YResolution)
        unit = exif.get(Base.ResolutionUnit, _RESOLUTION_UNIT_INCH)
        return exif.get(Base.Orientation, DEFAULT_ORIENTATION), convert_to_dpi(resolution, unit)
    return DEFAULT_ORIENTATION, None


def convert_to_dpi(resolution: Any, unit: int = _RESOLUTION_UNIT_INCH) -> tuple[float, float] | None:
    """Convert an (x, y) `resolution` in pixels per ResolutionUnit `unit`. Return None if it is missing or invalid."""
    with suppress(KeyError, TypeError, ValueError):
        x, y = (float(value) * _UNITS_PER_INCH[unit] for value in resolution)
        if 1 <= x < 2**16 and 1 <= y < 2**16:  # the range of JPEG's field
            return x, y
    return None


def build_resolution_tags(dpi: tuple[float, float] | None) -> Tags:
    """Return the tags that declare `dpi`."""
    if dpi is None:
        return {}
    return {Base.XResolution: dpi[0], Base.YResolution: dpi[1], Base.ResolutionUnit: _RESOLUTION_UNIT_INCH}


def reset_orientation(block: bytes | None) -> bytes | None:
    """Return `block` with the orientation of upright pixels.

    The tag is overwritten in place, because maker notes contain offsets that serializing the block would invalidate.
    """
    if block is None or parse_orientation_and_dpi(block)[0] == DEFAULT_ORIENTATION:
        return block
    buffer = BytesIO(block)
    try:
        with tifffile.TiffFile(buffer) as file:
            file.pages.first.tags["Orientation"].overwrite(DEFAULT_ORIENTATION)
    except Exception:  # parsers raise many exception types on damaged data
        return serialize_exif(parse_exif(block))
    return buffer.getvalue()


def _load_exif(block: bytes | None) -> Image.Exif:
    exif = Image.Exif()
    with suppress(Exception), warnings.catch_warnings(action="ignore"):  # image viewers ignore damaged EXIF data too
        exif.load(block or b"")
    return exif


def _extract_tags(exif: Image.Exif) -> Tags:
    tags: Tags = {}
    with suppress(Exception), warnings.catch_warnings(action="ignore"):  # Pillow parses values on access
        tags |= {tag: exif[tag] for tag in _DESCRIPTIVE_TAGS if tag in exif}
        for directory in (IFD.Exif, IFD.GPSInfo):
            if entries := exif.get_ifd(directory):
                tags[directory] = {tag: value for tag, value in entries.items() if tag not in _SOURCE_LAYOUT_TAGS}
    # Pillow decodes text as Latin-1 but encodes it as ASCII, which would turn "©" into "?". Bytes are written verbatim.
    for entries in (tags, tags.get(IFD.Exif, {})):
        for tag, value in entries.items():
            if isinstance(value, str) and not value.isascii():
                entries[tag] = value.encode("latin-1")
    return tags


def _drop_invalid_tags(tags: Tags, directory: int | None = None) -> Tags:
    """Return the tags that Pillow can serialize. Cameras write values that contradict the type of their tag."""
    valid_tags: Tags = {}
    for tag, value in tags.items():
        if isinstance(value, dict):
            if entries := _drop_invalid_tags(value, tag):
                valid_tags[tag] = entries
            continue
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            _pack_tags({tag: value} if directory is None else {directory: {tag: value}})
            valid_tags[tag] = value
    return valid_tags


def _pack_tags(tags: Tags) -> bytes:
    exif = Image.Exif()
    exif.endian = "<"
    exif.update(tags)
    return exif.tobytes().removeprefix(EXIF_PREFIX)
