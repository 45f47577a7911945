"""Fits in chunks: the in-memory answer, in few passes and bounded memory, or an error."""

import io
import os
import pickle
import re
import sys
import threading
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from conftest import synthetic
from hypothesis import given, settings
from hypothesis import strategies as st
from kinds_of_fit import MIXED_MODELS, MODELS, Model, varied

from formulareg import (
    File,
    FormulaRegError,
    FormulaRegWarning,
    NeweyWest,
    Ridge,
    fit,
    fit_many,
    progress,
)
from formulareg.data.files import arrow, blocks, reader
from formulareg.design import preview
from formulareg.formula import quantiles

pytestmark = pytest.mark.filterwarnings("ignore:two-way clustering gave a negative")

FORMULA = "y ~ x * g + z + h"
MEMBERS = ["params", "bse", "nobs", "df_resid", "sigma2", "llf", "rsquared", "mse", "mae"]
OPTIONS = [
    {},
    {"weights": "w"},
    {"ridge": 3.0},
    {"ridge": "cv", "weights": "w"},
    {"ridge": Ridge("cv", standardize=True)},
    *({"se": f"HC{number}", "weights": "w"} for number in range(4)),
    {"cluster": "firm"},
    {"cluster": ["firm", "year"], "weights": "w"},
    {"cluster": "firm", "se": "CR3", "weights": "w"},
]


class Counted:
    """A source of these frames that counts the passes made over it."""

    def __init__(self, frames):
        self.frames, self.passes = list(frames), 0

    def __call__(self):
        self.passes += 1
        return iter(self.frames)


def split(frame, cuts=(0, 1, 2, 40, 40, 95)):
    """By default with empty and one-row chunks."""
    return [frame.iloc[start:stop] for start, stop in zip([0, *cuts], [*cuts, len(frame)])]


def assert_close(found, expected, name=""):
    if isinstance(expected, pd.Series | pd.DataFrame):
        assert found.index.equals(expected.index)
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=0, err_msg=name)


def assert_same_fit(found, expected):
    for member in MEMBERS:
        assert_close(getattr(found, member), getattr(expected, member), member)
    assert (found.dropped, found.aliased) == (expected.dropped, expected.aliased)
    assert_close(found.ridge, expected.ridge)
    if expected.ridge:
        assert_close(found.path.reset_index(), expected.path.reset_index())
    else:
        assert_close(found.fvalue, expected.fvalue)
        assert_close(found.anova(), expected.anova())


def printed(result):
    """The summary's words, less the rounding errors that it quotes from the optimiser's check."""
    return re.sub(r"\S+ in the (coefficients|log-likelihood)", "", str(result.summary())).split()


def compare(formula, frame, chunks=None, **options):
    streamed = fit(formula, Counted(split(frame) if chunks is None else chunks), **options)
    whole = fit(formula, frame, **options)
    assert_same_fit(streamed, whole)
    return streamed, whole


@pytest.fixture
def gappy(df):
    df.loc[[0, 7, 50], "x"] = np.nan
    df.loc[[7, 99], "g"] = None
    df.loc[60, "w"] = 0.0
    df.loc[114:, "g"] = "a first, seen last"
    return df


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_every_option_gives_the_in_memory_fit(gappy, options):
    streamed, whole = compare(FORMULA, gappy, **options)
    assert_close(streamed.predict(gappy), whole.predict(gappy))
    assert printed(streamed) == printed(whole)
    if not whole.ridge:
        assert_close(streamed.means("g"), whole.means("g"))


def test_a_streamed_fit_agrees_with_statsmodels(df):
    streamed = fit(FORMULA, Counted(split(df)), weights="w", se="HC3")
    reference = smf.wls(FORMULA, df, weights=df.w).fit(cov_type="HC3")
    assert_close(streamed.params[reference.params.index], reference.params)
    assert_close(streamed.bse[reference.bse.index], reference.bse)


@settings(max_examples=40)
@given(
    cuts=st.lists(st.integers(0, 120), max_size=8).map(sorted),
    order=st.sampled_from(["g", "x", "firm", "z"]),
    gap=st.integers(0, 110),
    formula=st.sampled_from([FORMULA, "y ~ 0 + g + x:h", "y ~ bs(x, df=5) + C(year) + g"]),
    options=st.sampled_from(OPTIONS),
)
def test_any_chunking_gives_the_same_fit(cuts, order, gap, formula, options):
    frame = synthetic().sort_values(order, ignore_index=True)
    frame.loc[gap : gap + 5, "x"] = np.nan
    compare(formula, frame, split(frame, cuts), **options)


@pytest.mark.parametrize(
    "convert",
    [pa.Table.from_pandas, pa.RecordBatch.from_pandas, pl.from_pandas, lambda f: f.to_dict("list")],
)
def test_kinds_of_chunk(gappy, convert):
    compare(FORMULA, gappy, [{}, *map(convert, split(gappy))], cluster="firm")


@pytest.mark.parametrize("wrap", [dict, pa.table, lambda cells: pd.DataFrame(cells, copy=False)])
def test_a_source_may_overwrite_its_buffer(df, wrap):
    def chunks():
        buffers = {name: df[name].to_numpy()[:20].copy() for name in ["y", "x", "g", "w", "firm"]}
        for start in range(0, len(df), 20):
            for name, buffer in buffers.items():
                buffer[:] = df[name].to_numpy()[start : start + 20]
            yield wrap(buffers)

    arguments = {"formula": "y ~ bs(x, df=5) + g", "weights": "w", "cluster": "firm"}
    streamed, whole = fit(data=chunks, **arguments), fit(data=df, **arguments)
    assert_same_fit(streamed, whole)
    assert_close(streamed._fit.residuals, whole.resid.to_numpy())
    assert_close(streamed.predict(chunks).to_numpy(), whole.fittedvalues.to_numpy())


@pytest.mark.parametrize(
    "formula", ["y ~ year + g + C(firm)", "y ~ center(year) + g.str.upper()", "y ~ log(year) + g"]
)
def test_chunks_may_differ_in_dtype(df, formula):
    types = [
        {"year": "int16", "g": object},
        {"year": float, "g": "category"},
        {"year": "Int64", "g": pd.CategoricalDtype(["c", "b", "a", "unused"]), "firm": "Int8"},
        {"year": object, "g": "string", "firm": object},
        {"year": "int64[pyarrow]", "g": pd.ArrowDtype(pa.string())},
    ]
    chunks = [part.astype(kinds) for part, kinds in zip(split(df, (20, 22, 60, 90)), types)]
    blank = df.head(3)
    nulls = [blank.assign(g=np.nan), blank.assign(year=None), blank.assign(g=None)]
    nulls.append(blank.assign(year=pd.array([None] * 3, dtype="string")))
    frame = pd.concat([blank.assign(g=None), blank.assign(year=np.nan)] * 2 + [df])
    streamed, whole = compare(formula, frame, nulls + chunks, cluster="firm")
    np.testing.assert_allclose(streamed._fit.residuals, whole.resid, atol=1e-9)


def test_categories_keep_an_order_only_if_all_chunks_declare_it(df):
    ordered = df.astype({"g": pd.CategoricalDtype(["c", "a", "b"])})
    assert list(compare("y ~ g", ordered)[0].params.index[1:]) == ["g[T.a]", "g[T.b]"]
    chunks = [part.astype({"firm": "category"}) for part in split(df)]
    streamed = fit("y ~ firm", Counted(chunks))
    assert_close(streamed._fit.residuals, fit("y ~ C(firm)", df).resid.to_numpy())


@pytest.mark.parametrize("other", ["some text", pd.Timestamp("2024-01-31")])
def test_a_column_that_changes_its_meaning_is_refused(df, other):
    with pytest.raises(FormulaRegError, match="x.* in some chunks"):
        fit("y ~ x", Counted([df, df.assign(x=other)]))


@pytest.mark.parametrize(
    "terms",
    [
        "center(x) + standardize(z) + scale(w)",
        "poly(x, 3) + g",
        "bs(x, df=6):h",
        "cr(x, df=4, constraints='center') + cc(z, df=4, constraints='center')",
        "te(cr(x, df=3), cr(z, df=3), constraints='center')",
        "bs(standardize(log(z)), df=5) + I(center(center(x) ** 2) * w)",
        "x + offset(center(z)) + C(g, Sum)",
    ],
)
def test_transforms_learn_from_all_the_rows(gappy, terms):
    frame = gappy.sort_values("x", ignore_index=True)
    streamed, whole = compare(f"y ~ {terms}", frame)
    assert_close(streamed.predict(gappy), whole.predict(gappy))


@pytest.mark.parametrize("shape", ["normal", "tied", "outlier", "adjacent"])
def test_spline_knots_are_exact_quantiles_past_the_cap(monkeypatch, shape):
    monkeypatch.setattr(quantiles, "_MOST_VALUES", 20)
    monkeypatch.setattr(quantiles, "_BINS", 16)
    random = np.random.default_rng(1)
    x = {
        "normal": random.normal(size=2000),
        "tied": random.poisson(8, 2000).astype(float),
        "outlier": np.append(random.normal(size=1999), 1e100),
        "adjacent": 1 + random.integers(12, size=2000) * np.finfo(float).eps,
    }[shape]
    source = Counted({"x": part, "y": np.sin(part)} for part in np.array_split(x, 7))
    result = fit("y ~ bs(x, df=5, degree=1)", source, ridge=1.0)
    (state,) = next(iter(result._fit.spec.recipe.factors.values())).states
    np.testing.assert_allclose(state["knots"], np.quantile(x, np.linspace(0, 1, 6)), rtol=1e-15)
    assert 2 < source.passes < 10


HARD = {
    "cubic in year": ("y ~ year + I(year**2) + I(year**3)", lambda f: f.sort_values("year")),
    "epoch milliseconds": ("y ~ t * g", lambda f: f.assign(t=1.7e12 + f.x * 1e8).sort_values("t")),
    "near-perfect": ("y ~ x + g", lambda f: f.assign(y=1e3 * f.x + (f.g == "b") + 1e-3 * f.y)),
    "tiny and huge": ("y ~ x + z:g", lambda f: f.assign(x=f.x * 1e-200, z=f.z * 1e200)),
    "far first row": ("y ~ x + z", lambda f: f.assign(x=f.x.where(f.index > 0, 1e9))),
    "ten digits": ("y ~ x * g", lambda f: f.assign(y=1e3 * f.x + 1e-7 * f.y)),
    "nearly collinear": ("y ~ x + t", lambda f: f.assign(t=f.x + 1e-6 * f.z)),
}


@pytest.mark.parametrize(
    "options", [{}, {"weights": "w", "se": "HC1"}, {"cluster": "firm"}], ids=str
)
@pytest.mark.parametrize("case", HARD)
def test_ill_conditioned_fits(df, case, options):
    formula, change = HARD[case]
    if case == "far first row" and "se" in options:
        with pytest.warns(FormulaRegWarning, match="one row alone determines"):
            compare(formula, change(df), **options)
    else:
        compare(formula, change(df), **options)


def test_at_the_edge_of_float64_the_classical_fit_is_still_the_same(df):
    """Slopes by group on times a few seconds apart leave robust errors about eight digits."""
    frame = df.assign(x=1.7e12 + df.x * 1e4).sort_values("x")
    streamed, whole = fit("y ~ x * g", Counted(split(frame))), fit("y ~ x * g", frame)
    for member in ("params", "bse", "sigma2", "llf", "rsquared", "fvalue"):
        assert_close(getattr(streamed, member), getattr(whole, member), member)


def test_aliased_columns(df):
    frame = df.assign(total=df.x + df.z, one=1.0).query("g != 'a' or h != 'u'")
    with pytest.warns(FormulaRegWarning, match="total"):
        streamed, _ = compare("y ~ x + z + total + one + g * h", frame)
    assert len(streamed.aliased) == 3


@pytest.mark.parametrize("kind", ["parquet", "folder", "pattern", "csv", "feather"])
def test_files(gappy, tmp_path, monkeypatch, kind):
    monkeypatch.setattr(arrow, "BATCH_ROWS", 16)
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 1000)
    path = tmp_path / f"data.{kind}"
    if kind in ("folder", "pattern"):
        for number, part in enumerate(split(gappy)):
            part.astype({"g": "category"}).to_parquet(tmp_path / f"{number}.parquet", index=False)
        path = tmp_path if kind == "folder" else tmp_path / "*.parquet"
    else:
        getattr(gappy, f"to_{kind}")(path)
    whole = fit(FORMULA, gappy, weights="w", cluster="firm")
    for stream in (False, True):
        result = fit(FORMULA, File(path, stream=stream), weights="w", cluster="firm")
        assert_same_fit(result, whole)
        assert_close(whole.predict(File(path, stream=stream)), whole.predict(gappy))
    with pytest.raises(FormulaRegError, match="stream=False"):
        _ = result.resid


@pytest.mark.parametrize(
    ("terms", "options", "passes"),
    [
        ("x + g + log(z)", {"weights": "w"}, 1),
        ("x + np.clip(z, 0, 2) + g.str.upper()", {"ridge": 1.0}, 1),
        ("x + g", {"ridge": "cv"}, 2),
        ("x + g", {"se": "HC3"}, 2),
        ("x + g", {"cluster": ["firm", "year"]}, 2),
        ("x + g", {"cluster": "firm", "se": "CR3"}, 2),
        ("center(x) + standardize(z) + bs(w, df=4)", {}, 2),
        ("poly(x, 2)", {}, 3),
        ("year + I(year**2) + I(year**3)", {}, 2),
    ],
)
def test_passes(terms, options, passes):
    frame = synthetic(5000)
    frame.loc[:9, "y"] = np.nan  # no usable row in the first chunks
    source = Counted(split(frame, (0, 5, 10, 2000)))
    result = fit(f"y ~ {terms}", source, **options)
    assert source.passes == passes
    str(result.summary())
    result.predict(frame)
    assert source.passes == passes


def test_memory_does_not_grow_with_the_rows():
    def peak(count):
        def chunks():
            return ({**base, "y": base["y"] + number} for number in range(count))

        tracemalloc.start()
        try:
            fit("y ~ standardize(x) + C(year)", chunks, cluster="firm")
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    base = {name: column.to_numpy() for name, column in synthetic(10_000).items()}
    peak(1)
    assert peak(60) < 1.2 * peak(12)


def test_the_plot_sample_is_seeded_and_even(monkeypatch):
    monkeypatch.setattr(preview, "PREVIEW_ROWS", 400)
    frame = synthetic(20_000)
    source = Counted(split(frame, [*range(100, 5000, 100), 6000]))
    first, second = (fit("y ~ x + g", source)._fit.data.visible[1] for _ in range(2))
    rows = first.index()
    assert len(set(rows)) == 400 and rows.equals(second.index())
    assert np.array_equal(first.y, frame.y[rows])
    assert np.abs(np.bincount(rows // 5000) - 100).max() < 35  # four standard deviations


@pytest.mark.parametrize(
    ("terms", "options", "name"),
    [
        ("x", {"absorb": "firm"}, "absorb="),
        ("x", {"loss": "absolute"}, "absolute"),
        ("x", {"se": NeweyWest(2)}, "NeweyWest"),
        ("x", {"solver": "sgd"}, "sgd"),
        ("x", {"ridge": Ridge("cv", folds=5)}, "k-fold"),
        ("I(x - x.mean())", {}, r"x\.mean\(\)"),
        ("x.rank()", {}, r"x\.rank\(\)"),
        ("x.shift()", {}, r"x\.shift\(\)"),
        ("x.cumsum()", {}, r"x\.cumsum\(\)"),
        ("pd.cut(x, 4)", {}, r"pd\.cut"),
        ("demean(x)", {}, "demean"),
    ],
)
@pytest.mark.parametrize("cuts", [(60,), (0, 1, 60), range(1, 120)], ids=["2", "4", "120"])
def test_what_needs_all_rows_is_refused_by_name(df, terms, options, name, cuts):
    def demean(values):
        return values - values.mean()

    with pytest.raises(FormulaRegError, match=f"{name}.* needs all the rows"):
        fit(f"y ~ {terms}", Counted(split(df, cuts)), **options)


NEED_ALL_ROWS = {
    **{name: (MODELS[name], "x") for name in ("quantile", "custom loss")},
    **{name: (MIXED_MODELS[name], "x") for name in ("AR(1)", "crossed groups")},
    "absorb": (Model("y", {"absorb": "firm"}), "center(x)"),
    "crossing": (Model("y", {"absorb": "g:h"}), "x"),
    "panel": (Model("y", {"panel": ("patient", "visit")}), "lag(x)"),
    "NeweyWest": (Model("y", {"se": NeweyWest(2)}), "x"),
    "summary": (Model("y", {}), "I(x - x.mean())"),
    "rank": (Model("y", {}), "x.rank()"),
}


@pytest.mark.parametrize("name", NEED_ALL_ROWS)
def test_a_large_file_is_read_whole_if_the_model_needs_that(tmp_path, monkeypatch, name):
    monkeypatch.setattr(reader, "LARGE_BYTES", 100)
    (model, terms), data, path = NEED_ALL_ROWS[name], varied(), tmp_path / "large.parquet"
    data.to_parquet(path)
    result, whole = model.fit(terms, path), model.fit(terms, data)
    assert_close(result.table(), whole.table())
    assert_close(result.resid, whole.resid)
    with pytest.raises(FormulaRegError, match="needs all the rows"):
        model.fit(terms, File(path, stream=True))


def test_a_large_file_is_read_whole_for_many_outcomes(df, tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "LARGE_BYTES", 100)
    df.to_parquet(path := tmp_path / "large.parquet")
    found, expected = (fit_many("~ g", data, outcomes=["y", "x"]) for data in (path, df))
    assert_close(found.params, expected.params)
    with pytest.raises(FormulaRegError, match="outcomes= needs all the rows"):
        fit_many("~ g", File(path, stream=True), outcomes=["y", "x"])


def test_a_later_column_may_take_a_file_past_the_size_for_streaming(df, tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "LARGE_BYTES", 2 * 8 * len(df))
    df.to_parquet(path := tmp_path / "data.parquet")
    expected = fit("y ~ x", df).effect("x", by="g")
    assert_close(fit("y ~ x", path).effect("x", by="g"), expected)


def test_members_that_need_the_rows_say_so(df):
    result = fit(FORMULA, Counted(split(df)))
    for name in ("resid", "fittedvalues", "influence"):
        with pytest.raises(FormulaRegError, match=f"{name}.* needs all the rows"):
            getattr(result, name)()
    copy = pickle.loads(pickle.dumps(result))
    assert_close(copy.predict(df), result.predict(df))


def test_a_report_says_that_its_plots_show_a_sample(tmp_path):
    result = fit("y ~ x + g", Counted(split(synthetic(6000))))
    assert re.search(
        r"sample of 5,000|5,000[^.<]* sample", result.report(tmp_path / "a.html").read_text("utf-8")
    )


def test_sources_with_nothing_to_fit(df):
    for source, message in [
        (Counted([]), "no rows"),
        (Counted([df.head(0)] * 2), "no rows"),
        (Counted(split(df.assign(x=np.nan))), "every value of 'x' is missing"),
        (Counted([df, df.drop(columns="x")]), "no column 'x'"),
        (Counted([df, 5]), "must be a table"),
        (lambda: df, "not an iterator"),
    ]:
        with pytest.raises(FormulaRegError, match=message):
            fit("y ~ x", source)


def test_errors_count_rows_across_chunks(df):
    df.loc[100, "x"] = np.inf
    with pytest.raises(FormulaRegError, match="row 100"):
        fit("y ~ x", Counted(part.reset_index() for part in split(df)))


def test_one_shot_iterators(gappy):
    once = iter(split(gappy))
    with pytest.raises(FormulaRegError, match="only once"):
        fit("y ~ x", once)
    for source in (lambda: once, lambda frames=once: frames):
        with pytest.raises(FormulaRegError, match="same iterator"):
            fit("y ~ x", source)
    # In disguise it serves for one pass, in full, and a second is refused.
    result = fit("y ~ x", lambda: (frame for frame in once))
    assert_close(result.params, fit("y ~ x", gappy).params)
    assert result.dropped.count == 3
    with pytest.raises(FormulaRegError, match="changed between"):
        _ = result.mae


CHANGES = {
    "a value": lambda f: f.assign(y=f.y.where(f.index != 70, 0.0)),
    "a row": lambda f: f.iloc[:-1],
    "a new level": lambda f: f.assign(g=f.g.where(f.index != 70, "new")),
    "pairing": lambda f: f.assign(x=f.x.to_numpy()[::-1]),
    "a type": lambda f: f.assign(g=1.5),
    "another type": lambda f: f.assign(x="text"),
    "everything": lambda f: f.head(0),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_source_that_changes_is_refused(df, change):
    def source():
        return iter(split(next(versions)))

    versions = iter([df, CHANGES[change](df)] * 2)
    with pytest.raises(FormulaRegError, match="changed between"):
        fit("y ~ x + g", source, se="HC1")
    result = fit("y ~ x + g", source)
    with pytest.raises(FormulaRegError, match="changed between"):
        _ = result.mae


def test_rows_may_come_in_another_order_on_each_pass(df):
    seeds = iter(range(100))
    streamed = fit(FORMULA, lambda: split(df.sample(frac=1, random_state=next(seeds))), se="HC1")
    assert_same_fit(streamed, fit(FORMULA, df, se="HC1"))


@pytest.mark.parametrize("change", ["rewritten", "removed"])
def test_a_file_that_changes_is_refused(df, tmp_path, change):
    path = tmp_path / "data.parquet"
    df.to_parquet(path)
    result = fit(FORMULA, File(path, stream=True))
    df.head(100).to_parquet(path) if change == "rewritten" else os.remove(path)
    with pytest.raises(FormulaRegError, match="changed between"):
        _ = result.mae


def test_predictions_keep_the_chunks_index(gappy):
    result, new = fit(FORMULA, gappy), gappy.sample(frac=1, random_state=0)
    assert_close(result.predict(Counted(split(new))), result.predict(new))
    assert_close(result.predict_interval(Counted(split(new))), result.predict_interval(new))
    tables = Counted(map(pa.Table.from_pandas, split(gappy)))
    assert_close(result.predict(tables), result.predict(gappy))


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_only_on_a_terminal(df, monkeypatch, terminal):
    screen = io.StringIO()
    screen.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(progress, "_DELAY_SECONDS", 0)
    fit(FORMULA, Counted(split(df)))
    assert ("Reading the data" in screen.getvalue()) == terminal


def test_the_callers_functions_run_on_the_callers_thread(tmp_path):
    synthetic(500).to_parquet(tmp_path / "rows.parquet")
    threads = set()

    def doubled(values):
        threads.add(threading.get_ident())
        return 2 * values

    fit("y ~ doubled(x)", File(tmp_path / "rows.parquet", stream=True))
    assert threads == {threading.get_ident()}
