"""Reading a run's logs. A live or killed run's may end in half a line, which does not count."""

import csv
import io
import logging
from pathlib import Path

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


def _whole_lines(path: Path) -> str:
    text = path.read_text("utf-8-sig", errors="replace") if path.exists() else ""
    return text[: text.rfind("\n") + 1]
