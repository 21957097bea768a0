"""The format-independent structure of a report. Any text may come from a user, so renderers escape it all."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

# Starts every report except CSV. Existing reports are recognized by it, so it must not change.
SIGNATURE = "A Footfall report"

Highlight = Literal["", "best", "second"]
ChartKind = Literal["bars", "lines", "grid"]


@dataclass(frozen=True)
class Cell:
    text: str
    note: str = ""  # follows the text, less prominently
    highlight: Highlight = ""
    # The unrounded numbers, for CSV:
    value: float | None = None
    margin: float | None = None
    p_value: float | None = None
    published_value: float | None = None

    @property
    def suffix(self) -> str:
        """The text that follows `text`: the note and the published value."""
        suffix = f" {self.note}" if self.note else ""
        if self.published_value is not None:
            suffix += f" (paper {self.published_value:.4f})"
        return suffix


Row = Sequence[Cell]  # the first cell is the row's label


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    row_groups: Sequence[Sequence[Row]]
    notes: Sequence[str] = ()
    is_text: bool = False  # its cells may wrap in HTML
    is_detail: bool = False  # collapsed in HTML, and omitted on a terminal

    @property
    def rows(self) -> list[Row]:
        return [row for group in self.row_groups for row in group]

    @property
    def has_highlights(self) -> bool:
        return any(cell.highlight for row in self.rows for cell in row)

    def get_notes_with_legend(self, legend: str) -> list[str]:
        """Return the notes, preceded by `legend` if any cell is highlighted."""
        return [legend, *self.notes] if self.has_highlights else list(self.notes)


@dataclass(frozen=True)
class Chart:
    kind: ChartKind
    title: str
    x_label: str
    y_label: str
    x_tick_labels: Sequence[str] | None  # None for 1, 2, 3, ...
    series: Mapping[str, Sequence[float | None]]  # in a grid, each series is a row
    margins: Mapping[str, Sequence[float | None]] = field(default_factory=dict)  # error bars, by series


@dataclass(frozen=True)
class Section:
    title: str
    notes: Sequence[str] = ()
    tables: Sequence[Table] = ()
    charts: Sequence[Chart] = ()


def create_table(
    title: str, rows: Sequence[Sequence[object]], *, is_text: bool = False, is_detail: bool = False
) -> Table:
    """Create a table from numbers and strings. The first row is the header."""
    header, *body = ([create_cell(value) for value in row] for row in rows)
    return Table(title, [cell.text for cell in header], [body], is_text=is_text, is_detail=is_detail)


def create_cell(value: object) -> Cell:
    if isinstance(value, int):
        return Cell(f"{value:,}", value=value)
    if isinstance(value, float):
        return Cell(f"{value:.4f}", value=value)
    return Cell("" if value is None else str(value))
