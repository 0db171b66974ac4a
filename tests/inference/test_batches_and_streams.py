"""Batches, streams and strips give the results of single calls."""

import gc
import itertools
import weakref

import numpy as np
import pytest
import skimage.data
import torch
from scipy.ndimage import gaussian_filter

import dpobs
from dpobs.assembly.config import load_config
from dpobs.inference.predictor import Predictor
from dpobs.inference.restorer import Restorer
from dpobs.io.weights import WorkingSpace
from dpobs.registry import MODELS


@pytest.fixture(scope="module")
def restorer():
    return dpobs.load()


@pytest.fixture(scope="module")
def frames():
    """Three (left, right) pairs of (96, 128, 3) uint8 views, in which a scene pans behind short vertical wires."""
    is_wire = (np.arange(128) % 40 < 5) & (np.arange(96)[:, None] < 50)
    transmittances = [1 - 0.8 * gaussian_filter(np.roll(1.0 * is_wire, shift, 1), 1.5)[..., None] for shift in (9, 7)]
    scenes = [skimage.data.chelsea()[40:136, left : left + 128] for left in (100, 110, 120)]
    return [tuple(np.uint8(scene * transmittance) for transmittance in transmittances) for scene in scenes]


@pytest.fixture(scope="module")
def batches(frames):
    """The left and the right views of `frames`, as (3, 3, 96, 128) float tensors."""
    return torch.from_numpy(np.array(frames)).permute(1, 0, 4, 2, 3) / 255


def test_batch_equals_single_calls(restorer, batches):
    left, right = batches
    result = restorer(left, right, strength=0.8)
    expected = [restorer(*views, strength=0.8) for views in zip(left, right, strict=True)]
    assert all(single.found_obstruction for single in expected)
    assert (result.image.shape, result.image.dtype) == (left.shape, left.dtype)
    assert torch.equal(result.image, torch.stack([single.image for single in expected]))
    assert torch.equal(result.mask, torch.stack([single.mask for single in expected]))
    assert [item.summary for item in result.results] == [single.summary for single in expected]


def test_batch_takes_one_mask_or_one_for_each_capture(restorer, batches):
    left, right = batches[:, :2]
    image = (left + right) / 2
    protect = torch.zeros(2, 1, 96, 128, dtype=torch.bool)
    protect[0, :, :, :64] = protect[1, :, :, 64:] = True
    for mask, expected in ((protect, [True, False]), (protect[0], [True, True])):
        is_unchanged = restorer(left, right, image, protect=mask).image == image
        assert is_unchanged[..., :64].flatten(1).all(1).tolist() == expected


def test_three_masks_without_a_channel_axis_are_not_read_as_one_color_mask(restorer, batches):
    protect = torch.zeros(3, 96, 128)
    protect[1] = 1
    results = restorer(*batches, protect=protect).results
    assert [result.changed_fraction > 0 for result in results] == [True, False, True]


@pytest.mark.parametrize(
    ("select_views", "message"),
    [
        (lambda left, right: (left, right[:2]), r"right has shape \(2, 3, 96, 128\).*N=3"),
        (lambda left, right: (left, right[0]), r"right has shape \(3, 96, 128\).*N=3"),
        (lambda left, right: (left, right.numpy()), "right is not a tensor"),
        (lambda left, right: (left[:0], right[:0]), "at least one capture"),
        (lambda left, right: (left, right.index_fill(0, torch.tensor(1), torch.nan)), "batch index 1: .*NaN"),
    ],
)
def test_invalid_batch_is_rejected(restorer, batches, select_views, message):
    with pytest.raises(dpobs.DpobsError, match=message):
        restorer(*select_views(*batches))


def test_stream_from_a_reused_buffer_equals_single_calls(restorer, frames):
    rgba_frames = [
        [np.dstack([view, np.full((96, 128), index, np.uint8)]) for view in views] for index, views in enumerate(frames)
    ]

    def generate_captures():
        buffer = np.empty((2, 96, 128, 4), np.uint8)
        for views in rgba_frames:
            buffer[:] = views
            yield tuple(buffer)

    results = list(restorer.stream(generate_captures(), strength=0.8))
    for result, views in zip(results, rgba_frames, strict=True):
        np.testing.assert_array_equal(result.image, restorer(*views, strength=0.8).image)


def test_endless_stream_releases_earlier_inputs_and_results(restorer, frames):
    references = []

    def generate_captures():
        while True:
            left = frames[0][0].copy()
            references.append(weakref.ref(left))
            yield left, frames[0][1]

    stream = restorer.stream(generate_captures())
    result_references = [weakref.ref(result.decoded) for result in itertools.islice(stream, 4)]
    gc.collect()
    assert len(references) <= 5
    assert all(reference() is None for reference in (*references[:3], *result_references[:3]))


def test_invalid_capture_ends_the_stream_after_the_earlier_results(restorer, frames):
    stream = restorer.stream([frames[0], {"left": "a.png"}, frames[1]])
    assert next(stream).found_obstruction
    with pytest.raises(dpobs.DpobsError, match=r"expected \(left, right\)"):
        next(stream)
    with pytest.raises(dpobs.DpobsError, match="iterable of"):
        next(restorer.stream("left.png"))
    with pytest.raises(dpobs.DpobsError, match="iterable of"):
        next(restorer.stream(None))


def test_recurrent_state_belongs_to_one_stream(frames):
    model = MODELS.build(load_config("rdpd_pixel4", {"model.backbone.widths": (4, 8)})["model"])
    model.branch.backbone.trained_on_clips.fill_(1)
    restorer = Restorer(Predictor(model, WorkingSpace(800, 2.2), "exact"))
    captures = [tuple(view[..., 1] / 255 for view in views) for views in frames]
    independent = restorer(*captures[1]).image
    expected = [result.image for result in restorer.clip(captures)]
    assert not np.array_equal(expected[1], independent)
    streams = zip(restorer.stream(captures), restorer.stream(captures[::-1]), strict=True)
    for (result, _), expected_image in zip(streams, expected, strict=True):
        np.testing.assert_array_equal(result.image, expected_image)
        np.testing.assert_array_equal(restorer(*captures[1]).image, independent)


def test_strips_do_not_change_the_result(restorer, frames, monkeypatch):
    left, right = frames[0]
    image = (left // 2 + right // 2).repeat(2, 0).repeat(2, 1)
    monkeypatch.setattr("dpobs.inference.report._MAX_COUNTED_PIXELS", 20_000)
    expected = restorer(left, right, image)
    monkeypatch.setattr("dpobs.utils.resampling._STRIP_PIXEL_COUNT", 7 * 256)
    actual = restorer(left, right, image)
    assert actual.found_obstruction
    assert actual.changed_fraction == pytest.approx(expected.changed_fraction, abs=1e-3)
    np.testing.assert_allclose(actual.image, expected.image.astype(int), atol=1)
