"""The packages of `dpobs plugins new`, run in process. test_plugins.py installs one."""

import inspect
import runpy
import sys

import pytest

from dpobs import DpobsError, apis, registry
from dpobs.io.weights import read_weights
from dpobs.scaffold import KINDS, write_plugin

TINY_RUN_OPTIONS = {
    "data.samples.val": 1,
    "synthesis.camera.width": 400,
    "synthesis.region": (72, 56),
    "stages.restore.crop": (32, 32),
    "stages.restore.batch_size": 1,
    "train_cfg.layer_cache": None,
}


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "synthesizer"])
def test_package_passes_its_test_and_trains(cli, kind, photos, tmp_path, monkeypatch):
    component_registry = getattr(registry, KINDS[kind])
    monkeypatch.setattr(component_registry, "_module_dict", component_registry.get_components())
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)
    config_path = f"my-{kind}/configs/my_{kind}_compact.py"
    assert f"dpobs train {config_path}" in cli("plugins", "new", f"my-{kind}", "--kind", kind)
    config = apis.load_config(config_path, TINY_RUN_OPTIONS, tmp_path if kind == "dataset" else photos)

    test = runpy.run_path(f"my-{kind}/tests/test_my_{kind}.py")[f"test_{kind}_satisfies_contract"]
    test(**dict.fromkeys(inspect.signature(test).parameters, tmp_path))
    apis.train(config, tmp_path / "run", iters=1)
    assert f"My{kind.capitalize()}" in str(read_weights(tmp_path / "run/best.safetensors").recipe["config"])


def test_unknown_kind_is_rejected(tmp_path):
    with pytest.raises(DpobsError, match="unknown plugin kind 'metric'"):
        write_plugin("mine", tmp_path, "metric")
