"""Whoever dies and whenever, every step is accounted for and the run reaches its end."""

from collections import Counter
from random import Random

from helpers import noise, resolve
from hypothesis import given
from hypothesis import strategies as st

from pacecar import Run
from pacecar.cluster import control_pb2 as pb
from pacecar.cluster.dispatch import Dispatch
from pacecar.cluster.journal import Journal
from pacecar.cluster.ledger import Ledger
from pacecar.cluster.pace import Pace
from pacecar.cluster.roster import Roster


@given(st.integers(0, 2**32), st.integers(0, 2), st.booleans())
def test_the_ledger_matches_what_really_became_of_each_round(seed, max_lag, stops_early):
    settings, _ = resolve("ppo", **noise("ppo"), envs=2, rollout=5, steps=400, max_lag=max_lag)
    random, roster = Random(seed), Roster([])
    journal = Journal(Run("run"), settings, None, {}, Pace(settings, None), roster, 0, {})
    dispatch, ledger = Dispatch(settings, journal), journal.ledger
    budget, fates, held = dispatch.budget, {}, {}  # by ticket; tickets by shard address

    def hire(role, rank):
        member = roster.enrol(role, rank, None)
        if role == "shard":
            roster.hear(member, pb.Vitals(address=str(member.number)))
            held[str(member.number)] = set()

    def lend():
        if idle := [each for each in roster.of("actor") if each not in dispatch.loans]:
            fates[dispatch.lend(random.choice(idle), budget.version).ticket] = "playing"

    def deliver():
        actor = random.choice(list(dispatch.loans))
        credit = dispatch.loans[actor].credit
        queue = held.get(credit.shards[credit.shard])
        fates[credit.ticket] = "shard" if queue is None else "queued"
        (set() if queue is None else queue).add(credit.ticket)
        for _ in range(2):  # the call is repeated
            dispatch.deliver(actor, pb.Round(ticket=credit.ticket, steps=5))

    def claimed(claim):
        return [each for holding in claim.holdings for each in holding.tickets]

    def learn():
        claim = dispatch.claims[budget.version]
        whole = all(each.shard in held for each in claim.holdings if each.tickets)
        fates.update(dict.fromkeys(claimed(claim), "consumed" if whole else "shard"))
        dispatch.settle(5 * len(claimed(claim)) * whole, otherwise="shard")

    def kill():
        victim = random.choice(list(roster.members.values()))
        doomed = {each for claim in dispatch.claims.values() for each in claimed(claim)}
        if victim in dispatch.loans:
            fates[dispatch.loans[victim].credit.ticket] = "actor"
        elif victim.role == "learner":
            fates.update(dict.fromkeys(doomed, "learner"))
        elif victim.role == "shard":
            gone = held.pop(str(victim.number)) - doomed
            fates.update({each: "shard" for each in gone if fates[each] == "queued"})
        roster.remove(victim)
        dispatch.write_off(victim, victim.role)
        hire(victim.role, victim.rank)

    for role, rank in (("actor", 0), ("actor", 1), ("shard", 0), ("shard", 1), ("learner", 0)):
        hire(role, rank)
    while not (budget.spent or (stops_early and random.random() < 0.01)):
        possible = {
            lend: budget.can_issue(),
            deliver: dispatch.loans,
            dispatch.claim: budget.can_claim() and len(dispatch.claims) < 2,
            learn: dispatch.claims,
        }
        events = [event for event, allowed in possible.items() if allowed]
        assert events, "deadlock"
        (kill if random.random() < 0.1 else random.choice(events))()
        assert ledger.as_dict()["balanced"]
    dispatch.close()

    truth = Counter("stop" if fate in ("playing", "queued") else fate for fate in fates.values())
    assert ledger.produced == 5 * len(fates)
    assert stops_early or ledger.produced == 400
    assert (ledger.consumed, ledger.buffered) == (5 * truth["consumed"], 0)
    assert ledger.lost == {reason: 5 * truth[reason] for reason in ledger.lost}


def test_a_learner_that_miscounts_unbalances_the_ledger():
    ledger = Ledger(round_steps=5)
    ledger.store(ticket=0, shard=0, steps=5)
    ledger.consume([0], steps=4)
    assert not ledger.as_dict()["balanced"]
