import pytest

from dpobs.assembly.config import load_config
from dpobs.registry import MODELS


@pytest.fixture
def build_model():
    """Builds the model of a config. Keyword arguments override the config's `model`."""

    def build(config_name, **overrides):
        return MODELS.build(load_config(config_name, {"model": overrides})["model"])

    return build
