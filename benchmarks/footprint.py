"""Seconds from the command to the first update (target 15), and peak memory (target 3 GB).

Memory is the proportional set size of the command and all its descendants.
"""

import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import suppress

import psutil
from common import PACECAR, judge
from prometheus_client.parser import text_string_to_metric_families


def updates(port):
    with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as reply:
        families = text_string_to_metric_families(reply.read().decode())
        return sum(f.samples[0].value for f in families if f.name == "pacecar_updates")
    return 0


def memory(process):
    total = 0
    with suppress(psutil.NoSuchProcess):
        for each in (process, *process.children(recursive=True)):
            total += each.memory_full_info().pss
    return total


def measure(*options):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as out:
        began, peak = time.monotonic(), 0
        command = [*PACECAR, "train", *options, "--time", "15s", "--metrics-port", str(port)]
        process = psutil.Popen([*command, "--out", out], stdout=subprocess.DEVNULL)
        while process.poll() is None and not updates(port):
            time.sleep(0.1)
        first_update = time.monotonic() - began
        while process.poll() is None:
            peak = max(peak, memory(process))
            time.sleep(1)
    if process.returncode:
        sys.exit(process.returncode)
    return {"first_update_seconds": round(first_update, 1), "peak_gb": round(peak / 1e9, 2)}


if __name__ == "__main__":
    runs = {options: measure(*options.split()) for options in ("ppo", "ppo --preset sb3")}
    print(runs)
    met = all(run["first_update_seconds"] < 15 and run["peak_gb"] < 3 for run in runs.values())
    sys.exit(not judge("footprint", {"runs": runs}, met))
