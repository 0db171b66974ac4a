"""The backbone interface, for built-in backbones and for plain modules from plugins."""

import pytest
import torch
from torch import nn

from dpobs import DpobsError
from dpobs.models.backbones import Backbone, BackboneOutput
from dpobs.registry import BACKBONES, HEADS, MODELS

SMALL_ARGUMENTS = {
    "AttentiveGenerator": dict(width=4, attention_width=2, attention_blocks=1, steps=2),
    "CCN": dict(width=2, cells=1),
    "CostVolume": dict(width=4, blocks=1, max_disparity=1, step=0.5, volume_widths=(2, 3)),
    "DGUNet": dict(widths=(4, 4), stages=3, step_width=2, rank=2, last_width=5),
    "FFCUNet": dict(widths=(4, 8), blocks=1),
    "LaMaGenerator": dict(width=4, halvings=1, blocks=1),
    "MPRNet": dict(widths=(4, 4), blocks=1, last_width=5, last_blocks=1),
    "NAFNet": dict(width=4, encoder_blocks=(1,), middle_blocks=1, decoder_blocks=(1,)),
    "PlainUNet": dict(widths=(4, 8), blocks=(1, 1)),
    "RecurrentUNet": dict(widths=(4, 8)),
    "Restormer": dict(width=4, blocks=(1, 1), heads=(1, 2), refinement=1),
    "TimmUNet": dict(encoder="test_resnet", width=4, largest_width=4),
    "UNetResBlock": dict(widths=(4, 8)),
}


class ClassAttributeBackbone(nn.Module):
    out_channels = 4
    size_multiple = 8
    tiles_exactly = True

    def __init__(self, in_channels):
        super().__init__()
        self.first = nn.Conv2d(in_channels, 4, 1)

    def forward(self, images):
        assert images.shape[2] % 8 == images.shape[3] % 8 == 0
        return self.first(images)


class InstanceAttributeBackbone(nn.Conv2d):
    def __init__(self, in_channels):
        super().__init__(in_channels, 4, 1)
        self.size_multiple = 8
        self.tiles_exactly = True


class AuxiliaryOutputBackbone(ClassAttributeBackbone):
    def forward(self, images):
        return super().forward(images), {"restored_stage1": images}


class HalfResolutionBackbone(ClassAttributeBackbone):
    def forward(self, images):
        return super().forward(images)[..., ::2, ::2]


class UndeclaredBackbone(nn.Conv2d):
    def __init__(self, in_channels):
        super().__init__(in_channels, 4, 1)


class UpsamplingHead(nn.ConvTranspose2d):
    def __init__(self, in_channels, out_channels):
        super().__init__(in_channels, out_channels, 2, stride=2)

    def forward(self, features, image):
        return super().forward(features)


def get_small_config(type_name):
    return dict(type=type_name, **SMALL_ARGUMENTS[type_name])


def build_end_to_end(backbone, head_type):
    return MODELS.build(dict(type="EndToEnd", backbone=backbone, head=dict(type=head_type)))


def test_interface_tests_cover_all_builtin_backbones():
    components = BACKBONES.get_components()
    builtin_names = {name for name, component in components.items() if component.__module__.startswith("dpobs.")}
    assert builtin_names == {*SMALL_ARGUMENTS, "AttentiveDiscriminator", "PatchDiscriminator"}


@pytest.mark.parametrize("type_name", SMALL_ARGUMENTS)
def test_output_matches_declared_channels_and_stride(type_name):
    backbone = BACKBONES.build(get_small_config(type_name), in_channels=2).eval()
    size = max(16, backbone.smallest_size)
    output = backbone(torch.rand(1, 2, size, 2 * size))
    assert isinstance(backbone, Backbone)
    assert isinstance(output, BackboneOutput)
    stride = backbone.output_stride
    channel_counts = [backbone.out_channels, *backbone.coarse_channels]
    for features, channels in zip([output.features, *output.coarse_features], channel_counts, strict=True):
        assert features.shape == (1, channels, size // stride, 2 * size // stride)
        stride *= 2


@pytest.mark.parametrize(
    ("backbone_class", "expected_keys"),
    [
        (ClassAttributeBackbone, ["first.weight", "first.bias"]),
        (InstanceAttributeBackbone, ["weight", "bias"]),
    ],
)
def test_plain_module_works_as_backbone(register, backbone_class, expected_keys):
    model = build_end_to_end(register(BACKBONES, backbone_class), "ResidualHead")
    assert (model.size_multiple, model.smallest_size, model.tiles_exactly) == (8, 1, True)
    with model.clip():
        assert not model.is_stateful
        assert model({"image": torch.rand(1, 1, 13, 21)})["restored"].shape == (1, 1, 13, 21)
    backbone_keys = [key for key in model.state_dict() if not key.startswith("branch.head.")]
    assert backbone_keys == [f"branch.backbone.{key}" for key in expected_keys]


def test_plain_module_may_return_auxiliary_outputs(register):
    model = build_end_to_end(register(BACKBONES, AuxiliaryOutputBackbone), "ResidualHead")
    batch = {"image": torch.rand(1, 1, 8, 8)}
    assert model(batch, "loss", {"restored"}).keys() == {"restored", "restored_stage1"}
    assert model(batch, "predict").keys() == {"restored"}


def test_missing_backbone_attributes_are_named(register):
    with pytest.raises(DpobsError, match="UndeclaredBackbone does not declare size_multiple, tiles_exactly; subclass"):
        build_end_to_end(register(BACKBONES, UndeclaredBackbone), "LinearHead")


def test_module_without_out_channels_is_rejected_with_base_class(register):
    backbone = register(BACKBONES, nn.Identity)
    message = r"does not declare out_channels.*dpobs\.models\.backbones\.Backbone"
    with pytest.raises(DpobsError, match=f"{message}.*ImageToImage"):
        build_end_to_end(backbone, "LinearHead")
    with pytest.raises(DpobsError, match=message):
        MODELS.build(dict(type="Segmenter", backbone=get_small_config("FFCUNet"), head={}, guide=backbone))


@pytest.mark.parametrize("type_name", ["MPRNet", "DGUNet", "AttentiveGenerator"])
def test_inpainter_accepts_backbone_with_auxiliary_outputs(type_name):
    model = MODELS.build(dict(type="Inpainter", backbone=get_small_config(type_name), head=dict(type="PictureHead")))
    outputs = model({"image": torch.rand(1, 3, 16, 16), "mask": torch.rand(1, 1, 16, 16)}, "loss", {"generated"})
    assert outputs["generated"].shape == outputs["restored"].shape == (1, 3, 16, 16)


@pytest.mark.parametrize("head_type", ["LinearHead", "ResidualHead", "SubpixelHead"])
def test_strided_backbone_restores_at_input_resolution(head_type):
    model = build_end_to_end(get_small_config("PlainUNet"), head_type)
    assert model({"image": torch.rand(1, 1, 16, 16)})["restored"].shape == (1, 1, 16, 16)


def test_upsampling_head_on_full_resolution_backbone_is_rejected():
    with pytest.raises(DpobsError, match=r"upscale_factor=2.*output_stride=1"):
        build_end_to_end(get_small_config("NAFNet"), "SubpixelHead")


def test_plugin_without_declared_scale_is_not_resampled(register):
    with_plugin_backbone = build_end_to_end(register(BACKBONES, HalfResolutionBackbone), "SubpixelHead")
    with_plugin_head = build_end_to_end(get_small_config("PlainUNet"), register(HEADS, UpsamplingHead)["type"])
    for model in (with_plugin_backbone, with_plugin_head):
        assert model({"image": torch.rand(1, 1, 16, 16)})["restored"].shape == (1, 1, 16, 16)
