"""Processes die, hang and raise under a real local Ray, and the run goes on."""

import os
import shutil
import signal
import subprocess
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from helpers import PACECAR, command, eventually, fetch, free_port
from live import RedisServer, background

import pacecar

FLAKY = ["--env", "toys:Flaky-v0", "--set", "env_kwargs.delay=0.001", "--actors", "2"]
ENDLESS = [*FLAKY, "--steps", "1B", "--out", "run"]


def interrupt(live):
    """Returns the output, and the summary, whose ledger must balance."""
    live.process.terminate()
    output, _ = live.process.communicate(timeout=60)
    assert live.process.returncode == 130, output
    eventually(lambda: not live.leftovers(), seconds=30)
    summary = live.run.summary
    ledger = summary["ledger"]
    assert summary["steps"] == ledger["consumed"] + sum(ledger["lost"].values())
    assert (np.diff([game["step"] for game in live.run.episodes]) >= 0).all()
    return output, summary


def harm(live, name, number=signal.SIGKILL):
    victim = live.member(name)
    victim.send_signal(number)
    eventually(lambda: live.member(name) != victim)
    live.wait_for_updates()


@pytest.mark.skipif(not shutil.which("redis-server"), reason="needs a Redis server")
def test_every_role_is_replaced_when_killed_and_a_redis_restart_heals():
    port = free_port()
    words = [*PACECAR, "train", "acer", *ENDLESS, "--metrics-port", str(port)]
    with closing(RedisServer()) as server, background([*words, "--redis", server.url]) as live:
        for name in ("actor 1", "shard 0", "relay 0", "learner 0"):
            harm(live, name)
        server.close()
        eventually(lambda: any("Redis" in event["text"] for event in live.run.events))
        server.start()
        for _ in range(2):
            live.wait_for_updates()
        served = fetch(f"http://127.0.0.1:{port}/metrics").splitlines()
        for role, count in {"actor": 2, "replay": 2, "relay": 1, "learner": 1}.items():
            assert f'pacecar_processes{{role="{role}"}} {count}.0' in served
            assert f'pacecar_restarts_total{{role="{role}"}} 1.0' in served
        assert sum(line.startswith("pacecar_replay_stored_bytes{") for line in served) == 2
        assert "returns to a checkpoint" in command("status", "run").stdout
        output, summary = interrupt(live)
        assert not server.client.keys()
    assert summary["restarts"] == {"actor": 1, "shard": 1, "relay": 1, "learner": 1}
    assert "pacecar: shard 0 died" in output
    assert "sesame" not in output + "".join(map(Path.read_text, live.run.path.glob("*.*l")))
    assert summary["max_lag"] <= 1

    ledger, manifest = summary["ledger"], live.run.checkpoints.load().manifest
    assert manifest.steps_learned == ledger["consumed"] - ledger["undone"] < ledger["consumed"]
    replay = ledger["replay"]
    assert (
        replay["stored"] == replay["held"] + replay["evicted"] + replay["lost"] > 0 < replay["lost"]
    )


def test_the_frozen_the_hung_and_an_environment_that_raises_once_are_replaced():
    patience = ["--set", "silence_timeout=5", "--set", "stall_timeout=8"]
    with background([*PACECAR, "train", "ppo", *ENDLESS, *patience]) as live:
        harm(live, "shard 1", signal.SIGSTOP)
        for count, fault in enumerate(("hang", "raise"), 1):
            Path(fault).touch()
            eventually(lambda: live.summary()["restarts"].get("actor") == count)  # noqa: B023
            live.wait_for_updates()
        output, summary = interrupt(live)
    for cause in ("shard 1 fell silent", "hung in its work", "ZeroDivisionError: just this once"):
        assert cause in output
    assert summary["ledger"]["lost"]["actor"] == 2 * 512


def test_learners_restart_together_and_a_killed_command_resumes_with_a_mark():
    options = ["--learners", "2", "--set", "checkpoint_every=1h"]
    with background([*PACECAR, "train", "a3c", *ENDLESS, *options]) as live:
        other = live.member("learner 0")
        harm(live, "learner 1")
        assert live.member("learner 0") != other
        live.process.kill()
        eventually(lambda: not live.leftovers(), seconds=30)
    before = live.run.summary
    assert before["restarts"] == {"learner": 1}
    after = pacecar.resume("run", steps=before["steps"] + 1, serial=True, quiet=True).summary
    assert after["steps"] == before["steps"] + 1024
    assert after["ledger"]["balanced"]
    assert after["ledger"]["undone"] == before["steps_learned"]  # it had saved only its start
    events = [event["event"] for event in live.run.events]
    assert events == ["lost", "returned", "resumed", "returned"]


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to mount a small disk")
def test_a_full_disk_ends_the_run_and_leaves_a_checkpoint_that_opens():
    script = """
    mkdir disk && mount -t tmpfs -o size=600k small disk || exit 77
    "$@" train ppo --env CartPole-v1 --serial --set checkpoint_every=0.1 \
        --set keep_checkpoints=1000 --out disk/run
    echo "status $?" && cp -r disk/run run
    """
    words = ["unshare", "--mount", "sh", "-c", script, "sh", *PACECAR]
    result = subprocess.run(words, capture_output=True, text=True, check=True)
    assert result.stdout == "status 1\n"
    assert "No space left on device" in result.stderr
    assert "Traceback" not in result.stderr
    run = pacecar.Run("run")
    assert run.checkpoints.load().manifest.steps_learned > 0
    steps = run.summary["steps"]
    assert pacecar.resume(run, steps=steps + 1, quiet=True).summary["ledger"]["balanced"]
