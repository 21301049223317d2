"""Temporary folders that go away however this process ends."""

import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# `read` returns when its input closes, which the kernel sees to even after `kill -9`. Orphaned
# workers may write for a moment longer, so unless told that all is quiet it sweeps again.
_JANITOR = 'read quiet; rm -rf "$0"; [ "$quiet" ] || { sleep 5; rm -rf "$0"; }'


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    folder = tempfile.mkdtemp(prefix="pacecar-", dir=parent)
    command = ["sh", "-c", _JANITOR, folder]
    quiet = subprocess.DEVNULL
    janitor = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True
    )
    try:
        yield Path(folder)
    finally:
        janitor.communicate(b"yes\n")


def shared_memory() -> Path:
    """Where files live in memory on Linux. Elsewhere the page cache does nearly as well."""
    return Path("/dev/shm") if Path("/dev/shm").is_dir() else Path(tempfile.gettempdir())
