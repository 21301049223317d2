"""From what the user asked to compare to each algorithm's settings, or to one clear error."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pacecar import algorithms, sizing
from pacecar import config as configuration
from pacecar.actors import catalog
from pacecar.cluster.site import Site
from pacecar.core.errors import InputError, unknown
from pacecar.core.settings import Settings
from pacecar.study import lanes
from pacecar.study.groups import INCIDENTAL
from pacecar.study.outputs import PathLike


@dataclass(frozen=True)
class Plan:
    preset: str | None
    settings: dict[str, dict[str, Any]]
    """For each algorithm, those of the user's that it has."""
    draft: Settings
    """The first algorithm's, not yet sized. Its environment, budget and seed are those of all."""

    def resolve(self, site: Site) -> list[Settings]:
        return [
            configuration.resolve(name, self.preset, None, own, site)[0]
            for name, own in self.settings.items()
        ]

    def fits(self, lane: Site, whole: Site) -> bool:
        """Whether each of the runs can do with this part of the cluster."""
        if self.draft.metrics_port or self.draft.wait_for_machines:
            return False
        try:
            return all(
                lane.on_gpu(each) == whole.on_gpu(each) and lanes.holds(lane, each)
                for each in self.resolve(lane)
            )
        except InputError:
            return False


def make_plan(
    names: Sequence[str], preset: str | None, config: PathLike | None, given: dict[str, Any]
) -> tuple[Plan, dict[str, Any]]:
    """Also returns the terms: what must be the same whenever the comparison is taken up again."""
    named = list(dict.fromkeys(name if ":" in name else name.strip().lower() for name in names))
    kinds = {name: algorithms.find(name) for name in named or algorithms.BUILT_IN}
    if preset is not None and not named:
        if preset not in (presets := {each for kind in kinds.values() for each in kind.presets}):
            raise unknown("preset", preset, sorted(presets))
        kinds = {name: kind for name, kind in kinds.items() if preset in kind.presets}

    from_file = configuration.read_config(Path(config)) if config is not None else {}
    origins = {key: str(config) for key in from_file if key not in given}
    chosen = configuration.merge(from_file, given)
    known = {key for kind in kinds.values() for key in kind.settings_type.model_fields}
    if strange := [key for key in chosen if key not in known]:
        origin = f"{origins[strange[0]]}: " if strange[0] in origins else ""
        raise InputError(f"{origin}{unknown('setting', strange[0], sorted(known))}")

    settings, drafts, terms = {}, [], dict[str, Any]()
    for name, kind in kinds.items():
        own = {key: each for key, each in chosen.items() if key in kind.settings_type.model_fields}
        values, _ = configuration.gather(name, preset, None, own)
        draft = configuration.validate(kind.settings_type, values, origins)
        if named or _suits(draft):
            settings[name] = {key: each for key, each in own.items() if key != "algorithm"}
            drafts.append(draft)
        terms |= draft.model_dump(mode="json", include={*own, "env", "steps", "time"})
    if len({(each.env, json.dumps(each.env_kwargs), each.steps, each.time) for each in drafts}) > 1:
        raise InputError("these algorithms differ in environment or budget; give --env and --steps")
    free = {*INCIDENTAL, *sizing.SIZED, "algorithm"} - {"actors", "learners"}
    terms = {key: terms[key] for key in sorted(terms) if key not in free} | {"preset": preset}
    return Plan(preset, settings, drafts[0]), terms


def _suits(draft: Settings) -> bool:
    """Whether the algorithm can take the environment's actions."""
    atari = catalog.is_atari(catalog.find_spec(draft.env, draft.env_kwargs))
    spaces = catalog.find_spaces(draft.model_copy(update={"joystick": draft.joystick and atari}))
    return spaces.action_kind in algorithms.find(draft.algorithm).action_kinds
