import pytest
import torch


def test_radial_input_is_computed_for_full_frame(build_model):
    model = build_model("rdpd_compact").eval()
    backbone_inputs = []
    model.branch.backbone.register_forward_pre_hook(lambda _, inputs: backbone_inputs.append(inputs[0]))
    model({view: torch.rand(1, 1, 7, 9) for view in ("left", "right")})
    radial = backbone_inputs[0][0, 2]
    expected = {(3, 4): 0, (0, 0): 1, (6, 8): 1, (3, 0): 0.8, (0, 4): 0.6}
    assert {coordinate: radial[coordinate].item() for coordinate in expected} == pytest.approx(expected)


@pytest.mark.parametrize("config_name", ["attgan_compact", "rdpd_compact", "mprnet_compact"])
def test_grayscale_model_restores_color_channels_independently(build_model, config_name):
    model = build_model(config_name).eval()
    batch = {name: torch.rand(2, 3, 16, 24) for name in ("image", "left", "right")}
    green_outputs = model({name: tensor[:, 1:2] for name, tensor in batch.items()})
    outputs = model(batch)
    torch.testing.assert_close(outputs["restored"][:, 1:2], green_outputs["restored"])
    assert "mask" not in outputs or outputs["mask"].shape == green_outputs["mask"].shape
