"""Freq-DP Net's segmenter, the LaMa inpainter, and the pipeline of the two."""

import pytest
import torch

from dpobs.utils.modules import count_parameters


@pytest.mark.parametrize(
    "variant",
    ["freq_dp_net", "rgb_unet", "dp_unet", "freq_dp_net_no_cost_volume", "freq_dp_net_no_ffc", "freq_dp_net_no_gate"],
)
def test_segmenter_and_ablations_match_paper_parameter_count(build_model, variant):
    with torch.device("meta"):
        model = build_model(f"{variant}_pixel4")
    assert count_parameters(model) == pytest.approx(22.4e6, rel=0.02)
    assert ("left" in model.inputs) == (variant != "rgb_unet")


@pytest.mark.parametrize("config_name", ["freq_dp_net_compact", "lama_fence_compact"])
def test_fourier_layers_have_finite_bfloat16_gradients_at_odd_size(build_model, config_name):
    model = build_model(config_name)
    with torch.autocast("cpu", torch.bfloat16):
        outputs = model({name: torch.rand(1, channels, 43, 75) for name, channels in model.inputs.items()})
    output = outputs.get("restored", outputs.get("mask"))
    output.mean().backward()
    assert output.dtype == torch.float32
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_pipeline_has_finite_bfloat16_gradients_on_large_padded_frame(build_model, tiny_fence_config):
    model = build_model(tiny_fence_config)
    batch = {name: torch.rand(1, channels, 422, 528) for name, channels in model.inputs.items()}
    with torch.autocast("cpu", torch.bfloat16):
        segmenter_loss = model(batch, "loss", {"mask_logit"})["mask_logit"].mean()
        inpainter_loss = model(batch, "loss", {"generated"})["generated"].mean()
    loss = segmenter_loss + inpainter_loss
    loss.backward()
    assert loss.isfinite()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
