"""The manual's examples run, and its tables match the code."""

import re
import runpy
import shlex
import sys
from functools import partial
from pathlib import Path

import pytest
from helpers import ALGORITHMS

import pacecar
from pacecar import algorithms
from pacecar.cli import main

DOCS = Path(__file__).parents[1] / "docs"


@pytest.mark.parametrize("page", ["usage.md", "python.md"])
def test_the_examples_run(page, monkeypatch):
    monkeypatch.setattr(pacecar, "train", partial(pacecar.train, serial=True, seed=0, actors=2))
    blocks = re.findall(r"```(python|sh)\n(.*?)```", (DOCS / page).read_text(), re.S)
    assert blocks
    for language, text in blocks:
        if language == "python":
            file = Path(text.splitlines()[0].removeprefix("# "))
            file.write_text(text)
            runpy.run_path(str(file))
            sys.path_importer_cache.clear()
        else:
            for line in text.splitlines():
                words = shlex.split(line)[1:]
                repeatable = ["--serial", "--seed", "0", "--actors", "2"] * (words[0] == "train")
                assert main(words + repeatable) == 0, line
    for folder in Path("runs").iterdir():
        assert pacecar.Run(folder).summary["score"] > 30  # random play scores 22


def test_every_setting_is_documented():
    listed = set(re.findall(r"^\| `(\w+)`", (DOCS / "settings.md").read_text(), re.M))
    schemas = [algorithms.find(name).settings_type for name in ALGORITHMS]
    assert listed == {name for schema in schemas for name in schema.model_fields}
