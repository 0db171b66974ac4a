import json
import shutil

import pytest


def test_directory_seen_in_training_contributes_only_its_test_split(completed):
    test_sets = json.loads((completed.output_directory / "results.json").read_text())["test_sets"]
    # The second test set is a copy of the training directory, so it gets the same split.
    assert [test_set["data"] for test_set in test_sets.values()] == ["3 samples rendered from 1 photos"] * 2


def test_unseen_directory_without_splits_is_used_whole(write_config, read_rows, photos, cli, tmp_path):
    cli("compare", write_config("one"), "--iters", 1, "--test-data", f"all={photos}", "-o", tmp_path)
    assert "6 samples rendered from 6 photos" in (tmp_path / "results.md").read_text()
    estimate = read_rows(tmp_path)["one"]["scores"]["all"]["psnr"]
    assert estimate["low"] < estimate["mean"] < estimate["high"]


def test_weights_are_evaluated_with_their_stored_config(tiny_run, read_rows, photos, cli, tmp_path):
    cli("compare", tiny_run, "--data", photos, "-o", tmp_path)
    _input_baseline, row = read_rows(tmp_path).values()
    assert row["scores"]["test"]["mask_f1"]
    assert not row["marks"]


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (
            "synthesis = dict(synthesizer=dict(merged=0.9))",
            "test data differ from those of one (synthesis.synthesizer.merged",
        ),
        ("evaluators = [dict(type='PSNR')]", "protocol"),
    ],
)
def test_mismatched_test_data_or_protocol_requires_test_config(
    write_config, cli, run_failing_cli, tmp_path, overrides, expected
):
    configs = [write_config("one"), write_config("mismatched", overrides)]
    arguments = ["compare", *configs, "--iters", 1, "-o", tmp_path / "output"]
    assert expected in run_failing_cli(*arguments)
    assert not (tmp_path / "output").exists()
    cli(*arguments, "--test-config", configs[0])


def test_leakage_is_detected_in_renamed_files(completed, write_config, photos, run_failing_cli, tmp_path):
    renamed_photos = tmp_path / "data/test"
    renamed_photos.mkdir(parents=True)
    for index, path in enumerate(sorted(photos.iterdir())):
        shutil.copy(path, renamed_photos / f"{index}.png")
    for model_arguments in ([write_config("one"), "--data", photos], [completed.output_directory / "runs/one"]):
        message = run_failing_cli(
            "compare", *model_arguments, "--test-data", f"a={renamed_photos}", "-o", tmp_path / "output"
        )
        assert "on 5 scene(s) of the test set 'a'" in message


def test_run_resumed_without_data_option_keeps_its_seen_scenes(completed, write_config, photos, cli, tmp_path):
    output_directory = shutil.copytree(completed.output_directory, tmp_path / "output")
    cli("compare", write_config("one"), "--iters", 3, "--test-data", f"a={photos}", "-o", output_directory)
    assert "from 1 photos" in (output_directory / "results.md").read_text()
