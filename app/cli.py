"""The `pacecar` command. Exit status: 0 done, 2 bad input, 130 interrupted, 1 anything else."""

import importlib
import json
import logging
import signal
import sys
import threading
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import pacecar
from pacecar import options
from pacecar.core.errors import InputError, RunError, tell

_STARTED = time.monotonic()
_QUICK = ("status", "report")  # these need no torch
_NOT_SETTINGS = ("address", "redis", "machines", "or_resume", "path", "quiet", "started")


def main(argv: list[str] | None = None) -> int:
    logging.basicConfig(format="pacecar: %(message)s")
    sys.path.append(str(Path.cwd()))  # for `module:Name`, behind everything that is installed
    try:
        arguments = options.parse(sys.argv[1:] if argv is None else argv)
        with _terminate_as_interrupt():
            if arguments.command not in _QUICK:
                _prepare()
            _COMMANDS[arguments.command](arguments)
    except InputError as error:
        tell(f"pacecar: {error}")
        return 2
    except (RunError, OSError) as error:
        tell(f"pacecar: {error}")
        return 1
    except KeyboardInterrupt as interrupt:
        tell(f"pacecar: interrupted{f'; {interrupt}' if interrupt.args else ''}")
        return 130
    return 0


def _prepare() -> None:
    from pacecar.core import hardware

    hardware.keep_freed_memory()
    if "pacecar.api" not in sys.modules:
        with hardware.lasting():
            importlib.import_module("pacecar.api")


def _train(arguments: Namespace) -> None:
    given = _with_settings(arguments, "algorithm", "out", "preset", "config")
    _conclude(pacecar.train(**given, started=_STARTED))


def _resume(arguments: Namespace) -> None:
    given = _with_settings(arguments, "trust")
    _conclude(pacecar.resume(arguments.folder, started=_STARTED, **given))


def _eval(arguments: Namespace) -> None:
    switches = {name: bool(getattr(arguments, name)) for name in ("best", "greedy", "trust")}
    agent = pacecar.load(arguments.folder, env=arguments.env, seed=arguments.seed, **switches)
    with redirect_stdout(sys.stderr):  # an environment's prints must not spoil the JSON
        evaluation = agent.evaluate(arguments.games)
    if arguments.json:
        print(json.dumps(evaluation.as_dict()))
        return
    interval = evaluation.interval
    within = " (95% interval {:,.1f} to {:,.1f})".format(*interval) if interval else ""
    template = "mean {mean:,.1f}{within} over {games} games; min {min:,.1f}, max {max:,.1f}"
    print(template.format(within=within, **evaluation.statistics()))


def _status(arguments: Namespace) -> None:
    from pacecar import status

    run = pacecar.Run.open(arguments.folder)
    print(json.dumps(status.current(run)) if arguments.json else status.in_full(run))


def _compare(arguments: Namespace) -> None:
    given = _with_settings(arguments, "seeds", "games", "out", "targets", "preset", "config")
    given.pop("or_resume", None)
    print(pacecar.compare(*arguments.algorithms, **given))


def _report(arguments: Namespace) -> None:
    print(
        pacecar.report(*arguments.folders, **_given(arguments, "out", "targets", "games", "trust"))
    )


def _watch(arguments: Namespace) -> None:
    names = ("out", "start", "steps", "speed", "seed", "best", "greedy", "force", "trust")
    with redirect_stdout(sys.stderr):
        film = pacecar.watch(arguments.folder, **_given(arguments, *names))
    print(f"{film.frames:,} frames; score {film.score:,.1f} at step {film.steps:,}\n{film.path}")


def _export(arguments: Namespace) -> None:
    given = _given(arguments, "format", "out", "best", "force", "trust")
    print(pacecar.export(arguments.folder, **given))


def _sweep(arguments: Namespace) -> None:
    given = _with_settings(arguments, "algorithm", "trials", "games", "out", "preset", "config")
    print(pacecar.sweep(**given))


_COMMANDS = {
    "train": _train,
    "resume": _resume,
    "eval": _eval,
    "status": _status,
    "compare": _compare,
    "report": _report,
    "watch": _watch,
    "export": _export,
    "sweep": _sweep,
}


@contextmanager
def _terminate_as_interrupt() -> Iterator[None]:
    """Between runs too, SIGTERM stops what was started and clears up."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            before = signal.signal(signal.SIGTERM, signal.default_int_handler)
            stack.callback(signal.signal, signal.SIGTERM, before)
        yield


def _conclude(run: "pacecar.Run") -> None:
    from pacecar import status

    print(status.in_brief(run))


def _given(arguments: Namespace, *names: str) -> dict[str, Any]:
    """Those of these options that were given, so that the rest keep the API's defaults."""
    values = {name: getattr(arguments, name, None) for name in names}
    return {name: value for name, value in values.items() if value is not None}


def _with_settings(arguments: Namespace, *own: str) -> dict[str, Any]:
    assigned = _assignments(arguments.set)
    if misplaced := assigned.keys() & {*own, *_NOT_SETTINGS}:
        raise InputError(f"{misplaced.pop()} cannot be given with --set")
    return assigned | _given(arguments, *options.SETTING_FLAGS, *own)


def _assignments(words: list[str]) -> dict[str, Any]:
    """`--set lr=1e-4 --set env_kwargs.size=5`, with values read as in a config file."""
    from pacecar.core.files import parse_yaml

    settings: dict[str, Any] = {}
    for word in words:
        key, equals, text = (part.strip() for part in word.partition("="))
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, not {word!r}")
        value = parse_yaml(text, f"--set {key}")
        parent, dot, name = key.partition(".")
        if not dot:
            settings[key] = value
        elif parent == "env_kwargs" and isinstance(settings.setdefault(parent, {}), dict):
            settings[parent][name] = value
        else:
            raise InputError(f"settings are flat, so {key!r} is not one; did you mean {name!r}?")
    return settings
