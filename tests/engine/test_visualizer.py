"""A config's `visualizer` section."""

import json
import sys

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from dpobs import DpobsError
from dpobs.engine.training import train


def test_each_run_writes_to_its_own_tensorboard_backend(make_config, tmp_path):
    visualizer = dict(type="Visualizer", name="visualizer", vis_backends=[dict(type="TensorboardVisBackend")])
    config = make_config({"visualizer": visualizer})
    for step_count in (1, 2):
        train(config, tmp_path / str(step_count), iters=step_count)
    for step_count in (1, 2):
        (vis_directory,) = tmp_path.glob(f"{step_count}/*/vis_data")
        events = EventAccumulator(str(vis_directory)).Reload().Scalars("val/psnr")
        assert [event.step for event in events] == [step_count]
        assert (vis_directory / "scalars.json").is_file()


def test_wandb_backend_records_an_offline_run(make_config, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)  # the backend copies every Python file under the working directory
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / name))
    import wandb

    request.addfinalizer(wandb.teardown)
    # Without the system monitor, which may query cloud metadata services.
    settings = dict(x_disable_stats=True, x_disable_meta=True, x_disable_machine_info=True, console="off")
    backend = dict(type="WandbVisBackend", init_kwargs=dict(mode="offline", settings=settings))
    runner = train(make_config({"visualizer.vis_backends": [backend]}), tmp_path / "run", iters=1)

    assert wandb.run is None
    (run_directory,) = tmp_path.glob("run/*/vis_data/wandb/offline-run-*")
    records = next(run_directory.glob("*.wandb")).read_bytes()
    for expected in ("train/loss", "val/psnr", json.dumps(runner.val_loop.scores.metrics["psnr"]), "ConvMuon"):
        assert expected.encode() in records
    assert len(list(run_directory.glob("files/media/images/val_*.png"))) == 2
    assert not list(tmp_path.glob("run/*/vis_data/events.*"))


def test_backend_without_its_library_is_rejected(make_config, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "aim", None)
    with pytest.raises(DpobsError, match=r"visualizer\.vis_backends: .*pip install aim"):
        train(make_config({"visualizer.vis_backends": [dict(type="AimVisBackend")]}), tmp_path)
