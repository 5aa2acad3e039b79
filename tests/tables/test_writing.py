"""A table as CSV, JSON and a workbook, and its counts and sums."""

import csv
import io
import json

import openpyxl
import pytest

from fleet.tables.totals import summarize
from fleet.tables.workbook import write_workbook
from fleet.tables.writing import csv_lines, json_array

FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1", "{=1}", "<r><t>x</t></r>", "https://example.com"]


def test_csv_keeps_formulas_as_text_and_numbers_as_numbers():
    values = [*FORMULAS[:6], -5, "-1,234.5", "007", None, True, ["é"], 'a,"b"\rc']
    text = "".join(csv_lines(["item", "=x"], ({"item": 1, "=x": value} for value in values)))
    assert [line[1] for line in csv.reader(io.StringIO(text, newline=""))] == [
        *(f"'{cell}" for cell in ["=x", *FORMULAS[:6]]),
        *["-5", "-1,234.5", "007", "", "true", '["é"]', 'a,"b"\rc'],
    ]


@pytest.mark.parametrize("rows", [[], [{"a": "=1", "b": None}, {"a": 2, "b": [1]}]])
def test_json_is_the_rows_unchanged(rows):
    assert json.loads("".join(json_array(["a", "b"], rows))) == rows


def test_a_workbook_has_the_report_and_each_table_and_no_formula():
    report = (
        "# Title\n\n=1+1 and [a page](https://example.com)\n\n- one\n\n| label | rows |\n|---|--:|\n| =A1 | 1,200 |"
    )
    rows = [
        {"item": str(n), "id": "007", "text": text, "sum": "12.50", "ok": True, "error": None}
        for n, text in enumerate([*FORMULAS, "x" * 40_000], 1)
    ]
    book = openpyxl.load_workbook(io.BytesIO(write_workbook(report, {"report": rows, "a/b" * 20: []})))
    assert book.sheetnames == ["Report", "report (2)", ("a_b" * 20)[:31]]
    assert not [cell for sheet in book for row in sheet for cell in row if cell.data_type == "f" or cell.hyperlink]
    written = [value for row in book["Report"].values for value in row if value]
    assert written == ["Title", "=1+1 and a page (https://example.com)", "• one", "label", "rows", "=A1", 1200]
    headings, *lines = book["report (2)"].values
    assert headings == tuple(rows[0])
    assert lines[:-1] == [(n, "007", text, 12.5, True, None) for n, text in enumerate(FORMULAS, 1)]
    assert lines[-1][2].endswith("the CSV has all of it]")
    assert book["report (2)"]["D2"].number_format == "0.00"


def sums_and_notes(summary):
    """Each summed column with its sum, and the paragraphs that are no table."""
    blocks = summary.markdown.split("\n\n")
    lines = [line.split(" | ") for block in blocks if block.startswith("| column |") for line in block.split("\n")[2:]]
    sums = [(cells[0].removeprefix("| "), cells[2]) for cells in lines]
    return sums, [block for block in blocks if block and not block.startswith("|")]


def test_counts_and_sums_by_value():
    cells = [
        ("7", "0.1", "bug", ["a", "b"]),
        ("8", "0.2", "bug", ["a"]),
        ("9", "1,000.5", "a|b", []),
        ("10", "n/a", None, []),
    ]
    columns = ["order_id", "amount", "label", "tags"]
    assert summarize(columns, (dict(zip(columns, row, strict=True)) for row in cells)) == (
        4,
        "| label | rows | share | sum of amount |\n|---|--:|--:|--:|\n"
        "| bug | 2 | 50.0% | 0.3 |\n| a\\|b | 1 | 25.0% | 1,000.5 |\n| (empty) | 1 | 25.0% | 0 |\n\n"
        "| tags | rows | share | sum of amount |\n|---|--:|--:|--:|\n"
        "| a | 2 | 50.0% | 0.3 |\n| b | 1 | 25.0% | 0.1 |\n| (empty) | 2 | 50.0% | 1,000.5 |\n\n"
        "| column | numbers | sum | mean | least | greatest |\n|---|--:|--:|--:|--:|--:|\n"
        "| amount | 3 | 1,000.8 | 333.60 | 0.1 | 1,000.5 |\n\n"
        'The sum of amount leaves out what is no number, such as "n/a": 1 in all.',
    )


@pytest.mark.parametrize(
    ("cells", "total", "note"),
    [
        (["1.234,5", "1.000"], "2,234.5", None),
        (["(5)", "−2", "1 000"], "993", None),
        ([1.234, 2], "3.234", None),
        (["€12,50", "3 €"], "15.50", "x is in €."),
        (["1,200", "5"], "1,205", 'In x, "1,200" was read as 1200.'),
        (["1,5", "2.5"], None, "x is not summed, since it mixes decimal points and decimal commas."),
        (["$1", "£2"], None, "x is not summed, since it mixes $ and £."),
        (["007", "12"], None, None),
        (["01.02.2024", "2024-02-01"], None, None),
    ],
)
def test_a_column_is_summed_only_as_it_can_be_read(cells, total, note):
    summary = summarize(["x"], [{"x": cell} for cell in cells])
    assert sums_and_notes(summary) == ([("x", total)] * bool(total), [note] * bool(note))


def test_the_numbers_that_things_go_by_are_not_summed():
    row = {"ticket": "7", "tickets": "7", "customerId": 7, "year": "2024", "invoice": "12.50"}
    assert sums_and_notes(summarize(list(row), [row]))[0] == [("tickets", "7"), ("invoice", "12.50")]


def test_a_summary_does_not_grow_with_the_rows():
    def summary(size):
        rows = ({"item": str(n), "text": f"Ticket number {n}", "label": f"kind {n % 100}"} for n in range(size))
        return summarize(["item", "text", "label"], rows)

    large = summary(20_000)
    assert len(large.markdown) < 1.1 * len(summary(1_000).markdown)
    (counts,) = large.markdown.split("\n\n")
    _, _, first, *_, last = counts.split("\n")
    assert (first, last) == ("| kind 0 | 200 | 1.0% |", "| (70 more) | 14,000 | 70.0% |")
