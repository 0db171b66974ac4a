import sys

import pytest

from dpobs import DpobsError
from dpobs.assembly.config import load_config


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("train_cgf = dict()", "did you mean 'train_cfg'"),
        ("sead = 3", "did you mean 'seed'"),
        ("stages = dict(detcet=dict(batch_size=2))", "did you mean 'detect'"),
        ("stages = dict(detcet=None)", "did you mean 'detect'"),
        ("stages = dict(remove=dict(losses=dict(pixel=None)))", "did you mean 'pixels'"),
        ("visualiser = dict()  # see visualiser", "did you mean 'visualizer'"),
        ("randomness = dict(seed=3)", "set seed=3"),
        ("vis_backends = []", "move it to visualizer.vis_backends"),
        ("custom_imports = dict(imports=['absent'])", "No module named 'absent'"),
        ("seed = (", "SyntaxError"),
        ("seed = {1}", "use only numbers"),
    ],
)
def test_invalid_config_error_names_file_and_cause(tiny_config, tmp_path, statement, message):
    path = tmp_path / "custom.py"
    path.write_text(f"_base_ = {str(tiny_config)!r}\n{statement}\n")
    with pytest.raises(DpobsError, match=rf"custom\.py: .*{message}"):
        load_config(path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stages.detcet.batch_size": 2}, "did you mean 'detect'"),
        ({"stages.remove.losses.pixel": None}, "did you mean 'pixels'"),
    ],
)
def test_override_of_misspelled_stage_or_loss_is_rejected(tiny_config, options, message):
    with pytest.raises(DpobsError, match=message):
        load_config(tiny_config, options)


def test_external_config_inherits_shipped_config_and_imports_sibling_module(root, tmp_path):
    documented_config = (root / "docs/configs.md").read_text().split("```python\n")[1].split("```")[0]
    path = tmp_path / "custom.py"
    path.write_text(f"{documented_config}custom_imports = dict(imports=['config_sibling_module'])\n")
    (tmp_path / "config_sibling_module.py").touch()
    config = load_config(path)
    assert (config["model"]["type"], config["model"]["channels"]) == ("DPRRN", 3)
    assert "config_sibling_module" in sys.modules


def test_config_and_its_base_may_start_with_byte_order_mark(tiny_config, tmp_path):
    (tmp_path / "base.py").write_text(f"_base_ = {str(tiny_config)!r}\r\nseed = 7\r\n", encoding="utf-8-sig")
    (tmp_path / "custom.py").write_text("_base_ = 'base.py'\r\nmodel = dict(channels=3)\r\n", encoding="utf-8-sig")
    config = load_config(tmp_path / "custom.py")
    assert (config["seed"], config["model"]["channels"]) == (7, 3)
