"""The pagination of LaTeX tables."""

from footfall.reports.document import Cell, Section, Table
from footfall.reports.renderers.latex import render_latex


def test_render_latex_splits_large_table_and_keeps_every_cell_once():
    rows = [
        [Cell(f"model {row_index}"), *(Cell(f"({row_index}:{column})", "± 0.0049") for column in range(9))]
        for row_index in range(50)
    ]
    table = Table("Wide", ["", *"abcdefghi"], [rows[:20], rows[20:]])
    latex = render_latex([Section("Study", tables=[table])])
    assert all(latex.count(cell.text) == 1 for row in rows for cell in row[1:])
    for page in latex.split(r"\end{table}"):
        lines = [line for line in page.splitlines() if r"\pm" in line]
        assert len(lines) <= 40
        assert all(line.startswith("model") and line.count("&") <= 4 for line in lines)
