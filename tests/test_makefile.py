"""The Makefile's installs, with a stub interpreter whose virtual environment only logs its commands."""

import os
import shutil
import subprocess

import pytest

STUB_SCRIPT = """#!/bin/sh
case "$*" in
    --version) echo "Python {version}.1" ;;
    "-m venv .venv") mkdir -p .venv/bin && for name in python pip dpobs; do cp "$0" .venv/bin/$name; done ;;
    *) echo "$(basename "$0") $*" >> commands.log ;;
esac
"""

pytestmark = pytest.mark.skipif(shutil.which("make") is None, reason="requires make")


@pytest.fixture
def required_version(root):
    return (root / ".python-version").read_text().strip()


@pytest.fixture
def run_make(root, tmp_path, required_version):
    """A function that runs a target in a copy of the Makefile, and returns the logged commands and stderr."""
    for name in ("Makefile", "setup.cfg", ".python-version"):
        shutil.copy(root / name, tmp_path)

    def run_target(target, version=required_version):
        python = tmp_path / f"python{version}"
        if version is not None:
            python.write_text(STUB_SCRIPT.format(version=version))
            python.chmod(0o755)
        log_path = tmp_path / "commands.log"
        log_path.write_text("")
        command = ["make", target, f"PYTHON={python}"]
        process = subprocess.run(
            command, cwd=tmp_path, env={"PATH": os.environ["PATH"]}, capture_output=True, text=True
        )
        assert (process.returncode != 0) == bool(process.stderr)
        return log_path.read_text().splitlines(), process.stderr

    return run_target


def test_demo_installs_runtime_dependencies_and_test_adds_the_rest(run_make, tmp_path):
    commands, _ = run_make("demo")
    assert commands[0].endswith("--editable .")
    assert commands[-2:] == ["pip install --no-deps opencv-python-headless", "dpobs demo"]
    assert not (tmp_path / ".venv/.ready").exists()
    assert run_make("demo")[0] == ["dpobs demo"]

    commands, _ = run_make("test")
    assert commands[0] == "pip install --editable .[dev]"
    assert commands[-1].startswith("python -m pytest")
    assert (tmp_path / ".venv/.ready").exists()


def test_demo_reuses_the_development_install(run_make):
    run_make("setup")
    assert run_make("demo")[0] == ["dpobs demo"]


@pytest.mark.parametrize("target", ["demo", "test"])
@pytest.mark.parametrize("version", [None, "3.9", "3.99"])
def test_missing_python_version_is_reported_in_one_line(run_make, tmp_path, required_version, target, version):
    _, stderr = run_make(target, version)
    (line,) = stderr.splitlines()
    assert f"needs Python {required_version}; install it" in line
    assert not (tmp_path / ".venv").exists()


def test_virtual_environment_of_another_version_is_rejected(run_make, tmp_path):
    run_make("demo")
    (tmp_path / ".venv/bin/python").write_text(STUB_SCRIPT.format(version="3.9"))
    commands, stderr = run_make("test")
    assert commands == []
    assert "delete .venv" in stderr
