"""How data-parallel learners find each other."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import psutil
import torch
from torch import distributed
from torch._C._distributed_c10d import FileStore, PrefixStore, Store, TCPStore

from pacecar.algorithms import peers
from pacecar.core.errors import PeerLostError

_PATIENCE = timedelta(days=1)  # the driver is the judge of who has hung


@contextmanager
def meeting_server(host: str) -> Iterator[tuple[str, int]]:
    """Learners on several machines meet here. On one, a file needs no port and no name lookup."""
    listener = socket.create_server((host, 0))  # left alone, torch would listen on every address
    port = listener.getsockname()[1]
    store = TCPStore(
        host, port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach()
    )
    yield host, store.port


def join(
    point: tuple[str, int] | Path, term: int, rank: int, count: int, host: str, device: torch.device
) -> None:
    """Wait for the other learners of this term. They will reach this one at `host`."""
    for interface, addresses in psutil.net_if_addrs().items():
        if any(each.address == host for each in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
            os.environ.setdefault("NCCL_SOCKET_IFNAME", interface)
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
    try:
        store = _store(point, term)
        distributed.init_process_group(backend, None, _PATIENCE, count, rank, store)
    except RuntimeError as error:
        raise PeerLostError(error) from error
    peers.assemble(count)


def _store(point: tuple[str, int] | Path, term: int) -> Store:
    if isinstance(point, Path):
        return FileStore(f"{point}.{term}")
    return PrefixStore(str(term), TCPStore(*point, timeout=_PATIENCE))
