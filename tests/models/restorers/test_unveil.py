"""Quality guarantees of the shipped Unveil weights, measured on the embedded test scenes."""

import math

import numpy as np
import pytest
import torch

import dpobs
from dpobs.assembly.components import build_dataset
from dpobs.assembly.config import load_config
from dpobs.evaluation.metrics.fidelity import compute_psnr
from dpobs.structures import Size
from dpobs.utils.image_ops import resize, select_green
from dpobs.zoo import find_weights

FENCE = dict(type="Fence", test_families=["chain_link"], distance=0.15)
DROPS = dict(type="Raindrops", radius_mm=2, density=0.3)
SPLASHES = dict(type="Dirt", mud=0.1, size_mm=4, smudges=0, distance=0.15)  # large splashes are a known failure


@pytest.fixture(scope="module")
def unveil():
    return dpobs.load(precision="exact")


def build_test_dataset(synthesizer, **overrides):
    synthesis = dict(camera=dict(profile="pixel4", width=800), region=(256, 192), synthesizer=synthesizer) | overrides
    return build_dataset(load_config("unveil", {"synthesis": dict(_delete_=True, **synthesis)}), "test")


def render_sample(synthesizer, **overrides):
    return build_test_dataset(synthesizer, **overrides)[0]


def compute_psnr_gain(restored, sample):
    return compute_psnr(restored - sample["clean"]) - compute_psnr(sample["image"] - sample["clean"])


def test_weights_file_is_at_most_8_mib():
    assert find_weights(None).stat().st_size <= 8 * 2**20


@pytest.mark.parametrize(
    "synthesizer",
    [DROPS, FENCE, dict(type="Stack", parts=[DROPS, FENCE]), SPLASHES, dict(type="RainStreaks")],
    ids=lambda config: config["type"],
)
def test_psnr_improves_for_every_obstruction_and_input_format(unveil, synthesizer):
    import dpobs_dirt  # noqa: F401
    import dpobs_rain_streaks  # noqa: F401

    color = render_sample(synthesizer)
    grayscale = {name: select_green(color[name]) for name in ("left", "right", "image", "clean")}
    assert compute_psnr_gain(unveil(color["left"], color["right"]).image, color) > 3
    assert compute_psnr_gain(unveil(grayscale["left"], grayscale["right"]).image, grayscale) > 3
    assert compute_psnr_gain(unveil(grayscale["left"], grayscale["right"], color["image"]).image, color) > 3


@pytest.mark.parametrize(("exposure", "transfer", "exponent"), [(0.3, "gamma", 1), (0.05, "linear", 2.2)])
def test_psnr_gain_is_robust_to_exposure_and_transfer_function(unveil, exposure, transfer, exponent):
    sample = render_sample(FENCE)
    dark_views = [sample[view] ** exponent * exposure for view in ("left", "right")]
    restored = (unveil(*dark_views, transfer=transfer).image / exposure).clamp(min=0) ** (1 / exponent)
    baseline_gain = compute_psnr_gain(unveil(sample["left"], sample["right"]).image, sample)
    assert compute_psnr_gain(restored, sample) > baseline_gain - 2


def test_clear_pixels_are_unchanged(unveil):
    sample = render_sample(FENCE)
    result = unveil(sample["left"], sample["right"])
    is_clear = result.mask < 0.006
    assert is_clear.float().mean() > 0.3
    assert (result.image - sample["image"])[:, is_clear].abs().max() < 1e-6


def test_mask_estimates_opacity(unveil):
    dataset = build_test_dataset(FENCE)
    batch = dataset.assemble([dataset.draw(0, np.random.default_rng(0), Size(240, 176))], "cpu")
    error = unveil(batch["left"][0], batch["right"][0]).mask - batch["mask_opacity"][0, 0]
    assert error.abs().mean() < 0.3 * batch["mask_opacity"].mean()


def test_fence_in_focus_is_preserved(unveil):
    sample = render_sample(FENCE, camera=dict(profile="pixel4", width=800, focus_distance=FENCE["distance"]))
    assert compute_psnr(unveil(sample["left"], sample["right"]).image - sample["image"]) > 40


def test_fence_behind_focal_plane_is_preserved(unveil):
    sample = render_sample(FENCE)
    restored = unveil(sample["right"], sample["left"]).image  # swapping the views negates the disparity
    assert compute_psnr(restored - sample["image"]) > 40


@pytest.mark.parametrize(("opacity", "expected_fraction"), [(0.15, 0), (0.3, 0.5), (0.5, 1)])
def test_presence_gate_scales_correction_in_predict_mode(build_model, opacity, expected_fraction):
    model = build_model("unveil")
    sample = render_sample(FENCE)
    # The first four channels are the subpixels of the opacity logit, which the model maps to 4 * x - 2.
    head_conv = model.branch.head.conv
    head_conv.weight.data[:4] = 0
    head_conv.bias.data[:4] = (math.log(opacity / (1 - opacity)) + 2) / 4
    batch = {name: sample[name][None] for name in model.inputs}
    gated_correction = model(batch, "predict")["restored"] - batch["image"]
    full_correction = model(batch, "loss", {"restored"})["restored"] - batch["image"]
    assert full_correction.abs().max() > 0.001
    torch.testing.assert_close(gated_correction, expected_fraction * full_correction, atol=1e-6, rtol=1e-4)


@pytest.mark.parametrize("value", [0, 7, 128, 255])
def test_constant_image_is_unchanged(unveil, value):
    image = np.full((67, 131, 3), value, np.uint8)
    np.testing.assert_array_equal(unveil(image, image).image, image)


def test_psnr_improves_for_image_larger_than_views(unveil):
    sample = render_sample(FENCE | {"distance": 0.1}, camera=dict(profile="pixel4", width=600), region=(384, 288))
    views = [resize(select_green(sample[view]), (144, 192)) for view in ("left", "right")]
    assert compute_psnr_gain(unveil(*views, sample["image"]).image, sample) > 4


def test_bfloat16_training_has_finite_gradients_and_matches_float32(unveil):
    model = unveil.predictor.model
    sample = render_sample(FENCE)
    batch = {name: sample[name][None, :, :50, :70].clone().requires_grad_() for name in model.inputs}
    with torch.autocast("cpu", torch.bfloat16):
        restored = model(batch, "loss", {"restored"})["restored"]
    restored.square().sum().backward()
    assert restored.dtype == torch.float32
    assert batch["left"].grad.isfinite().all()
    assert compute_psnr(restored.detach() - model(batch)["restored"].detach()) > 45
