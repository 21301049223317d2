"""The ways a command or a process fails, and help for a mistyped name."""

import difflib
import sys
import traceback
from collections.abc import Iterable
from contextlib import suppress


class InputError(ValueError):
    """The user's input is wrong. The message stands alone; the command exits with 2."""


class RunError(RuntimeError):
    """A run could not go on. The message gives the cause; the command exits with 1."""


class PeerLostError(ConnectionError):
    """Another data-parallel learner has gone. All of them will be started again."""


def tell(message: str) -> None:
    """Write to standard error. If its reader has gone, that is no reason to fail."""
    with suppress(OSError):
        print(message, file=sys.stderr)


def explain(error: Exception) -> str:
    """Our own errors speak for themselves. Any other, such as an environment's, needs its trace."""
    if isinstance(error, InputError | RunError):
        return str(error)
    return f"{type(error).__name__}: {error}\n\n{''.join(traceback.format_exception(error))}"


def unknown(kind: str, name: str, valid: Iterable[str]) -> InputError:
    """The error for a name that does not exist, with the nearest one that does."""
    by_spelling = {candidate.lower(): candidate for candidate in valid}
    initials = "".join(word[:1] for word in name.lower().split("_"))  # learning_rate is lr
    wanted = initials if len(initials) > 1 and initials in by_spelling else name.lower()
    nearest = difflib.get_close_matches(wanted, by_spelling, n=1, cutoff=0)
    hint = f"; did you mean {by_spelling[nearest[0]]!r}?" if nearest else ""
    if 1 < len(by_spelling) <= 6:
        hint += f" (one of {', '.join(by_spelling.values())})"
    return InputError(f"unknown {kind} {name!r}{hint}")
