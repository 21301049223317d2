"""Writing a run's news into its folder, in an order that any crash leaves consistent."""

from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from pacecar.core import logs, run_folder
from pacecar.core.checkpoints import Checkpoint
from pacecar.core.run_folder import Run
from pacecar.core.settings import Settings
from pacecar.core.tensorboard import EventFile

_EVALUATION_COLUMNS = ("step", "seconds", "games", "mean", "std", "min", "max")

Rows = list[dict[str, Any]]


@dataclass
class Page:
    """What has happened since the last one."""

    summary: dict[str, Any] = field(default_factory=dict)
    checkpoint: Checkpoint | None = None
    episodes: Rows = field(default_factory=list)
    evaluations: Rows = field(default_factory=list)
    events: Rows = field(default_factory=list)
    metrics: dict[str, float] = field(default_factory=dict)


class Scribe:
    def __init__(self, run: Run, settings: Settings) -> None:
        self._run, self._keep = run, settings.keep_checkpoints
        self._board = EventFile(run.path / run_folder.TENSORBOARD)

    def write(self, page: Page) -> None:
        run, summary = self._run, page.summary
        run.write_summary(summary)  # first, so that a resumed run starts beyond all that follows
        if page.checkpoint:
            run.checkpoints.save(page.checkpoint, self._keep)
        logs.append_rows(run.path / run_folder.EPISODES, run_folder.EPISODE_COLUMNS, page.episodes)
        if page.evaluations:
            logs.append_rows(
                run.path / run_folder.EVALUATIONS, _EVALUATION_COLUMNS, page.evaluations
            )
        if page.events:
            logs.append_json(run.path / run_folder.EVENTS, page.events)
        if page.metrics:
            when = {"step": summary["steps"], **{k: summary[k] for k in ("seconds", "updates")}}
            logs.append_json(run.path / run_folder.METRICS, [when | page.metrics])
        self._chart(page)

    def close(self) -> None:
        self._board.close()

    def _chart(self, page: Page) -> None:
        for row in page.evaluations:
            self._board.add(row["step"], {"evaluation/score": row["mean"]})
        scalars = {f"training/{name}": value for name, value in page.metrics.items()}
        if page.metrics:
            scalars["speed/steps_per_second"] = page.summary["steps_per_second"]
        for name in ("score", "length") if page.episodes else ():
            scalars[f"games/{name}"] = fmean(game[name] for game in page.episodes)
        self._board.add(page.summary["steps"], scalars)
