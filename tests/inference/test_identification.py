"""The strength of instruments that are crossed with a factor, under robust errors."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from formulareg import fit


@pytest.fixture(scope="module")
def data():
    random, n = np.random.default_rng(0), 1500
    z, z2, u, noise = random.normal(size=(4, n))
    x, k = 1.5 * z + z2 + u + noise, random.choice(list("abc"), n)
    return pd.DataFrame({"z": z, "z2": z2, "x": x, "y": u, "k": k, "g": np.arange(n) % 40})


def robust_wald(rows, names):
    """HC0's χ² for the slopes of x on these columns."""
    design = np.column_stack([np.ones(len(rows)), rows[names]])
    solver = np.linalg.pinv(design)
    slopes = solver @ rows.x
    pulls = solver[1:] * (rows.x - design @ slopes).to_numpy()
    return slopes[1:] @ np.linalg.solve(pulls @ pulls.T, slopes[1:])


@pytest.mark.parametrize("names", [["z"], ["z", "z2"]])
def test_a_crossed_column_has_the_strength_of_its_own_group(data, names):
    instruments, rows = f"x ~ k:({' + '.join(names)})", data[data.k != "c"]
    result = fit("y ~ k + k:x", rows, instruments=instruments, se="HC0")
    free = 2 * len(names) - 1
    expected = [robust_wald(own, names) / free for _, own in rows.groupby("k")]
    assert_allclose(result.instrument_tests().statistic[:2], expected)
    assert result.pvalues.notna().all()


def test_a_group_with_no_takers_adds_no_strength(data):
    rows = data.assign(x=data.x * (data.k != "c"))
    result = fit("y ~ k + x", rows, instruments="x ~ k:z", se="HC0")
    expected = sum(robust_wald(rows[rows.k == level], ["z"]) for level in "ab") / 3
    assert_allclose(result.instrument_tests().statistic["strength: x"], expected)


def test_clustered_subgroups_have_the_tests_of_separate_fits(data):
    options = {"instruments": "x ~ z", "cluster": "g"}
    found = fit("y ~ x", data, **options).subgroups("x", by="k")
    apart = [fit("y ~ x", own, **options).table().loc["x"] for _, own in data.groupby("k")]
    assert_allclose(found[["estimate", "se", "p"]], pd.DataFrame(apart)[["estimate", "se", "p"]])
    assert found.interaction_p.notna().all()
