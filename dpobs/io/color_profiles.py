"""ICC color profiles, through Little CMS."""

from pathlib import Path

import imagecodecs
import numpy as np

from dpobs.errors import DpobsError

_COLOR_SPACE_FIELD = slice(16, 20)  # of the profile header
_MIN_LINEAR_MID_GRAY = 170  # 128 converts to 188 in sRGB if the profile is linear, and to 146 for gamma 1.8

# The code points of ITU-T H.273, which AVIF and JPEG XL use instead of a profile.
_PRIMARIES_BY_CODE = {
    9: (0.708, 0.292, 0.170, 0.797, 0.131, 0.046),  # BT.2020
    11: (0.680, 0.320, 0.265, 0.690, 0.150, 0.060),  # P3
    12: (0.680, 0.320, 0.265, 0.690, 0.150, 0.060),
}
_SRGB_PRIMARIES = (0.64, 0.33, 0.30, 0.60, 0.15, 0.06)
_D65_WHITE_POINT = (0.3127, 0.3290)
_LINEAR_TRANSFER_CODE = 8
_HDR_TRANSFERS_BY_CODE = {16: "PQ", 18: "HLG"}


def get_color_space(profile: bytes | None) -> str | None:
    """Return the color space of the pixels that `profile` describes, such as "RGB", "GRAY" or "CMYK"."""
    return profile[_COLOR_SPACE_FIELD].decode("latin-1").strip() if profile else None


def build_srgb_profile() -> bytes:
    """Return an sRGB profile."""
    return bytes(imagecodecs.cms_profile("srgb"))


def build_profile_from_codes(path: Path, primaries: int | None, transfer: int | None) -> bytes | None:
    """Return an RGB profile for the H.273 code points in the header of `path`, or None if they denote sRGB.

    Raises:
        DpobsError: If `transfer` is an HDR curve, which no profile of a result could describe.
    """
    if transfer in _HDR_TRANSFERS_BY_CODE:
        curve_name = _HDR_TRANSFERS_BY_CODE[transfer]
        raise DpobsError(f"{path}: the {curve_name} tone curve is not supported; export it as SDR or as linear TIFF")
    is_linear = transfer == _LINEAR_TRANSFER_CODE
    if primaries not in _PRIMARIES_BY_CODE and not is_linear:
        return None
    curve = np.linspace(0, 1, 1024, dtype=np.float32)
    if not is_linear:
        curve = np.where(curve <= 0.04045, curve / 12.92, ((curve + 0.055) / 1.055) ** 2.4)  # sRGB
    chromaticities = _PRIMARIES_BY_CODE.get(primaries or 0, _SRGB_PRIMARIES)
    profile = imagecodecs.cms_profile(
        "rgb", whitepoint=_D65_WHITE_POINT, primaries=chromaticities, transferfunction=curve
    )
    return bytes(profile)


def convert_to_srgb(pixels: np.ndarray, profile: bytes | None) -> np.ndarray | None:
    """Convert (H, W, C) uint8 `pixels` from `profile` to (H, W, 3) sRGB. Return None if `profile` is invalid."""
    color_space = get_color_space(profile)
    if color_space not in ("GRAY", "RGB", "CMYK"):
        return None
    if color_space == "GRAY":
        pixels = pixels[..., 0]
    try:
        return imagecodecs.cms_transform(
            pixels, profile, build_srgb_profile(), colorspace=color_space.lower(), outcolorspace="rgb"
        )
    except imagecodecs.CmsError, ValueError:
        return None


def detect_transfer(profile: bytes | None) -> str | None:
    """Return the tone curve of `profile`, "linear" or "gamma", or None if it is missing or invalid."""
    mid_gray = convert_to_srgb(np.full((1, 1, 3), 128, np.uint8), profile)
    if mid_gray is None:
        return None
    return "linear" if mid_gray.mean() >= _MIN_LINEAR_MID_GRAY else "gamma"
