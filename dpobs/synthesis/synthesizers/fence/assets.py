"""Reading photographed fences as RGBA textures."""

import math
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from dpobs.errors import DpobsError
from dpobs.io.capture import read_display_image
from dpobs.io.images import read_image
from dpobs.io.listing import find_images
from dpobs.io.masks import pixels_to_mask, read_mask
from dpobs.structures import DISPLAY_GAMMA
from dpobs.utils.image_ops import apply_gamma

_MAX_TEXTURE_SIZE = 1024


def read_fence_textures(directory: Path, mask_marks: str | None) -> dict[str, Tensor]:
    """Read fence assets: `NAME.png` with an alpha channel, or `NAME.*` with a mask file `NAME_mask.*`.

    Args:
        directory: The directory to search, including its subdirectories.
        mask_marks: The color of the fence in mask files, "white" or "black". None selects the less frequent one.

    Returns:
        (4, h, w) linear RGB and opacity, keyed by the lowercase relative path without its suffix.

    Raises:
        DpobsError: If there are no assets, or an asset's mask is missing, ambiguous or of a different size.
    """
    paths = {path.relative_to(directory).with_suffix("").as_posix().lower(): path for path in find_images(directory)}
    textures = {}
    for name, path in paths.items():
        if name.endswith("_mask"):
            continue
        image = read_display_image(path)
        if mask_path := paths.get(f"{name}_mask"):
            mask = read_mask(mask_path)
            if mask.shape[1:] != image.shape[1:]:
                raise DpobsError(
                    f"{mask_path}: has size {mask.shape[2]}×{mask.shape[1]}; "
                    f"expected {image.shape[2]}×{image.shape[1]}, the size of {path.name}"
                )
            opacity = _convert_mask_to_opacity(mask, mask_marks, mask_path)
        else:
            opacity = _read_alpha_channel(path)
        texture = torch.cat([apply_gamma(image.expand(3, -1, -1), DISPLAY_GAMMA), opacity])
        downsampling_factor = math.ceil(max(texture.shape) / _MAX_TEXTURE_SIZE)
        textures[name] = F.avg_pool2d(texture, downsampling_factor, ceil_mode=True)
    if not textures:
        raise DpobsError(f"{directory}: contains no fence images; add NAME.png with transparency or with NAME_mask.png")
    return textures


def _convert_mask_to_opacity(mask: Tensor, mask_marks: str | None, path: Path) -> Tensor:
    if mask_marks is None:
        white_fraction = float(mask.mean())
        if 0.4 < white_fraction < 0.6:
            raise DpobsError(
                f"{path}: is {white_fraction:.0%} white, so the fence color is ambiguous; "
                "set mask_marks to 'white' or 'black'"
            )
        mask_marks = "black" if white_fraction > 0.5 else "white"
    return 1 - mask if mask_marks == "black" else mask


def _read_alpha_channel(path: Path) -> Tensor:
    pixels = read_image(path).pixels
    has_transparency = pixels.shape[2] == 4 and pixels[..., 3].min() < pixels[..., 3].max() / 2
    if not has_transparency:
        raise DpobsError(f"{path}: has no transparency; add an alpha channel or a mask file {path.stem}_mask.png")
    return pixels_to_mask(pixels)
