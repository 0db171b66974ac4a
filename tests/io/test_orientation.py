import numpy as np
import pytest

from dpobs.io.orientation import apply_orientation, make_contiguous


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("shape", [(5, 7, 1), (5, 7, 3), (5, 7, 4), (1, 7, 3), (5, 1, 1)])
def test_make_contiguous_preserves_the_pixels(rng, orientation, shape):
    pixels = apply_orientation(rng.integers(0, 65536, shape, np.uint16), orientation)
    actual = make_contiguous(pixels)
    assert actual.flags.c_contiguous
    np.testing.assert_array_equal(actual, pixels, strict=True)
