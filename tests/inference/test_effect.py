"""effect(), estimate() and subgroups(), against predictions written out with patsy."""

import pickle

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.formula.api as smf
from conftest import REFERENCE, reference_cases
from hypothesis import given
from hypothesis import strategies as st
from kinds_of_fit import EVERY_MODEL, KINDS, fitted, varied
from numpy.testing import assert_allclose
from oracles import slopes
from scipy import special, stats

from formulareg import FormulaRegError, FormulaRegWarning, Frequency, NotAvailableError, fit, load

DATA = varied(300)
CASES = reference_cases("models/cases.json", lambda all: [c for c in all if c["kind"] == "effects"])
INVERSES = {
    None: lambda eta: eta,
    "binomial": special.expit,
    "probit": special.ndtr,
    "poisson": np.exp,
}
RESPONSES = {None: "amount", "binomial": "yes", "probit": "yes", "poisson": "visits"}
SCALES = {"difference": lambda mean: mean, "ratio": np.log, "odds_ratio": special.logit}


@pytest.mark.parametrize("case", CASES)
def test_reference_effects(case):
    data, expected = pd.read_csv(REFERENCE / "models" / case["data"]), case["expect"]["effect"]
    found = fit(case["formula"], data, **case["options"]).effect(expected["variable"])
    assert_allclose(found.iloc[0, :2], [expected["estimate"], expected["se"]], rtol=1e-5)


def written_out(result, family, scale, start, end, rows=DATA):
    """The comparison of two copies of the rows, and its error by the delta method."""
    info = patsy.dmatrix(result.formula.partition("~")[2], DATA).design_info
    designs = [
        patsy.dmatrix(info, rows.assign(**own), return_type="dataframe") for own in (start, end)
    ]

    def compared(values):
        means = [INVERSES[family](x[result.params.index] @ values).mean() for x in designs]
        return np.diff(SCALES[scale](np.array(means)))

    gradient = slopes(compared, result.params.to_numpy(), np.full(len(result.params), 1e-4)).ravel()
    return compared(result.params.to_numpy())[0], np.sqrt(gradient @ result.cov_params() @ gradient)


@pytest.mark.parametrize(
    ("family", "scale"),
    [(f, s) for f in INVERSES for s in SCALES if s != "odds_ratio" or RESPONSES[f] == "yes"],
)
def test_levels_and_slopes_through_interactions_transforms_and_links(family, scale):
    terms = "g * np.log(z) + bs(x, df=4, lower_bound=-9, upper_bound=19) + h:z"
    result = fit(f"{RESPONSES[family]} ~ {terms}", DATA, family=family, cluster="firm")

    def check(row, expected, step=1.0):
        is_ratio = scale != "difference"
        found = (np.log(row.estimate), row.se / row.estimate) if is_ratio else row[:2]
        assert_allclose(found, np.array(expected) / step, rtol=2e-4)
        assert (row.lower > is_ratio or row.upper < is_ratio) == (row.p < 0.05)

    check(
        result.effect("g", scale=scale).iloc[1],
        written_out(result, family, scale, {"g": "a"}, {"g": "c"}),
    )
    for name in "xz":
        ends = [{name: DATA[name] + step} for step in (-1e-3, 1e-3)]
        check(
            result.effect(name, scale=scale).loc[name],
            written_out(result, family, scale, *ends),
            2e-3,
        )
    rows = DATA[DATA.year == 2003]
    ends = [{"z": rows.z + step, "g": "b"} for step in (-1e-3, 1e-3)]
    found = result.effect("z", "year", {"g": ["a", "b"]}, scale).loc[2003, "b", "z"]
    check(found, written_out(result, family, scale, *ends, rows), 2e-3)
    found = result.effect("x", at={"x": [4, 7]}, scale=scale).iloc[0]
    check(found, written_out(result, family, scale, {"x": 4}, {"x": 7}))


@pytest.mark.parametrize("name", EVERY_MODEL)
def test_every_model_has_effects_that_its_predictions_bear_out(name):
    data = varied()
    result = EVERY_MODEL[name].fit("g * x", data)
    weights = EVERY_MODEL[name].options.get("weights")
    weights = data[getattr(weights, "column", weights)] if weights else None
    weights = data.hits + data.misses if "cbind" in result.formula else weights

    def mean(**changes):
        return np.average(result.predict(data.assign(**changes), population=True), weights=weights)

    assert_allclose(result.effect("g").estimate["b - a"], mean(g="b") - mean(g="a"), rtol=1e-6)
    slope = (mean(x=data.x + 1e-3) - mean(x=data.x - 1e-3)) / 2e-3
    assert_allclose(result.effect("x").estimate, slope, rtol=1e-4)
    if not result.ridge:
        row = result.estimate("x + `g[T.b]:x`").iloc[0]
        assert_allclose(row.p, result.test("x + g[T.b]:x = 0").pvalue, rtol=1e-5)


@pytest.mark.filterwarnings("ignore::formulareg.FormulaRegWarning")
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind not in EVERY_MODEL])
def test_every_kind_of_fit_answers_or_explains(kind):
    result = fitted(kind)
    for ask in [
        lambda: result.effect("x"),
        lambda: result.effect("g", scale="ratio"),
        lambda: result.effect("z", by="g"),
        lambda: result.subgroups("x", "flag"),
    ]:
        try:
            table = ask()
        except FormulaRegError as refusal:
            assert len(str(refusal)) > 30
        else:
            if "lower" in table:
                assert not ((table.lower > table.estimate) | (table.upper < table.estimate)).any()


@given(st.floats(-6, 6), st.floats(0, 9), st.integers(0, 99))
def test_a_slope_does_not_depend_on_units_or_origin(power, origin, seed):
    data, unit = varied(40, seed), 10.0**power
    moved = data.assign(z=(data.z + 10**origin) * unit)
    found = fit("y ~ poly(z, 2) * h", moved).effect("z").iloc[0]
    assert_allclose(found[:4] * unit, fit("y ~ poly(z, 2) * h", data).effect("z").iloc[0, :4], 1e-4)


def test_slopes_at_jumps_corners_and_edges():
    data = DATA.assign(age=DATA.firm * 5, tiny=DATA.z**14 / 1e3)
    result = fit("y ~ age + I(age > 25) + I((age >= 40) * 2.0)", data)
    assert_allclose(result.effect("age").iloc[0, :2], result.table().loc["age"][:2], rtol=1e-8)
    result = fit("y ~ log(tiny)", data)
    expected = result.params.iloc[1] * np.mean(1 / data.tiny)
    assert_allclose(result.effect("tiny").estimate, expected, rtol=1e-6)
    with pytest.raises(FormulaRegError, match="sqrt.age. has no slope in rows.*at="):
        fit("y ~ sqrt(age)", data).effect("age")
    with pytest.raises(FormulaRegError, match="only steps. Ask for 'I.age > 25.'"):
        fit("y ~ I(age > 25)", data).effect("age")


def test_ratios_after_a_logarithm_and_fiellers_limits():
    result = fit("log10(amount) ~ h + x", DATA)
    found, row = result.effect("h", scale="ratio").iloc[0], result.table().loc["h[T.v]"]
    assert_allclose(
        found[["estimate", "lower", "upper"]], 10 ** row[["estimate", "lower", "upper"]]
    )
    result = fit("amount ~ 0 + h", DATA[:30])
    for limit in result.effect("h", scale="ratio").iloc[0][["lower", "upper"]]:
        assert_allclose(result.test(f"h[v] = {limit} * h[u]").pvalue, 0.05, rtol=1e-5)
    with pytest.raises(NotAvailableError, match="a mean is -"):
        fit("I(y - 12) ~ g", DATA).effect("g", scale="ratio")
    with pytest.raises(NotAvailableError, match="yes-or-no"):
        result.effect("h", scale="odds_ratio")


def test_grouped_and_counted_rows_give_the_effect_of_their_trials():
    rows = DATA.melt(["x", "h"], ["hits", "misses"], "kind", "n").eval("hit = kind == 'hits'")
    options = {"family": "binomial", "se": "classical"}
    long = fit("hit ~ h * x", rows, weights=Frequency("n"), **options).effect("h")
    assert_allclose(fit("cbind(hits, misses) ~ h * x", DATA, **options).effect("h"), long, 1e-6)


def test_chances_at_a_time():
    result = fit("Surv(time, seen) ~ h + x", DATA)
    chances = [result.predict(DATA.assign(h=level), time=6).mean() for level in "uv"]
    row = result.effect("h", time=6).iloc[0]
    assert_allclose(row.estimate, chances[1] - chances[0])
    assert_allclose(row.p, result.pvalues["h[T.v]"], atol=0.01)
    assert row.lower < row.estimate < row.upper


@pytest.mark.parametrize("scale", SCALES)
def test_a_one_sided_test_agrees_with_its_limit(scale):
    result = fit("yes ~ g + x", DATA, family="binomial")
    both = result.effect("g", scale=scale, alpha=0.1).iloc[0]
    row = result.effect("g", scale=scale, margin=both.lower, alternative="greater").iloc[0]
    assert_allclose(row[["lower", "upper", "p"]], [both.lower, np.inf, 0.05], rtol=1e-6)
    row = result.effect("g", scale=scale, margin=both.upper, alternative="less").iloc[0]
    assert_allclose(row[["upper", "p"]], [both.upper, 0.05], rtol=1e-6)


def test_streams_and_saved_models(tmp_path):
    def pieces():
        return (DATA[start : start + 70] for start in range(0, 300, 70))

    whole, streamed = (fit("yes ~ g * log(z) + h", d, family="probit") for d in (DATA, pieces))
    for name in "gz":
        assert_allclose(streamed.effect(name, by="h"), whole.effect(name, by="h"), rtol=1e-5)
    with pytest.raises(NotAvailableError, match="saved model holds none"):
        load(whole.save(tmp_path / "m.json")).effect("g")
    result = fit("y ~ g * x + h", DATA, absorb="firm")
    saved = load(result.save(tmp_path / "m.json"))
    shares = DATA.g.value_counts(normalize=True)
    expected = result.estimate(f"x + {shares.b} * g[T.b]:x + {shares.c} * g[T.c]:x")
    assert_allclose(saved.effect("x"), expected, rtol=1e-8)


def test_what_cannot_be_estimated_is_named():
    data = DATA[(DATA.g != "c") | (DATA.h == "u")]
    with pytest.warns(FormulaRegWarning):
        result = fit("y ~ g * h + x + z + total", data)
    with pytest.warns(FormulaRegWarning, match="'c - a'"):
        assert result.effect("g").estimate.isna().tolist() == [False, True]
    with pytest.warns(FormulaRegWarning, match="'x' is NaN"):
        result.effect("x")
    with pytest.warns(FormulaRegWarning, match="is NaN"):
        assert len(result.effect("h", by="g")) == 3


def test_other_columns_are_read_again_only_if_the_data_is_unchanged():
    data = DATA.copy()
    result = fit("y ~ h * x", data)
    data["late"] = data.year > 2003
    assert len(result.effect("h", by="late")) == 2
    assert b"stamp" not in pickle.dumps(result)
    with pytest.raises(NotAvailableError, match="pickled"):
        pickle.loads(pickle.dumps(result)).effect("h", by="late")
    data["x"] = data.x.to_numpy()[::-1]
    with pytest.raises(FormulaRegError, match="changed since the fit"):
        result.effect("h", by="late")


def test_combinations_of_coefficients():
    result = fit("y ~ z + I(z**2) + g", DATA)
    (a, b), spread = result.params.iloc[1:3], result.cov_params().iloc[1:3, 1:3].to_numpy()
    gradient = np.array([-1 / (2 * b), a / (2 * b * b)])
    found = result.estimate({"peak": "-z / (2 * I(z**2))", "same": "-`z` / 2 / `I(z**2)`"})
    assert_allclose(found.iloc[:, :2], [[-a / (2 * b), np.sqrt(gradient @ spread @ gradient)]] * 2)
    row = result.estimate("g[T.b] - g[T.c]", margin=-0.5, alternative="greater").iloc[0]
    assert_allclose(row.p, stats.t.sf((row.estimate + 0.5) / row.se, result.df_resid))
    assert_allclose(row.lower, row.estimate - stats.t.isf(0.05, result.df_resid) * row.se)
    assert_allclose(result.estimate("np.exp(z)^2").estimate, np.exp(2 * a))
    for text, message in [
        ("z + g[T.d]", "no coefficient 'g.T.d.'. Did you mean"),
        ("z = 0", "margin="),
        ("log(-z**2)", "no finite value"),
        ("3", "names no coefficient"),
        ("z + len('a')", "no coefficient 'len'"),
    ]:
        with pytest.raises(FormulaRegError, match=message):
            result.estimate(text)


def test_dunnetts_adjustment_against_scipys():
    data = DATA[:60].assign(arm=DATA.firm % 4).eval("y = wild + arm")
    found = fit("y ~ C(arm)", data).contrasts("arm", adjust="dunnett")
    control, *others = (data.y[data.arm == arm] for arm in range(4))
    expected = stats.dunnett(*others, control=control, random_state=1)
    assert list(found.index) == ["1 - 0", "2 - 0", "3 - 0"]
    assert_allclose(found.p, expected.pvalue, atol=1e-3)
    assert_allclose(found.lower, expected.confidence_interval().low, atol=0.02)
    assert_allclose(fit("y ~ C(arm)", data).effect("arm", adjust="dunnett"), found, rtol=1e-6)


def test_subgroups_are_the_interaction_models():
    data, limit = DATA.assign(sex=DATA.g.mask(DATA.index < 9)), 2003  # noqa: F841
    found = fit("y ~ h + x", data).subgroups("h", ["sex", "year > limit"])
    model = smf.ols("y ~ h * sex + x", data).fit()
    expected = model.t_test("h[T.v] + h[T.v]:sex[T.b] = 0")
    row = found.loc["sex", "b", "v - u"]
    assert_allclose(row[["estimate", "se"]], [expected.effect[0], expected.sd[0, 0]])
    joint = model.f_test("h[T.v]:sex[T.b] = 0, h[T.v]:sex[T.c] = 0").pvalue
    assert_allclose(row[["n", "interaction_p"]], [(data.sex == "b").sum(), joint])
    assert found.n.iloc[3:].tolist() == [(data.year <= 2003).sum(), (data.year > 2003).sum()]
    texts = [text.get_text() for text in found.plot(labels={"sex": "$a_b"}).axes[0].texts]
    assert {"All", "$a_b", "yes", "300"} <= set(texts)
    for by, message in [("z", "2 to 30 values"), ("h", "other variables"), ("sx", "'sex'")]:
        with pytest.raises(FormulaRegError, match=message):
            fit("y ~ h + x", data).subgroups("h", by)


def test_the_mean_on_the_outcomes_scale(tmp_path):
    result = fit("log(amount) ~ g + x", DATA, absorb="firm")
    expected = np.exp(result.fittedvalues) * np.exp(result.resid).mean()
    assert_allclose(result.predict(DATA, scale="outcome"), expected)
    assert_allclose(load(result.save(tmp_path / "m.json")).predict(DATA, scale="outcome"), expected)
    found = fit("log2(amount) ~ x", DATA, variance="~ h", reml=False).predict(DATA, scale="outcome")
    assert_allclose(
        found, fit("amount ~ x", DATA, family="lognormal", variance="~ h").predict(DATA), 1e-6
    )
    result = fit("log(raised) ~ x + (1 | patient)", DATA.assign(raised=DATA.score + 30))
    total = result.sigma2 + result.random_covariance["patient"].iloc[0, 0]
    expected = np.exp(result.predict(DATA, population=True) + total / 2)
    assert_allclose(result.predict(DATA, population=True, scale="outcome"), expected)
    for formula, options in [("sqrt(amount) ~ x", {}), ("log(amount) ~ x", {"family": "student"})]:
        with pytest.raises(NotAvailableError, match="family="):
            fit(formula, DATA, **options).predict(DATA, scale="outcome")
    with pytest.raises(NotAvailableError, match="errors go with a predictor"):
        result = fit("log(amount) ~ x", DATA.assign(z=DATA.x**3), instruments="x ~ z")
        result.predict(DATA, scale="outcome")


@pytest.mark.parametrize("log", ["log", "log10"])
def test_a_time_is_on_the_outcomes_scale_too(log):
    result = fit(f"{log}(amount) ~ x", DATA, variance="~ h", reml=False)
    expected = fit("amount ~ x", DATA, family="lognormal", variance="~ h").predict(DATA, time=3)
    assert_allclose(result.predict(DATA, time=3, scale="outcome"), expected, rtol=1e-6)
    with pytest.raises(FormulaRegError, match="one number that the outcome can take"):
        result.predict(DATA, time=-3, scale="outcome")


def test_effect_plots_take_by():
    result = fit("y ~ x * z + g", DATA)
    for by, count in [("g", 3), ({"z": [2.5, 1.5]}, 2), ({"g": ["c", "a"]}, 2)]:
        assert len(result.plot("effects", variable="x", by=by).axes[0].get_legend().texts) == count
    with pytest.raises(FormulaRegError, match="another variable"):
        result.plot("effects", variable="x", by="x")


def test_a_group_whose_mean_is_infinite_keeps_its_row():
    """A log-logistic outcome has no finite mean once σ reaches 1."""
    random, is_wild = np.random.default_rng(0), np.arange(400) < 200
    frame = pd.DataFrame({"x": random.normal(size=400), "g": np.where(is_wild, "wild", "tame")})
    frame["y"] = np.exp(frame.x + random.logistic(size=400) * np.where(is_wild, 2, 0.3))
    result = fit("y ~ x + g", frame, family="loglogistic", variance="~ g")
    with pytest.warns(FormulaRegWarning, match="a mean that is infinite"):
        found = result.effect("x", by="g").estimate.droplevel("effect")
    expected = result.params["x"] * result.predict(frame[~is_wild]).mean()
    assert found.to_dict() == pytest.approx({"tame": expected, "wild": np.nan}, nan_ok=True)
