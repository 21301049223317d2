"""A trained policy, taken away: in a plain loop, on film, in ONNX Runtime and in RLlib."""

import json
import logging
import shutil
from pathlib import Path

import gymnasium as gym
import imageio_ffmpeg
import numpy as np
import onnxruntime
import pytest
import torch
from helpers import noise, train
from PIL import Image

import pacecar
from pacecar.actors.evaluation import game_seeds
from pacecar.algorithms import weights
from pacecar.cli import main
from pacecar.core.checkpoints import Checkpoint
from pacecar.study import film, watch

FIXTURE = Path(__file__).parent / "fixtures/format-1"
TINY = {"steps": 1, "actors": 1, "envs": 1, "rollout": 4}
ENDURO = {"env_kwargs": {"max_num_frames_per_episode": 600}}
CASES = {
    "Enduro": ("ppo", ENDURO),
    "Enduro, LSTM": ("acer", ENDURO | {"lstm": True, "lstm_size": 32}),
    "Pendulum, LSTM": ("dpg", {"env": "Pendulum-v1", "lstm": True}),
    "several choices": ("a3c", noise("a3c", actions="multi", end_chance=0.01)),
    "lopsided box": ("ppo", noise("ppo", actions="box", end_chance=0.01)),
}


def lively(name, settings):
    """A run whose random weights are large enough for its actions to follow what it sees."""
    run = train(name, **TINY, **settings)
    saved = run.checkpoints.load()
    tensors, generator = weights.unpack(saved.policy), torch.Generator().manual_seed(0)
    for key, tensor in tensors.items():
        if key.endswith("weight") and tensor.ndim == 2 and not key.startswith("values"):
            gain = 3 if "lstm" in key or "logits" in key else 1
            tensor.normal_(0, gain / tensor.shape[1] ** 0.5, generator=generator)
        elif key.endswith("persistence"):
            tensor.fill_(0.02)
    run.checkpoints.save(Checkpoint(saved.manifest, weights.pack(tensors), saved.training), keep=1)
    return run


def own_game(agent, env, seed=0):
    """The observations, and the actions that the original takes."""
    (observation, _), ended, seen, taken = env.reset(seed=seed), False, [], []
    agent.reset()
    while not ended:
        seen.append(observation)
        taken.append(agent.act(observation))
        observation, _, terminated, truncated, _ = env.step(taken[-1])
        ended = terminated or truncated
    return seen, np.array(taken)


def onnx_actions(path, seen, copies=1):
    session = onnxruntime.InferenceSession(path)
    names = [output.name for output in session.get_outputs()]
    _, state, previous = session.get_inputs()
    inputs = {
        "state": np.zeros((copies, *state.shape[1:]), np.float32),
        "previous_action": np.full((copies, *previous.shape[1:]), -1, np.int64)
        if "int" in previous.type
        else np.zeros((copies, *previous.shape[1:]), np.float32),
    }
    for observation in seen:
        step = session.run(None, inputs | {"observation": np.stack([observation] * copies)})
        outputs = dict(zip(names, step, strict=True))
        inputs = {name: outputs[f"next_{name}"] for name in inputs}
        yield outputs["action"][-1]


def rllib_game(path, agent, explore=False):
    """RLlib's own runner plays, from its own reading of the folder."""
    from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
    from ray.rllib.core.rl_module import RLModule, RLModuleSpec
    from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner
    from ray.tune import register_env

    module = RLModule.from_checkpoint(str(path))
    register_env("exported", lambda _: agent.make_env())
    config = AlgorithmConfig().environment("exported", disable_env_checking=True).debugging(seed=0)
    config = config.env_runners(rollout_fragment_length=1, episodes_to_numpy=False)
    config.get_default_rl_module_spec = RLModuleSpec
    runner = SingleAgentEnvRunner(
        config=config.rl_module(rl_module_spec=RLModuleSpec.from_module(module))
    )
    runner.module.set_state(module.get_state())
    (episode,) = runner.sample(num_episodes=1, explore=explore)
    runner.stop()
    return episode.get_observations()[:-1], np.array(episode.get_actions())


@pytest.mark.parametrize("case", CASES)
def test_exports_choose_the_originals_actions_over_a_whole_game(case, monkeypatch):
    monkeypatch.setattr(logging.getLogger("torch.__trace"), "handlers", [])  # pytest's are slow
    run = lively(*CASES[case])
    agent = pacecar.load(run, greedy=True)
    seen, taken = own_game(agent, agent.make_env(), seed=3)
    assert (taken[1:] != taken[:-1]).sum() > 3
    assert main(["export", str(run.path), "--format", "onnx", "--out", "policy.onnx"]) == 0
    np.testing.assert_allclose([*onnx_actions("policy.onnx", seen)], taken, atol=1e-4)
    np.testing.assert_allclose([*onnx_actions("policy.onnx", seen[:2], 70)], taken[:2], atol=1e-4)
    assert str(Path(__file__).parents[1]).encode() not in Path("policy.onnx").read_bytes()

    seen, taken = rllib_game(pacecar.export(run, format="rllib", out="module"), agent)
    agent.reset()
    assert (taken[1:] != taken[:-1]).sum() > 3
    np.testing.assert_allclose([agent.act(each) for each in seen], taken, atol=1e-4)


def test_rllib_samples_when_it_explores():
    module = pacecar.export(FIXTURE, format="rllib", out="module")
    agent = pacecar.load(FIXTURE, greedy=True)
    seen, taken = rllib_game(module, agent, explore=True)
    assert 0.5 < np.mean([agent.act(each) for each in seen] == taken) < 1


def test_a_policy_gives_a_plain_environment_its_own_actions():
    run = lively("dpg", {"env": "Pendulum-v1"})
    agent = pacecar.load(run)
    env = gym.wrappers.RecordEpisodeStatistics(gym.make("Pendulum-v1"))
    own_game(agent, env, seed=game_seeds(0, 1)[0])
    assert env.return_queue[0] == pytest.approx(agent.evaluate(1).mean)
    assert agent.make_env().action_space == env.action_space


def frames_of(path):
    reader = imageio_ffmpeg.read_frames(path)
    facts = next(reader)
    width, height = facts["size"]
    return facts["fps"], [
        np.frombuffer(each, np.uint8).reshape(height, width, 3) for each in reader
    ]


def test_enduro_on_film_is_in_colour_and_at_its_own_pace():
    run = train("ppo", **TINY, **ENDURO, noop_max=0, out="car")
    assert main(["watch", "car"]) == 0
    fps, frames = frames_of("car.mp4")
    assert (fps, len(frames), frames[0].shape) == (15, 151, (254, 320, 3))
    assert np.ptp(frames[50][:210].astype(int), axis=2).mean() > 20  # grey would be 0

    recording = pacecar.watch(run, out="car.gif", start=10, steps=40, speed=2)
    with Image.open("car.gif") as gif:
        assert gif.n_frames == recording.frames == 20
        assert gif.info["loop"] == 0
        assert gif.info["duration"] in (60, 70)  # 15 a second, in hundredths


def test_the_film_shows_the_game_that_eval_plays_first():
    recording = pacecar.watch(FIXTURE, out="pole.gif", seed=4, speed=20)
    first = pacecar.load(FIXTURE, seed=4).evaluate(1)
    assert ([recording.score], [recording.steps]) == (first.scores, first.lengths)


@pytest.mark.parametrize("name", ["ppo", "acer", "dpg"])
def test_the_value_on_film_is_the_critics(name):
    run = train(name, **TINY, **noise(name, "grey", end_chance=0))
    saved = run.checkpoints.load()
    policy, training = weights.unpack(saved.policy), weights.unpack(saved.training)
    for key, tensor in (policy | training).items():
        if key.startswith(("values.layers", "critics.0")):
            tensor.fill_(0 if key.endswith("weight") else 7)
    policy |= {"values.moments.mean": torch.tensor(0.0)} if name != "dpg" else {}
    policy |= {"values.moments.std": torch.tensor(1.0)} if name != "dpg" else {}
    run.checkpoints.save(Checkpoint(saved.manifest, *map(weights.pack, (policy, training))), keep=1)
    agent = pacecar.load(run)
    moments = [*watch.moments(agent, agent.make_env(), 0, range(3))]
    assert [moment.value for moment in moments] == pytest.approx([7, 7, 7])
    assert moments[0].screen.shape == (84, 84, 3)


def test_each_caption_is_drawn_under_the_screen():
    screen, captions = np.full((33, 401, 3), 200), {"score": "1", "action": "up", "value": "2"}
    plain = film.captioned(screen, captions)
    assert plain.shape == (78, 402, 3)
    for name in captions:
        rows = np.flatnonzero((film.captioned(screen, captions | {name: "9"}) != plain).any((1, 2)))
        assert rows.min() > 33


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("watch run --out film.avi", "must end in .mp4 or .gif"),
        ("watch run --out mine.gif", "pass --force"),
        ("watch run --out mine.gif/film.gif", "not a writable folder"),
        ("watch run --speed 0", "--speed must be"),
        ("watch run --steps 0", "--steps at least 1"),
        ("watch run --start 501", "before --start"),
        ("watch nothing", "not a run folder"),
        ("export run --format onx --out x", "did you mean 'onnx'"),
        ("export run --format onnx", "required: --out"),
        ("export run --format onnx --out mine.gif", "pass --force"),
        ("export run --format onnx --out run", "is a file, unlike"),
        ("export run --format rllib --out run --force", "not empty"),
        ("export run --format rllib --out mine.gif --force", "is a folder, unlike"),
        ("report run --out mine.gif", "must end in .html"),
        ("report run --target nan", "finite"),
        ("report run --games 0", "games must be"),
        ("report nothing", "not a run folder"),
    ],
)
def test_bad_input_leaves_nothing_and_harms_nothing(words, message, capsys):
    shutil.copytree(FIXTURE, "run")
    Path("mine.gif").write_text("mine")
    assert main(words.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert sorted(map(str, Path().iterdir())) == ["mine.gif", "run"]
    assert Path("mine.gif").read_text() == "mine"


def test_an_environment_with_nothing_to_show():
    with pytest.raises(pacecar.InputError, match="nothing to show"):
        pacecar.watch(train("ppo", **TINY, **noise("ppo")))


def test_force_replaces_a_file_and_onnx_describes_itself():
    Path("policy.onnx").write_text("old")
    pacecar.export(FIXTURE, format="ONNX", out="policy.onnx", force=True)
    session = onnxruntime.InferenceSession("policy.onnx")
    settings = json.loads(session.get_modelmeta().custom_metadata_map["pacecar.settings"])
    assert settings["env"] == "CartPole-v1"
    inputs = {
        "observation": np.zeros((1, 4), np.float32),
        "state": np.zeros((1, 2, 0), np.float32),
        "previous_action": np.array([-1]),
    }
    action, log_probs = session.run(["action", "log_probs"], inputs)
    assert np.exp(log_probs).sum() == pytest.approx(1)
    assert action == log_probs.argmax()
