"""An hour of ACER on Enduro with ten times the usual replay. Memory must be flat once that is full.

Memory here is what the command and its descendants hold privately or in swap: unlike the
proportional set size, it does not change when other programs load the same libraries. Flat means
that the last quarter of the time with full tables takes under 3% more than the second quarter.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

import psutil
from common import PACECAR, judge, summary

REPLAY_SIZE = 500_000
# Little replay for each step, so that the table fills early and turns over often.
OPTIONS = ["acer", "--set", f"replay_size={REPLAY_SIZE}", "--set", "replay_ratio=0.25"]


def megabytes(process):
    """By the name of each kind of process."""
    held = {}
    for each in (process, *process.children(recursive=True)):
        with suppress(psutil.NoSuchProcess, OSError):
            status = dict(
                re.findall(r"(\w+):\s+(\d+) kB", Path(f"/proc/{each.pid}/status").read_text())
            )
            kilobytes = sum(int(status.get(key, 0)) for key in ("RssAnon", "VmSwap"))
            name = "driver" if each == process else each.name().partition(".")[0]
            held[name] = held.get(name, 0) + kilobytes // 1000
    return held


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--time", default="1h")
    samples, duration = [], parser.parse_args().time
    with tempfile.TemporaryDirectory() as out:
        words = [*PACECAR, "train", *OPTIONS, "--time", duration, "--seed", "101", "--out", out]
        process = psutil.Popen(words, stdout=subprocess.DEVNULL)
        while time.sleep(30) or process.poll() is None:
            totals, held = summary(Path(out)), megabytes(process)
            if totals["state"] == "running" and totals["ledger"]["replay"]["evicted"]:
                disk = sum(file.stat().st_size for file in Path(out).glob("replay/[0-9]*")) // 10**6
                samples.append(
                    {k: totals[k] for k in ("seconds", "steps")} | {"mb": held, "disk": disk}
                )
        totals = summary(Path(out))
    if process.returncode or len(samples) < 8:
        sys.exit("the run failed, or was too short to fill its tables")

    sums, quarter = [sum(sample["mb"].values()) for sample in samples], len(samples) // 4
    early, late = median(sums[quarter : 2 * quarter]), median(sums[-quarter:])
    print(f"with full tables: {early} MB, then {late} MB")
    result = {"early_mb": early, "late_mb": late, "samples": samples[:: max(1, quarter // 3)]}
    result |= {key: totals[key] for key in ("steps", "score", "ledger", "restarts", "hardware")}
    return judge("soak", result, late < 1.03 * early and totals["ledger"]["balanced"])


if __name__ == "__main__":
    sys.exit(not main())
