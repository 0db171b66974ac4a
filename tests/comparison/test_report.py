import base64
import csv
import re
from html.parser import HTMLParser

import pytest


@pytest.fixture
def csv_rows(completed):
    return list(csv.reader((completed.output_directory / "results.csv").read_text().splitlines()))


def test_csv_escapes_formulas_and_is_rectangular(completed, csv_rows):
    assert csv_rows[4][0] == f"'{completed.special_name}"
    assert len({len(row) for row in csv_rows}) == 1


def test_csv_values_are_unrounded(completed, csv_rows, read_rows):
    expected = read_rows(completed.output_directory)["one"]["scores"]["held"]["psnr"]["mean"]
    assert float(csv_rows[2][csv_rows[0].index("held/psnr")]) == expected


def test_markdown_escapes_names(completed):
    lines = (completed.output_directory / "results.md").read_text().splitlines()
    table_lines = [line for line in lines if line.startswith("|")]
    separator_counts = {len(re.findall(r"(?<!\\)\|", line)) for line in table_lines}
    assert len(table_lines) == 7
    assert len(separator_counts) == 1
    assert r"\<img src=x\>" in table_lines[5]


def test_latex_escapes_names_and_balances_braces(completed):
    latex = (completed.output_directory / "results.tex").read_text()
    assert r"\textbar{}\_\$\&\{" in latex
    assert latex.replace(r"\{", "").count("{") == latex.count("}")


def test_html_is_self_contained_and_escapes_names(completed):
    elements = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: elements.append(dict(attributes))
    parser.feed((completed.output_directory / "report.html").read_text())

    urls = [element[key] for element in elements for key in ("src", "href") if key in element]
    assert all(url.startswith("data:") for url in urls)
    slider_count = sum(element.get("type") == "range" for element in elements)
    assert slider_count == 2 * 4 * 3  # test sets × entries × example cases
    charts = [base64.b64decode(url.split(",")[1]) for url in urls if url.startswith("data:image/svg")]
    assert len(charts) == 4
    assert not any(b"<img" in chart for chart in charts)
