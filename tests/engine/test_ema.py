"""The exponential moving average of the weights."""

import pytest
import torch

from dpobs.engine.ema import ModelEMA


def test_decay_warms_up_to_configured_maximum():
    source = torch.nn.Linear(1, 1, bias=False)
    ema = ModelEMA(source, 0.9)
    for step, source_weight, expected in ((0, 2.0, 2.0), (1, 12.0, 11.0), (500, 1.0, 10.0)):
        source.weight.data.fill_(source_weight)
        ema.update(step)
        assert ema.model.weight.item() == pytest.approx(expected)
