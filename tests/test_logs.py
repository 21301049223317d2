"""A run's logs, as a crash, an editor or a spreadsheet leaves them."""

import csv
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import pacecar
from pacecar.cli import main
from pacecar.core import logs
from pacecar.core.run_folder import EPISODE_COLUMNS

FIXTURE = Path(__file__).parent / "fixtures/format-1-replay"


@pytest.fixture
def run():
    return pacecar.Run(shutil.copytree(FIXTURE, "run"))


def append(path, text):
    with path.open("a") as file:
        file.write(text)


@given(
    st.lists(st.tuples(*[st.floats(allow_nan=False)] * 4), max_size=5),
    st.sampled_from(["utf-8", "utf-8-sig"]),
    st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["", "9,9,9,9", "\0\0"]),
)
def test_games_read_the_same_however_they_were_saved(rows, encoding, ending, quoting, half_line):
    with Path("episodes.csv").open("w", encoding=encoding, newline="") as file:
        csv.writer(file, lineterminator=ending, quoting=quoting).writerows([EPISODE_COLUMNS, *rows])
        file.write(half_line)
    assert pacecar.Run(".").episodes == [dict(zip(EPISODE_COLUMNS, r, strict=True)) for r in rows]


@pytest.mark.parametrize("line", ["", "\0\0\0", '{"step": 2', "[]", '{"step": 2}'])
def test_status_shows_the_events_around_a_damaged_one(run, line, capsys, caplog):
    later = '{"step": 2000, "seconds": 9, "event": "lost", "text": "an actor died\\nwhy"}'
    append(run.path / "events.jsonl", f"{line}\n{later}\n")
    assert main(["status", "run"]) == 0
    *_, first, last = capsys.readouterr().out.splitlines()
    assert "resumed a run" in first
    assert last == "at step 2,000: an actor died"
    assert ("events.jsonl, line 2, is damaged" in caplog.text) == bool(line)


def test_resume_names_a_damaged_game_and_goes_on_once_it_is_gone(run):
    path, summary = run.path / "episodes.csv", run.summary
    whole = path.read_text()
    append(path, "\0\0\0,3\n")
    with pytest.raises(pacecar.InputError, match=r"cannot read .*episodes\.csv"):
        pacecar.resume(run, steps=1024 + 32, quiet=True)
    assert run.summary == summary

    path.write_text(whole + "\n", "utf-8-sig", newline="\r\n")
    resumed = pacecar.resume(run, steps=1024 + 32, quiet=True).summary
    assert (resumed["steps"], resumed["score"]) == (1024 + 32, pytest.approx(summary["score"]))


@given(
    st.permutations([*EPISODE_COLUMNS, "remark"]),
    st.sampled_from(["utf-8", "utf-8-sig"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["", "9,9"]),
)
def test_games_are_added_to_a_table_as_a_spreadsheet_left_it(columns, encoding, ending, half_line):
    old, new = (
        dict(zip(EPISODE_COLUMNS, row, strict=True)) for row in ([1, 2, 3, 4], [5, 6, 7, 8])
    )
    with Path("episodes.csv").open("w", encoding=encoding, newline="") as file:
        writer = csv.DictWriter(file, columns, lineterminator=ending)
        writer.writeheader()
        writer.writerow(old | {"remark": "slow, but sure"})
        file.write(half_line)
    run = pacecar.Run(".")
    run.mend()
    logs.append_rows(run.path / "episodes.csv", EPISODE_COLUMNS, [new])
    assert run.episodes == [old, new]


def test_resume_keeps_the_games_in_their_rearranged_columns(run):
    path, before = run.path / "episodes.csv", run.episodes
    rows = [line.split(",")[::-1] for line in path.read_text().splitlines()]
    path.write_text("".join(",".join(row) + "\r" for row in rows))
    after = pacecar.resume(run, steps=1024 + 512, quiet=True).episodes
    assert after[: len(before)] == before
    assert len(after) > len(before)
    assert {game["length"] for game in after} == {200}
