"""The mask rules, which define the pixels that count as obstructed."""

from torch import Tensor

from dpobs.structures import DISPLAY_GAMMA, Sample
from dpobs.utils.image_ops import apply_gamma

MASK_RULES = ("opacity", "changed", "sharp")
OPACITY_THRESHOLD = 0.1  # on the blurred opacity
SHARP_OPACITY_THRESHOLD = 0.5  # on the unblurred opacity
_BRIGHTNESS_THRESHOLD = 0.03  # gamma-encoded: about 8 of 255 levels


def compute_changed_mask(obstructed: Tensor, clean: Tensor) -> Tensor:
    """Apply DPRRN's mask rule: a pixel is obstructed if any channel differs after 8-bit quantization.

    Args:
        obstructed, clean: (..., C, H, W) images in [0, 1].

    Returns:
        (..., 1, H, W) boolean mask.
    """
    return ((obstructed * 255).round() != (clean * 255).round()).any(-3, keepdim=True)


def compute_brightened_mask(obstructed: Tensor, clean: Tensor) -> Tensor:
    """Find the pixels where added light visibly raises any channel.

    Args:
        obstructed, clean: (..., C, H, W) linear light.

    Returns:
        (..., 1, H, W) boolean mask.
    """
    obstructed = apply_gamma(obstructed.clamp(max=1), 1 / DISPLAY_GAMMA)
    clean = apply_gamma(clean.clamp(max=1), 1 / DISPLAY_GAMMA)
    return (obstructed - clean).amax(-3, keepdim=True) > _BRIGHTNESS_THRESHOLD


def build_mask_dict(left: Tensor, right: Tensor, combined: Tensor | None = None) -> Sample:
    """Build the float `mask_left`, `mask_right` and `mask` entries of a sample.

    Args:
        left, right: Boolean masks of the two views.
        combined: Boolean mask of the color image. Defaults to the union of `left` and `right`.
    """
    if combined is None:
        combined = left | right
    return {"mask_left": left.float(), "mask_right": right.float(), "mask": combined.float()}
