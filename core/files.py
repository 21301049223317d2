"""Reading YAML, and writing files so that a crash leaves the old or the new, never a part."""

import io
import os
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from pacecar.core.errors import InputError


def parse_yaml(source: str | bytes, origin: str) -> Any:
    """YAML 1.2, in which `1e-5` is a number and a repeated key is an error."""
    try:
        return YAML(typ="safe", pure=True).load(source)
    except YAMLError as error:
        problem, mark = getattr(error, "problem", error), getattr(error, "problem_mark", None)
        where = f"{origin}, line {mark.line + 1}" if mark else origin
        raise InputError(f"{where}: {problem}") from error


def dump_yaml(mapping: dict[str, Any]) -> bytes:
    text = io.BytesIO()
    YAML().dump(mapping, text)
    return text.getvalue()


def write_durably(path: Path, contents: bytes) -> None:
    with path.open("wb") as file:
        file.write(contents)
        file.flush()
        os.fsync(file.fileno())


def replace_file(path: Path, contents: bytes) -> None:
    partial = path.with_name(f".{path.name}.partial")
    write_durably(partial, contents)
    partial.replace(path)
