import pytest
import torch


@pytest.fixture
def make_inputs():
    """Return a function that converts two (H, W, C) arrays in [0, 255] to an evaluator's prediction and sample."""

    def to_tensor(pixels):
        return torch.from_numpy(pixels).permute(2, 0, 1) / 255

    return lambda restored, clean: ({"restored": to_tensor(restored)}, {"clean": to_tensor(clean)})
