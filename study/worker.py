"""Training in a process of its own, which saves and leaves as soon as its starter does."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle

from pacecar.core.errors import explain
from pacecar.core.hardware import keep_freed_memory


@dataclass(frozen=True)
class Errand:
    """A function with what it needs of this program. It can be carried without importing torch."""

    pickled: bytes
    import_path: str

    @classmethod
    def of(cls, function: Callable[..., object], env: str) -> "Errand":
        from pacecar.actors.catalog import bringing

        path = os.pathsep.join(str(Path(each).absolute()) for each in sys.path)
        return cls(cloudpickle.dumps(bringing(env, function)), path)


class Worker:
    """The errand goes through a pipe, so that no secret in it shows on a command line."""

    def __init__(self, errand: Errand, **arguments: Any) -> None:
        self._complaint = tempfile.TemporaryFile()  # noqa: SIM115
        self._cause = ""
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=self._complaint,
            env=os.environ | {"PYTHONPATH": errand.import_path},
            start_new_session=True,  # Ctrl-C reaches it once, through `stop`
        )
        assert self._process.stdin
        self._lifeline = self._process.stdin
        with suppress(BrokenPipeError):
            cloudpickle.dump((errand.pickled, arguments), self._lifeline)
            self._lifeline.flush()

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    def stop(self) -> None:
        """Ask it to save and leave."""
        with suppress(BrokenPipeError):
            self._lifeline.close()

    def close(self) -> str | None:
        """Stop it and wait for it. Returns what went wrong, if anything did."""
        self.stop()
        status = self._process.wait()
        if not self._complaint.closed:
            with self._complaint as file:
                file.seek(0)
                self._cause = file.read().decode(errors="replace")
        return (self._cause or f"its process ended with status {status}") if status else None


def _serve() -> int:
    def await_the_end() -> None:
        os.read(0, 1)
        os.kill(os.getpid(), signal.SIGTERM)

    complaints = os.dup(1)
    os.dup2(2, 1)  # where an environment's prints go
    keep_freed_memory()
    try:
        pickled, arguments = cloudpickle.load(sys.stdin.buffer)
        threading.Thread(target=await_the_end, daemon=True).start()
        cloudpickle.loads(pickled)(**arguments)
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        os.write(complaints, explain(error).encode(errors="replace"))
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(_serve())
