"""Every container and key prefix that training frameworks write must yield the same state dict."""

import argparse

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from dpobs import DpobsError
from dpobs.zoo.converters.architectures import Architecture
from dpobs.zoo.converters.unpickling import read_upstream_checkpoint

EXPECTED = {"model.1.weight": torch.tensor([1.0, 2.0]), "ending.bias": torch.tensor([3.0])}
OTHER = {key: -tensor for key, tensor in EXPECTED.items()}


def add_prefix(prefix, state_dict):
    return {prefix + key: tensor for key, tensor in state_dict.items()}


def read_state_dict(path):
    state_dict, _ = read_upstream_checkpoint(path, Architecture("unused", renames=()))
    return state_dict


FLAT_CHECKPOINTS = {
    "plain": EXPECTED,
    "compiled": add_prefix("_orig_mod.", EXPECTED),
    "compiled_parallel": add_prefix("_orig_mod.module.", EXPECTED),
    "parallel_compiled": add_prefix("module._orig_mod.", EXPECTED),
    "compiled_submodules": {key.replace(".", "._orig_mod.", 1): tensor for key, tensor in EXPECTED.items()},
    "gan": add_prefix("generator.module.", EXPECTED) | add_prefix("discriminator.", OTHER),
    "gan_ema": add_prefix("generator.", OTHER) | add_prefix("generator_ema.", EXPECTED),
    "flattened_ema": add_prefix("params.", OTHER) | add_prefix("params_ema.", EXPECTED),
}
NESTED_CHECKPOINTS = {
    "ema_only": {"params_ema": EXPECTED},
    "ema_preferred": {"params": OTHER, "params_ema": EXPECTED},
    "ema_disabled": {"params": EXPECTED, "params_ema": None},
    "lightning": {"state_dict": add_prefix("model._orig_mod.", EXPECTED)},
    "hyperparameters": {"params": {"lr": 0.1}, "model": EXPECTED},
}


@pytest.mark.parametrize("name", FLAT_CHECKPOINTS | NESTED_CHECKPOINTS)
def test_pickled_state_dict_is_unwrapped(tmp_path, name):
    torch.save((FLAT_CHECKPOINTS | NESTED_CHECKPOINTS)[name], tmp_path / "net.pth")
    torch.testing.assert_close(read_state_dict(tmp_path / "net.pth"), EXPECTED)


@pytest.mark.parametrize("filename", ["net.safetensors", "net.pth"])
def test_safetensors_is_detected_by_content(tmp_path, filename):
    save_file(FLAT_CHECKPOINTS["gan"], tmp_path / filename)
    torch.testing.assert_close(read_state_dict(tmp_path / filename), EXPECTED)


@pytest.mark.parametrize("is_zip", [True, False])
def test_objects_beside_weights_are_ignored(tmp_path, is_zip):
    checkpoint = {
        "state_dict": EXPECTED,
        "best_psnr": np.float64(31.5),
        "epoch": np.int64(3),
        "history": {np.int32(1): np.arange(3.0)},
        "numpy_rng_state": np.random.RandomState(0).get_state(),
        "torch_rng_state": torch.get_rng_state(),
        "args": argparse.Namespace(lr=np.float32(0.1)),
    }
    torch.save(checkpoint, tmp_path / "net.pth", _use_new_zipfile_serialization=is_zip)
    torch.testing.assert_close(read_state_dict(tmp_path / "net.pth"), EXPECTED)


@pytest.mark.parametrize("is_zip", [True, False])
def test_pickled_module_gets_remedy(tmp_path, is_zip):
    torch.save(torch.nn.Linear(1, 1), tmp_path / "net.pth", _use_new_zipfile_serialization=is_zip)
    with pytest.raises(DpobsError, match=r"no state dict; .*state_dict\(\)"):
        read_state_dict(tmp_path / "net.pth")
