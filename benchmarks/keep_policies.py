"""Keep an algorithm's best `enduro-*` run in benchmarks/policies, as weights and scores alone."""

import argparse
import dataclasses
import shutil
import sys

from common import POLICIES
from scores import ENDURO, TASKS, folder_of, runs_of

from pacecar import Run
from pacecar.algorithms import weights
from pacecar.learners.learner import networks_in

COPIED = ("config.yaml", "summary.json", "episodes.csv")


def keep(algorithm):
    name, kept = f"enduro-{algorithm}", Run(POLICIES / algorithm)
    if kept.path.exists():
        sys.exit(f"{kept.path} exists, and git would keep both")
    runs = runs_of(name) or sys.exit(f"run benchmarks/scores.py {name} first")
    best = max(runs.values(), key=lambda run: run["mean"])
    source = Run.open(folder_of(TASKS[name], best["seed"]))
    checkpoint = source.checkpoints.load()
    networks = weights.pack(networks_in(weights.unpack(checkpoint.training)))
    kept.checkpoints.save(dataclasses.replace(checkpoint, training=networks), keep=1)
    for file in COPIED:
        shutil.copy(source.path / file, kept.path)
    print(f"{algorithm}: seed {best['seed']} of {len(runs)}, which scores {best['mean']:,.0f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("algorithms", nargs="+", choices=ENDURO)
    for algorithm in parser.parse_args().algorithms:
        keep(algorithm)
