"""Progress, live in a terminal and as plain lines elsewhere. It goes to standard error."""

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress as rich
from rich.console import Console

from pacecar.cluster.pace import Progress
from pacecar.cluster.site import Site
from pacecar.core.errors import tell
from pacecar.core.run_folder import Run
from pacecar.core.settings import Settings
from pacecar.core.units import format_duration

_LINE_SECONDS = 10


@contextmanager
def display(
    run: Run, settings: Settings, site: Site, quiet: bool
) -> Iterator[Callable[[Progress], None]]:
    if quiet:
        yield lambda progress: None
        return
    where = "one process" if settings.serial else "a local Ray"
    if site.clustered:
        where = f"a Ray cluster of {len(site.machines)}"
    actors = f"{settings.actors} actors, {settings.envs} environments"
    if settings.elastic and site.spreads:
        actors = "an actor for each free core"
    learners = f", {settings.learners} learners" * (settings.learners > 1)
    title = (
        f"{settings.algorithm} on {settings.env}: {actors}{learners} and {settings.shards} shards "
        f"in {where}, seed {settings.seed}\n"
        f"writing {run.path}"
    )
    with _live(title) if sys.stderr.isatty() else _lines(title) as show:
        yield show


def describe(progress: Progress) -> str:
    parts = [f"{progress.steps:,} steps"]
    if progress.steps_per_second:
        parts.append(f"{progress.steps_per_second:,.0f}/s")
    parts.append("no game yet" if progress.score is None else f"score {progress.score:,.1f}")
    if progress.seconds_left is not None:
        parts.append(f"{format_duration(progress.seconds_left)} left")
    if progress.limited_by:
        parts.append(f"limited by {progress.limited_by}")
    return " | ".join(parts)


@contextmanager
def _live(title: str) -> Iterator[Callable[[Progress], None]]:
    console = Console(stderr=True, highlight=False, markup=False, emoji=False)
    text = rich.TextColumn("{task.description}", markup=False)
    bar = rich.Progress(text, rich.BarColumn(20), console=console, auto_refresh=False)
    task = bar.add_task("starting", total=1)

    def show(progress: Progress) -> None:
        if not bar.live.is_started:
            console.print(title, soft_wrap=True)
            bar.start()
        status = describe(progress) if progress.steps else "starting"
        bar.update(task, description=status, completed=progress.fraction, refresh=True)

    try:
        yield show
    finally:
        if bar.live.is_started:
            bar.stop()


@contextmanager
def _lines(title: str) -> Iterator[Callable[[Progress], None]]:
    latest: Progress | None = None
    printed = -math.inf

    def show(progress: Progress) -> None:
        nonlocal latest, printed
        if latest is None:
            tell(title)
        latest = progress
        if progress.steps_per_second and time.monotonic() - printed >= _LINE_SECONDS:
            tell(describe(progress))
            printed = time.monotonic()

    try:
        yield show
    finally:
        if latest:
            tell(describe(latest))
