import numpy as np
import pytest
import torch

from dpobs import DpobsError
from dpobs.optics import ButterworthPSF, CalibratedPSF, Pixel4PSF, VariedPSF
from dpobs.optics.butterworth import build_butterworth_kernels
from dpobs.optics.psf import compute_centroids, compute_standard_deviations

# The field coordinates of the 6×8 calibration cells, and the blur radius of the calibration.
CELL_CENTERS = torch.tensor([[(x - 3.5) / 6, (y - 2.5) / 4.5] for y in range(6) for x in range(8)])
CELL_RADII = torch.full((48,), 13.0)
FRAME_CENTER = torch.zeros(1, 2)


def compute_disparities(kernels):
    """Return the (N,) x centroid of each right kernel minus that of the left kernel."""
    return compute_centroids(kernels)[..., 0].diff()[:, 0]


@pytest.fixture
def measured_kernels(calibration):
    return torch.from_numpy(np.stack([np.load(path) for path in calibration], axis=1))


def test_centroid_and_standard_deviation_of_two_tap_kernel():
    kernel = torch.zeros(5, 5)
    kernel[1, 2] = kernel[1, 4] = 0.5
    assert compute_centroids(kernel).tolist() == [1, -1]
    assert compute_standard_deviations(kernel).tolist() == [1, 0]


def test_pixel4_model_is_within_15_percent_of_every_calibrated_cell(measured_kernels):
    kernels = Pixel4PSF().kernels(CELL_CENTERS, CELL_RADII)
    assert (compute_disparities(kernels) / compute_disparities(measured_kernels) - 1).abs().max() < 0.15
    assert (compute_standard_deviations(kernels) / compute_standard_deviations(measured_kernels) - 1).abs().max() < 0.15


def test_pixel4_disparity_by_blur_radius():
    kernels = Pixel4PSF().kernels(torch.zeros(4, 2), torch.tensor([-19.6, -13.0, -7.7, -3.8]))
    assert compute_disparities(kernels).tolist() == pytest.approx([-8, -5.3, -3.2, -1.5], rel=0.1)


def test_calibrated_kernels_are_centered_and_keep_their_moments(calibration, measured_kernels):
    kernels = CalibratedPSF(*calibration).kernels(CELL_CENTERS, CELL_RADII)
    assert compute_centroids(kernels).mean(1).abs().max() < 0.05
    torch.testing.assert_close(compute_disparities(kernels), compute_disparities(measured_kernels), rtol=0.02, atol=0)
    torch.testing.assert_close(
        compute_standard_deviations(kernels), compute_standard_deviations(measured_kernels), rtol=0.03, atol=0
    )


def test_invalid_calibration_file_is_named_in_error(tmp_path):
    even_size_path = tmp_path / "even.npy"
    np.save(even_size_path, np.ones((48, 4, 4)))
    with pytest.raises(DpobsError, match=r"even\.npy: has shape"):
        CalibratedPSF(even_size_path, even_size_path)
    with pytest.raises(DpobsError, match=r"missing\.npy"):
        CalibratedPSF(tmp_path / "missing.npy", even_size_path)


@pytest.mark.parametrize(
    ("radius", "profile", "expected_size", "expected_centroid", "expected_center_tap"),
    [
        (5, (3, 0.8, 0.1), 13, 1.5790, 0.002787),
        (10, (6, 1.0, 0.2), 25, 2.6350, 0.002234),
        (20, (9, 0.8, 0.2), 47, 5.9630, 0.000332),
    ],
)
def test_butterworth_kernels_match_reference_values(
    radius, profile, expected_size, expected_centroid, expected_center_tap
):
    kernels = build_butterworth_kernels(radius, *profile)
    assert kernels.shape == (2, expected_size, expected_size)
    assert compute_centroids(kernels)[0, 0].item() == pytest.approx(expected_centroid, abs=1e-4)
    center = expected_size // 2
    assert kernels.mean(0)[center, center].item() == pytest.approx(expected_center_tap, abs=1e-6)
    near_kernels = ButterworthPSF(*profile).kernels(FRAME_CENTER, torch.tensor([-float(radius)]))
    torch.testing.assert_close(near_kernels[0], kernels)


@pytest.mark.parametrize("bank", [Pixel4PSF(), Pixel4PSF(near="swap"), ButterworthPSF()])
def test_kernels_are_normalized_and_disparity_has_sign_of_radius(bank):
    radius = torch.tensor([-30, -7.3, -0.6, 0, 0.6, 7.3])
    kernels = bank.kernels(torch.rand(6, 2) * 2 - 1, radius)
    torch.testing.assert_close(kernels.sum((-2, -1)), torch.ones(6, 2))
    assert compute_disparities(kernels).round(decimals=3).sign().tolist() == radius.sign().tolist()
    assert kernels[3].amax((-2, -1)).tolist() == pytest.approx([1, 1], abs=1e-5)  # radius 0 is the identity


def test_varied_lenses_span_disparity_ratios_from_phone_to_half_disk():
    bank = VariedPSF()
    radius = torch.tensor([-12.0])
    disparities = [compute_disparities(bank.lens(index).kernels(FRAME_CENTER, radius)) for index in range(96)]
    ratios = torch.cat(disparities) / radius
    assert 0.2 < ratios.min() < 0.33
    assert 0.85 < ratios.max() < 1.1
