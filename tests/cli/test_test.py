"""`dpobs test`, and its agreement with `dpobs synth`, `dpobs restore` and `dpobs.load`."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from skimage.metrics import peak_signal_noise_ratio

import dpobs
from dpobs import apis
from dpobs.io.images import read_image

CAPTION_HEIGHT = 24
PANEL_GAP = 4
RESULT_PANEL_INDEX = 2


def read_result_panel(figure_path, panel_width):
    """Crop the restored image from a figure that `--show-dir` wrote."""
    start = RESULT_PANEL_INDEX * (panel_width + PANEL_GAP)
    return read_image(figure_path).pixels[CAPTION_HEIGHT:, start : start + panel_width]


def test_load_restore_and_test_produce_the_same_image(cli, tiny_config, tiny_run, photos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cli("synth", tiny_config, "--data", photos, "-o", "dataset", "--count", 5)
    assert [len(list(tmp_path.glob(f"dataset/{split}/mask/*.png"))) for split in ("train", "val", "test")] == [3, 1, 1]

    output_flags = ["--show-dir", "figures", "--out", "metrics.json"]
    stdout = cli("test", tiny_config, "--work-dir", tiny_run, "--data", "dataset", *output_flags)
    evaluation = json.loads(Path("metrics.json").read_text())
    assert f"{evaluation['input']['psnr']:.2f}" in stdout
    assert {"psnr", "ssim_dprrn", "psnr_obstructed", "mask_iou"} <= set(evaluation["metrics"])

    left, right = (f"dataset/test/{view}/000000.png" for view in ("left", "right"))
    weights = tiny_run / "latest.safetensors"
    cli("restore", left, right, "-o", "out.png", "--mask", "mask.png", "--model", weights, "--precision", "exact")
    restored = read_image(tmp_path / "out.png").pixels[..., 0]
    expected = dpobs.load(weights, precision="exact")(left, right)
    np.testing.assert_array_equal(restored, expected.image)
    np.testing.assert_allclose(read_image(tmp_path / "mask.png").pixels[..., 0], expected.mask * 255, atol=0.51)
    np.testing.assert_array_equal(restored, read_result_panel(tmp_path / "figures/0000.png", 72)[..., 0])


def test_stored_fence_dataset_matches_rendered_samples_and_restore(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = model = "fence_pipeline_compact"
    options = ["--cfg-options", "synthesis.region=(128, 96)"]
    cli("synth", config, "-o", "dataset", "--count", 2, "--split", "test", *options)

    cli("test", config, model, "--out", "stored.json", "--data", "dataset", "--show-dir", "figures")
    cli("test", config, model, "--out", "rendered.json", *options, "data.samples.test=1")
    stored, rendered = (json.loads(Path(name).read_text())["samples"] for name in ("stored.json", "rendered.json"))
    assert stored == rendered[:2]

    left, right, image = (f"dataset/test/{key}/000000.png" for key in ("left", "right", "image"))
    cli("restore", left, right, "--image", image, "-o", "out.png", "--model", model, "--precision", "exact")
    expected = read_result_panel(tmp_path / "figures/0000.png", 128)
    np.testing.assert_array_equal(read_image(tmp_path / "out.png").pixels, expected)


def test_saved_images_reproduce_the_per_sample_csv(cli, tiny_config, tiny_run, photos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data/test/street").mkdir(parents=True)
    shutil.copy(photos / "photo 0.png", "data/test/=1+1.png")
    shutil.copy(photos / "photo 1.png", "data/test/street/day.1.png")
    arguments = ["--work-dir", tiny_run, "--data", "data/test", "--allow-seen-scenes"]
    cli("test", tiny_config, *arguments, "--save-dir", "saved", "--out", "metrics.json")

    names = ["=1+1_0", "street/day.1", "=1+1_1"]
    expected_paths = {Path("saved", key, f"{name}.png") for key in ("restored", "mask") for name in names}
    assert set(Path("saved").rglob("*.png")) == expected_paths
    rows = list(csv.DictReader(Path("metrics.csv").read_text().splitlines()))
    assert [row["scene"] for row in rows] == ["'=1+1", "street/day.1", "'=1+1"]
    assert [row["name"].removeprefix("'") for row in rows] == names

    dataset = apis.build_dataset(apis.load_config(tiny_config, data="data/test"), "test")
    for name, row, sample in zip(names, rows, dataset, strict=True):
        restored, mask = (read_image(Path("saved", key, f"{name}.png")).pixels[..., 0] for key in ("restored", "mask"))
        assert restored.dtype == mask.dtype == np.uint16
        assert (restored % 257).any()  # not 8-bit values scaled to 16 bits
        assert (mask % 257).any()
        for column, image in (("psnr", restored / 65535), ("input/psnr", sample["image"][0].double().numpy())):
            expected = peak_signal_noise_ratio(sample["clean"][0].double().numpy(), image, data_range=1)
            assert float(row[column]) == pytest.approx(expected, abs=0.01)


def test_outputs_that_would_overwrite_other_files_are_rejected(run_failing_cli, tiny_config, tiny_run, tmp_path):
    command = ["test", tiny_config, "--work-dir", tiny_run]
    (tmp_path / "notes.csv").write_text("an unrelated file")
    assert "would be overwritten" in run_failing_cli(*command, "--out", tmp_path / "notes.json")
    assert "inside the data directory" in run_failing_cli(*command, "--data", tmp_path, "--save-dir", tmp_path / "test")


@pytest.mark.parametrize(("protocol", "has_note"), [("plain", False), ("dprrn", True)])
def test_protocol_note_is_printed_only_with_dprrn_metrics(cli, tiny_config, tiny_run, protocol, has_note):
    option = f"evaluators=[{{'type': 'PSNR', 'protocol': {protocol!r}}}]"
    output = cli("test", tiny_config, tiny_run / "best.safetensors", "--cfg-options", option)
    assert ("DPRRN authors' protocol" in output) == has_note


@pytest.mark.parametrize("name", ["restored", "mask"])
def test_save_dir_whose_subdirectory_is_the_dataset_is_rejected(run_failing_cli, tiny_config, tmp_path, name):
    error = run_failing_cli("test", tiny_config, "unveil", "--data", tmp_path / name, "--save-dir", tmp_path)
    assert "inside the data directory" in error


def test_scenes_of_the_load_from_weights_are_rejected(cli, run_failing_cli, tiny_config, tiny_run, photos, tmp_path):
    shutil.copytree(photos, tmp_path / "data/test")
    options = ["--cfg-options", f"load_from={tiny_run / 'best.safetensors'}", "stages.detect=None"]
    options += [
        "train_cfg.layer_cache=None",
        "train_cfg.pictures=0",
        "data.samples.val=1",
        "visualizer.vis_backends=[]",
    ]
    cli("train", tiny_config, "--iters", 1, "--work-dir", tmp_path / "tuned", *options)  # on the embedded scenes
    error = run_failing_cli("test", tiny_config, "--work-dir", tmp_path / "tuned", "--data", tmp_path / "data")
    assert "was trained or validated on" in error


def test_launcher_flag_overrides_the_config(run_failing_cli, tiny_config):
    error = run_failing_cli("test", tiny_config, "unveil", "--launcher", "pytorch", "--cfg-options", "launcher=slurm")
    assert "start the run with torchrun" in error


def test_missing_best_weights_are_reported(run_failing_cli, tiny_config, tmp_path):
    assert "train first" in run_failing_cli("test", tiny_config, "--work-dir", tmp_path)


def test_weights_of_another_model_are_rejected(run_failing_cli, tiny_config):
    assert "does not match the model of the config" in run_failing_cli(
        "test", tiny_config, "--split", "val", "dprrn_compact"
    )
