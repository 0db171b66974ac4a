"""The format-independent results table, which the Markdown, LaTeX, HTML and terminal outputs all render."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from string import ascii_lowercase
from typing import Any, NamedTuple

from dpobs.comparison.papers import MASK_METRICS
from dpobs.comparison.summary import INPUT_BASELINE_NAME, Summary
from dpobs.evaluation.evaluate import format_metric
from dpobs.utils.durations import format_duration

# A model gets the first group whose leading metric it has.
_DEFAULT_METRIC_GROUPS = (("psnr", "ssim", "lpips_vgg"), MASK_METRICS)
_MIN_RELIABLE_SCENE_COUNT = 10


class _ValueColumn(NamedTuple):
    """A column that shows the value `key` of a summary row's "cost" or "training" section."""

    key: str
    heading: str
    format_value: Callable[[float], str]


_COST_COLUMNS = (
    _ValueColumn("parameters", "Parameters (M)", lambda count: f"{count / 1e6:.2f}"),
    _ValueColumn("macs", "GMACs", lambda count: f"{count / 1e9:.1f}"),
    _ValueColumn("latency_seconds", "Latency (ms)", lambda seconds: f"{seconds / 1e-3:.0f}"),
    _ValueColumn("peak_bytes", "Peak memory (MB)", lambda size: f"{size / 1e6:.0f}"),
)
_TRAINING_COLUMNS = (
    _ValueColumn("step", "Steps", str),
    _ValueColumn("seconds", "Time", format_duration),
    _ValueColumn("learning_rate", "LR", "{:g}".format),
)


@dataclass(frozen=True)
class Cell:
    """A formatted value, its formatted confidence interval, and whether it is the best in its column."""

    text: str = ""
    interval: str = ""
    is_best: bool = False


@dataclass(frozen=True)
class ColumnGroup:
    """Adjacent columns under one title."""

    title: str
    headings: list[str]


@dataclass(frozen=True)
class TableRow:
    """One entry.

    Attributes:
        name: The entry's name.
        footnote_labels: Comma-separated keys of `Table.footnotes`.
        metric_cells: One cell per column of `Table.metric_groups`.
        resource_cells: One cell per column of `Table.resource_groups`.
    """

    name: str
    footnote_labels: str
    metric_cells: list[Cell]
    resource_cells: list[Cell]

    @property
    def cells(self) -> list[Cell]:
        """One cell per column of `Table.groups`."""
        return self.metric_cells + self.resource_cells


@dataclass(frozen=True)
class Table:
    """The results as formatted, unescaped text.

    Attributes:
        metric_groups: One column group per test set, titled with its name.
        resource_groups: The column groups of inference cost and of training.
        primary_metrics: By test set name, the metric of its first column, for which the gap to the best is shown.
        rows: The input baseline, then the entries.
        footnotes: Caveats and failures, by label.
        method_notes: Paragraphs that describe the training, the test sets and the measurements.
    """

    metric_groups: list[ColumnGroup]
    resource_groups: list[ColumnGroup]
    primary_metrics: dict[str, str]
    rows: list[TableRow]
    footnotes: dict[str, str]
    method_notes: list[str]

    @property
    def groups(self) -> list[ColumnGroup]:
        """All column groups, from left to right."""
        return self.metric_groups + self.resource_groups


def build_table(summary: Summary, requested_metrics: Sequence[str]) -> Table:
    """Format `summary` as a table.

    Args:
        summary: The content of results.json.
        requested_metrics: The metrics to show for each test set, if any model has them. If empty, the defaults for
            each type of model present are shown.
    """
    metrics_by_test_set = {
        name: metrics for name in summary["test_sets"] if (metrics := _select_metrics(summary, name, requested_metrics))
    }
    labels_by_footnote: dict[str, str] = {}
    rows = []
    for row in summary["rows"]:
        metric_cells = []
        for name, metrics in metrics_by_test_set.items():
            metric_cells += _build_metric_cells(row["scores"].get(name, {}), metrics)
        resource_cells = _build_value_cells(row["cost"], _COST_COLUMNS)
        resource_cells += _build_value_cells(row["training"], _TRAINING_COLUMNS)
        labels = [
            labels_by_footnote.setdefault(footnote, _make_footnote_label(len(labels_by_footnote)))
            for footnote in _list_footnotes(row)
        ]
        rows.append(TableRow(row["name"], ",".join(labels), metric_cells, resource_cells))
    return Table(
        metric_groups=[
            ColumnGroup(name, [primary, "gap to best", *others])
            for name, (primary, *others) in metrics_by_test_set.items()
        ],
        resource_groups=[
            ColumnGroup("Cost", [column.heading for column in _COST_COLUMNS]),
            ColumnGroup("Training", [column.heading for column in _TRAINING_COLUMNS]),
        ],
        primary_metrics={name: metrics[0] for name, metrics in metrics_by_test_set.items()},
        rows=rows,
        footnotes={label: footnote for footnote, label in labels_by_footnote.items()},
        method_notes=_describe_method(summary),
    )


def _select_metrics(summary: Summary, test_set_name: str, requested_metrics: Sequence[str]) -> list[str]:
    metrics_per_model = [
        list(row["scores"][test_set_name])
        for row in summary["rows"]
        if row["name"] != INPUT_BASELINE_NAME and row["scores"].get(test_set_name)
    ]
    if not metrics_per_model:
        input_baseline = summary["rows"][0]
        metrics_per_model = [list(input_baseline["scores"][test_set_name])]
    if not requested_metrics:
        defaults = [metric for metrics in metrics_per_model for metric in _get_default_metrics(metrics)]
        requested_metrics = list(dict.fromkeys(defaults))
    return [metric for metric in requested_metrics if any(metric in metrics for metrics in metrics_per_model)]


def _get_default_metrics(available: Sequence[str]) -> Sequence[str]:
    return next((group for group in _DEFAULT_METRIC_GROUPS if group[0] in available), available)


def _build_metric_cells(estimates: Mapping[str, Any], metrics: Sequence[str]) -> list[Cell]:
    """Return the cells of one test set: the primary metric, its gap to the best, and the other metrics."""
    primary_cell, *other_cells = (_build_estimate_cell(metric, estimates.get(metric)) for metric in metrics)
    gap = None if primary_cell.is_best else estimates.get(metrics[0], {}).get("gap_to_best")
    return [primary_cell, _build_estimate_cell(metrics[0], gap, sign="+"), *other_cells]


def _build_estimate_cell(metric: str, estimate: Mapping[str, Any] | None, sign: str = "") -> Cell:
    if estimate is None:
        return Cell()
    interval = ""
    if estimate["low"] is not None:
        interval = f"[{format_metric(metric, estimate['low'], sign)}, {format_metric(metric, estimate['high'], sign)}]"
    text = format_metric(metric, estimate["mean"], sign)
    if "std" in estimate:
        text += f" ± {format_metric(metric, estimate['std'])}"
    return Cell(text, interval, estimate.get("best", False))


def _build_value_cells(values: Mapping[str, Any], columns: Sequence[_ValueColumn]) -> list[Cell]:
    return [
        Cell() if values.get(column.key) is None else Cell(column.format_value(values[column.key]))
        for column in columns
    ]


def _list_footnotes(row: Mapping[str, Any]) -> list[str]:
    footnotes = [f"Caveat: {caveat}" for caveat in row["marks"]]
    footnotes += [f"Failed: {error}" for error in row["errors"]]
    if not row["scores"] and not row["errors"]:
        footnotes.append("Not evaluated yet")
    return footnotes


def _make_footnote_label(index: int) -> str:
    """Return "a" to "z", then "aa", "bb" and so on."""
    cycle, letter_index = divmod(index, len(ascii_lowercase))
    return ascii_lowercase[letter_index] * (cycle + 1)


def _describe_method(summary: Summary) -> list[str]:
    notes = []
    seed_count = max(len(row.get("seeds", [None])) for row in summary["rows"])
    if any(row["trained_here"] for row in summary["rows"]):
        notes.append(_describe_budget(summary["terms"], seed_count))
    if seed_count > 1:
        notes.append(
            f"Each row is the mean ± the sample standard deviation over {seed_count} training seeds. "
            "Time is the mean per run, and costs are those of the first seed."
        )
    for name, test_set in summary["test_sets"].items():
        note = f"{name}: {test_set['data']}; hash {test_set['hash']}."
        if test_set["scenes"] < _MIN_RELIABLE_SCENE_COUNT:
            note += " With so few scenes, its confidence intervals are too narrow."
        notes.append(note)
    notes.append(
        "Metrics are computed in float32, and are means over the samples unless their evaluator pools them. "
        f"Brackets are 95% confidence intervals from {summary['resamples']} bootstrap resamples of the scenes, "
        "paired for the gaps. They exclude the variance between training runs. "
        "Metrics that end in _dprrn follow the DPRRN authors' protocol."
    )
    setup = summary["timing"]
    notes.append(
        f"Costs are for one {setup['width']}×{setup['height']} capture at fast precision, on {setup['hardware']}."
    )
    return notes


def _describe_budget(budget: Mapping[str, Any], seed_count: int) -> str:
    """Describe the result of `TrainingBudget.to_dict`."""
    if budget["budget"]:
        length = f"for {format_duration(budget['budget'])}"
    elif budget["iters"]:
        length = f"for {budget['iters']} steps"
    else:
        length = "on its own schedule"
    repetition = "once" if seed_count == 1 else "once per seed"
    description = f"Each config was trained {repetition}, {length}"
    if budget["rates"]:
        candidates = ", ".join(f"{learning_rate:g}" for learning_rate in budget["rates"])
        description += f", at the learning rate among {candidates} that validated best in a shorter trial"
    return f"{description}."
