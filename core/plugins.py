"""Users' own classes, named by import path."""

import pkgutil
from typing import TypeVar

from pacecar.core.errors import InputError

T = TypeVar("T")


def import_class(path: str, base: type[T]) -> type[T]:
    """The subclass of `base` that `module:Class` names."""
    if ":" not in path:
        raise InputError(f"{path!r} is not an import path; write it as module:Class")
    try:
        found = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise InputError(f"cannot import {path!r}: {error}") from error
    if not (isinstance(found, type) and issubclass(found, base)):
        raise InputError(f"{path!r} is not a subclass of {base.__module__}.{base.__name__}")
    return found
