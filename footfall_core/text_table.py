"""Plain-text tables for the terminal."""

from collections.abc import Sequence
from typing import Any


def format_table(rows: Sequence[Sequence[Any]], align_right: bool = True) -> str:
    """Format `rows` in aligned columns. The first column is always aligned left."""
    cell_rows = [[_format_cell(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cell_rows, strict=True)]
    lines = []
    for cells in cell_rows:
        padded_cells = [
            cell.rjust(width) if align_right and column_index > 0 else cell.ljust(width)
            for column_index, (cell, width) in enumerate(zip(cells, widths, strict=True))
        ]
        lines.append("  ".join(padded_cells).rstrip())
    return "\n".join(lines)


def _format_cell(value: Any) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:.4f}"
    text = "" if value is None else str(value)
    # An id from a log may contain terminal control sequences.
    return text if text.isprintable() else repr(text)[1:-1]
