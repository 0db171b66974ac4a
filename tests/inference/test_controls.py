"""`strength`, `protect` and `quality`, and the automatic scale, with the default model."""

import cv2
import numpy as np
import pytest
import skimage.data
from skimage.metrics import peak_signal_noise_ratio

import dpobs
from dpobs.inference import controls
from dpobs.io.images import DecodedImage, read_image, write_image


def render_fence(blur_radius, height=96, width=128):
    """Return the left view, the right view and the scene of a dark grid through half-disk kernels, as uint8 arrays."""
    scene = (skimage.data.chelsea()[40 : 40 + height, 100 : 100 + width] / 255) ** 2.2
    y, x = np.mgrid[:height, :width]
    pitch = 40 + 6 * blur_radius
    opacity = (((x + y) % pitch < 3 + blur_radius) | ((x - y) % pitch < 3 + blur_radius)).astype(float)
    kernel_y, kernel_x = np.mgrid[-blur_radius : blur_radius + 1, -blur_radius : blur_radius + 1]
    half_disk = (np.hypot(kernel_x, kernel_y) <= blur_radius) * np.clip(0.5 - kernel_x, 0, 1)
    kernels = (half_disk / half_disk.sum(), np.fliplr(half_disk) / half_disk.sum())
    views = [scene * (1 - cv2.filter2D(opacity, -1, kernel))[..., None] for kernel in kernels]
    return [np.uint8((255 * linear.clip(0, 1) ** (1 / 2.2)).round()) for linear in (*views, scene)]


@pytest.fixture(scope="module")
def restorer():
    return dpobs.load(precision="exact")


@pytest.fixture(scope="module")
def views():
    return render_fence(blur_radius=2)[:2]


@pytest.fixture
def left_half():
    mask = np.zeros((96, 128, 1), np.uint8)
    mask[:, :64] = 255
    return mask


def test_automatic_scale_beats_the_fixed_one_on_a_wide_blur(restorer):
    left, right, scene = render_fence(blur_radius=20, height=256, width=320)
    fixed, automatic = (restorer(left, right, scale=scale).image for scale in (1, None))
    assert peak_signal_noise_ratio(scene, automatic) > peak_signal_noise_ratio(scene, fixed) + 0.5


def test_narrow_blur_keeps_the_working_scale(restorer, views):
    np.testing.assert_array_equal(restorer(*views).image, restorer(*views, scale=1).image)


def test_strength_interpolates_between_the_image_and_the_result(restorer, views):
    image = views[0] // 2 + views[1] // 2
    unchanged, half, full = (restorer(*views, image, strength=strength) for strength in (0, 0.5, 1))
    np.testing.assert_array_equal(unchanged.image, image)
    assert (unchanged.changed_fraction, unchanged.found_obstruction) == (0, True)
    np.testing.assert_allclose(half.image, image / 2 + full.image / 2, atol=1)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
@pytest.mark.parametrize("rotation_count", [0, 3])
def test_protected_region_is_bit_exact(restorer, views, left_half, dtype, rotation_count):
    white = 1 if dtype is np.float32 else np.iinfo(dtype).max
    arrays = [(pixels / 255 * white).astype(dtype) for pixels in (*views, views[0] / 2 + views[1] / 2)]
    left, right, image, mask = (np.rot90(pixels, rotation_count) for pixels in (*arrays, left_half))
    is_protected = mask[..., 0] > 0
    result = restorer(left, right, image, protect=mask).image
    np.testing.assert_array_equal(result[is_protected], image[is_protected])
    np.testing.assert_array_equal(result[~is_protected], restorer(left, right, image).image[~is_protected])
    assert (result != image).any()


def test_best_quality_has_a_higher_psnr(restorer, views):
    scene = render_fence(blur_radius=2)[2]
    default, best = (restorer(*views, quality=quality).image for quality in controls.QUALITIES)
    assert peak_signal_noise_ratio(scene, best) > peak_signal_noise_ratio(scene, default)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strength": 1.5}, "strength=1.5"),
        ({"strength": float("nan")}, "strength=nan"),
        ({"quality": "high"}, "quality"),
        ({"protect": np.zeros((8, 8), np.uint8)}, "8×8"),
    ],
)
def test_invalid_controls_are_rejected(restorer, views, options, message):
    with pytest.raises(dpobs.DpobsError, match=message):
        restorer(*views, **options)


@pytest.mark.parametrize(
    ("zoo_names", "model", "quality", "expected"),
    [
        (["unveil_large"], None, "best", "unveil_large"),
        (["unveil_large"], "unveil", "best", "unveil"),
        (["unveil_large"], None, "default", "unveil"),
        ([], None, "best", "unveil"),
    ],
)
def test_best_quality_selects_the_large_model(monkeypatch, zoo_names, model, quality, expected):
    monkeypatch.setattr(controls, "load_shipped_index", lambda: {"models": dict.fromkeys(zoo_names)})
    assert controls.select_model(model, quality) == expected


def test_directory_outputs_are_stale_after_any_control_changes(cli, views, left_half, tmp_path):
    for side, view in zip(("left", "right"), views, strict=True):
        write_image(tmp_path / f"in/a_{side}.png", DecodedImage(view))
    mask_path = tmp_path / "protect.png"
    write_image(mask_path, DecodedImage(left_half))

    def restore(*options):
        cli("restore", tmp_path / "in", "-o", tmp_path / "out", "--model", "unveil", *options)
        return read_image(tmp_path / "out/a.png").pixels.tobytes()

    outputs = [restore(), restore("--strength", "0.5"), restore(), restore("--quality", "best"), restore()]
    outputs.append(restore("--protect", mask_path))
    write_image(mask_path, DecodedImage(255 - left_half))
    outputs.append(restore("--protect", mask_path))
    assert outputs[0] == outputs[2] == outputs[4]
    assert len(set(outputs)) == 5
