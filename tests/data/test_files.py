"""Reading files: the clean table, or an error that names the cause."""

import bz2
import csv
import datetime
import gzip
import io
import lzma
import subprocess
import sys
import tracemalloc
import unicodedata
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from formulareg import fit
from formulareg.data.files import File, Wanted, arrow, blocks, open_table, reader
from formulareg.data.pandas_metadata import PLAIN_TEXT
from formulareg.errors import FormulaRegError

CLEAN = "id,y,x,g\n1,1.5,10,a\n2,-2.25,30,b\n3,0.5,20,a\n4,4.0,50,c\n"
EXPECTED = {"y": [1.5, -2.25, 0.5, 4.0], "x": [10, 30, 20, 50], "g": ["a", "b", "a", "c"]}
NAMES = tuple(EXPECTED)
seeded = settings(
    max_examples=60,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)


def opened(path, names=NAMES, labels=(), **options):
    return open_table(File(path, **options), Wanted(tuple(names), frozenset(labels)))


def values(frame):
    if isinstance(frame, pa.Table):
        return frame.to_pydict()
    return {name: [None if pd.isna(v) else v for v in frame[name].tolist()] for name in frame}


@pytest.fixture
def write(tmp_path):
    def write(content, name="data.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def read(write, monkeypatch):
    """Reads text whole, and checks that chunks of a few rows give the same types and values."""

    def read(content, names=NAMES, labels=(), **options):
        path = write(content)
        whole = opened(path, names, labels, **options).read(names)
        with monkeypatch.context() as patch:
            patch.setattr(blocks, "BLOCK_BYTES", 48)
            chunks = list(opened(path, names, labels, **options).chunks(names))
            pieced = opened(path, names, labels, **options).read(names)
        for other in (pa.concat_tables(chunks), pieced):
            assert other.schema.equals(whole.schema, check_metadata=True)
            assert values(other) == values(whole)
        return whole

    return read


@pytest.fixture
def column(read):
    def column(cells, separator=",", label=False, **options):
        text = io.StringIO()
        csv.writer(text, delimiter=separator).writerows([("n", "x"), *enumerate(cells)])
        return read(text.getvalue(), ["x"], ["x"] if label else [], **options)

    return column


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


SHEET = [["id", *NAMES], *([n, *row] for n, row in enumerate(zip(*EXPECTED.values())))]
LAYOUTS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs and decimal commas": CLEAN.replace(",", "\t").replace(".", ","),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", "  "),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "bom": "\ufeff" + CLEAN,
    "no last newline": CLEAN.rstrip(),
    "empty rows": "\n" + CLEAN.replace("b\n", "b\n\n  \n,,,\n") + ",,,\n\n",
    "a row of separators": CLEAN.replace("b\n", "b\n,,,\n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators in rows": CLEAN.replace("\n", ",\n").replace("g,", "g"),
    "trailing separator in header": CLEAN.replace("g\n", "g,\n"),
    "title": "y against x by g\n\n" + CLEAN,
    "export details": "sep=,\nOutcome,y\nExported,2024-01-01,,\n" + CLEAN,
    "header case and padding": CLEAN.replace("y,x,g", " Y , X,G "),
    "padded cells": CLEAN.replace(",", " , "),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "quoted separator": CLEAN.replace("\n2,", '\n"2,x",'),
    "quoted newline": CLEAN.replace("\n2,", '\n"two\n""lines""",'),
    "inch marks": CLEAN.replace("\n2,", '\n2",').replace("\n4,", '\n4",'),
    "padding before quotes": CLEAN.replace(",a", ', "a"'),
    "a row of empty quotes": CLEAN.replace("b\n", 'b\n"","","",""\n'),
    "nul padding": CLEAN.replace("b\n", "b\0\n"),
    "written index": CLEAN.replace("id,", ","),
    "unicode minus": CLEAN.replace("-", "−"),
    "footnotes": CLEAN + "\nSource: the registry\n* estimated,,,\n",
    "repeated header": CLEAN.replace("b\n", "b\nid,y,x,g\n"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_give_the_clean_table(read, layout):
    frame = read(LAYOUTS[layout])
    assert values(frame) == EXPECTED
    assert (frame["y"].type, frame["x"].type) == (pa.float64(), pa.int64())
    assert frame.schema.field("g").metadata == PLAIN_TEXT


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("-2.25", "-2,25"), "line 3 has 5 cells"),
        (CLEAN.replace("3,0.5,", "0.5,"), "line 4 has 3 cells"),
        (CLEAN.replace("-2.25", "-2,25").replace("3,0.5,", "0.5,"), "line 3 has 5 cells"),
        ("y,x,g,note\n1,2,a,\n1,5,2,a,\n3,4,b,\n", "line 3 has 5 cells"),
        ("y,x,g\n1,5,2,a\n2,5,3,b\n", "line 2 has 4 cells"),
        (CLEAN + "5;1.5;2;drug b\n", "line 6 has 1 cell"),
        (CLEAN + "5,1.", "line 6 has 2 cells"),
        (CLEAN.replace(",b", ',"b'), "line 3: a quotation mark"),
        (CLEAN.replace(",a\n", ',"\n'), "line 2: a quotation mark"),
        (CLEAN.replace(",c", ',"c'), "line 5: a quotation mark"),
        (CLEAN.replace("2,-2.25,", ' "2,3",'), "line 3 has 3 cells"),
        ("y,x,g\n1,2,a,\n3,4,b,\n1,5,2,NA\n", "line 4 has 4 cells"),
        (CLEAN + "Total,3.75,110,\n", "line 6 looks like a row of totals"),
        (CLEAN + "Mean,0.9,27.5,\n\nSource: us\n", "line 6 looks like a row of totals"),
        (CLEAN.replace("b\n", "b\n,-0.75,40,Subtotal\n"), "line 4 looks like a row of totals"),
        (CLEAN.replace("a\n", "a\nMean,1,2,a\n"), "line 3 looks like a row of totals"),
        (CLEAN.replace("4,4.0", "Subtotal,-0.25,60,\n4,4.0"), "line 5 looks like a row of totals"),
        (CLEAN + "Mean,0.9,27.5,a\nStd. Dev.,2.6,17,a\n", "line 6 looks like a row of totals"),
        (
            CLEAN.replace("b\n", "b\nMean,-0.375,20,a\n") + "Mean,2.25,35,a",
            "line 4 looks like a row of totals",
        ),
        (
            "id,y,x,g\n" + "".join(f"P{n},{n},1,a\n" for n in range(6)) + "Mean,2.5,1,a\nSD,2,0,a",
            "line 8 looks like a row of totals",
        ),
        (
            "g,y,x\nN,1,2\nN,2,5\nSubtotal,3,7\nS,4,1\nS,3,2\nSubtotal,7,3\n",
            "line 4 looks like a row of totals",
        ),
        (CLEAN + "5,1,10,a\n,4.75,120,\n", "line 7 looks like a row of totals"),
        ("\n", "is empty"),
        (CLEAN.replace("b", "é").encode("cp1252"), 'encoding="cp1252"'),
        (CLEAN.encode("utf-16"), "encoding="),
        (CLEAN.replace("id,", "x,"), "more than one column is named 'x'"),
        (CLEAN.replace(",g", ",gg"), "no column 'g'. Did you mean 'gg'"),
    ],
)
def test_bad_layouts_are_refused(write, content, message):
    with pytest.raises(FormulaRegError, match=message):
        fit("y ~ x + g", write(content))


@pytest.mark.parametrize("fault", ["1,2,3,4,5", "Total,1,2,"])
def test_a_late_fault_is_named_by_its_line(write, monkeypatch, fault):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 1000)
    path = write("title\n" + CLEAN + "5,1.5,2,a\n" * 3000 + fault + "\n")
    with pytest.raises(FormulaRegError, match="line 3,007"):
        list(opened(path, ["y"]).chunks(["y"]))


@pytest.mark.parametrize("block_bytes", [2**15, 2**17, 2**22])
@pytest.mark.parametrize("row", ["Subtotal,9,9,a", '7,9,9," Итого "', ",9,9,a total", "MEAN,9,9,a"])
def test_a_total_in_the_middle_of_a_large_file_is_refused(write, monkeypatch, block_bytes, row):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", block_bytes)
    rows = "".join(f"{n},1.5,2,{n % 3}\n" for n in range(20_000))
    with pytest.raises(FormulaRegError, match="line 20,002 looks like a row of totals"):
        opened(write(f"id,y,x,g\n{rows}{row}\n{rows}")).read(["y"])


def test_a_rare_level_named_total_is_kept_in_a_large_file(write):
    rows = "1.5,2,Partial\n" * 5000
    content = f"y,x,g\n{rows}1,,Partial\n{rows}3,,Total\n{rows}"
    assert len(opened(write(content)).read(NAMES)) == 15_002


def test_a_repeated_header_of_years_is_no_data(read):
    content = "id,2020,2021\na,1,2\nid,2020,2021\nb,2020,2021\n"
    assert values(read(content, ["2020", "2021"])) == {"2020": [1, 2020], "2021": [2, 2021]}


def test_new_rows_keep_their_blanks_and_lose_their_footnotes(write, tmp_path):
    def x_of(path):
        return values(open_table(File(path), Wanted(("x",), blank_rows=True)).read(["x"]))["x"]

    assert x_of(write("x,z\n1,2\n,\n3,4\n,\n\n")) == [1, None, 3, None]
    assert x_of(write('x\n1\n""\n\n')) == [1, None]
    assert x_of(write("x,z\n1,2\n,\nSource: us,\n,\nNote: new,\n")) == [1]
    rows = [["x", "z"], [1, 2], [], ["Source: us"], [], ["Note: new"]]
    assert x_of(workbook(tmp_path / "a.xlsx", data=rows)) == [1]


def test_rows_that_resemble_totals_or_notes_are_kept(read):
    knees = "y,g\n1,Partial\n2,Total\n4,Partial\n3,Average\n7,Total\n"
    assert len(read(knees, ["y", "g"])) == 5
    stomachs = "y,g\n1,Partial\n2,Total\n4,Partial\n3,Subtotal\n5,Total\n"
    assert len(read(stomachs, ["y"])) == 5
    leukaemias = "y,type,subtype\n1,AML,M1\n2,ALL,\n4,AML,M2\n3,ALL,\n"
    assert len(read(leukaemias, ["y"])) == 4
    assert len(read("y,who\n3,Al\n1,Bo\n2,Cy\n5,Di\n4,Ed\n2,Max\n", ["y"])) == 6
    assert len(read("y\n" + "".join(f"{2**n}\n" for n in [0, *range(15)]), ["y"])) == 16
    assert values(read("who,y\nAnn Lee,1\nBo Ek,2\nCy Wu,\n", ["y"])) == {"y": [1, 2, None]}


def test_names_follow_the_formula(write):
    header = unicodedata.normalize("NFD", ",Durée ,x,X,µg,Unnamed: 0,k,k,")
    path = write(f"Trial 4\n{header}\n0,1,2,3,4,5,6,7,\n")
    assert opened(path, ["durée", "x", "μg", "knots"]).names == ["durée", "x", "X", "μg", "k", "k"]


@pytest.mark.parametrize("names", [(), ("y",), ("misspelt",)])
@pytest.mark.parametrize("layout", ["title", "export details", "decimal commas", "written index"])
def test_the_header_is_found_with_few_names(write, layout, names):
    assert opened(write(LAYOUTS[layout]), names).names[-3:] == ["y", "x", "g"]


@pytest.mark.parametrize(
    ("cells", "options", "expected", "dtype"),
    [
        (["1", "", "NA", "#N/A", " NULL ", "3"], {}, [1, None, None, None, None, 3], "int64"),
        (["1"] * 150 + ["2.5"], {}, [1] * 150 + [2.5], "float64"),
        (["1234567890123456789", "7"], {}, [1234567890123456789, 7], "int64"),
        (["1234567890123456789", ""], {}, [1234567890123456789, None], "int64"),
        (["-99", "-099", "2"], {"na": [-99]}, [None, None, 2], "int64"),
        (["1.234", "2.500"], {}, [1.234, 2.5], "float64"),
        (["1,234.5", "12", "12,34,567"], {}, [1234.5, 12, 1234567], "float64"),
        (["1,234", "1,234,567"], {}, [1234, 1234567], "int64"),
        (["1.234"] * 150 + ["2,5"], {"separator": ";"}, [1234] * 150 + [2.5], "float64"),
        (["1\u202f234,5", "1'000"], {"separator": ";"}, [1234.5, 1000], "float64"),
        (["1,234", "5"], {"decimal": ","}, [1.234, 5], "float64"),
        (["1,234", "5"], {"thousands": ","}, [1234, 5], "int64"),
        (["1.234", "5"], {"thousands": "."}, [1234, 5], "int64"),
        (["-99", "-99.0", "?", "2.5"], {"na": [-99, "?"]}, [None, None, None, 2.5], "float64"),
        (["TRUE", "false"], {}, [True, False], "bool"),
        (["TRUE", "NA"], {}, [True, None], "bool"),
        (["", ""], {}, [None, None], "float64"),
        (["2", "10", "-1"], {"label": True}, [2, 10, -1], "int64"),
        (["1234567890123456789", ""], {"label": True}, [1234567890123456789, None], "int64"),
        (["0.5", "10", "2.0"], {"label": True}, [0.5, 10, 2], "float64"),
    ],
)
def test_typed_columns(column, cells, options, expected, dtype):
    frame = column(cells, **options)
    assert values(frame)["x"] == expected
    assert frame["x"].type == dtype


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        (["None", "F", "T"], {}),
        (["T", "F"], {}),
        (["NA", "EU"], {"na": []}),
        (["1.50"] * 150 + ["n.d.", "<5"], {}),
        (["1"] * 150 + ["0x1F"], {}),
        (["1"] * 150 + ["2024-01-31"], {}),
        (["1.5"] * 150 + ["nan"], {"na": []}),
        (["7"] * 150 + ["0x7", "+7"], {"label": True}),
        (["5 mg", "10 mg"] * 5, {}),
        (["1.2.10", "1.3.11"], {}),
        (["7"] * 150 + ["007"], {"label": True}),
        (["7"] * 150 + ["A7"], {"label": True}),
        (["1.1", "1.10"], {"label": True}),
        (["1e3", "1000"], {"label": True}),
        (["9999999999999999998", "9999999999999999999"], {"label": True}),
        (["01/02/2024", "03/04/2024"], {"label": True}),
    ],
)
def test_text_stays_as_written(column, cells, options):
    assert values(column(cells, **options))["x"] == cells


def test_levels_are_tidied(column):
    cells = ["é a", unicodedata.normalize("NFD", " é\xa0a "), "  "]
    assert values(column(cells))["x"] == ["é a", "é a", None]


def test_numbers_beside_an_odd_cell_are_written_plainly(column):
    assert values(column(["1,5", "2,5", "n.d."], ";"))["x"] == ["1.5", "2.5", "n.d."]


def test_other_columns_settle_the_decimal_mark(read):
    assert values(read("y;x\n0,5;1.234\n1;5\n", ["x"])) == {"x": [1234, 5]}
    assert values(read("y;x\n0.5;1.234\n1;5\n", ["x"])) == {"x": [1.234, 5]}
    assert values(read('y,x\n"1,2",1.234\n1,5\n', ["x"])) == {"x": [1.234, 5]}


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (["1,234", "5"], {}, r"'1,234' \(data row 1\).*\n.*decimal=.,.*thousands=.,"),
        (["5", "1.234"], {"separator": ";"}, r'File\(path, decimal="."\)'),
        (["1.5", "2.5", "3,5"], {}, "'3,5'"),
        (["1.5", "2.5"], {"decimal": ","}, "'1.5'"),
        (["01/02/2024", "03/04/2024"], {}, "dayfirst=True"),
        (["24/01/31", "23/02/28"], {}, "year first or day first"),
        (["31/01/2024", "01/31/2024"], {}, "cannot all be read"),
        (["31/01/2024"], {"dayfirst": False}, "cannot all be read month first"),
        (["2024-01-31", "2024-02-30"], {}, "'2024-02-30'"),
        (["31-Jan-55", "30-Jan-85"], {}, "'31-Jan-55'"),
        (["2024-01-31", "2024-02-01", "soon"], {}, r"'soon' \(data row 3\)"),
        ([f"{n}.5 kg" for n in range(20)], {}, "units"),
        ([f"${n},000" for n in range(1, 20)], {}, "units"),
    ],
)
def test_doubtful_spellings_are_refused(column, cells, options, message):
    with pytest.raises(FormulaRegError, match=message):
        column(cells, **options)


@pytest.mark.parametrize(
    "spelling",
    ["%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%B %d, %Y"]
    + ["%d-%b-%y", "%d%b%Y", "%m/%d/%y"],
)
@pytest.mark.parametrize("clock", ["", " %H:%M:%S", " %I:%M %p"])
def test_dates(column, spelling, clock):
    times = [(0, 5), (13, 30)] if clock else [(0, 0), (0, 0)]
    dates = [datetime.datetime(2024, 2, 1, *times[0])] * 9
    dates.append(datetime.datetime(2023, 12, 31, *times[1]))
    frame = column([date.strftime(spelling + clock) for date in dates] + [""])
    assert pa.types.is_timestamp(frame["x"].type)
    assert values(frame)["x"] == [*dates, None]


def test_date_options_and_zones(column):
    assert column(["01/02/2024"], dayfirst=True)["x"][0].as_py() == pd.Timestamp("2024-02-01")
    assert column(["01/02/2024"], dayfirst=False)["x"][0].as_py() == pd.Timestamp("2024-01-02")
    assert column(["2024-01-01T12:00+02:00"])["x"][0].as_py() == pd.Timestamp("2024-01-01 10:00")


@seeded
@given(
    rows=st.lists(
        st.tuples(
            st.text('ab ,;"\n\t|', max_size=4),
            st.floats(allow_nan=False),
            st.none() | st.integers(-(2**52), 2**52),
            st.text('abé,;"|\n', max_size=4).map("g{}g".format),
        ),
        min_size=1,
        max_size=10,
    ),
    separator=st.sampled_from(",;\t|"),
    newline=st.sampled_from(["\n", "\r\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_the_csv_module_writes_is_read_back(read, rows, separator, newline, quoting):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator=newline, quoting=quoting)
    writer.writerows([("note", *NAMES), *rows])
    try:
        frame = read(text.getvalue(), decimal=".")
    except FormulaRegError as error:
        assume("row of totals" not in str(error))  # a drawn row can be the exact mean of the rest
        raise
    assert values(frame) == dict(zip(NAMES, map(list, list(zip(*rows))[1:])))


@seeded
@given(st.lists(st.text("0123456789.,/-+eE a", min_size=1, max_size=6), min_size=1, max_size=25))
def test_any_column_is_read_alike_in_chunks_or_refused(column, cells):
    labels = values(column(cells, ";", label=True))["x"]
    if not any("." in cell or "," in cell for cell in cells):
        assert [str(label) for label in labels] == [cell.strip() or "None" for cell in cells]
    try:
        assert len(column(cells, ";")) == len(cells)
    except FormulaRegError as error:
        assert "'x'" in str(error)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_encodings(read, encoding):
    frame = read((CLEAN.replace("b", "é") * 5).encode(encoding), encoding=encoding)
    assert values(frame)["g"] == ["a", "é", "a", "c"] * 5
    assert values(read(("Été à Évry\n" + CLEAN).encode(encoding), encoding=encoding)) == EXPECTED


def test_compression_and_standard_input(write, tmp_path, monkeypatch):
    for suffix, module in {"gz": gzip, "bz2": bz2, "xz": lzma}.items():
        path = write(module.compress(CLEAN.encode()), f"a.CSV.{suffix}")
        assert values(opened(path).read(NAMES)) == EXPECTED
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.csv", CLEAN)
    assert values(opened(tmp_path / "a.zip").read(NAMES)) == EXPECTED
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode())))
    piped = opened("-")
    assert values(piped.read(NAMES)) == values(next(piped.chunks(NAMES))) == EXPECTED


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet", "feather", "dta"])
def test_every_format_gives_the_same_values(tmp_path, suffix):
    frame = pd.DataFrame(EXPECTED).assign(
        k=pd.array([1, None, 3, 4], dtype="Int32"),
        day=pd.to_datetime(["2024-01-31", "2024-02-01", None, "1960-05-05"]),
    )
    path = tmp_path / f"data.{suffix}"
    stored = frame.rename(columns=str.upper)
    if suffix == "dta":
        stored.to_stata(path, write_index=False)
    else:
        getattr(stored, {"xlsx": "to_excel"}.get(suffix, f"to_{suffix}"))(path)
    source = opened(path, frame.columns, stream=True)
    assert source.names == list(frame)
    assert values(source.read(source.names)) == values(frame)
    assert [values(chunk) for chunk in source.chunks(["x", "y"])] == [values(frame[["x", "y"]])]
    assert source.is_large(["y"]) == (suffix not in ("xlsx", "dta"))
    assert values(source.read([])) == values(frame.iloc[:, :1])
    path.write_bytes(b"\xff\x00damaged")
    with pytest.raises(FormulaRegError, match=f"data.{suffix}"):
        opened(path).read(NAMES)


def test_excel_sheets_titles_and_totals(tmp_path):
    path = tmp_path / "book.xlsx"
    data = [["Trial 4"], [], *SHEET[:3], [], *SHEET[3:], [], ["Source: the registry"]]
    workbook(path, notes=[["y", "the response"]], blank=[], data=data)
    assert values(opened(path).read(NAMES)) == EXPECTED
    workbook(path, old=SHEET[:2], new=SHEET)
    with pytest.raises(FormulaRegError, match="'old', 'new'.*\n.*sheet="):
        opened(path)
    for sheet in ("new", 1):
        assert values(opened(path, sheet=sheet).read(NAMES)) == EXPECTED
    with pytest.raises(FormulaRegError, match="Did you mean 'new'"):
        opened(path, sheet="neww")
    workbook(path, data=[[], *SHEET, ["Total", 3.75, 110]])
    with pytest.raises(FormulaRegError, match="row 7 looks like a row of totals"):
        opened(path).read(NAMES)


@pytest.mark.parametrize("suffix", ["ods", "xls"])
def test_other_workbook_formats(tmp_path, suffix):
    path, day = tmp_path / f"book.{suffix}", datetime.datetime(2024, 1, 31)
    rows = [["Trial 4"], [*SHEET[0], "day"], *([*row, day] for row in SHEET[1:]), ["Source: us"]]
    sheets = {"notes": [["y", "the response"]], "data": rows}
    if suffix == "ods":
        pytest.importorskip("odf")
        with pd.ExcelWriter(path, engine="odf") as book:
            for name, cells in sheets.items():
                frame = pd.DataFrame(map(dict, map(enumerate, cells)))
                frame.to_excel(book, sheet_name=name, header=False, index=False)
    else:
        xlwt = pytest.importorskip("xlwt")
        book, as_date = xlwt.Workbook(), xlwt.easyxf(num_format_str="yyyy-mm-dd")
        for name, cells in sheets.items():
            sheet = book.add_sheet(name)
            for row, line in enumerate(cells):
                for place, cell in enumerate(line):
                    sheet.write(row, place, cell, *([as_date] if cell is day else []))
        book.save(path)
    assert values(opened(path).read([*NAMES, "day"])) == EXPECTED | {"day": [day] * 4}


def test_excel_numbers_are_never_reinterpreted(tmp_path):
    path = workbook(tmp_path / "a.xlsx", data=[["x", "y", "g"], [1.234, "1,5", "007"], [2, 3, 7]])
    expected = {"y": [1.5, 3], "x": [1.234, 2], "g": ["007", "7"]}
    assert values(opened(path, labels=["g"]).read(NAMES)) == expected
    assert values(opened(path, labels=["g"], decimal=",").read(NAMES)) == expected
    workbook(path, data=[["x"], [1.234], ["1,5"]])
    with pytest.raises(FormulaRegError, match="decimal mark"):
        opened(path).read(["x"])


def test_a_stored_number_among_text_labels_keeps_its_digits(tmp_path):
    path = workbook(tmp_path / "a.xlsx", data=[["g"], [0.125], ["placebo"]])
    assert values(opened(path, ["g"], ["g"]).read(["g"])) == {"g": ["0.125", "placebo"]}


def test_only_declared_factors_are_factors(tmp_path):
    frame = pd.DataFrame({"g": pd.Categorical(["lo", "hi"], ["lo", "hi"]), "t": ["b", ""]})
    frame.to_stata(tmp_path / "a.dta")
    stata = opened(tmp_path / "a.dta").read(["g", "t"])
    assert list(stata["g"].cat.categories) == ["lo", "hi"]
    assert values(stata)["t"] == ["b", None]
    frame.to_parquet(tmp_path / "a.parquet")
    parquet = opened(tmp_path / "a.parquet").read(["g", "t"])
    assert list(parquet["g"].to_pandas().cat.categories) == ["lo", "hi"]
    assert not parquet.schema.field("g").metadata
    assert parquet.schema.field("t").metadata == {b"formulareg": b"text"}


def test_a_measurement_with_one_value_label_is_no_factor(tmp_path):
    frame = pd.DataFrame({"age": [31, 45, 99, None, 52]})
    frame.to_stata(tmp_path / "a.dta", value_labels={"age": {99: "refused"}})
    ages = opened(tmp_path / "a.dta").read(["age"])
    assert not isinstance(ages["age"].dtype, pd.CategoricalDtype)
    assert values(ages)["age"] == [31, 45, 99, None, 52]


def test_folders_and_patterns(write, tmp_path):
    write("y,g\n1,7\n", "parts/b.csv")
    write("g,y\nA,2.5\n", "parts/c/c.csv")
    write("y,g\n", "parts/a.csv")
    write("junk", "parts/_SUCCESS")
    for path in (tmp_path / "parts", tmp_path / "parts" / "**" / "*.csv"):
        source = opened(path, labels=["g"])
        assert values(pa.concat_tables(source.chunks(["y", "g"]))) == {
            "y": [1, 2.5],
            "g": ["7", "A"],
        }
    before = source.stamp()
    assert before == source.stamp()
    write("y,h\n1,2\n", "parts/d.csv")
    assert before != source.stamp()
    with pytest.raises(FormulaRegError, match="different columns.*'h', 'g'"):
        opened(tmp_path / "parts")


def test_partitioned_parquet(tmp_path):
    data = {"y": [1.0, 2.0, 3.0], "year": [2023, 2024, 2024], "site": ["a/b", "c", None]}
    root = tmp_path / "run=1"
    pq.write_to_dataset(pa.table(data), root, partition_cols=["year", "site"])
    for path in (root, root / "*" / "*" / "*.parquet"):
        source = opened(path, data)
        assert source.names == list(data)
        assert values(source.read(source.names).sort_by("y")) == data
    assert values(opened(root, data).read(["year"])) == {"year": [2023, 2024, 2024]}


def test_parquet_chunks_share_one_schema(tmp_path, monkeypatch):
    monkeypatch.setattr(arrow, "BATCH_ROWS", 10)
    day = datetime.date(2024, 1, 31)
    first = pa.table({"y": range(25), "g": [None] * 25, "d": [day] * 25})
    pq.write_table(first, tmp_path / "a.parquet", row_group_size=2)
    pq.write_table(pa.table({"d": [day], "g": ["a"], "y": [0.5]}), tmp_path / "b.parquet")
    source, names = opened(tmp_path), ["y", "g", "d"]
    chunks = list(source.chunks(names))
    assert len(chunks) > 2 and max(map(len, chunks)) < 15
    assert values(pa.concat_tables(chunks)) == values(source.read(names))
    assert values(source.read(names)) == {
        "y": [*range(25), 0.5],
        "g": [None] * 25 + ["a"],
        "d": [datetime.datetime(2024, 1, 31)] * 26,
    }
    pq.write_table(pa.table({"d": [day], "g": [1], "y": [0.5]}), tmp_path / "c.parquet")
    with pytest.raises(FormulaRegError, match="'g' has types that do not go together"):
        opened(tmp_path).read(names)


def test_size_decides_streaming(write, monkeypatch):
    monkeypatch.setattr(reader, "LARGE_BYTES", 16_000)
    path = write(CLEAN + "5,1.5,2,a\n" * 1000)
    assert opened(path).is_large(NAMES) and not opened(path).is_large(["y"])
    assert not opened(path, stream=False).is_large(NAMES)


def test_chunks_do_not_pile_up(write, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 2**14)
    rows = 150_000
    source = opened(write("y,x,g\n" + "1.5,2,a\n" * rows))
    before, peak = pa.total_allocated_bytes(), 0
    tracemalloc.start()
    try:
        lengths = []
        for chunk in source.chunks(NAMES):
            lengths.append(len(chunk))
            peak = max(peak, pa.total_allocated_bytes() - before)
        peak += tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert sum(lengths) == rows
    assert peak < rows * 8 * len(NAMES) / 2


def test_bad_paths_and_options(write, tmp_path):
    path = write(CLEAN)
    for where, options, message in [
        (tmp_path / "dtaa.csv", {}, "Did you mean 'data.csv'"),
        ("s3://bucket/data.csv", {}, "is a URL"),
        (write("{}", "a.json"), {}, "not read"),
        (path, {"sheet": "a"}, "sheet=.*no meaning"),
        (write("", "a.parquet"), {"decimal": ","}, "decimal=.*no meaning"),
        (path, {"range": "A1:B9"}, "range=.*no meaning"),
        (path, {"range": "1-9"}, "no range of cells"),
        (path, {"decimal": ";"}, "not known"),
        (path, {"decimal": ",", "thousands": ","}, "both"),
        (path, {"encoding": "utf-9"}, "not known"),
    ]:
        with pytest.raises(FormulaRegError, match=message):
            opened(where, **options)


def test_csv_needs_no_optional_package(write):
    script = (
        "import sys; sys.modules.update(duckdb=None, dask=None, polars=None)\n"
        "from formulareg.data.files import File, Wanted, open_table\n"
        "print(*open_table(File(sys.argv[1]), Wanted()).read(['g'])['g'])"
    )
    output = subprocess.check_output([sys.executable, "-c", script, write(CLEAN)], text=True)
    assert output.split() == EXPECTED["g"]


@pytest.mark.parametrize("names", [[0, 1], [1, 2], [0, 1, 2]])
def test_rows_that_equal_a_header_of_small_numbers_are_data(tmp_path, names):
    frame = pd.DataFrame(
        np.random.default_rng(0).integers(3, size=(200, len(names))), columns=names
    )
    frame.to_csv(tmp_path / "a.csv", index=False)
    frame.to_excel(tmp_path / "a.xlsx", index=False)
    formula = f"`{names[1]}` ~ `{names[0]}`"
    for path in (tmp_path / "a.csv", tmp_path / "a.xlsx"):
        assert fit(formula, path).params.tolist() == pytest.approx(
            fit(formula, frame).params.tolist()
        )


def test_a_repeated_header_of_numbers_unlike_the_rows_is_skipped(read):
    content = "2020,2021\n1.5,2\n2020,2021\n3.5,4\n"
    assert values(read(content, ["2020", "2021"])) == {"2020": [1.5, 3.5], "2021": [2, 4]}


@pytest.mark.parametrize("levels", [["0", "mean", "median"], ["1", "2", "average", "4", "5"]])
def test_a_level_named_mean_among_numbered_levels_is_data(write, levels):
    rows = "".join(f"{n},{levels[n % len(levels)]}\n" for n in range(60))
    assert len(opened(write("y,g\n" + rows)).read(["y"])) == 60


@pytest.mark.parametrize(
    ("levels", "new", "expected"),
    [
        (["1", "2", "3+"], [2.0, 1.0], [1, 0]),
        (["True", "False", "unknown"], [False, True], [1, 0]),
        (["0.125", "0.1250", "none"], ["0.1250", "0.125"], [1, 0]),
        (["0.125", "0.5", "none"], [0.125, "none"], [0, 2]),
    ],
)
def test_new_rows_find_text_levels_however_the_file_spells_them(tmp_path, levels, new, expected):
    result = fit("y ~ C(g)", {"g": levels * 2, "y": [0, 1, 2] * 2})
    pd.DataFrame({"g": new}).to_csv(tmp_path / "a.csv", index=False)
    pd.DataFrame({"g": new}).to_excel(tmp_path / "a.xlsx", index=False)
    for path in (tmp_path / "a.csv", tmp_path / "a.xlsx"):
        assert result.predict(path).tolist() == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("formula", ["y ~ g", "y ~ C(g)"])
def test_a_workbook_of_mixed_labels_is_predicted_by_its_own_fit(tmp_path, formula):
    rows = [[g, y] for y, g in enumerate([1.234, "low", "high", "none"] * 2)]
    path = workbook(tmp_path / "a.xlsx", data=[["g", "y"], *rows])
    result = fit(formula, path)
    assert result.predict(path).tolist() == pytest.approx(result.fittedvalues.tolist())


@pytest.mark.parametrize(("separator", "mark"), [(",", "."), (";", ",")])
def test_values_under_a_limit_are_not_to_be_called_missing(write, separator, mark):
    cells = ["<2" if n % 7 == 0 else f"{n + 2}{mark}5" for n in range(30)]
    rows = "".join(f"{n % 5}{separator}{cell}\n" for n, cell in enumerate(cells))
    with pytest.raises(FormulaRegError, match="(?s)'<2'.*Keep each at its limit") as error:
        fit("y ~ x", write(f"y{separator}x\n{rows}"))
    assert "na=" not in str(error.value)
