"""Sample files of every format version. Never regenerate them: a new version gets a new directory."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import dpobs
from dpobs.assembly.config import merge_options
from dpobs.datasets import synthesized
from dpobs.engine.testing import evaluate
from dpobs.engine.training import train
from dpobs.io import weights
from dpobs.io.weights import read_weights
from dpobs.zoo import index


def list_sample_directories(format_version):
    return [
        pytest.param(Path(__file__).parent / f"v{version}", id=f"v{version}")
        for version in range(1, format_version + 1)
    ]


@pytest.fixture(autouse=True)
def _disable_bfloat16(monkeypatch):
    """The samples were computed in float32."""
    monkeypatch.setattr("dpobs.utils.precision.has_bfloat16", lambda device: False)


def resume_to_end(checkpoint_path, work_dir):
    """Resume with the checkpoint's stored config, and return the final checkpoint."""
    checkpoint = read_weights(checkpoint_path)
    assert 0 < checkpoint.recipe["step"] < checkpoint.recipe["steps"]
    shutil.copy(checkpoint_path, work_dir / "latest.safetensors")
    train(checkpoint.recipe["config"], work_dir, resume=True, device="cpu")
    return read_weights(work_dir / "latest.safetensors")


@pytest.mark.parametrize("set_directory", list_sample_directories(synthesized.FORMAT_VERSION))
@pytest.mark.parametrize("directory", list_sample_directories(weights.FORMAT_VERSION))
def test_weights_reproduce_stored_metrics_on_synthesized_set(directory, set_directory, monkeypatch):
    # The stored metrics are those of the network's output, before refinement.
    monkeypatch.setattr("dpobs.inference.predictor.refine_outputs", lambda inputs, outputs, predict_coarse: outputs)
    weights_path = directory / "weights.safetensors"
    config = merge_options(read_weights(weights_path).recipe["config"], {}, set_directory / "set")
    actual = evaluate(config, weights_path)
    expected = json.loads((directory / "scores.json").read_text())
    assert actual.input == pytest.approx(expected["input"], rel=1e-5)
    assert actual.metrics == pytest.approx(expected["metrics"], rel=1e-5)


@pytest.mark.parametrize("directory", list_sample_directories(weights.FORMAT_VERSION))
def test_checkpoint_resumes_to_stored_weights(directory, tmp_path):
    actual = resume_to_end(directory / "checkpoint.safetensors", tmp_path)
    expected = read_weights(directory / "weights.safetensors")
    torch.testing.assert_close(actual.tensors, expected.tensors, atol=1e-4, rtol=0)


def test_v1_adversarial_checkpoint_resumes_to_stored_model_and_discriminator(tmp_path):
    directory = Path(__file__).parent / "v1/adversarial"
    actual = resume_to_end(directory / "checkpoint.safetensors", tmp_path)
    expected = read_weights(directory / "final.safetensors")
    assert "adversary/model/classifier.1.weight" in expected.resume_tensors
    torch.testing.assert_close(actual.tensors, expected.tensors, atol=1e-5, rtol=0)
    torch.testing.assert_close(actual.resume_tensors, expected.resume_tensors, atol=1e-5, rtol=0)


@pytest.mark.parametrize("directory", list_sample_directories(index.FORMAT_VERSION))
def test_index_resolves_model_name_on_mirror(directory, tmp_path, monkeypatch):
    monkeypatch.setenv("DPOBS_ZOO_URL", str(directory))
    monkeypatch.setenv("DPOBS_CACHE", str(tmp_path))
    model = dpobs.load("weights", precision="exact").predictor.model
    torch.testing.assert_close(model.state_dict(), read_weights(directory / "weights.safetensors").tensors)
