import json

import pytest
import torch

import dpobs
from dpobs.io.weights import Weights, WorkingSpace, read_weights, write_weights


@pytest.fixture
def checkpoint(tiny_run):
    return tiny_run / "latest.safetensors"


def read_entries(directory):
    return json.loads((directory / "index.json").read_text())["models"]


def test_publish_appends_entry_to_existing_index(cli, checkpoint, tmp_path):
    cli("zoo", "publish", checkpoint, "-o", tmp_path / "first.safetensors")
    cli("zoo", "publish", checkpoint, "-o", tmp_path / "second.safetensors", "--note", "A note")
    entries = read_entries(tmp_path)
    assert list(entries) == ["first", "second"]
    assert entries["second"]["training"]["step"] == read_weights(tmp_path / "second.safetensors").recipe["step"]


def test_publish_drops_resume_state_and_stores_kernels_in_float16(cli, checkpoint, pair, tmp_path):
    output = tmp_path / "tiny.safetensors"
    cli("zoo", "publish", checkpoint, "-o", output)
    weights = read_weights(output)
    assert not weights.resume
    assert not weights.resume_tensors
    assert {tensor.dtype for tensor in weights.tensors.values() if tensor.ndim == 4} == {torch.float16}
    expected, actual = (dpobs.load(path)(*pair).image.astype(int) for path in (checkpoint, output))
    assert abs(actual - expected).max() <= 1


def test_publish_rejects_existing_output(cli, run_failing_cli, checkpoint, tmp_path):
    arguments = ("zoo", "publish", checkpoint, "-o", tmp_path / "tiny.safetensors")
    cli(*arguments)
    assert "already exists" in run_failing_cli(*arguments)


def test_publish_does_not_overwrite_unrelated_index_file(run_failing_cli, checkpoint, tmp_path):
    (tmp_path / "index.json").write_text("unrelated content")
    output = tmp_path / "tiny.safetensors"
    assert "is not an index" in run_failing_cli("zoo", "publish", checkpoint, "-o", output)
    assert (tmp_path / "index.json").read_text() == "unrelated content"
    assert not output.exists()


def test_entry_of_early_best_checkpoint_records_cost_of_full_run(cli, tmp_path):
    for name, step in (("best", 3), ("latest", 10)):
        tensors = {"kernel": torch.full((2, 2), float(step))}
        recipe = {"step": step, "seconds": 6 * step}
        weights = Weights({"type": "DPRRN"}, WorkingSpace(800, 2.2), tensors, recipe)
        write_weights(tmp_path / f"{name}.safetensors", weights)
    output = tmp_path / "published/unveil.safetensors"
    stdout = cli("zoo", "publish", tmp_path / "best.safetensors", "-o", output)

    entry = read_entries(output.parent)["unveil"]
    assert entry["type"] == "DPRRN"
    assert entry["training"] == {"step": 10, "chosen_step": 3, "seconds": 60}
    assert read_weights(output).tensors["kernel"].tolist() == [[3, 3], [3, 3]]
    assert "the name unveil means the zoo's own weights" in stdout
