import pytest
import torch
from scipy.signal import convolve2d

from dpobs.optics import ButterworthPSF, Pixel4PSF, Window, Windows, apply_defocus, build_camera

CAMERA = build_camera("pixel4", width=800)


def blur_plane(plane, window, radius, bank):
    """Return the (2, H, W) left and right views of a single plane."""
    windows = Windows.from_windows(CAMERA, [window])
    return apply_defocus(plane[None, None], torch.as_tensor(radius), bank, windows)[0, :, 0]


@pytest.mark.parametrize(("width", "height"), [(1, 1), (53, 47), (231, 107)])
def test_constant_kernel_matches_scipy_convolution(width, height):
    plane = torch.rand(height + 20, width + 20)
    bank = ButterworthPSF()
    kernels = bank.kernels(torch.zeros(1, 2), torch.tensor([-5.0]))[0]
    views = blur_plane(plane, Window(0, 0, width, height), -5.0, bank)
    for actual, kernel in zip(views, kernels, strict=True):
        expected = torch.from_numpy(convolve2d(plane, kernel, "same")[10:-10, 10:-10])
        torch.testing.assert_close(actual, expected, atol=1e-5, rtol=0)


def test_crop_uses_kernels_of_its_frame_position():
    frame = torch.rand(640, 840)
    bank = Pixel4PSF()
    expected = blur_plane(frame, Window(0, 0, 800, 600), -8.0, bank)[:, 100:200, 600:700]
    crop = frame[100:240, 600:740]
    torch.testing.assert_close(blur_plane(crop, Window(600, 100, 100, 100), -8.0, bank), expected, atol=1e-5, rtol=0)
    at_other_position = blur_plane(crop, Window(100, 400, 100, 100), -8.0, bank)
    assert (at_other_position - expected).abs().max() > 0.02


def test_output_is_continuous_across_cell_boundaries():
    # A horizontal line through all cells, with a radius that grows along x: a seam is a jump between columns.
    plane = torch.zeros(100, 840)
    plane[50] = 1
    views = blur_plane(plane, Window(0, 0, 800, 60), torch.linspace(-3, -12, 840), Pixel4PSF())
    change_over_frame = (views[..., 0] - views[..., -1]).abs().max()
    assert change_over_frame > 0.05
    assert views.diff(dim=-1).abs().max() < 0.01 * change_over_frame
