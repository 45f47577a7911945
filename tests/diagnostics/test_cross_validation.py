"""cross_validate() against fits made by hand on each fold, and against scikit-learn."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from kinds_of_fit import CUTOFF, EVERY_MODEL, KINDS, KNOTS, POWER, fitted, varied  # noqa: F401
from numpy.testing import assert_allclose
from scipy import stats

from formulareg import (
    FormulaRegError,
    FormulaRegWarning,
    Frequency,
    NeweyWest,
    NotAvailableError,
    fit,
    fit_many,
    load,
)
from formulareg.cli import main

pytestmark = pytest.mark.filterwarnings("ignore:.*(far outside|add nothing to those)")
DDOF = 0
FURTHER = ["splines", "polynomials", "summaries", "constants", "missing", "cv", "folds", "clusters"]


def by_hand(formula, data, folds, predict=lambda own, rows: own.predict(rows), **options):
    data = data.loc[folds.index]
    each = [
        predict(fit(formula, data[folds != fold], **options), data[folds == fold])
        for fold in folds.unique()
    ]
    return pd.concat(each).loc[folds.index]


@pytest.mark.parametrize("kind", [*EVERY_MODEL, *FURTHER])
def test_predictions_are_those_of_fits_to_the_other_folds(kind):
    (formula, options), found = KINDS[kind], fitted(kind).cross_validate(3)
    assert_allclose(found.predictions, by_hand(formula, varied(), found.folds, **options), 1e-6)
    assert np.isfinite(found.errors).all() and found.by_fold.rows.sum() == len(found.folds)


@pytest.mark.parametrize("seed", range(5))
def test_a_folds_outcomes_have_no_say_in_its_predictions(seed):
    data, formula = varied(seed=seed), "y ~ scale(x) + bs(z, df=4) + g + I(w > w.median())"
    before = fit(formula, data, ridge="cv").cross_validate(4, seed=seed)
    held = before.folds == 2
    data.loc[held, "y"] = 100 * data.z
    after = fit(formula, data, ridge="cv").cross_validate(4, seed=seed)
    assert_allclose(after.predictions[held], before.predictions[held])
    assert not np.allclose(after.predictions[~held], before.predictions[~held])


def test_the_lasso_is_tuned_within_each_fold():
    data, formula = varied(), "y ~ x + z + w + g"
    found = fit(formula, data, lasso="cv").cross_validate(3)
    assert_allclose(found.predictions, by_hand(formula, data, found.folds, lasso="cv"), 1e-6)


def test_one_of_many_fits():
    data, terms = varied(), "scale(x) + bs(z, df=4)"
    of_group = fit_many(f"y ~ {terms}", data, by="h", ridge=5.0)["v"]
    of_outcome = fit_many(f"~ {terms}", data, outcomes=["y", "score"], ridge=5.0)["score"]
    for result, response in [(of_group, "y"), (of_outcome, "score")]:
        found = result.cross_validate(3)
        expected = by_hand(f"{response} ~ {terms}", data, found.folds, ridge=5.0)
        assert_allclose(found.predictions, expected)


def test_an_outcome_that_learns_is_the_same_in_every_fold():
    data = varied().assign(high=lambda d: d.y > d.y.median())
    each = [fit(f"{y} ~ scale(x)", data, ridge=5.0) for y in ("I(y > y.median())", "high")]
    assert_allclose(*(own.cross_validate(3).predictions for own in each))


def test_against_scikit_learn_and_the_leverage_formula():
    pytest.importorskip("sklearn")
    from sklearn import linear_model, metrics, model_selection, pipeline, preprocessing

    data = varied().set_axis([f"r{i}" for i in range(120)])
    found = fit("y ~ standardize(x) + standardize(z)", data, ridge=30.0).cross_validate(5)
    theirs = pipeline.make_pipeline(preprocessing.StandardScaler(), linear_model.Ridge(30))
    split = model_selection.PredefinedSplit(found.folds)
    expected = model_selection.cross_val_predict(theirs, data[["x", "z"]], data.y, cv=split)
    assert found.predictions.index.equals(data.index)
    assert_allclose(found.predictions, expected)
    assert_allclose(found.rmse**2, metrics.mean_squared_error(data.y, expected))
    assert_allclose(found.mae, metrics.mean_absolute_error(data.y, expected))
    found = fit("y ~ x", data, quantile=0.8, weights="w").cross_validate(3)
    loss = metrics.mean_pinball_loss(data.y, found.predictions, alpha=0.8, sample_weight=data.w)
    assert_allclose(found.errors.pinball, loss)
    found = fit("cbind(hits, misses) ~ x", data).cross_validate(3)
    trials = np.repeat([1, 0], 120), np.tile(found.predictions, 2)
    counts = {"sample_weight": np.append(data.hits, data.misses)}
    assert_allclose(found.errors.brier, metrics.brier_score_loss(*trials, **counts))
    assert_allclose(found.errors.log_loss, metrics.log_loss(*trials, **counts))
    plain = fit("y ~ x + g", data[:40], weights="w")
    assert_allclose(plain.cross_validate(40).mse, plain.loo_mse)


@pytest.mark.parametrize(
    ("random", "options"),
    [("", {}), ("", {"weights": "w"}), ("", {"quantile": 0.7}), ("+ (1 | ward)", {})],
)
def test_errors_are_on_the_outcomes_scale_after_a_log(random, options):
    data, formula = varied(), f"log(amount) ~ x {random}"
    found = fit(formula, data, **options).cross_validate(3)
    expected = by_hand(
        formula, data, found.folds, lambda own, rows: own.predict(rows, scale="outcome"), **options
    )
    assert_allclose(found.predictions, expected)
    weights = data.w if "weights" in options else None
    assert_allclose(found.mse, np.average((data.amount - expected) ** 2, weights=weights))


def test_censored_rows_are_scored_by_their_likelihood():
    def logs(own, rows):
        law = stats.lognorm(own.sigma2_mle**0.5, scale=own.predict(rows))
        return pd.Series(
            np.where(rows.seen, law.logpdf(rows.time), law.logsf(rows.time)), rows.index
        )

    data, formula = varied(), "Surv(time, seen) ~ x"
    found = fit(formula, data, family="lognormal").cross_validate(3)
    expected = by_hand(formula, data, found.folds, logs, family="lognormal").mean()
    assert found.errors.to_dict() == pytest.approx({"log_likelihood": expected})
    with pytest.raises(NotAvailableError, match="censored"):
        _ = found.mse


@pytest.mark.parametrize("log", ["log", "log10"])
@pytest.mark.parametrize(
    ("response", "options"),
    [("Surv({}, seen)", {}), ("{}", {"variance": "~ x", "se": "HC1"})],
)
def test_the_likelihood_after_a_logarithm_is_that_of_the_outcome(log, response, options):
    """A bell curve for log(time) is the lognormal model of time, so they score the same."""
    logged, plain = (
        fit(f"{response.format(y)} ~ x", varied(), family=family, **options).cross_validate(3)
        for y, family in [(f"{log}(time)", "gaussian"), ("time", "lognormal")]
    )
    assert logged.errors["log_likelihood"] == pytest.approx(plain.errors["log_likelihood"])


@pytest.mark.parametrize(
    ("random", "options", "groups", "whole"),
    [
        ("", {"cluster": "firm"}, None, "firm"),
        ("", {"cluster": ["patient", "ward"]}, None, "ward"),
        ("+ (1 | patient) + (1 | ward)", {}, None, "ward"),
        ("", {}, "patient", "patient"),
        ("", {"cluster": "firm"}, "h", "h"),
    ],
)
def test_groups_stay_whole(random, options, groups, whole):
    data = varied()
    result = fit(f"score ~ gappy {random}", data, **options)
    found = result.cross_validate(groups=groups)
    assert (found.folds.groupby(data[whole]).nunique() == 1).all()
    assert found.folds.max() == min(10, data[whole].nunique()) and whole in found.notes[0]
    assert result.cross_validate(3, groups=False).folds.groupby(data[whole]).nunique().max() > 1


def test_seeds_and_series():
    data = varied()
    first, again, other = (fit("y ~ x", data).cross_validate(seed=s).folds for s in (1, 1, 2))
    assert first.equals(again) and not first.equals(other) and set(first.value_counts()) == {12}
    folds = fit("y ~ x", data, se=NeweyWest(2, "z")).cross_validate(4).folds
    assert folds[data.z.sort_values().index].is_monotonic_increasing


def test_a_rare_level_gets_the_average_of_the_others():
    data = varied()
    data.loc[7, "g"] = "rare"
    found = fit("y ~ x * g - x:g + z", data).cross_validate(4)
    training = data[found.folds != found.folds[7]]
    everyone = training.assign(x=data.x[7], z=data.z[7])
    assert_allclose(found.predictions[7], fit("y ~ x + g + z", training).predict(everyone).mean())
    assert "1 row had a level of g" in found.notes[1]


def test_a_fold_that_leaves_a_factor_with_one_level():
    data = varied().assign(odd=lambda d: np.where(d.index == 7, "yes", "no"))
    found = fit("y ~ x + odd", data).cross_validate(4)
    held = found.folds == found.folds[7]
    assert_allclose(found.predictions[held], fit("y ~ x", data[~held]).predict(data[held]))
    assert "1 row had a level of odd" in found.notes[1]


def test_a_fold_that_leaves_an_exogenous_factor_with_one_level():
    data, options = varied().assign(odd=lambda d: d.ward == 0), {"instruments": "x ~ total"}
    found = fit("y ~ x + odd", data, **options).cross_validate(3, "ward")
    held = found.folds == found.folds[0]
    expected = fit("y ~ x", data[~held], **options).predict(data[held])
    assert_allclose(found.predictions[held], expected)


def test_new_absorbed_levels_get_the_average_effect_as_dummies_do():
    data = varied()
    found = fit("y ~ x", data, absorb="ward", cluster="ward").cross_validate(3)
    dummies = fit("y ~ x + C(ward)", data, cluster="ward").cross_validate(3)
    assert_allclose(found.predictions, dummies.predictions)
    held = found.folds == 1
    slope = fit("y ~ x", data[~held], absorb="ward").params.x
    expected = data.y[~held].mean() + slope * (data.x[held] - data.x[~held].mean())
    assert_allclose(found.predictions[held], expected)


def test_terms_that_look_at_other_rows():
    data = varied()
    found = fit("y ~ y.shift() + scale(x)", data, ridge=9.0).cross_validate(3)
    lagged = data.assign(before=data.y.shift())
    assert_allclose(
        found.predictions, by_hand("y ~ before + scale(x)", lagged, found.folds, ridge=9.0)
    )
    assert "computed once" in found.notes[1]
    with pytest.raises(NotAvailableError, match="would leak"):
        fit("y ~ y.groupby(firm).transform('mean')", data).cross_validate()


@pytest.mark.parametrize("groups", [None, False])
def test_a_panels_lags_come_from_all_the_rows(groups):
    data = varied()
    result = fit("y ~ lag(y) + scale(lag(x))", data, panel=("patient", "visit"), ridge=9.0)
    found = result.cross_validate(3, groups)
    earlier = data[["patient", "y", "x"]].assign(visit=data.visit + 1)
    lagged = data.merge(earlier, "left", ["patient", "visit"], suffixes=["", "0"])
    assert_allclose(
        found.predictions, by_hand("y ~ y0 + scale(x0)", lagged, found.folds, ridge=9.0)
    )
    assert (found.folds.groupby(data.patient).nunique().max() == 1) == (groups is None)


@pytest.mark.parametrize(
    ("term", "part"), [("lag(standardize(x, ddof=DDOF))", False), ("lag(lag(center(x), 0))", True)]
)
def test_a_transform_inside_a_lag_is_learnt_in_each_fold(term, part):
    data, options = varied(), {"panel": ("patient", "visit")}
    options |= {"variance": f"~ 0 + {term}", "reml": False} if part else {"ridge": 50.0}
    formula = "y ~ z" if part else f"y ~ 0 + {term}"
    found = fit(formula, data, **options).cross_validate(3)
    for fold in (1, 2, 3):
        held, known = found.folds.index[found.folds == fold], found.folds.index[found.folds != fold]
        x = (data.x - data.x[known].mean()) / (1 if part else data.x[known].std(ddof=0))
        lagged = data.assign(before=x.groupby(data.patient).shift())
        plain = {"variance": "~ 0 + before", "reml": False} if part else {"ridge": 50.0}
        own = fit(formula.replace(term, "before"), lagged.loc[known], **plain)
        assert_allclose(found.predictions[held], own.predict(lagged.loc[held]), 1e-6)


def test_a_lag_that_reads_rows_of_another_group():
    data, options = varied().eval("late = visit > 1"), {"by": "late", "panel": ("patient", "visit")}
    found = fit_many("y ~ scale(lag(x))", data, **options)[True].cross_validate(3)
    assert found.predictions.notna().all()
    with pytest.raises(FormulaRegError, match="on the outside"):
        fit_many("y ~ lag(scale(x))", data, **options)[True].cross_validate(3)


def test_a_lag_does_not_hide_a_term_that_looks_at_other_rows():
    data, options = varied(), {"panel": ("patient", "visit")}
    with pytest.raises(NotAvailableError, match="would leak"):
        fit("y ~ lag(y.groupby(patient).transform('mean'))", data, **options).cross_validate()
    for before in ("lag(y)", "y.groupby(patient).shift()"):
        averaged = f"y ~ {before}.groupby(patient).transform('mean')"
        with pytest.raises(NotAvailableError, match="would leak"):
            fit(averaged, data, **options).cross_validate()
    so_far = fit("y ~ lag(y).groupby(patient).cumsum()", data, **options).cross_validate(3)
    assert so_far.predictions.notna().all()
    found = fit("y ~ lag(x.rank()) + lag(center(z)).rank()", data, **options).cross_validate(3)
    assert " ".join(found.notes).count("computed once") == 2 and found.predictions.notna().all()


@pytest.mark.parametrize(
    ("cluster", "whole", "options"),
    [
        ("patient", "patient", {}),
        ("firm", "firm", {"weights": "w", "ridge": 7.0}),
        (["patient", "ward"], "ward", {"weights": Frequency("copies")}),
    ],
)
def test_loo_mse_leaves_out_whole_clusters(cluster, whole, options):
    data = varied()
    result = fit("score ~ x + g", data, cluster=cluster, **options)
    assert_allclose(result.loo_mse, result.cross_validate(120, whole).mse)
    chunks = fit("score ~ x + g", lambda: (data[:50], data[50:]), cluster=cluster, **options)
    assert_allclose(chunks.loo_mse, result.loo_mse)


@pytest.mark.parametrize(("terms", "options"), [("x", {"absorb": "ward"}), ("x + C(ward)", {})])
def test_loo_mse_leaves_out_rows_if_a_cluster_cannot_be_predicted(terms, options):
    result = fit(f"score ~ {terms}", varied(), cluster="ward", **options)
    with pytest.warns(FormulaRegWarning, match="single rows"):
        assert_allclose(result.loo_mse, fit(f"score ~ {terms}", varied(), **options).loo_mse)


def test_rows_and_folds_that_cannot_be_predicted_are_left_out_aloud():
    data = varied().assign(once=lambda d: 1.0 * (d.index == 7))
    with pytest.warns(FormulaRegWarning, match="leave out 1 row"):
        found = fit("y ~ x + once", data).cross_validate(4)
    assert found.predictions.isna().tolist() == (data.index == 7).tolist()
    assert_allclose(found.mse, ((found.predictions - data.y) ** 2).mean())
    data.loc[7, "g"] = "rare"
    with pytest.warns(FormulaRegWarning, match="1 fold failed.*rare"):
        found = fit("y ~ C(g, Treatment('rare'))", data).cross_validate(4)
    assert found.predictions.isna().equals(found.folds == found.folds[7])
    assert "90 of 120 rows" in repr(found)
    with pytest.raises(FormulaRegError, match="could predict no row.*only 2 rows"):
        fit("y ~ x + z", data[:4]).cross_validate(2)


def test_frequency_weights_are_copies_when_groups_are_whole():
    data, formula = varied(), "visits ~ scale(x)"
    options = {"family": "poisson", "ridge": 20.0}
    counted = fit(formula, data, weights=Frequency("copies"), **options)
    copies = fit(formula, data.loc[data.index.repeat(data.copies)], **options)
    assert_allclose(*(own.cross_validate(3, "firm").errors for own in (counted, copies)), 1e-6)
    with pytest.raises(NotAvailableError, match="Frequency"):
        counted.cross_validate()


def test_refusals(tmp_path):
    result = fit("y ~ x", varied().assign(same=1))
    for options, message in [
        ({"folds": 1}, "2 or more"),
        ({"seed": -1}, "0 or more"),
        ({"groups": "frim"}, "Did you mean 'firm'"),
        ({"groups": "gappy"}, "is missing in rows"),
        ({"groups": "same"}, "one group"),
        ({"groups": np.arange(120)}, "name of a column"),
    ]:
        with pytest.raises(FormulaRegError, match=message):
            result.cross_validate(**options)
    for without_rows in (load(result.save(tmp_path / "m.json")), fitted("stream")):
        with pytest.raises(NotAvailableError, match="needs (all )?the rows"):
            without_rows.cross_validate()
    assert pickle.loads(pickle.dumps(result)).cross_validate().mse == result.cross_validate().mse
    with pytest.raises(NotAvailableError, match="pickled"):
        pickle.loads(pickle.dumps(fitted("constants"))).cross_validate()


def test_the_command_line(tmp_path, capsys):
    (data := varied()).to_csv(path := tmp_path / "d.csv", index=False)
    words = ["fit", "y ~ x", str(path), "--cross-validate", "3", "--groups", "firm", "--seed", "2"]
    expected = fit("y ~ x", data).cross_validate(3, "firm", 2)
    assert not main([*words, "--json"])
    found = json.loads(capsys.readouterr().out)["cross_validation"]
    assert found["errors"] == pytest.approx(expected.errors.to_dict())
    assert not main(words) and repr(expected) in capsys.readouterr().out
