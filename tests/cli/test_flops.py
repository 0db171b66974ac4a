"""`dpobs flops`."""

import pytest
import torch

from dpobs import apis
from dpobs.cli import parse_arguments
from dpobs.comparison.cost import count_macs
from dpobs.models.backbones.nafnet import NAFNet

# A 3×3 convolution from 1 to 64 channels, and a 1×1 convolution back to 1.
BACKBONE = dict(_delete_=True, type="NAFNet", width=64, encoder_blocks=(), middle_blocks=0, decoder_blocks=())
HEAD = dict(_delete_=True, type="ResidualHead")
COMMAND = ["flops", "nafnet_compact", "--cfg-options", f"model.backbone={BACKBONE}", f"model.head={HEAD}"]
WEIGHT_COUNT = 9 * 64 + 64
BIAS_COUNT = 64 + 1


def test_counts_match_layer_shapes_above_the_working_resolution(cli):
    stdout = cli(*COMMAND, "--size", "6000x4000")
    assert f"parameters: {WEIGHT_COUNT + BIAS_COUNT} " in stdout
    assert f"MACs: {6000 * 4000 * WEIGHT_COUNT:,} (15.36 G)" in stdout


def test_model_that_reads_tensor_values_runs_on_real_tensors(cli, run_failing_cli, monkeypatch):
    forward = NAFNet.forward
    monkeypatch.setattr(NAFNet, "forward", lambda self, inputs: forward(self, inputs / inputs.max().item()))
    assert f"MACs: {20 * 10 * WEIGHT_COUNT:,} " in cli(*COMMAND, "--size", "20x10")
    assert "4 megapixels" in run_failing_cli(*COMMAND, "--size", "6000x4000")


def test_fake_and_real_tensors_give_equal_counts(tiny_fence_config, monkeypatch):
    monkeypatch.setattr("dpobs.apis.inspection._MAX_REAL_PIXELS", 0)
    config = apis.load_config(tiny_fence_config)  # it has FFTs, a cost volume and autocast regions
    model = apis.build_model(config).eval()
    expected = count_macs(model, {name: torch.rand(1, channels, 64, 64) for name, channels in model.inputs.items()})
    assert apis.compute_complexity(config, (64, 64)).macs == expected


def test_size_above_the_limit_is_rejected(run_failing_cli):
    assert "200 megapixels" in run_failing_cli(*COMMAND, "--size", "20000x20000")


@pytest.mark.parametrize("size", ["528", "0x8", "8x-8", "8x8x3"])
def test_malformed_size_is_a_usage_error(size, capsys):
    with pytest.raises(SystemExit):
        parse_arguments(["flops", "unveil", "--size", size])
    assert "is not WIDTHxHEIGHT" in capsys.readouterr().err
