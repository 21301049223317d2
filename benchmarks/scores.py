"""Train with defaults through the whole pipeline, evaluate, and compare with a target."""

import argparse
import sys
from typing import NamedTuple

from common import evaluated, judge, summary, trained


class Task(NamedTuple):
    options: str
    seeds: tuple[int, ...]
    games: int
    target: float


CONTROL_SEEDS = (101, 102, 103)
TASKS = {
    "enduro-ppo": Task("ppo --time 10m", (101, 102), 30, 200),
    "enduro-a3c": Task("a3c --time 15m", (101,), 30, 167.7),
    "enduro-acer": Task("acer --time 15m", (101,), 30, 150),
    "enduro-dpg": Task("dpg --time 15m", (101,), 30, 150),
    "cartpole-ppo": Task("ppo --env CartPole-v1 --steps 100k", CONTROL_SEEDS, 100, 475),
    "cartpole-a3c": Task("a3c --env CartPole-v1 --steps 150k", CONTROL_SEEDS, 100, 475),
    "cartpole-acer": Task("acer --env CartPole-v1 --steps 100k", CONTROL_SEEDS, 100, 475),
    "pendulum-dpg": Task("dpg --env Pendulum-v1 --steps 29952", CONTROL_SEEDS, 100, -200),
    "mountaincar-dpg": Task(
        "dpg --env MountainCarContinuous-v0 --steps 50k", CONTROL_SEEDS, 100, 90
    ),
}
TIMINGS = ("seconds", "steps_per_second", "first_update_seconds", "limited_by")


def measure(name):
    task, runs = TASKS[name], []
    kept = ("steps", "mean_lag", *(TIMINGS if "--time" in task.options else ()))
    for seed in task.seeds:
        with trained(*task.options.split(), "--seed", seed) as folder:
            totals, evaluation = summary(folder), evaluated(folder, task.games)
        del evaluation["lengths"]
        evaluation["scores"] = [round(score, 1) for score in evaluation["scores"]]
        runs.append({"seed": seed} | {key: totals[key] for key in kept} | evaluation)
        print(f"{name}, seed {seed}: {evaluation['mean']:.1f} (target {task.target})", flush=True)
    result = {"options": task.options, "target": task.target, "runs": runs}
    result |= {key: totals[key] for key in ("hardware", "versions")}
    return judge(name, result, all(run["mean"] > task.target for run in runs))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+", choices=TASKS)
    met = [measure(name) for name in parser.parse_args().tasks]
    sys.exit(not all(met))
