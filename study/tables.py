"""Tables of results, for people and as CSV."""

import csv
import io
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

Cell = str | float | None

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def number(value: float) -> str:
    """One decimal, or three significant digits for what is small."""
    return (f"{value:,.1f}" if abs(value) >= 10 else f"{value:.3g}").replace("-", "−")


@dataclass(frozen=True)
class Column:
    """Values that people read as one cell, such as the two ends of an interval."""

    heading: str
    keys: tuple[str, ...]
    show: Callable[..., str]


def column(heading: str, keys: str, show: Callable[..., str] = str) -> Column:
    return Column(heading, tuple(keys.split()), show)


@dataclass(frozen=True)
class Table:
    columns: Sequence[Column]
    rows: Sequence[dict[str, Any]]

    def cells(self) -> list[list[str]]:
        """As people read them. What is not known is a dash."""

        def cell(column: Column, row: dict[str, Any]) -> str:
            values = [row.get(key) for key in column.keys]
            return column.show(*values) if all(map(_known, values)) else "–"

        return [[cell(column, row) for column in self.columns] for row in self.rows]

    def csv(self) -> bytes:
        return to_csv([key for column in self.columns for key in column.keys], self.rows)


def to_csv(keys: Sequence[str], rows: Sequence[dict[str, Any]]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerows([keys, *([_inert(row.get(key)) for key in keys] for row in rows)])
    return text.getvalue().encode(errors="replace")


def _known(value: Cell) -> bool:
    return value is not None and (isinstance(value, str) or math.isfinite(value))


def _inert(value: Cell) -> Cell:
    """A spreadsheet would run text that looks like a formula, unless an apostrophe leads."""
    if isinstance(value, str):
        return f"'{value}" if value.lstrip(" ").startswith(_FORMULA_STARTS) else value
    return value if _known(value) else None
