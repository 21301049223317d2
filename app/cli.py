"""The `pacecar` command. Exit status: 0 done, 2 bad input, 130 interrupted, 1 anything else."""

import json
import logging
import sys
import time
from argparse import Namespace
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import pacecar
from pacecar import options
from pacecar.core.errors import InputError, RunError, tell

_STARTED = time.monotonic()


def main(argv: list[str] | None = None) -> int:
    logging.basicConfig(format="pacecar: %(message)s")
    sys.path.append(str(Path.cwd()))  # for `module:Name`, behind everything that is installed
    try:
        arguments = options.parse(sys.argv[1:] if argv is None else argv)
        commands = {"train": _train, "resume": _resume, "eval": _eval, "status": _status}
        commands[arguments.command](arguments)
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


def _train(arguments: Namespace) -> None:
    from pacecar.core.hardware import keep_freed_memory

    settings = _assignments(arguments.set) | _flags(arguments)
    own = {name: getattr(arguments, name) for name in ("algorithm", "out", "preset", "config")}
    if misplaced := settings.keys() & {*own, "quiet", "started"}:
        raise InputError(f"{misplaced.pop()} cannot be given with --set")
    keep_freed_memory()
    _report(pacecar.train(**own, started=_STARTED, **settings))


def _resume(arguments: Namespace) -> None:
    from pacecar.core.hardware import keep_freed_memory

    keep_freed_memory()
    trust = bool(arguments.trust)
    _report(pacecar.resume(arguments.folder, trust=trust, started=_STARTED, **_flags(arguments)))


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


def _report(run: "pacecar.Run") -> None:
    from pacecar import status

    print(status.in_brief(run))


def _flags(arguments: Namespace) -> dict[str, Any]:
    given = {name: getattr(arguments, name, None) for name in options.SETTING_FLAGS}
    return {name: value for name, value in given.items() if value is not None}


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
