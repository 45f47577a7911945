"""For every kind of fit: units, the order of the rows and how they arrive change nothing."""

import pytest
from kinds_of_fit import EVERY_MODEL, FAMILY_MODELS, MODELS, varied
from numpy.testing import assert_allclose

from formulareg import NotAvailableError

DATA, MANY, TERMS = varied(), varied(6_000), "g + x"
POSITIVE = ["amount", "time", "after", "before"]
WITH_UNITS = [
    name
    for name in FAMILY_MODELS
    if not MODELS[name].response.startswith(("yes", "visits", "cbind", "censored"))
]


def assert_same(found, expected, rtol=1e-6):
    assert found.nobs == expected.nobs and (expected.bse > 0).all()
    assert_allclose((found.params - expected.params) / expected.bse, 0, atol=rtol)
    assert_allclose(found.bse, expected.bse, rtol=rtol)
    assert_allclose(found.other_params, expected.other_params, rtol=rtol, atol=rtol)


def chunks(frame, size):
    return lambda: (frame.iloc[start : start + size] for start in range(0, len(frame), size))


@pytest.mark.parametrize("name", MODELS)
def test_the_order_of_rows(name):
    for options in [{}, {"cluster": "firm", "weights": "w"}]:
        found = MODELS[name].fit(TERMS, DATA.sample(frac=1, random_state=0), **options)
        assert_same(found, MODELS[name].fit(TERMS, DATA, **options))


@pytest.mark.parametrize("name", EVERY_MODEL)
def test_a_predictors_units_and_origin(name):
    expected = EVERY_MODEL[name].fit(TERMS, DATA)
    for shift, factor in [(20_000, 1.0), (0, 1e9), (0, 1e-9)]:
        data = DATA.assign(x=DATA.x * factor + shift, z=DATA.z * factor + shift)
        found = EVERY_MODEL[name].fit(TERMS, data)
        assert_allclose(found.bse["x"] * factor, expected.bse["x"], rtol=1e-5)
        assert_allclose(found.params["x"] * factor, expected.params["x"], rtol=1e-6)
        assert_allclose(found.predict(data), expected.predict(DATA), rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("name", WITH_UNITS)
@pytest.mark.parametrize("factor", [1e-9, 1e9])
def test_an_outcomes_units(name, factor):
    data = DATA.assign(**{column: DATA[column] * factor for column in [*POSITIVE, "y", "wild"]})
    found, expected = (MODELS[name].fit(TERMS, own) for own in (data, DATA))
    assert_allclose(found.tvalues[1:], expected.tvalues[1:], rtol=1e-5)
    ours, theirs = (own.predict_interval(DATA, "confidence") for own in (found, expected))
    assert_allclose(ours / factor, theirs, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("factor", [1e-9, 1e9, 1e12])
def test_the_units_of_a_poisson_outcome(factor):
    """Its default errors suit any amount, such as trade in dollars."""
    found = MODELS["poisson"].fit(TERMS, DATA.assign(visits=DATA.visits * factor))
    expected = MODELS["poisson"].fit(TERMS, DATA)
    assert_allclose(found.table()[1:], expected.table()[1:], rtol=1e-5)


@pytest.mark.parametrize("name", ["binomial", "gamma", "lognormal", "times"])
@pytest.mark.parametrize("factor", [1e-9, 1e9])
def test_the_units_of_weights(name, factor):
    found, expected = (
        MODELS[name].fit("x", DATA.assign(w=DATA.w * k), weights="w") for k in (factor, 1)
    )
    assert_allclose(found.table(), expected.table(), rtol=1e-5)
    assert_allclose(found.means("x", at={"x": [5]}), expected.means("x", at={"x": [5]}), rtol=1e-5)
    assert_allclose(
        found.conf_int(method="profile"), expected.conf_int(method="profile"), rtol=1e-5
    )


@pytest.mark.parametrize("name", ["weibull", "lognormal", "loglogistic", "times", "ranges"])
def test_times_over_many_orders_of_magnitude(name):
    """A power of a time has the same family, with everything on the log scale multiplied."""
    found = MODELS[name].fit(TERMS, DATA.assign(**{c: DATA[c] ** 15 for c in POSITIVE}))
    expected = MODELS[name].fit(TERMS, DATA)
    assert_allclose(found.params, 15 * expected.params, rtol=1e-6)
    assert_allclose(found.bse, 15 * expected.bse, rtol=1e-6)


@pytest.mark.parametrize("name", MODELS)
def test_chunks_equal_memory(name):
    """Sorted rows leave levels out of a chunk, and a stream keeps a sample of only 5,000."""
    model = MODELS[name]
    if model.has_other_loss:
        with pytest.raises(NotAvailableError, match="loss|quantile"):
            model.fit(TERMS, chunks(DATA, 50))
        return
    for frame, size, options in [
        (DATA.sort_values("g"), 35, {"weights": "w"}),
        (DATA, 50, {"cluster": ["firm", "year"]}),
        (MANY, 2_500, {}),
        (MANY.sort_values("h"), 2_500, {"cluster": "firm"}),
    ]:
        found, expected = (model.fit(TERMS, own, **options) for own in (chunks(frame, size), frame))
        assert_same(found, expected, 1e-5)
        assert_allclose(found.llf, expected.llf, rtol=1e-10)
        assert_allclose(found.table().get("df", 0), expected.table().get("df", 0), rtol=1e-5)


@pytest.mark.parametrize("name", [n for n, model in MODELS.items() if not model.has_other_loss])
def test_dask_equals_memory(name):
    dask = pytest.importorskip("dask.dataframe")
    found = MODELS[name].fit(TERMS, dask.from_pandas(MANY, npartitions=2), cluster="firm")
    assert_same(found, MODELS[name].fit(TERMS, MANY, cluster="firm"), 1e-5)
