"""Writing where the user said, without harm to what is there."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from pacecar.core.errors import InputError

PathLike = str | os.PathLike[str]


def destination(out: PathLike, suffixes: Sequence[str] = ()) -> Path:
    """The absolute path, if it has one of any `suffixes` given and could be written."""
    path = Path(out).expanduser().absolute()
    if suffixes and path.suffix.lower() not in suffixes:
        raise InputError(f"--out must end in {' or '.join(suffixes)}, unlike {os.fspath(out)!r}")
    nearest = next(parent for parent in (*path.parents, path) if parent.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(f"cannot write to {path}: {nearest} is not a writable folder")
    return path


def require_new(path: Path, force: bool) -> None:
    """`force` allows a file to be replaced, but never a folder."""
    if path.is_dir() and any(path.iterdir()):
        raise InputError(f"{path} is a folder that is not empty; choose another --out")
    if path.is_file() and not force:
        raise InputError(f"{path} exists; choose another --out, or pass --force to replace it")


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """A place to write a file or folder, which takes the place of `path` only once it is whole."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        stage = Path(tempfile.mkdtemp(prefix=".pacecar-", dir=path.parent))
    except OSError as error:
        raise InputError(f"cannot write to {path}: {error.strerror}") from error
    try:
        yield stage / path.name
        (stage / path.name).replace(path)
    finally:
        shutil.rmtree(stage, ignore_errors=True)
