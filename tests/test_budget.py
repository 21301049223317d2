"""The rate limiter, under any order of events."""

from random import Random

from hypothesis import given
from hypothesis import strategies as st

from pacecar.replay.budget import Budget

small = st.integers(1, 4)


@given(small, st.integers(0, 3), small, st.booleans(), st.integers(0, 2**32))
def test_lag_is_bounded_and_nothing_deadlocks(batch_rounds, max_lag, actors, resizes, seed):
    budget, random = Budget(batch_rounds, max_lag, rounds=25 * batch_rounds), Random(seed)
    versions, playing, learned = {}, [], []

    def issue():  # to an actor whose weights may be late
        version = random.randint(budget.needed_version, budget.version)
        playing.append(budget.issue(version))
        versions[playing[-1]] = version

    def deliver():
        budget.deliver(playing.pop(random.randrange(len(playing))))

    def resize():
        budget.batch_rounds = random.randint(1, 9)

    def learn():
        version, tickets = budget.version, budget.advance()
        assert all(0 <= version - versions[ticket] <= max_lag for ticket in tickets)
        assert resizes or len(tickets) == batch_rounds
        learned.extend(tickets)
        assert budget.floor == min({*range(len(versions) + 1)} - {*learned})

    speeds = {event: 10 ** random.uniform(-2, 2) for event in (issue, deliver, budget.claim, learn)}
    while not budget.spent:
        possible = {
            issue: budget.can_issue() and len(playing) < actors,
            deliver: playing,
            budget.claim: budget.can_claim() and len(budget.claims) < 2,
            learn: budget.claims,
        }
        events = [event for event, allowed in possible.items() if allowed]
        assert events, "deadlock"
        random.choices(events, [speeds[event] for event in events])[0]()
        if resizes and random.random() < 0.1:
            resize()

    assert sorted(learned) == sorted(versions) == list(range(len(versions)))
    assert 0 <= len(learned) - 25 * batch_rounds < (9 if resizes else 1)
