"""Masks for stored samples that have a ground truth but no mask files."""

import torch.nn.functional as F
from torch import Tensor

from dpobs.structures import Sample
from dpobs.synthesis.masks import compute_changed_mask

MASK_KEYS = ("mask", "mask_left", "mask_right")

_WINDOW_SIZE = 5
_MIN_IDENTICAL_FRACTION = 0.05  # of the unclipped windows; independent noise leaves almost none identical
_NOISE_QUANTILE = 0.25  # at least this fraction of an image is assumed to be unobstructed
_NOISE_FACTOR = 3


def derive_mask(obstructed: Tensor, clean: Tensor) -> Tensor:
    """Mark the pixels where two (C, H, W) images in [0, 1] differ, as a (1, H, W) float mask.

    If the images are identical in places, as rendered ones are, this is DPRRN's rule: any difference of an 8-bit
    level counts. Separate exposures differ everywhere, so their local mean difference must exceed the noise.
    """
    changed = compute_changed_mask(obstructed, clean).float()
    is_unclipped = ((clean > 0) & (clean < 1)).any(0, keepdim=True)
    is_identical = _average_locally(changed)[is_unclipped] == 0
    if not is_identical.numel() or is_identical.float().mean() >= _MIN_IDENTICAL_FRACTION:
        return changed
    difference = _average_locally((obstructed - clean).abs().mean(0, keepdim=True))
    values = difference[is_unclipped]
    noise_level = values.kthvalue(max(1, int(_NOISE_QUANTILE * len(values)))).values
    return (difference > _NOISE_FACTOR * noise_level).float()


def add_missing_masks(sample: Sample) -> Sample:
    """Return `sample` with all `MASK_KEYS`. A missing one comes from the other masks, or else from `derive_mask`."""
    masks = {key: sample[key] for key in MASK_KEYS if key in sample}
    if not masks and "clean_left" in sample:
        masks = {f"mask_{view}": derive_mask(sample[view], sample[f"clean_{view}"]) for view in ("left", "right")}
    if "mask" not in masks:
        if masks and masks["mask_left"].shape[1:] == sample["image"].shape[1:]:
            masks["mask"] = masks["mask_left"].maximum(masks["mask_right"])
        else:
            masks["mask"] = derive_mask(sample["image"], sample["clean"])
    return sample | {key: masks.get(key, masks["mask"]) for key in MASK_KEYS}


def _average_locally(values: Tensor) -> Tensor:
    return F.avg_pool2d(values, _WINDOW_SIZE, stride=1, padding=_WINDOW_SIZE // 2, count_include_pad=False)
