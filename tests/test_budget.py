"""The rate limiter, under any order of events."""

import heapq
from random import Random

from hypothesis import given
from hypothesis import strategies as st

from pacecar.replay.budget import Budget

small = st.integers(1, 4)


@given(small, st.integers(0, 3), small, small, st.integers(0, 2**32))
def test_lag_is_bounded_and_nothing_deadlocks(batch_rounds, max_lag, actors, shards, seed):
    budget, random = Budget(batch_rounds, max_lag, batches=25), Random(seed)
    queues = [[] for _ in range(shards)]
    versions, playing, inserted, fetched, learned = {}, [], [], [], []

    def issue():
        playing.append(budget.issue())
        versions[playing[-1]] = budget.version

    def insert():
        inserted.append(playing.pop(random.randrange(len(playing))))
        heapq.heappush(queues[inserted[-1] % shards], inserted[-1])

    def deliver():
        budget.deliver(inserted.pop(random.randrange(len(inserted))))

    def fetch():
        fetched.append([heapq.heappop(queues[ticket % shards]) for ticket in budget.claim()])

    def learn():
        assert all(budget.version - versions[ticket] <= max_lag for ticket in fetched[0])
        learned.extend(fetched.pop(0))
        budget.advance()

    speeds = {
        event: 10 ** random.uniform(-2, 2) for event in (issue, insert, deliver, fetch, learn)
    }
    while not budget.spent:
        possible = {
            issue: budget.can_issue() and len(playing) + len(inserted) < actors,
            insert: playing,
            deliver: inserted,
            fetch: budget.can_claim() and len(fetched) < 2,
            learn: fetched,
        }
        events = [event for event, allowed in possible.items() if allowed]
        assert events, "deadlock"
        random.choices(events, [speeds[event] for event in events])[0]()

    assert sorted(learned) == sorted(versions) == list(range(25 * batch_rounds))
