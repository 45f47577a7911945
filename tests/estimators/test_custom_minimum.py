"""A custom loss or penalty gets its minimum, or an error. The data is synthetic."""

import numpy as np
import pytest
from conftest import noise
from hypothesis import given, settings
from hypothesis import strategies as st
from kinds_of_fit import huber
from numpy.testing import assert_allclose

from formulareg import LBFGS, FormulaRegError, Loss, Penalty, fit


def data(seed=0):
    return noise(80, seed).eval("y = x + e")


def lasso_slope(frame, strength, centre=0.0):
    """Soft thresholding, which is exact for one predictor."""
    x = frame.x - frame.x.mean()
    pull = x @ (frame.y - centre * frame.x)
    return centre + np.sign(pull) * max(abs(pull) - strength, 0) / (x @ x)


def corner(strength, centre):
    return Penalty(
        lambda w: strength * abs(w[1] - centre),
        lambda w: np.array([0, strength * np.sign(w[1] - centre)]),
    )


@settings(max_examples=12)
@given(
    st.floats(1, 200),
    st.sampled_from([0, 0.5, 1, 2]),
    st.sampled_from(["auto", LBFGS(max_iter=50)]),
)
def test_a_corner_gets_the_optimum_or_an_error(strength, centre, solver):
    try:
        result = fit("y ~ x", data(), penalty=corner(strength, centre), solver=solver)
    except FormulaRegError as error:
        assert "corner" in str(error) or "did not converge" in str(error)
    else:
        assert_allclose(result.params.x, lasso_slope(data(), strength, centre), atol=1e-6)
        assert np.isfinite(result.verification.se_gap)


@pytest.mark.parametrize("strength", [20, 200])
def test_rounding_the_corner_off_gives_the_lasso(strength):
    with pytest.raises(FormulaRegError, match=r"corner at 0.*1e-8"):
        fit("y ~ x", data(), penalty=corner(strength, 0))
    rounded = Penalty(
        lambda w: strength * np.sqrt(w[1] ** 2 + 1e-8),
        lambda w: np.array([0, strength * w[1] / np.sqrt(w[1] ** 2 + 1e-8)]),
    )
    slope = fit("y ~ x", data(), penalty=rounded).params.x
    assert_allclose(slope, lasso_slope(data(), strength), atol=1e-3)


@pytest.mark.parametrize(
    "loss", [huber(1), Loss(lambda r: np.log1p(r**2), lambda r: 2 * r / (1 + r**2))]
)
def test_a_flat_point_or_a_peak_is_refused(loss):
    with pytest.raises(FormulaRegError, match="not found a single minimum"):
        fit("y ~ 1", {"y": [-5.0, 5.0] * 10}, loss=loss)


def test_an_exact_fit_and_a_row_that_fits_itself_are_still_minima():
    assert_allclose(fit("I(1 + 2 * x) ~ x", data(), loss=huber()).params, [1, 2])
    result = fit("y ~ 0 + g", data().assign(g=["a"] + ["b"] * 79), loss=huber())
    assert_allclose(result.params.iloc[0], data().y[0], atol=1e-5)
