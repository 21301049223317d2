"""Joining a Ray cluster that is already running, and seeing what machines it has."""

import logging
import signal
import socket
import threading
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from urllib.parse import urlsplit

import ray

from pacecar.cluster.site import ROLE_LABEL, Machine
from pacecar.core.errors import InputError

_CONNECT_SECONDS = 3


@contextmanager
def joined(address: str) -> Iterator[str]:
    """Gives this machine's address in the cluster. A program's own connection is used as it is."""
    with ExitStack() as stack:
        if not ray.is_initialized():
            if address != "auto":
                _require_listener(address)
            stack.callback(stop_ray)
            try:
                start_ray(address=address)
            except (ConnectionError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
                raise InputError(f"cannot join the Ray cluster at {address}: {error}") from error
        yield ray.util.get_node_ip_address()


def start_ray(**options: Any) -> None:
    with _sparing_sigterm():
        ray.init(log_to_driver=False, logging_level=logging.ERROR, **options)


def stop_ray(**options: Any) -> None:
    with _sparing_sigterm():
        ray.shutdown(**options)


@contextmanager
def _sparing_sigterm() -> Iterator[None]:
    """Ray replaces the handler as it starts and as it stops, and its own would exit unsaved."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


def survey(only: Collection[str] | None = None) -> list[Machine]:
    """The living machines, or those of them that have these ids."""
    return [
        Machine(
            node["NodeID"],
            node["NodeManagerAddress"],
            cores=int(node["Resources"].get("CPU", 0)),
            memory=int(node["Resources"].get("memory", 0)),
            gpus=int(node["Resources"].get("GPU", 0)),
            role=node["Labels"].get(ROLE_LABEL),
        )
        for node in ray.nodes()
        if node["Alive"] and (only is None or node["NodeID"] in only)
    ]


def _require_listener(address: str) -> None:
    """Ray itself would try a wrong address for many minutes."""
    if "://" in address:
        raise InputError(
            f"--address takes the head's HOST:PORT, not {address!r}; run the command on a machine "
            "of the cluster, or send it there with `ray job submit` and `--address auto`"
        )
    try:
        parts = urlsplit(f"//{address}")
        if not (parts.hostname and parts.port):
            raise ValueError("expected HOST:PORT, or auto")
        socket.create_connection((parts.hostname, parts.port), _CONNECT_SECONDS).close()
    except (OSError, ValueError) as error:
        raise InputError(f"no Ray cluster answers at {address}: {error}") from error
