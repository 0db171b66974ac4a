"""A model's correction at its working resolution, resized to the resolution of the image."""

from collections.abc import Sequence

import torch
from torch import Tensor

from dpobs.inference.analysis_grid import apply_ramp
from dpobs.structures import Sample
from dpobs.utils.image_ops import is_all_zero
from dpobs.utils.resampling import find_source_rows, resample

_MIN_MASK_IN_HOLE = 0.51  # just above the 0.5 at which masks are thresholded
_MIN_OBSTRUCTED_RESIDUAL = 0.04
_REPAINTED_OPACITY_RANGE = (0.1, 0.3)
_MIN_RETAINED_VARIANCE = 0.65  # below 1, because the residual carries some of the image's noise too


class Correction:
    """Applies a predicted residual to the full-resolution image, or to some of its rows.

    Only the residual is upsampled, so unobstructed pixels keep all of their detail.

    Args:
        outputs: Any of these, at the working resolution: `residual` (C, h, w), which is added to the image;
            `detail_gain` (1, h, w), whose product with the image is added too; `mask` and `opacity` (1, h, w); and
            `hole` (1, h, w), outside which the image is unchanged.
        size: The (height, width) of the image.
        rows: The consecutive rows of the image that `apply`, `is_zero` and `compute_mask` refer to.
    """

    def __init__(self, outputs: Sample, size: Sequence[int], rows: slice = slice(None)) -> None:
        self._outputs = outputs
        self._size = size
        self._rows = rows

    def select_rows(self, rows: slice) -> Correction:
        """Return the correction of consecutive `rows` of the image."""
        return Correction(self._outputs, self._size, rows)

    @property
    def is_zero(self) -> bool:
        """Whether `apply` is certain to return its input."""
        maps = [self._outputs[name] for name in ("residual", "detail_gain") if name in self._outputs]
        source_rows = find_source_rows(maps[0].shape[1], self._size[0], self._rows)
        return all(is_all_zero(values[:, source_rows]) for values in maps)

    @property
    def has_residual(self) -> bool:
        """Whether the model restores the image, which `apply` requires."""
        return "residual" in self._outputs

    @property
    def has_mask(self) -> bool:
        """Whether the model detects the obstruction, which `compute_mask` requires."""
        return "mask" in self._outputs

    @property
    def obstructed_fraction(self) -> float:
        """The fraction of the frame where the mask exceeds 0.5 or, without a mask, where the residual is large."""
        if self.has_mask:
            is_obstructed = self._outputs["mask"] > 0.5
        else:
            is_obstructed = self._outputs["residual"].abs() > _MIN_OBSTRUCTED_RESIDUAL
        return int(is_obstructed.count_nonzero()) / is_obstructed.numel()

    def apply(self, image: Tensor) -> Tensor:
        """Restore a (C, H, W) `image` in [0, 1] and in the model's tone curve. The result is a new tensor in [0, 1]."""
        residual = self._resample("residual")
        if "detail_gain" in self._outputs:
            restored = residual.addcmul(1 + self._resample("detail_gain"), image)
        else:
            restored = image + residual
        if (hole := self._resample_hole()) is not None:
            restored = torch.where(hole, restored, image)
        return restored.clamp_(0, 1)

    def compute_grain_loss(self) -> Tensor | None:
        """Return the (1, h, w) standard deviation of the noise that `apply` removes, relative to that of the image.

        It is None unless the model estimates an opacity and a detail gain.
        """
        if not {"opacity", "detail_gain"} <= self._outputs.keys():
            return None
        retained_variance = (1 + self._outputs["detail_gain"]).square_()
        lost_variance = (_MIN_RETAINED_VARIANCE - retained_variance).clamp_(min=0)
        return lost_variance.sqrt_() * apply_ramp(self._outputs["opacity"], _REPAINTED_OPACITY_RANGE)

    def compute_mask(self) -> Tensor:
        """Return the (1, H, W) mask in [0, 1], at the resolution of the image."""
        mask = self._resample("mask")
        hole = self._resample_hole()
        return mask if hole is None else torch.maximum(mask, _MIN_MASK_IN_HOLE * hole)

    def _resample(self, name: str) -> Tensor:
        return resample(self._outputs[name], self._size, self._rows)

    def _resample_hole(self) -> Tensor | None:
        """Return the Boolean hole if it is resized, which spreads the residual beyond it and shifts the mask's edge."""
        if "hole" not in self._outputs or self._outputs["hole"].shape[1:] == tuple(self._size):
            return None
        return self._resample("hole") >= 0.5
