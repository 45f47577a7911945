"""Intervals for a mixed fit's variance components."""

import numpy as np
import pytest
from scipy import stats

from formulareg import fit


@pytest.mark.parametrize("sizes", [[10] * 8, [2, 100, 5, 30] * 2])
def test_uneven_groups_count_as_fewer_where_their_variance_is_zero(sizes):
    sizes = np.array(sizes)
    g = np.repeat(np.arange(len(sizes)), sizes)
    y = np.random.default_rng(0).normal(size=len(g))
    y -= (np.bincount(g, y) / sizes)[g]
    found = fit("y ~ 1 + (1 | g)", {"y": y, "g": g}).other_params
    # A group's precision is then its size, and it counts by the square of that.
    noise = y.var(ddof=1) * sizes.sum() / np.sum(sizes**2)
    df = sizes.sum() ** 2 / np.sum(sizes**2) * (1 - 1 / len(sizes))
    upper = np.sqrt(noise * df / stats.chi2.ppf(0.025, df) - noise)
    assert found.iloc[0][["estimate", "lower", "upper"]].tolist() == pytest.approx([0, 0, upper])
