"""`compare`, and what it returns. The statistics live in `inference`."""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from formulareg.arrays import Mask
from formulareg.diagnostics.preference import Preference, preference
from formulareg.errors import FormulaRegError, check_flag, user_facing
from formulareg.estimate import Estimate
from formulareg.inference import comparison, matching, mixed_comparison
from formulareg.render.comparison import comparison as layout
from formulareg.render.comparison import notes
from formulareg.render.document import Document
from formulareg.results import Results


class Comparison:
    """Fits of the same rows, side by side. It prints as text, and shows as HTML in a notebook."""

    def __init__(self, fits: Sequence[Estimate], names: Sequence[str]) -> None:
        self._fits, self._names = tuple(fits), list(names)
        orders = matching.row_orders(fits, names)
        self._judged = mixed_comparison.on_one_likelihood(fits, names, orders)
        self._tests = comparison.tests(fits, self._judged, names, orders)

    @property
    def results(self) -> dict[str, Results]:
        """The fits by name, after any refitting on common rows."""
        return dict(zip(self._names, map(Results, self._fits)))

    @user_facing
    def table(self) -> pd.DataFrame:
        """A row for each coefficient, and under each fit's name `estimate`, `se` and `p`."""
        return comparison.table(self._fits, self._names)

    @property
    @user_facing
    def criteria(self) -> pd.DataFrame:
        """By fit: `nobs`, `df`, `df_resid`, `llf`, `aic`, `bic`, `rsquared`, `rsquared_adj`.

        `df` counts the coefficients and absorbed effects. What a fit does not have is NaN.
        REML fits are refitted by maximum likelihood, unless all are by REML with the same design.
        """
        return comparison.criteria(self._judged, self._names)

    @property
    def tests(self) -> pd.DataFrame:
        """Each fit against the one before it, if either is nested in the other.

        `F` and `p` are on `df` and `df_denom` degrees of freedom, under the `larger` fit's own
        covariance. `lr` and `lr_p` are the likelihood-ratio test. `note` explains any NaN.
        """
        return self._tests.copy()

    @cached_property
    def _preference(self) -> Preference:
        return preference(self._fits, self.criteria["aic"], self._tests)

    @property
    @user_facing
    def preferred(self) -> str | None:
        """The name of the fit that the data prefer, or None. The summary says why."""
        return self._preference.name

    @user_facing
    def summary(self) -> Document:
        """The coefficients, criteria and tests as one document."""
        return layout(
            self._fits, self._judged, self.table(), self.criteria, self._tests, self._preference
        )

    def __repr__(self) -> str:
        return str(self.summary())

    def to_html(self) -> str:
        """The summary as an HTML fragment."""
        return self.summary().to_html()

    _repr_html_ = to_html

    def to_latex(self) -> str:
        """The summary as LaTeX that needs no package."""
        return self.summary().to_latex()

    def to_markdown(self) -> str:
        """The summary as Markdown."""
        return self.summary().to_markdown()

    @user_facing
    def report(
        self,
        path: str | os.PathLike[str],
        title: str | None = None,
        *,
        labels: Mapping[str, str] | None = None,
        units: Mapping[str, str] | None = None,
    ) -> Path:
        """Write one self-contained HTML file, and return its path. The options are a fit's."""
        from formulareg.render.report import write_comparison

        return write_comparison(
            dict(zip(self._names, self._fits)),
            self.criteria,
            self._tests,
            self._preference,
            notes(self._fits, self._judged, self._names, self._tests),
            path,
            title=title,
            labels=labels,
            units=units,
        )


@user_facing
def compare(
    *results: Results, names: Sequence[str] | None = None, common_rows: bool = False
) -> Comparison:
    """Set fits side by side, with AIC, BIC, and tests between consecutive nested fits.

    The fits must be of the same rows, response and weights. With `common_rows`, they are first
    refitted on the rows that all of them use.
    """
    check_flag("common_rows", common_rows)
    if len(results) < 2 or not all(isinstance(result, Results) for result in results):
        raise FormulaRegError(
            "compare() takes two or more results of fit(): compare(a, b), or compare(*a_list)."
        )
    if names is None:
        names = [f"({number})" for number in range(1, len(results) + 1)]
    labels = [] if isinstance(names, str) or not hasattr(names, "__len__") else [*map(str, names)]
    if not len(set(labels)) == len(labels) == len(results):
        raise FormulaRegError(f"names= needs a list of {len(results)} different names.")
    fits = [result._fit for result in results]
    return Comparison(_on_common_rows(fits) if common_rows else fits, labels)


def _on_common_rows(fits: list[Estimate]) -> list[Estimate]:
    # A refit with absorbed effects can lose more rows, which were left alone in their levels.
    while any(map(np.any, unshared := matching.unshared_rows(fits))):
        fits = [_without(fit, rows) if rows.any() else fit for fit, rows in zip(fits, unshared)]
    return fits


def _without(fit: Estimate, rows: Mask) -> Estimate:
    return fit.require_refits("compare()").afresh(fit.data.dataset.without(rows, "excluded"))
