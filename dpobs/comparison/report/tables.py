"""Render the results as Markdown, LaTeX, CSV or a terminal table.

Entry names, test set names and error messages are user input, so every format escapes them.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import rich.table
from rich.text import Text

from dpobs.comparison.report.layout import Cell, Table, TableRow
from dpobs.comparison.summary import Summary
from dpobs.io.csv_table import format_csv

# An underscore between two alphanumeric characters cannot start emphasis, so it stays unescaped.
_MARKDOWN_SPECIAL = re.compile(r"[\\`*\[\]<>|&~$!#]|(?<![^\W_])_|_(?![^\W_])")
_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "×": r"$\times$"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\n": " ", "\r": " ", "±": r"$\pm$"}
)
_MINUS_SIGN = re.compile(r"-(?=\d+\.)")  # excludes the sign of an exponent, as in 1e-05


def render_markdown(table: Table) -> str:
    """Return the table, its footnotes and its method notes as Markdown."""
    headings = [f"{group.title}: {heading}" for group in table.metric_groups for heading in group.headings]
    headings += [heading for group in table.resource_groups for heading in group.headings]
    return "\n\n".join([render_markdown_grid(headings, table.rows), *render_markdown_notes(table)]) + "\n"


def render_markdown_grid(headings: Sequence[str], rows: Sequence[TableRow]) -> str:
    """Return only a Markdown table. Each of the `rows` has one cell per item of `headings`."""
    grid = [["Model", *map(_escape_markdown, headings)], ["---", *["---:"] * len(headings)]]
    for row in rows:
        grid.append([_escape_markdown(row.name) + _format_footnote_suffix(row), *map(_render_markdown_cell, row.cells)])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in grid)


def render_markdown_notes(table: Table) -> list[str]:
    """Return the footnotes and the method notes as Markdown paragraphs."""
    footnotes = [f"({label}) {_escape_markdown(footnote)}" for label, footnote in table.footnotes.items()]
    return [*footnotes, *map(_escape_markdown, table.method_notes)]


def render_latex(table: Table) -> str:
    """Return a LaTeX `table*` environment, which requires the packages booktabs and graphicx."""
    titles = []
    rules = []
    column_count = 1
    for group in table.groups:
        width = len(group.headings)
        titles.append(rf"\multicolumn{{{width}}}{{c}}{{{_escape_latex(group.title)}}}")
        rules.append(rf"\cmidrule(lr){{{column_count + 1}-{column_count + width}}}")
        column_count += width
    headings = [_escape_latex(heading) for group in table.groups for heading in group.headings]
    caption = [_escape_latex(note) for note in table.method_notes]
    caption += [f"$^{{{label}}}${_escape_latex(footnote)}" for label, footnote in table.footnotes.items()]
    lines = [
        r"% Needs \usepackage{booktabs,graphicx}",
        r"\begin{table*}",
        rf"\caption{{{' '.join(caption)}}}",
        r"\resizebox{\linewidth}{!}{%",
        rf"\begin{{tabular}}{{l{'r' * (column_count - 1)}}}",
        r"\toprule",
        _join_latex_cells(["", *titles]),
        "".join(rules),
        _join_latex_cells(["Model", *headings]),
        r"\midrule",
        *map(_render_latex_row, table.rows),
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"


def render_csv(summary: Summary) -> str:
    """Return every metric and cost, unrounded, with one CSV row per entry."""
    return format_csv([_flatten_row(row) for row in summary["rows"]], last_columns=("marks", "errors"))


def render_terminal_table(table: Table) -> rich.table.Table:
    """Return the metric columns, without their confidence intervals, and the footnotes."""
    caption = Text("\n".join(f"({label}) {footnote}" for label, footnote in table.footnotes.items()))
    output = rich.table.Table(rich.table.Column("", overflow="fold"), box=None, caption=caption, caption_justify="left")
    for group in table.metric_groups:
        for heading in group.headings:
            output.add_column(Text(f"{group.title}\n{heading}", justify="right"), justify="right", overflow="fold")
    for row in table.rows:
        cells = [Text(cell.text, "bold" if cell.is_best else "") for cell in row.metric_cells]
        output.add_row(Text(row.name + _format_footnote_suffix(row)), *cells)
    return output


def _format_footnote_suffix(row: TableRow) -> str:
    return f" ({row.footnote_labels})" if row.footnote_labels else ""


def _escape_markdown(text: str) -> str:
    return _MARKDOWN_SPECIAL.sub(r"\\\g<0>", " ".join(text.split()))


def _render_markdown_cell(cell: Cell) -> str:
    value = f"**{cell.text}**" if cell.is_best else cell.text
    return f"{value} {cell.interval}".strip()


def _escape_latex(text: str) -> str:
    return text.translate(_LATEX_ESCAPES)


def _render_latex_row(row: TableRow) -> str:
    # Without the braces, a leading [ or * would be parsed as an argument of the preceding line break.
    name = f"{{{_escape_latex(row.name)}}}"
    if row.footnote_labels:
        name += f"$^{{{row.footnote_labels}}}$"
    return _join_latex_cells([name, *map(_render_latex_cell, row.cells)])


def _render_latex_cell(cell: Cell) -> str:
    text = _escape_latex(cell.text)
    if cell.is_best:
        text = rf"\textbf{{{text}}}"
    if cell.interval:
        text += rf" {{\scriptsize {cell.interval}}}"
    return _MINUS_SIGN.sub("$-$", text)


def _join_latex_cells(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


def _flatten_row(row: Mapping[str, Any]) -> dict[str, Any]:
    """Return a summary row's metrics, costs and training metadata by CSV column name."""
    record = {"model": row["name"], "marks": "; ".join(row["marks"]), "errors": "; ".join(row["errors"])}
    for test_set_name, estimates in row["scores"].items():
        for metric, estimate in estimates.items():
            record |= _flatten_estimate(f"{test_set_name}/{metric}", estimate)
            record |= _flatten_estimate(f"{test_set_name}/{metric}/gap", estimate["gap_to_best"])
    record |= row["cost"]
    record |= {f"training/{key}": value for key, value in row["training"].items()}
    return record


def _flatten_estimate(column: str, estimate: Mapping[str, Any]) -> dict[str, Any]:
    statistics = {f"{column}/{key}": estimate[key] for key in ("low", "high", "std") if key in estimate}
    return {column: estimate["mean"]} | statistics
