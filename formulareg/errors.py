"""The error and warning types, and the helpers that word and place them."""

import difflib
import functools
import importlib
import math
import os
import sys
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import ModuleType
from typing import Any, ParamSpec, TypeVar

import numpy as np

_WHOLE = (int, np.integer)
_REAL = (float, np.floating, *_WHOLE)
_PACKAGE_FOLDER = os.path.dirname(__file__) + os.sep
_P = ParamSpec("_P")
_T = TypeVar("_T")
_HELD_BACK: ContextVar[list[str] | None] = ContextVar("held_back", default=None)


class Message(Exception):
    """`options` lists those that the text names, so that the command line can add their flags."""

    def __init__(self, *args: object, options: Iterable[str] = ()) -> None:
        super().__init__(*args)
        self.options = tuple(options)


class FormulaRegError(Message, ValueError):
    """Input that cannot be used. The message names the cause and the remedy."""


class NotAvailableError(FormulaRegError):
    """A member that has no meaning for this kind of fit, or needs rows that it does not hold."""


class ConvergenceError(FormulaRegError):
    """A solver diverged or ran out of iterations. `trace` holds the iterations that it made."""

    def __init__(self, message: str, trace: Any = None, run: Any = None) -> None:
        super().__init__(message, options=["solver", "max_iter", "tolerance"])
        self.trace = trace
        self.run = run  # the solver's own record
        self.route: Any = None  # its points as working coefficients, if the estimator can tell


class FormulaRegWarning(Message, UserWarning):
    """The result stands, but something about it needs attention."""


@contextmanager
def without_warnings() -> Iterator[list[str]]:
    """Put our warnings in a list, in this thread alone. Python's filters serve the process."""
    messages: list[str] = []
    token = _HELD_BACK.set(messages)
    try:
        yield messages
    finally:
        _HELD_BACK.reset(token)


def warn(message: str, options: Iterable[str] = ()) -> None:
    """Warn at the first line outside this package."""
    if (messages := _HELD_BACK.get()) is not None:
        messages.append(message)
        return
    frame, level = sys._getframe(), 1
    while frame.f_back and (
        frame.f_code.co_filename.startswith(_PACKAGE_FOLDER)
        or frame.f_globals.get("__name__") == "functools"
    ):
        frame, level = frame.f_back, level + 1
    warnings.warn(FormulaRegWarning(message, options=options), stacklevel=level)


def user_facing(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """Mark an entry point. The traceback of an input error then ends at the user's line.

    numpy's own warnings are off inside: we check for what is not finite, and say so in our words.
    """

    @functools.wraps(function)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        try:
            with np.errstate(all="ignore"):
                return function(*args, **kwargs)
        except FormulaRegError as error:
            raise error.with_traceback(None) from error.__cause__

    return call


def listing(items: Iterable[object], most: int = 5, show: Callable[[Any], str] = repr) -> str:
    """The first few items, and how many more there are."""
    items = list(items)
    shown = ", ".join(map(show, items[:most]))
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def counted(count: int, noun: str) -> str:
    """'1 row', '2,000 rows'."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def suggestion(name: object, known: Iterable[object]) -> str:
    """A sentence that offers the nearest known name, or else lists the names."""
    names = {str(other).strip().casefold(): other for other in known}
    nearest = difflib.get_close_matches(str(name).casefold(), names, n=1)
    if nearest:
        return f"Did you mean {names[nearest[0]]!r}?"
    return f"Choose from {listing(names.values(), 15)}." if names else "There are none."


def _check(holds: object, name: str, value: Any, wanted: str) -> None:
    if not holds:
        shown = f"<{type(value).__name__}>" if "\n" in repr(value) else repr(value)
        raise FormulaRegError(f"{name}={shown} cannot be used. Give {wanted}.", options=[name])


def check_positive(name: str, value: Any) -> None:
    is_real = isinstance(value, _REAL) and not isinstance(value, bool)
    _check(is_real and 0 < value < math.inf, name, value, "a finite number above 0")


def is_whole(value: Any, least: int) -> bool:
    return isinstance(value, _WHOLE) and not isinstance(value, bool) and bool(value >= least)


def check_whole(name: str, value: Any, least: int = 1) -> None:
    _check(is_whole(value, least), name, value, f"an integer, {least} or more")


def check_flag(name: str, value: Any) -> None:
    _check(isinstance(value, (bool, np.bool_)), name, value, "True or False")


def check_choice(option: str, value: object, choices: Collection[object]) -> None:
    """Refuse a value that is not one of an option's choices."""
    if not any(isinstance(value, type(choice)) and value == choice for choice in choices):
        raise FormulaRegError(
            f"{option}={value!r} is not known. {suggestion(value, choices)}", options=[option]
        )


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError:
        package = module.partition(".")[0]
        raise FormulaRegError(
            f"{purpose} needs the package {package}, which is not installed.\n"
            f"Install it with: pip install {extra}"
        ) from None
