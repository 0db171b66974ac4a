"""End-to-end behavior of `dpobs compare` and `dpobs.apis.comparison.compare`."""

import json
import shutil
import signal
from collections import Counter
from dataclasses import replace
from unittest.mock import Mock

import cv2
import pytest
import torch

import dpobs.io.weights
from dpobs import DpobsError
from dpobs.apis.comparison import compare
from dpobs.cli import main
from dpobs.io.weights import read_weights, write_weights


def test_metrics_equal_those_of_test_command(completed, write_config, read_rows, photos, cli, tmp_path):
    weights_path = completed.output_directory / "runs/one/best.safetensors"
    cli("test", write_config("one"), weights_path, "--data", photos, "--out", tmp_path / "metrics.json")
    expected = json.loads((tmp_path / "metrics.json").read_text())
    rows = read_rows(completed.output_directory)
    for name, key in (("one", "metrics"), ("(input)", "input")):
        actual = {metric: estimate["mean"] for metric, estimate in rows[name]["scores"]["held"].items()}
        assert actual == pytest.approx(expected[key])


def test_summary_lists_entries_in_order_with_size_and_steps(completed, read_rows):
    rows = read_rows(completed.output_directory)
    assert list(rows) == ["(input)", "one", "two", completed.special_name, "zoo_dprrn_compact"]
    assert rows["zoo_dprrn_compact"]["cost"]["parameters"] == 566_541
    assert [rows[name]["training"]["step"] for name in ("one", "two")] == [3, 3]


def test_rerun_does_not_train_or_evaluate(completed, read_rows, set_batch_callback, cli, monkeypatch):
    expected = {name: row["scores"] for name, row in read_rows(completed.output_directory).items()}
    set_batch_callback(Mock(side_effect=AssertionError("unexpected training step")))
    monkeypatch.setattr(
        "dpobs.comparison.evaluation.evaluate_dataset", Mock(side_effect=AssertionError("unexpected evaluation"))
    )
    cli(*completed.arguments)
    assert {name: row["scores"] for name, row in read_rows(completed.output_directory).items()} == expected


def test_entries_get_equal_batches_and_resume_is_bit_exact(
    completed, read_rows, set_batch_callback, photos, cli, tmp_path
):
    command_and_configs = completed.arguments[:3]
    arguments = [*command_and_configs, "--iters", 3, "--data", photos, "-o", tmp_path]
    batches = []

    def record_and_interrupt(batch):
        batches.append(batch["left"])
        if len(batches) == 5:  # the second step of the second config
            signal.raise_signal(signal.SIGINT)

    set_batch_callback(record_and_interrupt)
    assert main(list(map(str, arguments))) == 130
    assert read_rows(tmp_path)["one"]["scores"]
    assert "Not evaluated yet" in (tmp_path / "report.html").read_text()

    cli(*arguments)
    assert len(batches) == 6
    assert all(map(torch.equal, batches[:3], batches[3:], strict=True))
    actual = read_weights(tmp_path / "runs/two/best.safetensors").tensors
    expected = read_weights(completed.output_directory / "runs/two/best.safetensors").tensors
    assert all(torch.equal(actual[key], expected[key]) for key in expected)


def test_failed_entries_do_not_abort_the_others(write_config, read_rows, photos, run_failing_cli, tmp_path):
    broken = write_config("broken", "stages = dict(restore=dict(losses=dict(pixels=dict(prediction='absent'))))")
    typo = write_config("typo", "model = dict(bakbone=1)")
    message = run_failing_cli(
        "compare", broken, typo, write_config("one"), "--iters", 1, "--data", photos, "-o", tmp_path
    )
    assert "broken failed in training: unknown prediction" in message
    assert "typo failed in config validation" in message
    assert read_rows(tmp_path)["one"]["scores"]["test"]["psnr"]["best"]
    assert "Failed: training" in (tmp_path / "report.html").read_text()


def test_changed_training_scenes_and_non_finite_metrics_fail_their_entries(
    completed, write_config, photos, run_failing_cli, tmp_path
):
    output_directory = shutil.copytree(completed.output_directory, tmp_path / "output")
    flipped_photos = shutil.copytree(photos, tmp_path / "flipped")
    for path in flipped_photos.iterdir():
        cv2.imwrite(str(path), cv2.imread(str(path))[::-1])
    weights = read_weights(output_directory / "runs/one/best.safetensors")
    overflowing_tensors = {key: 1e20 * (tensor + 1) for key, tensor in weights.tensors.items()}
    write_weights(tmp_path / "overflow.safetensors", replace(weights, tensors=overflowing_tensors))

    models = [write_config("one"), tmp_path / "overflow.safetensors"]
    message = run_failing_cli("compare", *models, "--iters", 3, "--data", flipped_photos, "-o", output_directory)
    assert "one failed in config validation" in message
    assert "other scenes" in message
    assert "overflow failed in evaluation on test: its metrics contain NaN" in message


def test_invalid_arguments_are_rejected_before_any_output(completed, write_config, run_failing_cli, tmp_path):
    config = write_config("one")
    output = ["-o", tmp_path / "output"]
    (tmp_path / "results.md").write_text("an unrelated file")
    for arguments, expected in (
        (output, "no models to compare"),
        ([config, "--compact", *output], "--compact requires --table"),
        ([config, config, *output], "two entries"),
        ([config, "--test-data", "a=x", "a=y", *output], "two test sets are named 'a'"),
        (["zoo:dprrn_compat", *output], "did you mean 'dprrn_compact'"),
        ([config, "--metrics", "psnrr", *output], "did you mean 'psnr'"),
        ([config, "--data", tmp_path, *output], "is inside the data directory"),
        ([write_config("typo", "model = dict(bakbone=1)"), *output], "did you mean 'backbone'"),
        ([config, "--iters", 4, "-o", completed.output_directory], "iters was 3 and is now 4"),
        ([config, "-o", tmp_path], "would overwrite"),
    ):
        assert expected in run_failing_cli("compare", *arguments)
    assert not (tmp_path / "output").exists()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"budget": 60, "iters": 3}, "mutually exclusive"),
        ({"iters": 0}, "iters=0 is out of range"),
        ({"learning_rates": [1e-3, -1]}, "learning rate=-1 is out of range"),
        ({"table": "fence-removl"}, "did you mean 'fence-removal'"),
    ],
)
def test_api_rejects_invalid_arguments(tmp_path, arguments, expected):
    with pytest.raises(DpobsError, match=expected):
        compare(["dprrn_compact"], tmp_path, **arguments)


def test_api_reads_weights_once_and_returns_the_written_summary(tiny_run, photos, tmp_path, monkeypatch):
    weights_path = shutil.copy(tiny_run / "best.safetensors", tmp_path / "model.safetensors")
    safe_open = Mock(wraps=dpobs.io.weights.safe_open)
    monkeypatch.setattr(dpobs.io.weights, "safe_open", safe_open)
    result = compare([weights_path], str(tmp_path / "output"), test_data={"a": photos, "b": str(photos)})
    assert Counter(call.args[0] for call in safe_open.call_args_list) == {weights_path: 1}
    assert not result.failures
    assert result.summary == json.loads((tmp_path / "output/results.json").read_text())
