import pytest
import torch

from dpobs import DpobsError
from dpobs.models.backbones import TimmUNet


@pytest.mark.parametrize(
    "encoder", ["test_resnet", "test_convnext", "test_vit", "test_mambaout", "swin_tiny_patch4_window7_224"]
)
def test_features_have_input_resolution_for_every_encoder_family(encoder):
    backbone = TimmUNet(2, encoder, width=4, largest_width=8).eval()
    assert backbone(torch.rand(1, 2, 64, 256)).features.shape == (1, 4, 64, 256)


def test_encoder_name_with_source_prefix_is_rejected():
    with pytest.raises(DpobsError, match="unknown timm encoder"):
        TimmUNet(1, "hf-hub:timm/resnet18.a1_in1k")


def test_pretrained_weights_are_loaded_only_by_load_pretrained(monkeypatch):
    source = TimmUNet(1, "test_resnet").encoder
    monkeypatch.setattr("dpobs.models.backbones.timm_unet.load_frozen_network", lambda *_, **__: source)
    backbone = TimmUNet(1, "test_resnet", pretrained=True)
    assert not torch.equal(next(backbone.encoder.parameters()), next(source.parameters()))
    backbone.load_pretrained()
    assert torch.equal(next(backbone.encoder.parameters()), next(source.parameters()))
