"""Student's t, whose heavy tails give wild rows little say."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from scipy import special

from formulareg.arrays import Floats
from formulareg.errors import check_positive
from formulareg.families.base import Family
from formulareg.families.differences import Derivatives
from formulareg.families.gaussian import Gaussian
from formulareg.families.location_scale import Curve, LocationScale
from formulareg.families.stirling import LOG_ROOT_2PI, stirling_error


@dataclass(frozen=True)
class Student(LocationScale):
    """Noise with Student's t distribution, on `df` degrees of freedom. None estimates them."""

    df: float | None = None

    name, regression = "student", "linear regression with Student's t errors"
    is_log_concave = False

    def __post_init__(self) -> None:
        if self.df is not None:
            check_positive("df", self.df)

    @property
    def parameters(self) -> Mapping[str, str]:  # type: ignore[override]
        return {"sigma": "log_square"} | ({} if self.df else {"df": "log"})

    @property
    def argument(self) -> Any:
        return self if self.df else self.name

    @property
    def title(self) -> str:
        return "Student's t regression" + (f" on {self.df:g} df" if self.df else "")

    def density(self, z: Floats, **shape: Any) -> Curve:
        df: Any = shape.get("df", self.df)
        squares = z * z
        totals = df + squares
        weights = (df + 1) / totals
        value = _constant(df)[0] - (df + 1) / 2 * np.log1p(squares / df)
        return value, -weights * z, weights * (squares - df) / totals

    def derivatives(self, y: Floats, eta: Floats, **parameters: Any) -> Derivatives:
        value, first, second = super().derivatives(y, eta, **parameters)
        if self.df:
            return Derivatives(value, first, second)
        df, sigma = parameters["df"], parameters["sigma"]
        z = self.standardised(y, eta, sigma)
        squares, (_, slope, bend) = z * z, _constant(df)
        shares, logs = squares / (df + squares), df / 2 * np.log1p(squares / df)
        mixed = z * df * (squares - 1) / (df + squares) ** 2
        with_df = [mixed / sigma, mixed * z / 2]
        twice = bend - logs + shares * (df - (df + 1) / 2 * (1 - shares))
        return Derivatives(
            value,
            [*first, slope - logs + (df + 1) / 2 * shares],
            [*([*row, cross] for row, cross in zip(second, with_df)), [*with_df, twice]],
        )

    def tail(self, z: Floats, is_upper: bool, **shape: Any) -> Curve:
        nearer = special.stdtr(shape.get("df", self.df), -np.abs(z))
        density, slope, bend = self.density(z, **shape)
        # Where the chance underflows, it is near the density over the slope of the density's log.
        far = density - np.log(np.abs(slope) * (1 - bend / slope**2))
        logs = np.where(nearer > 1e-290, np.log(nearer), far)
        value = np.where(z > 0 if is_upper else z < 0, logs, np.log1p(-nearer))
        rate = np.exp(density - value) * (-1 if is_upper else 1)
        return value, rate, rate * (slope - rate)

    def standard_quantile(self, share: Any, **shape: Any) -> Any:
        return special.stdtrit(shape.get("df", self.df), share)

    def starts(self, residuals: Floats) -> Sequence[Mapping[str, float]]:
        (start,) = super().starts(residuals)
        return [start if self.df else {"sigma": 0.8 * start["sigma"], "df": 5.0}]

    def overfit(self, **parameters: float) -> float:
        """Heavy tails let the fit pass through some rows and give up the rest.

        To first order this is 1 + 3 / df. Simulated tests keep their level with a little more.
        """
        return 1 + 4 / (self.df or parameters["df"])

    def contains(self, other: Family) -> Literal["same", "inside", "boundary"] | None:
        if self.df is None and other != self:
            return {Gaussian: "boundary", Student: "inside"}.get(type(other))  # type: ignore[return-value]
        return super().contains(other)

    def limit(self, parameter: str, is_upper: bool) -> str:
        if parameter == "df" and is_upper:
            return "The tails are no heavier than a bell curve's, so this is the Gaussian fit."
        return "" if self.df else "Fix the degrees of freedom, as in family=Student(df=4)."


def _constant(df: float) -> tuple[float, float, float]:
    """The log of the density at zero, and its two derivatives by log df."""
    half, logs = df / 2, df / 2 * np.log1p(1 / df)
    error, slope, bend = np.subtract(stirling_error(half + 0.5), stirling_error(half))
    first = half * slope + logs - half / (df + 1)
    return error + logs - 0.5 - LOG_ROOT_2PI, first, first + half * (half * bend - (df + 1) ** -2)
