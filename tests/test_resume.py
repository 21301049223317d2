"""What a run takes with it from one sitting to the next."""

import gc
import struct
import sys
from pathlib import Path

import pytest
from crashing import kill_while_saving
from helpers import noise, train
from tensorboardX.proto.event_pb2 import Event

import pacecar
from pacecar.cluster.journal import Journal
from pacecar.cluster.site import Machine, Site
from pacecar.core.checkpoints import Checkpoints
from pacecar.sittings import Sitting

ACER = noise("acer") | {"envs": 4, "rollout": 8, "replay_start": 256, "replay_size": 384}


def saved_replay(run):
    return [chunk for segment in run.replay for chunk in segment]


def test_replay_comes_back_whole_on_other_shards_and_only_new_chunks_are_written():
    run = train("acer", **ACER, steps=256)
    first, files = saved_replay(run), {*run.path.glob("replay/*")}
    assert len({*first}) == 256 / 8

    before = run.summary["steps_replayed"]
    summary = pacecar.resume(run, steps=288, shards=3, quiet=True).summary
    assert summary["steps_replayed"] == before + 2 * 32  # at once, without refilling
    assert summary["ledger"]["replay"] == {"stored": 288, "held": 288, "evicted": 0, "lost": 0}
    assert {*run.path.glob("replay/*")} > files
    assert saved_replay(run)[:32] == first
    assert len({*saved_replay(run)}) == len(saved_replay(run)) == 288 / 8

    pacecar.resume(run, steps=2000, shards=1, quiet=True)
    assert len(saved_replay(run)) == 384 / 8
    assert not {*saved_replay(run)} & {*first}


def test_damage_is_passed_over_and_the_return_is_marked(caplog):
    run = train("acer", **ACER, steps=256)
    pacecar.resume(run, steps=320, quiet=True)
    max(run.path.glob("checkpoints/*/policy.safetensors")).write_bytes(b"")
    min(run.path.glob("replay/*")).write_bytes(b"")
    with (run.path / "episodes.csv").open("a") as file:
        file.write("32")

    summary = pacecar.resume(run, steps=352, quiet=True).summary
    assert caplog.text.count("is damaged") == 2
    assert (summary["steps"], summary["ledger"]["undone"]) == (352, 64)
    assert run.checkpoints.load().manifest.steps_learned == 288
    assert run.events[-1].items() >= {"event": "returned", "step": 320}.items()
    assert max(game["step"] for game in run.episodes) <= 352


def test_the_same_command_takes_up_its_run_and_no_other():
    def again(name="acer", **changes):
        return train(name, **ACER | {"steps": 64} | changes, out="run", or_resume=True).summary

    first = again()
    assert again() == first
    assert again(steps=128, shards=3)["steps"] == 128
    for changes, cause in (({"lr": 0.5}, "with lr 0.003"), ({"name": "ppo"}, "a run of acer")):
        with pytest.raises(pacecar.InputError, match=cause):
            again(**changes)


def test_the_same_command_takes_up_a_timed_run_whose_config_says_no_steps():
    first = train("acer", **ACER, time="0.2s", steps=None, out="run").summary
    longer = first["training_seconds"] + 0.2
    again = train("acer", **ACER, time=longer, steps=None, out="run", or_resume=True)
    assert again.summary["steps"] > first["steps"]


def test_sizes_stay_on_the_same_machine_unless_they_no_longer_suit():
    run = train("acer", **ACER, steps=32, device="auto", shards=3, replay_memory="30MB")

    def sizes(**given):
        sitting = Sitting(run.checkpoints.load().manifest, run.summary, given)
        return sitting.values(Site.local()).keys() & {"shards", "replay_memory"}

    assert sizes(device=run.summary["hardware"]["device"]) == {"shards", "replay_memory"}
    assert sizes(serial=False) == {"replay_memory"}


def test_a_run_that_failed_at_its_very_end_makes_up_for_the_steps_it_had_not_saved(monkeypatch):
    def again():
        return train("acer", **ACER, steps=64, out="run", or_resume=True)

    def fail_when_trained(checkpoints, checkpoint, keep):
        if checkpoint.manifest.steps:
            raise OSError(28, "No space left on device")
        save(checkpoints, checkpoint, keep)

    save = Checkpoints.save
    monkeypatch.setattr(Checkpoints, "save", fail_when_trained)
    with pytest.raises(pacecar.RunError):
        again()
    monkeypatch.setattr(Checkpoints, "save", save)
    for _ in range(2):
        summary = again().summary
        assert (summary["steps"], summary["steps_learned"], summary["state"]) == (
            128,
            64,
            "finished",
        )


def test_in_serial_an_environment_that_raises_costs_no_learning():
    with pytest.raises(pacecar.RunError, match="the simulator broke"):
        train("ppo", env="toys:Faulty-v0", env_kwargs={"fault": "raise"}, out="run")
    assert pacecar.Run("run").checkpoints.load().manifest.steps_learned == 3 * 1024


def test_an_elastic_run_keeps_its_cap_and_its_actors_size_on_another_cluster():
    run = train("acer", **ACER, steps=32, elastic=True, max_actors=20)
    sitting = Sitting(run.checkpoints.load().manifest, run.summary, {"serial": False})
    site = Site([Machine("big", "", 64, 10**11, 0)], clustered=True, redis="redis://big")
    assert sitting.values(site).items() >= {"actors": 20, "envs": 40, "elastic": True}.items()


def test_a_folder_always_resumes_after_a_kill():
    """A short form of benchmarks/crashes.py."""
    kill_while_saving(Path("run").absolute(), kills=8, seed=0)


def test_memory_is_flat_once_the_table_is_full(monkeypatch):
    """Python's own, exactly. benchmarks/soak.py watches the whole processes for an hour."""
    held, add_lesson = {}, Journal.add_lesson

    def add_and_weigh(journal, lesson):
        add_lesson(journal, lesson)
        if (steps := journal.ledger.consumed) in (1600, 8000):
            journal.write("running")
            gc.collect()
            sys._clear_type_cache()
            held[steps] = sys.getallocatedblocks()

    monkeypatch.setattr(Journal, "add_lesson", add_and_weigh)
    monkeypatch.setattr("pacecar.cluster.pace._RECENT_SECONDS", 0)
    monkeypatch.setattr("pacecar.algorithms.graphs._MAX_GRAPHS", 2)  # so that they too are full
    train("acer", **ACER, replay_ratio=1, steps=8000)
    assert held[8000] - held[1600] < 400  # not even one object for each round


def test_tensorboard_gets_the_scores_and_losses_of_every_sitting():
    run = train("ppo", env="toys:Constant-v0", steps=1024)
    pacecar.resume(run, steps=2048, quiet=True)
    points = set()
    for file in run.path.glob("tensorboard/events.out.tfevents.*"):
        records = file.read_bytes()
        while records:
            (size,) = struct.unpack_from("<Q", records)
            event, records = Event.FromString(records[12 : 12 + size]), records[16 + size :]
            points |= {(each.tag, event.step, each.simple_value) for each in event.summary.value}
    assert points > {("games/score", 1024, 5), ("games/score", 2048, 5)}
    assert "training/entropy" in {tag for tag, _, _ in points}
