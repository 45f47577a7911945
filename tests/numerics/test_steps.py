"""steps() against gradient descent written out by hand."""

import numpy as np
import pytest
from kinds_of_fit import fitted, huber, varied
from numpy.testing import assert_allclose

from formulareg import (
    ConvergenceError,
    FormulaRegError,
    FormulaRegWarning,
    GradientDescent,
    NotAvailableError,
    fit,
)

DATA = varied()


def textbook(step, **settings):
    return GradientDescent(step=step, scale=False, accelerate=False, **settings)


def by_hand(step, count, limit=np.inf):
    design, points = np.column_stack([np.ones(len(DATA)), DATA.x]), [np.zeros(2)]
    for _ in range(count):
        residuals = DATA.y.to_numpy() - design @ points[-1]
        points.append(points[-1] + step * residuals.clip(-limit, limit) @ design)
    return np.array(points)


@pytest.mark.parametrize(("options", "limit"), [({}, np.inf), ({"loss": huber(2.0)}, 2.0)])
def test_the_steps_are_the_textbooks(options, limit):
    found = fit("y ~ x", DATA, **options).steps(textbook(1e-4), 25)
    assert list(found.columns) == ["Intercept", "x"] and list(found.index) == list(range(26))
    assert_allclose(found, by_hand(1e-4, 25, limit), atol=1e-10)


def test_a_long_run_is_thinned_and_keeps_its_numbers():
    found = fit("y ~ x", DATA).steps(textbook(1e-7), 10_501)
    assert len(found) < 10_000 and found.index[-1] == 10_501
    assert_allclose(found, by_hand(1e-7, 10_501)[found.index], atol=1e-9)


@pytest.mark.parametrize("kind", ["line", "aliased", "absorbed", "ridge", "offset", "stream"])
@pytest.mark.parametrize("solver", ["gd", "newton", "lbfgs", "cg"])
def test_a_run_that_converges_ends_at_the_fit(kind, solver):
    result = fitted(kind)
    assert_allclose(result.steps(solver, 5_000).iloc[-1], result.params, rtol=1e-3, atol=1e-5)


def test_divergence_is_shown_and_said_and_is_never_a_fit():
    result = fit("y ~ x", DATA)
    with pytest.warns(FormulaRegWarning, match="end early.*diverged"):
        found = result.steps(textbook(1e-3))
    assert_allclose(found, by_hand(1e-3, len(found) - 1), atol=1e-9)
    with pytest.raises(ConvergenceError, match="did not converge in 25"):
        fit("y ~ x", DATA, solver=textbook(1e-4, max_iter=25))


def test_the_plot_draws_them():
    result = fit("y ~ x", DATA)
    steps = result.steps("sgd", 3)
    line = result.plot("likelihood", steps=steps).axes[0].lines[1]
    assert_allclose(line.get_xydata(), steps[["x", "Intercept"]])
    with pytest.raises(FormulaRegError, match="steps= takes"):
        result.plot("likelihood", steps=3)


def test_refusals():
    for kind in ("poisson", "quantile", "random intercept", "wide"):
        with pytest.raises(NotAvailableError, match="steps.. is for least squares"):
            fitted(kind).steps()
    for arguments, message in [(["auto"], "takes no steps"), (["gd", 0], "count=0")]:
        with pytest.raises(FormulaRegError, match=message):
            fitted("line").steps(*arguments)
