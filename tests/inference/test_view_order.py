import cv2
import numpy as np
import pytest
import skimage.data
from PIL import ExifTags, Image
from skimage.metrics import peak_signal_noise_ratio

import dpobs
from dpobs.assembly.components import build_dataset
from dpobs.assembly.config import load_config
from dpobs.inference.view_order import ViewOrder


@pytest.fixture(scope="module")
def restorer():
    return dpobs.load()


@pytest.fixture(scope="module")
def raindrops():
    """The left view, the right view and the ground truth of a sample with raindrops, as (H, W) uint8 arrays."""
    config = load_config("dprrn_pixel4", {"synthesis.region": (264, 200), "synthesis.synthesizer.radius_mm": 2.0})
    sample = build_dataset(config, "test")[0]
    return [(sample[name][0] * 255).round().byte().numpy() for name in ("left", "right", "clean")]


@pytest.fixture(scope="module")
def behind_focus():
    """The views of a clean scene that is entirely behind focus, as (H, W) uint8 arrays."""
    scene = cv2.GaussianBlur(skimage.data.chelsea()[40:240, 100:366, 1], (0, 0), 1.5)
    return scene[:, 2:], scene[:, :-2]


def test_changed_fraction_matches_the_pixels(restorer, raindrops):
    left, right, _ = raindrops
    image = left // 2 + right // 2
    result = restorer(left, right, image)
    assert result.changed_fraction == pytest.approx(np.mean(result.image != image), abs=1e-3)
    assert (result.found_obstruction, result.view_order) == (True, ViewOrder.AS_GIVEN)


def test_uniform_capture_reports_that_nothing_was_found(restorer):
    view = np.full((64, 64), 128, np.uint8)
    assert restorer(view, view).summary == "no obstruction was found (0.0% of the pixels changed)"


@pytest.mark.parametrize("rotation_count", [1, 3])
def test_untagged_vertical_views_are_restored_in_either_order(restorer, raindrops, rotation_count):
    expected = peak_signal_noise_ratio(raindrops[2], restorer(*raindrops[:2]).image)
    left, right, clean = (np.rot90(pixels, rotation_count) for pixels in raindrops)
    result = restorer(left, right)
    assert result.view_order is (ViewOrder.SWAPPED if rotation_count == 1 else ViewOrder.AS_GIVEN)
    assert peak_signal_noise_ratio(clean, result.image) > expected - 1


@pytest.mark.parametrize(
    ("rotation_count", "options", "remedy"),
    [(2, {}, "pass --swap"), (1, {"axis": "y"}, "pass --swap"), (3, {"swap": True}, "omit --swap")],
)
def test_known_order_is_kept_with_a_warning(restorer, raindrops, caplog, rotation_count, options, remedy):
    result = restorer(*(np.rot90(view, rotation_count) for view in raindrops[:2]), **options)
    assert result.view_order is ViewOrder.SUSPECT
    assert [remedy in record.message for record in caplog.records if record.levelname == "WARNING"] == [True]


def test_exif_tag_fixes_the_order_of_vertical_views(restorer, raindrops, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    for name, view in zip(("right", "left"), raindrops[:2], strict=True):
        Image.fromarray(view).save(tmp_path / f"{name}.png", exif=exif)
    assert restorer(tmp_path / "left.png", tmp_path / "right.png").view_order is ViewOrder.SUSPECT


@pytest.mark.parametrize("model", ["unveil", "dprrn_compact"])
def test_clean_vertical_scene_behind_focus_is_not_swapped(behind_focus, model):
    left, right = (view.T for view in behind_focus)
    result = dpobs.load(model)(left, right)
    assert result.view_order is not ViewOrder.SWAPPED
    assert peak_signal_noise_ratio(left / 2 + right / 2, result.image, data_range=255) > 40


def test_other_order_is_not_run_when_an_obstruction_is_found(restorer, raindrops):
    calls = []
    with restorer.predictor.model.register_forward_hook(lambda *_: calls.append(None)):
        restorer(*raindrops[:2])
    assert len(calls) == 1


def test_directory_restore_reports_every_capture(cli, raindrops, tmp_path):
    left, right, _ = raindrops
    for name, view in {"a_left": left, "a_right": right, "b_left": right, "b_right": left}.items():
        Image.fromarray(view).save(tmp_path / f"{name}.png")
    lines = cli("restore", tmp_path, "-o", tmp_path / "restored").splitlines()
    reports = [("b_left.png" in line, "--swap" in line) for line in lines if "of the pixels changed" in line]
    assert reports == [(False, False), (True, True)]
