import pytest
import torch
from torch import nn

from dpobs import DpobsError
from dpobs.registry import BACKBONES, MODELS


class StridedNetwork(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Conv2d(1, 16, 4, stride=4), nn.PixelShuffle(4))


@pytest.mark.parametrize(("residual", "expected_gain"), [(False, 1), (True, 2)])
def test_output_is_the_image_or_its_residual(register, residual, expected_gain):
    model = MODELS.build(dict(type="ImageToImage", network=register(BACKBONES, nn.Identity), residual=residual))
    image = torch.rand(2, 1, 13, 21)
    assert torch.equal(model({"image": image})["restored"], expected_gain * image)


def test_channel_arguments_follow_the_inputs(register):
    network = register(BACKBONES, nn.Conv2d) | dict(kernel_size=1)
    model = MODELS.build(dict(type="ImageToImage", network=network, reads=("left", "right"), channels=3))
    assert model.network.weight.shape == (3, 6, 1, 1)


def test_grayscale_network_restores_color_images_of_any_size(register):
    model = MODELS.build(dict(type="ImageToImage", network=register(BACKBONES, StridedNetwork)))
    assert model({"image": torch.rand(1, 3, 13, 71)})["restored"].shape == (1, 3, 13, 71)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (dict(reads=("left", "right")), r"fails on an input of shape \(1, 2, 64, 64\).*model.reads"),
        (dict(size_multiple=1), r"returned shape \(1, 1, 12, 20\); expected one tensor of shape \(1, 1, 13, 21\)"),
        (dict(size_multiple=10**6), "size_multiple=1000000 is out of range"),
    ],
)
def test_mismatch_is_reported_with_the_keys_to_change(register, arguments, message):
    config = dict(type="ImageToImage", network=register(BACKBONES, StridedNetwork), **arguments)
    with pytest.raises(DpobsError, match=message):
        MODELS.build(config)({key: torch.rand(1, 1, 13, 21) for key in ("image", "left", "right")})
