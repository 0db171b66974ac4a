import cv2
import numpy as np
import pytest
import skimage.data
import torch
from skimage.metrics import peak_signal_noise_ratio

import dpobs
from dpobs.assembly.components import build_dataset
from dpobs.assembly.config import load_config
from dpobs.inference.predictor import Predictor
from dpobs.inference.restorer import Restorer
from dpobs.io.weights import WorkingSpace
from dpobs.registry import MODELS


@pytest.fixture(scope="module")
def raindrop_restorer():
    return dpobs.load("dprrn_compact", precision="exact")


@pytest.fixture(scope="module")
def raindrop_sample():
    """A grayscale sample with the DPRRN paper's raindrops, as (H, W) uint8 arrays."""
    config = load_config("dprrn_pixel4", {"synthesis.region": (264, 200), "synthesis.synthesizer.radius_mm": 2.0})
    sample = build_dataset(config, "test")[0]
    return {name: (tensor[0] * 255).round().byte().numpy() for name, tensor in sample.items()}


@pytest.fixture(scope="module")
def fence_restorer():
    return dpobs.load("fence_pipeline_compact", precision="exact")


@pytest.fixture(scope="module")
def fence_sample():
    """Grayscale views and a color image of a chain-link fence, as (H, W, C) uint8 arrays."""
    fence = {"_delete_": True, "type": "Fence", "test_families": ["chain_link"], "distance": 0.2}
    config = load_config("fence_pipeline_compact", {"synthesis.region": (256, 192), "synthesis.synthesizer": fence})
    sample = build_dataset(config, "test")[0]
    return {name: (tensor * 255).round().byte().permute(1, 2, 0).numpy() for name, tensor in sample.items()}


@pytest.fixture(scope="module")
def mixed_samples():
    """Color samples with the default model's obstructions, as (H, W, 3) float arrays."""
    dataset = build_dataset(load_config("unveil", {"synthesis.region": (160, 128), "synthesis.clear": 0.0}), "test")
    return [{name: tensor.permute(1, 2, 0).numpy() for name, tensor in dataset[index].items()} for index in range(6)]


def get_views(sample):
    return sample["left"], sample["right"]


def build_offset_restorer(tiny_config, offset, channels=1):
    """Build a restorer whose model adds `offset` to the mean of the views, at a working width of 64."""
    model = MODELS.build(load_config(tiny_config, {"model.channels": channels})["model"])
    for parameter in model.parameters():
        parameter.data.zero_()
    model.fuser.head.conv.bias.data.fill_(-2 * offset)
    return Restorer(Predictor(model, WorkingSpace(64, 2.2), "exact"))


def compute_psnr_gain(sample, restored):
    input_psnr = peak_signal_noise_ratio(sample["clean"], sample["image"])
    return peak_signal_noise_ratio(sample["clean"], restored) - input_psnr


def encode_pixel_raw(view, peak):
    """Convert a uint8 view to linear uint16 with the Pixel's black level, and white at `peak` above it."""
    return np.rint(1024 + (view / 255) ** 2.2 * peak).astype(np.uint16)


def test_shipped_model_removes_raindrops(raindrop_restorer, raindrop_sample):
    result = raindrop_restorer(*get_views(raindrop_sample))
    assert compute_psnr_gain(raindrop_sample, result.image) > 3
    obstructed = raindrop_sample["mask"] > 0
    assert result.mask[obstructed].mean() > 0.5
    assert result.mask[~obstructed].mean() < 0.1


@pytest.mark.parametrize(
    ("convert_input", "convert_output"),
    [
        pytest.param(lambda view: np.dstack([view] * 3), lambda image: image[..., 2], id="rgb"),
        pytest.param(lambda view: np.dstack([view] * 4), lambda image: image[..., 0], id="rgba"),
        pytest.param(lambda view: view[..., None], lambda image: image[..., 0], id="one_channel"),
        pytest.param(lambda view: view * np.uint16(257), lambda image: image / 257, id="uint16"),
        pytest.param(lambda view: view / 255, lambda image: image * 255, id="float"),
        pytest.param(lambda view: view.T, lambda image: image.T, id="transposed"),
        pytest.param(
            lambda view: torch.from_numpy(view)[None] / 255, lambda image: image[0].numpy() * 255, id="tensor"
        ),
    ],
)
def test_result_has_the_input_format_and_the_same_values(
    raindrop_restorer, raindrop_sample, convert_input, convert_output
):
    views = get_views(raindrop_sample)
    left, right = (convert_input(view) for view in views)
    image = raindrop_restorer(left, right).image
    assert (type(image), image.shape, image.dtype) == (type(left), left.shape, left.dtype)
    np.testing.assert_allclose(convert_output(image), raindrop_restorer(*views).image, atol=0.51)


def test_linear_raw_views_give_a_linear_raw_result(raindrop_restorer, raindrop_sample):
    views = get_views(raindrop_sample)
    peak = 16383 - 1024
    raw_result = raindrop_restorer(*(encode_pixel_raw(view, peak) for view in views), camera="pixel-raw").image
    actual = ((raw_result - 1024.0).clip(0) / peak) ** (1 / 2.2) * 255
    expected = raindrop_restorer(*views).image.astype(float)
    assert peak_signal_noise_ratio(expected, actual, data_range=255) > 40


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("shape", [(1, 1), (3, 701), (211, 97, 3)])
def test_only_the_correction_is_upsampled(tiny_config, rng, monkeypatch, shape, channels):
    # One pixel is flat, and so is noise after downsampling.
    monkeypatch.setattr("dpobs.inference.predictor.suppress_flat_regions", lambda outputs, *_: outputs)
    left, right = 2 * rng.integers(0, 25000, (2, *shape), np.uint16) + np.uint16(3)
    left.flat[0] = 50001
    mean = (left.astype(int) + right) // 2
    np.testing.assert_array_equal(build_offset_restorer(tiny_config, 0, channels)(left, right).image, mean)
    brightened = build_offset_restorer(tiny_config, 0.1, channels)(left, right, transfer="gamma").image
    np.testing.assert_allclose(brightened, mean + 6553.5, atol=0.6)


def test_values_outside_black_and_white_levels_are_preserved(tiny_config, rng):
    left, right = 2 * rng.integers(500, 8300, (2, 90, 120), np.uint16)
    result = build_offset_restorer(tiny_config, 0)(left, right, camera="pixel-raw")
    np.testing.assert_array_equal(result.image, (left + right) // 2)


def test_large_frame_is_restored_at_the_given_scale(raindrop_restorer, raindrop_sample):
    large_sample = {
        name: cv2.resize(pixels, None, fx=3, fy=3, interpolation=cv2.INTER_CUBIC)
        for name, pixels in raindrop_sample.items()
    }
    result = raindrop_restorer(*get_views(large_sample), scale=1 / 3)
    assert compute_psnr_gain(large_sample, result.image) > 3
    assert result.mask.shape == (600, 792)


@pytest.mark.parametrize(("has_bfloat16", "min_psnr"), [(False, 90), (True, 40)])
def test_fast_precision_is_close_to_exact(raindrop_restorer, raindrop_sample, monkeypatch, has_bfloat16, min_psnr):
    monkeypatch.setattr("dpobs.utils.precision.has_bfloat16", lambda device: has_bfloat16)
    views = [view[:96, :128] / 255 for view in get_views(raindrop_sample)]
    exact = raindrop_restorer(*views).image
    fast = dpobs.load("dprrn_compact")(*views).image
    assert not np.array_equal(exact, fast)
    assert peak_signal_noise_ratio(exact, fast) > min_psnr


@pytest.mark.parametrize("factor", [0.5, 1, 2])
def test_image_of_any_resolution_is_restored_only_inside_the_mask(fence_restorer, fence_sample, factor):
    resized = {
        name: cv2.resize(fence_sample[name], None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA)
        for name in ("image", "clean")
    }
    result = fence_restorer(*get_views(fence_sample), resized["image"])
    assert compute_psnr_gain(resized, result.image) > 3
    unobstructed = result.mask <= 0.5
    assert unobstructed.mean() > 0.3
    np.testing.assert_array_equal(result.image[unobstructed], resized["image"][unobstructed])


@pytest.mark.parametrize("rotation_count", range(4))
def test_rotated_image_is_aligned_with_its_views(fence_restorer, fence_sample, rotation_count):
    views = get_views(fence_sample)
    expected = np.rot90(fence_restorer(*views, fence_sample["image"]).image, rotation_count)
    actual = fence_restorer(*views, np.rot90(fence_sample["image"], rotation_count)).image
    np.testing.assert_allclose(actual, expected.astype(int), atol=1)


def test_vertical_disparity_gives_the_transposed_result(fence_restorer, fence_sample):
    inputs = [fence_sample[name] for name in ("left", "right", "image")]
    actual = fence_restorer(*(pixels.swapaxes(0, 1) for pixels in inputs)).image.swapaxes(0, 1)
    np.testing.assert_allclose(actual, fence_restorer(*inputs).image.astype(int), atol=1)


def test_dark_raw_views_give_the_same_color_result(fence_restorer, fence_sample):
    views = get_views(fence_sample)
    raw_views = [encode_pixel_raw(view, peak=3000) for view in views]
    expected = fence_restorer(*views, fence_sample["image"]).image
    actual = fence_restorer(*raw_views, fence_sample["image"], camera="pixel-raw").image
    assert peak_signal_noise_ratio(expected, actual) > 40


def test_grayscale_image_stored_as_rgb_stays_grayscale(fence_restorer, fence_sample):
    views = get_views(fence_sample)
    grayscale = fence_sample["image"][..., 1:2]
    expected = fence_restorer(*views, grayscale).image.repeat(3, 2)
    np.testing.assert_array_equal(fence_restorer(*views, grayscale.repeat(3, 2)).image, expected)


@pytest.mark.parametrize("crop", [np.s_[24:168], np.s_[3:177, 20:252]], ids=["16:9", "shifted and zoomed"])
def test_cropped_image_is_restored_within_1_db_of_the_aligned_result(fence_restorer, fence_sample, crop):
    views = get_views(fence_sample)
    clean = fence_sample["clean"][crop]
    expected = peak_signal_noise_ratio(clean, fence_restorer(*views, fence_sample["image"]).image[crop])
    actual = peak_signal_noise_ratio(clean, fence_restorer(*views, fence_sample["image"][crop]).image)
    assert actual > expected - 1


def test_file_of_another_scene_is_named(fence_restorer, fence_sample, tmp_path):
    left, right = get_views(fence_sample)
    path = tmp_path / "other.png"
    cv2.imwrite(str(path), skimage.data.camera()[100:292, 150:406])
    for inputs in ((left, right, path), (left, path)):
        with pytest.raises(dpobs.DpobsError, match=r"other\.png.* (does not show the scene|show different scenes)"):
            fence_restorer(*inputs)


def test_image_is_rejected_by_a_model_that_reads_only_views(raindrop_restorer, fence_sample):
    with pytest.raises(dpobs.DpobsError, match="use unveil"):
        raindrop_restorer(*get_views(fence_sample), fence_sample["image"])


def test_load_does_not_advance_the_global_rng():
    state = torch.get_rng_state()
    dpobs.load()
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    ("dtype", "black", "white", "transfer"),
    [
        pytest.param(np.uint16, 0, 65535, "linear", id="linear"),
        pytest.param(np.uint16, 1024, 4000, "linear", id="raw_crop"),
        pytest.param(np.uint16, 0, 3000, "gamma", id="dark"),
        pytest.param(np.float32, 0, 8, "linear", id="float_above_1"),
    ],
)
def test_mean_psnr_with_estimated_levels_matches_stated_levels(mixed_samples, dtype, black, white, transfer):
    restorer = dpobs.load(precision="exact")
    exponent = 2.2 if transfer == "linear" else 1

    def compute_psnr(sample, **decode_options):
        views = [(black + view**exponent * (white - black)).astype(dtype) for view in get_views(sample)]
        views[0][5, 5] = 65535  # a hot pixel
        restored = restorer(*views, axis="x", **decode_options).image.astype(np.float32)
        return peak_signal_noise_ratio(
            sample["clean"], ((restored - black) / (white - black)).clip(0, 1) ** (1 / exponent)
        )

    levels = {"black_level": black, "white_level": white, "transfer": transfer}
    differences = [compute_psnr(sample) - compute_psnr(sample, **levels) for sample in mixed_samples]
    assert np.mean(differences) > -0.3


@pytest.mark.parametrize(("dtype", "offset", "scale"), [(np.uint16, 1024, 900), (np.float32, 0, 40)])
def test_normalized_image_without_correction_is_bit_exact(rng, dtype, offset, scale):
    image = (offset + rng.random((40, 48, 3)) ** 4 * scale).astype(dtype)
    view = np.full((40, 48, 3), 128, np.uint8)  # identical views carry no disparity
    np.testing.assert_array_equal(dpobs.load()(view, view, image).image, image, strict=True)
