"""How a private Ray's daemons are started: apart from the driver, and without needless waits."""

import shlex
import sys
from contextlib import suppress
from functools import partial
from typing import Any

from ray._private.services import ConsolePopen
from ray._raylet import persist_port, wait_for_persisted_port  # type: ignore[attr-defined]

_DASHBOARD_AGENT = "--dashboard_agent_command"
_DASHBOARD_PORTS = ("metrics_agent_port", "metrics_export_port", "dashboard_agent_listen_port")

# A raylet insists on a dashboard agent, and ends when that does. The real one loads for a second.
_IDLE_AGENT = """import os, time
while os.getppid() == int(os.environ["RAY_RAYLET_PID"]): time.sleep(1)"""


def spawn(command: list[str], **options: Any) -> ConsolePopen:
    # In the driver's process group, Ray would get its SIGTERM too, and die before the save.
    start = partial(ConsolePopen, process_group=0, **options)
    flags = dict(word.partition("=")[::2] for word in command)
    if _DASHBOARD_AGENT not in flags:
        return start(command)

    node = flags["--session_dir"], flags["--node_id"]
    for port in _DASHBOARD_PORTS:
        persist_port(*node, port, -1)
    agent = shlex.join([sys.executable, "-IS", "-c", _IDLE_AGENT])
    raylet = start([*command, f"{_DASHBOARD_AGENT}={agent}"])
    # This is the last thing that a raylet waits for. Ray itself would look only once a second.
    with suppress(RuntimeError):  # if it is slow or has failed, Ray will find out
        wait_for_persisted_port(*node, "runtime_env_agent_port", 5000, poll_interval_ms=10)
    return raylet
