"""Bad input exits with 2, names its cause, and starts nothing. Good input comes in many forms."""

import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import ALGORITHMS, command, resolve, train

from pacecar import algorithms, config, limits
from pacecar.cli import main
from pacecar.core import hardware
from pacecar.core.settings import Settings

CARTPOLE = "train ppo --env CartPole-v1"
NOISE = "train ppo --env toys:Noise-v0 --set"
PAPER_A3C = "train a3c --preset paper --set"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "required: command"),
        ("trian ppo", "did you mean 'train'"),
        ("train pop", "did you mean 'ppo'"),
        ("train ppo --step 5", "did you mean '--steps'"),
        ("train ppo --preset sb4", "did you mean 'sb3'"),
        ("train dpg --preset paper", "unknown dpg preset 'paper'"),
        ("train ppo --device gpu", "one of auto, cpu, cuda"),
        ("train ppo --env ALE/Endruo-v5", "did you mean 'ALE/Enduro-v5'"),
        ("train ppo --env cartpole", "did you mean 'CartPole-v1'"),
        ("train ppo --env CartPole-v9", "did you mean 'CartPole-v1'"),
        ("train ppo --env nowhere:Thing-v0", "cannot import 'nowhere'"),
        ("train nowhere:Thing", "cannot import 'nowhere:Thing'"),
        ("train toys:Noise", "not a subclass"),
        ("train ppo --set gama=0.9", "did you mean 'gamma'"),
        ("train ppo --set learning_rate=0.1", "did you mean 'lr'"),
        ("train ppo --set gamma=1.5", "gamma cannot be 1.5"),
        ("train ppo --set lr=.nan", "lr cannot be nan"),
        ("train ppo --set lr", "KEY=VALUE"),
        ("train ppo --set ppo.clip=0.1", "did you mean 'clip'"),
        ("train ppo --set out=x", "cannot be given with --set"),
        ("train ppo --steps many", "such as 500, 20k or 10M"),
        ("train ppo --steps 0", "steps cannot be '0'"),
        ("train ppo --steps 1.5", "steps cannot be '1.5'"),
        ("train ppo --time soon", "such as 90s"),
        ("train ppo --seed -1", "seed cannot be"),
        ("train ppo --config missing.yaml", "cannot read missing.yaml"),
        ("train ppo --preset sb3 --actors 3", "set envs=9"),
        ("train ppo --set replay_memory=1MB", "may not hold the chunks in flight"),
        ("train ppo --set rollout=16000 --set image_size=200", "lower rollout"),
        ("train ppo --set env_kwargs.frameskip=0", "frameskip must be"),
        ("train acer --set replay_start=1M", "more than the table will ever hold"),
        (f"{PAPER_A3C} replay_memory=15MB", "a gradient of 7.6 MB"),
        (f"{PAPER_A3C} replay_memory=25MB --set precision=float32", "a gradient of 15.2 MB"),
        ("train acer --env Pendulum-v1", "these can: a3c, ppo, dpg"),
        ("train dpg --env CartPole-v1", "these can: a3c, acer, ppo"),
        (f"{CARTPOLE} --set env_kwargs.wind=3", "'wind'"),
        (f"{CARTPOLE} --set network=toys:Noise", "not a subclass"),
        (f"{CARTPOLE} --set joystick=true", "for Atari games"),
        (f"{CARTPOLE} --init-from nothing", "not a run folder"),
        (f"{CARTPOLE} --out /proc/nothing", "cannot write"),
        (f"{NOISE} env_kwargs.observations=dict", "observation space Dict"),
        (f"{NOISE} env_kwargs.actions=binary", "action space MultiBinary"),
        ("eval nothing", "not a run folder"),
        ("eval nothing --games x", "invalid int"),
        ("resume nothing", "not a run folder"),
        ("status nothing", "not a run folder"),
    ],
)
def test_bad_input(words, message, capsys):
    assert main(words.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not list(Path().iterdir())


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_cuda_without_a_gpu(capsys):
    assert main(["train", "ppo", "--device", "cuda"]) == 2
    assert "finds no GPU" in capsys.readouterr().err


def test_a_busy_metrics_port(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main([*CARTPOLE.split(), "--metrics-port", str(taken.getsockname()[1])]) == 2
    assert "cannot serve metrics on 127.0.0.1, port" in capsys.readouterr().err
    assert not list(Path().iterdir())


def test_a_run_is_never_overwritten(capsys):
    run = train("ppo", env="CartPole-v1", steps=1)

    def contents():
        return {path: path.read_bytes() for path in run.path.rglob("*") if path.is_file()}

    before = contents()
    assert main([*CARTPOLE.split(), "--out", str(run.path)]) == 2
    assert "already holds a run" in capsys.readouterr().err
    assert contents() == before


def test_the_real_command_fails_with_one_line():
    result = command("train", "ppo", "--env", "ALE/Endur-v5")
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)


@pytest.mark.parametrize("words", [["--help"], ["train", "--help"]])
def test_help_imports_nothing_heavy(words):
    python = [sys.executable, "-X", "importtime", "-m", "pacecar"]
    result = subprocess.run([*python, *words], capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "usage: pacecar" in result.stdout
    assert "argparse" in imported
    assert not imported & {"torch", "ray", "numpy", "pydantic"}


def from_file(contents, **given):
    Path("my.yaml").write_bytes(contents)
    return config.resolve("ppo", None, "my.yaml", {"env": "CartPole-v1", "seed": 1} | given)[0]


@pytest.mark.parametrize(
    "contents",
    [
        b"lr: 1e-5\nsteps: 1M\ntime: 1h30m\nalgorithm: PPO",
        b"\xef\xbb\xbflr: 1E-5\r\nsteps: 1_000_000\r\ntime: 90 min\r\n",
        b"---\n# mine\nlr: '1e-5'  # small\nsteps: 1e6\ntime: 5400\n\n",
        b"lr: 0.00001\nsteps: 1,000,000\ntime: 1.5h\nlstm: no",
        "lr: 1e-5\nsteps: 1000k\ntime: 5400s".encode("utf-16"),
    ],
)
def test_a_config_file_as_people_write_it(contents):
    assert from_file(contents) == from_file(b"", lr=0.00001, steps=1000000, time=5400)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"lr: 1\nlr: 2", 'my.yaml, line 2: found duplicate key "lr"'),
        (b"epoch: 3", "my.yaml: unknown setting 'epoch'; did you mean 'epochs'"),
        (b"gamma: 2", "my.yaml: gamma cannot be 2"),
        (b"lr: true", "my.yaml: lr cannot be True"),
        (b"algorithm: dpg", "settings are for 'dpg'"),
        (b"- lr", "setting: value"),
        (b"lr: [1", "my.yaml, line 1"),
        (b"env: !!python/name:os.getcwd ''", "could not determine a constructor"),
        (b"\xff\x00\x01", "my.yaml"),
    ],
)
def test_a_faulty_config_file(contents, message):
    with pytest.raises(ValueError, match=message):
        from_file(contents)


def test_later_layers_win():
    Path("my.yaml").write_text("epochs: 5\nclip: 0.3\nenv_kwargs: {mode: 0, frameskip: 2}")
    given = {"clip": 0.4, "env_kwargs": {"frameskip": 3}}
    settings, _ = config.resolve("ppo", "sb3", "my.yaml", given)
    assert (settings.rollout, settings.epochs, settings.clip) == (128, 5, 0.4)
    assert settings.env_kwargs == {"mode": 0, "frameskip": 3}


def test_lstm_gives_the_papers_network():
    settings, _ = resolve("dpg", lstm=True)
    assert (settings.channels, settings.hidden, settings.lstm_size) == ((32, 64, 64), (512,), 512)


def test_the_sb3_preset_does_stable_baselines_work():
    settings, spaces = resolve("ppo", "sb3")
    work = (settings.envs, settings.rollout, settings.epochs, settings.minibatch, settings.max_lag)
    assert work == (8, 128, 4, 256, 0)
    parameters = sum(each.numel() for each in algorithms.build(settings, spaces).parameters())
    convolutions = (4 * 64 + 1) * 32 + (32 * 16 + 1) * 64 + (64 * 9 + 1) * 64
    assert parameters == convolutions + (3136 + 1) * 512 + (512 + 1) * (9 + 1)


@pytest.mark.parametrize("name", ALGORITHMS[:3])
def test_the_paper_presets_add_nothing_of_ours(name):
    settings, _ = resolve(name, "paper")
    assert (settings.env, settings.steps, settings.channels) == ("Enduro-v4", 10**7, (32, 64, 64))
    assert (settings.lstm, settings.lstm_size, settings.entropy_weight) == (True, 512, 0.01)
    ours = (
        settings.entropy_target,
        settings.layer_norm,
        settings.center_filters,
    )
    assert not any((*ours, *settings.persistence, settings.normalize_values))


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/pod/task",
            "sys/fs/cgroup/pod/cpu.max": "50000 100000",
            "sys/fs/cgroup/pod/task/cpu.max": "max 100000",
            "sys/fs/cgroup/pod/task/memory.max": "123456",
        },
        {
            "proc/self/cgroup": "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc",
            "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "100000",
            "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": "123456",
        },
    ],
    ids=["cgroup v2", "cgroup v1"],
)
def test_a_containers_limits_count(files, tmp_path):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text + "\n")
    assert (hardware.usable_cores(tmp_path), hardware.usable_memory(tmp_path)) == (1, 123456)


@pytest.mark.parametrize(
    ("cores", "gigabytes", "preset", "expected"),
    [
        (1, 4, None, (2, 16, 2)),
        (128, 256, None, (64, 512, 4)),
        (128, 4, None, (8, 64, 2)),
        (6, 16, "sb3", (4, 8, 2)),
    ],
)
def test_a_run_is_sized_to_the_machine(cores, gigabytes, preset, expected, monkeypatch):
    monkeypatch.setattr(hardware, "usable_cores", lambda: cores)
    monkeypatch.setattr(hardware, "usable_memory", lambda: gigabytes * 10**9)
    settings, _ = config.resolve("ppo", preset, None, {"device": "cpu"})
    assert (settings.actors, settings.envs, settings.shards) == expected


def test_a_run_that_cannot_fit_in_memory_is_refused(monkeypatch):
    monkeypatch.setattr(hardware, "usable_memory", lambda: 4 * 10**9)
    with pytest.raises(ValueError, match="MB of memory and has 4,000"):
        resolve("ppo", actors=20)


def test_a_users_own_gradients_must_fit_in_a_shard_too():
    class Sending(Settings):
        @property
        def actors_compute_gradients(self):
            return True

    settings = Sending.model_construct(replay_memory=20 * 10**6, shards=2)
    limits.check_weights(settings, 10**7)
    with pytest.raises(ValueError, match=r"a gradient of 11\.0 MB"):
        limits.check_weights(settings, 11 * 10**6)
