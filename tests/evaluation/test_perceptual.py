import os
import warnings
from pathlib import Path

import lpips
import pytest
import timm
import torch
import torch.nn.functional as F
import torchvision
from torch import nn

from dpobs.evaluation import LPIPS
from dpobs.io.legacy_checkpoint import read_legacy_checkpoint


@pytest.fixture(scope="module")
def random_vgg_features():
    torch.manual_seed(0)
    vgg = torchvision.models.vgg
    features = vgg.make_layers(vgg.cfgs["D"])
    for layer in features:
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight)  # with the default initialization, deep activations vanish
    return features


@pytest.fixture(scope="module")
def evaluator(random_vgg_features):
    """An `LPIPS` with the real linear heads on `random_vgg_features`, which needs no download."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(timm, "create_model", lambda *_, **__: nn.ModuleDict({"features": random_vgg_features}))
        monkeypatch.setattr(torch, "load", None)  # building the evaluator must not use torch's unpickler
        return LPIPS()


@torch.no_grad()
def compute_reference_lpips(vgg_features, heads, restored, clean):
    """Implement equation 1 of Zhang et al. (2018)."""
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    features = (torch.stack([restored, clean]) - mean) / std
    distance = 0
    for start, end, head in zip((0, 4, 9, 16, 23), (4, 9, 16, 23, 30), heads, strict=True):
        features = vgg_features[start:end](features)
        distance += head(F.normalize(features).diff(dim=0) ** 2).mean().item()
    return distance


def test_linear_heads_are_the_packaged_weights(evaluator):
    file_bytes = (Path(lpips.__file__).parent / "weights/v0.1/vgg.pth").read_bytes()
    weights = list(evaluator.network.lins.parameters())
    assert [weight.numel() for weight in weights] == [64, 128, 256, 512, 512]
    assert all(weight.numpy().tobytes() in file_bytes for weight in weights)


def test_value_equals_lpips_package(evaluator, random_vgg_features, make_inputs, pair, monkeypatch):
    # The package locates and assigns its weights itself; only its two sources of tensors are replaced.
    monkeypatch.setattr(torch, "load", lambda path, **_: read_legacy_checkpoint(Path(path)))
    monkeypatch.setattr(torchvision.models, "vgg16", lambda **_: nn.ModuleDict({"features": random_vgg_features}))
    with warnings.catch_warnings(action="ignore"):
        reference = lpips.LPIPS(net="vgg", verbose=False)
    prediction, sample = make_inputs(*pair)
    expected = reference(2 * prediction["restored"][None] - 1, 2 * sample["clean"][None] - 1).item()
    assert expected > 0.001
    assert evaluator(prediction, sample) == pytest.approx({"lpips_vgg": expected}, rel=1e-5)


def test_value_equals_formula(evaluator, random_vgg_features, make_inputs, pair):
    prediction, sample = make_inputs(*pair)
    heads = evaluator.network.lins
    expected = compute_reference_lpips(random_vgg_features, heads, prediction["restored"], sample["clean"])
    assert evaluator(prediction, sample)["lpips_vgg"] == pytest.approx(expected, rel=1e-3)


def test_grayscale_is_treated_as_three_equal_channels(evaluator):
    restored, clean = torch.rand(2, 1, 16, 16)
    expected = evaluator({"restored": restored.repeat(3, 1, 1)}, {"clean": clean.repeat(3, 1, 1)})
    assert evaluator({"restored": restored}, {"clean": clean}) == pytest.approx(expected)


def test_image_below_minimum_size_is_skipped(evaluator):
    restored, clean = torch.rand(2, 3, 15, 32)
    assert evaluator({"restored": restored}, {"clean": clean}) == {}


@pytest.mark.skipif(not os.environ.get("DPOBS_TEST_DOWNLOADS"), reason="downloads 553 MB; set DPOBS_TEST_DOWNLOADS=1")
def test_backbone_has_pretrained_weights(make_inputs, pair):
    evaluator = LPIPS()
    prediction, sample = make_inputs(*pair)
    vgg_features = timm.create_model("vgg16.tv_in1k", pretrained=True).features.eval()
    expected = compute_reference_lpips(vgg_features, evaluator.network.lins, prediction["restored"], sample["clean"])
    assert evaluator(prediction, sample)["lpips_vgg"] == pytest.approx(expected, rel=1e-3)
