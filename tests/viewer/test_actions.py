"""The viewer's request handlers, without HTTP."""

from io import BytesIO
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from dpobs.errors import DpobsError
from dpobs.viewer.actions import Actions, Upload
from dpobs.viewer.schemas import RenderOptions, Stroke


@pytest.fixture(scope="module")
def root_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("uploads")


@pytest.fixture(scope="module")
def actions(root_directory):
    return Actions(root_directory, [], "cpu", "exact")


def decode_file(reply, field):
    """Return an output file as integers in BGR order."""
    return cv2.imdecode(np.frombuffer(reply.files[field][1], np.uint8), cv2.IMREAD_UNCHANGED).astype(int)


def write_transformed_views(view_paths, directory, transform):
    paths = [str(directory / Path(path).name) for path in view_paths]
    for source, target in zip(view_paths, paths, strict=True):
        cv2.imwrite(target, transform(cv2.imread(source)))
    return paths


def test_result_names_its_model_and_has_all_visualizations(actions, view_paths):
    reply = actions.restore(*view_paths, None, "unveil", {})
    assert reply.files["download"][0] == "fence_left_restored_unveil.png"
    assert reply.metadata["model"] == "unveil"
    assert reply.metadata["format"] == "200×150, 8-bit"
    assert reply.metadata["foundObstruction"]
    assert np.array_equal(decode_file(reply, "display"), decode_file(reply, "download"))
    assert decode_file(reply, "mask").shape == (150, 200)
    assert decode_file(reply, "disparity").shape == (150, 200, 3)
    assert Image.open(BytesIO(reply.files["flicker"][1])).n_frames == 2


def test_strength_scales_the_correction(actions, view_paths):
    before = decode_file(actions.preview(*view_paths, None, {}), "display")
    full, half = (decode_file(actions.restore(*view_paths, None, "unveil", {}, s), "download") for s in (1, 0.5))
    assert np.abs(full - before).max() > 20
    assert np.abs(half - (before + full) / 2).max() <= 1


@pytest.mark.parametrize("axis", ["x", "y"])
def test_strokes_protect_pixels_of_the_upright_image(actions, view_paths, tmp_path, axis):
    paths = write_transformed_views(view_paths, tmp_path, lambda view: view.swapaxes(0, 1) if axis == "y" else view)
    strokes = [Stroke(points=[(0, 20), (140, 20)], width=40), Stroke(points=[(90, 100)], width=60)]
    before = decode_file(actions.preview(*paths, None, {"axis": axis}), "display")
    unprotected, protected = (
        decode_file(actions.restore(*paths, None, "unveil", {"axis": axis}, strokes=value), "download")
        for value in ([], strokes)
    )
    for region in (np.s_[:40, :140], np.s_[80:120, 70:110]):
        assert not np.array_equal(unprotected[region], before[region])
        assert np.array_equal(protected[region], before[region])
    assert np.array_equal(protected[45:65], unprotected[45:65])


def test_dark_input_and_result_are_displayed_with_one_gain(actions, view_paths, tmp_path):
    paths = write_transformed_views(view_paths, tmp_path, lambda view: view * np.uint16(20))
    before = decode_file(actions.preview(*paths, None, {}), "display")
    reply = actions.restore(*paths, None, "unveil", {}, strokes=[Stroke(points=[(0, 0), (200, 0)], width=60)])
    assert reply.metadata["isBrightened"]
    assert before.max() == 255
    assert np.array_equal(decode_file(reply, "display")[:30], before[:30])


def test_display_image_is_not_downscaled(actions, tmp_path):
    wide_view = np.tile(np.arange(250, dtype=np.uint8), (8, 10))
    cv2.imwrite(str(tmp_path / "wide.png"), wide_view)
    reply = actions.preview(str(tmp_path / "wide.png"), None, None, {})
    assert np.array_equal(decode_file(reply, "display"), wide_view)


def test_missing_or_identical_right_view_error_recommends_no_model(actions, view_paths):
    for right, expected in ((None, "no right view"), (view_paths[0], "are identical")):
        with pytest.raises(DpobsError, match=expected) as error:
            actions.restore(view_paths[0], right, None, "unveil", {})
        assert "nafnet" not in str(error.value)


def test_single_image_model_needs_no_right_view(actions, view_paths):
    assert set(actions.restore(view_paths[0], None, None, "lama_rgb_fence_15m", {}).files) == {"download", "display"}


def test_unlisted_model_is_rejected(actions, view_paths, root):
    with pytest.raises(DpobsError, match="unknown model"):
        actions.restore(*view_paths, None, str(root / "checkpoints/unveil.safetensors"), {})


@pytest.mark.parametrize(
    ("size", "expected"),
    [((160, 120), "160×120"), ((1600, 100), "800×50; the photo was downscaled from 1600×100")],
)
def test_rendering_states_its_size_and_any_downscaling(actions, tmp_path, size, expected):
    Image.new("RGB", size, "teal").save(tmp_path / "sea.png")
    reply = actions.obstruct_photo(str(tmp_path / "sea.png"), RenderOptions(obstruction="Fence", distance=0.25))
    assert reply.metadata["description"] == f"Fence at 0.25 m, rendered at {expected}"
    assert reply.files["left"][0] == "sea_fence_left.png"
    assert decode_file(reply, "left").shape[1] == min(size[0], 800)


@pytest.mark.parametrize("filename", ["../../outside.png", "..", "", "é" * 300 + ".png"])
def test_upload_stays_in_its_directory_and_is_deleted(actions, root_directory, filename):
    with actions.store_uploads({"left": Upload(filename, BytesIO(b"content"))}) as paths:
        path = Path(paths["left"]).resolve()
        assert path.parents[2] == root_directory.resolve()
        assert path.suffix == Path(filename).suffix
        assert path.read_bytes() == b"content"
    assert not list(root_directory.iterdir())
