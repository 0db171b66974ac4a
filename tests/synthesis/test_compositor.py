import pytest
import torch
from scipy.signal import convolve2d

from dpobs.optics import ButterworthPSF, Pixel4PSF, Window, Windows, build_camera, compute_blur_radius
from dpobs.synthesis import Compositor, Layer

CAMERA = build_camera("pixel4", width=800)
WINDOWS = Windows.from_windows(CAMERA, [Window(300, 200, 64, 48)])
LINEAR_SPACE = torch.tensor([False])
GAMMA_SPACE = torch.tensor([True])


@pytest.fixture
def square():
    """The (1, 1, 1, 48, 64) opacity of a centered 12×12 square."""
    opacity = torch.zeros(1, 1, 1, 48, 64)
    opacity[..., 18:30, 26:38] = 1
    return opacity


def compute_kernel_pair(bank, distance):
    return bank.kernels(torch.zeros(1, 2), compute_blur_radius(CAMERA, torch.tensor([distance])))[0]


def convolve_plane(plane, kernel):
    return torch.from_numpy(convolve2d(plane, kernel, "same"))


@pytest.mark.parametrize(("gamma", "in_gamma_space"), [(1.0, LINEAR_SPACE), (2.2, GAMMA_SPACE)])
def test_views_match_formula_and_unobstructed_pixels_are_unchanged(square, gamma, in_gamma_space):
    bank = ButterworthPSF()
    color = torch.rand(48, 64)
    scene = torch.rand(1, 2, 1, 48, 64)
    views, _ = Compositor(bank)(Layer(square * color, square, 0.15), scene, WINDOWS, in_gamma_space)

    opacity = square[0, 0, 0]
    for actual, background, kernel in zip(views[0, :, 0], scene[0, :, 0], compute_kernel_pair(bank, 0.15), strict=True):
        foreground = convolve_plane(opacity * color ** (1 / gamma), kernel)
        blurred_opacity = convolve_plane(opacity, kernel)
        expected = (foreground + (1 - blurred_opacity) * background ** (1 / gamma)) ** gamma
        torch.testing.assert_close(actual, expected, atol=2e-5, rtol=0)
        assert torch.equal(actual[blurred_opacity == 0], background[blurred_opacity == 0])


def test_blur_composite_matches_freq_dp_net_algorithm_1(square):
    bank = ButterworthPSF()
    mask = square[0, 0, 0]
    texture = torch.rand(3, 48, 64)
    left = torch.rand(1, 48, 64)
    right = torch.rand(1, 48, 64)
    image = torch.rand(3, 48, 64)
    left_kernel, right_kernel = compute_kernel_pair(bank, 0.15)

    def apply_algorithm_1(clean, fence, kernel):
        blurred = convolve_plane(clean * (1 - mask) + fence * mask, kernel)
        blurred_mask = convolve_plane(mask, kernel)
        return clean * (1 - blurred_mask) + blurred * blurred_mask

    scene = torch.stack([left.expand(3, -1, -1), right.expand(3, -1, -1), image])[None] ** 2.2
    layer = Layer(square * texture**2.2, square, 0.15)
    views, _ = Compositor(bank, blur_composite=True)(layer, scene, WINDOWS, GAMMA_SPACE)
    actual = views[0] ** (1 / 2.2)

    expected = {  # by (view, channel)
        (0, 1): apply_algorithm_1(left[0], texture[1], left_kernel),
        (1, 1): apply_algorithm_1(right[0], texture[1], right_kernel),
    }
    for channel in range(3):
        expected[2, channel] = apply_algorithm_1(image[channel], texture[channel], (left_kernel + right_kernel) / 2)
    for index, plane in expected.items():
        torch.testing.assert_close(actual[index], plane, atol=2e-5, rtol=0)


def test_near_object_is_further_right_in_left_view(square):
    layer = Layer(torch.zeros_like(square), square, 0.1)
    _, opacity = Compositor(Pixel4PSF())(layer, torch.ones(1, 2, 1, 48, 64), WINDOWS, LINEAR_SPACE)
    column_mass = opacity[0, :, 0].sum(1)
    left_centroid, right_centroid = (column_mass @ torch.arange(64.0) / column_mass.sum(1)).tolist()
    assert right_centroid - left_centroid == pytest.approx(-8 * 800 / 2016, rel=0.1)


def test_layer_with_zero_opacity_is_additive(square):
    scene = torch.full((1, 2, 1, 48, 64), 0.25)
    layer = Layer(square / 2, torch.zeros_like(square), 0.2)
    views, opacity = Compositor(ButterworthPSF())(layer, scene, WINDOWS, LINEAR_SPACE)
    assert opacity.max() < 1e-6
    assert (views - scene).sum((2, 3, 4))[0].tolist() == pytest.approx([72, 72], rel=1e-3)


def test_per_view_radiance_is_composited_into_matching_view(square):
    radiance = square * torch.tensor([[0.1, 0.2, 0.3], [0.4, 0.5, 0.6]])[..., None, None]
    black_scene = torch.zeros(1, 2, 3, 48, 64)
    views, _ = Compositor(Pixel4PSF())(Layer(radiance, square, 0.25), black_scene, WINDOWS, LINEAR_SPACE)
    torch.testing.assert_close(views[..., 24, 32], radiance[..., 24, 32], atol=1e-3, rtol=0)
