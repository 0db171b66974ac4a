"""The SVG charts of the HTML report."""

import io
from collections.abc import Mapping, Sequence
from typing import Any, cast

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from dpobs.comparison.results import EntryResult, group_by_row
from dpobs.comparison.summary import INPUT_BASELINE_NAME, Summary
from dpobs.comparison.training import TrainedEntry

_MARKERS = "osD^vP"
_FIGURE_SIZE_INCHES = (7.5, 4.2)
_PROGRESS_LABEL = "Fraction of training steps"
_RC_PARAMS: Any = {
    "text.parse_math": False,  # entry names may contain $
    "svg.hashsalt": "dpobs",  # deterministic element ids
    "axes.spines.top": False,
    "axes.spines.right": False,
}

type _Styles = Mapping[str, Mapping[str, Any]]  # keyword arguments of `Axes.plot`, by row name


def draw_charts(
    summary: Summary, results: Sequence[EntryResult], primary_metrics: Mapping[str, str]
) -> dict[str, list[bytes]]:
    """Plot quality against latency per test set, and the curves of the entries that the comparison trained.

    Args:
        summary: The content of results.json.
        results: The entries. All seeds of a row have the same color and marker in every chart.
        primary_metrics: The metric to plot against latency, by test set name.

    Returns:
        SVG documents by section title. Charts without data are omitted.
    """
    styles = {
        name: {"color": f"C{index}", "marker": _MARKERS[index % len(_MARKERS)]}
        for index, name in enumerate(group_by_row(results))
    }
    entries = [result.trained for result in results]
    selection_metrics = dict.fromkeys(
        trained.entry.config["train_cfg"].get("select_by", "psnr") for trained in entries if trained.entry.config
    )
    with matplotlib.rc_context(_RC_PARAMS):
        latency_charts = [_plot_latency(summary, name, metric, styles) for name, metric in primary_metrics.items()]
        training_charts = [_plot_validation_curves(entries, metric, styles) for metric in selection_metrics]
        training_charts.append(_plot_loss_curves(entries, styles))
        sections = {"Quality versus latency": latency_charts, "Training curves": training_charts}
        return {title: [_render_svg(axes) for axes in charts if axes.lines] for title, charts in sections.items()}


def _plot_latency(summary: Summary, test_set_name: str, metric: str, styles: _Styles) -> Axes:
    axes = _create_axes(test_set_name, "Latency (ms)", metric)
    for row in summary["rows"]:
        name = row["name"]
        estimate = row["scores"].get(test_set_name, {}).get(metric)
        if estimate is None:
            continue
        if name == INPUT_BASELINE_NAME:
            axes.axhline(estimate["mean"], color="gray", linestyle="--", label=name)
        elif "latency_seconds" in row["cost"]:
            latency_ms = 1000 * row["cost"]["latency_seconds"]
            axes.plot(latency_ms, estimate["mean"], linestyle="", markersize=8, label=name, **styles[name])
            # A logarithmic axis requires at least one positive value, so it is set only once there is a point.
            axes.set_xscale("log")
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 3, 5, 7)))
            axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
            axes.xaxis.set_minor_formatter(NullFormatter())
    return axes


def _plot_validation_curves(entries: Sequence[TrainedEntry], metric: str, styles: _Styles) -> Axes:
    axes = _create_axes("Validation", _PROGRESS_LABEL, metric)
    for trained in entries:
        name = trained.entry.row_name
        if points := trained.curves.get(f"val/{metric}"):
            fractions, values = zip(*points, strict=True)
            axes.plot(fractions, values, label=name, **styles[name])
    axes.set_xlim(0, 1.03)  # the margin keeps the last marker unclipped
    return axes


def _plot_loss_curves(entries: Sequence[TrainedEntry], styles: _Styles) -> Axes:
    axes = _create_axes("Training loss", _PROGRESS_LABEL, "Loss, min-max normalized per model")
    for trained in entries:
        name = trained.entry.row_name
        if points := trained.curves.get("train/loss"):
            fractions, losses = zip(*points, strict=True)
            min_loss = min(losses)
            loss_range = (max(losses) - min_loss) or 1
            normalized_losses = [(loss - min_loss) / loss_range for loss in losses]
            axes.plot(fractions, normalized_losses, label=name, color=styles[name]["color"])
    return axes


def _create_axes(title: str, x_label: str, y_label: str) -> Axes:
    axes = Figure(_FIGURE_SIZE_INCHES, layout="constrained").subplots()
    axes.set(title=title, xlabel=x_label, ylabel=y_label)
    axes.grid(alpha=0.25)
    return axes


def _render_svg(axes: Axes) -> bytes:
    # Handles and labels are explicit, because an automatic legend omits labels that start with an underscore.
    lines = {f" {line.get_label()}": line for line in axes.lines}  # the seeds of a row share a label
    axes.legend(list(lines.values()), list(lines), loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    buffer = io.BytesIO()
    omitted_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    cast(Figure, axes.figure).savefig(buffer, format="svg", metadata=omitted_metadata)
    return buffer.getvalue()
