import pytest
import torch
from torch import nn

import dpobs.models.heads
from dpobs.registry import BACKBONES, HEADS
from dpobs.testing import check_backbone, check_head


class StubBackbone(nn.Conv2d):
    """One convolution, with the contract violation that `violation` names."""

    size_multiple = 1
    tiles_exactly = True

    def __init__(self, in_channels, violation):
        super().__init__(in_channels, 4, 1)
        self.violation = violation
        self.unregistered_gain = torch.rand(())

    def forward(self, images):
        features = super().forward(images)
        return {
            "wrong_channels": features[:, :3],
            "odd_size": features[..., : features.shape[-1] // 2 * 2],
            "detached": features.detach(),
            "not_finite": features.log(),
            "unregistered": features * self.unregistered_gain,
            "batch_dependent": features - features.mean(0) / 2,
            "global_pooling": features - features.mean((2, 3), keepdim=True),
        }[self.violation]


class LowPrecisionHead(nn.Conv2d):
    def __init__(self, in_channels, out_channels):
        super().__init__(in_channels, out_channels, 1)

    def forward(self, features, image):
        return super().forward(features)


@pytest.mark.parametrize(
    "backbone",
    [
        dict(type="PlainUNet", widths=(4, 8), blocks=(1, 1)),
        dict(type="UNetResBlock", widths=(4, 8)),
        dict(type="NAFNet", width=4, encoder_blocks=(1,), middle_blocks=1, decoder_blocks=(1,)),
    ],
    ids=lambda config: config["type"],
)
def test_built_in_backbone_passes_check(backbone):
    check_backbone(backbone)


@pytest.mark.parametrize(
    ("violation", "message"),
    [
        ("wrong_channels", "correct out_channels"),
        ("odd_size", "size_multiple"),
        ("detached", "no gradient"),
        ("not_finite", "NaN or infinite"),
        ("unregistered", "same state dict"),
        ("batch_dependent", "rest of its batch"),
        ("global_pooling", "tiles_exactly=False"),
    ],
)
def test_backbone_violation_is_reported(register, violation, message):
    with pytest.raises(AssertionError, match=f"StubBackbone.*{message}"):
        check_backbone(register(BACKBONES, StubBackbone) | dict(violation=violation))


@pytest.mark.parametrize("name", dpobs.models.heads.__all__)
def test_built_in_head_passes_check(name):
    check_head(dict(type=name))


def test_low_precision_head_is_reported(register):
    with pytest.raises(AssertionError, match="bfloat16 under mixed precision"):
        check_head(register(HEADS, LowPrecisionHead))
