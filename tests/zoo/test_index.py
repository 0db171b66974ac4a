"""checkpoints/index.json, and the page that tools/model_zoo.py generates from it."""

import copy
import json
import runpy

import pytest

from dpobs import zoo
from dpobs.assembly.config import load_config
from dpobs.io.atomic import compute_sha256, write_json
from dpobs.io.weights import read_weights
from dpobs.zoo.index import parse_index


@pytest.fixture
def tool(root):
    """The globals of tools/model_zoo.py."""
    return runpy.run_path(root / "tools/model_zoo.py")


@pytest.fixture
def index():
    return zoo.load_shipped_index()


@pytest.fixture
def local_models(index):
    """The index entries whose weights are in checkpoints/, by name."""
    return {name: entry for name, entry in index["models"].items() if "url" not in entry}


def test_index_matches_weights_files(root, local_models):
    assert local_models.keys() == {path.stem for path in root.glob("checkpoints/*.safetensors")}
    for name, entry in local_models.items():
        path = root / f"checkpoints/{name}.safetensors"
        assert (compute_sha256(path), path.stat().st_size) == (entry["sha256"], entry["bytes"])
        model_config = read_weights(path).model
        assert model_config == load_config(entry["config"])["model"]
        assert model_config["type"] == entry["type"]


def test_comparisons_and_claims_refer_to_current_weights(index, local_models):
    evaluated = {
        (row["name"], row["weights_sha256"])
        for comparison in index["comparisons"].values()
        for row in comparison["results"]["rows"][1:]  # the first row is the input baseline
    }
    assert evaluated == {(name, entry["sha256"]) for name, entry in local_models.items()}
    assert {pair for claim in index["claims"].values() for pair in claim["weights"].items()} <= evaluated


def test_model_zoo_page_is_up_to_date(root, tool, index):
    assert (root / "model_zoo.md").read_text("utf-8") == tool["render_page"](index), "run tools/model_zoo.py"


def test_page_opens_with_headline_metrics_and_has_narrow_tables(tool, index):
    page = tool["render_page"](index)
    first_section = page.split("\n## ")[1]
    assert first_section.startswith("Which weights to choose")
    for title in ("Raindrops", "Fences"):
        for row in index["comparisons"][title]["results"]["rows"]:
            (line,) = (line for line in first_section.splitlines() if line.startswith(f"| {row['name']} |"))
            assert f"{row['scores']['rendered']['psnr']['mean']:.2f}" in line
    assert max(line.count("|") - 1 for line in page.splitlines()) <= 8


def test_only_unveil_rows_from_before_the_refinement_are_marked(tool, index):
    note = "The figures of `unveil_15m` were evaluated without the [refinement]"
    summary = index["comparisons"]["Raindrops, at equal time"]["results"]
    summary.pop("dpobs_version", None)
    assert note in tool["render_page"](index)
    summary["dpobs_version"] = "0.2.0"
    assert note not in tool["render_page"](index)


def test_read_summary_renames_entries_and_filters_metrics(tool, tmp_path):
    complete = {"errors": [], "cost": {"latency_seconds": 1}}
    rows = [
        {"name": "zoo_first", "marks": [], "scores": {}},
        {"name": "zoo_second", "marks": ["differs from zoo_first"], "scores": {"test": {"psnr": 1, "ssim": 2}}},
    ]
    path = tmp_path / "results.json"
    path.write_text(json.dumps({"test_sets": {"test": {}}, "rows": [row | complete for row in rows]}))
    expected = {"name": "second", "marks": ["differs from first"], "scores": {"test": {"psnr": 1}}}
    assert tool["read_summary"](path, ["psnr"])["rows"][1] == expected | complete


@pytest.fixture
def seed_report(index):
    """A report of three seeds for each of three zoo rows, with PSNR standard deviations of 0.2, 0.4 and 1.4."""
    summary = copy.deepcopy(index["comparisons"]["Raindrops, at equal time"]["results"])
    rows = {row["name"]: row for row in summary["rows"]}
    summary["rows"] = [rows["(input)"]]
    for name, std in (("unveil", 0.2), ("dprrn", 0.4), ("rdpd", 1.4)):
        row = rows[f"{name}_15m"] | {"name": f"{name}_compact"}
        row["seeds"] = [{"seed": seed, "training": dict(row["training"])} for seed in range(3)]
        row["scores"]["rendered"]["psnr"] |= {"mean": 30, "std": std, "per_seed": [30 - std, 30, 30 + std]}
        summary["rows"].append(row)
    return summary


@pytest.fixture
def run_tool(tool, index, tmp_path):
    """A function that adds a report to a copy of the index without its seeds, and returns the page."""
    index.pop("seeds", None)
    write_json(tmp_path / "checkpoints/index.json", index)

    def run(summary, *arguments):
        write_json(tmp_path / "results.json", summary)
        tool["main"]([*arguments, str(tmp_path / "results.json")], tmp_path)
        return (tmp_path / "model_zoo.md").read_text("utf-8")

    return run


def test_seed_report_sets_the_psnr_allowance_of_the_verdicts(tool, index, run_tool, seed_report, tmp_path):
    claim = "psnr +1.701 [+1.166, +2.246]"
    page = tool["render_page"](index)
    assert "both allowances below are assumptions" in page
    assert f"{claim} | Supported" in page

    page = run_tool(seed_report, "--seeds")

    # s = sqrt((0.04 + 0.16 + 1.96) / 3) = 0.8485, so √2 × s = 1.2. Tables give t(0.975, 6) = 2.447.
    assert "2.447 × √2 × 0.849 dB = 2.94 dB" in page
    assert "2.94 dB, or 0.01 in F1" in page
    assert f"{claim} | Inconclusive" in page
    assert "| rdpd_compact | 28.60 | 30.00 | 31.40 |" in page
    assert "30.00 ± 1.40" in page
    assert "are assumptions" not in page
    assert page == tool["render_page"](parse_index((tmp_path / "checkpoints/index.json").read_bytes(), "index"))


@pytest.mark.parametrize(
    ("damage", "expected"),
    [
        (lambda rows: rows.pop(), "has the rows"),
        (lambda rows: rows[2]["errors"].append("seed 1: training: diverged"), "dprrn_compact failed in seed 1"),
        (lambda rows: rows[2]["scores"].clear(), "lacks metrics or costs"),
        (lambda rows: rows[2]["cost"].clear(), "lacks metrics or costs"),
        (lambda rows: [row["seeds"].pop() for row in rows[1:]], r"has the seeds \[0, 1\]"),
        (lambda rows: rows[2].pop("seeds"), r"has the seeds \[\]"),
        (lambda rows: rows[2]["seeds"][2].update(seed=7), r"has the seeds \[0, 1, 7\]"),
        (lambda rows: rows[2]["seeds"][1]["training"].update(step=5), "seed 1 has step=5"),
    ],
)
def test_partial_seed_report_changes_no_file(run_tool, seed_report, index, tmp_path, damage, expected):
    damage(seed_report["rows"])
    with pytest.raises(SystemExit, match=expected):
        run_tool(seed_report, "--seeds")
    assert json.loads((tmp_path / "checkpoints/index.json").read_text()) == index
    assert not (tmp_path / "model_zoo.md").exists()


def test_comparison_without_a_previous_row_is_rejected(run_tool, index):
    summary = index["comparisons"]["Fences"]["results"]
    summary["rows"] = [row for row in summary["rows"] if row["name"] != "fence_pipeline_compact"]
    with pytest.raises(SystemExit, match="lack fence_pipeline_compact"):
        run_tool(summary, "--add", "Fences")


@pytest.mark.parametrize(
    ("names", "gap_high", "expected_gap", "expected_verdict"),
    [
        (("better", "worse"), -0.5, (1, 0.5, 2), "Supported"),
        (("better", "worse"), -0.1, (1, 0.1, 2), "Inconclusive"),
        (("worse", "better"), -0.5, (-1, -2, -0.5), "Contradicted"),
        (("worse", "better"), 0.1, (-1, -2, 0.1), "Inconclusive"),
    ],
)
def test_claim_gap_is_first_model_minus_second(tool, names, gap_high, expected_gap, expected_verdict):
    estimates = {
        "better": {"best": True, "gap_to_best": {"mean": 0, "low": 0, "high": 0}},
        "worse": {"best": False, "gap_to_best": {"mean": -1, "low": -2, "high": gap_high}},
    }
    rows = [{"name": name, "weights_sha256": "", "scores": {"test": {"psnr": estimates[name]}}} for name in names]
    claim = tool["build_claim"]({"test_sets": {"test": {}}, "rows": [{}, *rows]}, "psnr")
    assert (claim["mean"], claim["low"], claim["high"]) == expected_gap
    assert tool["classify_claim"](claim, {"psnr": 0.2}) == expected_verdict
