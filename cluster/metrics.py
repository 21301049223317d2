"""One Prometheus endpoint for the whole run. docs/monitoring.md lists what it serves."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from pacecar.cluster.journal import Journal
from pacecar.core.errors import InputError
from pacecar.core.run_folder import RECENT_GAMES

_LAG_BUCKETS = (0, 1, 2, 4, 8, 16, 64, 256, 1024)
_STAGES = ("actors", "replay", "learner")
_LABELS = {"shard": "replay"}

Series = Mapping[tuple[str, ...], float | None]


class Endpoint(Collector):
    """Takes its port at once, so that a busy one is refused before anything else starts."""

    def __init__(self, host: str, port: int) -> None:
        self.journal: Journal | None = None
        registry = CollectorRegistry()
        registry.register(self)
        try:
            self._server, _ = start_http_server(port, host, registry)
        except OSError as error:
            raise InputError(
                f"cannot serve metrics on {host}, port {port}: {error.strerror}"
            ) from error

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def collect(self) -> Iterable[Metric]:
        if not (journal := self.journal):
            return []
        with journal.lock:
            return [*_run_metrics(journal), *_health_metrics(journal), *_replay_metrics(journal)]


def _run_metrics(journal: Journal) -> Iterator[Metric]:
    totals, ledger = journal.totals, journal.ledger
    for name, role, value, meaning in (
        ("env_steps", "actor", ledger.produced, "Steps played."),
        ("games", "actor", totals.games, "Games finished."),
        ("learned_steps", "learner", ledger.consumed, "Fresh steps learned from."),
        ("replayed_steps", "learner", totals.steps_replayed, "Replayed steps learned from."),
        ("undone_steps", "learner", ledger.undone, "Steps undone by a return to a checkpoint."),
        ("updates", "learner", totals.updates, "Optimizer steps."),
    ):
        yield _counter(name, meaning, ["role"], {(role,): value})
    times: Series = dict(journal.pace.times.items())
    yield _counter("time_seconds", "Time spent, waits included.", ["role", "activity"], times)

    scores: Series = {("actor",): journal.score, ("evaluator",): journal.evaluation.get("mean")}
    meaning = f"Mean raw score of the last {RECENT_GAMES} games, or of the last evaluation."
    yield _gauge("score", meaning, ["role"], scores)
    reported: Series = {("learner", name): value for name, value in journal.metrics.items()}
    yield _gauge("training", "The algorithm's losses and diagnostics.", ["role", "name"], reported)

    lags = journal.lags
    histogram = HistogramMetricFamily(
        "pacecar_policy_lag", "Versions between playing a chunk and learning it.", labels=["role"]
    )
    buckets = [(str(top), sum(n for lag, n in lags.items() if lag <= top)) for top in _LAG_BUCKETS]
    total = sum(lag * n for lag, n in lags.items())
    histogram.add_metric(["learner"], [*buckets, ("+Inf", lags.total())], total)
    yield histogram


def _health_metrics(journal: Journal) -> Iterator[Metric]:
    roster, ledger, pace = journal.roster, journal.ledger, journal.pace
    for name, role, value, meaning in (
        ("machines", "driver", len(roster.machines), "Machines that the run may use."),
        ("buffered_steps", "replay", ledger.buffered, "Steps played and not yet learned from."),
        ("policy_lag_limit", "learner", pace.settings.lag_bound, "The bound on policy lag."),
        ("checkpoint_age_seconds", "learner", time.monotonic() - journal.saved_at, "Of the last."),
    ):
        yield _gauge(name, meaning, ["role"], {(role,): value})
    lost: Series = {("driver", reason): steps for reason, steps in ledger.lost.items()}
    yield _counter("lost_steps", "Steps that will never be learned from.", ["role", "reason"], lost)
    stages: Series = {("driver", stage): stage == pace.limited_by for stage in _STAGES}
    yield _gauge("limiting_stage", "1 for the busiest stage.", ["role", "stage"], stages)

    ready = Counter(member.role for member in roster.members.values() if member.ready)
    for family, name, counts, meaning in (
        (_gauge, "processes", ready, "Processes at work."),
        (_gauge, "processes_wanted", roster.wanted, "Processes that should be at work."),
        (_counter, "restarts", roster.restarts, "Processes that died, hung or failed."),
    ):
        by_role: Series = {(_LABELS.get(role, role),): counts[role] for role in list(roster.wanted)}
        yield family(name, meaning, ["role"], by_role)


def _replay_metrics(journal: Journal) -> Iterator[Metric]:
    known = [shard for shard in journal.roster.shards if shard in journal.shards]
    by_shard = {("replay", str(shard.rank)): journal.shards[shard] for shard in known}
    by_table = {
        (*labels, name): table
        for labels, shard in by_shard.items()
        for name, table in shard.tables.items()
    }
    for family, name, states, field, meaning in (
        (_counter, "replay_inserts", by_table, "inserted", "Chunks inserted."),
        (_counter, "replay_samples", by_table, "sampled", "Chunks served."),
        (_counter, "replay_evictions", by_table, "evicted", "Chunks evicted."),
        (_gauge, "replay_table_size", by_table, "size", "Chunks held."),
        (_counter, "replay_received_bytes", by_shard, "received_bytes", "Bytes inserted."),
        (_counter, "replay_sent_bytes", by_shard, "sent_bytes", "Bytes served."),
        (_gauge, "replay_stored_bytes", by_shard, "stored_bytes", "Bytes held."),
        (_gauge, "replay_limit_bytes", by_shard, "limit_bytes", "Bytes that may be held."),
    ):
        labels = ["role", "shard", "table"] if states is by_table else ["role", "shard"]
        yield family(name, meaning, labels, {k: getattr(v, field) for k, v in states.items()})


def _counter(name: str, meaning: str, labels: list[str], series: Series) -> Metric:
    return _filled(CounterMetricFamily(f"pacecar_{name}", meaning, labels=labels), series)


def _gauge(name: str, meaning: str, labels: list[str], series: Series) -> Metric:
    return _filled(GaugeMetricFamily(f"pacecar_{name}", meaning, labels=labels), series)


def _filled(family: CounterMetricFamily | GaugeMetricFamily, series: Series) -> Metric:
    for labels, value in series.items():
        if value is not None:
            family.add_metric(labels, value)
    return family
