"""Formula escaping in the CSV files of recommendations and reports."""

import csv

import pyarrow as pa
import pytest

from footfall.reports.document import Section, create_table
from footfall.reports.renderers.text import render_csv
from footfall.serving.output import write_recommendations
from footfall_core.storage.path import StoragePath
from trainers.inference.recommend import get_recommendation_schema

PLAIN_TEXT = [
    "-kQ3x_aB",
    "-7Hh1",
    "-ab1-xyz_",
    "@alice",
    "+1 (555) 0100",
    "-5",
    "+3.2%",
    "-",
    "a=b(c)",
    "a;-b",
]
FORMULAS = [
    "=1+1",
    '=HYPERLINK("http://localhost")',
    "@SUM(1)",
    "-log10 (2)",
    "-2+3+cmd|' /C calc'!A0",
    "+Sheet1!name",
    "+[book.xlsx]name",
    "-'file:///book.ods'#name",
    "-A1",
    "+$B$2*2",
    '+"x"&a1',
    "-A:A",
    "\t=A1",
    " @SUM(1)",
    "\uff1dA1",
    "-x\nSUM(1)",
]


def write_ids(ids, path):
    """Write each id as a user and as an item, in a separate table, and return the (user, item) rows."""
    schema = get_recommendation_schema(1)
    tables = [pa.table([[value], [value], [1], [-0.5]], schema=schema) for value in ids]
    write_recommendations(tables, schema, StoragePath.from_uri(path))
    with open(path, newline="", encoding="utf-8") as file:
        return [(row["user"], row["item"]) for row in csv.DictReader(file)]


def test_write_recommendations_keeps_plain_ids_that_start_with_a_sign(tmp_path, caplog):
    assert write_ids(PLAIN_TEXT, tmp_path / "top.csv") == [(text, text) for text in PLAIN_TEXT]
    assert "Escaped" not in caplog.text


def test_write_recommendations_escapes_and_counts_formulas(tmp_path, caplog):
    rows = write_ids([*FORMULAS, "-plain"], tmp_path / "top.csv")
    assert [user.replace("'", "", 1) for user, _ in rows[:-1]] == FORMULAS
    assert [user.lstrip("\t")[0] for user, _ in rows[:-1]] == ["'"] * len(FORMULAS)
    assert all(user == item for user, item in rows)
    assert f"Escaped {2 * len(FORMULAS)} CSV values" in caplog.text


@pytest.mark.parametrize("delimiter", [";", "\t", "\n"])
def test_write_recommendations_escapes_formulas_after_a_delimiter(delimiter, tmp_path):
    expected = f"a{delimiter}'=A1{delimiter}'@SUM(1)"
    assert write_ids([expected.replace("'", "")], tmp_path / "top.csv") == [(expected, expected)]


def test_render_csv_escapes_and_counts_only_formulas(caplog):
    table = create_table("Domains", [("domain", "name"), ("-sale", "@SUM(1)")])
    (row,) = csv.DictReader(render_csv([Section("Dataset", tables=[table])]).splitlines())
    assert row["row"] == "-sale"
    assert row["text"] == "'@SUM(1)"
    assert "Escaped 1 CSV values" in caplog.text
