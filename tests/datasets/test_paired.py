from dataclasses import replace

import cv2
import numpy as np
import pytest
import skimage.exposure
import torch

from dpobs import DpobsError
from dpobs.datasets import StoredShots, open_dataset
from dpobs.datasets.paired import match_histograms
from dpobs.structures import Size


@pytest.fixture
def image(pair):
    """A 320×240 color image, twice the size of the views."""
    return cv2.resize(pair[0], None, fx=2, fy=2)


@pytest.fixture(params=["test/{index}_{role}.png", "test/{role}/{index}.png", "test/{index}/{role}.png"])
def path_pattern(request):
    return request.param


@pytest.fixture
def options(make_options, write_pixels, pair, image, path_pattern, tmp_path):
    """Options for two stored captures whose masks cover the 40 leftmost columns."""
    mask = np.zeros((240, 320), np.uint8)
    mask[:, :40] = 1
    files = {"left": pair[0][..., 1], "right": pair[1][..., 1], "image": image, "clean": image // 2, "mask": mask}
    for index in range(2):
        for role, pixels in files.items():
            write_pixels(tmp_path / path_pattern.format(index=index, role=role), pixels)
    return make_options(tmp_path, picture=True)


def test_evaluation_samples_keep_their_stored_size(options, image):
    dataset = open_dataset(options, "test")
    sample = dataset[1]
    assert type(dataset) is StoredShots
    assert sample["left"].shape == (1, 120, 160)
    assert sample["mask"].sum() == 240 * 40
    np.testing.assert_array_equal((sample["clean"] * 255).round().permute(1, 2, 0), image[..., ::-1] // 2)


def test_training_crops_are_at_the_working_scale(options, rng):
    crop = open_dataset(options, "test").draw(1, rng, Size(160, 120))
    assert crop["clean"].shape == (3, 120, 160)
    assert crop["mask"].sum() == 120 * 20


def test_match_histograms_option_remaps_ground_truth(options):
    sample = open_dataset(replace(options, match_histograms=True), "test")[1]
    assert (sample["clean"] - sample["image"]).abs().mean() < 1 / 255


def test_capture_without_ground_truth_is_rejected(options, path_pattern):
    (options.directory / path_pattern.format(index=1, role="clean")).unlink()
    with pytest.raises(DpobsError, match="has no clean file"):
        open_dataset(options, "test")


def test_match_histograms_equals_scikit_image():
    clean, image = torch.rand(2, 3, 20, 30)
    expected = skimage.exposure.match_histograms(clean.numpy(), image.numpy() ** 2, channel_axis=0)
    np.testing.assert_allclose(match_histograms(clean, image**2, None), expected, atol=1e-6)


def test_match_histograms_excludes_masked_pixels():
    clean = torch.rand(3, 20, 30)
    mask = (torch.arange(30) < 10).float().expand(1, 20, 30)
    image = (clean / 2).maximum(mask)
    torch.testing.assert_close(match_histograms(clean, image, mask)[..., 10:], clean[..., 10:] / 2)
