"""Train with defaults through the whole pipeline, evaluate, and compare with a target.

Some tasks take hours, so each seed is recorded as it ends. A run that is already in runs/benchmarks
is continued, or only evaluated: delete it to train anew.
"""

import argparse
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import mean
from typing import NamedTuple

from common import PACECAR, POLICIES, ROOT, evaluated, judge, recorded, seconds_to, summary


class Task(NamedTuple):
    options: str
    seeds: tuple[int, ...]
    games: int
    target: float
    figure: object = min
    """Which figure of the seeds' mean scores must be above the target."""
    env: str | None = None
    """Where to evaluate, if not where it trained."""
    kept: Path | None = None
    """A policy that these options have trained, to play in place of a new run.

    The seeds then choose the games, so that a long evaluation is recorded in parts.
    """


SEEDS, MORE_SEEDS, CONTROL_SEEDS = (201, 202, 203), (211, 212, 213, 214, 215), (101, 102, 103)
ENDURO = {"ppo": 500, "a3c": 300, "acer": 300, "dpg": 200}
PAPER = {"ppo": 115.7, "a3c": 167.7, "acer": 297.4, "dpg": 0}
STICKY = "env_kwargs.repeat_action_probability"
GRADIENTS = "a3c --steps 500k --actors 2 --set form=gradients"

TASKS = {
    "quick-ppo": Task("ppo --time 10m", (101, 102), 30, 200),
    "quick-a3c": Task("a3c --time 15m", (101,), 30, 167.7),
    "quick-acer": Task("acer --time 15m", (101,), 30, 150),
    "quick-dpg": Task("dpg --time 15m", (101,), 30, 150),
    **{f"enduro-{a}": Task(f"{a} --time 20m", SEEDS, 100, ENDURO[a], mean) for a in ENDURO},
    **{
        f"paper-{a}": Task(
            f"{a} --time 20m", tuple(range(10)), 100, PAPER[a], mean, "Enduro-v4", POLICIES / a
        )
        for a in PAPER
    },
    # Two actors are a two-core machine's default, and give the same batches on any machine.
    **{f"start-{a}": Task(f"{a} --steps 500k --actors 2", MORE_SEEDS, 6, 50) for a in ENDURO},
    "gradients-rounded": Task(GRADIENTS, MORE_SEEDS[:3], 6, 50),
    "gradients-exact": Task(f"{GRADIENTS} --set precision=float32", MORE_SEEDS[:3], 6, 50),
    "long-ppo": Task(f"ppo --steps 10M --set {STICKY}=0", SEEDS[:1], 100, 1297),
    "pong-ppo": Task("ppo --env ALE/Pong-v5 --time 20m", SEEDS[:1], 30, 0),
    "breakout-ppo": Task("ppo --env ALE/Breakout-v5 --time 20m", SEEDS[:1], 30, 20),
    "cartpole-ppo": Task("ppo --env CartPole-v1 --steps 100k", CONTROL_SEEDS, 100, 475),
    "cartpole-a3c": Task("a3c --env CartPole-v1 --steps 150k", CONTROL_SEEDS, 100, 475),
    "cartpole-acer": Task("acer --env CartPole-v1 --steps 100k", CONTROL_SEEDS, 100, 475),
    "pendulum-dpg": Task("dpg --env Pendulum-v1 --steps 29952", CONTROL_SEEDS, 100, -200),
    "mountaincar-dpg": Task(
        "dpg --env MountainCarContinuous-v0 --steps 50k", CONTROL_SEEDS, 100, 90
    ),
}
KEPT = ("steps", "seconds", "steps_per_second", "mean_lag", "score", "hardware", "versions")

_recording = threading.Lock()


def folder_of(task, seed):
    return ROOT / "runs/benchmarks" / re.sub(r"\W+", "-", f"{task.options} {seed}")


def runs_of(name):
    return {run["seed"]: run for run in recorded(name).get("runs", [])}


def train(name, seed):
    task, folder = TASKS[name], folder_of(TASKS[name], seed)
    if folder.exists():
        print(f"{name}, seed {seed}: from the run that is already in {folder}", flush=True)
    options = [*task.options.split(), "--seed", str(seed), "--out", folder, "--or-resume"]
    subprocess.run([*PACECAR, "train", *options], check=True, stdout=sys.stderr)
    return folder


def measure(name, seed, runs):
    """Adds to `runs`, which then replace the task's record."""
    task = TASKS[name]
    folder, games_seed = (task.kept, seed) if task.kept else (train(name, seed), 0)
    totals, evaluation = summary(folder), evaluated(folder, task.games, task.env, games_seed)
    del evaluation["lengths"]
    evaluation["scores"] = [round(score, 1) for score in evaluation["scores"]]
    run = {"seed": seed, "seconds_to_200": seconds_to(folder, 200)} | evaluation
    print(f"{name}, seed {seed}: {run['mean']:.1f} (target {task.target})", flush=True)
    with _recording:
        runs[seed] = run | {key: totals[key] for key in KEPT}
        means = [each["mean"] for each in runs.values()]
        met = task.figure(means) > task.target if len(runs) == len(task.seeds) else None
        result = {"options": task.options, "target": task.target}
        judge(name, result | {"runs": [runs[each] for each in sorted(runs)]}, met)


def pooled(name):
    """A kept policy's parts as one evaluation."""
    scores = [score for run in runs_of(name).values() for score in run["scores"]]
    return f"{name}: {len(scores):,} games, mean {mean(scores):,.1f}, best {max(scores):,.0f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+", choices=TASKS)
    parser.add_argument("--seeds", type=int, help="stop after each task's first few")
    parser.add_argument("--at-once", type=int, default=1, help="for tasks that end by steps")
    parser.add_argument(
        "--go-on", action="store_true", help="keep the recorded seeds, and skip them"
    )
    given = parser.parse_args()
    done = {name: runs_of(name) if given.go_on else {} for name in given.tasks}
    due = [
        (name, seed, runs)
        for name, runs in done.items()
        for seed in TASKS[name].seeds[: given.seeds]
        if seed not in runs
    ]
    with ThreadPoolExecutor(given.at_once) as pool:
        list(pool.map(lambda each: measure(*each), due))
    for name in given.tasks:
        if TASKS[name].kept:
            print(pooled(name))
    return all(recorded(name)["target_met"] for name in given.tasks)


if __name__ == "__main__":
    sys.exit(not main())
