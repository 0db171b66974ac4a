"""Generate model_zoo.md from checkpoints/index.json, optionally adding comparison results to the index first."""

import argparse
import json
import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from string import Template
from typing import Any, NamedTuple

import scipy.stats

from dpobs.comparison.report.layout import Cell, Table, TableRow, build_table
from dpobs.comparison.report.tables import render_markdown_grid, render_markdown_notes
from dpobs.errors import DpobsError
from dpobs.evaluation.evaluate import format_metric
from dpobs.io.atomic import write_json
from dpobs.utils.durations import format_duration
from dpobs.zoo.index import INDEX_FILENAME

ROOT = Path(__file__).parents[1]
ASSUMED_ALLOWANCES = {"psnr": 0.2, "mask_f1": 0.01}  # for the variance between seeds, where it is not measured
ZOO_ENTRY_PREFIX = "zoo_"  # `dpobs compare` names the entry zoo:NAME as zoo_NAME

# The columns of the opening table: heading -> (comparison title, test set, metric).
HEADLINE_METRICS = {
    "Raindrops, PSNR": ("Raindrops", "rendered", "psnr"),
    "Authors' raindrops, PSNR": ("Raindrops", "authors", "psnr"),
    "Fences, PSNR": ("Fences", "rendered", "psnr"),
    "Fence mask, F1": ("Fences", "rendered", "mask_f1"),
}

# The seed report repeats the training of these rows of this comparison.
SEED_COMPARISON = "Raindrops, at equal time"
SEED_MODELS = ("unveil_15m", "dprrn_15m", "rdpd_15m")
SEED_TEST_SET = "rendered"
SEED_METRICS = ["psnr", "ssim"]
MIN_SEED_COUNT = 3


class SeedAllowance(NamedTuple):
    """The variation of PSNR between training seeds, from the pooled standard deviation of several models."""

    pooled_std: float
    degrees_of_freedom: int
    t_quantile: float

    @property
    def psnr(self) -> float:
        """The half-width in dB of the 95% prediction interval for the difference between two runs of one config."""
        return self.t_quantile * math.sqrt(2) * self.pooled_std


def render_page(index: dict[str, Any]) -> str:
    """Return the content of model_zoo.md for the zoo `index`."""
    models = index["models"]
    tables = {title: build_table(item["results"], item["metrics"]) for title, item in index["comparisons"].items()}
    common_notes = [
        note
        for note in tables[SEED_COMPARISON].method_notes
        if all(note in table.method_notes for table in tables.values())
    ]
    allowances = dict(ASSUMED_ALLOWANCES)
    if "seeds" in index:
        allowances["psnr"] = estimate_allowance(index["seeds"]).psnr
    sections = {
        "headline": [_render_headline(index)],
        "common_notes": render_markdown_notes(
            replace(tables[SEED_COMPARISON], footnotes={}, method_notes=common_notes)
        ),
        "comparisons": [
            f"### {title}\n\n{_render_refinement_note(index, title)}{_render_comparison(table, common_notes)}\n"
            for title, table in tables.items()
        ],
        "seeds": [_render_seeds(index.get("seeds"), common_notes)],
        "claims": [_render_claim(title, claim, allowances) for title, claim in index["claims"].items()],
        "trained_models": _render_trained_models({name: entry for name, entry in models.items() if "url" not in entry}),
        "external_models": [_render_external_model(name, entry) for name, entry in models.items() if "url" in entry],
    }
    template = Template(Path(__file__).with_suffix(".template").read_text("utf-8"))
    return template.substitute(
        {name: "\n".join(lines) for name, lines in sections.items()},
        psnr=f"{allowances['psnr']:.2f}",
        mask_f1=allowances["mask_f1"],
    )


def estimate_allowance(summary: dict[str, Any]) -> SeedAllowance:
    """Pool the variances of PSNR in a seed report, whose rows have equal seed counts."""
    estimates = [row["scores"][SEED_TEST_SET]["psnr"] for row in summary["rows"][1:]]
    degrees_of_freedom = sum(len(estimate["per_seed"]) - 1 for estimate in estimates)
    pooled_std = math.sqrt(fmean(estimate["std"] ** 2 for estimate in estimates))
    return SeedAllowance(pooled_std, degrees_of_freedom, float(scipy.stats.t.ppf(0.975, degrees_of_freedom)))


def classify_claim(claim: dict[str, Any], allowances: Mapping[str, float]) -> str:
    """Return the verdict on `claim`, from the confidence interval of its gap and the `allowances` by metric name."""
    if claim["low"] > allowances[claim["metric"]]:
        return "Supported"
    if claim["high"] < 0:
        return "Contradicted"
    return "Inconclusive"


def build_claim(summary: dict[str, Any], metric: str) -> dict[str, Any]:
    """Return the paired gap in `metric`, first model minus second, on the first test set of a two-model `summary`."""
    _input_baseline, *rows = summary["rows"]
    test_set_name = next(iter(summary["test_sets"]))
    first, second = (row["scores"][test_set_name][metric] for row in rows)
    if first["best"]:
        reverse_gap = second["gap_to_best"]
        gap = {"mean": -reverse_gap["mean"], "low": -reverse_gap["high"], "high": -reverse_gap["low"]}
    else:
        gap = first["gap_to_best"]
    return {"weights": {row["name"]: row["weights_sha256"] for row in rows}, "metric": metric} | gap


def read_summary(path: str, metrics: list[str]) -> dict[str, Any]:
    """Read a results.json, rename its entries to their zoo names, and keep only `metrics` unless that is empty.

    Raises:
        DpobsError: If a row failed, or the comparison was interrupted.
    """
    summary: dict[str, Any] = json.loads(Path(path).read_bytes())
    for row in summary["rows"][1:]:
        if row["errors"]:
            raise DpobsError(f"{path}: {row['name']} failed in {row['errors'][0]}; fix that and rerun the comparison")
        if row["scores"].keys() != summary["test_sets"].keys() or "latency_seconds" not in row["cost"]:
            raise DpobsError(f"{path}: {row['name']} lacks metrics or costs; rerun the comparison to its end")
    zoo_names = {row["name"]: row["name"].removeprefix(ZOO_ENTRY_PREFIX) for row in summary["rows"]}
    for row in summary["rows"]:
        row["name"] = zoo_names[row["name"]]
        for entry_name, zoo_name in zoo_names.items():  # a caveat can name the reference entry
            row["marks"] = [caveat.replace(entry_name, zoo_name) for caveat in row["marks"]]
        if metrics:
            for test_set_name, estimates in row["scores"].items():
                row["scores"][test_set_name] = {metric: estimates[metric] for metric in estimates if metric in metrics}
    return summary


def validate_replacement(index: dict[str, Any], title: str, summary: dict[str, Any]) -> None:
    """Raise `DpobsError` if `summary` lacks a zoo model of the comparison `title`, which it is to replace."""
    if title not in index["comparisons"]:
        return
    previous_names = _get_rows(index["comparisons"][title]["results"]).keys() & index["models"].keys()
    if missing_names := sorted(previous_names - _get_rows(summary).keys()):
        raise DpobsError(f"'{title}': the results lack {', '.join(missing_names)}; compare all of the table's models")


def validate_seed_report(index: dict[str, Any], summary: dict[str, Any]) -> None:
    """Raise `DpobsError` unless `summary` has the same seeds for each of `SEED_MODELS`, trained as in the zoo."""
    zoo_rows = _get_rows(index["comparisons"][SEED_COMPARISON]["results"])
    expected_training = {index["models"][name]["config"]: zoo_rows[name]["training"] for name in SEED_MODELS}
    rows = _get_rows(summary)
    names = [row["name"] for row in summary["rows"][1:]]
    if sorted(names) != sorted(expected_training):
        raise DpobsError(f"the seed report has the rows {names}; expected {list(expected_training)}")
    expected_seeds = [run["seed"] for run in rows[names[0]].get("seeds", [])]
    for name, training in expected_training.items():
        runs = rows[name].get("seeds", [])
        seeds = [run["seed"] for run in runs]
        if len(seeds) < MIN_SEED_COUNT or seeds != expected_seeds:
            raise DpobsError(f"{name}: has the seeds {seeds}; every row needs the same {MIN_SEED_COUNT} or more seeds")
        if "psnr" not in rows[name]["scores"].get(SEED_TEST_SET, {}):
            raise DpobsError(f"{name}: has no psnr on '{SEED_TEST_SET}'; pass --test-data {SEED_TEST_SET}=PHOTOS")
        for run in runs:
            for key in ("step", "learning_rate", "data"):
                if run["training"][key] != training[key]:
                    raise DpobsError(
                        f"{name}: seed {run['seed']} has {key}={run['training'][key]!r}; "
                        f"train it as the zoo's row, with {key}={training[key]!r}"
                    )


def _get_rows(summary: dict[str, Any]) -> dict[str, Any]:
    return {row["name"]: row for row in summary["rows"]}


def _render_headline(index: dict[str, Any]) -> str:
    cells_by_model: dict[str, dict[str, Cell]] = defaultdict(dict)
    for heading, (title, test_set_name, metric) in HEADLINE_METRICS.items():
        for row in index["comparisons"][title]["results"]["rows"]:
            cells = cells_by_model[row["name"]]
            if estimate := row["scores"].get(test_set_name, {}).get(metric):
                cells[heading] = Cell(format_metric(metric, estimate["mean"]), is_best=estimate["best"])
            if row["cost"]:
                cells["Parameters (M)"] = Cell(f"{row['cost']['parameters'] / 1e6:.2f}")
    headings = [*HEADLINE_METRICS, "Parameters (M)"]
    rows = [
        TableRow(name, "", [cells.get(heading, Cell()) for heading in headings], [])
        for name, cells in cells_by_model.items()
    ]
    grid = render_markdown_grid(headings, rows)
    titles = dict.fromkeys(title for title, _, _ in HEADLINE_METRICS.values())
    notes = dict.fromkeys(_render_refinement_note(index, title) for title in titles)
    return f"{grid}\n\n{''.join(notes)}".rstrip()


def _render_refinement_note(index: dict[str, Any], title: str) -> str:
    """Return a paragraph if the comparison `title` has Unveil rows and predates the refinement, else ""."""
    summary = index["comparisons"][title]["results"]
    names = [f"`{name}`" for name in _get_rows(summary) if index["models"].get(name, {}).get("type") == "Unveil"]
    if not names or "dpobs_version" in summary:  # every version that records this key refines
        return ""
    return (
        f"The figures of {' and '.join(names)} were evaluated without the [refinement](docs/restoring.md#refinement) "
        "that `dpobs test` applies to Unveil.\n\n"
    )


def _render_comparison(table: Table, omitted_notes: Collection[str]) -> str:
    """Return one table per test set, with intervals for the first metric and its gap only, and one of costs."""
    grids = []
    start = 0
    for group in table.metric_groups:
        rows = []
        for row in table.rows:
            primary, gap, *others = row.metric_cells[start : start + len(group.headings)]
            cells = [primary, gap, *(replace(cell, interval="") for cell in others)]
            rows.append(replace(row, metric_cells=cells, resource_cells=[]))
        grids.append(_render_nonempty_rows([f"{group.title}: {group.headings[0]}", *group.headings[1:]], rows))
        start += len(group.headings)
    headings = [heading for group in table.resource_groups for heading in group.headings]
    grids.append(_render_nonempty_rows(headings, [replace(row, metric_cells=[]) for row in table.rows]))
    notes = [note for note in table.method_notes if note not in omitted_notes]
    return "\n\n".join(grids + render_markdown_notes(replace(table, method_notes=notes)))


def _render_nonempty_rows(headings: Sequence[str], rows: Sequence[TableRow]) -> str:
    return render_markdown_grid(headings, [row for row in rows if any(cell.text for cell in row.cells)])


def _render_seeds(summary: dict[str, Any] | None, omitted_notes: Collection[str]) -> str:
    if summary is None:
        return "It has not been measured, so both allowances below are assumptions."
    rows = summary["rows"][1:]
    seed_rows = []
    for row in rows:
        cells = [Cell(format_metric("psnr", value)) for value in row["scores"][SEED_TEST_SET]["psnr"]["per_seed"]]
        seed_rows.append(TableRow(row["name"], "", cells, []))
    hardware = sorted({run["training"]["hardware"] for row in rows for run in row["seeds"]})
    allowance = estimate_allowance(summary)
    paragraphs = [
        f"The configs of {', '.join(f'`{name}`' for name in SEED_MODELS)} were trained with {len(rows[0]['seeds'])} "
        f"seeds each, at those rows' step counts and learning rates, on {' and '.join(hardware)}. These runs are not "
        "in the zoo, and shared their cores with other work, so their times are not comparable. "
        "Unlike the `_15m` weights, they trained from the "
        "[layer cache](docs/training_speed.md#the-layer-cache). Their Unveil is evaluated with its refinement.",
        render_markdown_grid([f"PSNR, seed {run['seed']}" for run in rows[0]["seeds"]], seed_rows),
        _render_comparison(build_table(summary, SEED_METRICS), omitted_notes),
        f"The PSNR allowance is t × √2 × s = {allowance.t_quantile:.3f} × √2 × {allowance.pooled_std:.3f} dB = "
        f"{allowance.psnr:.2f} dB: two runs of one config differ by less with a probability of 95%. Here s is the root "
        "mean square of the rows' standard deviations, and t is the 97.5% quantile of Student's t-distribution with "
        f"{allowance.degrees_of_freedom} degrees of freedom. This assumes normal variation that is equal for all "
        "models, including those for fences. The F1 allowance stays unmeasured.",
    ]
    return "\n\n".join(paragraphs)


def _render_trained_models(models: Mapping[str, Any]) -> list[str]:
    """Return the lines of one table for each combination of training data and hardware."""
    rows_by_training = defaultdict(list)
    for name, entry in models.items():
        training = entry["training"]
        cells = (f"`{name}`", f"`{entry['config']}`", f"{entry['bytes'] / 1e6:.1f}", f"`{entry['sha256'][:12]}`")
        row = _render_row(*cells, format_duration(training["seconds"]), entry["note"])
        rows_by_training[training["data"], training["hardware"]].append(row)
    lines = []
    for (data, hardware), rows in rows_by_training.items():
        lines += [f"Trained on {data}, on {hardware}:", ""]
        lines += ["| Name | Config | MB | SHA-256 | Last run | Note |", "|---|---|---:|---|---:|---|", *rows, ""]
    return lines


def _render_external_model(name: str, entry: dict[str, Any]) -> str:
    return _render_row(f"[`{name}`]({entry['url']})", entry["note"], f"`{entry.get('blob_id', 'none')[:12]}`")


def _render_claim(title: str, claim: dict[str, Any], allowances: Mapping[str, float]) -> str:
    models = " minus ".join(f"`{name}`" for name in claim["weights"])
    gap = "{metric} {mean:+.3f} [{low:+.3f}, {high:+.3f}]".format_map(claim)
    return _render_row(title, models, gap, classify_claim(claim, allowances))


def _render_row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def main(argv: Sequence[str] | None = None, root: Path = ROOT) -> None:
    """Update the index and model_zoo.md in the checkout `root`. A rejected report changes neither."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--add", nargs=2, metavar=("TITLE", "RESULTS.json"), help="add the results of `dpobs compare zoo:NAME ...`"
    )
    parser.add_argument("--metrics", nargs="+", default=[], metavar="NAME", help="metrics to show in the added table")
    parser.add_argument(
        "--claim",
        nargs=3,
        metavar=("TITLE", "RESULTS.json", "METRIC"),
        help="add a claim from the results of `dpobs compare zoo:WITH zoo:WITHOUT`",
    )
    parser.add_argument("--seeds", metavar="RESULTS.json", help="add the results of `dpobs compare --seeds N RUN ...`")
    args = parser.parse_args(argv)
    index_path = root / "checkpoints" / INDEX_FILENAME
    index = json.loads(index_path.read_bytes())
    try:
        _add_results(index, args)
    except (DpobsError, OSError) as error:
        raise SystemExit(f"error: {error}") from None
    (root / "model_zoo.md").write_text(render_page(index), "utf-8")
    write_json(index_path, index)


def _add_results(index: dict[str, Any], args: argparse.Namespace) -> None:
    if args.add:
        title, results_path = args.add
        summary = read_summary(results_path, args.metrics)
        validate_replacement(index, title, summary)
        index["comparisons"][title] = {"metrics": args.metrics, "results": summary}
    if args.claim:
        title, results_path, metric = args.claim
        index["claims"][title] = build_claim(read_summary(results_path, [metric]), metric)
    if args.seeds:
        summary = read_summary(args.seeds, SEED_METRICS)
        validate_seed_report(index, summary)
        index["seeds"] = summary


if __name__ == "__main__":
    main()
