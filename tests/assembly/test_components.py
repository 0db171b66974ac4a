import torch

from dpobs.assembly.components import build_model
from dpobs.assembly.config import load_config
from dpobs.registry import MODELS


def test_build_model_initializes_weights_from_config_seed(tiny_config):
    config = load_config(tiny_config, {"seed": 7})
    actual = build_model(config)
    torch.manual_seed(7)
    expected = MODELS.build(config["model"])
    torch.testing.assert_close(actual.state_dict(), expected.state_dict(), rtol=0, atol=0)


def test_build_model_preserves_global_rng_state(tiny_config):
    config = load_config(tiny_config)
    rng_state = torch.get_rng_state()
    build_model(config)
    assert torch.equal(torch.get_rng_state(), rng_state)
