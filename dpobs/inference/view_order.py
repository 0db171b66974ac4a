"""Detection of swapped views, by running the model on the other order.

The sign of the disparity cannot tell: a scene behind focus has the same sign as an obstruction in swapped views.
"""

from collections.abc import Iterator, Mapping
from enum import Enum, auto
from functools import cached_property

import cv2
import numpy as np
import torch

from dpobs.inference.correction import Correction
from dpobs.inference.predictor import Predictor
from dpobs.io.disparity import estimate_coarse_disparity
from dpobs.io.exposure import Exposure
from dpobs.io.pyramid import get_size, scale_size
from dpobs.structures import Sample
from dpobs.utils.image_ops import compute_working_size

# Lengths are in pixels at the model's working resolution.
_DISPARITY_STRIDE = 4
_PROBE_SIDE = 160
_PROBE_COUNT = 2
_DISPARITY_RANGE = (0.7, 2.7)  # in-focus scenes stay below this range, and outliers are clipped to it
_MIN_MEAN_DISPARITY = 0.1  # of a probe window, in excess of the lower end of `_DISPARITY_RANGE`

# Thresholds on `Correction.obstructed_fraction`. benchmarks/geometry.py prints its distribution.
_CONCLUSIVE_FRACTION = 0.1  # with this much in the given order, the other order is not tried
_MIN_PROBE_FRACTION = 0.05
_MIN_SUSPECT_FRACTION = 0.015
_MIN_SWAP_FRACTION = 0.03
_MIN_FRACTION_RATIO = 1.5  # of the other order to the given one
_MAX_NEAR_SUBJECT_FRACTION = 0.25


class ViewOrder(Enum):
    """The outcome of `ViewOrderChecker`."""

    AS_GIVEN = auto()
    SUSPECT = auto()  # the given order was used, but the other one finds an obstruction
    SWAPPED = auto()  # the other order was used


class ViewOrderChecker:
    """Tests whether the model of `predictor` finds an obstruction in the other view order.

    The other order first runs on small windows where the disparity has the wrong sign, and on the whole frame only if
    it finds an obstruction there.
    """

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor

    def __call__(
        self,
        correction: Correction,
        sample: Sample,
        scale: float | None,
        exposures: Mapping[str, Exposure],
        may_swap: bool,
    ) -> tuple[ViewOrder, Correction]:
        """Check the view order of `sample`.

        Args:
            correction: The prediction for the given order.
            sample: As in `Predictor.predict_correction`.
            scale: Likewise.
            exposures: Likewise.
            may_swap: Whether the order is unknown, so that strong evidence may change it.

        Returns:
            The outcome, and the correction to apply.
        """
        model = self._predictor.model
        # A second call would advance the state of a recurrent model.
        if "left" not in model.inputs or "mask" in model.inputs or model.is_stateful:
            return ViewOrder.AS_GIVEN, correction
        given_fraction = correction.obstructed_fraction
        if given_fraction >= _CONCLUSIVE_FRACTION:
            return ViewOrder.AS_GIVEN, correction

        swapped = sample | {"left": sample["right"], "right": sample["left"]}
        if not self._probe_windows(swapped, scale, exposures):
            return ViewOrder.AS_GIVEN, correction
        if not self.preserves_near_subjects:  # the whole frame would be no better evidence
            return ViewOrder.SUSPECT if given_fraction < _MIN_SUSPECT_FRACTION else ViewOrder.AS_GIVEN, correction

        other = self._predictor.predict_correction(swapped, scale, exposures, prefer_opacity=True)
        if other.obstructed_fraction < max(_MIN_SUSPECT_FRACTION, _MIN_FRACTION_RATIO * given_fraction):
            return ViewOrder.AS_GIVEN, correction
        if may_swap and other.obstructed_fraction >= _MIN_SWAP_FRACTION:
            return ViewOrder.SWAPPED, other
        return ViewOrder.SUSPECT, correction

    @cached_property
    def preserves_near_subjects(self) -> bool:
        """Whether the model leaves a photo unchanged that is entirely nearer than focus.

        With swapped views, a clean scene behind focus looks like that. Most models take it for an obstruction.
        """
        from skimage.data import astronaut

        photo = cv2.GaussianBlur(cv2.pyrDown(astronaut()[..., 1]), (0, 0), 1.5)
        scene = torch.from_numpy(photo)[None] / 255
        left, right = scene[..., :-2], scene[..., 2:]
        sample = {"left": left, "right": right, "image": (left + right) / 2}
        correction = self._predictor.predict_correction(sample, prefer_opacity=True)
        return correction.obstructed_fraction < _MAX_NEAR_SUBJECT_FRACTION

    def _probe_windows(self, sample: Sample, scale: float | None, exposures: Mapping[str, Exposure]) -> bool:
        """Return whether the model finds an obstruction in any of the windows that are most clearly near."""
        view_size = get_size(sample["left"])
        _, working_width = compute_working_size(view_size[::-1], self._predictor.working.frame_width, scale)
        working_scale = working_width / view_size.width
        map_size = scale_size(view_size, min(1, working_scale / _DISPARITY_STRIDE))
        disparity = estimate_coarse_disparity(sample["left"], sample["right"], map_size)
        disparity *= working_width / map_size.width
        for bounds in _find_near_windows(disparity, round(_PROBE_SIDE * map_size.width / working_width)):
            window = {name: _crop_window(values, bounds) for name, values in sample.items()}
            correction = self._predictor.predict_correction(window, working_scale, exposures, prefer_opacity=True)
            if correction.obstructed_fraction >= _MIN_PROBE_FRACTION:
                return True
        return False


type _Bounds = tuple[float, float, float, float]  # top, bottom, left and right, as fractions of the frame


def _find_near_windows(disparity: np.ndarray, side: int) -> Iterator[_Bounds]:
    """Yield up to `_PROBE_COUNT` windows of an (H, W) `disparity` map, in descending order of their mean."""
    height, width = disparity.shape
    window_height, window_width = min(side, height), min(side, width)
    excess = np.clip(disparity, *_DISPARITY_RANGE) - _DISPARITY_RANGE[0]
    for _ in range(_PROBE_COUNT):
        means = cv2.blur(excess, (window_width, window_height), anchor=(0, 0))
        _, mean, _, (left, top) = cv2.minMaxLoc(means[: height - window_height + 1, : width - window_width + 1])
        if mean < _MIN_MEAN_DISPARITY:
            return
        bottom, right = top + window_height, left + window_width
        yield top / height, bottom / height, left / width, right / width
        excess[top:bottom, left:right] = 0


def _crop_window(values: torch.Tensor, bounds: _Bounds) -> torch.Tensor:
    """Crop a (C, H, W) tensor to at least one pixel."""
    _, height, width = values.shape
    top, bottom, left, right = bounds
    rows = slice(int(top * height), max(round(bottom * height), int(top * height) + 1))
    columns = slice(int(left * width), max(round(right * width), int(left * width) + 1))
    return values[:, rows, columns]
