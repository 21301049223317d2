"""Evaluation beside the actors' best rate (target 80%), and a large report (target 10 s).

The actors run alone, one on each core, with no learner and no shard to feed. An evaluation's time
includes starting its helpers and loading each game; the actors' includes neither.
"""

import argparse
import json
import multiprocessing
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from common import PACECAR, judge, summary, trained

EVALUATIONS = {  # the environment, its games for each core, and its actors' environments to try
    "enduro": ("ALE/Enduro-v5", 20, (8, 32)),
    "enduro-v4": ("Enduro-v4", 15, (8, 32)),
    "cartpole": ("CartPole-v1", 2500, (8, 64, 256)),
}
GAME_LENGTHS = {"enduro": 5000, "cartpole": 20}  # of made-up runs: CartPole's is random play's
ACTING_SECONDS = 4


def act(folder, envs, barrier):
    """One actor's steps a second, while the others act too."""
    import torch

    import pacecar
    from pacecar import algorithms
    from pacecar.actors.actor import Actor
    from pacecar.core.hardware import keep_freed_memory
    from pacecar.learners import devices

    torch.set_num_threads(1)
    keep_freed_memory()
    agent = pacecar.load(folder)
    settings = agent.settings.model_copy(update={"actors": 1, "envs": envs})
    algorithm = algorithms.build(settings, agent.spaces)
    algorithm.policy.load_state_dict(agent.policy.state_dict())
    devices.tune(algorithm, settings, devices.CPU, training=False)
    actor = Actor(algorithm, rank=0)
    actor.play(lambda: 0)
    barrier.wait()
    began, steps = time.perf_counter(), 0
    while time.perf_counter() - began < ACTING_SECONDS:
        steps += actor.play(lambda: 0).steps
    return steps / (time.perf_counter() - began)


def evaluation(name):
    import pacecar
    from pacecar.core.hardware import keep_freed_memory, usable_cores

    (env, games, sizes), cores = EVALUATIONS[name], usable_cores()
    budget = "50k" if name == "cartpole" else "1"
    options = "--serial", "--seed", 0, "--steps", budget, "--actors", 1
    spawn = multiprocessing.get_context("spawn")
    with trained("ppo", "--env", env, *options) as folder:
        with spawn.Manager() as manager, spawn.Pool(cores) as pool:
            barrier = manager.Barrier(cores)
            actors = {n: sum(pool.starmap(act, [(folder, n, barrier)] * cores, 1)) for n in sizes}
        keep_freed_memory()  # as the command does
        agent, began = pacecar.load(folder), time.perf_counter()
        steps = sum(agent.evaluate(games * cores).lengths)
        rate = steps / (time.perf_counter() - began)
        result = {
            "games": games * cores,
            "steps": steps,
            "steps_per_second": round(rate),
            "actors_by_envs": {envs: round(each) for envs, each in actors.items()},
            "ratio": round(rate / max(actors.values()), 2),
            "hardware": summary(folder)["hardware"],
        }
    print(result)
    return judge(f"evaluation-{name}", result, result["ratio"] >= 0.8)


def make_up(folder, algorithm, seed, length):
    """A run of 10M steps with 1,000 evaluation games."""
    rng, steps = np.random.default_rng([seed, *algorithm.encode()]), 10**7
    lengths = rng.integers(length // 2, 3 * length // 2 + 1, steps // length)
    step, peak = lengths.cumsum(), rng.uniform(200, 600)
    scores = peak * (1 - np.exp(-3 * step / steps)) * rng.uniform(0.6, 1.4, len(step))
    folder.mkdir()
    games, header = np.c_[step, step / 1500, scores, lengths], "step,seconds,score,length"
    np.savetxt(folder / "episodes.csv", games, "%d,%.3f,%.1f,%d", header=header, comments="")
    named = {"algorithm": algorithm, "env": "ALE/Enduro-v5"}
    spent = dict.fromkeys(("actor.acting", "actor.waiting", "learner.learning"), 1000)
    totals = {"format_version": 1, "steps": steps, "seconds": steps / 1500, "time_spent": spent}
    played = {"scores": rng.normal(peak, 80, 1000).tolist(), "lengths": [length] * 1000}
    (folder / "config.yaml").write_text(json.dumps(named | {"seed": seed}))
    (folder / "summary.json").write_text(json.dumps(named | totals))
    (folder / "evaluation.json").write_text(json.dumps(played | {"steps": steps}))


def report():
    result = {}
    for name, length in GAME_LENGTHS.items():
        with tempfile.TemporaryDirectory() as runs:
            for algorithm in ("a3c", "acer", "ppo", "dpg"):
                for seed in range(3):
                    make_up(Path(runs, f"{algorithm}{seed}"), algorithm, seed, length)
            began = time.perf_counter()
            subprocess.run([*PACECAR, "report", runs, "--out", Path(runs, "r.html")], check=True)
            seconds = round(time.perf_counter() - began, 1)
        result[name] = {"games_a_run": 10**7 // length, "seconds": seconds}
    print(result)
    return judge("report", result, all(each["seconds"] < 10 for each in result.values()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", help=f"of report, {', '.join(EVALUATIONS)} (default: all)"
    )
    parts = parser.parse_args().parts or ["report", *EVALUATIONS]
    met = [report() if part == "report" else evaluation(part) for part in parts]
    sys.exit(not all(met))
