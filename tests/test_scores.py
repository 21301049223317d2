"""The benchmark behind the published scores, on tasks that take seconds."""

import importlib
from pathlib import Path

import pytest
from helpers import train

TOY = "ppo --env CartPole-v1 --steps 256 --serial"


@pytest.fixture
def scores(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    scores = importlib.import_module("scores")
    monkeypatch.setattr("common.RESULTS", tmp_path / "results")
    monkeypatch.setattr(scores, "ROOT", tmp_path)
    return scores


@pytest.fixture
def measure(scores, monkeypatch):
    def measure(task, *options):
        monkeypatch.setattr(scores, "TASKS", {"toy": task})
        monkeypatch.setattr("sys.argv", ["scores.py", "toy", *options])
        return scores.main(), scores.recorded("toy")

    return measure


def test_a_task_is_judged_once_it_has_all_its_seeds(scores, measure, capfd):
    task = scores.Task(TOY, (1, 2), games=2, target=1)
    met, part = measure(task, "--seeds", "1")
    assert (met, part["target_met"]) == (False, None)

    met, whole = measure(task, "--go-on")
    assert (met, whole["target_met"]) == (True, True)
    assert [run["seed"] for run in whole["runs"]] == [1, 2]
    assert whole["runs"][0] == part["runs"][0]
    assert "already in" not in capfd.readouterr().out


def test_a_kept_policy_plays_elsewhere_and_can_miss(scores, measure):
    kept = train("ppo", env="toys:Constant-v0", env_kwargs={"reward": 2}, steps=256).path
    met, result = measure(scores.Task(TOY, (0,), 3, target=6, env="toys:Flaky-v0", kept=kept))
    assert (met, result["target_met"]) == (False, False)
    assert result["runs"][0]["scores"] == [5, 5, 5]  # where it trained, a game scores 10
    assert not Path("runs").exists()


def test_parts_of_an_evaluation_play_other_games_and_are_pooled(scores, measure, capfd):
    kept = train("ppo", env="CartPole-v1", steps=256).path
    _, result = measure(scores.Task(TOY, (0, 1), 10, target=1, kept=kept))
    first, second = (run["scores"] for run in result["runs"])
    assert first != second
    games = first + second
    pooled = f"toy: 20 games, mean {sum(games) / 20:.1f}, best {max(games):.0f}\n"
    assert capfd.readouterr().out.endswith(pooled)
