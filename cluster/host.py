"""What runs inside each Ray actor. It imports torch only for the roles that need it."""

import os
import sys
from contextlib import closing
from typing import Any

import cloudpickle

from pacecar.core import hardware
from pacecar.core.errors import explain
from pacecar.replay import shard


class Host:
    def __init__(self, import_path: list[str], threads: int) -> None:
        """`import_path` is the driver's, so that users' modules load here as they did there."""
        sys.path[:] = dict.fromkeys([*import_path, *sys.path])
        os.environ.update(OMP_NUM_THREADS=str(threads), MKL_NUM_THREADS=str(threads))
        # Idle threads spin briefly, then leave their core to the other roles.
        os.environ.setdefault("GOMP_SPINCOUNT", "10000")
        hardware.keep_freed_memory()

    def serve_shard(self, **arguments: Any) -> str:
        self._server = shard.serve(**arguments)
        return self._server.address

    def hold(self) -> None:
        """Never returns, so that the driver hears of it if this process dies."""
        self._server.wait()

    def play(self, pickled: bytes) -> str | None:
        """Take a role until the run stops. Returns what went wrong, if anything did."""
        import gymnasium

        try:
            role, spec, *arguments = cloudpickle.loads(pickled)
            if spec:
                gymnasium.registry[spec.id] = spec
            with closing(role(*arguments)) as player:
                while player.turn():
                    pass
        except Exception as error:
            return explain(error)
        return None
