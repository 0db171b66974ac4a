import pytest
import torch

from dpobs import DpobsError
from dpobs.optics import build_camera, compute_blur_radius


def test_pixel4_blur_radius_by_distance():
    radius = compute_blur_radius(build_camera("pixel4"), torch.tensor([0.1, 0.15, 0.25, 0.5, 1.0, 10.0]))
    assert radius.tolist() == pytest.approx([-19.6, -13.0, -7.7, -3.8, -1.8, 0], abs=0.06)


def test_dprrn_profile_matches_reference_blur_diameters_and_intrinsics():
    camera = build_camera("dprrn", width=800)
    diameter = -2 * compute_blur_radius(camera, torch.tensor([0.05, 0.1, 0.15, 0.2, 0.25]))
    assert diameter.tolist() == pytest.approx([32.2, 16.0, 10.6, 7.9, 6.3], abs=0.06)
    expected = [1621.3 / 2.52, 1020.307 / 2.52, 745.295 / 2.52]
    assert [camera.focal_pixels, *camera.principal_point] == pytest.approx(expected, abs=0.01)


def test_custom_camera_follows_thin_lens_equation():
    camera = build_camera(focal_length_mm=50, f_number=2, sensor_width_mm=36, width=3600, focus_distance=2.0)
    # The circle of confusion at infinity has the diameter f² / (N (s - f)), and a pixel is 0.01 mm wide.
    assert compute_blur_radius(camera, torch.tensor(1e9)).item() == pytest.approx(50**2 / (2 * 1950) / 2 / 0.01)


def test_frame_height_follows_aspect_ratio():
    assert build_camera("canon").size == (1680, 1120)


def test_missing_camera_field_is_rejected():
    with pytest.raises(DpobsError, match="missing a required argument: 'f_number'"):
        build_camera(focal_length_mm=50)


@pytest.mark.parametrize(("name", "value"), [("f_number", 0), ("width", -1), ("focus_distance", 0.004)])
def test_invalid_camera_field_is_named_in_error(name, value):
    with pytest.raises(DpobsError, match=f"{name}={value}"):
        build_camera("pixel4", **{name: value})
