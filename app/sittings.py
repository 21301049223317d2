"""The settings of a run's next sitting, from its last and from what the user asks now."""

import math
from typing import Any, NamedTuple

from pacecar import algorithms, sizing
from pacecar.cluster.site import Site
from pacecar.config import validate
from pacecar.core.checkpoints import Manifest
from pacecar.core.errors import InputError
from pacecar.core.run_folder import Run

Values = dict[str, Any]

_OF_ONE_SITTING = ("metrics_port", "metrics_host", "wait_for_machines")
_RESIZING = ("learners", "serial")
CHANGEABLE = (
    *("steps", "time", "envs", "elastic", "max_actors", "device", "precision", "serial", "tls"),
    *("silence_timeout", "stall_timeout", "checkpoint_every", "keep_checkpoints"),
    *("eval_every", "eval_games", *_OF_ONE_SITTING, *sizing.SIZED),
)


class Ends(NamedTuple):
    steps: int | None
    time: float | None
    """The run's, in all."""
    time_limit: float | None
    """The run's training seconds at which this sitting ends."""


class Sitting:
    def __init__(self, manifest: Manifest, summary: Values, given: Values) -> None:
        if fixed := [key for key in given if key not in CHANGEABLE]:
            raise InputError(
                f"{fixed[0]} cannot change on resume; only {', '.join(CHANGEABLE)} can"
            )
        self._manifest, self._saved, self._summary = manifest, _saved(manifest), summary
        self.schema = algorithms.find(self._saved["algorithm"]).settings_type
        self._asked = validate(self.schema, self._saved | given)
        self._given = self._asked.model_dump(mode="json", include=set(given))

    def ends(self) -> Ends:
        """They are totals, and one that has been reached is lifted."""
        asked, saved = self._asked, self._saved
        done, trained = self._summary["steps"], self._summary["training_seconds"]
        steps = asked.steps if asked.steps and asked.steps > done else None
        if self._given.get("steps") and not steps:
            raise InputError(f"the run already has {done:,} steps; --steps is the new total")
        limit = trained + asked.time if asked.time and "time" in self._given else None
        if steps:
            return Ends(steps, None, limit)
        # A short sitting does not bring the run's end forward.
        if (horizon := max(0 if saved["steps"] else saved["time"], limit or 0)) > trained:
            return Ends(None, horizon, limit)
        if not (unsaved := unsaved_steps(self._manifest, self._summary)):
            raise InputError("the run has finished; give --steps or --time to extend it")
        return Ends(done + unsaved, None, None)

    def values(self, site: Site) -> Values:
        """All but its ends. A batch keeps its size elsewhere, unless it was elastic anyway."""
        asked, saved, given = self._asked, self._saved, self._given
        dropped, hardware = {*_OF_ONE_SITTING}, self._summary["hardware"]
        changed = any(given.get(key, saved[key]) != saved[key] for key in _RESIZING)
        if not sizing.suits(hardware, site):
            dropped |= {*sizing.SIZED}
        elif changed or site.on_gpu(asked) != (hardware.get("device") == "cuda"):
            dropped |= {*sizing.SIZED} - {"replay_memory"}
        values = {key: value for key, value in saved.items() if key not in dropped} | given
        if "actors" in given:
            values["elastic"] = given.get("elastic", False)
        if "envs" in given:
            return values

        learners = asked.learners if "learners" in values else 1
        if saved["elastic"]:
            draft = {key: value for key, value in values.items() if key not in ("actors", "envs")}
            sized = sizing.fill(validate(self.schema, draft), self._manifest.spaces.pixels, site)
            values["actors"] = given.get("actors", sized["actors"])
            values["envs"] = values["actors"] * saved["envs"] // saved["actors"]
        unit = learners * values.get("actors", 1)
        return values | {"envs": math.ceil(values["envs"] / unit) * unit}


def unsaved_steps(manifest: Manifest, summary: Values) -> int:
    """Those that a crash took with it."""
    return summary["steps"] - manifest.steps if summary["state"] in ("running", "failed") else 0


def repeated(run: Run, manifest: Manifest, chosen: Values) -> Values | None:
    """What to resume with when `train` is given the same `chosen` again; None if it is done."""
    if (algorithm := manifest.settings["algorithm"]) != chosen["algorithm"]:
        raise InputError(f"{run.path} holds a run of {algorithm}; choose another --out")
    saved, summary, schema = _saved(manifest), run.summary, algorithms.find(algorithm).settings_type
    asked = validate(schema, saved | chosen).model_dump(mode="json")
    if changed := [key for key in chosen if key not in CHANGEABLE and asked[key] != saved[key]]:
        key = changed[0]
        raise InputError(f"{run.path} holds a run with {key} {saved[key]!r}; choose another --out")

    given = {key: asked[key] for key in chosen if key in CHANGEABLE and key != "time"}
    time_left = (asked["time"] or math.inf) - summary["training_seconds"]
    if summary["steps"] < (asked["steps"] or math.inf) and time_left > 0:
        return given | ({"time": time_left} if asked["time"] else {})
    unsaved = unsaved_steps(manifest, summary)
    return given | {"steps": summary["steps"] + unsaved} if unsaved else None


def _saved(manifest: Manifest) -> Values:
    """With defaults for any settings that are newer than the run."""
    schema = algorithms.find(manifest.settings["algorithm"]).settings_type
    return validate(schema, manifest.settings).model_dump(mode="json")
