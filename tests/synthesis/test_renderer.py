import numpy as np
import pytest
import torch
from scipy import ndimage

from dpobs.structures import Size
from dpobs.synthesis import Renderer
from dpobs.synthesis.framing import fit_scene

IDEAL_SENSOR = dict(vignetting=0, imbalance=0, noise=0, disparity=0)
ALL_DROP_EFFECTS = dict(type="Raindrops", tilted=0.5, uneven=0.5, merged=0.5, running=0.5, highlights=0.5)
NO_DROPS = dict(type="Raindrops", density=0)
GRAY_PHOTO = np.full((8, 8, 1), 200, np.uint8)


def build_renderer(synthesizer=ALL_DROP_EFFECTS, region=(160, 120), **options):
    return Renderer(synthesizer, dict(profile="pixel4", width=800), region, **options)


def draw_parameters(renderer, *views, seeds=(0,), crop=None):
    """Sample one set of parameters per seed, for a scene made of the (H, W, C) uint8 `views`."""
    scene = fit_scene(np.concatenate(views, axis=2) * np.uint16(257), len(views), renderer.camera)
    return [renderer.draw(np.random.default_rng(seed), scene, crop) for seed in seeds]


def render_batch(renderer, *views, **options):
    return renderer.render(draw_parameters(renderer, *views, **options))


def to_8bit_levels(image):
    return (image * 255).round().permute(1, 2, 0)


def test_sample_is_independent_of_its_batch(pair):
    renderer = build_renderer(blend="either", sensor=dict(behind_focus=0.5), clear=0.3, bits=16, split="train")
    parameters = draw_parameters(renderer, pair[0], seeds=range(8), crop=Size(64, 48))
    batch = renderer.render(parameters)
    assert batch["left"].shape == (8, 3, 48, 64)
    assert {bool(mask.any()) for mask in batch["mask"]} == {True, False}
    for index, sample in enumerate(parameters):
        torch.testing.assert_close(renderer.render([sample])["right"][0], batch["right"][index], atol=5e-4, rtol=0)


@pytest.mark.parametrize("blend", ["linear", "gamma"])
def test_input_and_ground_truth_have_identical_noise_and_vignetting(pair, blend):
    renderer = build_renderer(dict(type="Raindrops", density=0.1), blend=blend, sensor=dict(noise=0.02))
    batch = render_batch(renderer, pair[0])
    near_drops = ndimage.binary_dilation(batch["mask"][0, 0], iterations=10)
    interior = ndimage.binary_erosion(np.ones(near_drops.shape), iterations=10)  # drops outside blur into the border
    unobstructed = torch.from_numpy(interior & ~near_drops)
    assert 0.2 < unobstructed.float().mean() < 1
    assert torch.equal(batch["left"][0][:, unobstructed], batch["clean_left"][0][:, unobstructed])
    assert not torch.equal(batch["clean_left"], batch["clean_right"])


@pytest.mark.parametrize(
    ("split", "view_count", "is_augmented"), [("train", 1, True), ("val", 1, False), ("train", 2, False)]
)
def test_only_training_photos_are_augmented(split, view_count, is_augmented):
    red_stripes = np.zeros((600, 800, 3), np.uint8)
    red_stripes[::2, :, 0] = 200
    renderer = build_renderer(NO_DROPS, varied=1, split=split)
    parameters = draw_parameters(renderer, *[red_stripes] * view_count, seeds=range(24), crop=Size(64, 48))
    crops = [sample.scene_crop.pixels for sample in parameters]
    stripe_channels = {int(pixels[0].sum((1, 2)).argmax()) for pixels in crops}
    is_horizontal = {bool(np.ptp(pixels, axis=2).max() > np.ptp(pixels, axis=3).max()) for pixels in crops}
    assert stripe_channels == ({0, 1, 2} if is_augmented else {0})
    assert is_horizontal == ({True, False} if is_augmented else {True})


def test_changed_mask_rule_marks_every_modified_pixel(pair):
    batch = render_batch(build_renderer(mask_rule="changed"), pair[0])
    assert torch.equal(batch["mask_left"] > 0, (batch["left"] != batch["clean_left"]).any(1, keepdim=True))
    assert torch.equal(batch["mask"], torch.maximum(batch["mask_left"], batch["mask_right"]))


def render_fence_with_color_image(photo, mask_rule):
    fence = dict(type="Fence", test_families=["welded_mesh"], distance=0.15)
    renderer = build_renderer(fence, picture=True, sensor=IDEAL_SENSOR, blend="freq_dp", mask_rule=mask_rule)
    return render_batch(renderer, photo)


def test_views_are_green_channel_of_color_image(pair):
    batch = render_fence_with_color_image(pair[0], "opacity")
    np.testing.assert_array_equal(to_8bit_levels(batch["clean"][0]), pair[0])
    assert torch.equal(batch["clean_left"], batch["clean"][:, 1:2])


def test_sharp_mask_is_strict_subset_of_opacity_mask(pair):
    opacity_mask = render_fence_with_color_image(pair[0], "opacity")["mask"]
    sharp_mask = render_fence_with_color_image(pair[0], "sharp")["mask"]
    assert 0 < sharp_mask.sum() == (sharp_mask * opacity_mask).sum() < 0.8 * opacity_mask.sum()


def test_scenery_is_in_ground_truth_and_not_in_mask():
    invisible = dict(type="Blotches", opacity=0)
    dark_plane = dict(type="Blotches", distance=0.1, brightness=0.005, cover=1, opacity=1, size_mm=5000)
    renderer = build_renderer(invisible, sensor=IDEAL_SENSOR, scenery=dark_plane, with_scenery=(1, 1))
    batch = render_batch(renderer, GRAY_PHOTO, seeds=range(4), crop=Size(48, 48))
    assert torch.equal(batch["image"], batch["clean"])
    assert batch["clean"].median() < 0.2
    assert not batch["mask"].any()


def test_real_pair_bypasses_sensor_model(pair):
    batch = render_batch(build_renderer(), *pair)
    for name, expected in zip(("clean_left", "clean_right"), pair, strict=True):
        np.testing.assert_array_equal(to_8bit_levels(batch[name][0]), expected)


def test_mirror_padding_preserves_disparity_sign(pair):
    batch = render_batch(build_renderer(NO_DROPS, region=(480, 120)), *pair)
    assert torch.equal(batch["clean_left"][..., 2:158], batch["clean_right"][..., :156])


def test_vignetting_attenuates_frame_corners():
    renderer = build_renderer(NO_DROPS, region=None, sensor=IDEAL_SENSOR | dict(vignetting=0.6), bits=16)
    linear = render_batch(renderer, GRAY_PHOTO)["clean"][0, 0] ** 2.2
    assert linear[0, 0] / linear[300, 400] == pytest.approx(0.4, abs=0.02)


def test_sensor_noise_is_independent_between_views():
    renderer = build_renderer(NO_DROPS, sensor=IDEAL_SENSOR | dict(noise=0.01), bits=16)
    batch = render_batch(renderer, GRAY_PHOTO)
    difference = batch["left"] ** 2.2 - batch["right"] ** 2.2
    assert difference.std() == pytest.approx(0.01 * (2 * (200 / 255) ** 2.2) ** 0.5, rel=0.05)


def test_scene_behind_focus_is_further_right_in_right_view(pair):
    renderer = build_renderer(NO_DROPS, sensor=IDEAL_SENSOR | dict(behind_focus=1.0, behind_radius=8))
    batch = render_batch(renderer, pair[0], seeds=range(6))
    error_if_shifted_right = (batch["left"][..., :-2] - batch["right"][..., 2:]).abs().mean()
    error_if_shifted_left = (batch["left"][..., 2:] - batch["right"][..., :-2]).abs().mean()
    assert error_if_shifted_right < error_if_shifted_left / 2
