import pytest
import torch
from torch import nn

from dpobs import DpobsError
from dpobs.registry import LOSSES

PREDICTIONS = {"restored": torch.full((2, 1, 4, 4), 3.0), "mask": torch.ones(2, 1, 4, 4)}
BATCH = {"clean": torch.zeros(2, 1, 4, 4), "mask": torch.zeros(2, 1, 4, 4)}


class UnaryLoss(nn.Module):
    def forward(self, prediction):
        return prediction.mean()


class NonModuleLoss:
    pass


def test_plain_module_compares_restored_with_clean_by_default(register):
    loss = LOSSES.build(register(LOSSES, nn.HuberLoss) | dict(delta=2.0))
    assert loss(PREDICTIONS, BATCH).item() == 2 * (3 - 1)


def test_plain_module_takes_keys_and_weight(register):
    loss = LOSSES.build(register(LOSSES, nn.HuberLoss) | dict(prediction="mask", target="mask", weight=6))
    assert loss(PREDICTIONS, BATCH).item() == 6 * 0.5


@pytest.mark.parametrize(
    ("component", "arguments", "message"),
    [
        (UnaryLoss, {}, r"cannot be called with \(prediction, target\).*dpobs.models.losses.Loss"),
        (UnaryLoss, dict(wieght=2), "takes no argument 'wieght'"),
        (NonModuleLoss, {}, "is not an nn.Module; subclass dpobs.models.losses.Loss"),
        (nn.HuberLoss, dict(reduction="none"), r"returned shape \(2, 1, 4, 4\)"),
    ],
)
def test_unsuitable_plain_loss_is_rejected(register, component, arguments, message):
    with pytest.raises(DpobsError, match=message):
        LOSSES.build(register(LOSSES, component) | arguments)(PREDICTIONS, BATCH)
