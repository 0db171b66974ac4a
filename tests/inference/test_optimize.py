import pytest
import torch
from torch import nn

from dpobs.assembly.config import load_config
from dpobs.inference.optimize import fold_batch_norms, use_winograd_convolutions
from dpobs.inference.predictor import Predictor
from dpobs.inference.winograd import WinogradConv2d
from dpobs.io.weights import WorkingSpace
from dpobs.registry import MODELS


def test_only_batch_norms_with_running_statistics_are_folded():
    model = nn.Sequential(
        nn.Conv2d(1, 4, 3),
        nn.BatchNorm2d(4, track_running_stats=False),
        nn.MaxPool2d(2, ceil_mode=True),
        nn.Conv2d(4, 4, 1),
        nn.BatchNorm2d(4),
    ).eval()
    images = torch.rand(1, 1, 9, 9)
    expected = model(images)
    fold_batch_norms(model)
    assert [type(layer) for layer in model] == [nn.Conv2d, nn.BatchNorm2d, nn.MaxPool2d, nn.Conv2d, nn.Identity]
    torch.testing.assert_close(model(images), expected)


@pytest.mark.parametrize("config_name", ["dprrn_pixel4", "fence_pipeline_pixel4", "rdpd_pixel4", "timm_unet_compact"])
def test_folded_model_matches_the_original(config_name):
    model = MODELS.build(load_config(config_name)["model"])
    for key, values in model.state_dict().items():  # with their initial statistics, the norms are identities
        if key.endswith(("running_mean", "running_var")):
            values += 0.3 * torch.rand_like(values)
    batch = {name: torch.rand(1, channels, 43, 61) for name, channels in model.inputs.items()}
    folded = Predictor(model, WorkingSpace(800, 2.2), "fast").model
    original = Predictor(model, WorkingSpace(800, 2.2), "exact").model
    torch.testing.assert_close(folded(batch), original(batch), atol=1e-4, rtol=0)


@pytest.mark.parametrize(("padding_mode", "bias"), [("zeros", True), ("reflect", False)])
@pytest.mark.parametrize("shape", [(1, 96, 24, 28), (2, 96, 57, 53), (1, 96, 2, 301)])
@torch.no_grad()
def test_winograd_convolution_matches_torch(monkeypatch, shape, padding_mode, bias):
    conv = nn.Conv2d(96, 100, 3, padding=1, bias=bias, padding_mode=padding_mode)
    features = torch.randn(shape).to(memory_format=torch.channels_last)
    expected = conv(features)
    monkeypatch.delattr(nn.Conv2d, "_conv_forward")  # the direct algorithm must not run
    torch.testing.assert_close(WinogradConv2d(conv)(features), expected, atol=1e-4, rtol=0, check_stride=True)


def test_only_wide_dense_3x3_convolutions_use_winograd():
    variants = [{}, {"stride": 2}, {"dilation": 2}, {"groups": 2}, {"padding_mode": "circular"}, {"in_channels": 32}]
    defaults = {"in_channels": 96, "out_channels": 96, "kernel_size": 3, "padding": 1}
    model = nn.Sequential(*(nn.Conv2d(**defaults | variant) for variant in variants))
    use_winograd_convolutions(model)
    assert [type(layer) for layer in model] == [WinogradConv2d] + 5 * [nn.Conv2d]
