"""What the benchmarks share: running the real command, and recording results."""

import json
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

RESULTS = Path(__file__).parent / "results"
TESTS = Path(__file__).parents[1] / "tests"
PACECAR = [sys.executable, "-m", "pacecar"]


@contextmanager
def trained(*options):
    """Run `pacecar train`, and give its folder."""
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary, "run")
        command = [*PACECAR, "train", *map(str, options), "--out", folder]
        subprocess.run(command, check=True, stdout=sys.stderr)
        yield folder


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


def evaluated(folder, games):
    command = [*PACECAR, "eval", folder, "--games", str(games), "--json"]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def record(name, result):
    RESULTS.mkdir(exist_ok=True)
    (RESULTS / f"{name}.json").write_text(json.dumps(result) + "\n")


def judge(name, result, met):
    """Record a result, and pass on whether it `met` its target."""
    record(name, result | {"target_met": met})
    print(f"{name}: target {'met' if met else 'MISSED'}", flush=True)
    return met
