import pytest
import torch

from dpobs.synthesis import smooth_noise

COORDINATES = torch.arange(400.0) / 3
SEED = torch.tensor([[[5]]])


@pytest.mark.parametrize("octaves", [1, 3])
def test_noise_is_uniformly_distributed(octaves):
    noise = smooth_noise(COORDINATES, COORDINATES[:, None], SEED, octaves)
    fractions = [float((noise < threshold).float().mean()) for threshold in (0.1, 0.5)]
    assert fractions == pytest.approx([0.1, 0.5], abs=0.02)


@pytest.mark.parametrize("octaves", [1, 3])
def test_crop_equals_slice_of_full_noise(octaves):
    noise = smooth_noise(COORDINATES, COORDINATES[:, None], SEED, octaves)
    crop = smooth_noise(COORDINATES[90:], COORDINATES[:9, None], SEED, octaves)
    assert torch.equal(crop, noise[:, :9, 90:])
