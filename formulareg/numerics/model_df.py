"""Degrees of freedom for a covariance that is a function of estimated variance parameters."""

from dataclasses import dataclass

import numpy as np

from formulareg.arrays import Floats, row_norms

_FEWEST = 4.01  # df, under which Kenward and Roger's moments do not exist


@dataclass(frozen=True)
class ModelDf:
    """The whitened covariance errs by Σ forms[l]·(an independent error of variance 1)."""

    forms: Floats
    is_scaled: bool  # whether a joint test gets Kenward and Roger's scale factor

    def df(self, whitened: Floats) -> Floats:
        """Satterthwaite's, for each row."""
        slopes = self.slopes(whitened / row_norms(whitened).clip(1e-300)[:, None])
        return np.asarray(2 / np.maximum(np.sum(slopes**2, axis=0), 1e-300))

    def slopes(self, whitened: Floats) -> Floats:
        """errors × rows: how each row's variance moves."""
        return np.array([np.einsum("ij,ij->i", whitened @ form, whitened) for form in self.forms])

    def joint(self, axes: Floats, most: float, distances: Floats) -> tuple[float, float]:
        """For orthonormal rows: a factor for their F statistic, and its denominator's df.

        Unscaled, the df give F its right mean. No choice of rows within their span matters.
        """
        count, forms = len(axes), axes @ self.forms @ axes.T
        traces, squares = np.sum(forms.trace(axis1=1, axis2=2) ** 2), np.sum(forms**2)
        df = float(2 * count / squares)
        if count == 1 or not self.is_scaled or df < _FEWEST:
            return 1.0, min(df, most)
        b = (traces + 6 * squares) / (2 * count)
        g = ((count + 1) * traces - (count + 4) * squares) / ((count + 2) * squares)
        c1, c2, c3 = np.array([g, count - g, count + 2 - g]) * b / (3 * count + 2 * (1 - g))
        mean = 1 / (1 - squares / count)
        ratio = (1 + c1) / ((1 - c2) ** 2 * (1 - c3) * mean**2)
        if not ratio > 1:
            return 1.0, min(df, most)
        df = float(4 + (count + 2) / (ratio - 1))
        return float(df / (mean * (df - 2))), df
