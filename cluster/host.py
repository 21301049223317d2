"""What runs inside each Ray actor. It imports torch only for the roles that need it."""

import dataclasses
import os
import sys
from contextlib import closing
from typing import Any, Literal, NamedTuple

import cloudpickle

from pacecar.cluster.link import Link, Role, Wiring
from pacecar.core import hardware
from pacecar.core.errors import PeerLostError, RunError, explain
from pacecar.replay import shard
from pacecar.replay.client import ReplayClient


class Failure(NamedTuple):
    kind: Literal["fatal", "raised", "died", "unplaced"]
    cause: str


class Tuning(NamedTuple):
    """What a process must set before it imports torch."""

    threads: int = 1
    niceness: int = 0
    spins_briefly: bool = False
    """Whether an idle thread soon leaves its core to others."""


class Host:
    def __init__(self, import_path: list[str], tuning: Tuning) -> None:
        """`import_path` is the driver's, so that users' modules load here as they did there."""
        sys.path[:] = dict.fromkeys([*import_path, *sys.path])
        os.environ.update(OMP_NUM_THREADS=str(tuning.threads), MKL_NUM_THREADS=str(tuning.threads))
        if tuning.spins_briefly:
            os.environ.setdefault("GOMP_SPINCOUNT", "10000")
        os.nice(tuning.niceness)
        hardware.keep_freed_memory()

    def play(self, wiring: Wiring, spreads: bool, member: int, pickled: bytes) -> Failure | None:
        """Take a role until the run stops. Returns what went wrong, if anything did."""
        link, role = Link(_localized(wiring) if spreads else wiring, member), None
        with link.beating(lambda: role.vitals() | {"ready": True} if role else {}) as beat_now:
            try:
                with hardware.lasting():
                    make = cloudpickle.loads(pickled)
                role = make(link)
                beat_now()
                with closing(role):
                    while role.turn():
                        pass
            except PeerLostError:
                return Failure("died", "lost touch with another learner")
            except Exception as error:
                kind: Any = "fatal" if isinstance(error, RunError) else "raised"
                return Failure(kind, f"failed: {explain(error)}")
        return None


class ShardRole(Role):
    def __init__(self, link: Link, **arguments: Any) -> None:
        wiring = link.wiring
        self._server = shard.serve(**arguments, access=wiring.access, host=wiring.host)
        self._itself = ReplayClient([self._server.address], wiring.access)

    def turn(self) -> bool:
        self._server.wait()
        return False

    def vitals(self) -> dict[str, Any]:
        self._itself.describe()  # a shard that cannot answer must fall silent
        return {"address": self._server.address}

    def close(self) -> None:
        self._itself.close()
        self._server.close()


def _localized(wiring: Wiring) -> Wiring:
    import ray

    machine = ray.get_runtime_context().get_node_id()
    return dataclasses.replace(wiring, machine=machine, host=ray.util.get_node_ip_address())
