"""checks() under each family, and remedies that are followed. The data is synthetic."""

import html
import re

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from formulareg import Family, FormulaRegWarning, Frequency, fit

FLAGGED = ["caution", "problem"]
FOUND = [*FLAGGED, "allowed for"]


def outcomes(rows=600, seed=0):
    """One outcome of each kind, from the same predictors and the same uniform draws."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(rows, 3)), columns=["x", "z", "e"])
    frame["arm"], frame["site"] = random.choice(["a", "b"], rows), np.arange(rows) // 5
    frame["end"], frame["luck"] = random.uniform(0.5, 2.5, rows), random.random(rows)
    return with_outcomes(frame.assign(eta=0.5 * frame.x + 0.3 * (frame.arm == "b")))


def with_outcomes(frame):
    eta, u = frame.eta, special.ndtr(frame.e)
    weibull = np.exp(eta) * (-np.log1p(-u)) ** 0.7
    return frame.assign(
        y=eta + frame.e,
        heavy=eta + special.stdtrit(3, u),
        yes=1 * (u > special.expit(-2 * eta)),
        wins=stats.binom.ppf(u, 8, special.expit(eta)),
        count=stats.poisson.ppf(u, np.exp(eta + 1)),
        spread=stats.nbinom.ppf(u, 2, 2 / (2 + np.exp(eta + 1))),
        cost=np.exp(eta) * special.gammaincinv(2, u),
        size=np.exp(eta + 0.7 * frame.e),
        weibull=weibull,
        time=np.minimum(weibull, frame.end),
        seen=weibull <= frame.end,
    )


MODELS = {
    "student": ("heavy", {"family": "student"}),
    "binomial": ("yes", {"family": "binomial"}),
    "grouped": ("cbind(wins, 8 - wins)", {}),
    "poisson": ("count", {"family": "poisson"}),
    "negative binomial": ("spread", {"family": "negative_binomial"}),
    "gamma": ("cost", {"family": "gamma"}),
    "lognormal": ("size", {"family": "lognormal"}),
    "times": ("Surv(time, seen)", {}),
    "limit": ("censored(y, left=0)", {}),
    "ranges": ("interval(np.floor(y), np.floor(y) + 1)", {}),
    "variance": ("y", {"variance": "~ arm"}),
}
every_model = pytest.mark.parametrize("model", MODELS)


def fitted(model, data, right="x + z + arm", **options):
    response, own = MODELS[model]
    return fit(f"{response} ~ {right}", data, **own | options)


def families_in(remedy):
    return re.findall(r'family="(\w+)"', remedy)


@every_model
def test_a_sound_model_is_seldom_flagged_and_verdicts_agree_with_p(model):
    tables = pd.concat(fitted(model, outcomes(200, seed)).checks() for seed in range(40))
    assert tables.verdict.isin(FOUND).groupby(level=0).mean().max() <= 0.075
    assert (tables.verdict == "ok").mean() > 0.5
    assert not (tables.p[tables.verdict == "ok"] < 0.05).any()
    assert not (tables.p[tables.verdict.isin([*FOUND, "slight"])] >= 0.01).any()
    assert not tables.remedy.str.contains(r"absolute|log\(|another package").any()


@every_model
def test_the_advised_spline_mends_a_curve(model):
    frame = with_outcomes(outcomes().eval("eta = eta + 0.3 * (z**2 - 1)"))
    row = fitted(model, frame).checks().loc["linearity"]
    assert row.verdict in FLAGGED and "bs(z, df=5)" in row.remedy
    assert fitted(model, frame, "x + bs(z, df=5) + arm").checks().verdict.linearity not in FLAGGED


@every_model
def test_linked_rows_are_found_and_clustering_allows_for_them(model):
    frame = outcomes()
    frame = with_outcomes(frame.assign(e=(frame.e + frame.e.to_numpy()[::-1][frame.site]) / 2**0.5))
    assert fitted(model, frame).checks().verdict.independence in FLAGGED
    assert fitted(model, frame, cluster="site").checks().verdict.independence == "allowed for"


@every_model
def test_chunks_counts_and_units_give_the_same_verdicts(model):
    frame = outcomes(300)
    whole = fitted(model, frame).checks().drop("independence")
    streamed = fitted(model, lambda: (frame[i : i + 70] for i in range(0, 300, 70))).checks()
    moved = fitted(model, frame.eval("x = 2e4 + 1e-2 * x")).checks()
    counted = fitted(model, frame.assign(n=1), weights=Frequency("n")).checks()
    assert streamed.verdict.independence == counted.verdict.independence == "not checked"
    for other in (streamed, moved, counted):
        assert other.verdict.drop("independence").tolist() == whole.verdict.tolist()
        np.testing.assert_allclose(other.p.drop("independence"), whole.p, rtol=1e-3)


def test_a_long_stream_is_sampled_but_all_its_events_are_counted():
    frame = outcomes(12_000).assign(yes=lambda d: 1 * (d.luck < 0.004))
    table = fitted("binomial", lambda: (frame[:7000], frame[7000:])).checks()
    assert "random sample" in table.finding.linearity
    assert table.statistic.events == frame.yes.sum() / 3


def test_overdispersion_is_allowed_for_by_default_and_the_advised_family_mends_it():
    frame = outcomes()
    table = fit("spread ~ x + arm", frame, family="poisson").checks()
    assert (table.verdict[["spread", "distribution"]] == "allowed for").all()
    row = fit("spread ~ x + arm", frame, family="poisson", se="classical").checks().loc["spread"]
    assert row.verdict == "problem" and 'se="jackknife"' in row.remedy
    (family,) = families_in(row.remedy)
    table = fit("spread ~ x + arm", frame, family=family).checks()
    assert (table.verdict[["spread", "distribution"]] == "ok").all()


@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
def test_underdispersion_is_not_sent_to_the_negative_binomial(family):
    row = fit("wins ~ x + arm", outcomes(), family=family).checks().loc["spread"]
    assert "underdispersion" in row.finding and row.statistic < 0.6 and not row.remedy


def test_excess_zeros_are_counted():
    frame = outcomes().eval("count = count * (luck > 0.25)")
    result = fitted("poisson", frame)
    row, expected = result.checks().loc["distribution"], np.exp(-result.fittedvalues).sum()
    words = f"zero in {(frame['count'] == 0).sum()} rows, where the family expects {expected:.0f}"
    assert row.verdict in FOUND and words in row.finding
    outcome = re.search(r"I\(.*?\)", row.remedy)[0]
    assert fit(f"{outcome} ~ x", frame, family="binomial").checks().verdict.events == "ok"


@pytest.mark.parametrize("model", ["student", "lognormal", "times", "limit"])
def test_the_advised_variance_formula_mends_an_uneven_spread(model):
    frame = outcomes(1000)
    wide = np.where(frame.arm == "b", 2.0, 1.0)
    weibull = np.exp(frame.eta) * (frame.weibull / np.exp(frame.eta)) ** wide
    frame = frame.assign(
        y=frame.eta + wide * frame.e,
        heavy=frame.eta + wide * (frame.heavy - frame.eta),
        size=np.exp(frame.eta + wide * frame.e),
        time=np.minimum(weibull, frame.end),
        seen=weibull <= frame.end,
    )
    row = fitted(model, frame).checks().loc["spread"]
    assert row.verdict in FLAGGED
    table = fitted(model, frame, variance=re.search('variance="(.*?)"', row.remedy)[1]).checks()
    assert table.verdict.spread == "allowed for" and not table.verdict.isin(FLAGGED).any()
    assert table.statistic.spread == pytest.approx(2, abs=0.3)
    # Robust errors do not undo the bias that a wrong σ causes under censoring or on logs.
    robust = fitted(model, frame, se="HC3").checks().verdict.spread
    assert (robust == "allowed for") == (model == "student")


@pytest.mark.parametrize(
    ("response", "wrong", "right"),
    [
        ("Surv(np.minimum(size, end), size <= end)", "weibull", "lognormal"),
        ("Surv(time, seen)", "lognormal", "weibull"),
        ("Surv(time, seen)", "loglogistic", "weibull"),
        ("size", "gamma", "lognormal"),
        ("cost", "lognormal", "gamma"),
        ("censored(heavy, left=-0.5)", "gaussian", "student"),
    ],
)
def test_the_advised_families_include_the_true_one(response, wrong, right):
    frame, formula = outcomes(2500), f"{response} ~ x + arm"
    before = fit(formula, frame, family=wrong)
    row = before.checks().loc["distribution"]
    assert row.verdict in FOUND and right in families_in(row.remedy)
    after = fit(formula, frame, family=right)
    assert after.aic < before.aic and after.checks().verdict.distribution not in FOUND


@pytest.mark.parametrize("model", ["poisson", "gamma", "lognormal", "times", "limit"])
def test_a_wild_row_is_named(model):
    frame = outcomes(200)
    frame.loc[17, ["count", "cost", "size", "time", "y", "seen"]] = (
        40,
        200.0,
        500.0,
        90.0,
        9.0,
        True,
    )
    row = fitted(model, frame).checks().loc["outliers"]
    assert row.verdict in FLAGGED and row.finding.startswith("Row 17 ")
    assert "absolute" not in row.remedy


def test_few_events_and_separation_are_said():
    frame = outcomes(200)
    rare = fitted("binomial", frame.assign(yes=1 * (frame.luck.rank() > 12))).checks().loc["events"]
    assert (rare.verdict, rare.statistic) == ("problem", 4) and "12 non-events" in rare.finding
    assert (
        fitted("times", frame.assign(seen=frame.luck.rank() <= 21)).checks().statistic.events == 7
    )
    separated = frame.assign(yes=frame.yes * (frame.arm == "a"))
    with pytest.warns(FormulaRegWarning, match="no finite estimate"):
        table = fitted("binomial", separated).checks()
    assert table.verdict.events == "problem" and "arm[T.b]" in table.finding.events
    assert not table.verdict.drop("events").isin(FOUND).any()
    table = fitted("binomial", frame.assign(yes=1 * (frame.x > 0)), ridge=1.0).checks()
    assert "no finite fit" in table.finding.linearity


def test_what_has_no_meaning_or_cannot_be_made_is_not_checked():
    class Logistic(Family):
        name, parameters = "logistic", {"scale": "log"}

        def logpdf(self, y, eta, scale):
            return stats.logistic.logpdf(y, eta, scale)

    def unchecked(result):
        table = result.checks()
        return table.finding[table.verdict == "not checked"]

    frame = outcomes()
    for result in (fitted("binomial", frame), fit("cbind(yes, 1 - yes) ~ x + z", frame)):
        assert list(unchecked(result).index) == ["spread", "distribution", "censoring"]
    own = unchecked(fit("y ~ x + z", frame, family=Logistic()))
    assert list(own.index) == ["distribution", "outliers"] and own.str.contains("logcdf").all()
    assert fit("I(y * exp(z / 2)) ~ z", frame, family=Logistic()).checks().verdict.spread in FLAGGED
    assert "only their mean" in unchecked(fit("cost ~ x", frame, family="poisson")).distribution
    assert "weights" in unchecked(fitted("poisson", frame, weights="end")).distribution


@pytest.mark.parametrize(
    ("response", "options"),
    [
        ("I(y.clip(0))", {}),
        ("I(y.clip(-0.5, 1))", {}),
        ("I(size.clip(0.6))", {"family": "lognormal"}),
    ],
)
def test_the_advised_censoring_recovers_the_slope(response, options, tmp_path):
    frame = outcomes(2000)
    before = fit(f"{response} ~ x + arm", frame, **options)
    call = re.search(r"censored\(.*\d\)", before.checks().remedy.censoring.split(" as ")[0])[0]
    after = fit(f"{call} ~ x + arm", frame, **options)
    assert before.params.x < 0.42 and after.params.x == pytest.approx(0.5, abs=0.05)
    assert not after.checks().verdict.isin(FLAGGED).any()
    assert call in before.report(tmp_path / "r.html").read_text("utf-8").split('id="data"')[0]


def test_a_pile_that_the_model_takes_as_exact_is_found():
    frame = outcomes()
    row = fit("censored(y.clip(None, 1), left=0) ~ x", frame).checks().loc["censoring"]
    assert row.verdict in FLAGGED and "right=1" in row.remedy
    row = fit("Surv(weibull.clip(None, 1.5)) ~ x", frame).checks().loc["censoring"]
    assert row.verdict in FLAGGED and "event of 0" in row.remedy
    row = fit("I(count.clip(None, 4)) ~ x", frame, family="poisson").checks().loc["censoring"]
    assert row.verdict in FLAGGED and row.statistic == np.mean(frame["count"] >= 4)


@pytest.mark.parametrize(
    ("response", "family"), [("yes", "binomial"), ("count", "poisson"), ("heavy", "student")]
)
def test_least_squares_points_to_the_family_that_suits(response, family, tmp_path):
    frame, formula = outcomes(), f"{response} ~ x + arm"
    before = fit(formula, frame)
    assert families_in(before.checks().remedy.normality) == [family]
    after = fit(formula, frame, family=family)
    assert not after.checks().verdict.isin(FOUND).any()
    opening = before.report(tmp_path / "r.html").read_text("utf-8").split('id="data"')[0]
    assert (f'family="{family}"' in html.unescape(opening)) == (family != "student")


def test_least_squares_points_to_a_variance_formula_and_to_no_family_without_cause():
    frame = outcomes().eval("y = y * exp(z / 2)")
    assert 'variance="~ z"' in fit("y ~ z", frame).checks().remedy["constant variance"]
    assert fit("y ~ z", frame, variance="~ z").checks().verdict.spread == "allowed for"
    assert "variance=" not in " ".join(fit("y ~ z", frame, absorb="arm").checks().remedy)
    for response in ("I(e.round())", "I((50 + 9 * e).round())", "I((2 + e).round().clip(1, 5))"):
        assert "poisson" not in " ".join(fit(f"{response} ~ x", frame).checks().remedy)
    assert "I(I(yes + 1) == 2)" in fit("I(yes + 1) ~ x", frame).checks().remedy.normality
