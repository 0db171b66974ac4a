"""`dpobs train`, `dpobs test` and `dpobs compare` on a user's own files."""

import hashlib
import shutil
from dataclasses import replace

import pytest

from dpobs import DpobsError, apis
from dpobs.engine.loops import StagedTrainLoop
from dpobs.io.weights import read_weights, write_weights

VIEWS = {"left": "{name}_L.png", "right": "{name}_R.png"}
PAIRS_WITHOUT_MASKS = VIEWS | {"clean": "{name}_gt.png"}
SINGLE_IMAGES = {"image": "lq/{name}.png", "clean": "gt/{name}.png"}


@pytest.fixture
def write_splits(write_captures, tmp_path):
    """Return a function that writes 2 training, 1 validation and 1 test capture, and returns their directory."""

    def write_splits(layout):
        for split, indices in {"train": (0, 1), "val": (2,), "test": (3,)}.items():
            write_captures(layout, indices, f"data/{split}")
        return tmp_path / "data"

    return write_splits


def test_dprrn_trains_without_masks_or_per_view_targets(cli, tiny_config, write_splits, tmp_path):
    arguments = [tiny_config, "--data", write_splits(PAIRS_WITHOUT_MASKS), "--work-dir", tmp_path / "run"]
    log = cli("train", *arguments, "--iters", 2)
    assert "stages.detect: the targets of the losses mask_left, mask_right are derived" in log
    assert "stages.remove: the losses left, right are dropped" in log
    assert "mask_f1" not in cli("test", *arguments)


def test_segmenter_and_inpainter_train_without_masks(tiny_fence_config, write_splits, tmp_path):
    config = apis.load_config(tiny_fence_config, data=write_splits(PAIRS_WITHOUT_MASKS))
    assert apis.train(config, tmp_path / "run", iters=2).iter == 2


def test_single_images_train_only_single_image_models(tiny_config, write_splits, tmp_path):
    directory = write_splits(SINGLE_IMAGES)
    backbone = {"width": 4, "encoder_blocks": (1,), "middle_blocks": 1, "decoder_blocks": (1,)}
    config = apis.load_config(
        "nafnet_compact", {"model.backbone": backbone, "stages.restore.crop": (32, 32)}, directory
    )
    assert apis.train(config, tmp_path / "run", iters=1).iter == 1
    with pytest.raises(DpobsError, match="has single images, but the model reads two views"):
        apis.train(apis.load_config(tiny_config, data=directory), tmp_path / "other")


def test_invalid_files_stop_training_before_it_starts(tiny_config, write_splits, write_pixels, make_scene, tmp_path):
    directory = write_splits(PAIRS_WITHOUT_MASKS)
    truncated_path = directory / "train/0_R.png"
    truncated_path.write_bytes(truncated_path.read_bytes()[:500])
    for index, name in enumerate(("1_L", "1_R", "1_gt")):
        write_pixels(directory / f"train/{name}.png", make_scene(1)[:20] + index)
    with pytest.raises(DpobsError, match=r"0_R\.png: .*truncated.*1_L\.png: is 80×20 .* smaller than crop=32×32"):
        apis.train(apis.load_config(tiny_config, data=directory), tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("split", "expected_step"), [("train", 3), ("val", 4)])
def test_file_that_fails_later_saves_a_checkpoint(
    tiny_config, write_splits, tmp_path, monkeypatch, split, expected_step
):
    config = apis.load_config(tiny_config, data=write_splits(PAIRS_WITHOUT_MASKS))
    run_step = StagedTrainLoop._run_iter

    def remove_files_in_third_step(loop, *arguments):
        run_step(loop, *arguments)
        if loop.iter == 3:
            (tmp_path / "data" / split).rename(tmp_path / "moved")

    monkeypatch.setattr(StagedTrainLoop, "_run_iter", remove_files_in_third_step)
    with pytest.raises(DpobsError, match=rf"\.png: No such file.*saved after step {expected_step}"):
        apis.train(config, tmp_path / "run", iters=4)
    assert read_weights(tmp_path / "run/latest.safetensors").recipe["step"] == expected_step

    (tmp_path / "moved").rename(tmp_path / "data" / split)
    assert apis.train(config, tmp_path / "run", resume=True).iter == 4
    assert (tmp_path / "run/best.safetensors").is_file()


def test_identical_images_in_two_splits_stop_training(run_failing_cli, tiny_config, write_splits, tmp_path):
    directory = write_splits({"clean": "{name}.jpg"})
    shutil.copy(directory / "train/0.jpg", directory / "test/copy.jpg")
    message = run_failing_cli("train", tiny_config, "--data", directory, "--work-dir", tmp_path / "run")
    assert f"{directory / 'train/0.jpg'} (train) and {directory / 'test/copy.jpg'} (test)" in message


def test_seen_scenes_need_a_flag(cli, run_failing_cli, tiny_config, tiny_run, photos, tmp_path):
    directory = shutil.copytree(photos, tmp_path / "test")
    arguments = ["test", tiny_config, "--work-dir", tiny_run, "--data"]
    assert "5 scene(s) of the test split: photo" in run_failing_cli(*arguments, directory)
    cli(*arguments, directory, "--allow-seen-scenes")
    cli(*arguments, photos, "--split", "val")

    cli("synth", tiny_config, "--data", directory, "-o", tmp_path / "rendered", "--split", "test", "--count", 6)
    assert "5 scene(s)" in run_failing_cli(*arguments, tmp_path / "rendered")


def test_pairs_are_rendered_over_only_if_known_to_be_clean(
    cli, run_failing_cli, tiny_config, tiny_run, write_splits, tmp_path
):
    directory = write_splits(VIEWS)
    test_arguments = ["test", tiny_config, "--data", directory, "--work-dir"]
    assert "dpobs restore" in run_failing_cli(*test_arguments, tiny_run)
    compare_arguments = ["compare", tiny_run, "--test-data", f"pairs={directory}", "-o", tmp_path / "comparison"]
    assert "dpobs restore" in run_failing_cli(*compare_arguments)
    assert "clean pairs" in cli(*test_arguments, tiny_run, "--clean-pairs")

    cli("train", tiny_config, "--data", directory, "--work-dir", tmp_path / "run", "--iters", 1)
    assert "clean pairs" in cli(*test_arguments, tmp_path / "run")


def test_resumed_run_keeps_its_scenes_after_files_are_added_and_moved(
    tiny_config, tiny_run, photos, write_splits, tmp_path
):
    directory = write_splits({"clean": "{name}.png"})
    shutil.copytree(photos, directory / "test/moved")
    shutil.copy(tiny_run / "latest.safetensors", tmp_path)
    components = apis.train(apis.load_config(tiny_config, data=directory), tmp_path, resume=True).components
    expected = apis.build_dataset(apis.load_config(tiny_config, data=photos), "train").scene_names
    assert components.train_dataset.scene_names == [f"test/moved/{name}" for name in expected]


def test_run_with_version_1_splits_resumes_and_tests_on_its_own_scenes(tiny_config, tiny_run, photos, tmp_path):
    # Version 1 sorts scenes by the SHA-256 of their names: the first is for testing, and the last for validation.
    paths = sorted(photos.iterdir(), key=lambda path: hashlib.sha256(path.stem.encode()).digest())
    contents = [path.read_bytes() for path in paths[1:]]
    scenes = sorted(hashlib.sha256(len(content).to_bytes(8) + content).hexdigest()[:12] for content in contents)
    checkpoint = read_weights(tiny_run / "latest.safetensors")
    recipe = {key: value for key, value in checkpoint.recipe.items() if key != "val_scenes"} | {"scenes": scenes}
    write_weights(tmp_path / "latest.safetensors", replace(checkpoint, recipe=recipe))
    config = apis.load_config(tiny_config, data=photos)
    assert apis.build_dataset(config, "test").scene_names != [paths[0].stem]

    components = apis.train(config, tmp_path, resume=True).components
    assert components.train_dataset.scene_names == sorted(path.stem for path in paths[1:-1])
    assert components.val_dataset.scene_names == [paths[-1].stem]
    assert {sample["scene"] for sample in apis.evaluate(config, tmp_path / "latest.safetensors").samples} == {
        paths[0].stem
    }
