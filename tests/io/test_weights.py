import json
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

import dpobs
from dpobs.io.weights import read_weights, write_weights

BIAS_KEY = "fuser.head.conv.bias"


class PicklePayload:
    """Creates the file `marker` when it is unpickled."""

    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return Path.touch, (self.marker,)


def test_pickle_is_rejected_without_being_executed(tmp_path):
    torch.save({"state_dict": PicklePayload(tmp_path / "ran")}, tmp_path / "model.pth")
    with pytest.raises(dpobs.DpobsError, match=r"model\.pth: .*pickled"):
        dpobs.load(tmp_path / "model.pth")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        (None, "no dpobs metadata"),
        ({"dpobs": "[1"}, "damaged"),
        ({"dpobs": json.dumps({"format_version": 99})}, "newer"),
    ],
)
def test_invalid_metadata_is_rejected(tmp_path, metadata, message):
    save_file({"a": torch.zeros(1)}, tmp_path / "w.safetensors", metadata)
    with pytest.raises(dpobs.DpobsError, match=message):
        dpobs.load(tmp_path / "w.safetensors")


VALID_METADATA = {"format_version": 2, "model": {"type": "Unveil"}, "working": {"frame_width": 800, "gamma": 2.2}}


@pytest.mark.parametrize(
    ("key", "value_json"),
    [
        pytest.param("model", '{"a":' * 100 + "1" + "}" * 100, id="nested-100"),
        pytest.param("recipe", "[" * 200_000 + "]" * 200_000, id="nested-200000"),
        ("model", '"Unveil"'),
        ("format_version", '"2"'),
        ("working", '{"frame_width": Infinity, "gamma": 2.2}'),
        ("working", '{"frame_width": 800, "gamma": NaN}'),
        ("recipe", "[1]"),
        ("recipe", '{"plugins": ["a"]}'),
        ("recipe", '{"plugins": {"Unveil": 3}}'),
        ("recipe", '{"scenes": 3}'),
        ("metrics", '{"val": 3}'),
        ("two\nlines", "1"),
    ],
)
def test_malformed_metadata_gets_one_line_error(tmp_path, key, value_json):
    metadata_json = json.dumps(VALID_METADATA | {key: "VALUE"}).replace('"VALUE"', value_json)
    save_file({"a": torch.zeros(1)}, tmp_path / "w.safetensors", {"dpobs": metadata_json})
    with pytest.raises(dpobs.DpobsError, match=r"w\.safetensors: its metadata is damaged .{,300}\Z"):
        dpobs.load(tmp_path / "w.safetensors")


def set_tensor(weights, key, tensor):
    return replace(weights, tensors=weights.tensors | {key: tensor})


def remove_tensor(weights, removed_key):
    return replace(weights, tensors={key: tensor for key, tensor in weights.tensors.items() if key != removed_key})


@pytest.mark.parametrize(
    ("corrupt_weights", "message"),
    [
        (lambda weights: remove_tensor(weights, BIAS_KEY), f"{BIAS_KEY} is absent"),
        (lambda weights: set_tensor(weights, "extra", torch.zeros(1)), "extra is"),
        (lambda weights: set_tensor(weights, BIAS_KEY, torch.zeros(2)), r"is \(2,\) there and \(1,\) here"),
        (lambda weights: set_tensor(weights, BIAS_KEY, torch.tensor([torch.nan])), "NaN"),
        (
            lambda weights: replace(weights, model={"type": "subprocess.run", "args": "true"}),
            "unknown model 'subprocess.run'",
        ),
    ],
)
def test_load_rejects_invalid_tensors_and_unregistered_types(tiny_run, tmp_path, corrupt_weights, message):
    write_weights(tmp_path / "w.safetensors", corrupt_weights(read_weights(tiny_run / "best.safetensors")))
    with pytest.raises(dpobs.DpobsError, match=message):
        dpobs.load(tmp_path / "w.safetensors")


def test_config_string_in_checkpoint_is_not_executed(run_failing_cli, tiny_config, photos, tiny_run, tmp_path):
    checkpoint = read_weights(tiny_run / "latest.safetensors")
    code = f"open({str(tmp_path / 'ran')!r}, 'w')"
    recipe = checkpoint.recipe | {"config": checkpoint.recipe["config"] | {"model": code}}
    tampered = replace(checkpoint, model={"type": code}, recipe=recipe)
    write_weights(tmp_path / "latest.safetensors", tampered)
    assert "cannot resume" in run_failing_cli(
        "train", tiny_config, "--data", photos, "--work-dir", tmp_path, "--resume"
    )
    assert "cannot be built" in run_failing_cli("test", tiny_config, tmp_path / "latest.safetensors")
    assert not (tmp_path / "ran").exists()


def test_weights_do_not_contain_the_data_directory_path(tiny_run, photos):
    assert str(photos).encode() not in (tiny_run / "best.safetensors").read_bytes()
