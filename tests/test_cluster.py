"""Real Ray clusters on several hosts, which share nothing but a network."""

import signal

import chaos
import pytest
from clusters import Cluster
from helpers import eventually
from hosts import Network, needs

pytestmark = [pytest.mark.system, needs("redis-server"), pytest.mark.timeout(600)]


def test_machines_are_taken_up_and_dropped_and_two_learners_work_across_them():
    with Network() as network:
        cluster = Cluster(network)
        first, second = cluster.join("first"), cluster.join("second")
        for words, cause in (
            (["--actors", 5], "only 2 of the 5 CPUs for actors"),
            (["--device", "cuda"], "only 0 of the 1 GPUs for learners"),
        ):
            cluster.train("ppo", "--env", "CartPole-v1", *words)
            assert (cluster.command.wait(), cause in cluster.log) == (2, True), cluster.log
            assert not cluster.run.path.exists()

        cluster.train("ppo", "--env", "toys:SlowPole-v0", "--learners", 2, "--set", "tls=true")
        for host in (first, second):
            eventually(lambda: cluster.roles_on(host) == ["actor", "learner", "relay", "shard"])  # noqa: B023
        cluster.await_learning()
        spot = cluster.join("spot", role="actor", cores=2)
        eventually(lambda: cluster.roles_on(spot) == ["actor", "actor", "relay"])
        cluster.await_learning()
        spot.power_off()
        eventually(lambda: "the machine at 10.77.0.4 has left" in cluster.log)
        cluster.await_learning()
        assert len(cluster.summary()["processes"]) == 8

        cluster.command.children()[0].kill()
        hosts = (first, second)
        eventually(lambda: not list(chaos.leftovers(hosts)), seconds=30)
        summary = cluster.run.summary
        assert summary["ledger"]["balanced"]
        assert summary["max_lag"] <= 1
        assert "learner" not in summary["restarts"]
        stored = b"".join(each.read_bytes() for each in cluster.run.path.rglob("*.*"))
        assert b"sesame" not in stored + cluster.log.encode()


def test_a_run_that_waits_for_machines_says_for_what():
    with Network() as network:
        cluster = Cluster(network)
        waits = ["--actors", 2, "--set", "wait_for_machines=true"]
        cluster.train("a3c", "--env", "toys:SlowPole-v0", *waits)
        eventually(lambda: "2 CPUs for actors" in cluster.log)
        cluster.join("late")
        cluster.await_learning()
        cluster.command.children()[0].send_signal(signal.SIGTERM)
        assert cluster.command.wait() == 130
        assert cluster.run.checkpoints.load().manifest.steps_learned > 0


def test_a_run_outlasts_chaos():
    """A short form of benchmarks/faults.py. test_faults.py has the faults of single processes."""
    faults = ["kill learner", "restart Redis", "long partition", "kill relay", "short partition"]
    options = ["ppo", "--env", "toys:SlowPole-v0", "--steps", 100 * 1024]
    result = chaos.endure(options, faults, seed=0, games=5)
    summary = result["summary"]
    assert (result["status"], summary["steps"]) == (0, 100 * 1024), result["log"]
    assert summary["ledger"]["balanced"]
    assert result["mean"] > 100  # random play scores 22
