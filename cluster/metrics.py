"""One Prometheus endpoint for the whole run. docs/monitoring.md lists what it serves."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

import grpc
from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from pacecar.cluster.journal import RECENT_GAMES, Journal
from pacecar.core.errors import InputError
from pacecar.replay import replay_pb2
from pacecar.replay.client import ReplayClient

_LAG_BUCKETS = (0, 1, 2, 4, 8, 16, 64)

Series = Mapping[tuple[str, ...], float | None]


class Endpoint(Collector):
    """Takes its port at once, so that a busy one is refused before anything else starts."""

    def __init__(self, port: int) -> None:
        self.journal: Journal | None = None
        self.replay: ReplayClient | None = None
        registry = CollectorRegistry()
        registry.register(self)
        try:
            self._server, _ = start_http_server(port, "127.0.0.1", registry)
        except OSError as error:
            raise InputError(f"cannot serve metrics on port {port}: {error.strerror}") from error

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def collect(self) -> Iterable[Metric]:
        families: list[Metric] = []
        if self.journal:
            with self.journal.lock:
                families += _run_metrics(self.journal)
        if self.replay:
            with suppress(grpc.RpcError):  # the driver reports a lost shard; the rest still serve
                families += _replay_metrics(self.replay.describe(timeout=2))
        return families


def _run_metrics(journal: Journal) -> Iterator[Metric]:
    totals = journal.totals
    for name, role, value, meaning in (
        ("env_steps", "actor", totals.steps, "Steps played."),
        ("games", "actor", totals.games, "Games finished."),
        ("learned_steps", "learner", totals.steps_learned, "Fresh steps learned from."),
        ("replayed_steps", "learner", totals.steps_replayed, "Replayed steps learned from."),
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


def _replay_metrics(shards: list[replay_pb2.ShardState]) -> Iterator[Metric]:
    by_shard = {("replay", str(index)): shard for index, shard in enumerate(shards)}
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
