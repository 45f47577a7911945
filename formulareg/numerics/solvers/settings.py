"""Checks on the settings of a solver."""

from collections.abc import Callable

from formulareg.errors import check_positive

Step = float | Callable[[int], float] | None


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
