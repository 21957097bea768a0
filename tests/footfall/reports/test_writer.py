"""The validation of a report's input directory and output file."""

import pytest

import footfall
from footfall import InputError, OutputError, SettingsError
from tests.helpers.logs import FORMAT_1
from tests.helpers.reports import render_report

DATASET = FORMAT_1 / "dataset"
# How the reports of release 0.1.0 start.
EARLIER_REPORTS = {
    "html": '<!doctype html><!-- A Footfall report -->\n<html lang="en">\n',
    "csv": "section,table,row,column,text,mark,value,margin,p,published\n",
    "md": "<!-- A Footfall report -->\n\n## Dataset data\n",
    "tex": "% A Footfall report\n\\begin{table}[!htbp]\n",
}


@pytest.mark.parametrize("extension", EARLIER_REPORTS)
def test_report_does_not_replace_other_file(tmp_path, extension):
    output_file = tmp_path / f"notes.{extension}"
    output_file.write_text("user data")
    with pytest.raises(OutputError, match="something other than a report"):
        footfall.report(DATASET, out=output_file)
    assert output_file.read_text() == "user data"


@pytest.mark.parametrize("extension", EARLIER_REPORTS)
def test_report_replaces_earlier_report(tmp_path, extension):
    output_file = tmp_path / f"report.{extension}"
    expected = render_report(DATASET, output_file)
    assert render_report(DATASET, output_file) == expected
    output_file.write_text(EARLIER_REPORTS[extension])
    assert render_report(DATASET, output_file) == expected


def test_report_rejects_unknown_extension(tmp_path):
    with pytest.raises(SettingsError, match="must end in"):
        footfall.report(DATASET, out=tmp_path / "report.pdf")


def test_report_rejects_unknown_input_directory(tmp_path):
    (tmp_path / "notes.txt").write_text("user data")
    with pytest.raises(InputError, match="not a dataset, a run or a sweep"):
        footfall.report(tmp_path, out=tmp_path / "report.html")
