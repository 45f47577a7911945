"""How mixed models are written, what they refuse, and how they speak of the boundary."""

import numpy as np
import pandas as pd
import pytest

from formulareg import (
    ConvergenceError,
    FormulaRegError,
    Frequency,
    Newton,
    Repeated,
    Sampling,
    datasets,
    fit,
)

DATA = datasets.depression(40).assign(w=1.0, row=range(160), one=1)
VISITS = Repeated("patient", "week")


@pytest.mark.parametrize(
    "first, second",
    [
        ("week + (1 | site/patient)", "week + (1 | site) + (1 | patient)"),
        ("week + (week || patient)", "(1|patient) + week + (0 + week | patient)"),
        ("(1 + week | C(patient)) + week", "week + (week | site:`patient`)"),
        ("(1 | patient)", "1 + (1 | patient)"),
        ("(1 | patient) - 1 + week", "0 + week + (1 | patient)"),
        ("I((week > 2) | (week < 0)) + (1 | patient)", "I(week > 2) + (1 | patient)"),
        (". - arm - w - row - one - site + (1 | patient)", "baseline + week + (1 | patient)"),
    ],
)
def test_spellings_of_one_model_agree(first, second):
    first, second = fit(f"score ~ {first}", DATA), fit(f"score ~ {second}", DATA)
    assert (first.llf, first.aic) == pytest.approx((second.llf, second.aic))


def test_nested_groups_are_named_as_written():
    effects = fit("score ~ week + (1 | site/patient)", DATA).random_effects
    assert list(effects) == ["site", "site:patient"]
    assert effects["site:patient"].index.names == ["site", "patient"]


@pytest.mark.parametrize(
    "formula, options, message",
    [
        ("week * (1 | patient)", {}, "a term of its own"),
        ("week + 1 | patient", {}, "brackets of its own"),
        ("(1 | patient + site)", {}, "must be columns"),
        ("(1 | patent)", {}, "Did you mean 'patient'"),
        ("(wek | patient)", {}, r"in \(wek \| patient\)"),
        ("(1 | row)", {}, "no group of row has more than 1 row"),
        ("(C(week) | patient)", {}, "4 random effects cannot be told"),
        ("(1 | one)", {}, "one group"),
        ("(1 | patient) + (week | patient)", {}, "Intercept twice"),
        ("(week + I(2 * week) | site)", {}, "adds nothing"),
        ("site + (1 | site)", {}, "already give each group of site its own Intercept"),
        ("(1 | patient) + (1 | site:patient)", {}, "cannot tell apart"),
        ("(1 | patient)", {"repeated": VISITS}, "cannot tell apart"),
        ("C(patient)", {"repeated": Repeated("patient", "week", "exchangeable")}, "cannot tell"),
        ("(1 | week)", {"repeated": VISITS}, "must lie within one group"),
        ("week", {"repeated": VISITS, "variance": "~ C(week)"}, "cannot tell apart"),
        ("week", {"repeated": Repeated("site", "week")}, "have the same pair"),
        ("week", {"repeated": Repeated("row", "week")}, "no row has two rows"),
        ("week", {"repeated": Repeated("patient", "row")}, "limit .* is 30 visits"),
        ("week", {"repeated": ("patient", "week")}, r"takes Repeated\("),
        ("week", {"repeated": VISITS, "weights": Frequency("w")}, "Frequency"),
        ("week", {"variance": "~ 0 + week"}, "no constant"),
        ("week", {"variance": "~ (1 | site)"}, "own formula"),
        ("week", {"reml": True}, "needs random effects"),
        ("week", {"se": "KR"}, "needs random effects"),
        ("(1 | patient)", {"family": "gamma"}, 'cluster="patient"'),
        ("(1 | patient)", {"weights": Sampling("w")}, 'cluster="patient"'),
        ("(1 | patient)", {"se": "KR", "reml": False}, "defined for REML"),
        ("(1 | patient)", {"cluster": "site"}, "cluster= does not combine"),
        ("(1 | patient)", {"absorb": "site"}, "absorb= does not combine"),
        ("(1 | patient)", {"ridge": 1}, "ridge= does not combine"),
        ("(1 | patient)", {"solver": "lbfgs"}, "Newton"),
        ("(week | patient)", {"solver": Newton(max_iter=1)}, "Raise max_iter"),
    ],
)
def test_refusals_name_their_cause(formula, options, message):
    with pytest.raises(FormulaRegError, match=message):
        fit(f"score ~ {formula}", DATA, **options)


def test_a_censored_outcome_is_pointed_to_clusters():
    with pytest.raises(FormulaRegError, match='cluster="patient"'):
        fit("censored(score, left=10) ~ week + (1 | patient)", DATA)


def test_visits_that_are_never_seen_together_need_a_structure():
    apart = DATA[DATA.week != np.where(DATA.patient % 2, 2, 12)]
    with pytest.raises(FormulaRegError, match="both 2 and 12"):
        fit("score ~ week", apart, repeated=VISITS)
    assert fit("score ~ week", apart, repeated=Repeated("patient", "week", "ar1")).nobs


@pytest.mark.parametrize("spell", ["{}".format, "week {}".format, "V{}".format])
@pytest.mark.parametrize("dtype", [object, "category"])
def test_visits_in_text_go_by_their_numbers(spell, dtype):
    data = DATA.assign(visit=DATA.week.map(spell).astype(dtype))
    text, numbers = (
        fit("score ~ week", data, repeated=Repeated("patient", t, "ar1")) for t in ("visit", "week")
    )
    assert text.llf == pytest.approx(numbers.llf)
    assert text.residual_covariance.index.tolist() == list(map(spell, [2, 4, 8, 12]))


def test_visits_in_words_need_an_order_for_ar1():
    names = {2: "start", 4: "early", 8: "late", 12: "end"}
    data, ar1 = DATA.assign(visit=DATA.week.map(names)), Repeated("patient", "visit", "ar1")
    for unordered in (data, data.astype({"visit": "category"})):
        with pytest.raises(FormulaRegError, match="ordered category"):
            fit("score ~ week", unordered, repeated=ar1)
    ordered = fit(
        "score ~ week", data.assign(visit=pd.Categorical(data.visit, names.values())), repeated=ar1
    )
    assert ordered.llf == pytest.approx(
        fit("score ~ week", data.assign(visit=data.week), repeated=ar1).llf
    )


@pytest.mark.parametrize(
    "formula, options",
    [
        ("I(baseline + 0 * score) ~ week + (1 | patient)", {}),
        ("I(score * (week > 2)) ~ C(week)", {"repeated": VISITS}),
        ("I(score * (week > 2)) ~ C(week)", {"variance": "~ C(week)"}),
    ],
)
def test_a_variance_that_goes_to_zero_is_an_error(formula, options):
    with pytest.raises(ConvergenceError, match="no finite maximum"):
        fit(formula, DATA, **options)


def test_the_boundary_is_exact_and_said_in_words():
    data = DATA.dropna().assign(y=lambda d: d.score - d.groupby("site").score.transform("mean"))
    result = fit("y ~ 1 + (1 | site)", data)
    assert result.random_covariance["site"].iloc[0, 0] == 0
    assert result.bse.iloc[0] == pytest.approx(fit("y ~ 1", data).bse.iloc[0])
    assert "estimated as zero" in " ".join(str(result.summary()).split())
    assert result.other_params.upper["sd(Intercept | site)"] > 0

    errors = np.tile([1, -1, -1, 1], 40) * np.sin(DATA.patient)  # no part of any line
    data = DATA.assign(t=np.tile(range(4), 40)).eval("y = (patient % 5) * (1 + t)")
    result = fit("I(y + e) ~ t + (t | patient)", data.assign(e=errors))
    assert result.other_params.estimate["cor(Intercept, t | patient)"] == 1
    assert "correlation is +1" in " ".join(str(result.summary()).split())


def test_too_many_crossed_levels_are_refused_before_any_large_work():
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.integers(9_000, size=(60_000, 3)), columns=["y", "a", "b"])
    with pytest.raises(FormulaRegError, match="the limit is 8,000"):
        fit("y ~ (1 | a) + (1 | b)", data)
    assert (
        len(fit("y ~ (1 | a) + (1 | a:b)", data.assign(b=data.b % 3)).random_effects["a"]) > 8_000
    )
