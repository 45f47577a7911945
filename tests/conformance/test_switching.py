"""Where the manual says that a call gives R's numbers, it does.

The data are synthetic. r_figures.R has the R call of each case, and wrote r_figures.json.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from formulareg import NeweyWest, Repeated, Ridge, Sampling, compare, datasets, fit, fit_many, pool
from formulareg.errors import without_warnings

N = 120


def figures():
    return json.loads(Path(__file__).with_name("r_figures.json").read_text("utf-8"))


def rows():
    random = np.random.default_rng(0)
    df = pd.DataFrame(random.normal(size=(N, 3)), columns=["z", "u", "e"])
    df["t"], df["w"], df["id"] = np.arange(N), 1 + np.arange(N) % 3, random.integers(12, size=N)
    df["g"], df["h"] = random.choice(["a", "b", "c"], N), random.choice(["m", "n"], N)
    df["x"] = df.z + random.normal(size=N)
    df["y"] = 1 + df.x + 0.8 * (df.g == "b") + df.e * np.where(df.g == "c", 2, 1)
    df["yes"] = (df.x + random.logistic(size=N) > -0.7).astype(int)
    df["cost"] = random.gamma(3, np.exp(0.3 * df.x))
    return df.assign(count=random.poisson(df.cost))


def panel():
    """20 units over 10 years, with a few gaps."""
    random = np.random.default_rng(1)
    df = pd.DataFrame({"id": np.arange(20).repeat(10), "year": np.tile(np.arange(1995, 2005), 20)})
    df["region"], df["treated"], df["x"] = df.id % 3, df.id % 2, random.normal(size=200)
    df["y"] = df.x + df.id / 5 + df.treated * (df.year > 1999) + random.normal(size=200)
    return df.drop([3, 47, 48, 111])


ROWS, PANEL, VISITS = rows(), panel(), datasets.depression().dropna()
VISITS["arm"] = VISITS.arm.astype(str)
BY_YEAR = {"panel": ("id", "year")}


def of(formula="y ~ x + g", data=ROWS, **options):
    return fit(formula, data, **options)


def columns(table, names):
    """The columns end to end, as R flattens a matrix."""
    return table[names.split()].to_numpy().ravel("F")


def table(result, names="estimate se", *members):
    return [*columns(result.table(), names), *(getattr(result, name) for name in members)]


def crossed():
    return of("y ~ x + g * h")


def logit():
    return of("yes ~ x + g", family="binomial")


def weibull():
    return of("Surv(cost, yes) ~ x + g", se="classical")


def slopes(**options):
    return of("score ~ arm * week + (week | patient)", VISITS, **options)


def visits(**options):
    return of("score ~ arm * C(week)", VISITS, repeated=Repeated("patient", "week"), **options)


def pooled():
    return pool(of(data=ROWS.assign(x=ROWS.x.mask(ROWS.t % 5 == k, 0))) for k in range(5))


def survey(**options):
    """svyglm's errors lack the factor (n - 1) / (n - k) of HC1 and CR1."""
    result = of("y ~ x", weights=Sampling("w"), **options)
    return [*result.params, *result.bse * np.sqrt((N - 2) / (N - 1))]


def named_test(name):
    return of().specification_tests().statistic[name]


CALLS = {
    "lm": lambda: table(of(), "estimate se p lower upper", "llf", "aic", "bic"),
    "relevel": lambda: of('y ~ C(g, Treatment("b"))').params,
    "weights, some zero": lambda: table(
        of("y ~ x", ROWS.eval("w = w - 1"), weights="w"), "estimate se p", "df_resid"
    ),
    "a dependent column": lambda: of("y ~ x + z + I(x + z) + u").params,
    "the order of terms": lambda: of("y ~ x:g + x + g + z").anova(1).F,
    "poly": lambda: of("y ~ poly(x, 3)").params,
    "ns": lambda: of("y ~ ns(x, 3)").params,
    "scale": lambda: of("y ~ scale(x)").params.iloc[1] * np.sqrt(N / (N - 1)),
    "R-squared with an offset": lambda: of("y ~ x + offset(z)").rsquared,
    "predict": lambda: columns(of().predict_interval(ROWS[:3]), "estimate lower upper"),
    "influence": lambda: columns(of().influence()[:3], "leverage student_resid cooks_d dffits"),
    "anova of two fits": lambda: columns(compare(of("y ~ x"), of()).tests, "F p"),
    "Anova, type II": lambda: crossed().anova(2).F,
    "Anova, type III": lambda: crossed().anova(3).F,
    "linearHypothesis": lambda: [(test := of().test("g[T.b] = g[T.c]")).F, test.p],
    "deltaMethod": lambda: columns(of().estimate("`g[T.b]` / x"), "estimate se"),
    "emmeans": lambda: columns(crossed().means("g"), "estimate se"),
    "pairs": lambda: columns(of().contrasts("g"), "estimate se p"),
    "emmeans beside a 0/1 number": lambda: of("y ~ g + C(yes)").means("g").estimate,
    "vcovHC": lambda: table(of(se="HC3"), "se p"),
    "NeweyWest": lambda: table(of(se=NeweyWest(4)), "se p"),
    "bptest": lambda: named_test("Breusch-Pagan"),
    "bgtest": lambda: named_test("Breusch-Godfrey"),
    "resettest": lambda: named_test("RESET"),
    "svyglm": lambda: survey(se="HC1"),
    "svyglm with clusters": lambda: survey(cluster="id", se="CR1"),
    "lm_robust": lambda: table(of(cluster="id", se="CR2"), "se df"),
    "lm_robust with weights": lambda: table(of(cluster="id", se="CR2", weights="w"), "se df"),
    "feols with clusters": lambda: table(of(cluster="id", se="CR1"), "se p"),
    "feols with two-way clusters": lambda: of("y ~ x", PANEL, cluster=["id", "year"], se="CR1").bse,
    "feols repairs a covariance": lambda: (
        of("y ~ x + z + g * h", cluster=["id", "w"], se="CR1").bse
    ),
    "feols with fixed effects": lambda: table(of("y ~ x", PANEL, absorb="id")),
    "feols with crossed effects": lambda: table(
        of("y ~ x", PANEL, absorb=["id", "region:year"], cluster="id", se="CR1")
    ),
    "feols with instruments": lambda: table(of("y ~ x + u", instruments="x ~ z")),
    "feols with lags": lambda: table(of("y ~ lag(x) + lead(x) + diff(x)", PANEL, **BY_YEAR)),
    "feols event study": lambda: table(
        of(
            "y ~ treated:C(year, Treatment(1999))",
            PANEL,
            absorb=["id", "year"],
            cluster="id",
            se="CR1",
        )
    ),
    "feols's tests of instruments": lambda: (
        of("y ~ x", instruments="x ~ z + u").instrument_tests().statistic.iloc[[0, 2, 1]]
    ),
    "vcovPL": lambda: of("y ~ x", PANEL, se=NeweyWest(2), **BY_YEAR).bse,
    "lm.ridge": lambda: of("y ~ x + z + u", ridge=Ridge(2, standardize=True)).params,
    "glmnet": lambda: of("y ~ x + z + u", lasso=0.2 * N).params,
    "rq": lambda: of("y ~ x + z", loss="absolute").params,
    "rq at 0.9": lambda: table(of("y ~ x + z", quantile=0.9), "estimate", "llf"),
    "rq's kernel errors": lambda: of("y ~ x + z", loss="absolute").bse,
    "cv.glm": lambda: of().cross_validate(folds=N).mse,
    "logistic": lambda: table(logit(), "estimate se p", "aic"),
    "logistic profile": lambda: columns(logit().conf_int(method="profile"), "lower upper"),
    "Poisson": lambda: table(
        of("count ~ x + offset(log(w))", family="poisson", se="classical"), "estimate se p", "aic"
    ),
    "probit": lambda: of("yes ~ x", family="probit").params,
    "gamma": lambda: of("cost ~ x", family="gamma").params,
    "glm.nb": lambda: [
        *(result := of("count ~ x", family="negative_binomial")).params,
        *result.other_params.estimate,
        result.aic,
    ],
    "survreg": lambda: [
        *table(weibull(), "estimate se p"),
        weibull().other_params.estimate["sigma"],
        weibull().aic,
    ],
    "survreg's median": lambda: weibull().predict(ROWS[:3]),
    "survreg for a limit": lambda: table(of("censored(y, left=0) ~ x")),
    "survreg for intervals": lambda: table(of("interval(floor(y), floor(y) + 1) ~ x")),
    "avg_slopes": lambda: columns(logit().effect("x"), "estimate se"),
    "avg_comparisons": lambda: columns(logit().effect("g"), "estimate se"),
    "lmer": lambda: table(slopes(), "estimate se df", "llf"),
    "lmer's F": lambda: slopes().anova(3).F,
    "lmer with Kenward-Roger": lambda: slopes(se="KR").bse,
    "mmrm": lambda: table(visits(), "estimate se df", "llf"),
    "mmrm's F": lambda: visits().anova(3).F.iloc[-1],
    "mmrm with Kenward-Roger": lambda: table(visits(se="KR"), "se df"),
    "gls": lambda: table(of(variance="~ g")),
    "lmList": lambda: columns(
        fit_many("y ~ x", ROWS, by="g").table().xs("x", level="coefficient"), "estimate se"
    ),
    "t.test": lambda: columns(of("y ~ h", variance="~ h").table()[1:], "se df p"),
    "pool": lambda: table(pooled(), "estimate se df"),
    "D1": lambda: pooled().anova().F["g"],
}
# Where R stops its optimiser early, interpolates, or differentiates numerically.
TOLERANCES = {
    "logistic profile": 1e-3,
    "lmer": 1e-4,
    "mmrm": 1e-4,
    "mmrm's F": 1e-4,
    "mmrm with Kenward-Roger": 1e-4,
    "lmer with Kenward-Roger": 1e-3,  # pbkrtest takes the expected information
}


@pytest.mark.parametrize("name", CALLS)
def test_the_call_gives_rs_numbers(name):
    expected = np.array(figures()[name], dtype=float)
    with without_warnings():
        found = np.atleast_1d(CALLS[name]())
    assert found.shape == expected.shape
    assert_allclose(found, expected, rtol=TOLERANCES.get(name, 1e-5))


def test_joint_tests_of_unbalanced_mixed_fits_have_fewer_df_than_lmertests_and_mmrms():
    fits = of("score ~ arm * C(week) + (week | patient)", VISITS), visits()
    found = [result.anova(3).df_denom.iloc[-1] for result in fits]
    assert np.less(found, figures()["joint df"]).all()


def test_every_figure_has_a_call():
    assert set(figures()) == {"versions", "joint df", *CALLS}


if __name__ == "__main__":
    for name, frame in {"rows": ROWS, "panel": PANEL, "visits": VISITS}.items():
        frame.to_csv(Path(sys.argv[1]) / f"{name}.csv", index=False)
