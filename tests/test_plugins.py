"""Importing a plugin modifies the registries, so most of these tests run in a subprocess, outside the checkout."""

import ast
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import dpobs
from dpobs.registry import REGISTRIES

BACKBONE_SOURCE = """
from torch import nn
from dpobs.registry import BACKBONES

@BACKBONES.register_module()
class {name}(nn.Conv2d):
    '''One convolution.'''
    tiles_exactly = True
    def __init__(self, in_channels):
        super().__init__(in_channels, 4, 1)
        self.size_multiple = 1
"""


def run_shell(script, working_directory, site_directory=""):
    """Run `script` in this Python environment, with `site_directory` as PYTHONPATH, and return its output."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "PYTHONPATH": str(site_directory)}
    process = subprocess.run(
        ["sh", "-ec", script], cwd=working_directory, env=environment, capture_output=True, text=True
    )
    output = process.stdout + process.stderr
    assert process.returncode == 0, output
    return output


def install_plugin(site_directory, name, source):
    dist_info = site_directory / f"{name}-1.dist-info"
    dist_info.mkdir(parents=True)
    (dist_info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
    (dist_info / "entry_points.txt").write_text(f"[dpobs.plugins]\n{name} = {name}\n")
    (site_directory / f"{name}.py").write_text(source)


def test_tutorial_runs_and_its_weights_load_without_plugin(root, tmp_path):
    tutorial = (root / "docs/plugins.md").read_text()
    for filename, source in re.findall(r"as `(\w+\.py)`:\n\n```python\n(.*?)```", tutorial, re.DOTALL):
        (tmp_path / filename).write_text(source)
    (script,) = re.findall(r"```sh\n(.*?)```", tutorial, re.DOTALL)
    short_run_flags = "--iters 2 --cfg-options data.samples.val=1 data.samples.test=1 'synthesis.region=(96, 96)'"
    run_shell(script.replace("--budget 2m", short_run_flags), tmp_path)

    assert (tmp_path / "snowy_preview.png").is_file()
    rows = json.loads((tmp_path / "snow_results/results.json").read_text())["rows"]
    assert [bool(row["scores"]) for row in rows] == [True, True, True]
    (weights_path,) = tmp_path.glob("snow_results/runs/nafnet_compact/**/best.safetensors")
    assert b'\\"Snow\\"' in weights_path.read_bytes()
    assert dpobs.load(weights_path)(tmp_path / "snowy_preview.png", scale=0.05).image.ndim == 3


def test_scaffold_rejects_existing_directory_and_registered_name(cli, run_failing_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cli("plugins", "new", "bird-droppings")
    assert "already exists" in run_failing_cli("plugins", "new", "bird-droppings")
    assert "synthesizer Fence is already registered by dpobs" in run_failing_cli("plugins", "new", "fence")


def test_scaffolded_plugin_installs_passes_its_test_and_is_listed_with_broken_plugins(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cli("plugins", "new", "bird-droppings")
    site_directory = tmp_path / "site"
    install_plugin(site_directory, "crashing", "import a_missing_library")
    install_plugin(site_directory, "first", BACKBONE_SOURCE.format(name="Duplicate"))
    install_plugin(site_directory, "second", BACKBONE_SOURCE.format(name="Duplicate"))
    install_plugin(site_directory, "shadowing", BACKBONE_SOURCE.format(name="NAFNet"))
    script = """
        python -m pip install --quiet --no-deps --no-index --no-build-isolation --target site ./bird-droppings
        python -m pytest -q bird-droppings/tests
        dpobs plugins list
    """
    output = run_shell(script, tmp_path, site_directory)

    assert "1 passed" in output
    assert re.search(r"BirdDroppings +plugin dpobs-bird-droppings +Blotches on a pane", output)
    assert re.search(r"NAFNet +dpobs ", output)
    assert "plugin crashing: ModuleNotFoundError: No module named 'a_missing_library'" in output
    assert "'Duplicate' is registered by both plugin first and plugin second" in output
    assert "'NAFNet' is registered by both dpobs and plugin shadowing" in output


def test_weights_with_plugin_backbone_name_missing_plugin(run_failing_cli, tiny_config, tmp_path):
    site_directory = tmp_path / "site"
    install_plugin(site_directory, "thin", BACKBONE_SOURCE.format(name="Thin"))
    option = "model.fuser.backbone={'_delete_': True, 'type': 'Thin'}"
    run_shell(f'dpobs train {tiny_config} --iters 2 --work-dir run --cfg-options "{option}"', tmp_path, site_directory)
    weights_path = tmp_path / "run/best.safetensors"
    assert "needs Thin from the plugin thin; install it" in run_failing_cli("test", tiny_config, weights_path)
    run_shell("python -c \"import dpobs; dpobs.load('run/best.safetensors')\"", tmp_path, site_directory)


def test_failing_custom_import_reports_exception_and_line(run_failing_cli, tiny_config, tmp_path):
    (tmp_path / "faulty.py").write_text("\n1 / 0")
    config_path = tmp_path / "custom.py"
    config_path.write_text(f"_base_ = {str(tiny_config)!r}\ncustom_imports = dict(imports=['faulty'])")
    assert re.search(r"ZeroDivisionError.*faulty.py, line 2", run_failing_cli("synth", config_path, "--preview"))


@pytest.mark.parametrize("registry", REGISTRIES, ids=lambda registry: registry.name)
def test_every_component_has_docstring(registry):
    assert [name for name, component in registry.get_components().items() if not component.__doc__] == []


def test_example_plugins_import_only_public_api(root):
    expected = {"dpobs.registry", "dpobs.synthesis", "dpobs.optics", "dpobs.evaluation", "dpobs.models.losses"}
    nodes = [node for path in root.glob("plugins/*/*.py") for node in ast.walk(ast.parse(path.read_text()))]
    imported_modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom) and "dpobs" in node.module}
    assert imported_modules == expected


def test_component_guide_runs(cli, root, photos, tmp_path, monkeypatch):
    for registry in REGISTRIES:
        monkeypatch.setattr(registry, "_module_dict", registry.get_components())
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    guide = (root / "docs/guides/add_component.md").read_text("utf-8")
    sources = dict(re.findall(r"as\s`(\w+\.py)`:\n\n```python\n(.*?)```", guide, re.DOTALL))
    for filename, source in sources.items():
        Path(filename).write_text(source)
    exec(re.search(r"```python\n(import components.*?)```", guide, re.DOTALL)[1], {})

    options = ["--data", photos, "--cfg-options", "data.samples.val=1", "data.samples.test=2"]
    options += ["synthesis.region=(96, 96)", "synthesis.camera.width=400", "train_cfg.layer_cache=None"]
    cli("compare", "plain.py", "custom.py", "--task", "custom.py", "--iters", 1, "-o", "results", *options)
    _, plain_row, custom_row = json.loads(Path("results/results.json").read_text())["rows"]
    assert plain_row["errors"] == custom_row["errors"] == []
    (scores,) = plain_row["scores"].values()
    assert 0 < scores["rmse"]["mean"] < 1
    assert scores["rmse"]["low"] is None
