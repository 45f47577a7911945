"""Rows that sum up others are refused wherever they are, and data that resembles them is not."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from synthetic_tables import ORDINARY, ordinary, summarised

from formulareg import File, FormulaRegError, fit
from formulareg.cli import main
from formulareg.data.files import Wanted, blocks, open_table


def read(path, names=("v0", "v1"), **options):
    table = open_table(File(path, **options), Wanted(tuple(names)))
    return list(table.chunks(names)) if options.get("stream") else table.read(names)


@pytest.fixture
def saved(tmp_path):
    def saved(frame, suffix="csv", **options):
        path = tmp_path / f"table.{suffix}"
        (frame.to_csv if suffix == "csv" else frame.to_excel)(path, index=False, **options)
        return path

    return saved


@pytest.mark.parametrize("above", [False, True])
@pytest.mark.parametrize("label", ["{} Total", "Yhteensä", "", "{}"])
@pytest.mark.parametrize("statistic", ["sum", "mean"])
@pytest.mark.parametrize("kind", ["amounts", "counts", "centred"])
def test_subtotals_under_any_label(saved, kind, statistic, label, above):
    frame = summarised(kind, np.random.default_rng(0), [12, 7, 15], 2, statistic, label, above)
    lines = "2|15|23" if above else "14|22|38"
    with pytest.raises(FormulaRegError, match=f"line ({lines}) looks .* holds the {statistic} of"):
        read(saved(frame))


@pytest.mark.parametrize("sizes", [[1, 1, 6, 1, 9], [2] * 9, [40]])
@pytest.mark.parametrize("form", ["plain", "decimal commas", "workbook"])
def test_subtotals_with_no_column_of_labels(saved, sizes, form):
    frame = summarised("amounts", np.random.default_rng(1), sizes, 2, "sum", "").drop(columns="g")
    options = {"sep": ";", "decimal": ","} if form == "decimal commas" else {}
    with pytest.raises(FormulaRegError, match="looks like a row of totals"):
        read(saved(frame, "xlsx" if form == "workbook" else "csv", **options))


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("start", "row"), [(0, 25_000), (17_003, 17_050), (0, 30_000), (0, 0)])
def test_one_total_anywhere_in_a_large_file(saved, monkeypatch, stream, start, row):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 2**14)
    values = np.random.default_rng(2).uniform(0, 9, (30_000, 2)).round(2)
    values = np.insert(values, row, values[start : row or None].sum(axis=0).round(2), axis=0)
    with pytest.raises(FormulaRegError, match=f"line {row + 2:,} looks like a row of totals"):
        read(saved(pd.DataFrame(values).add_prefix("v")), stream=stream)


@pytest.mark.parametrize("statistic", ["sum", "mean", "median"])
def test_a_closing_row_is_found_by_columns_that_the_formula_leaves_out(saved, statistic):
    frame = summarised("amounts", np.random.default_rng(3), [40], 5, statistic, "All")
    frame["rate"] = (frame.v0 / frame.v1).round(3)
    with pytest.raises(FormulaRegError, match=f"line 42 .* {statistic} of 40"):
        read(saved(frame), ["rate"])


@pytest.mark.parametrize("kind", ORDINARY)
def test_ordinary_data_is_kept(saved, kind):
    rng = np.random.default_rng(4)
    for rows in [8, 20, 50, 200] * 3 + [6000]:
        assert len(read(saved(ordinary(kind, rng, rows)), ["v0"])) == rows


@pytest.mark.parametrize("name", ["grunfeld", "longley", "macrodata", "statecrime", "stackloss"])
def test_public_data_is_kept(saved, name):
    frame = getattr(sm.datasets, name).load_pandas().data
    assert len(read(saved(frame), list(frame))) == len(frame)


def test_totals_can_be_kept(saved, capsys):
    frame = summarised("amounts", np.random.default_rng(5), [9, 9], 2, "sum", "Total")
    path = saved(frame)
    with pytest.raises(FormulaRegError, match="keep_totals=True"):
        fit("v0 ~ v1", path)
    kept = fit("v0 ~ v1", File(path, keep_totals=True))
    assert kept.params.tolist() == pytest.approx(np.polyfit(frame.v1, frame.v0, 1)[::-1])
    assert main(["fit", "v0 ~ v1", str(path), "--keep-totals", "--json"]) == 0
    assert '"nobs": 20' in capsys.readouterr().out


@pytest.mark.parametrize("block_bytes", [2**15, 2**22])
@pytest.mark.parametrize("row", ["Yhteensä,30000,40000,1", ",30000,40000,1", "Keskiarvo,1.5,2,1"])
def test_a_true_total_in_the_middle_needs_no_known_label(tmp_path, monkeypatch, block_bytes, row):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", block_bytes)
    rows = "".join(
        f"{n},{1.5 + (n - 9999.5) / 50},{2 + (-1) ** n * (n // 2 % 97 + 1)},{n % 3}\n"
        for n in range(20_000)
    )
    (path := tmp_path / "table.csv").write_text(f"id,y,x,g\n{rows}{row}\n{rows}", "utf-8")
    with pytest.raises(FormulaRegError, match="line 20,002 looks like a row of totals"):
        read(path, ["y"])


def test_a_sum_that_is_lost_to_rounding_is_no_match(saved):
    assert len(read(saved(pd.DataFrame({"v0": [1.5e20, 1.0, 13334.0, 0.5]})), ["v0"])) == 4
