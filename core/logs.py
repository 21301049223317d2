"""A run's logs. A live or killed run's may end in half a line, which does not count."""

import csv
import io
import json
import logging
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TextIO

import numpy as np
from pydantic import BaseModel, ValidationError

from pacecar.core.errors import InputError

log = logging.getLogger(__name__)


class Event(BaseModel):
    step: int
    seconds: float
    event: str
    text: str = ""


def read_columns(path: Path, names: tuple[str, ...]) -> dict[str, np.ndarray]:
    """The named columns of a CSV file of numbers. A missing file has no rows."""
    try:
        header, _, rows = _whole_lines(path).strip().partition("\n")
        if not rows:
            return {name: np.empty(0) for name in names}
        present = next(csv.reader([header]))
        if missing := [name for name in names if name not in present]:
            raise ValueError(f"it has no column {missing[0]!r}")
        columns = [present.index(name) for name in names]
        table = np.loadtxt(
            io.StringIO(rows), delimiter=",", quotechar='"', usecols=columns, ndmin=2
        )
    except (ValueError, csv.Error) as error:
        raise InputError(f"cannot read {path}: {error}") from error
    return dict(zip(names, table.T, strict=True))


def read_events(path: Path) -> list[Event]:
    """No result rests on an event, so a damaged one is passed over."""
    events = []
    for number, line in enumerate(_whole_lines(path).split("\n"), 1):
        try:
            if line.strip():
                events.append(Event.model_validate_json(line))
        except ValidationError:
            log.warning("%s, line %d, is damaged and was passed over", path, number)
    return events


def append_rows(path: Path, names: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    """Each value goes under its name, wherever a spreadsheet has moved that column."""
    with path.open("a", newline="") as file, _reading(path) as written:
        header = next(filter(None, csv.reader(written)), [])
        columns = header if set(names) <= set(header) else names
        writer = csv.DictWriter(file, columns, lineterminator="\n")
        if not header:
            writer.writeheader()
        writer.writerows(rows)


def append_json(path: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    with path.open("a") as file:
        file.writelines(f"{json.dumps(row)}\n" for row in rows)


def cut_half_line(path: Path) -> None:
    with path.open("r+b") as file:
        written = file.read()
        file.truncate(max(written.rfind(b"\n"), written.rfind(b"\r")) + 1)


def _whole_lines(path: Path) -> str:
    if not path.exists():
        return ""
    with _reading(path) as file:
        text = file.read()
    return text[: text.rfind("\n") + 1]


def _reading(path: Path) -> TextIO:
    return path.open(encoding="utf-8-sig", errors="replace")
