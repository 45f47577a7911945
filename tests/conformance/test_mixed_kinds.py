"""Every kind of mixed fit against its covariance written out, and however its rows arrive."""

import numpy as np
import patsy
import pytest
from kinds_of_fit import MIXED_MODELS, varied
from numpy.testing import assert_allclose
from scipy import stats

from formulareg import FormulaRegWarning, Frequency, NotAvailableError, compare

DATA, MANY, TERMS = varied(), varied(6_000), "g + x"
IN_CHUNKS = [
    *("random intercept", "random slopes", "uncorrelated slopes by ML", "Kenward-Roger"),
    *("variance by REML", "weighted groups", "counted groups"),
]


def assert_same(found, expected, rtol=1e-5):
    assert found.nobs == expected.nobs and (expected.bse > 0).all()
    assert_allclose(found.llf, expected.llf, rtol=1e-9)
    assert_allclose(found.table(), expected.table(), rtol=10 * rtol, atol=rtol)
    assert_allclose(found.other_params, expected.other_params, rtol=10 * rtol, atol=rtol)
    assert_allclose(found.predict(DATA), expected.predict(DATA), rtol=rtol, atol=rtol)


def written_out(model, result, data):
    """The rows' covariance from the public members: that of the groups, and that of the errors."""

    def same(columns):
        return np.all([np.equal.outer(*[data[name].to_numpy()] * 2) for name in columns], axis=0)

    of_groups, others = np.zeros((len(data),) * 2), result.other_params.estimate
    for group, covariance in result.random_covariance.items() if model.random else ():
        z = data.assign(Intercept=1.0)[covariance.index].to_numpy()
        of_groups += z @ covariance.to_numpy() @ z.T * same(group.split(":"))
    if "repeated" in model.options:
        over_visits = result.residual_covariance.loc[data.visit, data.visit].to_numpy()
        return of_groups, over_visits * same(["patient"])
    if formula := model.options.get("variance"):
        logs = patsy.dmatrix(formula, data) @ others.filter(like="log_sigma2").to_numpy()
        return of_groups, np.diag(np.exp(logs))
    weights = data.w if model.options.get("weights") == "w" else np.ones(len(data))
    return of_groups, np.diag(others["sigma"] ** 2 / weights)


@pytest.mark.parametrize("name", MIXED_MODELS)
def test_the_fit_is_generalised_least_squares(name):
    model = MIXED_MODELS[name]
    result, is_counted = model.fit(TERMS, DATA), isinstance(model.options.get("weights"), Frequency)
    data = DATA.loc[DATA.index.repeat(DATA.copies)] if is_counted else DATA
    of_groups, of_errors = written_out(model, result, data)
    x, y = np.asarray(patsy.dmatrix(TERMS, data)), data.score.to_numpy()
    inverse = np.linalg.inv(of_groups + of_errors)
    covariance = np.linalg.inv(x.T @ inverse @ x)
    line = x @ covariance @ x.T @ inverse @ y
    assert_allclose(result.predict(data, population=True), line, rtol=1e-7)
    assert_allclose(result.predict(data), line + of_groups @ inverse @ (y - line), atol=1e-6)
    llf = stats.multivariate_normal(line, of_groups + of_errors).logpdf(y)
    if model.options.get("reml", True):
        llf += np.linalg.slogdet(2 * np.pi * covariance)[1] / 2
    assert_allclose(result.llf, llf, rtol=1e-9)
    if name == "variance by REML":  # whose default errors are Kenward and Roger's
        result = model.fit(TERMS, data, se="classical")
    if "se" in model.options:
        assert (result.bse > np.sqrt(np.diag(covariance))).all()
    else:
        assert_allclose(result.cov_params(), covariance, rtol=1e-6)
        variances = np.diag(x @ covariance @ x.T + of_groups + of_errors)
        assert_allclose(result.predict_interval(data, population=True).se ** 2, variances, 1e-6)


@pytest.mark.parametrize("name", MIXED_MODELS)
def test_the_order_of_rows_and_rows_with_missing_values(name):
    model, kept = MIXED_MODELS[name], DATA.index % 13 > 0
    gappy = DATA.assign(score=DATA.score.where(kept)).sample(frac=1, random_state=0)
    assert_same(model.fit(TERMS, gappy), model.fit(TERMS, DATA[kept]))


@pytest.mark.parametrize("name", MIXED_MODELS)
def test_an_aliased_column_changes_nothing_else(name):
    with pytest.warns(FormulaRegWarning, match="total"):
        result = MIXED_MODELS[name].fit("x + z + total + g", DATA)
    expected = MIXED_MODELS[name].fit("x + z + g", DATA)
    assert result.aliased == ["total"] and result.table().loc["total"].isna().all()
    found, table = (own.table().assign(p=np.log(own.pvalues)) for own in (result, expected))
    assert_allclose(found.drop("total"), table, rtol=1e-5)  # p can be 1e-30
    assert_allclose(result.predict(DATA), expected.predict(DATA), rtol=1e-6)


@pytest.mark.parametrize("name", MIXED_MODELS)
@pytest.mark.parametrize("factor", [1e-9, 1e9])
def test_an_outcomes_units(name, factor):
    found, expected = (
        MIXED_MODELS[name].fit(TERMS, DATA.assign(score=DATA.score * k)) for k in (factor, 1)
    )
    assert_allclose(found.table()[["t", "df"]], expected.table()[["t", "df"]], rtol=1e-5)
    ours, theirs = (own.predict_interval(DATA) for own in (found, expected))
    assert_allclose(ours / factor, theirs, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", MIXED_MODELS)
def test_an_offset_is_taken_from_the_outcome_and_stays_in_nested_tests(name):
    model = MIXED_MODELS[name]
    small, large = (model.fit(f"{terms} + offset(log(w))", DATA) for terms in ("x", TERMS))
    expected = model.fit(TERMS, DATA.assign(score=DATA.score - np.log(DATA.w)))
    assert_allclose(large.predict(DATA), expected.predict(DATA) + np.log(DATA.w), atol=1e-6)
    found = compare(small, large).tests.iloc[0]
    assert_allclose([found.F, found.p], expected.anova().loc["g", ["F", "p"]], rtol=1e-5)
    assert_allclose(found.lr, expected.anova(method="lr").lr["g"], rtol=1e-5)
    assert "not nested" in compare(model.fit("x", DATA), large).tests.note.iloc[0]


@pytest.mark.parametrize("name", MIXED_MODELS)
def test_chunks_equal_memory_or_are_refused(name):
    """Sorted rows split each group among the chunks, and leave levels out of some."""
    model = MIXED_MODELS[name]
    for frame, size in [(DATA.sort_values("g"), 35), (MANY.sort_values("h"), 2_500)]:

        def chunks(frame=frame, size=size):
            return (frame.iloc[start : start + size] for start in range(0, len(frame), size))

        if name in IN_CHUNKS:
            found, expected = model.fit(TERMS, chunks), model.fit(TERMS, frame)
            assert_same(found, expected)
            assert_allclose(found.mse, expected.mse, rtol=1e-6)
        else:
            with pytest.raises(NotAvailableError, match="needs all the rows at once"):
                model.fit(TERMS, chunks)


@pytest.mark.parametrize("name", IN_CHUNKS)
def test_dask_equals_memory(name):
    dask = pytest.importorskip("dask.dataframe")
    found = MIXED_MODELS[name].fit(TERMS, dask.from_pandas(MANY, npartitions=3))
    assert_same(found, MIXED_MODELS[name].fit(TERMS, MANY))
