"""Import cost and packaging. import-linter checks the layering, in `make lint`."""

import shutil
import subprocess
import sys
import zipfile

import cv2
import pytest

TRAINING_MODULES = ["sympy", "mmengine.runner", "mmcv", "timm", "lpips", "scipy"]


@pytest.mark.parametrize(
    ("code", "forbidden_modules"),
    [
        ("import dpobs, dpobs.apis, dpobs.cli", ["torch", "cv2", "mmengine"]),
        ("from dpobs.cli import main; assert main(['zoo', 'list']) == 0", ["torch", "cv2", "mmengine"]),
        ("import dpobs; dpobs.load()", TRAINING_MODULES),
        ("from dpobs.cli import main; assert main('restore l.png r.png -o out.png'.split()) == 0", TRAINING_MODULES),
    ],
    ids=["import", "zoo list", "load", "restore"],
)
def test_heavy_libraries_are_imported_lazily(code, forbidden_modules, pair, tmp_path):
    for name, view in zip(("l.png", "r.png"), pair, strict=True):
        cv2.imwrite(str(tmp_path / name), view)
    script = f"{code}; import sys; print([name for name in {forbidden_modules} if name in sys.modules])"
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert output.splitlines()[-1] == "[]"


def test_wheel_contains_code_configs_and_weights_and_loads_them(root, tmp_path):
    source_directory = tmp_path / "source"
    site_directory = tmp_path / "site"
    shutil.copytree(root, source_directory, ignore=shutil.ignore_patterns(".*", "work_dirs", "build", "*.egg-info"))
    command = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, source_directory]
    subprocess.run(command, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site_directory)

    for directory, installed_directory, patterns in (
        ("dpobs", "dpobs", ["*.py", "*.html", "*.template"]),
        ("configs", "dpobs/configs", ["*.py"]),
        ("checkpoints", "dpobs/checkpoints", ["unveil.safetensors", "index.json"]),
    ):
        for pattern in patterns:
            for path in (root / directory).rglob(pattern):
                assert (site_directory / installed_directory / path.relative_to(root / directory)).is_file()

    script = (
        "import dpobs.zoo as zoo, dpobs.assembly.config as config; config.load_config('dprrn_released');"
        "print(zoo.find_weights(None)); print(config.find_config('dprrn_released'))"
    )
    paths = subprocess.check_output([sys.executable, "-c", script], cwd=site_directory, text=True).splitlines()
    assert [path.startswith(str(site_directory)) for path in paths] == [True, True]
