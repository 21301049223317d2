"""One sitting of a run, from starting its parts to leaving nothing behind."""

import platform
import secrets
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from importlib.metadata import version
from typing import Any, Protocol

from pacecar.cluster.control_pb2_grpc import add_ControlServicer_to_server
from pacecar.cluster.coordinator import Coordinator
from pacecar.cluster.job import Job, Start
from pacecar.cluster.journal import Journal, Totals
from pacecar.cluster.metrics import Endpoint
from pacecar.cluster.pace import Pace, Progress
from pacecar.cluster.scratch import scratch_folder, shared_memory
from pacecar.cluster.serial_crew import SerialCrew
from pacecar.core import hardware, rpc
from pacecar.core.errors import RunError
from pacecar.core.run_folder import Run
from pacecar.core.settings import Settings
from pacecar.core.spaces import Spaces
from pacecar.learners import devices
from pacecar.replay.client import ReplayClient

_TICK_SECONDS = 0.25
_WRITE_SECONDS = 2
_ACTORS_GRACE_SECONDS = 2  # to finish their rounds and close their environments
_SAVE_GRACE_SECONDS = 20  # for the learner to save after another part has failed

_PACKAGES = ("pacecar", "torch", "ray", "gymnasium", "ale-py", "numpy", "grpcio")


class Crew(Protocol):
    """The roles of a run, however they are placed."""

    shards: list[str]
    """Their addresses."""

    def work(self, seconds: float) -> set[str]:
        """Let about that long pass. Returns who is still at work; raises RunError if one fails."""


def drive(
    run: Run,
    settings: Settings,
    spaces: Spaces,
    start: Start | None,
    started: float,
    show: Callable[[Progress], None],
) -> None:
    """Train until done. On Ctrl-C or SIGTERM it saves, then raises KeyboardInterrupt."""
    resumes = start is not None and start.resumes
    with ExitStack() as stack:
        endpoint = None
        if settings.metrics_port:
            endpoint = stack.enter_context(closing(Endpoint(settings.metrics_port)))
        stack.enter_context(run.locked())
        if not resumes:
            run.require_vacant()
        interrupted = stack.enter_context(_interruptions())
        totals = Totals.of(run.summary) if resumes else Totals()
        pace = Pace(settings, (start and start.time_limit) or settings.time)
        journal = Journal(run, settings, spaces, totals, pace, started, _machine(settings))
        run.write_config(settings)
        journal.write("running")

        state = "failed"
        stack.callback(lambda: journal.write(state))
        coordinator, token = Coordinator(settings, journal), secrets.token_hex(16)
        control = rpc.Server(add_ControlServicer_to_server, coordinator, token)
        stack.callback(control.close)
        weights = stack.enter_context(scratch_folder(shared_memory())) / "weights"
        job = Job(settings, spaces, totals.steps, weights, control.address, token)
        crew = _hire(job, start, coordinator, stack)
        if endpoint:
            endpoint.journal = journal
            endpoint.replay = stack.enter_context(closing(ReplayClient(crew.shards, token)))
            stack.callback(setattr, endpoint, "replay", None)

        _supervise(crew, coordinator, journal, interrupted, show)
        state = "interrupted" if interrupted.is_set() else "finished"
    if interrupted.is_set():
        raise KeyboardInterrupt(f"saved {totals.steps:,} steps in {run.path}")


def _hire(job: Job, start: Start | None, coordinator: Coordinator, stack: ExitStack) -> Crew:
    if job.settings.serial:
        return SerialCrew(job, start, coordinator, stack)
    from pacecar.cluster.ray_crew import RayCrew  # a serial run needs no Ray

    return RayCrew(job, start, stack)


def _supervise(
    crew: Crew,
    coordinator: Coordinator,
    journal: Journal,
    interrupted: threading.Event,
    show: Callable[[Progress], None],
) -> None:
    working, written = {"learner"}, time.monotonic()
    try:
        while "learner" in working or ("evaluator" in working and not interrupted.is_set()):
            if interrupted.is_set() or coordinator.out_of_time:
                coordinator.stop()
            working = crew.work(_TICK_SECONDS)
            if "learner" not in working:
                journal.stop_clock()
            show(journal.progress())
            if time.monotonic() - written > _WRITE_SECONDS:
                journal.write("running")
                written = time.monotonic()
    except Exception:
        coordinator.stop()
        _wait_for(crew, "learner", _SAVE_GRACE_SECONDS)
        raise
    _wait_for(crew, "actor", _ACTORS_GRACE_SECONDS)


def _wait_for(crew: Crew, role: str, seconds: float) -> None:
    """The outcome is settled by now, so a further failure changes nothing."""
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        with suppress(RunError):
            if not any(name.startswith(role) for name in crew.work(0.02)):
                return


@contextmanager
def _interruptions() -> Iterator[threading.Event]:
    """Ctrl-C, SIGTERM and a closed terminal ask for an orderly stop. A later Ctrl-C insists."""
    interrupted, first = threading.Event(), 0.0

    def handle(number: int, frame: object) -> None:
        nonlocal first
        if not interrupted.is_set():
            first = time.monotonic()
            interrupted.set()
        elif number == signal.SIGINT and time.monotonic() - first > 1:
            raise KeyboardInterrupt

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            hangs_up = signal.getsignal(signal.SIGHUP) == signal.SIG_DFL  # not under nohup
            for number in (signal.SIGINT, signal.SIGTERM, *[signal.SIGHUP] * hangs_up):
                stack.callback(signal.signal, number, signal.signal(number, handle))
        yield interrupted


def _machine(settings: Settings) -> dict[str, Any]:
    return {
        "hardware": {
            **devices.describe(settings),
            "cores": hardware.usable_cores(),
            "memory_bytes": hardware.usable_memory(),
            "system": platform.platform(),
        },
        "versions": {"python": platform.python_version()} | {p: version(p) for p in _PACKAGES},
    }
