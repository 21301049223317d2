"""Which machine of a cluster a process goes to."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence

from pacecar.cluster.roster import Member
from pacecar.cluster.site import Machine
from pacecar.core.settings import Settings


class Placement:
    """Each choice is taken to be acted on, and counts toward the next."""

    def __init__(
        self,
        settings: Settings,
        on_gpu: bool,
        machines: Sequence[Machine],
        members: Iterable[Member],
        suspects: Collection[str] = (),
    ) -> None:
        """`suspects` have lately fallen silent, and come last. Ray takes longer to give them up."""
        self._settings, self._on_gpu = settings, on_gpu
        self._machines, self._suspects = machines, suspects
        self._hosted: dict[str | None, Counter[str]] = defaultdict(Counter)
        for member in members:
            self._hosted[member.machine][member.role] += 1

    def room_for_actors(self) -> int:
        return sum(map(self._room, self._offering("actor")))

    def room_for_learners(self) -> int:
        """With none of them placed yet."""
        machines = self._offering("learner")
        if self._on_gpu:
            return sum(machine.gpus for machine in machines)
        return self._settings.learners if machines else 0

    def choose(self, role: str) -> Machine | None:
        """None if no machine has room. An actor may then still take a core that was kept free."""

        def order(machine: Machine) -> tuple[float, ...]:
            hosted = self._hosted[machine.id]
            if role == "actor":  # in proportion to their room
                fullness = hosted[role] / self._room(machine)
                return machine.id in self._suspects, fullness, -machine.cores
            apart = hosted[role], hosted["learner"] + hosted["shard"]
            return machine.id in self._suspects, *apart, -machine.cores

        fitting = [machine for machine in self._offering(role) if self._fits(role, machine)]
        if chosen := min(fitting, key=order, default=None):
            self._hosted[chosen.id][role] += 1
        return chosen

    def _offering(self, role: str) -> list[Machine]:
        role = "actor" if role == "evaluator" else role
        return [machine for machine in self._machines if machine.takes(role)]

    def _fits(self, role: str, machine: Machine) -> bool:
        hosted = self._hosted[machine.id][role]
        if role == "learner" and self._on_gpu:
            return hosted < machine.gpus
        return role != "actor" or hosted < self._room(machine)

    def _room(self, machine: Machine) -> int:
        """Its cores, less those of other roles. Those mostly wait on a small machine."""
        hosted = self._hosted[machine.id]
        learner = 2 if self._on_gpu else self._settings.learner_threads
        taken = learner * hosted["learner"] + hosted["shard"] + hosted["evaluator"]
        return min(machine.seats, max(2, machine.cores - taken))
