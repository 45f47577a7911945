"""Checks on the settings of a solver."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from formulareg.errors import FormulaRegError

Step = float | Callable[[int], float] | None

_WHOLE = (int, np.integer)
_REAL = (float, int, np.floating, np.integer)


def check_positive(name: str, value: Any) -> None:
    """Refuse anything but a finite number above zero."""
    if isinstance(value, bool) or not isinstance(value, _REAL) or not 0 < value < math.inf:
        raise FormulaRegError(
            f"{name}={value!r} cannot be used. Give a finite number above 0.", options=[name]
        )


def is_whole(value: Any, least: int) -> bool:
    return isinstance(value, _WHOLE) and not isinstance(value, bool) and bool(value >= least)


def check_whole(name: str, value: Any, least: int = 1) -> None:
    """Refuse anything but an integer from `least` up."""
    if not is_whole(value, least):
        shown = f"<{type(value).__name__}>" if "\n" in repr(value) else repr(value)
        raise FormulaRegError(
            f"{name}={shown} cannot be used. Give an integer, {least} or more.", options=[name]
        )


def check_flag(name: str, value: Any) -> None:
    """Refuse anything but True or False."""
    if not isinstance(value, (bool, np.bool_)):
        raise FormulaRegError(
            f"{name}={value!r} cannot be used. Give True or False.", options=[name]
        )


def check_step(step: Step) -> None:
    """Refuse a step that is not None, a schedule or a positive number."""
    if step is not None and not callable(step):
        check_positive("step", step)


def step_at(step: float | Callable[[int], float], iteration: int) -> float:
    """The user's step for an iteration, counted from 1."""
    if not callable(step):
        return float(step)
    value = step(iteration)
    check_positive(f"step({iteration})", value)
    return float(value)
