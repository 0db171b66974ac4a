"""TIFF and DNG files, decoded by tifffile. Pillow and OpenCV misread some bit depths, layouts and alpha channels."""

from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import tifffile
from PIL.ExifTags import Base
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, SAMPLEFORMAT, TiffFile, TiffPage

from dpobs.errors import DpobsError
from dpobs.io.decoded_image import DecodedImage, check_size, compute_white_level
from dpobs.io.metadata import build_resolution_tags, convert_to_dpi, parse_exif, read_tiff_exif, serialize_exif
from dpobs.io.orientation import DEFAULT_ORIENTATION

TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")  # TIFF and BigTIFF, in both byte orders

_DIRECT_COLOR_SPACES = (PHOTOMETRIC.RGB, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.LINEAR_RAW)
_MAX_STRIP_BYTES = 2**32 - 2**24  # offsets have 32 bits, and the metadata precedes the pixels


def check_tiff(path: Path) -> tuple[int, int]:
    """Validate the first full-size page without decoding it, and return its stored (width, height).

    Raises:
        ValueError: If the file is truncated.
        DpobsError: If the page is too large, is a volume or has more than four channels.
    """
    with TiffFile(path) as file:
        page = _find_full_size_pages(file, path)[0]
        _check_page(page, path)
        return page.imagewidth, page.imagelength


def inspect_tiff(path: Path) -> tuple[int, bool]:
    """Return the number of full-size pages, and whether the first is a raw color mosaic."""
    with TiffFile(path) as file:
        pages = _find_full_size_pages(file, path)
        return len(pages), pages[0].photometric == PHOTOMETRIC.CFA


def read_tiff(path: Path, page_index: int = 0) -> DecodedImage:
    """Decode one of the full-size pages, in stored orientation.

    Raises:
        DpobsError: If the color space is not grayscale, RGB or a palette.
    """
    tags = read_tiff_exif(path)
    with TiffFile(path) as file:
        page = _find_full_size_pages(file, path)[page_index]
        _check_page(page, path)
        pixels, white_level = _decode_page(page, path)

        def get_tag(name: str, default: Any = None) -> Any:
            # A DNG or a multipage file describes all of its pages in the first directory.
            return page.tags.valueof(name, file.pages.first.tags.valueof(name, default))

        if file.is_shaped or file.is_imagej or file.is_ome:  # these describe the layout of the pages in this tag
            tags.pop(Base.ImageDescription, None)
        return DecodedImage(
            pixels,
            icc_profile=page.iccprofile if file.is_dng else get_tag("InterColorProfile"),
            white_level=white_level,
            orientation=int(get_tag("Orientation", DEFAULT_ORIENTATION)),
            exif=serialize_exif(tags),
            dpi=convert_to_dpi(page.resolution, page.resolutionunit) if "XResolution" in page.tags else None,
        )


def encode_tiff(path: Path, image: DecodedImage) -> bytes:
    """Encode `image` as one uncompressed strip. Pillow serializes the tags, because tifffile cannot write EXIF data.

    Raises:
        DpobsError: If the pixels exceed 4 GB.
    """
    pixels = image.pixels
    height, width, channel_count = pixels.shape
    if pixels.nbytes > _MAX_STRIP_BYTES:
        raise DpobsError(f"{path}: {pixels.nbytes} bytes of {pixels.dtype.name} exceed TIFF's 4 GB; use float32")
    if image.bit_depth < 8 * pixels.itemsize:
        strip = bytes(imagecodecs.packints_encode(pixels.ravel(), image.bit_depth, runlen=width * channel_count))
    else:
        strip = pixels.astype(pixels.dtype.newbyteorder("<"), copy=False).tobytes()
    sample_format = SAMPLEFORMAT.IEEEFP if pixels.dtype.kind == "f" else SAMPLEFORMAT.UINT
    tags = parse_exif(image.exif) | build_resolution_tags(image.dpi)
    tags |= {
        Base.ImageWidth: width,
        Base.ImageLength: height,
        Base.BitsPerSample: (image.bit_depth,) * channel_count,
        Base.Compression: int(COMPRESSION.NONE),
        Base.PhotometricInterpretation: int(PHOTOMETRIC.MINISBLACK if channel_count == 1 else PHOTOMETRIC.RGB),
        Base.StripOffsets: 0,  # Pillow adds the length of the header
        Base.SamplesPerPixel: channel_count,
        Base.RowsPerStrip: height,
        Base.StripByteCounts: len(strip),
        Base.SampleFormat: (int(sample_format),) * channel_count,
    }
    if channel_count == 4:
        tags[Base.ExtraSamples] = int(EXTRASAMPLE.UNASSALPHA)
    if image.icc_profile:
        tags[Base.InterColorProfile] = image.icc_profile
    return (serialize_exif(tags) or b"") + strip


def _find_full_size_pages(file: TiffFile, path: Path) -> list[TiffPage]:
    """Return the largest pages, including those in SubIFDs. A thumbnail often precedes them, and may lack its flag."""
    pages = [page.aspage() for parent in file.pages for page in (parent, *(parent.aspage().pages or ()))]
    if not pages:
        raise ValueError("the file has no pages")
    pages = [page for page in pages if not (page.is_reduced or page.is_mask)]
    if not pages:
        raise DpobsError(f"{path}: contains only a thumbnail; export the full-size image")
    max_area = max(page.imagewidth * page.imagelength for page in pages)
    return [page for page in pages if page.imagewidth * page.imagelength == max_area]


def _check_page(page: TiffPage, path: Path) -> None:
    check_size(path, page.imagewidth, page.imagelength)
    data_end = max(offset + size for offset, size in zip(page.dataoffsets, page.databytecounts, strict=True))
    if data_end > page.parent.filehandle.size:
        raise ValueError("the pixel data extends past the end of the file")
    if page.samplesperpixel > 4 or page.imagedepth > 1:
        raise DpobsError(
            f"{path}: has {page.samplesperpixel} channels and depth {page.imagedepth}; "
            "save it as a 2-D grayscale, RGB or RGBA image"
        )


def _decode_page(page: TiffPage, path: Path) -> tuple[np.ndarray, int | None]:
    """Return (H, W, C) pixels and the `white_level` of `DecodedImage`."""
    photometric = page.photometric
    if photometric == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG:
        photometric = PHOTOMETRIC.RGB  # the JPEG decoder converts it
    if photometric == PHOTOMETRIC.CFA:
        raise DpobsError(f"{path}: is a raw mosaic; pass it as the only view if it holds both, or else develop it")
    palette = page.colormap if photometric == PHOTOMETRIC.PALETTE else None
    if palette is None and photometric not in _DIRECT_COLOR_SPACES:
        color_space = getattr(photometric, "name", photometric)
        raise DpobsError(f"{path}: color space {color_space} is not supported; save it as grayscale or RGB")
    if page.compression not in tifffile.TIFF.DECOMPRESSORS:
        compression = getattr(page.compression, "name", page.compression)
        raise DpobsError(f"{path}: compression {compression} is not supported; save it with LZW, ZIP or none")

    pixels = page.asarray(squeeze=False)  # (planar channels, depth, H, W, interleaved channels)
    is_planar = len(pixels) > 1
    pixels = pixels[:, 0, :, :, 0].transpose(1, 2, 0) if is_planar else pixels[0, 0]
    if palette is not None:
        colors = palette.T[pixels[..., 0].astype(int)]
        return (colors >> 8).astype(np.uint8), None  # palette entries have 16 bits
    bit_depth = page.bitspersample
    if pixels.dtype == bool:
        pixels = pixels * np.uint8(255)
        bit_depth = 8
    maximum = 2**bit_depth - 1 if pixels.dtype.kind == "u" else 1
    if photometric == PHOTOMETRIC.MINISWHITE:
        pixels[..., 0] = maximum - pixels[..., 0]
    if page.extrasamples == (EXTRASAMPLE.ASSOCALPHA,):
        _unpremultiply_alpha(pixels, maximum)
    return pixels, compute_white_level(bit_depth, pixels.dtype)


def _unpremultiply_alpha(pixels: np.ndarray, maximum: int) -> None:
    """Divide the color of (H, W, C) `pixels` by their last channel, in place. `maximum` is the alpha of opaque."""
    is_translucent = (pixels[..., -1] > 0) & (pixels[..., -1] < maximum)
    translucent = pixels[is_translucent].astype(np.float32)
    colors = translucent[:, :-1] * maximum / translucent[:, -1:]
    pixels[is_translucent, :-1] = colors.round().clip(max=maximum) if pixels.dtype.kind == "u" else colors
