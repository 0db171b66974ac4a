"""Building, training, evaluating, comparing and exporting through `dpobs.apis`."""

import onnx
import pytest
from skimage.metrics import peak_signal_noise_ratio

from dpobs import apis


def test_built_model_accepts_a_sample_of_the_built_dataset(tiny_config):
    config = apis.load_config(tiny_config, {"synthesis.region": (64, 48)})
    sample = apis.build_dataset(config, "val")[0]
    prediction = apis.build_model(config).eval()({name: tensor[None] for name, tensor in sample.items()})
    assert prediction["restored"].shape == (1, 1, 48, 64)


def test_trained_weights_are_evaluated_compared_and_exported(tiny_config, tmp_path):
    config = apis.load_config(tiny_config)
    assert apis.train(config, tmp_path / "run", iters=3).iter == 3
    weights = tmp_path / "run/best.safetensors"

    result = apis.evaluate(config, weights)
    dataset = apis.build_dataset(config, "test")
    samples = [dataset[index] for index in range(len(dataset))]
    psnrs = [peak_signal_noise_ratio(sample["clean"].numpy(), sample["image"].numpy()) for sample in samples]
    assert result.input["psnr"] == pytest.approx(sum(psnrs) / len(psnrs), abs=0.05)

    apis.compare([weights], tmp_path / "comparison")
    assert f"{result.metrics['psnr']:.2f}" in (tmp_path / "comparison/results.md").read_text("utf-8")

    apis.export_onnx(weights, tmp_path / "model.onnx")
    assert "restored" in [output.name for output in onnx.load(tmp_path / "model.onnx").graph.output]
