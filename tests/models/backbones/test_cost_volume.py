import pytest
import torch

from dpobs.models.backbones import CostVolume
from dpobs.optics import Pixel4PSF, Window, Windows, apply_defocus, build_camera


@pytest.mark.parametrize(("blur_radius", "expected_shift"), [(-13.0, 2.5), (13.0, 0)])
def test_disparity_sign_matches_real_captures(blur_radius, expected_shift):
    # A blur radius of -13 px (nearer than focus) is 5.3 px of disparity, and half of that at the features' resolution.
    windows = Windows.from_windows(build_camera("pixel4"), [Window(900, 700, 200, 120)])
    scene = torch.randn(1, 1, 180, 260) * 20
    views = apply_defocus(scene, torch.tensor(blur_radius), Pixel4PSF(), windows)[:, :, 0]
    backbone = CostVolume(2, blocks=1)
    peak_index = backbone.compute_costs(views).mean((0, 2, 3)).argmax()
    assert backbone.shifts[peak_index] == pytest.approx(expected_shift, abs=0.75)

    output = backbone(views)
    assert output.features.shape[1:] == (136, 60, 100)
    assert [features.shape[1:] for features in output.coarse_features] == [(272, 30, 50), (544, 15, 25)]
