"""Where no finite estimate exists, none is passed off as one."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from kinds_of_fit import varied
from numpy.testing import assert_allclose
from oracles import quiet_fit
from scipy import optimize, stats

from formulareg import ConvergenceError, FormulaRegError, FormulaRegWarning, compare, fit
from formulareg.families.counts import Poisson

DATA = varied()
OTHERS = DATA.g != "c"
EMPTIED = DATA.assign(
    yes=DATA.yes * OTHERS,
    hits=DATA.hits * OTHERS,
    misses=DATA.misses + 1,
    visits=DATA.visits * OTHERS,
    seen=DATA.seen & OTHERS,
    wild=DATA.wild.where(OTHERS, -5),
)
EMPTY_LEVELS = [
    ("yes", "binomial"),
    ("yes", "probit"),
    ("cbind(hits, misses)", None),
    ("visits", "poisson"),
    ("visits", "negative_binomial"),
    *(("Surv(time, seen)", family) for family in ["weibull", "lognormal", "loglogistic", "gamma"]),
    ("censored(wild, left=-1)", "gaussian"),
    ("censored(wild, left=-1)", "student"),
]


@pytest.mark.parametrize(("response", "family"), EMPTY_LEVELS)
@pytest.mark.parametrize("se", ["classical", "HC0"])
def test_a_level_with_no_events_is_named_and_the_rest_is_estimated(response, family, se):
    with pytest.warns(FormulaRegWarning, match=r"no finite estimate for g\[T.c\]"):
        result = fit(f"{response} ~ g + x", EMPTIED, family=family, se=se)
    expected = fit(f"{response} ~ g + x", EMPTIED[OTHERS], family=family, se=se)
    assert result.table().loc["g[T.c]"].isna().all() and "no finite" in str(result.summary())
    # Student's tail falls so slowly that the climb ends at a thousandth of a standard error.
    tolerance = 1e-3 if family == "student" else 1e-5
    assert_allclose((result.params.dropna() - expected.params) / expected.bse, 0, atol=tolerance)
    assert_allclose(result.bse.dropna(), expected.bse, rtol=tolerance)
    assert_allclose(result.llf, expected.llf, atol=1e-5)
    with pytest.warns(FormulaRegWarning, match="no finite estimate"):
        assert result.means("g").loc["c"].isna().all()
        assert result.contrasts("g").p.isna().tolist() == [False, True, True]


@pytest.mark.parametrize(("response", "family"), EMPTY_LEVELS)
def test_such_a_level_still_has_a_likelihood_ratio_and_one_limit(response, family):
    result, small = (
        quiet_fit(f"{response} ~ {terms}", EMPTIED, family=family, se="classical")
        for terms in ("g + x", "x")
    )
    ratio = 2 * (result.llf - small.llf)
    assert_allclose(result.anova(method="lr").loc["g", ["df", "lr"]], [2, ratio], rtol=1e-5)
    assert_allclose(compare(small, result).tests.lr, ratio)
    limits = result.conf_int(method="profile").loc["g[T.c]"]
    (limit,) = limits[np.isfinite(limits)]
    data = EMPTIED.assign(held=limit * ~OTHERS)
    held = fit(f"{response} ~ I(g == 'b') + x + offset(held)", data, family=family)
    assert_allclose(2 * (result.llf - held.llf), stats.chi2.isf(0.05, 1), rtol=1e-3)
    with pytest.raises(FormulaRegError, match='method="lr"'):
        result.test("g[T.c] = 0")
    with pytest.warns(FormulaRegWarning, match='no Wald test of g, .*method="lr"'):
        table = result.anova()
    assert table.df.tolist() == [2, 1] and table.p.isna().tolist() == [True, False]


def test_a_time_with_no_finite_estimate_is_not_predicted_as_a_number():
    result = quiet_fit("Surv(time, seen) ~ g + x", EMPTIED)
    with pytest.warns(FormulaRegWarning, match="no finite"):
        found = result.predict(DATA)
    assert np.isfinite(found).equals(OTHERS.rename(None))
    assert np.isfinite(result.fittedvalues).equals(OTHERS.rename(None))
    with pytest.warns(FormulaRegWarning, match="no finite"):
        assert result.means("x", at={"x": [5]}, average="observed").estimate.isna().all()


def test_an_empty_reference_level_leaves_the_other_means():
    result = quiet_fit("yes ~ C(g, Treatment('c')) + x", EMPTIED, family="binomial")
    expected = fit("yes ~ g + x", EMPTIED[OTHERS], family="binomial")
    assert result.params.isna().tolist() == [True, True, True, False]
    with pytest.warns(FormulaRegWarning, match="1 mean"):
        found = result.means("g", at={"x": 5})
    assert_allclose(found.dropna(), expected.means("g", at={"x": 5}), rtol=1e-5)
    assert_allclose(result.predict(EMPTIED[~OTHERS]), 0, atol=1e-7)


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("I(x > 5) ~ x + g", "binomial"),
        ("I(x > 5) ~ x", "probit"),
        ("I(0 * yes) ~ x", "binomial"),
        ("I(0 * yes) ~ x", "poisson"),
        ("I(0 * yes) ~ x", "negative_binomial"),
        *(("Surv(time, time < 0) ~ x", family) for family in ["weibull", "lognormal", "gaussian"]),
        ("censored(y, left=1000) ~ x", None),
    ],
)
def test_complete_separation_and_no_events_are_errors(formula, family):
    with pytest.raises(
        ConvergenceError, match="no finite maximum.*(separation|no counts|censored)"
    ):
        fit(formula, DATA, family=family)


def test_a_start_with_next_to_no_curvature_still_reaches_the_maximum(monkeypatch):
    expected = fit("visits ~ g + x", DATA, family="poisson")
    monkeypatch.setattr(Poisson, "lift", lambda *given: -60.0)
    assert_allclose(fit("visits ~ g + x", DATA, family="poisson").params, expected.params)


def test_ridge_gives_separated_data_a_maximum():
    result = fit("I(x > 5) ~ x", DATA, family="binomial", ridge=0.5)
    assert_allclose(DATA.x @ ((DATA.x > 5) - result.fittedvalues), 0.5 * result.params["x"], 1e-6)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("exp(x) ~ x", {"family": "lognormal"}),
        ("exp(x) ~ x", {"family": "weibull"}),
        ("total ~ x + z", {"family": "student"}),
        ("Surv(exp(x), seen) ~ x", {}),
        ("y ~ I(x == x.max())", {"variance": "~ I(x == x.max())", "reml": False}),
    ],
)
def test_sigma_going_to_zero_is_an_error(formula, options):
    with pytest.raises(ConvergenceError, match="σ goes to zero"):
        fit(formula, DATA, **options)


@pytest.mark.parametrize(
    ("response", "family", "limit"),
    [("z", "student", "gaussian"), ("copies", "negative_binomial", "poisson")],
)
def test_a_shape_going_to_infinity_gives_the_simpler_family(response, family, limit):
    result, expected = (
        fit(f"{response} ~ g + x", DATA, family=f, se="HC0") for f in (family, limit)
    )
    assert_allclose(result.params, expected.params, rtol=1e-5)
    assert_allclose(result.bse, expected.bse, rtol=1e-5)
    assert_allclose(result.llf, expected.llf, atol=1e-5)
    assert result.other_params.estimate.iloc[-1] == np.inf
    assert f"{limit.title()} fit" in " ".join(str(result.summary()).split())
    assert compare(expected, result).tests.lr_p.iloc[0] == 1
    lower, upper = result.conf_int(method="profile", other_params=True).iloc[-1]
    assert 1 < lower < upper == np.inf


@pytest.mark.parametrize(
    ("response", "family"), [("wild", "student"), ("visits", "negative_binomial")]
)
def test_a_profile_that_levels_off_has_no_upper_limit(response, family):
    result = fit(f"{response} ~ h + x", varied(30, seed=12), family=family)
    lower, upper = result.conf_int(method="profile", other_params=True).iloc[-1]
    assert lower < result.other_params.estimate.iloc[-1] < upper == np.inf


def test_a_profile_that_cannot_be_followed_is_nan():
    result = fit("wild ~ h + x", varied(15, seed=10), family="student")
    limits = result.conf_int(method="profile", other_params=True)
    assert limits.isna().any(axis=None) and limits.notna().any(axis=None)


@pytest.mark.parametrize("seed", [1, 3])
def test_a_slow_tail_in_an_empty_level_leaves_the_other_limits(seed):
    data = varied(seed=seed)
    data["wild"] = data.wild.where(data.g != "c", -5)
    result, expected = (
        quiet_fit(
            "censored(wild, left=-1) ~ g + x", own, family="student", se="classical"
        ).conf_int(method="profile")
        for own in (data, data[data.g != "c"])
    )
    assert_allclose(result.drop("g[T.c]"), expected, rtol=1e-3)
    assert np.isfinite(result.loc["g[T.c]", "upper"])


@settings(max_examples=60)
@example(13, 367, "binomial")
@example(15, 369, "probit")
@given(st.integers(6, 25), st.integers(0, 10_000), st.sampled_from(["binomial", "probit"]))
def test_separation_is_found_whenever_a_linear_program_finds_it(rows, seed, family):
    random = np.random.default_rng(seed)
    data = pd.DataFrame({"a": random.normal(size=rows), "b": np.arange(rows) % 3 // 2})
    data["y"] = 1 * (2 * data.a + 2 * data.b + random.logistic(size=rows) > 0)
    signed = np.column_stack([np.ones(rows), data.a, data.b]) * (2 * data[["y"]].to_numpy() - 1)
    best = optimize.linprog(-signed.sum(axis=0), -signed, np.zeros(rows), bounds=(-1, 1))
    try:
        is_finite = quiet_fit("y ~ a + b", data, family=family).params.notna().all()
    except ConvergenceError:
        is_finite = False
    if best.fun < -1e-9:
        assert not is_finite
    elif not is_finite:
        # A maximum exists, so the likelihood must be flat there to within rounding.
        law = stats.logistic if family == "binomial" else stats.norm
        found = optimize.minimize(lambda w: -law.logcdf(signed @ w).sum(), np.zeros(3), tol=1e-12)
        curvatures = law.pdf(signed @ found.x)
        assert np.linalg.eigvalsh(signed.T * curvatures @ signed)[0] < 1e-6


def test_the_report_says_so_without_warning_again(tmp_path):
    result = quiet_fit("yes ~ g + x", EMPTIED, family="binomial")
    assert "no finite estimate" in result.report(tmp_path / "r.html").read_text("utf-8")
