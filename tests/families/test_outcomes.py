"""Outcomes as they come: every way to write one, and an error that shows the way for the rest."""

import numpy as np
import pandas as pd
import pytest
from kinds_of_fit import varied
from numpy.testing import assert_allclose
from oracles import assert_same_fit

from formulareg import FormulaRegError, Student, fit

LIMIT = 2.0
DATA = varied().assign(
    status=lambda d: d.seen + 1,
    word=lambda d: np.where(d.seen, "died", "alive"),
    nullable=lambda d: d.seen.astype("boolean"),
    floor=LIMIT,
    until=lambda d: d.time.where(d.seen),
    cap=lambda d: d.time.mask(d.seen),
    detected=lambda d: d.amount.where(d.amount > 2),
    gone=np.nan,
    span=lambda d: pd.to_timedelta(d.time, "D"),
)


@pytest.mark.parametrize(
    ("response", "same"),
    [
        ("Surv(time, status == 2)", "Surv(time, seen)"),
        ("Surv(time, word == 'died')", "Surv(time, seen)"),
        ("Surv(event=nullable, time=time)", "Surv(time, seen)"),
        ("Surv(span, seen * 1.0)", "Surv(time, seen)"),
        ("interval(time, until)", "Surv(time, seen)"),
        ("interval(time, np.where(seen, time, np.inf))", "Surv(time, seen)"),
        ("censored(time, right=cap)", "Surv(time, seen)"),
        ("interval(amount, amount * 0.1 * 10)", "amount"),
        ("censored(amount, LIMIT)", "censored(amount, left=2)"),
        ("censored(amount, left=floor, right=None)", "censored(amount, left=2)"),
        ("censored(amount * (amount > 2), left=sqrt(4))", "censored(amount, left=2)"),
        ("interval(detected, amount.clip(2))", "censored(amount, left=2)"),
        ("interval(amount * (amount > 2), amount.clip(2))", "censored(amount, left=2)"),
    ],
)
def test_the_same_outcome_in_other_words(response, same):
    found, expected = (fit(f"{own} ~ g + x", DATA, family="weibull") for own in (response, same))
    assert_same_fit(found, expected, 1e-6)


def test_a_dot_leaves_out_every_column_of_the_response():
    result = fit("Surv(time, seen) ~ .", DATA[["time", "seen", "x"]])
    assert list(result.params.index) == ["Intercept", "x"]


def test_rows_with_a_missing_part_or_no_trials_are_dropped():
    holes = DATA.assign(
        nullable=DATA.nullable.mask(DATA.index < 3), time=DATA.time.mask(DATA.index == 9)
    )
    found = fit("Surv(time, nullable) ~ x", holes)
    assert found.dropped.count == 4
    assert_same_fit(found, fit("Surv(time, seen) ~ x", DATA.drop([0, 1, 2, 9])))
    empty = DATA.assign(hits=DATA.hits * (DATA.index > 4), misses=DATA.misses * (DATA.index > 4))
    found, expected = (fit("cbind(hits, misses) ~ x", own) for own in (empty, DATA[5:]))
    assert_same_fit(found, expected)
    assert_allclose(found.mse, expected.mse)


def test_a_boolean_is_a_yes_or_no():
    found = fit("seen ~ x", DATA, family="binomial")
    assert_same_fit(found, fit("I(status - 1) ~ x", DATA, family="binomial"))
    assert f"events {DATA.seen.sum()}" in str(found.summary())


@pytest.mark.parametrize(
    ("response", "options", "message"),
    [
        ("Surv(time, status)", {}, r"values 1, 2.\n.*Surv\(time, status == 2\)"),
        ("Surv(after, status)", {}, r"Surv\(after, status == 2\)"),
        ("Surv(time, word)", {}, r"word == 'died'"),
        ("Surv(after, seen)", {}, "time must be above zero.* rows"),
        ("Surv(-time, seen)", {}, "time must be above zero"),
        ("Surv(day, seen)", {}, "date"),
        ("Surv(after, time, seen)", {}, "Delayed entry"),
        ("Surv(time, sen)", {}, "Did you mean 'seen'"),
        ("Surv(time, seen)", {"family": "poisson"}, "continuous family"),
        ("Surv(time, seen)", {"loss": "absolute"}, "leave loss= out"),
        ("log(Surv(time, seen))", {}, "whole response"),
        ("censored(y)", {}, "left=limit"),
        ("censored(y, lower=0)", {}, "left=limit"),
        ("censored(y, left=9, right=3)", {}, "left limit is not below"),
        ("censored(y, left='a')", {}, "left=limit"),
        ("censored(visits, left=0)", {"family": "lognormal"}, "true detection limit"),
        ("interval(before, after)", {}, "lower end is above"),
        ("interval(after)", {}, r"interval\(lower, upper\)"),
        ("interval(lower=after, right=before)", {}, r"interval\(lower, upper\)"),
        ("interval(gone, gone)", {}, "missing"),
        ("cbind(hits)", {}, r"cbind\(successes, failures\)"),
        ("cbind(hits, misses - 1)", {}, "negative"),
        ("cbind(hits / 2, misses)", {}, "whole number"),
        ("cbind(hits, misses)", {"family": "poisson"}, '"binomial" or "probit"'),
        ("copies", {"family": "binomial"}, r"0 or 1.*I\(y == 2\)"),
        ("status", {"family": "probit"}, "0 or 1"),
        ("word", {"family": "binomial"}, r"word == 'died'"),
        ("I(visits - 1)", {"family": "poisson"}, "cannot be negative"),
        ("amount", {"family": "negative_binomial"}, "whole numbers"),
        ("visits", {"family": "gamma"}, "above zero"),
        ("visits", {"family": "lognormal"}, "censored"),
        ("y", {"family": "logistic"}, "not known"),
        ("y", {"family": "poison"}, "Did you mean 'poisson'"),
        ("visits", {"family": "poisson", "variance": "~ g"}, "has none"),
        ("y", {"variance": "y ~ g"}, "variance"),
        ("y", {"variance": "~ gg"}, "Did you mean 'g'"),
    ],
)
def test_bad_outcomes_are_refused_with_a_remedy(response, options, message):
    with pytest.raises(FormulaRegError, match=message):
        fit(f"{response} ~ x", DATA, **options)


@pytest.mark.parametrize("df", [0, -1, np.nan, np.inf, "4"])
def test_students_df_must_be_a_positive_number(df):
    with pytest.raises(FormulaRegError, match="df"):
        Student(df)


def test_a_limit_taken_from_the_column_names_a_remedy_that_works():
    with pytest.raises(FormulaRegError, match="compute it first.*left=limit"):
        fit("censored(amount, left=amount.min()) ~ x", DATA)
    limit = DATA.amount.min()
    ranges = DATA.assign(lower=DATA.amount.where(DATA.amount > limit))
    assert_same_fit(
        fit("censored(amount, left=limit) ~ x", DATA),
        fit("interval(lower, amount) ~ x", ranges),
    )


@pytest.mark.parametrize(
    ("name", "remedy"),
    [("logit", '"binomial"'), ("Logistic", '"binomial"'), ("cox", "hazard"), ("tobit", "left=0")],
)
def test_another_packages_name_for_a_family_leads_to_the_right_model(name, remedy):
    with pytest.raises(FormulaRegError, match=remedy):
        fit("seen ~ x", DATA, family=name)


def test_the_summary_speaks_of_no_sigma_where_a_family_has_none():
    data = DATA.assign(w=2.0)
    assert "σ²" not in str(fit("seen ~ x", data, family="binomial", weights="w").summary())
    assert "σ² / weight" in str(fit("Surv(time, seen) ~ x", data, weights="w").summary())
