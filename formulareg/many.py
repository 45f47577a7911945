"""`fit_many` and its result."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from formulareg.errors import FormulaRegError, counted, listing, user_facing, warn
from formulareg.estimate.many import OK
from formulareg.estimators.many.groups import ByGroup
from formulareg.estimators.many.outcomes import ByOutcome
from formulareg.estimators.many.plan import Many, finish
from formulareg.estimators.model import Model
from formulareg.estimators.options import Options, make_options
from formulareg.formula.binding import callers_scope
from formulareg.inference import many
from formulareg.results import Results

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Names = str | Iterable[str] | None


@user_facing
def fit_many(
    formula: str, data: Any, by: Names = None, outcomes: Names = None, **options: Any
) -> "ManyResults":
    """Fit one model to each group of rows, or to each of many outcomes.

    by: the column, or columns, whose values name the groups.
    outcomes: columns, or patterns such as "gene_*". The formula is "~ x", or has a dot or a name
        that is no column in the outcome's place, as in "log(y) ~ x".
    The other options are those of `fit`.
    """
    return fit_each(formula, data, by, outcomes, make_options(**options), callers_scope())


def fit_each(
    formula: str, data: Any, by: Names, outcomes: Names, options: Options, scope: Mapping[str, Any]
) -> "ManyResults":
    if not isinstance(formula, str):
        raise FormulaRegError(f"the formula must be text, not {type(formula).__name__}.")
    if (by is None) == (outcomes is None):
        raise FormulaRegError(
            "give either by= or outcomes=. For each outcome in each group, stack the outcomes "
            'with df.melt(), and pass by=[group, "variable"].',
            options=["by", "outcomes"],
        )
    kind, option, given = (ByOutcome, "outcomes", outcomes) if by is None else (ByGroup, "by", by)
    is_several = isinstance(given, Iterable) and not isinstance(given, str)
    names = [*given] if is_several and given is not None else [given]
    is_values = isinstance(given, pd.Series) and by is not None
    if is_values or not names or not all(isinstance(n, str | int | np.integer) for n in names):
        raise FormulaRegError(
            f"{option}= takes the name of a column, or a list of names.", options=[option]
        )
    found = kind(formula, data, tuple(dict.fromkeys(map(str, names))), options, scope)
    finish(found)
    return ManyResults(found)


class ManyResults:
    """One model's fits to many groups or outcomes. `[key]` gives one of them as a `Results`."""

    def __init__(self, found: Many) -> None:
        self._many, self._fits = found, found.fits

    def __len__(self) -> int:
        return len(self._fits.keys)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._fits.keys)

    def __repr__(self) -> str:
        fits = self._fits
        size, sound = counted(len(self), fits.noun), np.count_nonzero(fits.status == OK)
        return f"<ManyResults {fits.formula!r} for {size}, {sound:,} ok: see table() and status>"

    @user_facing
    def __getitem__(self, key: Any) -> Results:
        """The ordinary fit on this key's rows, with the transforms that were learnt on all."""
        fits = self._fits
        place = fits.keys.get_loc(key) if key in fits.keys else None
        if not isinstance(place, int | np.integer):
            raise KeyError(f"there is no {fits.noun} {key!r}. The keys are {listing(fits.keys)}.")
        result = Results(Model.of(*next(self._many.each(np.array([place])))()).fit())
        if result._fit.names != fits.names:
            warn(f"this fit codes only its own levels, unlike table(): {fits.status[place]}")
        return result

    @user_facing
    def table(self, alpha: float = 0.05) -> pd.DataFrame:
        """A row for each key and coefficient. `q` is Benjamini and Hochberg's, by coefficient."""
        return many.table(self._fits, alpha)

    @property
    def params(self) -> pd.DataFrame:
        """The estimates, with a row for each key."""
        return pd.DataFrame(self._fits.numbers[:, 0], self._fits.keys, self._fits.names, copy=True)

    @property
    def status(self) -> pd.Series:
        """For each key, "ok", or why some of its numbers are NaN or in doubt."""
        return pd.Series(self._fits.status, self._fits.keys, name="status", copy=True)

    @property
    def nobs(self) -> pd.Series:
        """The observations that each fit used, or 0 if it failed."""
        return pd.Series(self._fits.nobs, self._fits.keys, name="nobs", copy=True)

    @user_facing
    def plot(
        self,
        focus: str | Sequence[str] | None = None,
        *,
        ax: Any = None,
        names: bool | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> "Figure":
        """The estimates in rank order, with a panel for each coefficient in `focus`."""
        from formulareg.render.plots import draw
        from formulareg.render.plots.many import Ranking

        return draw([own.panel() for own in Ranking.each(self._fits, focus, names, labels)], ax)

    @user_facing
    def report(
        self,
        path: str | os.PathLike[str],
        *,
        title: str | None = None,
        focus: str | Sequence[str] | None = None,
        names: bool | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> Path:
        """One HTML page. Groups that may be people are named only with `names=True`."""
        from formulareg.render.plots.many import Ranking
        from formulareg.render.report.many import write_many

        return write_many(Ranking.each(self._fits, focus, names, labels), path, title)
