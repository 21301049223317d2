"""PPO's steps a second beside Stable-Baselines3's, on equal work. The target is 2.5 times.

Both are timed from their first update to their last. The peer counts at the better of its two
kinds of vector environment.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from statistics import median

from common import judge, summary, trained

TARGET = 2.5


def peer(python, steps, *options):
    command = [python, Path(__file__).with_name("peers_sb3.py"), "--steps", str(steps), *options]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def ours(steps, *options):
    with trained("ppo", "--preset", "sb3", "--device", "cpu", "--steps", steps, *options) as run:
        return summary(run)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer_python", help="the Python of an environment with the peer")
    parser.add_argument("--steps", type=int, default=8 * 1024)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    python, steps = arguments.peer_python, arguments.steps

    runs = {"pacecar": [], "sb3, one process": [], "sb3, subprocesses": []}
    for _ in range(arguments.repeats):
        runs["pacecar"].append(ours(steps))
        runs["sb3, one process"].append(peer(python, steps))
        runs["sb3, subprocesses"].append(peer(python, steps, "--subprocesses"))
        if runs["pacecar"][0]["hardware"]["precision"] != "float32":
            runs.setdefault("pacecar, float32", []).append(
                ours(steps, "--set", "precision=float32")
            )

    rates = {
        name: [round(run["steps_per_second"], 1) for run in each] for name, each in runs.items()
    }
    best_peer = max(median(each) for name, each in rates.items() if name.startswith("sb3"))
    ratios = {name: round(median(each) / best_peer, 2) for name, each in rates.items()}
    for name, each in rates.items():
        print(f"{name:20} {median(each):6.0f} steps/s  {ratios[name]:.2f}x  {each}")
    result = {
        "steps": steps,
        "steps_per_second": rates,
        "ratios": ratios,
        "hardware": runs["pacecar"][0]["hardware"],
        "versions": runs["pacecar"][0]["versions"],
        "peer_versions": runs["sb3, one process"][0]["versions"],
    }
    return judge("throughput", result, ratios["pacecar"] >= TARGET)


if __name__ == "__main__":
    sys.exit(not main())
