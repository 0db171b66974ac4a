import pytest
import torch
from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from dpobs import DpobsError
from dpobs.models.loading import build_model_from_tensors
from dpobs.registry import BACKBONES, MODELS


def create_config(backbone_type, **arguments):
    return dict(type="EndToEnd", backbone=dict(type=backbone_type, **arguments), head=dict(type="LinearHead"))


@pytest.fixture(scope="module")
def tensors():
    return MODELS.build(create_config("LaMaGenerator", width=4, halvings=1, blocks=1)).state_dict()


@pytest.fixture
def parameter_devices():
    """The device type of every parameter that is created."""
    devices = []
    with register_module_parameter_registration_hook(lambda _, name, parameter: devices.append(parameter.device.type)):
        yield devices


@pytest.mark.parametrize(
    ("backbone_type", "arguments", "message"),
    [
        ("LaMaGenerator", dict(width=100_000, halvings=1, blocks=1), "does not match the model"),
        ("LaMaGenerator", dict(blocks=1000), "declares more than"),
        ("LaMaGenerator", dict(blocks=10**9), "declares more than"),
        ("LaMaGenerator", dict(halvings=10**9), "resolution levels"),
        ("LaMaGenerator", dict(width=10**30), "cannot be built"),
        ("CCN", dict(cells=10**9), "declares more than"),
        ("DGUNet", dict(stages=10**9), "stages=1000000000"),
        ("AttentiveGenerator", dict(steps=10**9), "steps=1000000000"),
        ("PlainUNet", dict(widths=[], blocks=[]), "cannot be built"),
    ],
)
def test_invalid_config_is_rejected_without_allocation(tensors, parameter_devices, backbone_type, arguments, message):
    with pytest.raises(DpobsError, match=rf"^w\.safetensors: .*{message}.*\Z"):
        build_model_from_tensors(create_config(backbone_type, **arguments), tensors, "w.safetensors")
    assert set(parameter_devices) <= {"meta"}
    assert len(parameter_devices) < 2000


def test_matching_tensors_are_loaded_without_advancing_rng(tensors):
    rng_state = torch.get_rng_state()
    model = build_model_from_tensors(create_config("LaMaGenerator", width=4, halvings=1, blocks=1), tensors, "w")
    torch.testing.assert_close(model.state_dict(), tensors, atol=0, rtol=0)
    assert torch.equal(torch.get_rng_state(), rng_state)


def test_plugin_may_read_tensor_values_in_its_constructor(monkeypatch):
    class StochasticDepthBackbone(nn.Conv2d):
        size_multiple = 1
        tiles_exactly = True

        def __init__(self, in_channels):
            super().__init__(in_channels, 4, 1)
            self.drop_rates = [rate.item() for rate in torch.linspace(0, 0.5, 2)]

    monkeypatch.setitem(BACKBONES.module_dict, "StochasticDepthBackbone", StochasticDepthBackbone)
    config = create_config("StochasticDepthBackbone")
    model = build_model_from_tensors(config, MODELS.build(config).state_dict(), "w")
    assert model.branch.backbone.drop_rates == [0, 0.5]
