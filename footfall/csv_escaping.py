"""Escaping text in CSV files against formula injection."""

import logging

import pyarrow as pa
import pyarrow.compute as pc

logger = logging.getLogger(__name__)

# A spreadsheet that splits lines on another delimiter than the comma also starts a cell inside a value.
_CELL_START = r"(^|[;\t\r\n])"
_PADDING = r'[\s\p{Z}"]*'
# Excel's East Asian editions also accept the full-width forms.
_EQUALS = r"=\x{FF1D}"
_SIGNS = r"+\-@\x{FF0B}\x{FF0D}\x{FF20}"
# A function call, a DDE call (`program|topic`), or a reference to another sheet or file.
_CALL_OR_LINK = r".*(?:\pL.*[(\x{FF08}]|[|!\[]|'#)"
_CELL_REFERENCE = r"\b(?:[a-z]{1,3}\$?\d+|r\d*c\d*|[a-z]{1,3}:\$?[a-z]{1,3}|\d+:\$?\d+)\b"
# Any other identifier is an undefined name, so the expression evaluates to an error and reveals no cell.
_TERMS = rf'(?:\W|{_CELL_REFERENCE}|\b(?:\d+(?:e\d+)?|true|false)\b|"[^"]*")*'
_CELL_EXPRESSION = rf"{_TERMS}{_CELL_REFERENCE}{_TERMS}(?:$|[;\t\r\n])"
_FORMULA = rf"(?is){_CELL_START}{_PADDING}(?:[{_EQUALS}]|[{_SIGNS}](?:{_CALL_OR_LINK}|{_CELL_EXPRESSION}))"
_FORMULA_PREFIX = rf"{_CELL_START}({_PADDING}[{_EQUALS}{_SIGNS}])"


def escape_formulas(table: pa.Table) -> tuple[pa.Table, int]:
    """Prefix an apostrophe to text that could call a function or a program, or reference other data.

    That is any explicit formula (`=...`), and text such as `@SUM(1)`, `-cmd|x` or `+A1`. Text that only
    starts with a sign, such as the id `-kQ3x_aB`, is unchanged, so that it still joins to the log.

    Returns:
        The table, and the number of escaped values in its string columns.
    """
    escaped_count = 0
    for index, field in enumerate(table.schema):
        if not pa.types.is_string(field.type):
            continue
        values = table.column(index)
        is_formula = pc.match_substring_regex(values, _FORMULA)
        if formula_count := pc.sum(is_formula).as_py():
            escaped = pc.replace_substring_regex(values, _FORMULA_PREFIX, r"\1'\2")
            table = table.set_column(index, field, pc.if_else(is_formula, escaped, values))
            escaped_count += formula_count
    return table, escaped_count


def log_escaped_count(escaped_count: int, hint: str = "") -> None:
    """Warn how many values `escape_formulas` changed, followed by `hint`, unless there are none."""
    if escaped_count:
        message = (
            f"Escaped {escaped_count:,} CSV values with an apostrophe: a spreadsheet would evaluate them."
        )
        logger.warning(f"{message} {hint}".rstrip())
