"""Run folders written by hand, whose statistics are known."""

import json
from pathlib import Path

import numpy as np

TIME_SPENT = {
    "actor.acting": 60,
    "actor.inserting": 5,
    "actor.waiting": 35,
    "learner.learning": 45,
    "learner.waiting": 5,
}


def made_up(
    path, algorithm="ppo", seed=0, games=(), evaluation=None, env="Toy-v0", state="finished", **more
):
    """`games` are rows of step, seconds, score and length. `more` are further settings."""
    path, games = Path(path), np.reshape(games, (-1, 4))
    path.mkdir(parents=True)
    steps, seconds = games[-1, :2] if len(games) else (0, 0)
    named = {"algorithm": algorithm, "env": env}
    (path / "config.yaml").write_text(json.dumps(named | {"seed": seed} | more))
    totals = {"state": state, "steps": int(steps), "updates": 1, "seconds": float(seconds)}
    rates = {"steps_per_second": float(steps / (seconds or 1)), "time_spent": TIME_SPENT}
    (path / "summary.json").write_text(json.dumps({"format_version": 1} | named | totals | rates))
    header = "step,seconds,score,length"
    np.savetxt(path / "episodes.csv", games, "%d,%.3f,%.1f,%d", header=header, comments="")
    if evaluation is not None:
        played = {"steps": int(steps), "scores": [*evaluation], "lengths": [1] * len(evaluation)}
        (path / "evaluation.json").write_text(json.dumps(played))
    return path


def ramp(count=100, slope=1):
    """Game n ends at step 100 n and second 2 n, with a score of `slope` n and a length of 3 n."""
    return np.outer(np.arange(1, count + 1), (100, 2, slope, 3))
