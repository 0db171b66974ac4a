"""Seeded Gaussian noise."""

import pytest
import torch

from dpobs.utils.pixel_noise import MAX_NOISE_SEED, generate_noise


def test_noise_is_standard_normal_and_depends_only_on_its_seed():
    noise = generate_noise(torch.tensor([0, 54321, MAX_NOISE_SEED]), (2, 100, 100))
    assert (float(noise.mean()), float(noise.std())) == pytest.approx((0, 1), abs=0.02)
    assert abs(float((noise[0] * noise[1]).mean())) < 0.03
    assert torch.equal(generate_noise(torch.tensor([54321.0]), (2, 100, 100))[0], noise[1])
