"""Properties of the baseline networks. tests/zoo/test_architectures.py compares their outputs with the authors'."""

import copy

import pytest
import torch
import torch.nn.functional as F

from dpobs.utils.modules import count_parameters

INPUT_NAMES = ("image", "left", "right")


@pytest.mark.parametrize(
    ("config_name", "overrides", "expected_count"),
    [
        ("restormer_pixel4", {}, 26_124_052),
        ("restormer_dp_pixel4", {}, 26_129_092),
        ("restormer_rgb_fence_pixel4", {}, 26_126_644),
        ("restormer_dp_fence_pixel4", {}, 26_132_116),
        ("lama_rgb_fence_pixel4", {}, 50_972_739),
        ("lama_dp_fence_pixel4", {}, 50_979_011),
        ("rdpd_pixel4", dict(channels=3), 24_278_703),
        ("rdpd_pixel4", dict(channels=3, reads=("left", "right")), 24_278_415),
        ("ccn_pixel4", dict(channels=3, backbone=dict(genotype="cascade")), 3_747_855),
        ("nafnet_pixel4", dict(channels=3, backbone=dict(width=64)), 115_982_915),
    ],
)
def test_parameter_count_matches_reference(build_model, config_name, overrides, expected_count):
    with torch.device("meta"):
        assert count_parameters(build_model(config_name, **overrides)) == expected_count


def test_initial_outputs_are_not_saturated(build_model):
    batch = {name: torch.rand(1, 1, 32, 32) for name in INPUT_NAMES}
    for seed in range(6):
        torch.manual_seed(seed)
        attgan_outputs = build_model("attgan_compact")(batch, "loss", {"restored"})
        assert attgan_outputs["restored_quarter"].all()
        assert attgan_outputs["restored_half"].all()
        restored = build_model("rdpd_compact")(batch, "loss", {"restored"})["restored"]
        is_unclamped = (restored > 0) & (restored < 1)
        assert is_unclamped.float().mean() > 0.3


def test_deep_copy_of_mprnet_does_not_share_prelu_with_original(build_model):
    model = build_model("mprnet_compact")
    batch = {"image": torch.rand(1, 1, 16, 16)}
    model_copy = copy.deepcopy(model)
    original_output = model(batch)["restored"]
    model_copy.branch.backbone.prelu.weight.data.fill_(1)
    assert torch.equal(model(batch)["restored"], original_output)
    assert not torch.equal(model_copy(batch)["restored"], original_output)


@pytest.mark.parametrize("family", ["attgan", "ccn", "dgunet", "mprnet", "nafnet", "rdpd", "restormer", "timm_unet"])
def test_bfloat16_output_is_close_to_float32(build_model, family):
    model = build_model(f"{family}_compact").eval()
    batch = {name: F.interpolate(torch.rand(1, 1, 4, 4), 32, mode="bilinear") for name in INPUT_NAMES}
    with torch.autocast("cpu", torch.bfloat16):
        actual = model(batch)["restored"]
    torch.testing.assert_close(actual, model(batch)["restored"], atol=0.06, rtol=0.03)
