"""A user's own loss or penalty, and the checks that catch mistakes in one."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from formulareg.arrays import Floats
from formulareg.errors import FormulaRegError

_PROBE_ROWS = 25
_PROBE_COEFFICIENTS = 200
# Relative steps for differencing. Their ratio is not round, so rounding cannot make them agree.
_COARSE, _FINE = 1e-3, 1.3537e-4


@dataclass(frozen=True)
class Loss:
    """A smooth loss. Both functions take an array of residuals, y − fitted, and act on each alone.

    `value` returns each residual's loss, and `gradient` its derivative by that residual:

        Loss(lambda r: np.sqrt(1 + r**2), lambda r: r / np.sqrt(1 + r**2), name="pseudo-Huber")
    """

    value: Callable[[Floats], Floats]
    gradient: Callable[[Floats], Floats]
    name: str = "custom"

    def __post_init__(self) -> None:
        _check_functions(self, "the residuals")


@dataclass(frozen=True)
class Penalty:
    """A smooth term added to the loss. Both functions take the coefficients, ordered as `params`.

    `value` returns one number, and `gradient` an array with its derivative by each coefficient.
    """

    value: Callable[[Floats], float]
    gradient: Callable[[Floats], Floats]
    name: str = "custom"

    def __post_init__(self) -> None:
        _check_functions(self, "the coefficients")


def _check_functions(term: Loss | Penalty, argument: str) -> None:
    for part in ("value", "gradient"):
        if not callable(getattr(term, part)):
            raise FormulaRegError(
                f"{type(term).__name__}'s {part} is {getattr(term, part)!r}. "
                f"Give a function of {argument}."
            )


def _half_square(residuals: Floats) -> Floats:
    return 0.5 * residuals**2


def _identity(residuals: Floats) -> Floats:
    return residuals


SQUARED = Loss(_half_square, _identity, name="squared")


@np.errstate(all="ignore")
def check_loss(loss: Loss, residuals: Floats) -> None:
    """Refuse a loss that cannot be minimised by gradients, starting from these residuals."""

    def call(part: str, at: Floats) -> Floats:
        return _call(loss, part, at, at.shape, "one number for each residual")

    values, slopes = call("value", residuals), call("gradient", residuals)
    unusable = ~np.isfinite(values + slopes)
    if unusable.any():
        raise FormulaRegError(
            f"{_title(loss)} or its gradient is not finite at the starting residual "
            f"{residuals[unusable][0]:.6g}. Rescale the response, or write the loss in a form that "
            "cannot overflow, such as np.logaddexp(r, -r) for log(cosh(r))."
        )
    rows = np.arange(0, len(residuals), max(2, len(residuals) // _PROBE_ROWS))
    for part, whole in (("value", values), ("gradient", slopes)):
        if abs(call(part, residuals[rows]) - whole[rows]).max() > 1e-8 * abs(whole).max():
            raise FormulaRegError(
                f"{_title(loss)} has a {part} for one residual that depends on the others. "
                "Compute any scale beforehand, and use it as a constant."
            )

    # The residuals shrink during the fit, so smaller ones are probed too.
    probes = np.outer([1, -1, 0.1, -0.1, 1e-2, -1e-3, 1e-4, -1e-6], residuals[rows]).ravel()
    mismatch = _mismatch(
        call("gradient", probes), lambda shift: call("value", probes * (1 + shift)), probes
    )
    if mismatch:
        index, found = mismatch
        raise FormulaRegError(
            f"{_title(loss)} has a gradient that does not match its value: at the residual "
            f"{probes[index]:.6g} {found}. Return the derivative with respect to the residual, "
            "y − fitted."
        )

    if _has_corner(lambda at: call("gradient", at), np.ones(1)):
        raise FormulaRegError(
            f"{_title(loss)} has a corner at 0, and gradient methods need a smooth loss. "
            'Round the corner off, as Huber\'s loss does, or use loss="absolute".',
            options=["loss"],
        )
    if not slopes.any() and (values > call("value", np.zeros(1))).any():
        raise FormulaRegError(
            f"{_title(loss)} is flat at every starting residual, so no gradient leads anywhere. "
            "Widen it, rescale the response, or use a convex loss such as Huber's."
        )


@np.errstate(all="ignore")
def check_penalty(penalty: Penalty, start: Floats, sizes: Floats) -> None:
    """Refuse a faulty penalty. `sizes` are plausible magnitudes of the coefficients."""

    def value(at: Floats) -> Floats:
        return _call(penalty, "value", at, (), "a single number")

    def gradient(at: Floats) -> Floats:
        return _call(penalty, "gradient", at, at.shape, "one number for each coefficient")

    if not np.isfinite(value(start) + gradient(start)).all():
        raise FormulaRegError(
            f"{_title(penalty)} or its gradient is not finite at the starting coefficients. "
            "Make it smooth there, for example with np.sqrt(w**2 + 1e-6) in place of abs(w)."
        )
    rng = np.random.default_rng(0)
    chosen = np.sort(rng.permutation(len(start))[:_PROBE_COEFFICIENTS])
    offsets = sizes * rng.normal(size=len(start))
    if _has_corner(gradient, np.sign(offsets) * rng.uniform(1, 2, len(start))):
        raise FormulaRegError(
            f"{_title(penalty)} has a corner at 0, and gradient methods need a smooth penalty. "
            "Round the corner off, with np.sqrt(w**2 + 1e-8) in place of abs(w), or use lasso=.",
            options=["lasso"],
        )
    positions = np.arange(len(start))
    for probe in (start + offsets, start - offsets, start + offsets / 100):

        def shifted(shift: float, probe: Floats = probe) -> Floats:
            return np.array([value(probe * (1 + shift * (positions == j))) for j in chosen])

        if mismatch := _mismatch(gradient(probe)[chosen], shifted, probe[chosen]):
            index, found = mismatch
            raise FormulaRegError(
                f"{_title(penalty)} has a gradient that does not match its value: at "
                f"w[{chosen[index]}] = {probe[chosen[index]]:.6g} {found}. Return the derivative "
                "with respect to each coefficient, the intercept included."
            )


def _has_corner(gradient: Callable[[Floats], Floats], direction: Floats) -> bool:
    """Whether the slope's change across 0 fails to shrink with the distance."""
    near, nearer = (
        abs((gradient(size * direction) - gradient(-size * direction)) @ direction)
        for size in (1e-60, 1e-90)
    )
    return bool(math.inf > nearer > 0.5 * near > 0)


def _title(term: Loss | Penalty) -> str:
    return f"The {type(term).__name__.lower()} {term.name!r}"


def _call(term: Loss | Penalty, part: str, at: Floats, shape: tuple[int, ...], wanted: str) -> Any:
    argument = at.copy()
    try:
        result = np.asarray(getattr(term, part)(argument), dtype=float)
    except (TypeError, ValueError, IndexError) as error:
        raise FormulaRegError(
            f"{_title(term)} failed in its {part}, given an array of length {len(at)}: {error}\n"
            f"It must take a NumPy array and return {wanted}; use np.where in place of if."
        ) from error
    if result.shape != shape:
        raise FormulaRegError(
            f"{_title(term)} returned shape {result.shape} from its {part}, given an array of "
            f"length {len(at)}. Return {wanted}."
        )
    if not np.array_equal(argument, at):
        raise FormulaRegError(
            f"{_title(term)} changes its argument in its {part}. Work on a copy of the array."
        )
    return result


def _mismatch(
    claimed: Floats, shifted: Callable[[float], Floats], at: Floats
) -> tuple[int, str] | None:
    """The first place where a derivative is wrong. `shifted(h)` gives the values at at·(1 + h).

    A numerical slope is evidence only where two step sizes agree on it.
    """
    coarse, fine = ((shifted(h) - shifted(-h)) / (2 * h * at) for h in (_COARSE, _FINE))
    trusted = abs(coarse - fine) < 1e-4 * abs(fine)
    # A slope of 0 may be mere rounding, unless the value also ignores a far larger move.
    values = shifted(0.0)
    ignored = (fine == 0) & (values != 0) & (shifted(1e3) == values)
    trusted |= ignored & (abs(claimed * at) > 1e-3 * abs(values))
    wrong = np.flatnonzero(trusted & ~(abs(claimed - fine) <= 1e-2 * abs(fine)))
    if not len(wrong):
        return None
    index = int(wrong[0])
    return (
        index,
        f"the gradient is {claimed[index]:.6g}, but the value's slope is {fine[index]:.6g}",
    )
