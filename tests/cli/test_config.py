"""`dpobs config`."""

from dpobs import apis
from dpobs.assembly.config import strip_paths


def test_output_is_a_config_file_with_bases_and_overrides_merged(cli, tiny_config, tmp_path):
    data_root = tmp_path / "it's a \\n directory"
    path = tmp_path / "merged.py"
    path.write_text(cli("config", tiny_config, "--data", data_root, "--cfg-options", "seed=7"))

    assert "_base_" not in path.read_text()
    actual = apis.load_config(path)
    assert (actual["seed"], actual["model"]["type"], actual["data"]["root"]) == (7, "DPRRN", str(data_root))
    assert actual == apis.load_config(tiny_config, {"seed": 7}, data_root)


def test_output_keeps_the_custom_imports_that_weights_files_omit(cli, tiny_config, tmp_path):
    path = tmp_path / "merged.py"
    path.write_text(cli("config", tiny_config, "--cfg-options", "custom_imports.imports=['colorsys']"))

    config = apis.load_config(path)
    assert config["custom_imports"] == {"imports": ["colorsys"]}
    assert "custom_imports" not in strip_paths(config)
