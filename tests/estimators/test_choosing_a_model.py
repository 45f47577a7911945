"""What a first prediction model runs into."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import formulareg as fr


def test_an_elastic_net_with_no_use_for_the_lasso_does_not_deny_its_ridge(df):
    result = fr.fit("I(x + z) ~ x + z", df, lasso="cv", ridge=20.0)
    assert "no gain from adding the lasso to ridge" in " ".join(str(result.summary()).split())


def test_a_comparison_with_a_lasso_says_how_to_choose(df):
    found = fr.compare(fr.fit("y ~ x + z", df), fr.fit("y ~ x + z", df, lasso="cv"))
    assert found.preferred is None and "cross-validate each" in " ".join(str(found).split())


def test_habits_from_scikit_learn_are_answered(df):
    with pytest.raises(TypeError, match="ridge= or lasso="):
        fr.fit("y ~ x", df, alpha=1.0)
    result = fr.fit("y ~ x", df)
    with pytest.raises(AttributeError, match="cross_validate"):
        result.score(df)
    with pytest.raises(fr.FormulaRegError, match=r"^folds=<DataFrame> cannot be used"):
        result.cross_validate(df)


def test_a_likelihood_shows_its_formula(df):
    assert repr(fr.GaussianMLE("y ~ x", df)) == f"<GaussianMLE 'y ~ x' on {len(df)} rows>"


def test_a_grid_sets_the_strength_of_a_penalty(df):
    selection = pytest.importorskip("sklearn.model_selection")
    from sklearn.linear_model import Ridge

    from formulareg.sklearn import FormulaRegressor

    x, y, strengths = df[["x", "z"]], df.y.rename("cost"), [1.0, 300.0]
    model = FormulaRegressor(ridge=fr.Ridge(5.0))
    ours = selection.GridSearchCV(model, {"ridge__strength": strengths}).fit(x, y)
    theirs = selection.GridSearchCV(Ridge(), {"alpha": strengths}).fit(x, y)
    assert_allclose(*(own.cv_results_["mean_test_score"] for own in (ours, theirs)))
    assert model.ridge == fr.Ridge(5.0)
    assert ours.best_estimator_.result_.formula == "cost ~ ."
    assert FormulaRegressor().fit(x, pd.Series(np.array(y))).result_.formula == "y ~ ."
    with pytest.raises(fr.FormulaRegError, match="no setting 'strength'"):
        FormulaRegressor().set_params(ridge__strength=1.0)
