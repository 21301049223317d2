"""A real driver, shards and relays, fed by actors that replay recorded Enduro chunks at no cost.

A "machine" is a process with a relay, and a thread for each of its actors.
"""

import dataclasses
import itertools
import math
import multiprocessing
import os
import random
import secrets
import tempfile
import threading
import time
from contextlib import ExitStack, closing, contextmanager
from functools import partial

import psutil

from pacecar.cluster import broadcast
from pacecar.cluster import control_pb2 as pb
from pacecar.cluster.link import Link, Role, Wiring
from pacecar.cluster.relay import Publisher, Relay
from pacecar.core import hardware, rpc
from pacecar.replay.client import ReplayClient
from pacecar.replay.layout import FRESH


class RecordedActor(Role):
    def __init__(self, link, chunks, steps, period):
        self._period = period
        self._link, self._chunks, self._steps, self._played = link, chunks, steps, None
        self._replay = ReplayClient((), link.wiring.access)

    def turn(self):
        link, wiring = self._link, self._link.wiring
        version = broadcast.stamp_of(wiring.weights).version if wiring.redis else None
        turn = pb.Turn(played=self._played, wants_credit=True, version=version)
        credit, self._played = link.call(link.driver.Exchange, turn), None
        if credit.HasField("ticket"):
            time.sleep(self._period * random.uniform(0.5, 1.5))  # as if it played
            self._replay.use(credit.shards)
            self._replay.insert(credit.shard, [FRESH], self._chunks, credit.ticket, credit.floor)
            self._played = pb.Round(ticket=credit.ticket, steps=self._steps)
        while wiring.redis and broadcast.stamp_of(wiring.weights).version < credit.needed_version:
            time.sleep(0.01)
        return not credit.stop

    def close(self):
        self._replay.close()


class IdleLearner(Role):
    """It fetches every batch and publishes weights of the real size, but learns nothing."""

    def __init__(self, link, rollout):
        self._link, self._rollout, self._versions = link, rollout, itertools.count()
        self._replay = ReplayClient((), link.wiring.access)
        self._weights = link.call(link.driver.Join, pb.Empty()).snapshot.policy
        self._publisher = Publisher(link.wiring.redis, link.wiring.name)
        self._publisher.publish(broadcast.Stamp(1, 0), self._weights)
        link.call(link.driver.Begin, pb.Hardware(json="{}"))

    def turn(self):
        link, version = self._link, next(self._versions)
        claim = link.call(link.driver.AwaitBatch, pb.Version(version=version))
        self._replay.use([each.shard for each in claim.holdings])
        steps = self._rollout * len(self._replay.take(FRESH, [e.tickets for e in claim.holdings]))
        self._publisher.publish(broadcast.Stamp(1, version + 1), self._weights)
        link.call(link.driver.Advance, pb.Lesson(version=version, steps=steps, lags=[0]))
        return True

    def close(self):
        self._publisher.close()


@dataclasses.dataclass
class Rig:
    journal: object
    processes: dict

    def cpu_seconds(self):
        return {
            kind: sum(sum(each.cpu_times()[:2]) for each in processes)
            for kind, processes in self.processes.items()
        }


@contextmanager
def running(algorithm, given, machines, redis=None, learns=False, rate=math.inf):
    """A run with these settings, once in full flow. Each actor plays `rate` steps a second."""
    from pacecar import Run, algorithms, api, config
    from pacecar.actors.actor import Actor
    from pacecar.cluster import job
    from pacecar.cluster.control_pb2_grpc import add_ControlServicer_to_server
    from pacecar.cluster.coordinator import Coordinator
    from pacecar.cluster.journal import Journal
    from pacecar.cluster.pace import Pace
    from pacecar.cluster.roster import Roster
    from pacecar.cluster.scratch import scratch_folder
    from pacecar.cluster.site import Site
    from pacecar.core.access import Access

    site = dataclasses.replace(Site.local(), clustered=True, redis="any")  # no limit on actors
    given |= {"seed": 0, "steps": "1000B", "wait_for_machines": True, "checkpoint_every": "1d"}
    settings, spaces = config.resolve(algorithm, None, None, given, site)
    player = algorithms.build(settings, spaces)
    player.schedule(0)
    actor = Actor(player, rank=0)
    chunks, _, steps = [actor.play(lambda: 0) for _ in range(6)][-1]

    with ExitStack() as stack:
        run, roster = Run(stack.enter_context(tempfile.TemporaryDirectory())), Roster([])
        first, pace = api._first_checkpoint(settings, spaces, None), Pace(settings, None)
        journal = Journal(run, settings, first, {}, pace, roster, 0, {"hardware": {}})
        coordinator, access = Coordinator(settings, journal), Access.generate()
        control = rpc.Server(add_ControlServicer_to_server, coordinator, access)
        stack.callback(control.close)
        wiring = Wiring(f"pacecar-{secrets.token_hex(6)}", control.address, access, redis)
        stack.enter_context(scratch_folder(wiring.weights.parent))
        rig = Rig(journal, {"driver": [psutil.Process()]})

        def start(kind, parts, machine="local"):
            numbered = [(roster.enrol(role, 0, machine).number, make) for role, make in parts]
            where = dataclasses.replace(wiring, machine=machine)
            process = multiprocessing.get_context("spawn").Process(
                target=_host, args=[where, numbered]
            )
            process.start()
            stack.callback(process.kill)
            rig.processes.setdefault(kind, []).append(psutil.Process(process.pid))

        def real(role):
            return role, job.cast(role, job.Job(settings, spaces, 0, 0))

        for _ in range(settings.shards):
            start("shards", [real("shard")])
        idle = "learner", partial(IdleLearner, rollout=settings.rollout)
        start("learner", [real("learner") if learns else idle])
        period = settings.round_steps / rate
        actors = [("actor", partial(RecordedActor, chunks=chunks, steps=steps, period=period))]
        for machine in range(machines):
            parts = actors * (settings.actors // machines) + [("relay", Relay)] * bool(redis)
            start("actors", parts, str(machine) if redis else "local")
        while not all(member.ready for member in roster.members.values()):
            _pause(rig)
        coordinator.open()
        while journal.ledger.consumed < 3 * settings.batch_steps:
            _pause(rig)
        yield rig


def _pause(rig):
    time.sleep(0.1)
    if not multiprocessing.active_children() or any(
        not each.is_running() for kind in rig.processes.values() for each in kind
    ):
        raise RuntimeError("a process has failed")


def _host(wiring, parts):
    def play(number, make):
        link = Link(wiring, number)
        with closing(make(link)) as role, link.beating(lambda: role.vitals() | {"ready": True}):
            while role.turn():
                pass

    hardware.keep_freed_memory()
    rpc._CLIENT_OPTIONS.append(("grpc.use_local_subchannel_pool", 1))  # a connection for each actor
    threading.excepthook = lambda failure: (threading.__excepthook__(failure), os._exit(1))
    for part in parts[1:]:
        threading.Thread(target=play, args=part, daemon=True).start()
    play(*parts[0])
