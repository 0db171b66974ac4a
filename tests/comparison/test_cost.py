import pytest
import torch

from dpobs.comparison.cost import measure_cost
from dpobs.comparison.weights import LoadedWeights
from dpobs.io.weights import Weights, WorkingSpace, write_weights
from dpobs.registry import MODELS


@pytest.mark.parametrize(("has_bfloat16", "element_bytes"), [(False, 4), (True, 2)])
def test_macs_and_peak_memory_match_layer_shapes(tmp_path, monkeypatch, has_bfloat16, element_bytes):
    monkeypatch.setattr("dpobs.utils.precision.has_bfloat16", lambda device: has_bfloat16)
    backbone = dict(type="NAFNet", width=64, encoder_blocks=(), middle_blocks=0, decoder_blocks=())
    model_config = dict(type="EndToEnd", backbone=backbone, head=dict(type="ResidualHead"))
    path = tmp_path / "weights.safetensors"
    write_weights(path, Weights(model_config, WorkingSpace(800, 2.2), MODELS.build(model_config).state_dict()))
    sample = {name: torch.rand(1, 100, 200) for name in ("left", "right", "image")}

    cost = measure_cost(LoadedWeights.read(path), "cpu", sample)

    pixel_count = 100 * 200
    assert cost.macs == pixel_count * (9 * 64 + 64)  # a 3×3 convolution to 64 channels, and a 1×1 back to one
    feature_map_bytes = pixel_count * 64 * element_bytes
    assert 1 <= cost.peak_bytes / feature_map_bytes < 1.3
