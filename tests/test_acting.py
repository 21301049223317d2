"""What the learner rebuilds from chunks is what the actor saw and did."""

import dataclasses
import os
import sys
import threading
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.envs.registration import WrapperSpec
from helpers import build, eventually, noise, played, resolve
from torch.testing import assert_close

from pacecar.actors import catalog
from pacecar.actors.actor import Actor
from pacecar.actors.environments import (
    NativeAtari,
    Plain,
    environment_seeds,
    make_environments,
    step_each,
)
from pacecar.actors.evaluation import Evaluation, _helper, _share, evaluate, game_seeds
from pacecar.actors.joystick import Joystick
from pacecar.algorithms.batch import Batch
from pacecar.core import chunk
from pacecar.learners import devices

SHORT_ENDURO = {"env_kwargs": {"max_num_frames_per_episode": 52, "repeat_action_probability": 0}}


def joined(batches, name):
    return torch.cat([batch[name] for batch in batches], 1)


def stacked(batches, name):
    rebuilt = [batch.observe(batch[name]).unflatten(0, (len(batch), -1)) for batch in batches]
    return torch.cat(rebuilt, 1).numpy()


@pytest.mark.parametrize(
    "settings",
    [
        noise("ppo") | {"frame_stack": 3},
        noise("ppo", "channels_first") | {"lstm": True, "lstm_size": 8, "burn_in": 7},
        noise("ppo", "discrete", actions="multi"),
        SHORT_ENDURO | {"noop_max": 0},
        SHORT_ENDURO | {"noop_max": 0, "grayscale": False, "max_pool": False, "image_size": 64},
    ],
    ids=["vector", "image", "discrete", "native atari", "native atari in colour"],
)
def test_chunks_replay_exactly_in_a_plain_gymnasium_loop(settings):
    ppo = build("ppo", **settings, envs=4, rollout=5)
    actor = Actor(ppo, rank=0)
    rounds = [actor.play(lambda: 0) for _ in range(8)]
    batches = [Batch.of(chunk.decode(each.chunks)) for each in rounds]
    observations, successors = stacked(batches, "stacks"), stacked(batches, "next_stacks")
    fields = [joined(batches, name) for name in ("action", "reward", "terminated", "truncated")]

    games = []
    for row, seed in enumerate(environment_seeds((0, 0, 0), 3)[1:]):
        env = gym.wrappers.FrameStackObservation(catalog.make_env(ppo.settings), ppo.spaces.stack)
        (observation, _), rewards = env.reset(seed=seed), []
        for t, (action, *outcome) in enumerate(zip(*(each[row] for each in fields), strict=True)):
            np.testing.assert_array_equal(observations[row, t], observation)
            observation, reward, terminated, truncated, _ = env.step(action.numpy())
            np.testing.assert_array_equal(successors[row, t], observation)
            learned = np.clip(reward, -1, 1) if ppo.settings.clip_rewards else reward
            assert outcome == [np.float32(learned), terminated, truncated]
            rewards.append(reward)
            if terminated or truncated:
                games.append((sum(rewards), len(rewards)))
                (observation, _), rewards = env.reset(), []

    assert joined(batches, "truncated").any()
    assert sorted(games) == sorted(game[:2] for each in rounds for game in each.games)


@pytest.mark.parametrize("memory", [{}, {"lstm": True}, {"lstm": True, "burn_in": 7}], ids=str)
@pytest.mark.parametrize(
    ("observations", "actions"), [("grey", "discrete"), ("vector", "multi"), ("vector", "box")]
)
def test_learner_reproduces_the_actors_probabilities_and_values(memory, observations, actions):
    settings = noise("ppo", observations, actions=actions) | memory
    ppo = build("ppo", **settings, lstm_size=16, envs=8, rollout=5, persistence=[2, 2])
    policy, batches = ppo.policy, played(ppo, rounds=4)
    for batch, following in zip(batches, [*batches[1:], None], strict=True):
        unrolled = policy.torso.unroll(batch)
        pi = policy.actions(unrolled.features, batch["previous_action"])
        assert_close(pi.log_prob(batch["action"]), batch["log_prob"])
        assert_close(policy.value(unrolled.features), batch["value"])
        if following:
            v_tp1 = batch.shift(batch["value"], policy.value(policy.torso.beyond(batch)))
            goes_on = batch.continues[:, -1]
            assert_close(v_tp1[goes_on, -1], following["value"][goes_on, 0])
    assert joined(batches, "start")[:, 1:].any()


def test_recurrent_state_does_not_cross_games():
    ppo = build("ppo", env="toys:Constant-v0", lstm=True, rollout=7)
    values = joined(played(ppo, rounds=3), "value")[0]
    assert_close(values[5:20], values[:5].repeat(3))
    assert len(values[:5].unique()) == 5


def test_scores_are_raw_while_learning_is_clipped():
    ppo = build("ppo", env="toys:Constant-v0", env_kwargs={"reward": 7}, clip_rewards=True)
    chunks, games, _ = Actor(ppo, rank=0).play(lambda: 0)
    assert {game[:2] for game in games} == {(35, 5)}
    assert (chunk.decode(chunks).fields["reward"] == 1).all()


def test_a_chunk_holds_each_frame_once():
    (batch,) = played(build("ppo", envs=2, rollout=16), rounds=2)[1:]
    assert len(batch.frames) == 16 + 4


@pytest.mark.parametrize(("make", "path"), [(make_environments, NativeAtari), (Plain, Plain)])
def test_atari_scores_equal_those_of_plain_gymnasium(make, path):
    kwargs = {"repeat_action_probability": 0}
    settings, _ = resolve("ppo", env="ALE/SpaceInvaders-v5", env_kwargs=kwargs, noop_max=0)
    ours, plain = make(settings, [1]), gym.make("ALE/SpaceInvaders-v5", **kwargs)
    assert isinstance(ours, path)
    ours.reset(np.ones(1, bool)), plain.reset(seed=1)
    rng, rewards, ended = np.random.default_rng(0), [], False
    while not ended:
        action = rng.integers(6)
        _, reward, ended, _, _ = plain.step(action)
        assert ours.step(np.array([action]))[1:3] == (reward, ended)
        rewards.append(reward)
    assert max(rewards) > 1


@pytest.mark.parametrize(
    ("env", "skips", "sticky"),
    [("ALE/Enduro-v5", {4}, 0.25), ("Enduro-v4", {2, 3, 4}, 0), ("EnduroNoFrameskip-v4", {1}, 0)],
)
def test_an_id_keeps_its_frame_skip_and_sticky_actions(env, skips, sticky):
    plain = catalog.make_env(resolve("ppo", env=env)[0])
    plain.reset(seed=0)
    frames = [plain.step(0)[4]["episode_frame_number"] for _ in range(40)]
    assert set(np.diff(frames)) == skips
    assert plain.unwrapped.ale.getFloat("repeat_action_probability") == sticky


def test_a_users_wrapper_sees_every_atari_frame(monkeypatch):
    tip = WrapperSpec("Tip", "gymnasium.wrappers:TransformReward", {"func": lambda r: r + 1})
    spec = dataclasses.replace(gym.spec("ALE/Enduro-v5"), id="Tip-v0", additional_wrappers=(tip,))
    monkeypatch.setitem(gym.registry, spec.id, spec)
    envs = make_environments(resolve("ppo", env=spec.id)[0], [0])
    envs.reset(np.ones(1, bool))
    assert envs.step(np.zeros(1, int)).reward == 4


def test_native_actions_stick_when_the_id_says_so():
    def all_games_alike(**kwargs):
        envs = make_environments(resolve("ppo", env_kwargs=kwargs, noop_max=0)[0], [1, 2, 3])
        envs.reset(np.ones(3, bool))
        frames = [envs.step(np.full(3, 7 + t // 3 % 2)).frame for t in range(60)]
        return all((each == each[0]).all() for each in frames)

    assert all_games_alike(repeat_action_probability=0)
    assert not all_games_alike()


@pytest.mark.parametrize("env", ["ALE/Enduro-v5", "EnduroNoFrameskip-v4", "ALE/Skiing-v5"])
def test_the_joystick_is_the_same_on_both_paths(env):
    settings, _ = resolve("dpg", env=env, env_kwargs={"repeat_action_probability": 0}, noop_max=0)
    paths = make_environments(settings, [0]), Plain(settings, [0])
    np.testing.assert_array_equal(*(each.reset(np.ones(1, bool)) for each in paths))
    for action in np.random.default_rng(0).uniform(-1, 1, (12, 1, 3)).repeat(5, 0):
        np.testing.assert_array_equal(*(each.step(action).frame for each in paths))


@pytest.mark.parametrize(
    ("game", "expected"),
    [("Enduro", "NOOP FIRE LEFTFIRE UPRIGHT DOWN"), ("Skiing", "NOOP NOOP LEFT UPRIGHT DOWN")],
)
def test_joystick_directions(game, expected):
    legal = gym.make(f"ALE/{game}-v5").unwrapped.ale.getLegalActionSet()
    sticks = np.array([[0, 0, -1], [0.2, -0.2, 1], [-1, 0, 1], [1, 1, -1], [0, -1, -1]])
    assert [legal[index].name for index in Joystick(legal)(sticks)] == expected.split()


def test_neighbouring_actors_and_runs_share_no_seed():
    seeds = [environment_seeds((run, rank, 0), 8) for run in range(4) for rank in range(4)]
    assert len(np.unique([*seeds, game_seeds(0, 8)])) == 17 * 8


def test_evaluation_plays_the_first_games_started_to_their_end():
    ppo = build("ppo", **noise("ppo"))
    evaluation = evaluate(ppo.policy, ppo.settings, ppo.spaces, games=70, seed=3, threads=2)
    for seed, score, length in zip(
        game_seeds(3, 70), evaluation.scores, evaluation.lengths, strict=True
    ):
        env = gym.wrappers.RecordEpisodeStatistics(gym.make("toys:Noise-v0"))
        _, info = env.reset(seed=seed)
        while "episode" not in info:
            info = env.step(0)[4]
        assert (score, length) == (info["episode"]["r"], info["episode"]["l"])


@pytest.mark.filterwarnings("error")
def test_a_helper_is_not_replaced_for_the_memory_that_its_games_take():
    def play(table):
        time.sleep(1.1)  # loky looks once a second
        sys.hoard = np.ones(400 * 10**6, np.uint8)
        return os.getpid()

    with _helper(play, "CartPole-v1", threading.Event()) as remote:
        assert remote([1]) == remote([2]) != os.getpid()


def test_the_games_of_a_helper_that_dies_are_played_by_the_caller(caplog):
    caller, died = os.getpid(), Path("died").absolute()

    def play(table):
        if os.getpid() != caller:
            died.touch()
            os._exit(1)
        eventually(died.exists)
        return [(seed, 1) for seed in table]

    games = _share(play, [[1], [2, 3], [4]], helpers=1, env="CartPole-v1")
    assert [score for score, _ in games] == [1, 2, 3, 4]
    assert "without a helper" in caplog.text


def test_a_reward_may_be_a_number_in_one_game_and_an_array_in_another():
    rewards = np.array([0.5], np.float32), -100, np.array(2.0)
    envs = [
        gym.wrappers.TransformReward(gym.make("toys:Constant-v0"), lambda _, r=each: r)
        for each in rewards
    ]
    for env in envs:
        env.reset()
    assert step_each(envs, np.zeros(3, int)).reward.tolist() == [0.5, -100, 2]


def test_interval_of_the_mean():
    assert Evaluation([1, 2, 3, 4, 5], [1] * 5).interval == pytest.approx(
        (1.0368, 4.9632), abs=1e-4
    )
    assert Evaluation([1], [1]).interval is None


def test_bfloat16_actor_and_learner_stay_close_to_float32():
    def network(precision, training):
        torch.manual_seed(0)
        ppo = build("ppo", **noise("ppo", "grey"), precision=precision, envs=4, rollout=4)
        devices.tune(ppo, ppo.settings, devices.CPU, training)
        return ppo

    (batch,) = played(network("bfloat16", training=False))
    exact = network("float32", training=True).policy
    values = exact.value(exact.torso.unroll(batch).features)
    assert_close(batch["value"], values, atol=0.02, rtol=0)
    assert not torch.equal(batch["value"], values)

    learner = network("bfloat16", training=True)
    assert learner.learn(batch, None).metrics["grad_norm"].isfinite()
    assert {parameter.dtype for parameter in learner.parameters()} == {torch.float32}
