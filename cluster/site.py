"""The machines that a run may use: this one, or those of a Ray cluster."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch

from pacecar.core import hardware, rpc
from pacecar.core.errors import InputError
from pacecar.core.settings import Settings

ROLE_LABEL = "pacecar/role"


@dataclass(frozen=True)
class Machine:
    id: str
    address: str
    cores: int
    memory: int
    gpus: int
    role: str | None = None
    """The only role that it takes, if its Ray label names one."""

    @property
    def seats(self) -> int:
        """The most actors that its cores and its memory allow."""
        return hardware.seats(self.cores, self.memory)

    def takes(self, role: str) -> bool:
        return self.role in (None, role)


@dataclass(frozen=True)
class Site:
    machines: list[Machine]
    """As they were at the start."""
    clustered: bool = False
    redis: str | None = field(default=None, repr=False)
    """A URL, with any password in it."""
    host: str = rpc.LOOPBACK
    """Where the other processes reach the driver."""
    only: Collection[str] | None = None
    """The ids of the machines that the run keeps to, if not to any that the cluster has."""

    @classmethod
    def local(cls, redis: str | None = None) -> "Site":
        sizes = hardware.usable_cores(), hardware.usable_memory(), torch.cuda.device_count()
        return cls([Machine("local", rpc.LOOPBACK, *sizes)], redis=redis)

    @property
    def spreads(self) -> bool:
        """Whether roles may run on other machines than the driver's."""
        return self.clustered and self.redis is not None

    @property
    def totals(self) -> dict[str, int]:
        """As a summary's `hardware` has them."""
        return {
            "machines": len(self.machines),
            "cores": sum(machine.cores for machine in self.machines),
            "memory_bytes": sum(machine.memory for machine in self.machines),
        }

    def offering(self, role: str) -> list[Machine]:
        return [machine for machine in self.machines if machine.takes(role)]

    def on_gpu(self, settings: Settings) -> bool:
        found = any(machine.gpus for machine in self.offering("learner"))
        return settings.device == "cuda" or (settings.device == "auto" and found)


@contextmanager
def attach(
    address: str | None = None, redis: str | None = None, only: Collection[str] | None = None
) -> Iterator[Site]:
    """Join the Ray cluster at `address` for the block. Without one, the site is this machine."""
    if redis := redis or (address and os.environ.get("PACECAR_REDIS")) or None:
        from pacecar.cluster import relay

        redis = relay.checked_url(redis)
    if address is None:
        yield Site.local(redis)
        return

    from pacecar.cluster import remote_ray

    with remote_ray.joined(address) as host:
        machines = remote_ray.survey(only)
        if not redis and len(machines) > 1:
            raise InputError(
                f"the cluster has {len(machines)} machines, and weights cross them through Redis; "
                "give --redis URL"
            )
        if redis and {machine.address for machine in machines} != {host}:
            relay.require_shared(redis)
        yield Site(machines, True, redis, host if redis else rpc.LOOPBACK, only)
