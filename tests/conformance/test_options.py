"""For every kind of fit, each option means what it says, or is refused by name."""

import re

import numpy as np
import pytest
from kinds_of_fit import (
    EVERY_MODEL,
    FAMILY_MODELS,
    MIXED_MODELS,
    MODELS,
    smooth_gradient,
    total_value,
    varied,
)
from numpy.testing import assert_allclose
from oracles import Dense, assert_same_fit, slopes, theta_of

from formulareg import (
    FormulaRegError,
    FormulaRegWarning,
    Frequency,
    NeweyWest,
    Penalty,
    Sampling,
    compare,
)

DATA, TERMS = varied(), "g + x"
ERRORS = [
    *({"se": se} for se in ["classical", "jackknife", "HC0", "HC1", "HC2", "HC3", NeweyWest(2)]),
    *({"cluster": "firm", "se": se} for se in [None, "CR1", "CR2", "CR3"]),
    {"cluster": ["firm", "year"]},
]
OTHERS = [
    {"absorb": "firm"},
    {"ridge": "cv"},
    {"lasso": 20.0},
    {"loss": "absolute"},
    {"penalty": Penalty(total_value, smooth_gradient)},
    {"variance": "~ h"},
    *({"solver": solver} for solver in ["closed_form", "newton", "lbfgs"]),
]


def attempt(name, options):
    """None if an option is refused, in a message that names it."""
    try:
        return EVERY_MODEL[name].fit(TERMS, DATA, **options)
    except FormulaRegError as error:
        assert type(error) is FormulaRegError and re.search("|".join(options), str(error)), options
        return None


def assert_at_maximum(objective, theta):
    steps = np.full(len(theta), 1e-5)
    assert_allclose(slopes(objective, theta, steps), 0, atol=1e-4)


@pytest.mark.filterwarnings("ignore:Two-way clustering")
@pytest.mark.parametrize("weights", [None, "w", Frequency("copies"), Sampling("w")], ids=str)
@pytest.mark.parametrize("name", MODELS)
def test_errors_leave_the_estimates_alone(name, weights):
    base = MODELS[name].fit(TERMS, DATA, weights=weights, se="HC0")
    found = [attempt(name, options | {"weights": weights}) for options in ERRORS]
    for options, result in zip(ERRORS, found):
        if result is not None:
            assert_allclose(result.params, base.params, rtol=1e-9)
            assert_allclose(np.log(result.bse / base.bse), 0, atol=1.2, err_msg=str(options))
    assert found[ERRORS.index({"cluster": "firm", "se": None})] is not None


@pytest.mark.parametrize("name", [name for name in MIXED_MODELS if name != "variance by REML"])
def test_rows_that_belong_together_refuse_other_errors_and_families(name):
    for options in [*ERRORS[1:], {"weights": Sampling("w")}, {"family": "student"}, {"ridge": 1.0}]:
        with pytest.raises(
            FormulaRegError, match="|".join([*(f"{key}=" for key in options), "NeweyWest"])
        ):
            MIXED_MODELS[name].fit(TERMS, DATA, **options)


@pytest.mark.parametrize("name", EVERY_MODEL)
def test_other_options_take_effect_or_are_refused(name):
    base = EVERY_MODEL[name].fit(TERMS, DATA)
    for options in OTHERS:
        if options.items() <= EVERY_MODEL[name].options.items():
            continue
        if (result := attempt(name, options)) is not None:
            gap = abs(result.params["x"] - base.params["x"]) / base.bse["x"]
            assert gap < 1e-3 if "solver" in options else gap > 1e-6, options


@pytest.mark.parametrize("name", FAMILY_MODELS)
def test_weights_offsets_and_ridge_maximise_what_they_should(name):
    model, offset = MODELS[name], np.log(DATA.z)
    result = model.fit(f"{TERMS} + offset(log(z))", DATA, weights="w")
    has_sigma = result.other_params.index.str.contains("sigma|scale").any()
    dense = Dense(model, TERMS, DATA, offset, **{"precisions" if has_sigma else "weights": DATA.w})
    assert_at_maximum(dense.value, theta_of(result))
    assert_allclose(result.llf, dense.value(theta_of(result)))
    assert_allclose(result.predict(DATA), dense.typical(theta_of(result)), rtol=1e-6)

    result = model.fit(TERMS, DATA, weights=Sampling("w"))
    assert_at_maximum(Dense(model, TERMS, DATA, weights=DATA.w).value, theta_of(result))

    result, dense = model.fit(TERMS, DATA, ridge=5.0), Dense(model, TERMS, DATA)

    def penalised(theta):
        variance = np.exp(2 * np.log(dense.others(theta)[0]).mean()) if has_sigma else 1.0
        return dense.value(theta) - 5.0 * theta[1:4] @ theta[1:4] / (2 * variance)

    assert_at_maximum(penalised, theta_of(result))
    assert_allclose(result.llf, dense.value(theta_of(result)))


@pytest.mark.parametrize("name", FAMILY_MODELS)
def test_an_offset_stays_in_nested_tests(name):
    small, large = (
        MODELS[name].fit(f"{terms} + offset(log(z))", DATA, se="classical")
        for terms in ("x", TERMS)
    )
    ratio, found = 2 * (large.llf - small.llf), compare(small, large).tests.iloc[0]
    assert_allclose([found.lr, large.anova(method="lr").lr["g"]], ratio, rtol=1e-6)
    assert_allclose(found.F, large.anova().F["g"], rtol=1e-6)
    assert "not nested" in compare(MODELS[name].fit("x", DATA), large).tests.note.iloc[0]


@pytest.mark.parametrize("name", [n for n, model in MODELS.items() if "ridge" not in model.options])
def test_an_aliased_column_changes_nothing_else(name):
    with pytest.warns(FormulaRegWarning, match="total"):
        result = MODELS[name].fit("x + z + total + g", DATA)
    expected = MODELS[name].fit("x + z + g", DATA)
    assert result.aliased == ["total"] and result.table().loc["total"].isna().all()
    assert_allclose(result.table().drop("total"), expected.table(), rtol=1e-5)
    assert_allclose(result.predict(DATA), expected.predict(DATA), rtol=1e-6)


@pytest.mark.parametrize("name", MODELS)
def test_frequency_weights_equal_repeated_rows(name):
    repeated = DATA.loc[DATA.index.repeat(DATA.copies)]
    for options in [{}, {"se": "HC1"}, {"cluster": "firm"}]:
        found = MODELS[name].fit(TERMS, DATA, weights=Frequency("copies"), **options)
        expected = MODELS[name].fit(TERMS, repeated, **options)
        assert found.nobs == expected.nobs
        assert_allclose(found.table(), expected.table(), rtol=1e-5, err_msg=str(options))
        assert_allclose(found.other_params, expected.other_params, rtol=1e-5)


@pytest.mark.parametrize("name", FAMILY_MODELS)
def test_rows_with_missing_values_or_no_weight_are_left_out(name):
    data = DATA.assign(copies=DATA.copies.where(DATA.index % 7 > 0, 0))
    found = MODELS[name].fit("g + gappy", data, weights=Frequency("copies"))
    kept = data[data.gappy.notna() & (data.copies > 0)]
    assert_same_fit(
        found, MODELS[name].fit("g + z", kept, weights=Frequency("copies")), 1e-6, False
    )
