import pytest
import torch

from dpobs.inference.grain import Grain


def estimate_grain(original, grain_loss):
    return Grain.estimate(lambda rows, columns: original[:, rows, columns], original.shape[1:], grain_loss)


@pytest.mark.parametrize("noise_std", [0.004, 0.02])
def test_repainted_pixels_get_the_noise_of_their_surroundings(noise_std):
    original = 0.5 + noise_std * torch.randn(1, 129, 131)
    grain_loss = torch.zeros(1, 129, 131)
    grain_loss[:, :, 40:80] = 1
    restored = torch.where(grain_loss > 0, 0.5, original)
    result = estimate_grain(original, grain_loss).add(restored.clone(), slice(0, 129))
    assert float(result[..., 40:80].std()) == pytest.approx(noise_std, rel=0.2)
    assert torch.equal(result[..., 80:], original[..., 80:])
    assert torch.equal(result, estimate_grain(original, grain_loss).add(restored, slice(0, 129)))


def test_edges_of_a_noiseless_image_are_not_noise():
    original = torch.full((1, 128, 128), 0.8).triu()
    assert torch.equal(estimate_grain(original, torch.ones(1, 64, 64)).add(original.clone(), slice(0, 128)), original)


def test_noise_does_not_depend_on_the_strips():
    grain = Grain(torch.full((3, 600, 8), 0.01), (600, 8))
    image = torch.full((3, 600, 8), 0.5)
    strips = [grain.add(image[:, rows].clone(), rows) for rows in (slice(0, 200), slice(200, 530), slice(530, 600))]
    torch.testing.assert_close(torch.cat(strips, dim=1), grain.add(image, slice(0, 600)))
