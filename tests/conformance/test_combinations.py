"""Every combination of options through every member: a right value, or a refusal by name."""

import itertools
import re
import warnings

import numpy as np
import pandas as pd
import patsy
import pytest
from conftest import synthetic
from numpy.testing import assert_allclose
from scipy import optimize

from formulareg import (
    FormulaRegError,
    FormulaRegWarning,
    Loss,
    NeweyWest,
    NotAvailableError,
    Penalty,
    Results,
    fit,
    load,
)

DATA = synthetic(90)
SMOOTH = Loss(lambda r: np.hypot(1, r), lambda r: r / np.hypot(1, r))
QUARTIC = Penalty(lambda w: np.sum(w**4) / 4, lambda w: w**3)
AXES = [
    [{}, {"weights": "w"}],
    [
        *({"se": se} for se in [None, "HC0", "HC1", "HC2", "HC3", NeweyWest(2)]),
        {"cluster": "firm"},
        {"cluster": "firm", "se": "CR3"},
        {"cluster": ["firm", "year"]},
    ],
    [{}, {"absorb": ["firm"]}, {"absorb": ["firm", "year"]}],
    [{}, {"ridge": 4.0}, {"ridge": "cv"}],
    [{}, {"loss": "absolute"}, {"loss": SMOOTH}, {"penalty": QUARTIC}],
]
SOLVERS = ["auto", "closed_form", "newton", "lbfgs", "cg", "gd", "sgd"]
OPTION_NAMES = r"se=|absorb|ridge|loss|penalty|solver|cluster"
ARGUMENTS = {
    "predict": [DATA],
    "predict_interval": [DATA],
    "test": ["x = 0"],
    "means": ["g"],
    "contrasts": ["g"],
    "effect": ["x"],
    "estimate": ["2 * x"],
    "subgroups": ["x", "g"],
    "cross_validate": [2],
    "steps": ["gd", 2],
}
SLOW = {"report", "plot"}
MEMBERS = [name for name in vars(Results) if not name.startswith("_") and name not in SLOW]
COMBINATIONS = [
    {key: value for part in parts for key, value in part.items()}
    for parts in itertools.product(*AXES)
]


def has_meaning(options):
    needs_leverage = options.get("se") in ("HC2", "HC3", "CR3")
    effects, by_cv = len(options.get("absorb", [])), options.get("ridge") == "cv"
    if "loss" in options or "penalty" in options:
        return not (needs_leverage or effects or by_cv)
    return not ((effects and by_cv) or (effects == 2 and options.get("se") in ("HC2", "HC3")))


def attempt(options):
    try:
        return fit("y ~ g + x", DATA, **options)
    except FormulaRegError as error:
        assert re.search(OPTION_NAMES, str(error)) and type(error) is FormulaRegError, options
        return None


def member(result, name, folder):
    """The member's value, or None if it is refused by name."""
    arguments = [folder / "model.json"] if name == "save" else ARGUMENTS.get(name, [])
    try:
        value = getattr(result, name)
        return value(*arguments) if callable(getattr(Results, name)) else value
    except NotAvailableError as error:
        assert re.search(f"{name}|{OPTION_NAMES}", str(error)), name
        return None


def check_optimum(result, options):
    """No other coefficients do better on the objective, written out here with dummies."""
    effects = "".join(f" + C({name})" for name in options.get("absorb", []))
    design = patsy.dmatrix("g + x" + effects, DATA, return_type="dataframe")
    slopes = design.columns.isin(["g[T.b]", "g[T.c]", "x"])
    x, y = design.to_numpy(), DATA.y.to_numpy()
    weights = DATA.w.to_numpy() if "weights" in options else np.ones(len(y))
    loss = {"absolute": np.abs, None: lambda r: r**2 / 2, SMOOTH: SMOOTH.value}[options.get("loss")]

    def objective(w):
        penalty = QUARTIC.value(w) if "penalty" in options else 0
        return weights @ loss(y - x @ w) + result.ridge / 2 * w[slopes] @ w[slopes] + penalty

    ours = pd.Series(np.linalg.lstsq(x, result.fittedvalues, rcond=None)[0], design.columns)
    assert_allclose(ours[result.params.index], result.params, rtol=1e-7)
    best = optimize.minimize(objective, ours + 0.01, options={"maxiter": 30})
    assert objective(ours.to_numpy()) <= best.fun * (1 + 1e-6)


def check_consistency(values):
    params, bse, residuals = values["params"], values["bse"], values["resid"]
    assert (bse > 0).all() and values["verification"].agrees
    assert_allclose(np.diag(values["cov_params"]), bse**2)
    assert_allclose(values["table"].estimate, params)
    assert_allclose(values["fittedvalues"] + residuals, DATA.y)
    assert_allclose(values["predict"], values["fittedvalues"])
    if values["pvalues"] is not None:
        assert_allclose(values["test"].pvalue, values["pvalues"]["x"], rtol=1e-6)
        assert_allclose(values["conf_int"].mean(axis=1), params)
        assert_allclose(values["contrasts"].se["a - b"], bse["g[T.b]"])
        assert_allclose(values["effect"].p, values["pvalues"]["x"], rtol=1e-6)
        assert_allclose(values["estimate"].se, 2 * bse["x"], rtol=1e-6)
    assert_allclose(values["effect"].estimate, params["x"], rtol=1e-6)
    if values["anova"] is not None:
        assert_allclose(values["anova"].F["x"], values["tvalues"]["x"] ** 2)
    if values["means"] is not None:
        assert_allclose(values["means"].estimate.diff().iloc[1], params["g[T.b]"])
    if values["to_statsmodels"] is not None:
        assert_allclose(values["to_statsmodels"].bse[params.index], bse, rtol=1e-6)
    if values["save"] is not None:
        assert str(load(values["save"]).summary()) == str(values["summary"])


@pytest.fixture(autouse=True)
def few_clusters_may_warn():
    warnings.filterwarnings("ignore", "Two-way clustering", FormulaRegWarning)
    warnings.filterwarnings("ignore", "loo_mse leaves out single rows", FormulaRegWarning)


@pytest.mark.parametrize("part", range(7))
def test_every_combination_through_every_member(part, tmp_path):
    answered = set()
    for options in COMBINATIONS[part::7]:  # seven parts cut across every axis
        result = attempt(options)
        assert (result is not None) == has_meaning(options), options
        if result is not None:
            check_optimum(result, options)
            values = {name: member(result, name, tmp_path) for name in MEMBERS}
            check_consistency(values)
            answered |= {name for name, value in values.items() if value is not None}
    # A member that always refused would skip its check.
    assert answered >= {"pvalues", "anova", "means", "to_statsmodels", "save"}


@pytest.mark.parametrize("solver", SOLVERS[1:])
def test_every_solver_with_every_estimator(solver):
    fits = 0
    for options in (each for each in COMBINATIONS if each.get("se", "") is None):
        result = attempt(options | {"solver": solver})
        is_custom = "loss" in options or "penalty" in options
        is_unfit = options.get("loss") == "absolute" or (is_custom and solver == "closed_form")
        assert (result is not None) == (has_meaning(options) and not is_unfit), options
        if result is not None:
            fits += 1
            expected = attempt(options)
            assert_allclose((result.params - expected.params) / expected.bse, 0, atol=0.05)
            assert_allclose(result.bse, expected.bse, rtol=1e-2)
    assert fits == (14 if solver == "closed_form" else 22)
