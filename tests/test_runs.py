"""Whole runs in one process: the folder, repeats, resuming, loading, and every kind of space."""

import json
import shutil
import signal
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import ALGORITHMS, build, noise, played, resolve, train
from torch.testing import assert_close

import pacecar
from pacecar import api
from pacecar.algorithms import weights
from pacecar.algorithms.encoders import VectorEncoder
from pacecar.cli import main
from pacecar.cluster.driver import drive
from pacecar.cluster.job import Start
from pacecar.cluster.site import Site
from pacecar.core import checkpoints
from pacecar.learners import devices
from pacecar.learners.feed import Meal
from pacecar.learners.learner import Learner

TINY = {"envs": 4, "rollout": 8, "minibatch": 16, "steps": 96}


def tiny(name, *space, **kwargs):
    replay = {"replay_start": 0, "replay_ratio": 1.5} if name in ("acer", "dpg") else {}
    return TINY | replay | noise(name, *space, **kwargs)


def policy_of(run):
    return run.checkpoints.load().policy


def output(capsys, *words):
    capsys.readouterr()
    assert main([str(word) for word in words]) == 0
    return capsys.readouterr().out


def test_the_run_folder_keeps_its_contract(capsys):
    run = train("ppo", env="CartPole-v1", steps="2k", eval_every=1000, eval_games=3)
    summary, episodes = run.summary, run.episodes
    expected = {"format_version": 1, "algorithm": "ppo", "env": "CartPole-v1", "state": "finished"}
    assert summary.items() >= (expected | {"steps": 2048, "games": len(episodes)}).items()
    assert summary["seconds"] > summary["training_seconds"] > 0 < summary["steps_per_second"]
    assert summary["versions"]["torch"] == torch.__version__
    assert summary["hardware"]["device"] == "cpu"

    assert all(game["score"] == game["length"] for game in episodes)
    for column in ("step", "seconds"):
        assert (np.diff([game[column] for game in episodes]) >= 0).all()
    reported = json.loads((run.path / "metrics.jsonl").read_text().splitlines()[-1])
    assert reported.keys() > {"kl", "clip_fraction", "entropy", "explained_variance", "grad_norm"}
    assert {path.suffix for path in run.path.glob("checkpoints/*/*")} == {".json", ".safetensors"}
    rows = (run.path / "evaluations.csv").read_text().splitlines()
    assert [row.split(",")[0:3:2] for row in rows] == [
        ["step", "games"],
        ["1024", "3"],
        ["2048", "3"],
    ]

    result = json.loads(output(capsys, "eval", run.path, "--games", 7, "--json"))
    assert result.keys() >= {"games", "mean", "std", "min", "max", "scores", "lengths"}
    assert (result["games"], result["mean"]) == (7, np.mean(result["lengths"]))
    assert f"mean {result['mean']:.1f} (95% interval" in output(
        capsys, "eval", run.path, "--games", 7
    )
    assert json.loads(output(capsys, "status", run.path, "--json")) == summary


@pytest.mark.parametrize("name", ALGORITHMS)
def test_the_same_seed_and_the_saved_config_give_identical_weights(name):
    first = train(name, **tiny(name), lstm=True)
    again = pacecar.train(name, config=first.path / "config.yaml", quiet=True)
    assert policy_of(again) == policy_of(first)
    assert policy_of(train(name, **tiny(name), lstm=True, seed=1)) != policy_of(first)


@pytest.mark.parametrize(
    ("name", "observations", "actions", "more"),
    [
        ("ppo", "channels_last", "multi", {"lstm": True}),
        ("ppo", "grid", "unbounded", {}),
        ("ppo", "deep", "discrete", {"image_size": 40, "channels": [8, 8, 8]}),
        ("a3c", "channels_first", "box", {"grayscale": True}),
        ("a3c", "discrete", "multi", {"form": "gradients", "lstm": True}),
        ("acer", "float_image", "discrete", {"lstm": True}),
        ("dpg", "grey", "box", {"lstm": True, "prioritized": True}),
        ("dpg", "discrete", "box", {"twin_critics": True, "target_noise": 0.2, "actor_delay": 2}),
    ],
)
def test_every_kind_of_space_trains_and_plays_in_a_plain_loop(name, observations, actions, more):
    run = train(name, **tiny(name, observations, actions=actions), **more)
    assert run.summary["updates"] > 0
    agent = pacecar.load(run)
    env = agent.make_env(end_chance=0)
    observation, _ = env.reset(seed=0)
    for _ in range(3):
        action = agent.act(observation)
        assert env.action_space.contains(action)
        observation = env.step(action)[0]
    with pytest.raises(pacecar.InputError, match="make_env"):
        agent.act(np.zeros((9, 9)))


@pytest.mark.parametrize(
    ("name", "preset"), [*((n, "paper") for n in ALGORITHMS[:3]), ("dpg", None)]
)
def test_the_papers_network_trains_on_enduro(name, preset):
    small = {"envs": 2, "rollout": 4, "steps": 16, "lstm": True}
    small |= {"replay_start": 0} if name in ("acer", "dpg") else {}
    short = {"max_num_frames_per_episode": 60}
    run = train(name, preset=preset, **small, env_kwargs=short)
    assert run.summary["updates"] >= 2
    assert pacecar.load(run).evaluate(1).scores == [0]


@pytest.mark.parametrize("name", ALGORITHMS)
def test_a_restored_learner_makes_the_same_next_update(name):
    def learn(learner, batch):
        torch.manual_seed(1)
        learner.learn(Meal(batch, batch.adding(weight=torch.ones_like(batch["reward"]))), 0.7)
        return learner.policy_weights(), learner.training_state()

    algorithm = build(name, **tiny(name, "grey"))
    first, second = played(algorithm, rounds=2)
    original = Learner(algorithm, devices.CPU)
    saved = learn(original, first)
    restored = Learner(build(name, **tiny(name, "grey")), devices.CPU)
    restored.restore(*saved)
    assert learn(restored, second) == learn(original, second)


def test_resume_continues_the_counts_with_other_numbers_of_actors():
    run = train("acer", **tiny("acer"))
    before, games = run.summary, run.episodes
    with pytest.raises(pacecar.InputError, match="has finished"):
        pacecar.resume(run)
    with pytest.raises(pacecar.InputError, match="already has 96 steps"):
        pacecar.resume(run, steps=50)

    after = pacecar.resume(run, steps=192, actors=1, shards=3, quiet=True).summary
    assert (after["steps"], after["updates"]) == (192, 2 * before["updates"])
    assert run.episodes[: len(games)] == games
    assert all(96 < game["step"] <= 192 for game in run.episodes[len(games) :])

    later = pacecar.resume(run, time="0.5s", actors=3, quiet=True).summary
    assert later["steps"] > 192
    assert later["training_seconds"] >= after["training_seconds"] + 0.5


def test_a_short_sitting_keeps_the_runs_end_and_its_sizes():
    def interrupt(progress):
        signal.raise_signal(signal.SIGINT)

    settings, spaces = resolve("ppo", **noise("ppo"), time="10h", serial=True, replay_memory="30MB")
    run = pacecar.Run("run")
    start = Start(api._first_checkpoint(settings, spaces, None), max_actors=2)
    with pytest.raises(KeyboardInterrupt):
        drive(run, settings, Site.local(), start, time.monotonic(), interrupt)
    steps = run.summary["steps"]
    assert pacecar.resume(run, time="0.5s", quiet=True).summary["steps"] > steps
    assert run.checkpoints.load().manifest.settings == settings.model_dump(mode="json")


def test_a_users_network_may_be_partly_frozen_and_differ_in_training():
    run = train("a3c", **tiny("a3c"), network="toys:Pretrained", form="gradients")
    agent = pacecar.load(run, greedy=True)
    assert len({agent.act(np.ones(3)) for _ in range(20)}) == 1


def test_a_run_starts_from_another_runs_weights():
    source = train("ppo", **tiny("ppo"), normalize_observations=False, normalize_values=False)
    settings = tiny("ppo") | {"seed": 5, "lr": 1e-12, "normalize_values": False}
    heir = train("ppo", **settings, init_from=source.path, entropy_weight=0.5)
    assert pacecar.load(heir).policy.entropy_weight == 0.5
    assert_close(*(list(pacecar.load(each).policy.parameters()) for each in (heir, source)))
    with pytest.raises(pacecar.InputError, match="do not fit"):
        train("ppo", **settings, init_from=source.path, lstm=True, out="never")
    assert not Path("never").exists()


def test_a_users_network_that_has_changed_is_refused_by_name(monkeypatch):
    run = train("ppo", **tiny("ppo"), network="toys:Pretrained")
    monkeypatch.setattr("toys.Pretrained", VectorEncoder)
    for reopen in pacecar.load, lambda run: pacecar.resume(run, steps=200):
        with pytest.raises(pacecar.InputError, match=r"do not fit.*encoder"):
            reopen(run)


def test_the_newest_few_and_the_best_checkpoints_are_kept_and_damage_falls_back(caplog):
    run = train("ppo", **tiny("ppo"))
    last = run.checkpoints.load()
    for steps, score in enumerate([1e6, 3, 2, 1]):
        manifest = last.manifest.model_copy(update={"steps": steps, "score": score})
        run.checkpoints.save(checkpoints.Checkpoint(manifest, last.policy, last.training), keep=2)
    kept = sorted(run.path.glob("checkpoints/*"))
    assert [path.name for path in kept] == ["000003", "000005", "000006"]
    assert [run.checkpoints.load(best).manifest.steps for best in (True, False)] == [0, 3]

    (kept[-1] / "policy.safetensors").write_bytes(last.policy[:-1] + b"?")
    assert run.checkpoints.load().manifest.steps == 2
    assert "000006 is damaged" in caplog.text


def test_a_save_that_fails_midway_leaves_the_last_checkpoint(monkeypatch):
    run = train("ppo", **tiny("ppo"))
    good = run.checkpoints.load()

    def fill_the_disk(path, contents):
        path.write_bytes(contents[:10])
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(checkpoints, "write_durably", fill_the_disk)
    with pytest.raises(pacecar.RunError, match=r"cannot write a checkpoint.*No space left"):
        pacecar.resume(run, steps=200, quiet=True)
    assert run.checkpoints.load() == good
    assert run.summary["state"] == "failed"


def test_two_commands_cannot_write_one_folder():
    run = train("ppo", **tiny("ppo"))
    with run.locked(), pytest.raises(pacecar.InputError, match="another command"):
        pacecar.resume(run, steps=200)


def test_a_folder_from_elsewhere_imports_nothing_without_trust():
    run = train("ppo", **tiny("ppo"))
    pacecar.load(run)
    shutil.copytree(run, "theirs")
    for opening in (pacecar.load, pacecar.resume):
        with pytest.raises(pacecar.InputError, match="would import 'toys:Noise-v0'"):
            opening("theirs")
    assert pacecar.load("theirs", trust=True).evaluate(2) == pacecar.load(run).evaluate(2)


def test_a_run_folder_of_format_1_opens_whole():
    shutil.copytree(Path(__file__).parent / "fixtures/format-1", "old")
    run, env = pacecar.Run.open("old"), gym.make("CartPole-v1")
    assert run.summary["games"] == len(run.episodes) > 0

    agent, (observation, _) = pacecar.load(run, greedy=True), env.reset(seed=0)
    for _ in range(100):
        observation, _, fell, _, _ = env.step(agent.act(observation))
        assert not fell
    steps = run.summary["steps"]
    assert pacecar.resume(run, steps=steps + 1, quiet=True).summary["steps"] > steps
    train("ppo", config=Path(__file__).parent / "fixtures/format-1/config.yaml", steps=1)


def test_a_run_folder_of_format_1_gives_back_its_replay():
    shutil.copytree(Path(__file__).parent / "fixtures/format-1-replay", "old")
    assert [event["event"] for event in pacecar.Run("old").events] == ["resumed"]
    replay = pacecar.resume("old", steps=1024 + 32, quiet=True).summary["ledger"]["replay"]
    assert replay["held"] == 1024 + 32


def test_eval_in_another_environment_needs_the_same_spaces():
    run = train("ppo", env="CartPole-v1", steps=1)
    gym.register("ShortPole-v0", gym.spec("CartPole-v1").entry_point, max_episode_steps=3)
    assert pacecar.load(run, env="ShortPole-v0").evaluate(2).lengths == [3, 3]
    with pytest.raises(pacecar.InputError, match="does not fit this policy"):
        pacecar.load(run, env="Acrobot-v1")


@pytest.mark.parametrize("fault", ["observation", "reward"])
def test_numbers_that_are_not_finite_end_the_run_with_a_good_checkpoint(fault):
    with pytest.raises(pacecar.RunError, match=f"{fault} that is not finite"):
        train("ppo", env="toys:Faulty-v0", env_kwargs={"fault": fault}, steps="1M", out="run")
    saved = weights.unpack(policy_of(pacecar.Run("run")))
    assert all(each.isfinite().all() for each in saved.values())


def test_weights_that_are_not_finite_are_never_saved():
    huge = {"env": "toys:Constant-v0", "env_kwargs": {"reward": 3e38}, "checkpoint_every": 1e-9}
    with pytest.raises(pacecar.RunError, match="no longer finite"):
        train("ppo", **huge, steps="1M", out="run")
    assert pacecar.Run("run").checkpoints.load().manifest.steps_learned == 0
