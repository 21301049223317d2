"""The command line's grammar. It imports nothing heavy, so `--help` answers at once."""

import argparse
from importlib.metadata import version
from typing import Any, NoReturn

from pacecar.core.errors import InputError, unknown

SETTING_FLAGS = (
    "env",
    "steps",
    "time",
    "seed",
    "lstm",
    "serial",
    "actors",
    "shards",
    "learners",
    "device",
    "address",
    "redis",
    "metrics_port",
    "init_from",
    "or_resume",
)

_ALGORITHMS = "a3c, acer, ppo, dpg, or your own as module:Class"


class _Parser(argparse.ArgumentParser):
    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments, allow_abbrev=False)
        self.flags: list[str] = ["--help"]

    def flag(self, name: str, metavar: str | None, meaning: str, **arguments: Any) -> None:
        """An option that takes a value, or a switch if it has no `metavar`."""
        kind: dict[str, Any] = {"metavar": metavar} if metavar else {"action": "store_true"}
        arguments.setdefault("default", None)
        self.add_argument(name, help=meaning, **kind, **arguments)
        self.flags.append(name)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see `{self.prog} --help`)")


def parse(argv: list[str]) -> argparse.Namespace:
    parser = _Parser(prog="pacecar", description="Train reinforcement-learning agents, fast.")
    parser.add_argument("--version", action="version", version=f"pacecar {version('pacecar')}")
    subparsers = parser.add_subparsers(dest="command", required=True, parser_class=_Parser)
    commands = {}
    for name, meaning, add_options in (
        ("train", "train a new agent", _train),
        ("resume", "continue a run from its newest checkpoint", _resume),
        ("eval", "play whole games with a run's policy", _eval),
        ("status", "show how far a live or finished run has come", _status),
        ("compare", "train algorithms over several seeds, evaluate them, and report", _compare),
        ("report", "write one HTML page about any runs", _report),
        ("watch", "record a game as MP4 or GIF", _watch),
        ("export", "write a run's policy for ONNX Runtime or RLlib", _export),
        ("sweep", "search an algorithm's settings with Ray Tune", _sweep),
    ):
        commands[name] = subparsers.add_parser(name, help=meaning, description=meaning)
        add_options(commands[name])

    if argv and argv[0] not in (*commands, "-h", "--help", "--version"):
        raise unknown("command", argv[0], commands)
    for word in argv[1:] if argv and argv[0] in commands else ():
        option = word.partition("=")[0]
        if option.startswith("--") and option not in ("--", *commands[argv[0]].flags):
            raise unknown("option", option, commands[argv[0]].flags)
    if argv and argv[0] in commands:  # folders and algorithms may stand on both sides of an option
        return commands[argv[0]].parse_intermixed_args(
            argv[1:], argparse.Namespace(command=argv[0])
        )
    return parser.parse_args(argv)


def _train(parser: _Parser) -> None:
    parser.add_argument("algorithm", help=_ALGORITHMS)
    _settings(parser, seed="default: drawn at random, and recorded")
    parser.flag("--out", "DIR", "the run folder (default: a new one under runs/)")
    parser.flag("--or-resume", None, "if --out already holds a run, continue that one")
    _placement(parser)


def _resume(parser: _Parser) -> None:
    _folder(parser)
    parser.flag("--steps", "N", "the new total")
    parser.flag("--time", "T", "how long this sitting trains")
    parser.flag("--set", "KEY=VALUE", "any setting of how it runs", action="append", default=[])
    _placement(parser)
    _trust(parser)


def _eval(parser: _Parser) -> None:
    _folder(parser)
    parser.flag("--games", "N", "how many games (default: 30)", type=int, default=30)
    parser.flag("--env", "ID", "play another environment with the same spaces")
    _play(parser)
    parser.flag("--json", None, "print one JSON object")
    _trust(parser)


def _status(parser: _Parser) -> None:
    _folder(parser)
    parser.flag("--json", None, "print one JSON object")


def _compare(parser: _Parser) -> None:
    meaning = f"{_ALGORITHMS} (default: all that suit the environment and the preset)"
    parser.add_argument("algorithms", metavar="ALGORITHM", nargs="*", help=meaning)
    parser.flag("--seeds", "N", "runs of each algorithm (default: 3)", type=int)
    parser.flag("--games", "N", "to evaluate each run (default: 30; for `paper`, 1000)", type=int)
    parser.flag("--out", "DIR", "default: one under runs/ that the same command finds again")
    _targets(parser)
    _settings(parser, seed="the first seed (default: 0)")
    parser.flag("--or-resume", None, argparse.SUPPRESS)  # as it always does
    _placement(parser)


def _report(parser: _Parser) -> None:
    parser.add_argument("folders", metavar="DIR", nargs="+", help="a run, or a folder of runs")
    parser.flag("--out", "FILE.html", "the page (default: report.html)")
    parser.flag(
        "--games", "N", "first play this many with each run that has no evaluation", type=int
    )
    _targets(parser)
    _trust(parser)


def _watch(parser: _Parser) -> None:
    _folder(parser)
    parser.flag("--out", "FILE", "an .mp4 or a .gif (default: the run's name, as .mp4)")
    parser.flag("--start", "STEP", "where in the game the film begins (default: 0)", type=int)
    parser.flag("--steps", "N", "how many steps it covers (default: to the game's end)", type=int)
    parser.flag("--speed", "X", "times the game's own pace (default: 1)", type=float)
    _play(parser)
    _force(parser)
    _trust(parser)


def _export(parser: _Parser) -> None:
    _folder(parser)
    parser.flag("--format", "F", "onnx or rllib", required=True)
    parser.flag("--out", "PATH", "a file for ONNX, or a folder for RLlib", required=True)
    _best(parser)
    _force(parser)
    _trust(parser)


def _sweep(parser: _Parser) -> None:
    parser.add_argument("algorithm", help=_ALGORITHMS)
    parser.epilog = (
        "In --config, a setting to search is written as `lr: {loguniform: [1e-4, 1e-2]}`, or "
        "with uniform, randint, choice or grid. --steps or --time is each trial's budget."
    )
    parser.flag("--trials", "N", "draws (default: 16, or 1 if all is grid)", type=int)
    parser.flag("--games", "N", "to evaluate each trial that finishes (default: 30)", type=int)
    parser.flag("--out", "DIR", "for best.yaml and trials.csv (default: a new one under runs/)")
    _settings(parser, seed="of the draws, and of every trial (default: 0)")
    parser.flag("--device", "D", "cuda gives each trial a GPU (default: cpu)")
    _address(parser)


def _settings(parser: _Parser, seed: str) -> None:
    parser.flag("--env", "ID", "a Gymnasium id, or module:Name-v0 (default: ALE/Enduro-v5)")
    parser.flag("--steps", "N", "stop after this many steps (default: 10M, unless --time is given)")
    parser.flag("--time", "T", "stop after training this long, such as 90s, 30m or 2h")
    parser.flag("--seed", "N", seed)
    parser.flag("--preset", "NAME", "paper, or sb3 for PPO")
    parser.flag("--config", "FILE", "a YAML file of settings, such as a run's config.yaml")
    parser.flag("--set", "KEY=VALUE", "any setting; may be repeated", action="append", default=[])
    parser.flag("--lstm", None, "put an LSTM after the encoder")
    parser.flag("--init-from", "DIR", "start from another run's weights")


def _play(parser: _Parser) -> None:
    parser.flag("--seed", "N", "chooses the games (default: 0)", type=int, default=0)
    _best(parser)
    parser.flag("--greedy", None, "take the most likely action instead of sampling")


def _best(parser: _Parser) -> None:
    parser.flag("--best", None, "the checkpoint with the best training score, not the newest")


def _targets(parser: _Parser) -> None:
    meaning = "report the time to this score; may be repeated (default: up to three round ones)"
    parser.flag("--target", "SCORE", meaning, type=float, action="append", dest="targets")


def _force(parser: _Parser) -> None:
    parser.flag("--force", None, "replace the file at --out")


def _address(parser: _Parser) -> None:
    parser.flag("--address", "HOST:PORT", "run on this Ray cluster; `auto` is this machine's")


def _folder(parser: _Parser) -> None:
    parser.add_argument("folder", metavar="DIR", help="a run folder")


def _trust(parser: _Parser) -> None:
    parser.flag("--trust", None, "let a folder that was made elsewhere import the code it names")


def _placement(parser: _Parser) -> None:
    parser.flag("--serial", None, "run everything in one process, repeatably")
    parser.flag("--actors", "N", "actor processes (default: sized from the cores)")
    parser.flag("--shards", "N", "replay servers (default: 2, more with many actors)")
    parser.flag("--learners", "N", "data-parallel learners, a GPU each (default: 1)")
    parser.flag("--device", "D", "the learners': auto, cpu or cuda")
    _address(parser)
    parser.flag("--redis", "URL", "carries weights between machines (default: $PACECAR_REDIS)")
    parser.flag("--metrics-port", "PORT", "serve Prometheus metrics on 127.0.0.1")
