"""A report's tables as terminal text, Markdown and CSV."""

import re
from collections.abc import Iterable, Sequence

import pyarrow as pa
import pyarrow.csv as pa_csv

from footfall.csv_escaping import escape_formulas, log_escaped_count
from footfall.reports.document import SIGNATURE, Cell, Section, Table
from footfall_core.text_table import format_table

_CSV_SCHEMA = pa.schema(
    [
        *((name, pa.string()) for name in ("section", "table", "row", "column", "text", "mark")),
        *((name, pa.float64()) for name in ("value", "margin", "p", "published")),
    ]
)
CSV_PREFIX = ",".join(_CSV_SCHEMA.names)
MARKDOWN_PREFIX = f"<!-- {SIGNATURE} -->"

_TERMINAL_HIGHLIGHTS = {"best": "[{}]", "second": "({})", "": "{}"}
_MARKDOWN_HIGHLIGHTS = {"best": "**{}**", "second": "_{}_", "": "{}"}
_MARKDOWN_SPECIAL_CHARACTER = re.compile(r"[\\`*_\[\]<>|&#~$]")


def replace_control_characters(text: str) -> str:
    """Replace line breaks and all other unprintable characters with spaces."""
    return "".join(character if character.isprintable() else " " for character in text)


def render_terminal(sections: Sequence[Section]) -> str:
    blocks = []
    for section in sections:
        blocks.append(_join_lines([section.title, *section.notes]))
        blocks += [_render_terminal_table(table) for table in section.tables if not table.is_detail]
    return "\n\n".join(block.rstrip() for block in blocks)


def _render_terminal_table(table: Table) -> str:
    rows = [[_format_terminal_cell(cell) for cell in row] for row in table.rows]
    title = replace_control_characters(table.title)
    body = format_table([table.header, *rows], align_right=False)
    notes = _join_lines(table.get_notes_with_legend("[best] and (second best)."))
    return f"{title}\n{body}\n{notes}"


def _format_terminal_cell(cell: Cell) -> str:
    return _TERMINAL_HIGHLIGHTS[cell.highlight].format(cell.text) + cell.suffix


def _join_lines(lines: Iterable[str]) -> str:
    return "\n".join(replace_control_characters(line) for line in lines if line)


def render_markdown(sections: Sequence[Section]) -> str:
    blocks = [MARKDOWN_PREFIX]
    for section in sections:
        if not section.tables:
            continue
        blocks.append(f"## {_escape_markdown(section.title)}")
        blocks += [_escape_markdown(note) for note in section.notes]
        for table in section.tables:
            notes = table.get_notes_with_legend("Bold is best and italic second best.")
            blocks.append(f"### {_escape_markdown(table.title)}")
            blocks.append(_render_markdown_table(table))
            blocks.append(_escape_markdown(" ".join(notes)))
    return "\n\n".join(block.strip() for block in blocks if block.strip()) + "\n"


def _render_markdown_table(table: Table) -> str:
    rows = [
        [_escape_markdown(name) for name in table.header],
        ["---"] * len(table.header),
        *([_format_markdown_cell(cell) for cell in row] for row in table.rows),
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _format_markdown_cell(cell: Cell) -> str:
    text = _MARKDOWN_HIGHLIGHTS[cell.highlight].format(_escape_markdown(cell.text))
    return text + _escape_markdown(cell.suffix)


def _escape_markdown(text: str) -> str:
    return _MARKDOWN_SPECIAL_CHARACTER.sub(r"\\\g<0>", replace_control_characters(text))


def render_csv(sections: Sequence[Section]) -> str:
    """Render one CSV record for each cell, except for the row labels."""
    records = [
        {
            "section": section.title,
            "table": table.title,
            "row": row[0].text,
            "column": column_name,
            "text": cell.text + cell.suffix,
            "mark": cell.highlight,
            "value": cell.value,
            "margin": cell.margin,
            "p": cell.p_value,
            "published": cell.published_value,
        }
        for section in sections
        for table in section.tables
        for row in table.rows
        for column_name, cell in zip(table.header[1:], row[1:], strict=True)
    ]
    escaped_records, escaped_count = escape_formulas(pa.Table.from_pylist(records, _CSV_SCHEMA))
    log_escaped_count(escaped_count)
    sink = pa.BufferOutputStream()
    # Arrow would quote the column names.
    pa_csv.write_csv(escaped_records, sink, pa_csv.WriteOptions(include_header=False))
    return f"{CSV_PREFIX}\n{sink.getvalue().to_pybytes().decode()}"
