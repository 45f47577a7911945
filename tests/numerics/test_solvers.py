"""The iterative solvers at the array level: one problem with a known answer through each."""

import io
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from kinds_of_fit import huber
from scipy.optimize import least_squares, root

from formulareg import progress as progress_module
from formulareg.errors import ConvergenceError, FormulaRegError
from formulareg.numerics.solvers.cg import ConjugateGradient
from formulareg.numerics.solvers.choose import resolve_solver
from formulareg.numerics.solvers.gd import GradientDescent
from formulareg.numerics.solvers.iterative import ThinnedTrace
from formulareg.numerics.solvers.lbfgs import LBFGS
from formulareg.numerics.solvers.losses import SQUARED, Loss, Penalty
from formulareg.numerics.solvers.newton import Newton
from formulareg.numerics.solvers.quadratic import Quadratic
from formulareg.numerics.solvers.rowwise import RowObjective
from formulareg.numerics.solvers.sgd import SGD
from formulareg.progress import progress

FULL_BATCH = [Newton(), LBFGS(), ConjugateGradient(), GradientDescent()]
every_solver = pytest.mark.parametrize("solver", [*FULL_BATCH, SGD()], ids=lambda s: s.name)
full_batch = pytest.mark.parametrize("solver", FULL_BATCH, ids=lambda s: s.name)

LOG_COSH = Loss(lambda r: np.logaddexp(r, -r) - np.log(2), np.tanh)
SOFT_LASSO = Penalty(
    lambda w: 20 * np.sqrt(w**2 + 0.01).sum(), lambda w: 20 * w / np.sqrt(w**2 + 0.01)
)


def allowed(solver):
    """The promised distance from the optimum, in standard errors."""
    return 0.05 if isinstance(solver, SGD) else 1e-4


def data(nobs=300, width=5, signal=1.0, noise=1.0, seed=0, awkward=False):
    rng = np.random.default_rng(seed)
    design, weights = rng.standard_t(2 if awkward else 30, (nobs, width)), np.ones(nobs)
    design[:, 0] = 1
    if awkward:
        design[:, -1] = np.arange(nobs) < 1
        weights = 10 ** rng.uniform(-3, 3, nobs)
    response = signal * design @ rng.normal(size=width) + noise * rng.standard_t(3, nobs)
    return design, response, weights


def by_rows(design, response, weights, loss=SQUARED, ridge=0.0, penalty=None, origin=None):
    """The objective in whitened coordinates."""
    width = design.shape[1]
    ridges = ridge * (np.arange(width) > 0)
    origin = np.zeros(width) if origin is None else origin
    back = np.linalg.inv(np.linalg.cholesky(design.T * weights @ design + np.diag(ridges))).T
    shifted = response - design @ origin
    return RowObjective(design @ back, shifted, weights, loss, back, origin, ridges, penalty)


def solve(solver, objective):
    return objective.coefficients(solver.minimise(objective).points[-1])


def distance(found, expected, design, weights, sigma):
    """In standard errors, along the worst direction."""
    return np.sqrt(weights @ (design @ (found - expected)) ** 2) / sigma


def quadratic(condition=100.0, width=6, sigma=1.0, signal=1.0, nobs=1_000, seed=0):
    rng = np.random.default_rng(seed)
    rotation = np.linalg.qr(rng.normal(size=(width, width)))[0]
    factor = np.geomspace(1, condition**-0.5, width)[:, None] * rotation
    target = signal * np.sqrt(nobs) * factor @ rng.normal(size=width)
    target += sigma * rng.normal(size=width)
    floor = sigma**2 * (nobs - width)
    return Quadratic(factor, target, floor, np.linalg.inv(factor), nobs, condition)


@full_batch
@pytest.mark.parametrize(
    "settings",
    [
        {"condition": 1.0, "width": 2, "nobs": 3},
        {"condition": 1e4, "width": 40, "signal": 0.0},
        {"condition": 1e4, "nobs": 10**6, "sigma": 1e-3},
        {"condition": 1e3, "sigma": 1e-12, "signal": 1e-12},
        {"condition": 1e8, "width": 10, "nobs": 10**6},
    ],
    ids=str,
)
def test_least_squares_lands_on_the_closed_form(solver, settings):
    objective = quadratic(**settings)
    trace = solver.minimise(objective)
    exact = np.linalg.solve(objective.factor, objective.target)
    gap = np.linalg.norm(objective.factor @ (trace.points[-1] - exact))
    assert gap < 1e-5 * settings.get("sigma", 1.0)
    assert not trace.points[0].any()
    assert trace.rows[0][0] == objective.evaluate(objective.start())[0]


@every_solver
@pytest.mark.parametrize(
    "settings",
    [{"nobs": 3, "width": 2}, {"signal": 0.0}, {"signal": 1e5}, {"nobs": 20_000, "awkward": True}]
    + [{"awkward": True, "seed": seed} for seed in range(3)],
    ids=str,
)
@pytest.mark.parametrize("ridge", [0.0, 30.0])
def test_rows_land_on_the_closed_form(solver, settings, ridge):
    design, response, weights = data(**settings)
    ridges = np.diag(ridge * (np.arange(design.shape[1]) > 0))
    exact = np.linalg.solve(design.T * weights @ design + ridges, design.T * weights @ response)
    sigma = np.sqrt(np.mean(weights * (response - design @ exact) ** 2))
    found = solve(solver, by_rows(design, response, weights, ridge=ridge))
    assert distance(found, exact, design, weights, sigma) < allowed(solver)


@every_solver
@pytest.mark.parametrize("loss", [SQUARED, huber(), LOG_COSH], ids=["squared", "huber", "logcosh"])
def test_a_perfect_fit_is_found_to_rounding_error(solver, loss):
    design, _, weights = data()
    exact = np.array([300.0, -2, 0, 5, 1e-3])
    found = solve(solver, by_rows(design, design @ exact, weights, loss))
    np.testing.assert_allclose(found, exact, rtol=0, atol=1e-11)
    assert not solve(solver, by_rows(design, np.zeros(300), weights, loss)).any()


@every_solver
@pytest.mark.parametrize(("unit", "factor"), [(1, 1), (1e-9, 1), (1e9, 1), (1, 1e-12), (1, 1e12)])
def test_huber_from_far_away_matches_scipy_in_any_units(solver, unit, factor):
    design, response, weights = data(signal=1e4)
    start = np.linalg.lstsq(design, response, rcond=None)[0]
    near = response - design @ start
    tight = {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15}
    expected = least_squares(
        lambda w: design @ w - near,
        0 * start,
        lambda w: design,
        loss="huber",
        f_scale=1.345,
        **tight,
    )
    found = solve(solver, by_rows(design, unit * response, weights, huber(unit * 1.345, factor)))
    assert distance(found / unit, start + expected.x, design, weights, 1.0) < allowed(solver)


@every_solver
@pytest.mark.parametrize("loss", [SQUARED, LOG_COSH], ids=["squared", "logcosh"])
def test_weights_ridge_penalty_and_origin_together(solver, loss):
    design, response, _ = data()
    weights, ridges = np.linspace(0.5, 2, 300), 5.0 * (np.arange(5) > 0)

    def gradient(w):
        scores = weights * loss.gradient(response - design @ w)
        return ridges * w + SOFT_LASSO.gradient(w) - scores @ design

    expected = root(gradient, np.linalg.lstsq(design, response, rcond=None)[0], tol=1e-13).x
    objective = by_rows(design, response, weights, loss, 5.0, SOFT_LASSO, origin=np.arange(5.0))
    assert distance(solve(solver, objective), expected, design, weights, 1.0) < allowed(solver)


@every_solver
def test_a_loss_that_overflows_on_a_long_step(solver):
    design, response, weights = data(noise=0.3)
    loss = Loss(np.cosh, np.sinh)
    found = solve(solver, by_rows(design, response, weights, loss))
    expected = root(lambda w: np.sinh(response - design @ w) @ design, found, tol=1e-13).x
    assert distance(found, expected, design, weights, 0.3) < allowed(solver)


@pytest.mark.parametrize("solver", [*FULL_BATCH[1:], SGD()], ids=lambda s: s.name)
def test_first_order_solvers_take_no_newton_steps(solver, monkeypatch):
    monkeypatch.delattr(Quadratic, "newton_step")
    monkeypatch.delattr(RowObjective, "newton_step")
    assert len(solver.minimise(by_rows(*data(), huber())).rows) > 3
    if not isinstance(solver, SGD):
        assert len(solver.minimise(quadratic()).rows) > 3


def test_conjugate_gradients_need_one_step_for_each_coefficient():
    assert len(ConjugateGradient().minimise(quadratic(10.0, width=5)).rows) == 6


def test_textbook_gradient_descent_follows_its_schedule():
    objective = quadratic(4.0)
    trace = GradientDescent(step=lambda t: 0.5 + 1 / t, accelerate=False).minimise(objective)
    point = objective.start()
    assert len(trace.points) > 3
    for iteration, visited in enumerate(trace.points[1:], 1):
        residuals = objective.factor @ point - objective.target
        point = point - (0.5 + 1 / iteration) * objective.factor.T @ residuals
        np.testing.assert_allclose(visited, point)
    assert trace.frame()["step"][:3].tolist() == [0.0, 1.5, 1.0]


def test_momentum_saves_most_of_the_iterations():
    objective = quadratic(1e3)
    plain = GradientDescent(accelerate=False).minimise(objective)
    assert len(plain.rows) > 10 * len(GradientDescent().minimise(objective).rows)


def test_textbook_sgd_converges_but_takes_longer():
    design, response, weights = data()
    objective = by_rows(design, response, weights)
    trace = SGD(accelerate=False).minimise(objective)
    exact = np.linalg.lstsq(design, response, rcond=None)[0]
    assert distance(objective.coefficients(trace.points[-1]), exact, design, weights, 1.0) < 0.05
    assert len(trace.rows) > 3 * len(SGD().minimise(objective).rows)


def test_textbook_sgd_on_one_batch_is_gradient_descent():
    objective = by_rows(*data(), huber(), ridge=3.0)
    settings = {"step": 0.5, "accelerate": False, "tolerance": 1e-3}
    np.testing.assert_allclose(
        SGD(batch_size=10**6, **settings).minimise(objective).points,
        GradientDescent(**settings).minimise(objective).points,
    )


@pytest.mark.parametrize("solver", [SGD(), SGD(accelerate=False), SGD(batch_size=1)])
def test_the_seed_decides_the_path_of_sgd(solver):
    objective = by_rows(*data(60, 3))
    assert solver.minimise(objective).rows == solver.minimise(objective).rows
    assert solver.minimise(objective).rows != replace(solver, seed=1).minimise(objective).rows


@pytest.mark.parametrize("kind", [GradientDescent, SGD])
@pytest.mark.parametrize("accelerate", [True, False])
@pytest.mark.parametrize("step", [2.5, 1e300])
def test_divergence_is_reported_early_with_the_trace(kind, accelerate, step):
    with pytest.raises(ConvergenceError, match="diverged.*lower step") as caught:
        kind(step=step, accelerate=accelerate).minimise(by_rows(*data()))
    assert 2 <= len(caught.value.trace) < 20


def test_a_step_that_bounces_for_ever_is_reported():
    with pytest.raises(ConvergenceError, match="stopped making progress.*lower step"):
        GradientDescent(step=50.0, accelerate=False).minimise(by_rows(*data(signal=100), huber()))


@every_solver
def test_running_out_of_iterations_says_what_to_change(solver):
    with pytest.raises(ConvergenceError, match="did not converge in 2 .*max_iter") as caught:
        replace(solver, max_iter=2).minimise(by_rows(*data(signal=1e3), huber()))
    assert len(caught.value.trace) == 3


def test_advice_names_the_switches_that_are_off():
    with pytest.raises(ConvergenceError, match="scale=True.*accelerate=True"):
        GradientDescent(scale=False, accelerate=False, max_iter=5).minimise(quadratic())


@pytest.mark.parametrize(("width", "count"), [(2, 500), (2, 25_001), (5_000, 1_234)])
def test_a_long_path_is_thinned_evenly_and_keeps_its_ends(width, count):
    trace = ThinnedTrace()
    for index in range(count):
        trace.record(np.full(width, index), 0.0, np.zeros(1), 1.0)
    kept = [point[0] for point in trace.points]
    assert len(trace.rows) == count
    assert kept == [*range(0, count - 1, trace.stride), count - 1]
    assert len(kept) == count if count == 500 else 50 <= len(kept) <= min(10_000, 5e5 / width)


def test_sandwich_parts_match_the_formulas():
    design, response, _ = data()
    weights = np.linspace(0.5, 2, 300)
    objective = by_rows(design, response, weights, LOG_COSH, 5.0, SOFT_LASSO)
    point = Newton().minimise(objective).points[-1]
    hessian, scores, _ = objective.sandwich_parts(point)
    w, back = objective.coefficients(point), objective.to_coefficients
    residuals = response - design @ w
    expected = design.T * (weights / np.cosh(residuals) ** 2) @ design
    expected += np.diag(5.0 * (np.arange(5) > 0) + 0.2 / (w**2 + 0.01) ** 1.5)
    np.testing.assert_allclose(hessian, back.T @ expected @ back, atol=1e-8)
    np.testing.assert_allclose(scores, weights * np.tanh(residuals), atol=1e-12)


@pytest.mark.parametrize(
    ("value", "gradient", "message"),
    [
        (lambda r: r**2, lambda r: r, "does not match"),
        (lambda r: r**2, lambda r: -2 * r, "does not match"),
        (huber().value, np.sign, "does not match"),
        (lambda r: r @ r, lambda r: 2 * r, "one number for each residual"),
        (lambda r: r**2 if r > 0 else 0, lambda r: r, "np.where"),
        (lambda r: r**2 / r.var(), lambda r: 2 * r / r.var(), "depends on the others"),
        (lambda r: np.square(r, out=r), lambda r: 2 * r, "changes its argument"),
        (lambda r: np.log(np.cosh(r)), np.tanh, "not finite"),
        (np.abs, np.sign, "corner at 0"),
        (lambda r: np.minimum(r**2, 1e-6), lambda r: 2 * r * (r**2 < 1e-6), "flat"),
        (3, np.sign, "Give a function"),
    ],
)
def test_a_faulty_loss_is_refused(value, gradient, message):
    with pytest.raises(FormulaRegError, match=message):
        by_rows(*data(signal=1e3), Loss(value, gradient))


@pytest.mark.parametrize(
    ("value", "gradient", "message"),
    [
        (lambda w: w[1:] @ w[1:], lambda w: 2 * w[1:], "one number for each coefficient"),
        (lambda w: w**2, lambda w: 2 * w, "a single number"),
        (lambda w: w @ w, lambda w: w, "does not match"),
        (lambda w: w[1:] @ w[1:], lambda w: 2 * w, "does not match"),
        (np.linalg.norm, lambda w: w / np.linalg.norm(w), "not finite"),
    ],
)
def test_a_faulty_penalty_is_refused(value, gradient, message):
    with pytest.raises(FormulaRegError, match=message):
        by_rows(*data(), penalty=Penalty(value, gradient))


def test_sound_losses_and_penalties_pass_at_every_scale():
    pseudo_huber = Loss(lambda r: np.sqrt(1 + r**2) - 1, lambda r: r / np.sqrt(1 + r**2))
    expectile = Loss(lambda r: abs(0.8 - (r < 0)) * r**2, lambda r: 2 * abs(0.8 - (r < 0)) * r)
    for power in range(-8, 9):
        design, response, weights = data(50, seed=power + 8)
        for loss in (huber(), LOG_COSH, pseudo_huber, expectile):
            scaled = response * 10.0**power
            objective = by_rows(design, scaled, weights, loss, penalty=SOFT_LASSO)
            expected = weights @ loss.value(scaled) + SOFT_LASSO.value(np.zeros(design.shape[1]))
            value, _ = objective.evaluate(np.zeros(design.shape[1]))
            assert value == pytest.approx(expected, rel=1e-9, abs=0)


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        (Newton, "tolerance", 0),
        (LBFGS, "tolerance", np.nan),
        (LBFGS, "memory", 0),
        (ConjugateGradient, "max_iter", 2.5),
        (GradientDescent, "step", -1),
        (GradientDescent, "step", "auto"),
        (GradientDescent, "accelerate", "no"),
        (SGD, "batch_size", True),
        (SGD, "seed", -1),
        (SGD, "scale", None),
    ],
)
def test_bad_settings_are_refused_by_name(kind, name, value):
    with pytest.raises(FormulaRegError, match=f"{name}=.* Give"):
        kind(**{name: value})


def test_a_schedule_must_return_positive_steps():
    with pytest.raises(FormulaRegError, match=r"step\(3\)=0"):
        GradientDescent(step=lambda t: (3 - t) / 10).minimise(quadratic())


def test_names_resolve_to_solvers():
    assert resolve_solver("auto") is None
    assert resolve_solver("closed_form") is None
    assert [resolve_solver(name) for name in ("newton", "lbfgs", "cg", "gd")] == FULL_BATCH
    assert resolve_solver(SGD(seed=3)) == replace(resolve_solver("sgd"), seed=3)
    for value, message in [("l-bfgs", "Did you mean 'lbfgs'"), ([], "Choose"), (SGD, "a class")]:
        with pytest.raises(FormulaRegError, match=message):
            resolve_solver(value)


@pytest.mark.parametrize(
    ("terminal", "delay", "shown"), [(True, 0, True), (False, 0, False), (True, 1e6, False)]
)
def test_progress_shows_only_on_a_terminal_after_a_delay(terminal, delay, shown, monkeypatch):
    screen = io.StringIO()
    screen.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(progress_module, "_DELAY_SECONDS", delay)
    assert list(progress(range(5), "Counting")) == [0, 1, 2, 3, 4]
    ConjugateGradient().minimise(quadratic())
    assert ("Counting" in screen.getvalue()) == shown
    assert ("Conjugate gradient" in screen.getvalue()) == shown


def test_a_plain_fit_loads_no_other_model():
    code = (
        "import sys, scipy.linalg; known = {*sys.modules}; import formulareg as fr;"
        "str(fr.fit('y ~ age', fr.datasets.remission()).summary()); new = {*sys.modules} - known;"
        "names = 'likelihood', 'lasso', 'mixed.estimate';"
        "print(*{'scipy.sparse', *(f'formulareg.estimators.{n}' for n in names)} & new)"
    )
    assert not subprocess.check_output([sys.executable, "-c", code]).strip()


def test_importing_the_solvers_loads_nothing_slow():
    code = (
        "import sys, formulareg.numerics.solvers.choose, formulareg.numerics.solvers.absolute;"
        "print(*{'scipy.optimize', 'scipy.stats', 'tqdm'} & set(sys.modules))"
    )
    assert not subprocess.check_output([sys.executable, "-c", code]).strip()


@full_batch
def test_a_value_lost_in_rounding_does_not_stop_the_search(solver):
    design, response, weights = data(200, 4, noise=1e-9, seed=245, awkward=True)
    # At residuals this small log-cosh is the squared loss, but its value is all rounding error.
    rooted = np.sqrt(weights)
    exact = np.linalg.lstsq(design * rooted[:, None], response * rooted, rcond=None)[0]
    found = solve(solver, by_rows(design, response, weights, LOG_COSH))
    np.testing.assert_allclose(found, exact, rtol=0, atol=1e-11)
