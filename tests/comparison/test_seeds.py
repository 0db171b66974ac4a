"""`dpobs compare --seeds`."""

import csv
import shutil
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

from dpobs import DpobsError, apis
from dpobs.comparison.budget import TrainingBudget
from dpobs.comparison.entries import ComparisonEntry, resolve_entries
from dpobs.comparison.seeds import assign_seeds
from dpobs.comparison.training import TrainedEntry, train_further_seed
from dpobs.comparison.weights import LoadedWeights
from dpobs.io.weights import read_weights, write_weights

RUN_NAMES = ("one", "one_seed1")


@pytest.fixture(scope="module", autouse=True)
def _skip_chart_rendering():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("dpobs.comparison.report.charts._render_svg", lambda axes: b"")
        yield


@pytest.fixture(scope="module")
def two_seeds(completed, write_config, photos, tmp_path_factory):
    """The output directory of `completed`, after a rerun of its config `one` with two seeds."""
    directory = shutil.copytree(completed.output_directory, tmp_path_factory.mktemp("seeds") / "output")
    assert not apis.compare([write_config("one")], directory, iters=3, seeds=2, data=photos).failures
    return directory


@pytest.fixture
def write_run(two_seeds, tmp_path):
    """A function that writes a copy of a finished run with another seed and recipe, and returns its path."""
    weights = read_weights(two_seeds / "runs/one/latest.safetensors")

    def write(name, seed, config=None, resume=None, **recipe):
        path = tmp_path / name
        recipe["config"] = weights.recipe["config"] | {"seed": seed} | (config or {})
        for file in [path] if path.suffix else [path / "best.safetensors", path / "latest.safetensors"]:
            write_weights(
                file, replace(weights, recipe=weights.recipe | recipe, resume=weights.resume | (resume or {}))
            )
        return str(path)

    return write


def group_runs(sources, seed_count):
    entries = assign_seeds(resolve_entries(sources, TrainingBudget(), {}, None), seed_count)
    return [(entry.row_name, entry.seed) for entry in entries]


def test_row_is_mean_and_sample_deviation_of_separately_tested_seeds(two_seeds, write_config, read_rows, photos):
    config = apis.load_config(write_config("one"), data=photos)
    paths = [two_seeds / "runs" / name / "best.safetensors" for name in RUN_NAMES]
    assert [read_weights(path).recipe["config"]["seed"] for path in paths] == [0, 1]
    values = [apis.evaluate(config, path).metrics["psnr"] for path in paths]
    assert values[0] != values[1]

    rows = read_rows(two_seeds)
    assert list(rows) == ["(input)", "one"]
    assert rows["one"]["marks"] == []
    estimate = rows["one"]["scores"]["test"]["psnr"]
    mean, std = np.mean(values), np.std(values, ddof=1)
    assert (estimate["mean"], estimate["std"], *estimate["per_seed"]) == pytest.approx((mean, std, *values))
    for filename, separator in (("results.md", "±"), ("report.html", "±"), ("results.tex", r"$\pm$")):
        assert f"{mean:.2f} {separator} {std:.2f}" in (two_seeds / filename).read_text("utf-8")
    _, record = csv.DictReader((two_seeds / "results.csv").read_text().splitlines())
    assert float(record["test/psnr/std"]) == pytest.approx(std)


def test_first_seed_reuses_the_run_of_a_single_seed_comparison(two_seeds, completed, read_rows):
    expected = read_rows(completed.output_directory)["one"]["weights_sha256"]
    assert read_rows(two_seeds)["one"]["seeds"][0]["weights_sha256"] == expected


def test_finished_runs_give_the_same_row(two_seeds, read_rows, photos, cli, tmp_path):
    work_dirs = [two_seeds / "runs" / name for name in reversed(RUN_NAMES)]
    stdout = cli("compare", *work_dirs, "--seeds", 2, "--data", photos, "-o", tmp_path)
    assert "±" in stdout
    assert read_rows(tmp_path)["one"]["scores"] == read_rows(two_seeds)["one"]["scores"]


def test_row_with_a_failed_seed_has_no_metrics(write_run, photos, tmp_path):
    sources = [write_run("a_seed0.safetensors", 0), write_run("a_seed1.safetensors", 1, hardware="a GPU")]
    weights = read_weights(Path(sources[1]))
    tensors = {key: 1e20 * (tensor + 1) for key, tensor in weights.tensors.items()}
    write_weights(Path(sources[1]), replace(weights, tensors=tensors))

    result = apis.compare(sources, tmp_path / "output", seeds=2, data=photos)

    _, row = result.summary["rows"]
    assert row["scores"] == {}
    assert row["errors"][0].startswith("seed 1: evaluation on test")
    assert "different hardware" in row["marks"][0]
    assert result.failures


def test_further_seed_takes_learning_rate_and_steps_of_the_first(two_seeds, write_config, tmp_path, monkeypatch):
    train = Mock(side_effect=DpobsError("not trained in this test"))
    monkeypatch.setattr("dpobs.comparison.training.train", train)
    first, second = assign_seeds([ComparisonEntry("one", apis.load_config(write_config("one"), {"seed": 5}))], 2)
    weights = LoadedWeights.read(two_seeds / "runs/one/best.safetensors")
    first_run = TrainedEntry(first, weights, trials={0.1: 20.0, 0.2: 21.0, 0.3: None})

    train_further_seed(second, first_run, TrainingBudget(60, None, (0.1, 0.2, 0.3)), tmp_path, "cpu")

    train.assert_called_once()
    config = train.call_args.args[0]
    assert (config["seed"], config["optim_wrapper"]["optimizer"]["lr"]) == (6, 0.2)
    assert (train.call_args.kwargs["iters"], train.call_args.kwargs["budget"]) == (3, None)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (("net2_seed10", "net2_seed11"), "net2"),
        (("net/seed0", "net/seed1"), "net"),
        (("net/0", "net/1"), "net"),
        (("net-0.safetensors", "net-1.safetensors"), "net"),
    ],
)
def test_row_is_named_by_the_common_prefix_of_its_runs(write_run, names, expected):
    assert group_runs([write_run(name, seed) for seed, name in enumerate(names)], 2) == [(expected, 0), (expected, 1)]


def test_interleaved_runs_are_grouped_by_config_and_not_by_machine(write_run):
    other_config = {"load_from": "other"}
    sources = [
        write_run("a", 4),
        write_run("b", 0, other_config),
        write_run("c", 3, {"compile": True}),
        write_run("d", 1, other_config),
    ]
    assert group_runs(sources, 2) == [("a", 3), ("a", 4), ("b", 0), ("b", 1)]


@pytest.mark.parametrize(
    ("second_run", "seed_count", "expected"),
    [
        ({"seed": 1}, 3, r"has 2 run\(s\), with seeds \[0, 1\]; --seeds 3 requires 3"),
        ({"seed": 0}, 2, "same config and seed=0"),
        ({"seed": 1, "config": {"load_from": "other"}}, 2, "differs in load_from"),
        ({"seed": 1, "step": 4, "steps": 4}, 2, "differs in --iters"),
        ({"seed": 1, "scenes": ["other"]}, 2, "differs in scenes"),
        ({"seed": 1, "step": 2}, 2, "at step 2 of 3"),
        ({"seed": 1}, 101, "seeds=101 is out of range"),
    ],
)
def test_invalid_groups_are_rejected(write_run, second_run, seed_count, expected):
    with pytest.raises(DpobsError, match=expected):
        group_runs([write_run("first", 0), write_run("second", **second_run)], seed_count)


def test_run_that_a_hook_stopped_early_is_finished(write_run):
    sources = [write_run("net_seed0", 0), write_run("net_seed1", 1, resume={"stop_training": True}, step=2)]
    assert group_runs(sources, 2) == [("net", 0), ("net", 1)]


def test_surplus_runs_are_rejected(write_run):
    with pytest.raises(DpobsError, match=r"has 3 run\(s\)"):
        group_runs([write_run(f"seed{seed}", seed) for seed in range(3)], 2)
