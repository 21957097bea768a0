"""A report's tables as LaTeX, for a document's \\input. They require no package."""

import itertools
from collections.abc import Iterator, Sequence

from footfall.reports.document import SIGNATURE, Cell, Row, Section, Table
from footfall.reports.renderers.text import replace_control_characters

LATEX_PREFIX = f"% {SIGNATURE}\n"

# The capacity of a page of the article class at its footnote size. Widths are in characters.
_PAGE_WIDTH = 80
_MAX_COLUMN_WIDTH = 36
_COLUMN_GAP = 3
_MAX_ROWS_PER_PAGE = 40

_HIGHLIGHTS = {"best": r"\textbf{{{}}}", "second": r"\underline{{{}}}", "": "{}"}
_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",
        "*": "{*}",
        "±": r"$\pm$",
        "†": r"\dag{}",
    }
)


def render_latex(sections: Sequence[Section]) -> str:
    lines = [
        line for section in sections for table in section.tables for line in _render_table(section, table)
    ]
    return LATEX_PREFIX + "\n".join(lines)


def _render_table(section: Section, table: Table) -> Iterator[str]:
    """Yield the lines of one float, or of several if the table exceeds a page's width or height."""
    title = f"{section.title}: {table.title}"
    caption = " ".join(
        [f"{title}.", *table.get_notes_with_legend("Bold is best and underlined second best.")]
    )
    column_widths = [
        max([len(name), *(len(row[index].text + row[index].suffix) for row in table.rows)])
        for index, name in enumerate(table.header)
    ]
    for column_indices, row_groups in itertools.product(_split_columns(column_widths), _split_rows(table)):
        column_spec = "".join(_get_column_spec(column_widths[index]) for index in column_indices)
        yield r"\begin{table}[!htbp]"
        yield r"\centering\footnotesize"
        yield rf"\caption{{{_escape(caption)}}}"
        yield rf"\begin{{tabular}}{{{column_spec}}}\hline"
        yield " & ".join(_escape(table.header[index]) for index in column_indices) + r" \\ \hline"
        for group in row_groups:
            for row in group:
                yield " & ".join(_format_cell(row[index]) for index in column_indices) + r" \\"
            yield r"\hline"
        yield r"\end{tabular}"
        yield r"\end{table}"
        yield ""
        caption = f"{title}, continued."


def _split_columns(column_widths: list[int]) -> list[list[int]]:
    """Return the column indices of each page. Every page repeats column 0, the row labels."""
    padded_widths = [min(width, _MAX_COLUMN_WIDTH) + _COLUMN_GAP for width in column_widths]
    pages = [[0]]
    for column_index in range(1, len(column_widths)):
        used_width = sum(padded_widths[index] for index in pages[-1])
        if used_width + padded_widths[column_index] > _PAGE_WIDTH:
            pages.append([0])
        pages[-1].append(column_index)
    return pages


def _split_rows(table: Table) -> Iterator[list[list[Row]]]:
    """Yield the row groups of each page. A group may continue on the next page."""
    indexed_rows = [(group_index, row) for group_index, group in enumerate(table.row_groups) for row in group]
    for page in itertools.batched(indexed_rows, _MAX_ROWS_PER_PAGE):
        yield [[row for _, row in group] for _, group in itertools.groupby(page, lambda pair: pair[0])]


def _get_column_spec(width: int) -> str:
    # A character is about half an em wide.
    return "l" if width <= _MAX_COLUMN_WIDTH else f"p{{{_MAX_COLUMN_WIDTH / 2}em}}"


def _format_cell(cell: Cell) -> str:
    return _HIGHLIGHTS[cell.highlight].format(_escape(cell.text)) + _escape(cell.suffix)


def _escape(text: str) -> str:
    return replace_control_characters(text).translate(_ESCAPES)
