"""Starting, stopping and resuming a run."""

import gc
import multiprocessing
import os
import shutil
import signal
import time
import weakref
from dataclasses import replace

import cv2
import pytest
import torch
from filelock import FileLock

import dpobs
from dpobs import DpobsError
from dpobs.assembly.components import build_dataset
from dpobs.assembly.config import load_config
from dpobs.engine.training import train
from dpobs.io.weights import read_weights, write_weights


def test_training_detects_raindrops(make_config, tmp_path):
    overrides = {
        "stages.remove": None,
        "stages.detect.batch_size": 4,
        "data.samples.val": 8,
        "synthesis.clear": 0,
        "synthesis.synthesizer": {"_delete_": True, "type": "Raindrops", "distance": 0.06, "radius_mm": 1.5},
    }
    runner = train(make_config(overrides), tmp_path, iters=150)
    assert runner.val_loop.scores.metrics["mask_f1"] > 0.6


@pytest.mark.parametrize("stop_step", [1, 3, 7], ids=["first stage", "stage boundary", "second stage"])
def test_resume_is_bit_exact_after_moving_work_dir(
    make_config, interrupt_at, assert_checkpoints_equal, tiny_run, tmp_path, stop_step
):
    interrupt_at(stop_step)
    assert train(make_config(), tmp_path / "original").iter == stop_step + 1
    shutil.move(tmp_path / "original", tmp_path / "moved")
    assert train(make_config({"train_cfg.workers": 1}), tmp_path / "moved", resume=True).iter == 12
    assert_checkpoints_equal(tmp_path / "moved", tiny_run)


def test_adversarial_stage_resumes_bit_exactly_and_freezes_segmenter(
    tiny_fence_config, interrupt_at, assert_checkpoints_equal, tmp_path
):
    config = load_config(tiny_fence_config, {"custom_hooks": [{"type": "StepCallbackHook"}]})
    train(config, tmp_path / "uninterrupted")
    interrupt_at(5)
    train(config, tmp_path / "resumed")
    stopped = read_weights(tmp_path / "resumed/latest.safetensors")
    train(config, tmp_path / "resumed", resume=True)
    assert_checkpoints_equal(tmp_path / "resumed", tmp_path / "uninterrupted")

    final = read_weights(tmp_path / "resumed/latest.safetensors")
    updated_keys = [key for key, tensor in stopped.tensors.items() if not torch.equal(tensor, final.tensors[key])]
    assert {key.split(".")[0] for key in updated_keys} == {"inpainter"}
    key = "adversary/model/layers.0.0.weight"
    assert not torch.equal(stopped.resume_tensors[key], final.resume_tensors[key])


def test_resume_ignores_reworded_dataset_description(
    make_config, interrupt_at, assert_checkpoints_equal, tiny_run, tmp_path, monkeypatch
):
    config = make_config()
    interrupt_at(5)
    assert train(config, tmp_path).iter == 6
    monkeypatch.setattr(type(build_dataset(config, "train")), "description", "a reworded description")
    assert train(config, tmp_path, resume=True).iter == 12
    assert read_weights(tmp_path / "latest.safetensors").recipe["data"] == "a reworded description"
    assert_checkpoints_equal(tmp_path, tiny_run)


def test_resume_rejects_changed_sample_count(tiny_config, tiny_run, tmp_path):
    checkpoint = read_weights(tiny_run / "latest.safetensors")
    recipe = checkpoint.recipe | {"data_counts": checkpoint.recipe["data_counts"] | {"samples": 9}}
    write_weights(tmp_path / "latest.safetensors", replace(checkpoint, recipe=recipe))
    with pytest.raises(DpobsError, match=r"cannot resume, because dataset\.samples was 9 and is now 8"):
        train(load_config(tiny_config), tmp_path, resume=True)


def test_resume_rejects_changed_scene_count(tiny_config, photos, tiny_run, tmp_path):
    shutil.copy(tiny_run / "latest.safetensors", tmp_path)
    data_directory = shutil.copytree(photos, tmp_path / "photos")
    config = load_config(tiny_config, data=data_directory)
    build_dataset(config, "train").list_scene_files()[0][1].unlink()
    with pytest.raises(DpobsError, match=r"cannot resume, because dataset\.scenes was 4 and is now 3"):
        train(config, tmp_path, resume=True)


def test_resume_rejects_changed_scene_content(tiny_config, photos, tiny_run, tmp_path):
    shutil.copy(tiny_run / "latest.safetensors", tmp_path)
    data_directory = shutil.copytree(photos, tmp_path / "photos")
    config = load_config(tiny_config, data=data_directory)
    assert train(config, tmp_path, resume=True).iter == 12  # the path alone is not compared
    for path in data_directory.iterdir():
        cv2.imwrite(str(path), cv2.imread(str(path))[::-1])
    with pytest.raises(DpobsError, match=r"cannot resume, because .*other scenes"):
        train(config, tmp_path, resume=True)


def test_existing_run_is_never_modified(tiny_config, tiny_run, tmp_path):
    work_dir = shutil.copytree(tiny_run, tmp_path / "run")
    with pytest.raises(DpobsError, match="already contains a run"):
        train(load_config(tiny_config), work_dir)
    with pytest.raises(DpobsError, match=r"seed was 0 and is now 1; --iters was 12 and is now 50"):
        train(load_config(tiny_config, {"seed": 1}), work_dir, resume=True, iters=50)
    assert train(load_config(tiny_config), work_dir, resume=True).iter == 12
    for filename in ("best.safetensors", "latest.safetensors"):
        assert (work_dir / filename).read_bytes() == (tiny_run / filename).read_bytes()


def test_locked_work_dir_is_rejected(tiny_config, tmp_path):
    with FileLock(tmp_path / ".lock"), pytest.raises(DpobsError, match="locked by another run"):
        train(load_config(tiny_config), tmp_path, resume=True)


def test_sigterm_to_trainer_and_workers_saves_and_stops(make_config, step_callbacks, tmp_path):
    def terminate_processes(batch):
        for process in [*multiprocessing.active_children(), multiprocessing.current_process()]:
            os.kill(process.pid, signal.SIGTERM)
        time.sleep(0.2)  # long enough for a worker that does not handle the signal to exit

    step_callbacks[6] = terminate_processes
    train(make_config({"train_cfg.workers": 1}), tmp_path)
    assert read_weights(tmp_path / "latest.safetensors").recipe["step"] == 7
    runner = train(make_config({"train_cfg.micro_batch": 1}), tmp_path, resume=True)
    assert runner.iter == 12
    assert runner.train_loop.plan.micro_batches == [1, 1]


def test_nan_loss_stops_run_and_keeps_last_valid_checkpoint(make_config, step_callbacks, tmp_path, monkeypatch):
    monkeypatch.setattr("dpobs.engine.hooks.checkpoints._SAVE_INTERVAL_SECONDS", 0)
    step_callbacks[6] = lambda batch: batch["left"].fill_(torch.nan)
    with pytest.raises(DpobsError, match=r"stopped after step 6: .*not finite.*latest\.safetensors is the last valid"):
        train(make_config(), tmp_path)
    checkpoint = read_weights(tmp_path / "latest.safetensors")
    assert checkpoint.recipe["step"] == 6
    assert all(tensor.isfinite().all() for tensor in (checkpoint.tensors | checkpoint.resume_tensors).values())


def test_load_from_initializes_submodel(tiny_fence_config, tmp_path):
    pipeline_config = load_config(tiny_fence_config)
    segmenter_config = pipeline_config | {
        "model": pipeline_config["model"]["segmenter"],
        "stages": {"segment": pipeline_config["stages"]["segment"]},
        "train_cfg": {"select_by": "mask_f1"},
    }
    segmenter = train(segmenter_config, tmp_path / "segmenter").model
    segmenter_path = tmp_path / "segmenter/best.safetensors"

    overrides = {"load_from": {"segmenter": str(segmenter_path)}, "stages.segment": None}
    pipeline = train(load_config(tiny_fence_config, overrides), tmp_path / "pipeline").model
    torch.testing.assert_close(pipeline.segmenter.state_dict(), segmenter.state_dict(), atol=0, rtol=0)
    assert "validation at step 0" not in next(tmp_path.glob("pipeline/*/*.log")).read_text()
    assert str(tmp_path).encode() not in (tmp_path / "pipeline/best.safetensors").read_bytes()
    with pytest.raises(DpobsError, match="only detects the obstruction"):
        dpobs.load(segmenter_path)(*torch.rand(2, 1, 8, 8))


def test_best_weights_are_the_loaded_weights_if_fine_tuning_degrades_them(
    make_config, interrupt_at, tiny_run, tmp_path
):
    initial_path = tiny_run / "best.safetensors"
    config = make_config({"load_from": str(initial_path), "optim_wrapper.optimizer.lr": 0.5, "seed": 1})
    interrupt_at(1)
    train(config, tmp_path, iters=4)
    assert train(config, tmp_path, resume=True).iter == 4

    initial, best = read_weights(initial_path), read_weights(tmp_path / "best.safetensors")
    final_psnr = read_weights(tmp_path / "latest.safetensors").metrics["val"]["metrics"]["psnr"]
    assert best.recipe["step"] == 0
    assert best.metrics["val"]["metrics"] == initial.metrics["val"]["metrics"]
    assert final_psnr < best.metrics["val"]["metrics"]["psnr"]
    torch.testing.assert_close(best.tensors, initial.tensors, atol=0, rtol=0)


def test_new_run_frees_previous_runs_dataset(make_config, tmp_path, request):
    request.addfinalizer(gc.enable)
    gc.disable()
    dataset_reference = weakref.ref(train(make_config(), tmp_path / "first", iters=2).components.train_dataset)
    train(make_config(), tmp_path / "second", iters=2)
    assert dataset_reference() is None
