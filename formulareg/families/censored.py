"""Censoring, for any family with a distribution function. An outcome is the ends of its range."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from formulareg.arrays import Floats, Ints, Mask
from formulareg.errors import NotAvailableError
from formulareg.families.base import Family, Wrapper
from formulareg.families.differences import Derivatives
from formulareg.families.location_scale import LocationScale
from formulareg.families.student import Student
from formulareg.formula.responses import recorded

# Some of the rows, and the function that gives their derivatives.
_Kind = tuple[Ints, Callable[..., Derivatives]]


class Censored(Wrapper):
    """With `is_time`, the outcome is a time to an event, and its median stands for its mean."""

    separation = (
        "That happens where every row of a level is censored, so that it has no events. Merge such "
        "levels, use fewer terms, or add a small ridge=."
    )

    def __init__(self, family: Family, is_time: bool) -> None:
        super().__init__(family)
        self.is_time = is_time
        self.has_proportional_hazards = family.has_proportional_hazards
        self.ratio = "time ratio" if is_time and family.ratio else family.ratio
        self.is_normal = family.is_normal

    @property
    def title(self) -> str:
        return (
            f"{self.family.title} for {'times to an event' if self.is_time else 'censored values'}"
        )

    @property
    def regression(self) -> str:
        return f"{self.family.regression} with censoring"

    @property
    def argument(self) -> Any:
        return self.family.argument

    @property
    def is_plain(self) -> bool:
        is_symmetric = isinstance(self.family, LocationScale) and self.link == "identity"
        return self.family.is_plain and (is_symmetric or not self.is_time)

    def mean(self, eta: Floats, **parameters: Any) -> Floats:
        if self.is_time and not self.is_plain:
            return self.family.quantile(0.5, eta, **parameters)
        return self.family.mean(eta, **parameters)

    def logpdf(self, y: Floats, eta: Floats, **parameters: Any) -> Floats:
        return self.derivatives(y, eta, **parameters).value

    def derivatives(self, y: Floats, eta: Floats, **parameters: Any) -> Derivatives:
        return self.given(y)(eta, **parameters)

    def given(self, y: Floats) -> Callable[..., Derivatives]:
        family, (lower, upper) = self.family, self.ends(y)
        has_lower, has_upper = lower > -np.inf, upper < np.inf
        above, below = (partial(family.tail_derivatives, is_upper=own) for own in (True, False))
        kinds = [
            _kind(lower == upper, family.derivatives, lower),
            _kind(has_lower & ~has_upper, above, lower),
            _kind(has_upper & ~has_lower, below, upper),
            _kind(has_lower & has_upper & (lower < upper), self._between, y),
        ]
        return partial(_by_kind, kinds)

    def _between(self, y: Floats, eta: Floats, **parameters: Any) -> Derivatives:
        """A difference of two chances keeps its digits in the tail where both are small."""

        def in_tail(is_upper: bool, ends: Floats, eta: Floats, /, **own: Any) -> Derivatives:
            near, far = (self.family.tail_derivatives(end, eta, is_upper, **own) for end in ends.T)
            return _difference(near, far)

        is_high = self.family.logsf(y[:, 0], eta, **parameters) < np.log(0.5)
        high = _kind(is_high, partial(in_tail, True), y)
        low = _kind(~is_high, partial(in_tail, False), y[:, ::-1])
        return _by_kind([high, low], eta, **parameters)

    def ends(self, y: Floats) -> tuple[Floats, Floats]:
        """An outcome that is always positive has no lower end at zero."""
        lower, upper = y.T
        return np.where(lower > 0, lower, -np.inf) if self.link == "log" else lower, upper

    def tails(self, y: Floats, eta: Floats, **parameters: Any) -> tuple[Floats, Floats]:
        lower, upper = self.ends(y)
        within = self.observed(y)  # any value that the family can give, in place of an open end
        below = self.logcdf(np.where(np.isinf(lower), within, lower), eta, **parameters)
        above = self.logsf(np.where(np.isinf(upper), within, upper), eta, **parameters)
        return np.where(np.isinf(lower), -np.inf, below), np.where(np.isinf(upper), -np.inf, above)

    def is_lumped(self, y: Floats) -> Any:
        return y[:, 0] < y[:, 1]

    def observed(self, y: Floats) -> Floats:
        return recorded(*y.T)

    def faults(self, y: Floats) -> Sequence[tuple[Mask, str]]:
        lower = y[:, 0]
        if self.link != "log":
            return self.family.faults(self.observed(y))
        is_wrong = (self.observed(y) <= 0) | ((lower < 0) & (lower > -np.inf))
        if not self.is_time:
            text = (
                f'family="{self.name}" is for outcomes above zero, and the outcome or its limit is '
                'zero or less in {rows}. Give the true detection limit, or use family="gaussian".'
            )
            return [(is_wrong, text)]
        text = (
            "a time must be above zero, and is not in {rows}. An event on the day of entry came "
            "after some part of that day: give it that, as in Surv(time.clip(0.5), event). "
            "Otherwise correct those rows, or filter them out."
        )
        return [(is_wrong, text)]

    def tally(self, y: Floats) -> Mapping[str, Any]:
        lower, upper = self.ends(y)
        if self.is_time:
            return {"Events": lower == upper, "Censored": lower < upper}
        kinds = {
            "Censored below": np.isinf(lower),
            "Censored above": np.isinf(upper),
            "In an interval": np.isfinite(upper - lower) & (lower < upper),
        }
        return {"Exact": lower == upper} | {name: own for name, own in kinds.items() if own.any()}

    def information(self, tally: Mapping[str, float], rows: float) -> float:
        """A row that is censored on one side says little, but one from each side make a range."""
        censored = [count for name, count in tally.items() if name.startswith("Censored")]
        return rows - max(censored, default=0)

    def scarcest(self, tally: Mapping[str, float], rows: float) -> tuple[float, str]:
        has_pairs = tally.get("Censored below") and tally.get("Censored above")
        noun = "event" if self.is_time else "informative row" if has_pairs else "measured value"
        return self.information(tally, rows), noun

    def working_responses(self, y: Floats) -> Sequence[Floats]:
        return self.family.working_responses(self.observed(y))

    def starts(self, residuals: Floats) -> Sequence[Mapping[str, float]]:
        return self.family.starts(residuals)

    def lift(self, y: Floats, eta: Floats, guess: Mapping[str, float]) -> float:
        """Censored values lie beyond those recorded. The rule is that for Weibull times."""
        if not isinstance(self.family, LocationScale) or isinstance(self.family, Student):
            return 0.0  # σ may be in other units; and heavy tails need no move to reach far
        with_lower, with_upper = (np.isfinite(end).sum() + 1 for end in self.ends(y))
        beyond = guess["sigma"] * float(np.log(with_lower / with_upper))
        return self.family.lift(self.observed(y), eta, guess) + beyond

    def contains(self, other: Family) -> Any:
        return self.family.contains(other.family) if isinstance(other, Censored) else None

    def limit(self, parameter: str, is_upper: bool) -> str:
        return self.family.limit(parameter, is_upper)

    def require_exact(self, member: str) -> None:
        raise NotAvailableError(
            f"{member} needs each row's outcome, and a censored one is known only to a range. To "
            "compare models, use aic."
        )


def _kind(chosen: Mask, method: Callable[..., Derivatives], y: Floats) -> _Kind:
    rows = chosen.nonzero()[0]
    return rows, partial(method, y[rows])


def _by_kind(kinds: Sequence[_Kind], eta: Floats, /, **parameters: Any) -> Derivatives:
    size = 1 + len(parameters)
    value, *first = np.zeros((1 + size, len(eta)))
    pairs = {(i, j): np.zeros(len(eta)) for i in range(size) for j in range(i, size)}
    for rows, function in (kind for kind in kinds if len(kind[0])):
        own = {name: v[rows] if np.ndim(v) else v for name, v in parameters.items()}
        value[rows], slopes, bends = function(eta[rows], **own)
        for line, values in zip(first, slopes):
            line[rows] = values
        for (i, j), line in pairs.items():
            line[rows] = bends[i][j]
    second = [[pairs[min(i, j), max(i, j)] for j in range(size)] for i in range(size)]
    return Derivatives(value, first, second)


def _difference(larger: Derivatives, smaller: Derivatives) -> Derivatives:
    """Of log(exp(larger) − exp(smaller))."""
    gaps = smaller.value - larger.value
    own = -1 / np.expm1(gaps)
    other = np.exp(gaps) * own

    def scaled(values: Floats) -> Floats:
        return np.where(other > 0, other * values, 0.0)  # an end far out may have overflowed

    apart = [one - two for one, two in zip(larger.first, smaller.first)]
    first = [one + scaled(step) for one, step in zip(larger.first, apart)]
    second = [
        [
            one + scaled(one - two - own * apart[i] * apart[j])
            for j, (one, two) in enumerate(zip(*rows))
        ]
        for i, rows in enumerate(zip(larger.second, smaller.second))
    ]
    return Derivatives(larger.value - np.log(own), first, second)
