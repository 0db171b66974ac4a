"""Write a comparison's result files and its self-contained HTML report."""

import base64
from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from dpobs.comparison.output_directory import REPORT_FILENAME, RESULTS_STEM
from dpobs.comparison.report.charts import draw_charts
from dpobs.comparison.report.layout import Table
from dpobs.comparison.report.tables import render_csv, render_latex, render_markdown
from dpobs.comparison.results import EntryResult, group_by_row
from dpobs.comparison.summary import Summary
from dpobs.evaluation.evaluate import format_metric
from dpobs.io.atomic import write_atomically, write_json


def write_result_files(output_directory: Path, summary: Summary, table: Table) -> None:
    """Write `summary` to results.json and results.csv, and `table` to results.md and results.tex."""
    write_json(output_directory / f"{RESULTS_STEM}.json", summary)
    contents = {"csv": render_csv(summary), "md": render_markdown(table), "tex": render_latex(table)}
    for suffix, content in contents.items():
        write_atomically(output_directory / f"{RESULTS_STEM}.{suffix}", content.encode(errors="replace"))


def write_html_report(output_directory: Path, summary: Summary, table: Table, results: Sequence[EntryResult]) -> Path:
    """Write the table, the charts and the example cases to one HTML file with embedded images, and return its path."""
    charts = {
        title: [base64.b64encode(svg).decode() for svg in svgs]
        for title, svgs in draw_charts(summary, results, table.primary_metrics).items()
    }
    loader = PackageLoader("dpobs.comparison.report", ".")
    template = Environment(loader=loader, autoescape=True, undefined=StrictUndefined).get_template("report.html")
    html = template.render(
        table=table,
        charts=charts,
        results=[runs[0] for runs in group_by_row(results).values()],
        test_set_names=list(summary["test_sets"]),
        format_metric=format_metric,
    )
    path = output_directory / REPORT_FILENAME
    write_atomically(path, html.encode(errors="replace"))
    return path
