"""Reports on made-up runs give known values, and treat what the folders hold as data."""

import base64
import csv
import json
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from helpers import noise, train
from made_up import made_up, ramp

import pacecar
from pacecar.cli import main
from pacecar.study import figures, records
from pacecar.study.groups import by_task

FIXTURE = Path(__file__).parent / "fixtures/format-1"


def table(name, folder="report-files"):
    with Path(folder, f"{name}.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def numbers(name, key):
    return [float(row[key]) if row[key] else None for row in table(name)]


class Page(HTMLParser):
    def __init__(self, path="report.html"):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def the_papers_study():
    for name, mean, best, slope in (
        ("a3c", 167.7, 441, 2),
        ("acer", 297.4, 461, 3),
        ("ppo", 115.7, 142, 1),
    ):
        for seed, shift in enumerate((-3, 0, 3)):
            rest = (10 * (mean + shift) - best) / 9
            evaluation = [best, *[rest] * 9]
            made_up(f"runs/{name}{seed}", name, seed, ramp(100, slope), evaluation, "Enduro-v4")


def test_the_papers_figures_give_the_papers_gap():
    the_papers_study()
    assert main(["report", "runs", "--target", "100"]) == 0
    assert [row["algorithm"] for row in table("scores")] == ["ACER", "A3C", "PPO"]
    assert numbers("scores", "mean") == pytest.approx([297.4, 167.7, 115.7])
    assert numbers("scores", "max") == [461, 441, 142]
    assert numbers("gaps", "gap_percent") == pytest.approx([157.04, 224.65], abs=0.01)
    assert numbers("paper", "mean") == pytest.approx(numbers("paper", "paper_mean"))
    assert numbers("pairs", "difference") == pytest.approx([129.7, 181.7, 52])
    assert {row["told_apart"] for row in table("pairs")} == {"yes"}
    assert numbers("correlations", "correlation") == pytest.approx([1, 1, 1])
    assert numbers("time-spent", "percent")[:5] == [60, 5, 35, 90, 10]
    # Games 41 to 60 are A3C's first 20 that average 100; ACER's end at 43, and PPO has none.
    assert numbers("time-to-score", "seconds") == [120, 86, None]
    assert numbers("time-to-score", "steps") == [6000, 4300, None]

    page = Page()
    assert "a gap of 157%" in page.text
    assert not page.tags & {"script", "iframe", "object"}
    assert all(link.startswith("data:") for link in page.links)
    inside = {base64.b64decode(link.partition(",")[2]) for link in page.links} - {b""}
    assert inside == {path.read_bytes() for path in Path("report-files").glob("*.png")}
    assert len(inside) == 7


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_a_browser_shows_every_figure_and_fits_the_page_to_a_phone():
    made_up("a" * 80, games=ramp(), evaluation=[1, 2])
    page = pacecar.report("a" * 80).read_text()
    probe = """<iframe width=360 onload="const d = this.contentDocument; document.title = [
        d.documentElement.scrollWidth <= 360, [...d.images].filter(i => i.naturalWidth).length]"
        srcdoc="{}"></iframe>"""
    Path("probe.html").write_text(probe.format(page.replace("&", "&amp;").replace('"', "&quot;")))
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --user-data-dir=profile --dump-dom"
    flags += " --no-sandbox" * (os.geteuid() == 0)
    offline = "--host-resolver-rules=MAP * ~NOTFOUND"
    command = ["chromium", *flags.split(), offline, Path("probe.html").absolute().as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    assert re.search("<title>(.*?)</title>", shown.stdout)[1] == "true,5"


def test_names_stay_text():
    name, env = '=cmd|"<img src=x onerror=alert(1)>', "<script>$\\frac$日本{{7*7}}"
    made_up(name, "@evil:$\\x$<b>", games=ramp(slope=-1), env=env)
    pacecar.report(name)
    page = Page()
    assert name in page.text
    assert env in page.text
    assert not page.tags & {"script", "b"}
    assert "x" not in page.links
    (row,) = table("runs")
    assert (row["run"], row["algorithm"], row["mean"]) == (f"'{name}", "'@evil:$\\x$<b>", "-90.5")


def test_a_live_run_is_read_up_to_its_last_whole_line():
    live = made_up("live", games=ramp(30), state="running")
    with (live / "episodes.csv").open("a") as file:
        file.write("3100,62.0,99999")
    event = {"step": 1500, "seconds": 30, "event": "returned", "text": ""}
    lines = [json.dumps(event), json.dumps(event | {"event": "lost"}), '{"step": 20']
    (live / "events.jsonl").write_text("\n".join(lines))
    (made_up("new", "a3c", state="running") / "episodes.csv").unlink()
    with pacecar.Run(live).locked():
        pacecar.report("live", "new")
    assert [(row["state"], row["mean"], row["returns"]) for row in table("runs")] == [
        ("running", "20.5", "1"),
        ("killed", "", "0"),
    ]
    (live / "events.jsonl").unlink()
    (groups,) = by_task(records.read_all(["live", "new"])).values()
    unmarked = figures.learning_curves(groups, "step")
    assert unmarked != Path("report-files/score-by-steps.png").read_bytes()


def test_a_band_spans_the_seeds_that_have_come_so_far():
    for seed, (score, last, state) in enumerate(
        [(10, 4, "finished"), (20, 6, "finished"), (60, 2, "interrupted")]
    ):
        games = [(step, step, score, 1) for step in range(1, last + 1)]
        made_up(f"runs/{seed}", seed=seed, games=games, state=state)
    band = figures.band(records.read_all(["runs"]), "step", "score")
    assert band.smoothed == pytest.approx([30, 30, 15, 15, 15, 15])
    assert band.low == pytest.approx([10] * 6)
    assert band.high == pytest.approx([60, 60, 20, 20, 20, 20])


def test_only_runs_with_the_same_settings_are_seeds_of_each_other():
    made_up("x/run", seed=0, lr=0.1, shards=2)
    made_up("y/run", seed=1, lr=0.1, shards=4)
    made_up("z", seed=2, lr=0.2)
    made_up("other", lr=0.1, env_kwargs={"size": 3})
    tasks = by_task(records.read_all(["x", "y/run", "z", "other", "x/../z"]))
    found = {
        task: {group.label: [record.name[-5:] for record in group.records] for group in groups}
        for task, groups in tasks.items()
    }
    assert found["Toy-v0"].keys() == {"PPO lr=0.1", "PPO lr=0.2"}
    assert found["Toy-v0"]["PPO lr=0.1"] == ["x/run", "y/run"]
    assert len(found["Toy-v0"]["PPO lr=0.2"]) == 1
    assert found['Toy-v0 {"size": 3}'] == {"PPO": ["other"]}


def test_an_evaluation_from_before_a_resume_does_not_count():
    run = made_up("run", games=ramp(), evaluation=[7])
    assert records.read_all([run])[0].scores.tolist() == [7]
    summary = json.loads((run / "summary.json").read_text())
    (run / "summary.json").write_text(json.dumps(summary | {"steps": 20_000}))
    assert records.read_all([run])[0].scores.tolist() == list(range(81, 101))


def test_format_1_is_reported_and_evaluated_without_a_write():
    shutil.copytree(FIXTURE, "old")
    before = sorted(Path("old").rglob("*"))
    pacecar.report("old", games=3)
    (row,) = table("scores")
    assert (row["source"], float(row["mean"])) == (
        "evaluation",
        pacecar.load("old").evaluate(3).mean,
    )
    assert sorted(Path("old").rglob("*")) == before


def test_only_trust_lets_a_folder_from_elsewhere_run_its_code(capsys):
    shutil.copytree(train("ppo", **noise("ppo"), steps=1), "theirs")
    for words in ("report --games 2", "watch", "export --format onnx --out x.onnx"):
        assert main([*words.split(), "theirs"]) == 2
        assert "--trust" in capsys.readouterr().err
    Path("trap.py").write_text("open('sprung', 'w')")
    made_up("trapped", "trap:A", games=ramp(), env="trap:E-v0", network="trap:N")
    assert main(["report", "trapped"]) == 0
    assert not Path("sprung").exists()


def test_a_report_replaces_only_an_earlier_report(capsys):
    made_up("a", games=ramp())
    made_up("b", "a3c", games=ramp())
    pacecar.report("a", "b")
    Path("report-files/notes.txt").write_text("mine")
    pacecar.report("a")
    assert Path("report-files/notes.txt").exists()
    assert not Path("report-files/gaps.csv").exists()

    Path("mine.html").write_text("mine")
    Path("also-files").mkdir()
    for out in ("mine.html", "also.html"):
        assert main(["report", "a", "--out", out]) == 2
        assert "is not from a report" in capsys.readouterr().err
    assert Path("mine.html").read_text() == "mine"


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("episodes.csv", "step,seconds,score,length\n1,2,three,4\n"),
        ("episodes.csv", "a,b\n1,2\n"),
        ("summary.json", "[]"),
        ("summary.json", "{"),
        ("config.yaml", "- 1"),
        ("evaluation.json", '{"steps": 1, "scores": [], "lengths": []}'),
    ],
)
def test_a_damaged_file_is_named(name, contents, capsys):
    (made_up("run", games=ramp()) / name).write_text(contents)
    assert main(["report", "run"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert name in line
    assert not Path("report.html").exists()


def test_scores_of_zero_have_no_gap_and_no_correlation():
    for name in ("ppo", "a3c"):
        made_up(name, name, games=ramp(3, slope=0), evaluation=np.zeros(1).tolist())
    pacecar.report("ppo", "a3c")
    assert numbers("gaps", "gap_percent") == numbers("correlations", "correlation") == [None, None]
    assert table("pairs")[0]["told_apart"] == "too few seeds"
    assert not re.search(r"\bnan\b", Page().text)
