"""The real thing: the command, Ray, gRPC shards and Prometheus, each in its own process."""

import ipaddress
import json
import os
import pty
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import grpc
import pytest
from helpers import PACECAR, command, eventually, fetch, free_port
from live import background
from prometheus_client.parser import text_string_to_metric_families

import pacecar
from pacecar.core import rpc
from pacecar.core.access import Access

ENDLESS = ["train", "ppo", "--env", "CartPole-v1", "--steps", "1B", "--actors", "2", "--out", "run"]


def trained(*words, seed=1):
    result = command("train", *words, "--actors", 2, "--seed", seed, "--out", f"run{seed}")
    assert result.returncode == 0, result.stderr
    return pacecar.Run(f"run{seed}")


@pytest.mark.parametrize(
    ("name", "env", "steps", "target"),
    [
        ("ppo", "CartPole-v1", "100k", 475),
        ("a3c", "CartPole-v1", "60k", 120),
        ("acer", "CartPole-v1", "50k", 120),
        ("dpg", "Pendulum-v1", "14k", -500),
    ],
)
def test_classic_control_is_learned(name, env, steps, target):
    """PPO in full; the others in a quick form of `benchmarks/scores.py`, far above random play.

    Asynchronous runs do not repeat, and now and then one ends in a dip, so it has a second try.
    """

    def score(seed):
        run = trained(name, "--env", env, "--steps", steps, seed=seed)
        summary = run.summary
        assert summary["steps"] == summary["steps_learned"]
        assert summary["max_lag"] <= 1
        return pacecar.load(run).evaluate(30).mean

    assert score(seed=1) >= target or score(seed=2) >= target


def test_enduro_trains_quietly_without_lag_and_contacts_no_other_host():
    small = ["--set", "rollout=8", "--steps", "192", "--out", "run"]
    trace = ["strace", "-f", "--seccomp-bpf", "-qq", "-o", "trace", "-e", "connect,sendto,bind"]
    program = [sys.executable, "-c", "import ray, pacecar.__main__"]  # Ray's defaults load first
    words = [*trace * bool(shutil.which("strace")), *program, "train", "ppo", "--preset", "sb3"]
    result = subprocess.run([*words, *small], capture_output=True, text=True, check=True)
    assert pacecar.Run("run").summary.items() >= {"steps": 192, "max_lag": 0}.items()
    for line in result.stderr.splitlines():
        assert re.match(r"ppo on ALE/Enduro-v5: |writing /|\d+ steps \| ", line), line
    assert "limited by" in result.stderr

    if not shutil.which("strace"):
        pytest.skip("needs strace to see which addresses are used")
    found = re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', Path("trace").read_text())
    addresses = {ipaddress.ip_address(each.removeprefix("::ffff:")) for each in found}
    assert addresses
    assert all(address.is_loopback for address in addresses), addresses


@pytest.mark.parametrize(
    ("slow", "options"),
    [
        ("actors", ["acer", "--set", "env_kwargs.delay=0.002"]),
        ("learner", ["dpg", "--set", "env_kwargs.continuous=true", "--set", "minibatch=4"]),
    ],
)
def test_the_replay_ratio_holds_and_the_slow_stage_is_named(slow, options):
    ratio = ["--set", "replay_ratio=2.3", "--set", "replay_start=0"]
    summary = trained(*options, *ratio, "--env", "toys:Constant-v0", "--steps", 2500).summary
    assert summary["steps_replayed"] / summary["steps"] == pytest.approx(2.3, rel=0.05)
    assert summary["limited_by"] == slow


def test_a_live_run_is_private_and_observable_and_ctrl_c_saves_and_leaves_nothing():
    port = free_port()
    with background([*PACECAR, *ENDLESS, "--metrics-port", str(port)]) as live:
        titles = [" ".join(each.cmdline()) for each in live.family]
        roles = sorted(re.findall(r"ray::(\w+)\.play", " ".join(titles)))
        assert roles == ["Actor", "Actor", "Learner", "Shard", "Shard"]
        sockets = [
            c for each in live.family for c in each.net_connections() if c.status == "LISTEN"
        ]
        assert {c.laddr.ip.removeprefix("::ffff:") for c in sockets} == {"127.0.0.1"}
        assert json.loads(command("status", "run", "--json").stdout)["state"] == "running"
        (gcs,) = (each for each in live.family if each.name() == "gcs_server")
        (ray_port,) = (c.laddr.port for c in gcs.net_connections() if c.status == "LISTEN")
        with (
            rpc.connect(f"127.0.0.1:{ray_port}", Access("")) as channel,
            pytest.raises(grpc.RpcError) as refusal,
        ):
            channel.unary_unary("/ray.rpc.NodeInfoGcsService/GetClusterId")(b"", timeout=30)
        assert refusal.value.code() == grpc.StatusCode.UNAUTHENTICATED

        families = text_string_to_metric_families(fetch(f"http://127.0.0.1:{port}/metrics"))
        served = {family.name: family.samples for family in families}
        manual = (Path(__file__).parents[1] / "docs/monitoring.md").read_text()
        assert served.keys() == set(re.findall(r"^\| `(pacecar_\w+?)(?:_total)?`", manual, re.M))
        assert all(samples and samples[0].labels["role"] for samples in served.values())
        assert all(sample.value > 0 for sample in served["pacecar_replay_inserts"])

        os.killpg(live.process.pid, signal.SIGINT)
        output, _ = live.process.communicate(timeout=60)
        assert (live.process.returncode, live.leftovers()) == (130, [])
    assert "Traceback" not in output
    assert not list(Path("home").iterdir())
    run = pacecar.Run("run")
    assert run.summary["state"] == "interrupted"
    assert run.checkpoints.load().manifest.steps_learned == run.summary["steps_learned"] > 0


@pytest.mark.skipif(not shutil.which("prometheus"), reason="needs a Prometheus server")
def test_prometheus_scrapes_the_run_and_sigterm_saves():
    port, web = free_port(), f"127.0.0.1:{free_port()}"
    job = {"job_name": "pacecar", "static_configs": [{"targets": [f"127.0.0.1:{port}"]}]}
    Path("prometheus.yml").write_text(
        json.dumps({"scrape_configs": [job | {"scrape_interval": "1s"}]})
    )
    with subprocess.Popen(
        [
            "prometheus",
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
            f"--web.listen-address={web}",
        ],
        stderr=subprocess.DEVNULL,
    ) as prometheus:
        try:
            with background([*PACECAR, *ENDLESS, "--metrics-port", str(port)]) as live:
                query = f"http://{web}/api/v1/query?query=rate(pacecar_env_steps_total[1m])>0"
                eventually(lambda: '"role":"actor"' in fetch(query))
                os.killpg(live.process.pid, signal.SIGTERM)  # as `timeout` does
                assert live.process.wait(60) == 130
        finally:
            prometheus.kill()
    assert pacecar.Run("run").checkpoints.load().manifest.steps_learned > 0


def test_a_terminal_gets_a_live_line_and_kill_9_leaves_nothing():
    screen, terminal = pty.openpty()
    with background(
        ["env", "TERM=xterm", *PACECAR, *ENDLESS], stdout=terminal, stderr=terminal
    ) as live:
        shown = b""
        while shown.count(b"limited by") < 3:
            shown += os.read(screen, 4096)
        assert re.search(rb"\r[^\n]*[\d,]+ steps \| [\d,]+/s \| score [\d.]+ \| [\d:]+ left", shown)
        live.process.kill()
        eventually(lambda: not live.leftovers(), seconds=30)
    assert json.loads(command("status", "run", "--json").stdout)["state"] == "killed"


def test_an_environment_that_raises_ends_the_run_with_its_traceback():
    faulty = ["--env", "toys:Faulty-v0", "--set", "env_kwargs.fault=raise"]
    result = command("train", "ppo", *faulty, "--out", "run")
    assert result.returncode == 1
    assert re.search(r'toys.py", line \d+, in step\n.*the simulator broke', result.stderr)
    assert pacecar.Run("run").checkpoints.load().manifest.steps_learned > 0


SCRIPT = """
import gymnasium as gym, pacecar, ray, toys
from pacecar.cluster.local_ray import local_ray

class Mine(toys.Constant):
    pass

gym.register("Mine-v0", "__main__:Mine", max_episode_steps=7)
first = pacecar.train("a3c", env="Mine-v0", form="gradients", steps=2000, eval_every=1000, actors=2)
with local_ray(workers=1, gpus=0):  # as if the program had started a Ray of its own
    pacecar.resume(first, steps=4096, shards=1)
    assert ray.is_initialized()
print(first.path)
"""


def test_a_script_trains_twice_on_its_own_environment_with_gradients_from_actors():
    Path("script.py").write_text(SCRIPT)
    result = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    run = pacecar.Run(result.stdout.strip())
    assert run.summary["updates"] == run.summary["steps_learned"] / 512 == 8
    assert {game["score"] for game in run.episodes} == {7}
    assert ",10,7.0,0.0," in (run.path / "evaluations.csv").read_text()
