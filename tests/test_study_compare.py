"""Whole studies on small tasks: comparisons, sweeps, and evaluation in several processes."""

import csv
import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import gymnasium as gym
import psutil
import pytest
from helpers import PACECAR, eventually, noise, train
from toys import Constant

import pacecar
from pacecar.cli import main
from pacecar.cluster.site import Machine, Site
from pacecar.study import lanes, records
from pacecar.study.plan import make_plan
from pacecar.study.worker import Errand, Worker

SMALL = {"env": "CartPole-v1", "steps": 256, "serial": True, "actors": 1, "envs": 2, "quiet": True}


def rows(path):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file))


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_an_interrupted_comparison_goes_on_where_it_stopped():
    words = "compare ppo a3c --env toys:Constant-v0 --set env_kwargs.delay=0.002 --steps 512"
    words += " --serial --actors 1 --set envs=1 --set rollout=16 --set epochs=1 --seeds 2 --games 3"
    with subprocess.Popen([*PACECAR, *words.split()], stderr=subprocess.PIPE, text=True) as process:
        (second,) = eventually(lambda: [*Path("runs").glob("*/a3c-seed0/summary.json")])
        process.terminate()
        assert "the same command continues" in process.communicate()[1]
    folder = second.parents[1]
    assert process.returncode == 130
    assert not (folder / "a3c-seed1").exists()

    finished = contents(folder / "ppo-seed0/checkpoints")
    assert main(words.split()) == 0
    assert contents(folder / "ppo-seed0/checkpoints") == finished
    assert [(row["run"], row["steps"]) for row in rows(folder / "report-files/runs.csv")] == [
        (name, "512") for name in ("ppo-seed0", "ppo-seed1", "a3c-seed0", "a3c-seed1")
    ]
    scores = rows(folder / "report-files/scores.csv")
    assert [(row["mean"], row["games"], row["source"]) for row in scores] == [
        ("5.0", "6", "evaluation")
    ] * 2
    assert "epochs: 1" in (folder / "ppo-seed1/config.yaml").read_text()


def test_a_comparison_grows_by_seeds_but_keeps_its_terms():
    compare = partial(pacecar.compare, "ppo", **SMALL, seed=5, games=2, out="study")
    compare(seeds=1)
    first = contents("study/ppo-seed5")
    page = compare(seeds=2, steps="0.256k")
    assert contents("study/ppo-seed5") == first
    stored = json.loads((page.parent / "ppo-seed6/evaluation.json").read_text())
    assert stored["scores"] == pacecar.load("study/ppo-seed6", seed=6).evaluate(2).scores
    with pytest.raises(pacecar.InputError, match="with steps 256, not 512"):
        compare(steps=512)


def test_a_run_that_fails_leaves_the_others_reported():
    Path("broken.py").write_text(
        "from pacecar.algorithms.ppo import PPO\n"
        "class Broken(PPO):\n    def learn(self, *_): raise ZeroDivisionError('no luck')"
    )
    sys.path.append(str(Path.cwd()))
    with pytest.raises(pacecar.RunError, match=r"broken-broken-seed0 failed.*no luck"):
        pacecar.compare("broken:Broken", "ppo", **SMALL, seeds=1, games=1, out="study")
    assert [row["state"] for row in rows("study/report-files/runs.csv")] == ["failed", "finished"]


@pytest.mark.parametrize(
    ("preset", "given", "expected"),
    [
        (None, {}, "a3c acer ppo dpg"),
        (None, {"env": "CartPole-v1"}, "a3c acer ppo"),
        (None, {"env": "Pendulum-v1"}, "a3c ppo dpg"),
        ("paper", {}, "a3c acer ppo"),
    ],
)
def test_by_default_it_compares_all_that_fit(preset, given, expected):
    assert [*make_plan([], preset, None, given)[0].settings] == expected.split()


def test_the_papers_study_has_the_papers_budget():
    plan, _ = make_plan(["ppo"], "paper", None, {})
    (settings,) = plan.resolve(Site.local())
    assert (settings.env, settings.steps, settings.lstm) == ("Enduro-v4", 10**7, True)
    page = pacecar.compare("a3c", **SMALL | {"steps": 1}, preset="paper", lstm=False, seeds=1)
    assert rows(page.parent / "report-files/scores.csv")[0]["games"] == "1000"


def cluster(*machines):
    """The command is on the first. Each is its cores and its GPUs."""
    nodes = [Machine(f"{n}", f"10.0.0.{n}", c, 10**11, g) for n, (c, g) in enumerate(machines)]
    return Site(nodes, clustered=True, redis="redis://10.0.0.0", host="10.0.0.0")


@pytest.mark.parametrize(
    ("machines", "given", "expected"),
    [
        ([(8, 0)] * 4, {}, ["1", "2", "3"]),
        ([(8, 0)] * 10, {}, ["15", "26", "37", "48"]),  # there are only four runs
        ([(8, 0)] * 5, {"actors": 8}, ["13", "24"]),  # the learner and the shards take cores too
        ([(4, 0), (8, 1), (8, 1), (32, 0), (32, 0), (16, 0)], {}, ["13", "24"]),
        ([(8, 1), (32, 0), (32, 0)], {}, ["012"]),  # every run is to have the GPU
        ([(8, 0)] * 2, {}, ["01"]),
        ([(8, 0)] * 4, {"metrics_port": 9464}, ["0123"]),
    ],
)
def test_runs_side_by_side_get_equal_machines_of_their_own(machines, given, expected):
    site, (plan, _) = (
        cluster(*machines),
        make_plan(["ppo"], None, None, {"env": "CartPole-v1"} | given),
    )
    shares = lanes.divide(site, 4, lambda lane: plan.fits(lane, site))
    assert ["".join(machine.id for machine in lane.machines) for lane in shares] == expected


def test_a_worker_trains_in_the_programs_own_environment_and_saves_when_left():
    gym.register("Mine-v0", lambda: Constant(reward=2), max_episode_steps=3)
    errand = Errand.of(partial(train, "ppo", env="Mine-v0", steps="1G"), "Mine-v0")
    worker, run = Worker(errand, out="run"), pacecar.Run("run")
    eventually(lambda: len(records.games(run)["score"]) or not worker.running)
    assert "130" in worker.close()
    assert (run.summary["state"], run.summary["score"]) == ("interrupted", 6)


def test_helpers_play_the_same_games_as_the_caller_alone(monkeypatch):
    class Patient(gym.Wrapper):
        """The caller's first step waits until a helper has played."""

        def step(self, action):
            Path(f"player-{os.getpid()}").touch()
            eventually(lambda: len([*Path().glob("player-*")]) > 1 or Path("alone").exists())
            return self.env.step(action)

    run = train("ppo", env="CartPole-v1", steps=1, lstm=True)
    gym.register("Patient-v0", lambda: Patient(gym.make("CartPole-v1")))
    agent = pacecar.load(run, env="Patient-v0")
    shared = agent.evaluate(6, cores=2)
    (helper,) = {int(path.name[7:]) for path in Path().glob("player-*")} - {os.getpid()}
    assert not psutil.pid_exists(helper)
    monkeypatch.setattr("pacecar.actors.evaluation._ALONE_SECONDS", 1000)
    assert agent.evaluate(6, cores=2) == shared
    assert len(set(shared.scores)) > 1


@pytest.mark.parametrize(("memory", "processes"), [(10**8, 1), (10**9, 2), (10**12, 8)])
def test_an_evaluation_starts_no_more_processes_than_memory_holds(monkeypatch, memory, processes):
    agent, helpers = pacecar.load(train("ppo", env="CartPole-v1", steps=1)), []

    def alone(play, tables, count, env):
        helpers.append(count)
        return [game for table in tables for game in play(table)]

    monkeypatch.setattr("pacecar.core.hardware.usable_cores", lambda: 8)
    monkeypatch.setattr("pacecar.core.hardware.usable_memory", lambda: memory)
    monkeypatch.setattr("pacecar.actors.evaluation._share", alone)
    assert len(agent.evaluate(16).scores) == 16
    assert helpers == [processes - 1]


def test_evaluation_refills_its_seats_and_plays_each_game_as_a_plain_loop_does():
    agent = pacecar.load(train("ppo", **noise("ppo"), steps=1), greedy=True)
    many, few = agent.evaluate(300, cores=1), agent.evaluate(100, cores=1)
    assert (many.scores[:100], many.lengths[:100]) == (few.scores, few.lengths)
    assert many.scores[128:] != many.scores[:172]
    assert min(many.lengths) == 1


def test_a_sweep_stops_poor_trials_and_writes_the_best_config():
    # One core, so that the trials come in order, and the first is there to be beaten.
    Path("sweep.yaml").write_text(
        "env: toys:Match-v0\nsteps: 4096\nrollout: 16\nlr: {grid: [1e-2, 1e-12, 1e30]}"
    )
    core = min(os.sched_getaffinity(0))
    words = [*PACECAR, "sweep", "ppo", "--config", "sweep.yaml", "--out", "found"]
    done = subprocess.run(
        words, capture_output=True, text=True, preexec_fn=lambda: os.sched_setaffinity(0, {core})
    )
    assert (done.returncode, done.stdout) == (0, f"{Path('found/best.yaml').absolute()}\n"), done
    good, idle, wild = rows("found/trials.csv")
    assert (good["state"], good["lr"], float(good["score"])) == ("finished", "0.01", 2)
    assert (idle["state"], idle["steps"]) == ("stopped", "1024")
    assert wild["state"] == "failed"
    assert "finite" in wild["cause"]
    settings, _ = pacecar.config.resolve("ppo", None, "found/best.yaml", {})
    assert (settings.lr, settings.rollout, settings.envs, settings.serial) == (0.01, 16, 16, False)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("lr: 0.1", "nothing to search"),
        ("lr: {logunifrom: [1, 2]}", "did you mean 'loguniform'"),
        ("lr: {loguniform: [0, 1]}", "two positive numbers"),
        ("lr: {uniform: [2, 1]}", "the lower first"),
        ("lr: {choice: []}", "takes a list"),
        ("lr: {choice: [1], grid: [1]}", "exactly one of"),
        ("epochs: {randint: [1, 2.5]}", "two whole numbers"),
        ("epochs: {uniform: [1, 5]}", "epochs cannot be"),
        ("gamma: {uniform: [0.9, 1.1]}", "sweep.yaml: gamma cannot be 1.1"),
        ("gama: {choice: [0.9]}", "did you mean 'gamma'"),
        ("steps: {choice: [1, 2]}", "cannot be searched"),
        ("lr: {choice: [1]}", "give each trial a budget"),
        ("lr: {choice: [1]}\nsteps: 1", "not an empty folder"),
    ],
)
def test_a_bad_sweep(line, message, capsys):
    Path("sweep.yaml").write_text(f"env: CartPole-v1\n{line}")
    assert main(["sweep", "ppo", "--config", "sweep.yaml", "--out", "."]) == 2
    (said,) = capsys.readouterr().err.splitlines()
    assert message in said
    assert [*map(str, Path().iterdir())] == ["sweep.yaml"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("pop", "did you mean 'ppo'"),
        ("--seeds 0", "seeds must be"),
        ("--games 0", "games must be"),
        ("--seed 4294967295", "would pass the highest"),
        ("--preset papre", "did you mean 'paper'"),
        ("dpg --preset paper", "unknown dpg preset"),
        ("ppo dpg", "these can: a3c, acer, ppo"),
        ("a3c --set epochs=2", "unknown setting 'epochs'"),
        ("--set seeds=2", "cannot be given with --set"),
        ("--out .", "something other than a comparison"),
        ("--out mine", "something other than a comparison"),
    ],
)
def test_a_bad_comparison(words, message, capsys):
    Path("mine").touch()
    assert main(["compare", "--env", "CartPole-v1", *words.split()]) == 2
    (said,) = capsys.readouterr().err.splitlines()
    assert message in said
    assert [*map(str, Path().iterdir())] == ["mine"]
