import cv2
import numpy as np
import pytest
import torch

from dpobs import DpobsError
from dpobs.optics import Window, Windows, build_camera
from dpobs.synthesis import Fence, Shot
from dpobs.synthesis.base import render_layers
from dpobs.synthesis.synthesizers.fence.patterns import FAMILIES
from dpobs.synthesis.synthesizers.fence.synthesizer import UNSEEN_FAMILIES

CAMERA = build_camera("pixel4", width=400)
FRAME = Window(0, 0, 400, 300)

# An asset of red vertical bars that cover 30% of the area. Channels are in OpenCV's BGR order.
ASSET_MASK = np.tile(np.uint8([255] * 3 + [0] * 7), (60, 8))
ASSET_IMAGE = np.dstack([np.zeros_like(ASSET_MASK), np.zeros_like(ASSET_MASK), ASSET_MASK])
RGBA_ASSET = {"a.png": np.dstack([ASSET_IMAGE, ASSET_MASK])}


def draw_parameters(fence, seed=0):
    return fence.draw(np.random.default_rng(seed), CAMERA, FRAME)


def render_layer(parameters, window=FRAME, channel_count=3):
    shot = Shot(Windows.from_windows(CAMERA, [window]), torch.zeros(1, 1, channel_count, 3, 4))
    return render_layers(Fence(), [parameters], shot)[0]


def build_asset_fence(directory, files, mask_marks=None):
    directory.mkdir(exist_ok=True)
    for filename, pixels in files.items():
        cv2.imwrite(str(directory / filename), pixels)
    return Fence(assets=str(directory), mask_marks=mask_marks, brightness=1, tint=0)


@pytest.mark.parametrize("family", FAMILIES)
def test_family_is_sparse_premultiplied_and_consistent_between_crop_and_frame(family):
    for seed in range(4):
        parameters = draw_parameters(Fence(families=[family], distance=0.4), seed)
        frame = render_layer(parameters)
        crop = render_layer(parameters, Window(100, 50, 64, 48), channel_count=1)
        assert 0.02 < frame.opacity.mean() < 0.55
        assert ((frame.radiance >= 0) & (frame.radiance <= frame.opacity)).all()
        assert (crop.radiance[0, 0, 0] - frame.radiance[0, 0, 1, 50:98, 100:164]).abs().mean() < 1e-3


def test_pitch_and_gauge_are_in_millimeters():
    parameters = draw_parameters(Fence(families=["bars"], distance=0.4, perspective=0, roll=0, sag_mm=0))
    profile = render_layer(parameters).opacity[0, 0, 0].median(0).values
    rising_edges = ((profile[1:] > 0.5) & (profile[:-1] <= 0.5)).nonzero()[:, 0]
    pixels_per_mm = CAMERA.focal_pixels / 400
    assert rising_edges.diff().float().mean() == pytest.approx(parameters.surface.pitch_mm * pixels_per_mm, abs=0.5)
    bar_width = profile[rising_edges[1] - 3 : rising_edges[2] - 3].sum()
    assert bar_width == pytest.approx(parameters.surface.gauge_mm * pixels_per_mm, abs=0.1)


def test_unseen_families_occur_only_in_test_split():
    families = {
        split: {draw_parameters(Fence().for_split(split), seed).surface.family for seed in range(80)}
        for split in ("train", "val", "test")
    }
    assert families["test"] == set(FAMILIES)
    assert families["train"] == families["val"] == set(FAMILIES) - set(UNSEEN_FAMILIES)


def test_rgb_gains_change_radiance_but_not_opacity():
    parameters = draw_parameters(Fence(brightness=0.3))
    original = render_layer(parameters)
    tinted = render_layer(parameters._replace(rgb_gains=(0.1, 0.2, 0.05)))
    assert torch.equal(original.opacity, tinted.opacity)
    assert not torch.equal(original.radiance, tinted.radiance)


def test_asset_color_and_opacity_stay_aligned(tmp_path):
    layer = render_layer(draw_parameters(build_asset_fence(tmp_path, RGBA_ASSET)))
    assert layer.opacity.mean() == pytest.approx(0.3, abs=0.03)
    is_opaque = layer.opacity[0, 0, 0] > 0.999
    assert layer.radiance[0, 0, 0][is_opaque].min() > 0.99


@pytest.mark.parametrize(
    ("files", "mask_marks"),
    [
        pytest.param({"a.png": ASSET_IMAGE, "a_mask.png": ASSET_MASK}, "white", id="white"),
        pytest.param({"A.PNG": ASSET_IMAGE, "a_MASK.png": 255 - ASSET_MASK}, "black", id="black_mixed_case"),
        pytest.param({"a.png": ASSET_IMAGE, "a_mask.png": 255 - ASSET_MASK}, None, id="black_inferred"),
        pytest.param({"a.png": ASSET_IMAGE, "a_mask.png": ASSET_MASK // 255}, None, id="labels"),
        pytest.param({"a.png": ASSET_IMAGE, "a_mask.png": ASSET_IMAGE}, None, id="red"),
        pytest.param({"a.png": ASSET_IMAGE, "a_mask.png": np.dstack([ASSET_IMAGE * 0, ASSET_MASK])}, None, id="alpha"),
    ],
)
def test_mask_file_is_equivalent_to_alpha_channel(tmp_path, files, mask_marks):
    actual = render_layer(draw_parameters(build_asset_fence(tmp_path / "mask", files, mask_marks)))
    expected = render_layer(draw_parameters(build_asset_fence(tmp_path / "rgba", RGBA_ASSET)))
    torch.testing.assert_close(actual.radiance, expected.radiance)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.png": ASSET_IMAGE, "a_mask.png": np.tile(np.uint8([0, 255]), (60, 40))}, "50% white.*set mask_marks"),
        ({"a.png": ASSET_IMAGE, "a_mask.png": ASSET_MASK[:30]}, "has size 80×30; expected 80×60"),
        ({"a.png": ASSET_IMAGE}, "no transparency"),
    ],
)
def test_invalid_asset_is_rejected(tmp_path, files, message):
    with pytest.raises(DpobsError, match=message):
        build_asset_fence(tmp_path, files)
