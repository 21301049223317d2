"""A process's line to the driver, and the shape of the role that it plays. No torch is needed."""

import os
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import grpc

from pacecar.cluster import control_pb2 as pb
from pacecar.cluster.control_pb2_grpc import ControlStub
from pacecar.cluster.scratch import shared_memory
from pacecar.core import rpc
from pacecar.core.access import Access
from pacecar.core.errors import RunError

MEMBER_KEY = "pacecar-member"
DISMISSED = grpc.StatusCode.FAILED_PRECONDITION

_BEAT_SECONDS = 1

Request = TypeVar("Request")
Reply = TypeVar("Reply")


@dataclass(frozen=True)
class Wiring:
    """Where the parts of one sitting find each other."""

    name: str
    """Of its key in Redis, and of its folders in shared memory."""
    control: str
    access: Access
    redis: str | None = field(default=None, repr=False)
    meeting_server: tuple[str, int] | None = None
    """For data-parallel learners on several machines."""
    machine: str = "local"
    host: str = rpc.LOOPBACK
    """The address of `machine`, which is the one that the holder of this is on."""

    @property
    def weights(self) -> Path:
        return shared_memory() / f"{self.name}-{self.machine[:12]}" / "weights"


class Link:
    def __init__(self, wiring: Wiring, member: int) -> None:
        self.wiring = wiring
        self._channel = rpc.connect(wiring.control, wiring.access)
        self._metadata = (*wiring.access.metadata, (MEMBER_KEY, str(member)))
        self.driver = ControlStub(self._channel)

    def call(
        self, method: "grpc.UnaryUnaryMultiCallable[Request, Reply]", request: Request
    ) -> Reply:
        """Outlasts a partition. If the driver has died, Ray ends this process."""
        while True:
            try:
                return method(request, metadata=self._metadata, wait_for_ready=True)
            except grpc.RpcError as error:
                if not rpc.is_unreachable(error):
                    raise RunError(error.details()) from error
            time.sleep(0.1)

    def beat(self, **vitals: Any) -> None:
        signs = pb.Vitals(machine=self.wiring.machine, pid=os.getpid(), **vitals)
        self.call(self.driver.Beat, signs)

    @contextmanager
    def beating(self, vitals: Callable[[], dict[str, Any]]) -> Iterator[Callable[[], None]]:
        """Send vital signs during the block, which is given a way to send some at once."""
        wanted, ended = threading.Event(), False

        def keep_beating() -> None:
            while not ended:
                wanted.clear()
                try:
                    self.beat(**vitals())
                except RunError:  # it was given up for lost, and another has taken its place
                    if not ended:
                        os._exit(1)
                wanted.wait(_BEAT_SECONDS)

        threading.Thread(target=keep_beating, daemon=True).start()
        try:
            yield wanted.set
        finally:
            ended = True

    def close(self) -> None:
        self._channel.close()


class Role(ABC):
    """It takes one turn at a time, so the same code runs in its own process or in `--serial`."""

    trouble = ""
    """What it cannot reach at the moment."""

    @abstractmethod
    def turn(self) -> bool:
        """Wait for one piece of work and do it. Returns whether the run goes on."""

    @abstractmethod
    def close(self) -> None: ...

    def vitals(self) -> dict[str, Any]:
        """Fields of `Vitals`. Another thread calls this."""
        return {"trouble": self.trouble}
