"""Workbooks, R's tables, Arrow's types and DuckDB: each gives the fit of the frame it holds."""

import datetime
import subprocess
import sys

import duckdb
import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlwt

from formulareg import File, FormulaRegError, fit
from formulareg.data.files import arrow, reader


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    return pd.DataFrame({"x": rng.uniform(0, 4, 36).round(2), "y": rng.normal(size=36).round(2)})


def assert_fits_as(formula, data, frame):
    got, expected = fit(formula, data), fit(formula, frame)
    assert got.nobs == expected.nobs
    pd.testing.assert_series_equal(got.params, expected.params, rtol=1e-8)
    return got


def workbook(path, rows, merges=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(list(row))
    for cells in merges:
        book.active.merge_cells(cells)
    book.save(path)
    return path


@pytest.mark.filterwarnings("error::DeprecationWarning:formulareg")
@pytest.mark.parametrize("suffix", ["xlsx", "ods", "xls"])
def test_merged_cells_are_filled(tmp_path, frame, suffix):
    frame = frame.assign(site=np.repeat(list("abc"), 12), dose=np.tile(np.repeat([0, 5, 9], 4), 3))
    path = tmp_path / f"book.{suffix}"
    if suffix == "xls":
        book = xlwt.Workbook()
        sheet = book.add_sheet("data")
        for column, (name, span) in enumerate({"site": 12, "dose": 4, "y": 1}.items()):
            sheet.write(0, column, name)
            for top in range(0, 36, span):
                sheet.write_merge(top + 1, top + span, column, column, frame[name].tolist()[top])
        book.save(path)
    else:
        engine = {"xlsx": "openpyxl", "ods": "odf"}[suffix]
        frame.set_index(["site", "dose", "x"]).to_excel(path, engine=engine, startrow=2)
    assert_fits_as("y ~ site + dose", path, frame)


def test_merges_across_columns_and_over_whole_rows(tmp_path):
    rows = [["Trial 4"], ["y", "before", "after"], [1, 2, 5], [4, 3], [2, 7, 1], [], [9, 4, 8]]
    merges = ["A1:C1", "B4:C4", "A5:A6", "B5:B6", "C5:C6", "A9:C9"]
    path = workbook(tmp_path / "a.xlsx", [*rows, [5, 1, 1], ["Source: the registry"]], merges)
    expected = {"y": [1, 4, 2, 9, 5], "before": [2, 3, 7, 4, 1], "after": [5, 3, 1, 8, 1]}
    assert_fits_as("y ~ before + after", path, expected)


@pytest.mark.parametrize("kind", ["duration", "time of day", "text"])
def test_times_are_numbers_of_days(tmp_path, frame, kind):
    minutes = np.arange(36) * (37 if kind == "time of day" else 97)
    cells = {
        "duration": lambda m: datetime.timedelta(minutes=m),
        "time of day": lambda m: datetime.time(*divmod(m, 60)),
        "text": lambda m: f"{m // 60}:{m % 60:02}:00",
    }[kind]
    frame = frame.assign(x=list(map(cells, minutes.tolist())))
    path = workbook(tmp_path / "a.xlsx", [frame, *frame.to_numpy()])
    if kind == "text":
        frame.to_csv(path := tmp_path / "a.csv", index=False)
    assert_fits_as("y ~ x", path, frame.assign(x=minutes / 1440))


def test_times_without_seconds_are_ambiguous_in_text(tmp_path, frame):
    frame.assign(x=[f"{n}:30" for n in range(36)]).to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(FormulaRegError, match="'0:30'"):
        fit("y ~ x", tmp_path / "a.csv")


@pytest.mark.parametrize("suffix", ["xlsx", "csv"])
@pytest.mark.parametrize("indent", [0, 2])
@pytest.mark.parametrize(
    "notes",
    [
        [["Notes"], ["x is in mg"]],
        [[], ["Source", "the registry"], ["Updated", "weekly"]],
        [["Note:", "rounded"]],
        [[], [None, "* provisional"], [], ["1) See the appendix"]],
    ],
)
def test_notes_under_the_table_are_skipped(tmp_path, frame, notes, indent, suffix):
    frame = frame.assign(g=["a", "b"] * 18)
    rows = [[None] * indent + list(row) for row in (frame, *frame.to_numpy(), *notes)]
    path = workbook(tmp_path / "a.xlsx", rows)
    if suffix == "csv":
        pd.DataFrame(map(pd.Series, rows)).to_csv(
            path := tmp_path / "a.csv", index=False, header=False
        )
    assert len(assert_fits_as("y ~ x + g", path, frame).predict(path)) == 36


@pytest.mark.parametrize("last", ["<5,,a", "n.d.,n.d.,a", "NA,NA,", ",,a"])
def test_a_last_row_without_numbers_is_no_note(tmp_path, frame, last):
    path = tmp_path / "a.csv"
    path.write_text(frame.assign(g=["a", "b"] * 18).to_csv(index=False) + last)
    assert len(fit("y ~ g", frame.assign(g=["a", "b"] * 18)).predict(path)) == 37


@pytest.mark.parametrize(("cells", "rows"), [("AA2:AB21", 19), ("$aa$2:$ab$38", 36)])
def test_a_range_picks_one_of_several_tables(tmp_path, frame, cells, rows):
    lines = [["x", "y", *[None] * 24, "x", "y"], *([9, 9, *[None] * 24, *r] for r in frame.values)]
    path = workbook(tmp_path / "a.xlsx", [["Two tables"], *lines, [], [*[None] * 26, 1, "male"]])
    assert_fits_as("y ~ x", File(path, range=cells), frame[:rows])


@pytest.mark.parametrize(
    ("separator", "name"),
    [(s, n) for s in " \t;" for n in ('"{}"', "{}", '"car {}"')] + [(",", '"{}"'), (",", "r{}")],
)
def test_row_names_as_r_writes_them(tmp_path, frame, separator, name):
    rows = [['"x"', '"y"'], *([name.format(n + 1), x, y] for n, x, y in frame.itertuples())]
    (tmp_path / "a.txt").write_text("\n".join(separator.join(map(str, row)) for row in rows))
    assert_fits_as("y ~ .", tmp_path / "a.txt", frame)


@pytest.mark.parametrize("seed", range(6))
def test_any_mix_of_spaces_and_tabs(tmp_path, frame, seed):
    rng, gaps = np.random.default_rng(seed), ["\t", " ", "  \t", "\t\t", "   "]
    rows = [f"{x}{rng.choice(gaps)}{y}{rng.choice(['', *gaps])}" for x, y in frame.to_numpy()]
    (tmp_path / "a.dat").write_text("\n".join([f"x{gaps[seed % 5]}y", *rows]))
    assert_fits_as("y ~ x", tmp_path / "a.dat", frame)


@pytest.mark.parametrize("place", range(3))
@pytest.mark.parametrize("address", ["1 Main St\nAnytown, XX, Nowhere", "Flat 2\n12, High St, Ely"])
def test_an_address_on_two_lines(tmp_path, frame, place, address):
    frame.insert(place, "note", ["ok"] * 20 + [address] + ["ok"] * 14 + [address])
    frame.to_csv(tmp_path / "a.csv", index=False)
    assert_fits_as("y ~ x", tmp_path / "a.csv", frame)


@pytest.mark.parametrize("mark", ["#NULL!", ".", "?", "#DIV/0!", "<NA>"])
def test_marks_of_missing_values_are_no_levels(tmp_path, frame, mark):
    path, marked = tmp_path / "a.csv", frame.assign(sex=[mark, "f", "m"] * 12)
    marked.to_csv(path, index=False)
    for formula in ("y ~ sex", "y ~ C(sex)"):
        assert_fits_as(formula, path, marked[marked.sex != mark])
    assert_fits_as("y ~ sex", File(path, na=[]), marked)


KINDS = {
    "integer categories": pd.Categorical([3, 1, 20, None] * 9),
    "float categories": pd.Categorical([0.5, 2.0] * 18),
    "date categories": pd.Categorical(pd.to_datetime(["2024-01-01", "2024-03-01"] * 18)),
    "intervals": pd.arrays.IntervalArray.from_breaks([0, 5, 10, 20])[[0, 1, 2] * 12],
    "periods": pd.period_range("2020", periods=36, freq="M"),
    "durations": pd.to_timedelta(np.arange(36), "h"),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("form", ["parquet", "feather", "streamed", "memory"])
def test_arrow_columns_are_as_the_frame_had_them(tmp_path, frame, kind, form, monkeypatch):
    monkeypatch.setattr(arrow, "BATCH_ROWS", 2)
    frame, path = frame.assign(k=KINDS[kind]), tmp_path / f"a.{form.replace('streamed', 'pq')}"
    if form != "memory":
        (frame.to_feather if form == "feather" else frame.to_parquet)(path)
    data = pa.table(frame) if form == "memory" else File(path, stream=form == "streamed")
    assert_fits_as("y ~ k", data, frame)


def test_bins_in_an_arrow_table(frame):
    frame = frame.assign(k=pd.cut(frame.x, [0, 1, 3, 4], right=False))
    assert_fits_as("y ~ k", pa.table(frame), frame)


def test_periods_are_read_in_a_new_process(tmp_path, frame):
    frame = frame.assign(k=KINDS["periods"])
    frame.to_parquet(tmp_path / "a.parquet")
    script = (
        "import sys, formulareg, pyarrow.parquet as pq\n"
        "for data in pq.ParquetFile(sys.argv[1]).read(), sys.argv[1]:\n"
        "    print(formulareg.fit('y ~ k', data).params['k'])"
    )
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path / "a.parquet"])
    assert list(map(float, output.split())) == pytest.approx([fit("y ~ k", frame).params["k"]] * 2)


def test_int96_dates_beyond_2262(tmp_path, frame):
    days = np.append(np.arange(35) * 400, 2_900_000)
    stored = pa.table({"y": frame.y, "t": days.astype("M8[D]").astype("M8[us]")})
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    pq.write_table(stored, tmp_path / "a.parquet", **options)
    assert_fits_as("y ~ t", tmp_path / "a.parquet", frame.assign(t=days))


@pytest.mark.parametrize("name", [None, "id"])
def test_a_stored_index_is_a_column_only_when_named(tmp_path, frame, name):
    frame = frame.sort_values("y").rename_axis(name)
    frame.to_parquet(tmp_path / "a.parquet")
    for data in (tmp_path / "a.parquet", pa.table(frame), lambda: [pa.table(frame)]):
        assert_fits_as("y ~ .", data, frame)
        if name:
            assert_fits_as("y ~ id", data, frame.reset_index())


@pytest.mark.parametrize(
    "keys",
    [
        [0.5, 1.0, 2.5],
        [-1, 0, 10],
        [True, False, True],
        ["01", "02", "10"],
        pd.Categorical([1, 2, 10]),
        pd.to_datetime(["2024-01-01", "2024-02-01", "2024-06-01"]),
        [datetime.date(2024, month, 1) for month in (1, 2, 6)],
    ],
)
def test_partition_keys_keep_their_type(tmp_path, frame, keys):
    frame = frame.assign(k=pd.Series(keys).repeat(12).array)
    frame.to_parquet(tmp_path / "parts", partition_cols=["k"])
    term = "C(k)" if isinstance(keys[0], str) else "k"
    assert_fits_as(f"y ~ x + {term}", tmp_path / "parts", frame)


def test_unfinished_and_superseded_files_are_not_fitted(tmp_path, frame, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("_t/k=1", "_t/_temporary/0/k=1"):
        (tmp_path / folder).mkdir(parents=True)
        frame.to_parquet(f"{folder}/a.parquet")
    for path in ("_t", "_t/**/*.parquet", "_t/**", "_t/*", "_t/k=1"):
        assert_fits_as("y ~ x", path, frame)
    (tmp_path / "_t/_delta_log").mkdir()
    for path in ("_t", "_t/**/*.parquet", "_t/k=1"):
        with pytest.raises(FormulaRegError, match="Delta Lake.*superseded"):
            fit("y ~ x", path)
    assert_fits_as("y ~ x", "_t/k=1/a.parquet", frame)


@pytest.mark.parametrize("is_large", [False, True])
def test_duckdb_relations(frame, monkeypatch, is_large):
    monkeypatch.setattr(reader, "LARGE_BYTES", 100 if is_large else 10**6)
    frame = frame.assign(g=["b", "a", None] * 12, hours=np.arange(36))
    with duckdb.connect() as database:
        columns = 'y, x::DECIMAL(6, 2) AS "x x", g, to_hours(hours) AS t'
        relation = database.from_arrow(pa.table(frame)).project(columns)
        frame = frame.assign(t=frame.hours / 24).rename(columns={"x": "x x"})
        result = assert_fits_as("y ~ `x x` + g + t", relation, frame)
        np.testing.assert_allclose(result.predict(relation), result.predict(frame))
        if is_large:
            with pytest.raises(FormulaRegError, match="one frame"):
                _ = result.resid
        else:
            assert len(result.resid) == 24
