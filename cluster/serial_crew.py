"""Every role in turn, in this process."""

import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager

import torch

from pacecar.cluster.coordinator import Coordinator
from pacecar.cluster.link import Link, Role, Wiring
from pacecar.cluster.roster import Member, Roster
from pacecar.core.errors import RunError, explain
from pacecar.core.settings import Settings
from pacecar.learners import devices


class SerialCrew:
    """One thread and a fixed order, so that the same seed gives the same run. None is replaced."""

    def __init__(
        self,
        settings: Settings,
        wiring: Wiring,
        cast: Callable[[Member], Callable[[Link], Role]],
        coordinator: Coordinator,
        roster: Roster,
        stack: ExitStack,
    ) -> None:
        self._coordinator = coordinator
        stack.enter_context(devices.torch_threads(1))
        stack.enter_context(torch.random.fork_rng(devices=[]))

        def hire(role: str, count: int) -> Iterator[tuple[str, Role]]:
            roster.wanted[role] = count
            for rank in range(count):
                member = roster.enrol(role, rank, wiring.machine)
                link = stack.enter_context(closing(Link(wiring, member.number)))
                with _blaming(member.name):
                    player = stack.enter_context(closing(cast(member)(link)))
                link.beat(ready=True, **player.vitals())
                yield member.name, player

        list(hire("shard", settings.shards))
        self._actors = itertools.cycle(list(hire("actor", settings.actors)))
        self._evaluators = list(hire("evaluator", bool(settings.eval_every)))
        (self._learner,) = hire("learner", 1)
        self._rounds, self._working = settings.batch_rounds, {"learner"}

    def work(self, seconds: float) -> set[str]:
        until = time.monotonic() + seconds
        coordinator = self._coordinator
        while self._working and (coordinator.is_open or coordinator.stopping):
            for actor in itertools.islice(
                self._actors, 0 if coordinator.stopping else self._rounds
            ):
                _turn(*actor)
            self._working = set()  # and so it stays if the learner fails
            if _turn(*self._learner):
                self._working = {"learner"}
            if coordinator.evaluation_due:
                _turn(*self._evaluators[0])
            if time.monotonic() > until:
                break
        return self._working


def _turn(name: str, role: Role) -> bool:
    with _blaming(name):
        return role.turn()


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise RunError(f"{name} failed: {explain(error)}") from error
