"""FormulaRegressor against scikit-learn's own estimators."""

import importlib
import pickle
import sys

import numpy as np
import pandas as pd
import pytest
from kinds_of_fit import MIXED_MODELS, varied

pytest.importorskip("sklearn")

from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import (
    GammaRegressor,
    LinearRegression,
    LogisticRegression,
    PoissonRegressor,
    Ridge,
)
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from formulareg import FormulaRegError, Frequency, fit
from formulareg.sklearn import FormulaRegressor


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-9)


def hinge(values, corner):
    return np.maximum(values - corner, 0)


@pytest.mark.parametrize("formula", ["y ~ x + z", "~ x + z", "x + z", ".", "y ~ .", "`a b` ~ ."])
def test_every_way_to_give_the_response(formula, df):
    expected = cross_val_score(LinearRegression(), df[["x", "z"]], df.y)
    model, both = FormulaRegressor(formula), df[["x", "z", "y"]]
    close(cross_val_score(model, df[["x", "z"]], df.y), expected)
    close(cross_val_score(model, both, df.y), expected)
    close(cross_val_score(model, both, df.y.to_numpy()), expected)
    close(cross_val_score(model, both, 2 * df.y), expected)
    if formula.startswith("y"):
        close(cross_val_score(model, both), expected)


def test_a_predictor_that_is_called_y(df):
    target = df.z.rename("y")
    model = FormulaRegressor("x + I(y / 2)").fit(df, target)
    close(model.predict(df), LinearRegression().fit(df[["x", "y"]], target).predict(df[["x", "y"]]))


def test_rows_are_matched_by_position(df):
    shuffled = df.y.set_axis(df.index[::-1])
    model = FormulaRegressor("x + I(~(z > 2))")
    close(clone(model).fit(df, shuffled).predict(df), model.fit(df, df[["y"]]).predict(df))


def test_transforms_are_learnt_in_each_fold(df):
    """Under ridge the scaling matters, so a mean or spread from held-out rows would show."""
    df = df.sort_values("x")
    ours = FormulaRegressor("y ~ standardize(x) + standardize(z)", ridge=30.0)
    honest = cross_val_predict(make_pipeline(StandardScaler(), Ridge(30)), df[["x", "z"]], df.y)
    leaky = cross_val_predict(Ridge(30), StandardScaler().fit_transform(df[["x", "z"]]), df.y)
    close(cross_val_predict(ours, df, df.y), honest)
    assert not np.allclose(honest, leaky, rtol=1e-3)


@pytest.mark.parametrize("scoring", [None, "neg_mean_squared_error"])
def test_only_the_users_own_predictions_warn_of_extrapolation(df, scoring, recwarn):
    df = df.sort_values("x")
    search = GridSearchCV(FormulaRegressor("poly(x, 2)"), {"ridge": [0.0, 1.0]}, scoring=scoring)
    search.fit(df, df.y)
    assert not recwarn
    with pytest.warns(match="far outside"):
        search.predict(df.assign(x=df.x + 100))
    with pytest.warns(match="cannot determine"):
        cross_val_predict(FormulaRegressor("x + once"), df.eval("once = 1 * (index == 7)"), df.y)


def test_grid_search_over_formula_and_ridge(df):
    strengths, formulas = [0.0, 5.0, 500.0], ["x", "x + z + firm"]
    search = GridSearchCV(FormulaRegressor(), {"formula": formulas, "ridge": strengths})
    search.fit(df, df.y)
    expected = [
        cross_val_score(Ridge(strength), df[formula.split(" + ")], df.y).mean()
        for formula in formulas
        for strength in strengths
    ]
    close(search.cv_results_["mean_test_score"], expected)
    assert search.best_estimator_.result_.formula.endswith("~ x + z + firm")


def test_arrays_weights_and_pipelines(df):
    X, y, w = df[["x", "z"]].to_numpy(), df.y.to_numpy(), df.w.to_numpy()
    reference = LinearRegression().fit(X, y, w)
    ours = make_pipeline(StandardScaler(), FormulaRegressor("x0 + x1"))
    ours.fit(X, y, formularegressor__sample_weight=w)
    close(ours.predict(X), reference.predict(X))
    close(ours.score(X, y, sample_weight=w), reference.score(X, y, w))
    close(FormulaRegressor().fit(X.tolist(), y, w).result_.params[1:], reference.coef_)
    with pytest.raises(
        FormulaRegError, match="has 1 features, but FormulaRegressor is expecting 2"
    ):
        FormulaRegressor("x0").fit(X, y).predict(X[:, 1:])


def test_polars(df):
    frame = pytest.importorskip("polars").from_pandas(df)
    model = FormulaRegressor("y ~ x + g")
    close(cross_val_score(model, frame, frame["y"]), cross_val_score(model, df))


def test_a_transformed_response_goes_through_the_target_wrapper(df):
    df["y"] += 20
    with pytest.raises(FormulaRegError, match="another scale.*TransformedTargetRegressor"):
        FormulaRegressor("log(y) ~ x").fit(df, df.y)

    def scores(model, X):
        wrapped = TransformedTargetRegressor(model, func=np.log, inverse_func=np.exp)
        return cross_val_score(wrapped, X, df.y)

    close(scores(FormulaRegressor("y ~ ."), df[["x", "y"]]), scores(LinearRegression(), df[["x"]]))


def test_the_callers_names_survive_cloning_and_pickling(df):
    from scipy import special

    corner, y = 5.0, pd.Series(987654.321, df.index)
    model = FormulaRegressor("y ~ hinge(x, corner) + special.expit(z)")
    by_hand = np.column_stack([hinge(df.x, corner), special.expit(df.z)])
    expected = cross_val_score(LinearRegression(), by_hand, df.y)
    close(cross_val_score(pickle.loads(pickle.dumps(model)), df), expected)
    content = pickle.dumps(model.fit(df))
    close(pickle.loads(content).predict(df), model.predict(df))
    assert y.to_numpy()[:1].tobytes() not in content
    later = FormulaRegressor(scope={"bend": hinge, "f": special.expit})
    close(cross_val_score(later.set_params(formula="y ~ bend(x, 5) + f(z)"), df), expected)


def test_bad_input(df):
    for action, message in [
        (lambda: FormulaRegressor("x").fit(df), "has no response"),
        (lambda: FormulaRegressor("x").fit(df, df.y[1:]), "one value for each row"),
        (lambda: FormulaRegressor().fit(df.x, df.y), "reshape"),
        (lambda: FormulaRegressor("x", weights="w").fit(df, df.y, df.w), "Keep one"),
        (lambda: FormulaRegressor("x").fit(df, df.y).score(df), "Pass y"),
        (lambda: FormulaRegressor("y ~ x").fit(df).score(df.shift()), "missing in 1 row"),
    ]:
        with pytest.raises(FormulaRegError, match=message):
            action()
    with pytest.raises(NotFittedError):
        FormulaRegressor().predict(df)


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn", None)
    monkeypatch.delitem(sys.modules, "formulareg.sklearn")
    with pytest.raises(FormulaRegError, match=r"pip install formulareg\[sklearn\]"):
        importlib.import_module("formulareg.sklearn")


@pytest.mark.parametrize(
    ("response", "family", "theirs", "method"),
    [
        ("visits", "poisson", PoissonRegressor(alpha=0, tol=1e-12), "predict"),
        ("amount", "gamma", GammaRegressor(alpha=0, tol=1e-12), "predict"),
        ("seen", "binomial", LogisticRegression(C=1e15, tol=1e-12), "predict_proba"),
    ],
)
def test_a_family_predicts_the_mean(response, family, theirs, method):
    data = varied()
    X, y, weights = data[["x", "z"]], data[response], data.w
    found = FormulaRegressor(family=family).fit(X, y, weights).predict(X)
    expected = getattr(theirs.fit(X, y, weights), method)(X).reshape(len(X), -1)[:, -1]
    np.testing.assert_allclose(found, expected, rtol=1e-5)


@pytest.mark.parametrize("options", [{"family": "lognormal"}, {"variance": "~ z", "reml": False}])
def test_with_a_family_sample_weights_count_as_copies(options):
    data = varied()
    model = clone(FormulaRegressor("amount ~ x", **options)).fit(data, sample_weight=data.copies)
    expected = fit("amount ~ x", data, weights=Frequency("copies"), **options).predict(data)
    np.testing.assert_allclose(model.predict(data[["x", "z"]]), expected, rtol=1e-6)


@pytest.mark.parametrize("name", ["random slopes", "AR(1)", "groups and variance"])
def test_a_mixed_model(name):
    data, own = varied(), MIXED_MODELS[name]
    model = clone(FormulaRegressor(own.formula("x"), **own.options))
    expected = own.fit("x", data, weights="w")
    model.fit(data, sample_weight=data.w)
    np.testing.assert_allclose(model.result_.bse, expected.bse)
    np.testing.assert_allclose(model.predict(data.drop(columns="w")), expected.predict(data))


def test_a_dot_leaves_out_the_groups_and_new_groups_are_average():
    data = varied()
    X, seen = data[["x", "patient"]], data.ward > 1
    model = FormulaRegressor(". + (1 | patient)").fit(X[seen], data.score[seen])
    intercept, slope = model.result_.params
    np.testing.assert_allclose(model.predict(X[~seen]), intercept + slope * X.x[~seen])


def test_a_search_over_families():
    data, grid = varied(), {"family": ["binomial", "probit"]}
    search = GridSearchCV(FormulaRegressor("x + g"), grid, scoring="neg_mean_squared_error")
    assert -0.3 < search.fit(data, data.yes).best_score_ < 0
    assert search.best_params_["family"] in search.best_estimator_.result_._fit.method.label


@pytest.mark.parametrize(
    "response", ["Surv(time, seen)", "censored(y, left=5)", "cbind(hits, misses)"]
)
def test_a_response_that_no_scorer_can_use_is_refused(response):
    with pytest.raises(FormulaRegError, match="not one known number a row.*formulareg.fit"):
        FormulaRegressor(f"{response} ~ x").fit(varied())


@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_own_checks():
    """One of them fits more columns than rows, which has no single answer without ridge."""
    from sklearn.utils import estimator_checks

    def failures(**options):
        found = estimator_checks.check_estimator(FormulaRegressor(**options), on_fail=None)
        failed = {o["check_name"]: str(o["exception"]) for o in found if o["status"] == "failed"}
        # scikit-learn 1.6 runs this one even if the tags say that sparse data is refused.
        refusal = failed.pop("check_sample_weight_equivalence_on_sparse_data", None)
        assert len(found) > 50 and (refusal is None or "X is sparse" in refusal)
        return failed

    ((name, message),) = failures().items()
    assert name == "check_sample_weight_equivalence_on_dense_data"
    assert "31 columns but only" in message
    assert not failures(ridge=1.0)


def test_feature_names_and_a_quantile(df):
    model = FormulaRegressor(quantile=0.8).fit(df[["x", "z"]], df.y)
    assert model.feature_names_in_.tolist() == ["x", "z"]
    close(model.predict(df), fit("y ~ x + z", df, quantile=0.8).fittedvalues)
    assert not hasattr(model.fit(df[["x", "z"]].to_numpy(), df.y), "feature_names_in_")


def test_it_takes_instruments():
    z, noise, own = np.random.default_rng(0).normal(size=(3, 200))
    data = pd.DataFrame({"z": z, "x": z + noise, "y": z + 2 * noise + own})
    found = FormulaRegressor("y ~ x", instruments="x ~ z").fit(data).result_
    assert found.params["x"] == pytest.approx(data.z.cov(data.y) / data.z.cov(data.x))
