"""A PSF bank of randomized lenses, so that a model does not overfit to one camera."""

from functools import cache

import numpy as np
from torch import Tensor

from dpobs.errors import DpobsError
from dpobs.optics.butterworth import ButterworthPSF
from dpobs.optics.pixel4 import Pixel4PSF, PupilShape, build_pupil_kernels
from dpobs.optics.psf import CALIBRATED_COVERAGE, NEAR_RULES, GridPSF, PSFBank
from dpobs.registry import PSF_BANKS

# The `PupilShape` fields that make the kernels vary over the frame.
_OFF_AXIS_FIELDS = (
    "radial_stretch",
    "tangential_stretch",
    "gradient_x",
    "gradient_y",
    "split_shift",
    "split_shift_cubic",
)


@PSF_BANKS.register_module()
class VariedPSF(PSFBank):
    """Lenses that range from the Pixel 4 to ideal half disks, with a disparity of about 0.3 to 1 times the blur radius.

    Half of them are `Pixel4PSF` at other scales, with either `near` rule. One in sixteen is a `ButterworthPSF`, and
    the others are random `PupilShape` models. A lens depends only on its index.

    Args:
        lenses: The number of lenses.

    Raises:
        DpobsError: If `lenses` is less than 1.
    """

    def __init__(self, lenses: int = 96) -> None:
        if lenses < 1:
            raise DpobsError(f"lenses={lenses} must be at least 1")
        self.lenses = lenses

    def lens(self, index: int) -> PSFBank:
        return _build_lens(index)

    def kernels(self, field: Tensor, radius: Tensor) -> Tensor:
        return _build_lens(0).kernels(field, radius)


@cache
def _build_lens(index: int) -> PSFBank:
    rng = np.random.default_rng(index)
    near = NEAR_RULES[index // 2 % 2]
    if index % 2 == 0:
        return Pixel4PSF(radius=rng.uniform(11, 16), near=near)
    if index % 16 == 1:
        return ButterworthPSF(order=int(rng.choice([3, 6, 9])), cutoff=rng.uniform(0.4, 1), floor=rng.uniform(0.1, 0.4))
    grid = build_pupil_kernels(_sample_pupil_shape(rng))
    return GridPSF(grid, radius=rng.uniform(9, 15), coverage=CALIBRATED_COVERAGE, near=near)


def _sample_pupil_shape(rng: np.random.Generator) -> PupilShape:
    pixel4 = PupilShape()
    off_axis_scale = rng.uniform(0, 1.2)
    if rng.random() >= 0.7:
        off_axis_scale = 0.0  # the kernels are constant over the frame
    separation = rng.random()  # of the two photodiodes; 1 approaches ideal half disks
    return pixel4._replace(
        edge_width=rng.uniform(0.03, 0.15),
        rim_gain=rng.uniform(-0.3, 1),
        split_sharpness=1.8 * 15**separation,
        crosstalk=0.14 * (1 - separation) * rng.random(),
        **{name: getattr(pixel4, name) * off_axis_scale * rng.uniform(0.5, 1) for name in _OFF_AXIS_FIELDS},
    )
