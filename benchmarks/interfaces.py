"""Every command and the Python API, on small and large inputs that nothing was tuned to."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import PACECAR, record, summary

TRAININGS = {
    "CartPole": "ppo --env CartPole-v1",
    "HalfCheetah, PPO": "ppo --env HalfCheetah-v5",
    "HalfCheetah, DPG": "dpg --env HalfCheetah-v5",
    "paper, PPO": "ppo --preset paper",
    "paper, A3C": "a3c --preset paper",
    "paper, ACER": "acer --preset paper --set replay_start=320",
    "1 environment an actor": "ppo --set envs=2",
    "8 environments an actor": "ppo",
    "64 environments an actor": "ppo --set envs=128",
    "a table of 1M steps": "dpg --set replay_size=1M",
}
COMMANDS = (
    "status {run}",
    "eval {run} --games 2",
    "report {run} --out {run}.html",
    "watch {run} --steps 200 --out {run}.mp4",
    "export {run} --format onnx --out {run}.onnx",
    "export {run} --format rllib --out {run}.rllib",
    "resume {run} --time 1s",
)
OPENED = ("CartPole", "paper, PPO")  # the smallest network and the largest


def timed(command, **paths):
    words, began = [word.format(**paths) for word in command.split()], time.perf_counter()
    subprocess.run([*PACECAR, *words], check=True, stdout=sys.stderr)
    return round(time.perf_counter() - began, 1)


def through_python(run):
    import pacecar

    began, agent = time.perf_counter(), pacecar.load(run)
    result = {"load_seconds": round(time.perf_counter() - began, 2)}
    with agent.make_env() as env:
        observation, _ = env.reset(seed=0)
    began = time.perf_counter()
    for _ in range(500):
        agent.act(observation)
    return result | {"act_microseconds": round((time.perf_counter() - began) / 500 * 1e6)}


def measure(name, run):
    timed(f"train {TRAININGS[name]} --time 8s --out {{run}}", run=run)
    totals = summary(run)
    result = {key: round(totals[key], 1) for key in ("first_update_seconds", "steps_per_second")}
    result["limited_by"] = totals["limited_by"]
    if name in OPENED:
        result |= {command: timed(command, run=run) for command in COMMANDS} | through_python(run)
    print(name, result, flush=True)
    return result


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as runs:
        results = {name: measure(name, Path(runs, str(i))) for i, name in enumerate(TRAININGS)}
    record("interfaces", results)
