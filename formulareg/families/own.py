"""Checks that catch mistakes in a family that a user wrote."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from formulareg.arrays import Floats
from formulareg.errors import FormulaRegError, listing
from formulareg.families.base import Family
from formulareg.families.links import LINKS

_WRONG = 1e-4  # as a share of a derivative's typical size
_ROUGH = 0.1  # of the curvature, which a smooth density keeps at any small step
_ROUNDING = 1e-11  # in a difference of log-densities, as a share of their size


def _title(family: Family) -> str:
    return f"the family {family.name or type(family).__name__!r}"


def check_declaration(family: Family) -> None:
    if type(family).logpdf is Family.logpdf:
        raise FormulaRegError(
            f"{_title(family)} has no log-density. Give it a method logpdf(self, y, eta, …)."
        )
    parameters = family.parameters
    if not (
        isinstance(parameters, Mapping)
        and all(isinstance(name, str) and name.isidentifier() for name in parameters)
        and all(isinstance(link, str) and link in LINKS for link in parameters.values())
        and (family.link is None or family.link in LINKS)
    ):
        raise FormulaRegError(
            f"{_title(family)} must give each parameter's link by its name, as in parameters = "
            f'{{"scale": "log"}}. Those, and its own link, are among {listing(LINKS)}.'
        )


def log_densities(family: Family, y: Floats, eta: Floats, parameters: Mapping[str, Any]) -> Floats:
    """A first call, whose failure is put down to the family."""
    given, wanted = (y.copy(), eta.copy()), "It must take arrays, and return a number for each row."
    try:
        values = np.asarray(family.logpdf(*given, **parameters), dtype=float)
    except FormulaRegError:
        raise
    except Exception as error:  # the user's code can raise anything
        names = ", ".join(["self", "y", "eta", *parameters])
        raise FormulaRegError(
            f"logpdf({names}) failed in {_title(family)}: {error}\n{wanted}"
        ) from error
    if values.shape != eta.shape:
        raise FormulaRegError(
            f"logpdf in {_title(family)} returned the shape {values.shape} for {len(eta):,} rows. "
            + wanted
        )
    if not all(np.array_equal(a, b, equal_nan=True) for a, b in zip(given, (y, eta))):
        raise FormulaRegError(f"logpdf in {_title(family)} changes its arguments. Work on copies.")
    return values


def check_at_start(family: Family, y: Floats, eta: Floats, parameters: Mapping[str, Any]) -> None:
    """Each row must stand alone, and derivatives that are given must be those of the density."""
    values, half = log_densities(family, y, eta, parameters), slice(len(eta) // 2 + 1)
    some = {name: value[half] if np.ndim(value) else value for name, value in parameters.items()}
    if not np.allclose(log_densities(family, y[half], eta[half], some), values[half], 1e-9, 1e-9):
        raise FormulaRegError(
            f"logpdf in {_title(family)} gives one row a value that depends on the others. "
            "Compute any summary of the data beforehand, and use it as a constant."
        )
    if type(family).derivatives is Family.derivatives:
        return
    names, found = ["eta", *parameters], family.differentiated(family.logpdf, y, eta, parameters)
    try:
        value, first, second = family.derivatives(y, eta, **parameters)
        pairs = [("value", value, found.value)]
        for i, one in enumerate(names):
            pairs.append((f"derivative by {one}", first[i], found.first[i]))
            for j, other in enumerate(names):
                pairs.append((f"derivative by {one} and {other}", second[i][j], found.second[i][j]))
        gaps = [(what, np.abs(given - true), np.abs(true)) for what, given, true in pairs]
    except (TypeError, ValueError, IndexError) as error:
        raise FormulaRegError(
            f"derivatives failed in {_title(family)}: {error}\nIt must return logpdf, a list of "
            "its first derivatives, and a list of lists of its second ones."
        ) from error
    for what, gap, size in gaps:
        if not gap.mean() <= _WRONG * size.mean() + 1e-8 * np.abs(values).mean():
            raise FormulaRegError(
                f"derivatives in {_title(family)} gives a {what} that does not match logpdf. A "
                "parameter's are on the scale of its link. Correct it, or delete the method."
            )


def check_smooth(family: Family, y: Floats, eta: Floats, parameters: Mapping[str, Any]) -> None:
    """A maximum sits on a corner if there is one, where differences would invent a curvature."""
    wide, narrow = (
        family.differentiated(family.logpdf, y, eta, parameters, size) for size in (1.0, 0.25)
    )
    at = [eta, *(LINKS[link].forward(parameters[name]) for name, link in family.parameters.items())]
    # Far out on a climb with no end, differences hold nothing but rounding.
    rounding = _ROUNDING * (1 + np.abs(wide.value)) / family.step(y, at, parameters) ** 2
    gaps = np.abs(wide.second[0][0] - narrow.second[0][0])
    if not gaps.sum() <= np.sum(_ROUGH * np.abs(wide.second[0][0]) + rounding):
        raise FormulaRegError(
            f"logpdf in {_title(family)} has a corner or an edge at the fit, so it has no "
            'information to give standard errors. Round it off, or use loss="absolute".',
            options=["loss"],
        )
