import json
import shutil
from pathlib import Path
from typing import NamedTuple

import pytest
from mmengine.hooks import Hook
from mmengine.registry import HOOKS

from dpobs.cli import main

BASE_CONFIG = """
_base_ = {base!r}
model = dict(backbone=dict(width=4, encoder_blocks=(1,), middle_blocks=1, decoder_blocks=(1,)))
synthesis = dict(camera=dict(width=400), region=(72, 56))
data = dict(samples=dict(train=8, val=2, test=3))
stages = dict(restore=dict(batch_size=2, crop=(32, 32)))
custom_hooks = [dict(type="ComparisonBatchHook")]
"""


@HOOKS.register_module()
class ComparisonBatchHook(Hook):
    """Passes every training batch to the callback that `set_batch_callback` installs."""

    callback = None

    def before_train_iter(self, runner, batch_idx, data_batch):
        if ComparisonBatchHook.callback:
            ComparisonBatchHook.callback(data_batch)


class CompletedComparison(NamedTuple):
    arguments: list
    output_directory: Path
    special_name: str  # an entry name with characters that are special in CSV, HTML, Markdown and LaTeX


@pytest.fixture
def set_batch_callback(monkeypatch):
    """A function that installs a callback for the training batches of every config from `write_config`."""
    return lambda callback: monkeypatch.setattr(ComparisonBatchHook, "callback", callback)


@pytest.fixture(scope="session")
def write_config(root, tmp_path_factory):
    """A function that writes a small config with the given name and override lines, and returns its path."""
    directory = tmp_path_factory.mktemp("configs")
    base_path = root / "configs/raindrop_baselines/nafnet_compact.py"
    (directory / "small.py").write_text(BASE_CONFIG.format(base=str(base_path)))

    def write(name, overrides=""):
        path = directory / f"{name}.py"
        path.write_text(f"_base_ = 'small.py'\n{overrides}\n")
        return path

    return write


@pytest.fixture(scope="session")
def read_rows():
    """A function that returns the rows of an output directory's results.json, by entry name."""

    def read(output_directory):
        summary = json.loads((output_directory / "results.json").read_text())
        return {row["name"]: row for row in summary["rows"]}

    return read


@pytest.fixture(scope="session")
def completed(write_config, tiny_run, photos, tmp_path_factory):
    """A 3-step comparison of the configs `one` and `two`, a weights file and a zoo model, on two test sets."""
    directory = tmp_path_factory.mktemp("comparison")
    special_name = "=1+1 <img src=x>|_$&{"
    weights_path = shutil.copy(tiny_run / "best.safetensors", directory / f"{special_name}.safetensors")
    copied_photos = shutil.copytree(photos, directory / "copied_photos")
    configs = [write_config("one"), write_config("two", "model = dict(backbone=dict(width=6))")]
    options = ["--iters", 3, "--data", photos, "--test-data", f"held={photos}", f"<img>|&={copied_photos}"]
    arguments = ["compare", *configs, weights_path, "zoo:dprrn_compact", *options, "-o", directory / "output"]
    assert main(list(map(str, arguments))) == 0
    return CompletedComparison(arguments, directory / "output", special_name)
