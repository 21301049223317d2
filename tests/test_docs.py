"""The manual's examples run, and its tables match the code.

Each page runs top to bottom in a new folder, on small budgets. A Python or YAML block is saved
under the name in its first line. A command that is not `pacecar`'s must be listed in ELSEWHERE.
"""

import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest
from helpers import ALGORITHMS

import pacecar
from pacecar import algorithms, api
from pacecar.cli import main

ROOT = Path(__file__).parents[1]
PAGES = sorted(
    str(page.relative_to(ROOT)) for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"))
)
SLOW = {"README.md", "docs/studies.md"}

ELSEWHERE = {
    ("README.md", "python3 -m venv"): ".ci/run",
    ("README.md", ".venv/bin/pip install -c requirements.lock"): ".ci/run",
    ("README.md", ".venv/bin/pytest"): ".ci/run",
    ("README.md", ".venv/bin/pip install torch==2.13.0 --index-url"): None,  # another index
    ("CONTRIBUTING.md", "python3 -m venv"): ".ci/run",
    ("CONTRIBUTING.md", ".venv/bin/pip install -c requirements.lock -e"): ".ci/run",
    ("CONTRIBUTING.md", ".venv/bin/pytest"): ".ci/run",
    ("docs/cluster.md", "pacecar train ppo --address auto"): "tests/test_cluster.py",
    ("docs/ray-up.md", "ray "): "tests/test_ray_up.py",
    ("docs/ray-up.md", "RAY_AUTH_MODE=token ray job submit"): None,  # needs a tunnel held open
    ("docs/ray-up.md", "aws ssm"): None,  # needs an account
    ("docs/compose.md", "docker compose"): "tests/test_compose.py",  # their services, not Docker
    ("docs/compose.md", "PACECAR_TRAIN="): "tests/test_compose.py",
    ("docs/dashboard.md", "prometheus --config.file"): "tests/test_monitoring.py",
}
"""From a page and the start of a command to the FILE or FILE::TEST that runs it, if any can."""


def examples(page):
    """Each as its language and its text. Commands come one by one; a [synopsis] is none."""
    fences = re.findall(r"^ *```(\w*)\n(.*?)^ *```", (ROOT / page).read_text(), re.S | re.M)
    for language, text in fences:
        unmarked = not language and re.match(r"(pacecar|python|ray|docker)[^[]*$", text)
        if unmarked or language in ("sh", "bash", "shell", "console"):
            commands = (each.strip() for each in re.split(r"\n|&&", text.replace("\\\n", " ")))
            yield from (("sh", each) for each in commands if each and not each.startswith("#"))
        elif language == "python" or (language == "yaml" and text.startswith("# ")):
            yield language, text


def to_run(page):
    starts = tuple(start for listed, start in ELSEWHERE if listed == page)
    return [(language, text) for language, text in examples(page) if not text.startswith(starts)]


@pytest.mark.parametrize("page", PAGES)
def test_no_example_is_left_out(page):
    for language, text in to_run(page):
        runnable = r"(\.venv/bin/)?pacecar " if language == "sh" else r"# [\w-]+\.(py|yaml)\n"
        assert re.match(runnable, text), f"nothing runs this; see ELSEWHERE in {__file__}"


@pytest.mark.parametrize(("page", "start"), ELSEWHERE)
def test_what_runs_elsewhere_is_still_there(page, start):
    assert any(text.startswith(start) for _, text in examples(page))
    if runner := ELSEWHERE[page, start]:
        file, _, test = runner.partition("::")
        assert (f"def {test}(" if test else "") in (ROOT / file).read_text()


@pytest.fixture
def small_budgets(monkeypatch):
    """Runs are serial, and studies are small. On Enduro, the default, all is a token."""
    train, evaluate = api.train, pacecar.Agent.evaluate
    compare, sweep = pacecar.compare, pacecar.sweep

    def small_train(algorithm, **given):
        given = {"seed": 0} | given | {"serial": True, "actors": 2}
        if "Enduro" in given.get("env", "" if given.get("config") else "Enduro"):
            given |= {"steps": 1, "envs": 2, "rollout": 4}
            frames = 200 if given.get("preset") else 4000  # `watch` may start late in a game
            given["env_kwargs"] = {"max_num_frames_per_episode": frames}
        return train(algorithm, **given)

    def small_evaluate(agent, games=30, cores=None):
        return evaluate(agent, 1 if agent.spaces.pixels else games, cores)

    monkeypatch.setattr(api, "train", small_train)
    monkeypatch.setattr(pacecar.Agent, "evaluate", small_evaluate)
    monkeypatch.setattr(
        "pacecar.study.compare.compare",
        lambda *a, **k: compare(*a, **k | {"seeds": 1, "steps": "15k"}),
    )
    monkeypatch.setattr(
        "pacecar.study.sweep.sweep", lambda *a, **k: sweep(*a, **k | {"trials": 2, "steps": "10k"})
    )


@pytest.mark.parametrize(
    "page",
    [pytest.param(p, marks=[pytest.mark.system] * (p in SLOW)) for p in PAGES if to_run(p)],
)
@pytest.mark.usefixtures("small_budgets")
def test_the_examples_run(page):
    Path("benchmarks").symlink_to(ROOT / "benchmarks")
    for language, text in to_run(page):
        if language == "sh":
            assert main(shlex.split(text, comments=True)[1:]) == 0, text
            continue
        file = Path(text.splitlines()[0].removeprefix("# "))
        file.write_text(text)
        if language == "python":
            runpy.run_path(str(file))
            sys.path_importer_cache.clear()
    for summary in (pacecar.Run(file.parent).summary for file in Path().rglob("summary.json")):
        assert summary["env"] != "CartPole-v1" or summary["score"] > 30  # random play scores 22


def test_every_setting_is_documented():
    listed = set(re.findall(r"^\| `(\w+)`", (ROOT / "docs/settings.md").read_text(), re.M))
    schemas = [algorithms.find(name).settings_type for name in ALGORITHMS]
    assert listed == {name for schema in schemas for name in schema.model_fields}
