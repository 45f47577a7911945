"""pool(), against mice's answers and Rubin's rules written out."""

import pickle

import numpy as np
import pandas as pd
import pytest
from conftest import REFERENCE, reference_cases
from kinds_of_fit import EVERY_MODEL, varied
from numpy.testing import assert_allclose
from scipy import stats

from formulareg import FormulaRegError, FormulaRegWarning, NotAvailableError, fit, load, pool, table

CASES = reference_cases("models/cases.json", lambda all: [c for c in all if c["kind"] == "pool"])
DATA = varied()
COPIES = [
    DATA.assign(
        x=DATA.x + np.random.default_rng(seed).normal(0, 2, 120) * (DATA.index % 4 == 0)
    ).eval("total = x + z")
    for seed in range(5)
]


def rubin(tables):
    estimates, errors = (np.array([own[name] for own in tables]) for name in ("estimate", "se"))
    between = (1 + 1 / len(tables)) * estimates.var(axis=0, ddof=1)
    total = np.mean(errors**2, axis=0) + between
    return np.column_stack([estimates.mean(axis=0), np.sqrt(total)]), between / total


@pytest.mark.parametrize("case", CASES)
def test_reference_pool(case):
    data = pd.read_csv(REFERENCE / "models" / case["data"])
    found = pool(fit(case["formula"], own) for _, own in data.groupby("imputation")).table()
    for column, member in [("estimate", "params"), ("se", "bse"), ("df", "df")]:
        assert_allclose(found[column], list(case["expect"][member].values()), rtol=1e-8)


@pytest.mark.parametrize("name", [name for name in EVERY_MODEL if name != "ridge alone"])
def test_every_model_pools_by_rubins_rules(name):
    fits = [EVERY_MODEL[name].fit("g + x", own) for own in COPIES]
    pooled = pool(fits)
    expected, share = rubin([own.table() for own in fits])
    assert_allclose(pooled.table().iloc[:, :2], expected, rtol=1e-7)
    complete = np.mean([own.table().df for own in fits], axis=0).clip(max=1e12)
    observed = (complete + 1) / (complete + 3) * complete * (1 - share)
    assert_allclose(pooled.table().df, 1 / (share**2 / 4 + 1 / observed), rtol=1e-5)
    for ask in [
        lambda own: own.effect("g"),
        lambda own: own.effect("x", by="h"),
        lambda own: own.contrasts("g"),
        lambda own: own.estimate("g[T.b] / x"),
    ]:
        assert_allclose(ask(pooled).iloc[:, :2], rubin([*map(ask, fits)])[0], rtol=1e-6)
    assert_allclose(pooled.test("x = 0").pvalue, pooled.pvalues["x"], rtol=1e-6)
    assert_allclose(pooled.means("g").estimate, rubin([f.means("g") for f in fits])[0][:, 0], 0.01)
    assert_allclose(
        pooled.predict(DATA), np.mean([own.predict(DATA) for own in fits], axis=0), 0.03, 0.03
    )
    assert "Barnard" in str(pooled.summary()) and "Imputations" in str(table(pooled))
    assert list(pooled.other_params.index) == list(fits[0].other_params.index)


def test_a_joint_test_is_d1():
    fits = [fit("y ~ x * g", own) for own in COPIES]
    names = ["x:g[T.b]", "x:g[T.c]"]
    values = np.array([own.params[names] for own in fits])
    within = np.mean([own.cov_params().loc[names, names] for own in fits], axis=0)
    rise = 1.2 * np.trace(np.cov(values.T) @ np.linalg.inv(within)) / 2
    statistic = values.mean(axis=0) @ np.linalg.solve(within, values.mean(axis=0)) / 2 / (1 + rise)
    row = pool(fits).anova().loc["x:g"]
    assert_allclose(row.F, statistic)
    assert 4 < row.df_denom < min(114, 4 + 4 * (1 + 0.75 / rise) ** 2)
    assert_allclose(row.p, stats.f.sf(statistic, 2, row.df_denom))


@pytest.mark.parametrize("term", ["center(x)", "ns(x, df=3)", "I(x - x.mean())"])
def test_transforms_mean_the_same_in_every_imputation(term):
    fits = [fit(f"y ~ {term} * h", own) for own in COPIES]
    pooled = pool(fits)
    if "ns" in term:
        knots = COPIES[0].x.quantile([1 / 3, 2 / 3]).tolist()
        low, high = COPIES[0].x.agg(["min", "max"])
        term = f"ns(x, knots={knots}, lower_bound={low}, upper_bound={high})"
    else:
        term = f"I(x - {COPIES[0].x.mean()})"
    expected = rubin([fit(f"y ~ {term} * h", own).table() for own in COPIES])[0]
    assert_allclose(pooled.table().iloc[:, :2], expected, rtol=1e-7)


@pytest.mark.parametrize("term", ["x + np.maximum(x - knots[1], 0)", "I(x / knots[0])"])
def test_knots_of_ones_own_are_the_first_imputations_too(term):
    def fitted(own, knots):
        return fit(f"y ~ {term}", own)

    each = [own.x.quantile([0.2, 0.8]).to_numpy() for own in COPIES]
    expected = rubin([fitted(own, each[0]).table() for own in COPIES])[0]
    assert_allclose(pool(map(fitted, COPIES, each)).table().iloc[:, :2], expected, rtol=1e-7)


@pytest.mark.parametrize(
    ("formula", "variance"),
    [("y ~ lag({}) * h", None), ("y ~ diff(lag({}))", None), ("y ~ x", "~ lag({})")],
)
def test_a_transform_inside_a_lag_is_the_first_imputations_too(formula, variance):
    def each(term):
        options = {"panel": ("unit", "wave"), "variance": variance and variance.format(term)}
        placed = (own.assign(unit=own.index // 6, wave=own.index % 6) for own in COPIES)
        return [fit(formula.format(term), own, **options) for own in placed]

    first = COPIES[0].x
    pooled, fixed = pool(each("scale(x)")), each(f"I((x - {first.mean()}) / {first.std(ddof=0)})")
    assert_allclose(pooled.table().iloc[:, :2], rubin([own.table() for own in fixed])[0], rtol=1e-6)
    expected = rubin([own.other_params for own in fixed])[0]
    assert_allclose(pooled.other_params.iloc[:, :2], expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ h * x + g", {"cluster": "firm", "absorb": "year"}),
        ("yes ~ g + x", {"family": "binomial"}),
        ("Surv(time, seen) ~ h + x", {}),
        ("score ~ h * visit + x + (1 | patient)", {}),
    ],
)
def test_the_report_subgroups_and_copies(formula, options, tmp_path):
    fits = [fit(formula, own, **options) for own in COPIES]
    pooled = pool(fits)
    page = pooled.report(tmp_path / "r.html").read_text("utf-8")
    assert "pooled over 5 imputations" in page and "first imputed data set" in page
    expected = rubin([own.subgroups("x", "flag") for own in fits])[0]
    assert_allclose(pooled.subgroups("x", "flag")[["estimate", "se"]], expected, rtol=1e-6)
    assert_allclose(pickle.loads(pickle.dumps(pooled)).bse, pooled.bse)
    assert_allclose(
        pool(load(own.save(tmp_path / "m.json")) for own in fits).table(), pooled.table()
    )
    for member in ("llf", "resid", "aic"):
        with pytest.raises(NotAvailableError, match="pooled"):
            getattr(pooled, member)
    assert_allclose(load(pooled.save(tmp_path / "p")).table(), pooled.table())
    for member in (pooled.checks, pooled.sensitivity, pooled.to_statsmodels):
        with pytest.raises(NotAvailableError):
            member()


def test_what_one_imputation_cannot_estimate_is_not_pooled():
    copies = [COPIES[0].eval("yes = yes * (g != 'c')"), *COPIES[1:]]
    with pytest.warns(FormulaRegWarning, match="separation"):
        found = pool(fit("yes ~ g + x", own, family="binomial") for own in copies)
    assert found.params.isna().tolist() == [False, False, True, False]


def test_fits_that_do_not_belong_together():
    first = fit("y ~ x + g", DATA)
    for other, message in [
        (fit("y ~ x", DATA), "formula"),
        (fit("y ~ x + g", DATA, se="HC1"), "options"),
        (fit("y ~ x + g", DATA[1:]), "number of rows"),
        (fit("y ~ x + g", DATA.replace({"g": {"a": "b"}})), "g = a"),
        (fit("y ~ x + g", DATA, ridge=1.0), "ridge"),
        (DATA, "list of fits"),
    ]:
        with pytest.raises(FormulaRegError, match=message):
            pool([first, other])
    assert "data differ" in " ".join(str(pool([first, first]).summary()).split())


def test_a_negative_r_squared_under_instruments_is_averaged():
    z, u, *noises = np.random.default_rng(0).normal(size=(7, 300))
    data = pd.DataFrame({"z": z, "x": z + 2 * u})
    fits = [fit("y ~ x", data.assign(y=data.x - 3 * u + e), instruments="x ~ z") for e in noises]
    shares = [own.rsquared for own in fits]
    assert max(shares) < 0
    assert_allclose(pool(fits).rsquared, np.mean(shares))


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ C(g, Poly)", {}),
        ("y ~ x", {"absorb": "g"}),
        ("y ~ x", {"variance": "~ g"}),
        ("Surv(time, seen) ~ x", {"variance": "~ g"}),
    ],
)
def test_levels_must_match_wherever_they_are_used(formula, options):
    first, second = COPIES[:2]
    levels = sorted(set(second.g))
    for g, message in [
        (pd.Categorical(second.g, levels[::-1]), "in their order"),
        (second.g.astype(str).replace(levels[-1], levels[0]), f"= {levels[-1]}"),
    ]:
        fits = [fit(formula, own, **options) for own in (first, second.assign(g=g))]
        with pytest.raises(FormulaRegError, match=f"not have the same levels.*{message}"):
            pool(fits)


def test_a_pooled_mixed_fit_has_the_first_copys_inflation_factors():
    fits = [fit("score ~ x + z + (1 | patient)", own.assign(z=own.z + own.x)) for own in COPIES]
    pooled = pool(fits)
    within = fits[0].cov_params().to_numpy()[1:, 1:]
    assert_allclose(pooled.vif(), 1 / (1 - within[0, 1] ** 2 / within.diagonal().prod()), rtol=1e-6)


def test_standardised_estimates_use_every_imputations_spread():
    pooled = pool(fit("y ~ x", own) for own in COPIES)
    x, y = np.mean([own[["x", "y"]].std() for own in COPIES], axis=0)
    assert pooled.table().std_estimate["x"] == pytest.approx(pooled.params["x"] * x / y)
