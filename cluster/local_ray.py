"""A private Ray on this machine: on loopback, behind a token, silent, and calling no one."""

import os
import secrets
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

import psutil
import ray
from ray._private import ray_constants, services, utils
from ray._private.node import Node
from ray._raylet import Config  # type: ignore[attr-defined]

from pacecar.cluster import ray_daemons
from pacecar.cluster.remote_ray import start_ray, stop_ray
from pacecar.cluster.scratch import scratch_folder

_TOKEN = secrets.token_hex(32)  # Ray reads it once in a process's life

_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite the name: listen on loopback alone
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": _TOKEN,
    "RAY_DISABLE_DOCKER_CPU_WARNING": "1",
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
}

# Ray reads these on import, which the user's program may have done already. Under `uv run`, the
# second would have every worker install the project again.
_CONSTANTS: dict[str, Any] = {"ENABLE_RAY_CLUSTER": False, "RAY_ENABLE_UV_RUN_RUNTIME_ENV": False}

# The API server asks cloud metadata addresses which cloud it is on, even with the dashboard and
# usage statistics off, and no option stops it. The other two cost start-up time and memory.
_UNWANTED = ("start_api_server", "start_monitor", "start_log_monitor")

_OBJECT_STORE_BYTES = 80 * 2**20  # Ray's minimum; data travels through the shards


@contextmanager
def local_ray(workers: int, gpus: int) -> Iterator[None]:
    """Start Ray for the block, unless the program already has one."""
    if ray.is_initialized():
        yield
        return
    with ExitStack() as stack:
        stack.callback(Config.initialize, "")  # last of all, from the program's own environment
        stack.enter_context(patch.dict(os.environ, _ENVIRONMENT))
        stack.enter_context(patch.multiple(ray_constants, **_CONSTANTS))
        Config.initialize("")  # its native side, too, has read the environment on import
        # Socket paths have a short limit, which TMPDIR may use up.
        temporary = stack.enter_context(
            scratch_folder(Path(f"/tmp/pacecar-{secrets.token_hex(6)}"))
        )
        stack.callback(_shut_down)
        skipped: dict[str, Any] = dict.fromkeys(_UNWANTED, lambda *_, **__: None)
        with (
            patch.multiple(Node, **skipped),
            patch.object(services, "ConsolePopen", ray_daemons.spawn),
            # Ray would import all of the dashboard's libraries, to see whether they are there.
            patch.object(utils, "get_dashboard_dependency_error", ImportError),
        ):
            start_ray(
                address="local",
                num_cpus=workers,  # Ray starts this many processes ahead, all at once
                num_gpus=gpus,
                object_store_memory=_OBJECT_STORE_BYTES,
                include_dashboard=False,
                _temp_dir=str(temporary),
            )
        yield


def _shut_down() -> None:
    """Ray waits for its daemons, but not for the workers, nor for what those have started."""
    raylets = [child for child in psutil.Process().children() if child.name() == "raylet"]
    workers = [worker for raylet in raylets for worker in raylet.children(recursive=True)]
    stop_ray(wait_for_processes=True)
    for worker in workers:
        with suppress(psutil.NoSuchProcess):
            worker.kill()
            while worker.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.01)
