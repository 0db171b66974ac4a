import pytest
import torch
import torch.nn.functional as F

from dpobs.utils import resampling


@pytest.fixture(autouse=True)
def _disable_gradients():
    with torch.no_grad():
        yield


@pytest.mark.parametrize("size", [(18, 25), (9, 13), (1, 1), (36, 50), (72, 100), (101, 77), (20, 90), (90, 20)])
def test_resample_matches_torch_for_all_rows_and_for_a_strip(size):
    image = torch.rand(3, 36, 50)
    expected = F.interpolate(image[None], size, mode="bilinear", antialias=True)[0]
    for rows in (slice(None), slice(size[0] // 3, size[0] // 2 + 1)):
        torch.testing.assert_close(resampling.resample(image, size, rows), expected[:, rows])


@pytest.mark.parametrize("factor", [2, 3, 16])
def test_pooling_and_upsampling_match_torch(factor):
    images = torch.rand(2, 3, 37, 50)
    torch.testing.assert_close(resampling.average_pool(images, factor), F.avg_pool2d(images, factor))
    expected = F.interpolate(images, scale_factor=factor, mode="bilinear")
    torch.testing.assert_close(resampling.upsample_bilinear(images, factor), expected)


def test_training_keeps_the_operators_of_torch():
    images = torch.rand(1, 3, 32, 48)
    with torch.enable_grad():
        assert torch.equal(resampling.average_pool(images, 16), F.avg_pool2d(images, 16))
        assert resampling.upsample_bilinear(images.requires_grad_(), 2).requires_grad
