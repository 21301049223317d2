"""Studies on a real Ray cluster, whose machines share no disk."""

import csv

import pytest
from clusters import Cluster
from helpers import eventually
from hosts import Network, needs

import pacecar

pytestmark = [pytest.mark.system, needs("redis-server"), pytest.mark.timeout(600)]


def test_a_comparison_runs_side_by_side_on_separate_machines_and_a_sweep_uses_them_too():
    with Network() as network:
        cluster = Cluster(network)
        head, workers = cluster.head, [cluster.join(name) for name in ("left", "right")]
        words = "compare ppo --env CartPole-v1 --time 10m --seeds 2 --games 2 --shards 1"
        words = ["pacecar", *words.split(), "--address", "auto", "--out", "study"]
        command = head.start(*words)
        runs = [pacecar.Run(head.path(f"study/ppo-seed{seed}")) for seed in (0, 1)]

        def both_learning():
            assert command.poll() is None
            summaries = [run.summary for run in runs if run.has_begun]
            return sum(each["updates"] > 0 for each in summaries) == 2 and summaries

        places = [{p["host"] for p in each["processes"]} for each in eventually(both_learning, 240)]
        assert places == [{worker.address} for worker in workers]
        command.children()[0].terminate()
        assert command.wait() == 130
        assert [run.summary["state"] for run in runs] == ["interrupted"] * 2

        head.append("sweep.yaml", "env: toys:Constant-v0\nsteps: 64\nlr: {grid: [0.1, 0.2]}")
        words = "pacecar sweep ppo --config sweep.yaml --address auto --out found"
        head.run(*words.split())
        with head.path("found/trials.csv").open() as file:
            assert [row["score"] for row in csv.DictReader(file)] == ["5.0", "5.0"]
