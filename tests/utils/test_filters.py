import numpy as np
import pytest
import scipy.signal
import torch

from dpobs.utils.filters import filter_separable


@pytest.mark.parametrize("padding", [0, 2])
def test_filter_separable_equals_2d_cross_correlation(padding):
    images = torch.rand(2, 3, 8, 9, dtype=torch.float64)
    kernel_x = torch.rand(5, dtype=torch.float64)
    kernel_y = torch.rand(3, dtype=torch.float64)
    padded = np.pad(images, ((0, 0), (0, 0), (padding, padding), (padding, padding)))
    expected = scipy.signal.correlate(padded, np.outer(kernel_y, kernel_x)[None, None], mode="valid")
    np.testing.assert_allclose(filter_separable(images, kernel_x, kernel_y, padding), expected)
