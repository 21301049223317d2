"""One page about any runs, which needs no other file and no network."""

import base64
import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources
from importlib.metadata import version
from pathlib import Path

import jinja2

import pacecar
from pacecar.core.errors import InputError
from pacecar.core.files import replace_file
from pacecar.study import figures, findings, records
from pacecar.study.groups import Group, by_task
from pacecar.study.outputs import PathLike, destination
from pacecar.study.records import Played, Record
from pacecar.study.tables import Table

_SIGNATURE = b'<meta name="generator" content="pacecar'
_INDEX = ".written-by-pacecar"
"""Beside the figures and tables, it lists those that the next report may replace."""


@dataclass(frozen=True)
class Section:
    """All about one task."""

    task: str
    groups: list[Group]
    tables: dict[str, Table]
    figures: dict[str, bytes]


def report(
    *runs: PathLike,
    out: PathLike = "report.html",
    targets: Sequence[float] = (),
    games: int | None = None,
    trust: bool = False,
) -> Path:
    """Write the page, and beside it a folder with its figures and tables. Returns the page.

    `targets` are the scores whose times to give. Runs with no evaluation first play `games` games,
    if that is given; nothing else runs a folder's policy or code, and nothing writes to it.
    """
    page = require_replaceable(out)
    require_targets(targets)
    found = records.read_all(runs)
    if games is not None:
        found = [each if each.evaluation else _evaluated(each, games, trust) for each in found]
    sections = [_section(task, groups, targets) for task, groups in by_task(found).items()]

    files: dict[str, bytes] = {}
    for number, section in enumerate(sections, 1):
        prefix = f"task{number}-" if len(sections) > 1 else ""
        files |= {f"{prefix}{name}.png": png for name, png in section.figures.items()}
        files |= {f"{prefix}{name}.csv": table.csv() for name, table in section.tables.items()}
    _write_files(_files_of(page), files)
    replace_file(page, _render(sections, _files_of(page).name).encode(errors="replace"))
    return page


def require_replaceable(out: PathLike) -> Path:
    """A report replaces an earlier report, and nothing else."""
    page = destination(out, (".html", ".htm"))
    folder = _files_of(page)
    for path, ours in (
        (page, page.is_file() and _SIGNATURE in page.read_bytes()[:500]),
        (folder, (folder / _INDEX).is_file()),
    ):
        if path.exists() and not ours:
            raise InputError(f"{path} exists and is not from a report; choose another --out")
    return page


def require_targets(targets: Sequence[float]) -> None:
    if not all(map(math.isfinite, targets)):
        raise InputError("a target must be a finite score")


def _files_of(page: Path) -> Path:
    return page.with_name(f"{page.stem}-files")


def _evaluated(record: Record, games: int, trust: bool) -> Record:
    if not any(record.run.path.glob("checkpoints/[0-9]*")):  # a live run that has yet to save
        return record
    result = pacecar.load(record.run, trust=trust).evaluate(games)
    played = Played(steps=record.summary.steps, scores=result.scores, lengths=result.lengths)
    return dataclasses.replace(record, evaluation=played)


def _section(task: str, groups: list[Group], targets: Sequence[float]) -> Section:
    scores = findings.scores(groups)
    tables = {
        "scores": scores,
        "gaps": findings.gaps(scores),
        "pairs": findings.pairs(groups),
        "paper": findings.beside_the_paper(groups),
        "time-to-score": findings.reach(groups, targets or findings.round_targets(groups)),
        "correlations": findings.correlations(groups),
        "time-spent": findings.time_spent(groups),
        "runs": findings.runs(groups),
    }
    drawn = {
        "score-by-steps": figures.learning_curves(groups, "step"),
        "score-by-time": figures.learning_curves(groups, "seconds"),
    }
    for index, group in enumerate(groups):
        drawn[f"score-and-length-{index + 1}"] = figures.score_and_length(group, index)
    if scores.rows:
        drawn["scores"] = figures.scores(groups, scores)
    if tables["time-spent"].rows:
        drawn["time-spent"] = figures.time_spent(tables["time-spent"])
    return Section(task, groups, {name: t for name, t in tables.items() if t.rows}, drawn)


def _render(sections: list[Section], folder: str) -> str:
    jinja = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    jinja.filters["base64"] = lambda data: base64.b64encode(data).decode()
    template = jinja.from_string(
        (resources.files("pacecar.study") / "page.html").read_text("utf-8")
    )
    return template.render(
        sections=sections, folder=folder, version=version("pacecar"), points=figures.POINTS
    )


def _write_files(folder: Path, files: dict[str, bytes]) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from error
    earlier = (folder / _INDEX).read_text().split() if (folder / _INDEX).exists() else []
    for stale in [path for path in folder.iterdir() if path.name in {*earlier} - {*files}]:
        stale.unlink()
    replace_file(folder / _INDEX, "\n".join([*files, ""]).encode())
    for name, contents in files.items():
        replace_file(folder / name, contents)
