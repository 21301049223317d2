"""What the benchmarks share: running the real command, and recording results."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parents[1]
RESULTS, TESTS = ROOT / "benchmarks/results", ROOT / "tests"
POLICIES = ROOT / "benchmarks/policies"
PACECAR = [sys.executable, "-m", "pacecar"]


@contextmanager
def trained(*options):
    """Run `pacecar train`, and give its folder."""
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary, "run")
        command = [*PACECAR, "train", *map(str, options), "--out", folder]
        subprocess.run(command, check=True, stdout=sys.stderr)
        yield folder


def peer(name, *arguments):
    """Run a peer's script in its own environment, and give what it reports."""
    python = ROOT / ".venv-peers" / name / "bin/python"
    if not python.exists():
        sys.exit(f"{name} is not installed; run benchmarks/peers/install")
    command = [python, ROOT / f"benchmarks/peers/with_{name}.py", *map(str, arguments)]
    libraries = {"LD_LIBRARY_PATH": str(python.resolve().parents[1] / "lib")}  # Reverb's libpython
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | libraries)
    if done.returncode:
        sys.exit(f"{name} failed:\n{done.stderr[-4000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


def evaluated(folder, games, env=None, seed=0):
    command = [*PACECAR, "eval", folder, "--games", str(games), "--seed", str(seed), "--json"]
    command += ["--env", env] if env else []
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def seconds_to(folder, score):
    """From the command's start until the last 20 training games average this, if they ever do."""
    from pacecar import Run
    from pacecar.study.statistics import recent_means

    games = Run(folder).episodes
    means = recent_means([game["score"] for game in games])
    return next((g["seconds"] for g, mean in zip(games, means, strict=True) if mean >= score), None)


def record(name, result):
    RESULTS.mkdir(exist_ok=True)
    (RESULTS / f"{name}.json").write_text(json.dumps(result) + "\n")


def recorded(name):
    path = RESULTS / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def judge(name, result, met):
    """Record a result, and pass on whether it `met` its target. None is for one not yet whole."""
    record(name, result | {"target_met": met})
    verdict = {True: "met", False: "MISSED", None: "not judged yet"}[met]
    print(f"{name}: target {verdict}", flush=True)
    return met
