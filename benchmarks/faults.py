"""Each algorithm through 25 seeded faults, on three hosts. Needs root and redis-server.

Every run must end at its step count, solve its task and balance its ledger, and steps must be
learned again within 15 seconds of each kill.
"""

import argparse
import sys
from collections import Counter

from common import TESTS, judge

FAULTS, RECOVERY_SECONDS = 25, 15
# CartPole is slowed down, so that a run outlasts its faults.
TASKS = {
    "ppo": ("toys:SlowPole-v0", 600 * 1024, 475),
    "a3c": ("toys:SlowPole-v0", 600 * 1024, 475),
    "acer": ("toys:SlowPole-v0", 600 * 1024, 475),
    "dpg": ("Pendulum-v1", 600 * 256, -200),
}


def measure(name):
    (env, steps, target), seed = TASKS[name], list(TASKS).index(name)
    options = [name, "--env", env, "--steps", steps]
    outcome = chaos.endure(options, chaos.schedule(FAULTS, seed), seed, games=100)
    summary, slowest = outcome["summary"], {}
    for fault, seconds in outcome["recoveries"]:
        slowest[fault] = max(seconds, slowest.get(fault, 0))
    result = {
        "env": env,
        "status": outcome["status"],
        "mean": outcome["mean"],
        "faults": Counter(fault for fault, _ in outcome["recoveries"]),
        "slowest_recovery_seconds": slowest,
        **{key: summary[key] for key in ("steps", "ledger", "restarts", "max_lag")},
    }
    print(name, result, flush=True)
    met = (
        (outcome["status"], summary["steps"]) == (0, steps)
        and outcome["mean"] >= target
        and summary["ledger"]["balanced"]
        and all(slowest[fault] < RECOVERY_SECONDS for fault in slowest if "kill" in fault)
    )
    return judge(f"faults-{name}", result, met)


if __name__ == "__main__":
    sys.path.append(str(TESTS))
    import chaos

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("algorithms", nargs="+", choices=TASKS)
    met = [measure(name) for name in parser.parse_args().algorithms]
    sys.exit(not all(met))
