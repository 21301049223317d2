"""What the supervisor makes of failures that a real cluster would take long to show."""

import pytest
from helpers import noise, resolve

from pacecar import Run, RunError, api
from pacecar.cluster import control_pb2 as pb
from pacecar.cluster.coordinator import Coordinator
from pacecar.cluster.host import Failure
from pacecar.cluster.journal import Journal
from pacecar.cluster.pace import Pace
from pacecar.cluster.roster import Roster
from pacecar.cluster.site import Machine, Site
from pacecar.cluster.supervisor import Supervisor

DIED, RAISED = Failure("died", "died"), Failure("raised", "failed: no module")


class Scripted:
    """Processes start at once, and then fail as `fate` says."""

    def __init__(self):
        site = Site([Machine(name, name, 1, 10**10, 0) for name in "ab"], True, "redis://a")
        settings, spaces = resolve("ppo", **noise("ppo"), elastic=True)
        self.roster, first = Roster(site.machines), api._first_checkpoint(settings, spaces, None)
        pace, self.machines = Pace(settings, None), lambda: site.machines
        self.journal = Journal(Run("run"), settings, first, {}, pace, self.roster, 0, {})
        self.coordinator = Coordinator(settings, self.journal)
        self._supervisor = Supervisor(settings, site, 9, self, self.coordinator, self.journal)

    def run(self, fate, ticks):
        self._fate = fate
        for _ in range(ticks):
            self._supervisor.work(0)

    def start(self, member, avoiding):
        self.roster.hear(member, pb.Vitals(machine=member.machine, ready=True))

    def stop(self, member):
        pass

    def ended(self, seconds):
        fates = [(member, self._fate(member)) for member in self.roster.members.values()]
        for member, failure in fates:
            member.worked |= failure is None
        return [(member, failure) for member, failure in fates if failure]


@pytest.mark.parametrize(("failure", "ticks"), [(DIED, 5), (RAISED, 3)])
def test_a_role_that_fails_everywhere_ends_the_run(failure, ticks):
    crew = Scripted()
    crew.run(lambda member: failure if member.role == "actor" else None, ticks - 1)
    with pytest.raises(RunError, match="again and again, actor 0"):
        crew.run(lambda member: failure if member.role == "actor" else None, 1)


def test_any_number_of_deaths_is_borne_with_work_between_them():
    crew = Scripted()
    crew.run(lambda member: DIED if member.worked else None, 40)
    assert crew.roster.restarts["actor"] == 40


def test_a_machine_on_which_actors_keep_failing_is_left_out():
    crew = Scripted()
    crew.run(lambda member: RAISED if (member.role, member.machine) == ("actor", "b") else None, 9)
    assert [member.machine for member in crew.roster.of("actor")] == ["a"]


def test_a_machine_that_has_just_gone_costs_no_strikes():
    crew = Scripted()
    crew.run(lambda member: Failure("unplaced", "") if member.machine == "b" else None, 20)
    assert not crew.roster.restarts


def test_a_learner_that_dies_before_its_last_save_fails_the_run():
    crew = Scripted()
    crew.run(lambda member: None, 1)
    crew.coordinator.begun, crew.journal.ledger.consumed = True, 1024
    crew.coordinator.stop()
    with pytest.raises(RunError, match="learner 0 died before the last save"):
        crew.run(lambda member: DIED if member.role == "learner" else None, 1)
