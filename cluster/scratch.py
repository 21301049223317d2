"""Temporary folders that go away however this process ends."""

import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import psutil

# `read` fails when its input closes without a line, which the kernel sees to after `kill -9`.
# It waits in the background, as no one's child: Ray kills the children of a worker that it stops.
_JANITOR = 'exec 3<&0; (read dismissed <&3 || exec "$@") &'


@contextmanager
def scratch_folder(folder: Path) -> Iterator[Path]:
    """Its name must be one that cannot be guessed."""
    folder.mkdir(mode=0o700, exist_ok=True)
    command = ["sh", "-c", _JANITOR, "janitor", sys.executable, "-P", __file__, str(folder)]
    quiet = subprocess.DEVNULL
    janitor = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True
    )
    janitor.wait()
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        janitor.communicate(b"\n")


@cache
def shared_memory() -> Path:
    """Where files live in memory on Linux. Elsewhere the page cache does nearly as well."""
    return Path("/dev/shm") if Path("/dev/shm").is_dir() else Path(tempfile.gettempdir())


def _sweep(folder: Path) -> None:
    """Ray's workers die with the driver, but its agents, which log here, linger for a minute."""
    time.sleep(2)
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            is_ray = process.name().startswith("ray::")
            if is_ray and any(folder in Path(file.path).parents for file in process.open_files()):
                process.kill()
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _sweep(Path(sys.argv[1]).resolve())
