"""Least absolute deviations at the array level, against linear and quadratic programming."""

import itertools
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.optimize import linprog, lsq_linear

from formulareg.errors import ConvergenceError
from formulareg.numerics.solvers import absolute, absolute_interior
from formulareg.numerics.solvers.absolute import least_absolute
from formulareg.numerics.solvers.absolute_problem import AbsoluteProblem

REFERENCE = Path(__file__).resolve().parents[3] / "shared" / "reference" / "r"
DESIGNS = ["normal", "heavy", "integer", "dummy", "rare", "duplicated"]
RESPONSES = ["noisy", "rounded", "binary", "perfect", "mostly perfect", "zero"]


def make(design_kind, response_kind, nobs, width, seed=0):
    rng = np.random.default_rng(seed)
    design = rng.normal(size=(nobs, width))
    if design_kind == "heavy":
        design = rng.standard_t(1.5, size=(nobs, width))
    elif design_kind == "integer":
        design = np.round(1.5 * design)
    elif design_kind == "duplicated":
        design = design[np.arange(nobs) % (nobs // 3)]
    elif design_kind in ("dummy", "rare"):
        chances = (0.1 if design_kind == "rare" else 1.0) ** np.arange(width)
        levels = rng.choice(width, nobs, p=chances / chances.sum())
        levels[:width] = np.arange(width)
        design = np.eye(width)[levels]
    design[:, 0] = 1
    signal, noise = design @ rng.integers(-3, 4, width), rng.standard_t(3, nobs)
    response = {
        "noisy": signal + noise,
        "rounded": np.round(signal + noise),
        "binary": (noise > 0).astype(float),
        "perfect": signal,
        "mostly perfect": signal + noise * (rng.random(nobs) < 0.3),
        "zero": np.zeros(nobs),
    }[response_kind]
    return design, response


def linear_program(design, response, weights):
    """The minimum, from the dual linear program."""
    bounds = np.column_stack([-weights, weights])
    zeros = np.zeros(design.shape[1])
    return -linprog(-response, A_eq=sparse.csr_array(design.T), b_eq=zeros, bounds=bounds).fun


def certify(point, dual, design, response, penalty_rows=None):
    rows = np.empty((0, len(point))) if penalty_rows is None else penalty_rows
    return AbsoluteProblem(design, response, rows).certify(point, dual)


def best_vertices(design, response):
    """Every optimal fit through as many rows as there are columns, by brute force."""
    subsets = map(list, itertools.combinations(range(len(design)), design.shape[1]))
    bases = [rows for rows in subsets if abs(np.linalg.det(design[rows])) > 1e-9]
    points = np.array([np.linalg.solve(design[rows], response[rows]) for rows in bases])
    values = abs(response - points @ design.T).sum(axis=1)
    return points[values <= values.min() + 1e-10]


@pytest.mark.parametrize("response_kind", RESPONSES)
@pytest.mark.parametrize("design_kind", DESIGNS)
def test_reaches_the_minimum_of_the_linear_program_at_a_vertex(design_kind, response_kind):
    for seed, (nobs, width) in enumerate([(15, 1), (24, 3), (200, 6)]):
        design, response = make(design_kind, response_kind, nobs, width, seed)
        rng = np.random.default_rng(seed)
        for weights in (np.ones(nobs), rng.integers(1, 4, nobs), 10 ** rng.uniform(-2, 2, nobs)):
            solution = least_absolute(design, response, weights)
            residuals = response - design @ solution.point
            minimum = linear_program(design, response, weights)
            assert weights @ abs(residuals) == pytest.approx(minimum, rel=1e-10, abs=1e-9)
            assert solution.value == pytest.approx(minimum, rel=1e-10, abs=1e-9)
            assert np.linalg.matrix_rank(design[abs(residuals) < 1e-12]) == width
            assert max(solution.gap, solution.violation) < 1e-12


@pytest.mark.parametrize("response_kind", ["noisy", "rounded", "binary", "mostly perfect"])
@pytest.mark.parametrize("design_kind", ["heavy", "dummy", "rare"])
def test_large_problems_that_start_from_a_sample_are_exact(design_kind, response_kind):
    design, response = make(design_kind, response_kind, 4_500, 5)
    solution = least_absolute(design, response)
    minimum = linear_program(design, response, np.ones(len(design)))
    assert abs(response - design @ solution.point).sum() == pytest.approx(minimum, rel=1e-11)
    assert np.array_equal(solution.point, least_absolute(design, response).point)


def test_wrong_guesses_of_sign_are_put_right(monkeypatch):
    design, response = make("normal", "noisy", 8_000, 4)
    expected = least_absolute(design, response)
    monkeypatch.setattr(absolute, "_BAND", 0.1)
    solution = least_absolute(design, response)
    assert len(solution.trace.rows) > len(expected.trace.rows)
    np.testing.assert_allclose(solution.point, expected.point, rtol=1e-12)


def test_unique_flag_and_vertex_agree_with_brute_force():
    seen = set()
    for seed in range(80):
        design, response = make(["integer", "dummy"][seed % 2], "rounded", 8, 2 + seed % 2, seed)
        vertices = best_vertices(design, response)
        solution = least_absolute(design, response)
        assert abs(vertices - solution.point).max(axis=1).min() < 1e-12
        assert solution.unique == (np.ptp(vertices, axis=0).max() < 1e-9)
        seen.add(solution.unique)
    assert seen == {True, False}


@pytest.mark.parametrize("strength", [1e-2, 1.0, 1e3])
@pytest.mark.parametrize(("nobs", "width"), [(60, 4), (25, 25), (12, 30)])
@pytest.mark.parametrize("kinds", [("normal", "noisy"), ("duplicated", "rounded")])
def test_ridge_matches_the_dual_quadratic_program(kinds, nobs, width, strength):
    design, response = make(*kinds, nobs, width)
    rng = np.random.default_rng(1)
    weights, centre = rng.uniform(0.5, 2, nobs), rng.normal(size=width)
    root = np.sqrt(strength)
    solution = least_absolute(design, response - design @ centre, weights, root * np.eye(width))

    # The dual minimises ‖Xᵀd‖²/2λ − dᵀ(y − X·centre) over |d| ≤ weights. Proximal steps make
    # that a sequence of bounded least-squares problems, and stop moving at the solution.
    dual, pull = np.zeros(nobs), 1e-2
    stacked = np.vstack([design.T / root, pull * np.eye(nobs)])
    for _ in range(6):
        target = np.r_[np.zeros(width), pull * dual + (response - design @ centre) / pull]
        dual = lsq_linear(stacked, target, (-weights, weights), method="bvls", tol=1e-15).x
    np.testing.assert_allclose(solution.point, dual @ design / strength, atol=1e-7)
    assert solution.unique


def test_ridge_with_a_free_intercept_leaves_a_median():
    design, response = make("normal", "noisy", 5_001, 4)
    solution = least_absolute(design, response, None, 30 * np.eye(4)[1:])
    residuals = response - design @ solution.point
    assert np.median(residuals) == pytest.approx(0, abs=1e-12)

    def objective(point):
        return abs(response - design @ point).sum() + 450 * point[1:] @ point[1:]

    nudges = 1e-6 * np.random.default_rng(0).normal(size=(200, 4))
    assert min(objective(solution.point + nudge) for nudge in nudges) > objective(solution.point)


def test_units_and_the_size_of_an_outlier_change_nothing():
    design, response = make("normal", "noisy", 300, 4)
    response[0] = 1e3
    expected = least_absolute(design, response).point
    units = np.array([1e-6, 1, 1e3, 1e8])
    for factor in (1e-12, 1e12):
        point = least_absolute(design * units, response * factor).point
        np.testing.assert_allclose(point * units / factor, expected, rtol=1e-11)
    response[0] = 1e15
    np.testing.assert_allclose(least_absolute(design, response).point, expected, rtol=1e-11)


def test_a_square_design_is_interpolated_whatever_the_weights():
    for seed in range(20):
        design, response = make("normal", "noisy", 8, 8, seed)
        point = least_absolute(design, response, np.geomspace(1e-5, 1e5, 8)).point
        np.testing.assert_allclose(point, np.linalg.solve(design, response), rtol=1e-9)


def test_no_columns():
    solution = least_absolute(np.empty((3, 0)), np.array([1.0, -2.0, 0.0]))
    assert (solution.point.shape, solution.value, solution.gap) == ((0,), 3.0, 0.0)


def test_certificate_fails_for_a_wrong_point_or_dual_vector():
    design, response = make("normal", "noisy", 100, 3)
    solution = least_absolute(design, response)
    assert certify(solution.point, solution.dual, design, response).holds(1e-14)

    wrong = solution.point + 1e-4
    moved = certify(wrong, solution.dual, design, response)
    value = abs(response - design @ wrong).sum()
    assert moved.gap == pytest.approx(1 - solution.value / value, rel=1e-4)
    assert not moved.holds()
    # Signs close the gap at any point, but then they do not balance.
    assert certify(wrong, np.sign(response - design @ wrong), design, response).violation > 1e-4
    assert certify(solution.point, 2 * solution.dual, design, response).violation == 1
    assert not certify(solution.point, solution.dual, design, response, np.eye(3)).holds()
    assert not certify(wrong * np.nan, solution.dual, design, response).holds()


def test_an_unproved_answer_is_an_error(monkeypatch):
    monkeypatch.setattr(absolute_interior, "_MOST_ITERATIONS", 1)
    with pytest.raises(ConvergenceError, match="could not be proved optimal") as caught:
        least_absolute(*make("normal", "noisy", 100, 3))
    assert len(caught.value.trace) > 1


def test_trace_runs_from_zero_to_the_answer():
    design, response = make("normal", "noisy", 100, 3)
    solution = least_absolute(design, response)
    values = [abs(response - design @ point).sum() for point in solution.trace.points]
    np.testing.assert_allclose(solution.trace.frame()["objective"], values)
    assert not solution.trace.points[0].any()
    assert np.array_equal(solution.trace.points[-1], solution.point)


@pytest.mark.skipif(not REFERENCE.exists(), reason="the shared reference values are absent")
@pytest.mark.parametrize("name", ["engel", "stackloss", "schools-weighted"])
def test_matches_quantreg(name):
    cases = json.loads((REFERENCE / "cases.json").read_text(encoding="utf-8"))
    case = next(case for case in cases if case["id"] == f"{name}-absolute")
    data = pd.read_csv(REFERENCE / case["data"]).assign(Intercept=1.0)
    expected, weights = case["expect"]["params"], case["options"].get("weights")
    solution = least_absolute(
        data[list(expected)].to_numpy(float),
        data[case["formula"].partition(" ~")[0]].to_numpy(float),
        data[weights].to_numpy(float) if weights else None,
    )
    np.testing.assert_allclose(solution.point, list(expected.values()), rtol=1e-12)


@pytest.mark.parametrize("strength", [1e-6, 1e-9, 1e-12])
def test_a_faint_ridge_picks_the_median_nearest_zero(strength):
    design = np.repeat(np.eye(3), 2, axis=0)
    response = np.array([1.0, 2, -5, -3, -1, 4])
    solution = least_absolute(design, response, None, np.sqrt(strength) * np.eye(3))
    np.testing.assert_allclose(solution.point, [1, -3, 0], atol=1e-12)
