"""Error handling that all commands share."""

import subprocess
import sys


def test_missing_libgl_prints_a_remedy_without_a_traceback(tmp_path):
    (tmp_path / "cv2.py").write_text("raise ImportError('libGL.so.1: cannot open shared object file')")
    process = subprocess.run([sys.executable, "-m", "dpobs", "demo"], cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 1
    assert "opencv-python-headless" in process.stderr
    assert "Traceback" not in process.stderr


def test_single_process_command_is_rejected_under_torchrun(run_failing_cli, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert "dpobs zoo requires a single process, but WORLD_SIZE=2" in run_failing_cli("zoo", "list")
