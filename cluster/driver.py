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

from pacecar.cluster import job
from pacecar.cluster.archivist import Archivist
from pacecar.cluster.control_pb2_grpc import add_ControlServicer_to_server
from pacecar.cluster.coordinator import Coordinator
from pacecar.cluster.journal import Journal
from pacecar.cluster.link import Link, Role, Wiring
from pacecar.cluster.metrics import Endpoint
from pacecar.cluster.pace import Pace, Progress
from pacecar.cluster.roles import Job
from pacecar.cluster.roster import Member, Roster
from pacecar.cluster.scratch import scratch_folder
from pacecar.cluster.serial_crew import SerialCrew
from pacecar.cluster.site import Site
from pacecar.cluster.supervisor import Supervisor
from pacecar.core import rpc
from pacecar.core.access import Access
from pacecar.core.errors import RunError
from pacecar.core.run_folder import Run
from pacecar.core.settings import Settings
from pacecar.learners import group

_TICK_SECONDS = 0.25
_HURRIED_SECONDS = 0.03
_WRITE_SECONDS = 2
_ACTORS_GRACE_SECONDS = 2  # to finish their rounds and close their environments
_SAVE_GRACE_SECONDS = 20  # for the learner to save after another part has failed

_PACKAGES = ("pacecar", "torch", "ray", "gymnasium", "ale-py", "numpy", "grpcio")


class Crew(Protocol):
    def work(self, seconds: float) -> set[str]:
        """Let about that long pass. Returns the roles at work, or raises what will never heal."""


def drive(
    run: Run,
    settings: Settings,
    site: Site,
    start: job.Start,
    started: float,
    show: Callable[[Progress], None],
) -> None:
    """Train until done. On Ctrl-C or SIGTERM it saves, then raises KeyboardInterrupt."""
    with ExitStack() as stack:
        endpoint = None
        if settings.metrics_port:
            endpoint = Endpoint(settings.metrics_host, settings.metrics_port)
            stack.enter_context(closing(endpoint))
        stack.enter_context(run.locked())
        interrupted = stack.enter_context(_interruptions())
        journal = stack.enter_context(_journal(run, settings, site, start, started, interrupted))
        if endpoint:
            endpoint.journal = journal
        coordinator = stack.enter_context(closing(Coordinator(settings, journal)))
        wiring = _wire(settings, site, coordinator, stack)
        crew = _hire(settings, site, start, wiring, coordinator, journal, stack)
        archivist = Archivist(run.replay, settings, journal, wiring.access)
        stack.enter_context(closing(archivist))

        working, written = {"learner"}, time.monotonic()
        with _winding_down(crew, coordinator, archivist):
            while "learner" in working or ("evaluator" in working and not interrupted.is_set()):
                if interrupted.is_set() or coordinator.out_of_time:
                    coordinator.stop()
                if not archivist.restored and len(journal.roster.shards) == settings.shards:
                    archivist.restore_some()
                if archivist.restored:
                    coordinator.open()
                working = crew.work(_TICK_SECONDS if archivist.restored else _HURRIED_SECONDS)
                if "learner" not in working:
                    journal.stop_clock()
                show(journal.progress())
                if time.monotonic() - written > _WRITE_SECONDS:
                    archivist.tend()
                    journal.write("running")
                    written = time.monotonic()
    if interrupted.is_set():
        raise KeyboardInterrupt(f"saved {journal.ledger.produced:,} steps in {run.path}")


@contextmanager
def _journal(
    run: Run,
    settings: Settings,
    site: Site,
    start: job.Start,
    started: float,
    interrupted: threading.Event,
) -> Iterator[Journal]:
    """Opens the run folder's books, and closes them with how the sitting ended."""
    run.mend() if start.resumes else run.require_vacant()
    earlier = run.summary if start.resumes else {}
    pace, roster = Pace(settings, start.time_limit or settings.time), Roster(site.machines)
    journal = Journal(run, settings, start.checkpoint, earlier, pace, roster, started, _about(site))
    if start.resumes:
        journal.note("resumed", f"resumed a run that was {earlier['state']}", aloud=False)
        journal.return_to_checkpoint()
    run.write_config(settings)
    journal.write("running")
    try:
        yield journal
    except BaseException as error:
        journal.note("failed", str(error) or type(error).__name__, aloud=False)
        with suppress(OSError):  # a full disk must not hide the first cause
            journal.close("failed")
        raise
    journal.close("interrupted" if interrupted.is_set() else "finished")


def _wire(settings: Settings, site: Site, coordinator: Coordinator, stack: ExitStack) -> Wiring:
    access, name = Access.generate(settings.tls), f"pacecar-{secrets.token_hex(6)}"
    control = rpc.Server(add_ControlServicer_to_server, coordinator, access, site.host)
    stack.callback(control.close)
    meets = site.spreads and settings.learners > 1
    meeting = stack.enter_context(group.meeting_server(site.host)) if meets else None
    wiring = Wiring(name, control.address, access, site.redis, meeting)
    if site.redis:
        from pacecar.cluster import relay

        stack.callback(relay.forget, site.redis, name)
    if not site.spreads:
        stack.enter_context(scratch_folder(wiring.weights.parent))
    return wiring


def _hire(
    settings: Settings,
    site: Site,
    start: job.Start,
    wiring: Wiring,
    coordinator: Coordinator,
    journal: Journal,
    stack: ExitStack,
) -> Crew:
    spaces = start.checkpoint.manifest.spaces

    def cast(member: Member) -> Callable[[Link], Role]:
        return job.cast(member.role, Job(settings, spaces, member.rank, journal.ledger.produced))

    if settings.serial:
        return SerialCrew(settings, wiring, cast, coordinator, journal.roster, stack)
    from pacecar.cluster.ray_launcher import RayLauncher  # a serial run needs no Ray

    launcher = RayLauncher(settings, site, wiring, job.tunings(settings, spaces), cast, stack)
    return Supervisor(settings, site, start.max_actors, launcher, coordinator, journal)


@contextmanager
def _winding_down(crew: Crew, coordinator: Coordinator, archivist: Archivist) -> Iterator[None]:
    """However the block ends, save what can be saved."""
    try:
        yield
    except Exception:
        coordinator.stop()
        _wait_for(crew, "learner", _SAVE_GRACE_SECONDS)
        with suppress(OSError):
            archivist.finish()
        raise
    _wait_for(crew, "actor", _ACTORS_GRACE_SECONDS)
    archivist.finish()


def _wait_for(crew: Crew, role: str, seconds: float) -> None:
    """The outcome is settled by now, so a further failure changes nothing."""
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        with suppress(RunError):
            if role not in crew.work(_HURRIED_SECONDS):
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


def _about(site: Site) -> dict[str, Any]:
    return {
        "hardware": {
            **dict.fromkeys(("processor", "gpu", "device", "precision")),  # the learner will say
            **site.totals,
            "system": platform.platform(),
        },
        "versions": {"python": platform.python_version()} | {p: version(p) for p in _PACKAGES},
    }
