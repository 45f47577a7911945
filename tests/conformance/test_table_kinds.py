"""Every kind of fit goes into a table, in every format, with the fit's own numbers."""

import re

import numpy as np
import pytest
from kinds_of_fit import KINDS, fitted
from numpy.testing import assert_allclose, assert_array_equal
from table_readers import as_rendered, by_label, from_csv, from_docx, from_html, from_latex

from formulareg import load, table

NUMBERS = ["estimate", "se", "lower", "upper", "p"]
NUMBER = r"-?\d[\d,]*(?:\.\d+)?(?:e[-+]\d+)?"


def assert_rounded(text, value):
    """The text is the value, to the last digit that it shows."""
    digits, _, exponent = text.replace(",", "").partition("e")
    unit = 10.0 ** (int(exponent or 0) - len(digits.partition(".")[2]))
    assert abs(float(text.replace(",", "")) - value) <= 0.5001 * unit, (text, value)


@pytest.mark.parametrize("kind", KINDS)
def test_every_format_has_the_fits_own_numbers(kind, tmp_path):
    result = fitted(kind)
    own = result.table().reindex(columns=NUMBERS)
    made = table(result, statistic=["se", "ci", "p"], stars=True)
    frame = made.to_frame().droplevel("fit")
    assert sorted(frame.index) == sorted(own.index)
    own = own.loc[frame.index]
    assert_array_equal(frame[NUMBERS].to_numpy(float), own.to_numpy(float))

    cells = by_label(made)
    assert cells["Observations"] == [f"{result.nobs:,}"]
    for (name, row), plain in zip(own.iterrows(), from_csv(made.to_csv())[1:]):
        assert plain[0] == frame.label[name]
        estimate, *others = cells[plain[0]]
        if np.isnan(row.estimate):
            assert estimate == plain[1] == ("aliased" if name in result.aliased else "not finite")
            continue
        assert_array_equal(
            [float(cell.replace("'-inf", "-inf") or "nan") for cell in plain[1:6]], row
        )
        assert estimate.count("*") == sum(row.p < level for level in (0.05, 0.01, 0.001))
        shown = re.findall(NUMBER, " ".join([estimate, *others]).replace(", ", " "))
        expected = (
            row.clip(lower=[-np.inf] * 4 + [0.001]).replace([-np.inf, np.inf], np.nan).dropna()
        )
        for text, value in zip(shown, expected, strict=True):
            assert_rounded(text, value)

    rows = from_html(made.to_html())
    assert from_html(as_rendered(made.to_markdown())) == rows
    in_word = from_docx(made.to_docx(tmp_path / "t.docx"))
    assert [[cell.replace("−", "-") for cell in row] for row in in_word] == rows
    figures = [
        row[1] for row in rows if re.fullmatch(rf"[\[(]?{NUMBER}(, {NUMBER})?[])*]*", row[1])
    ]
    in_latex = iter(row[1] for row in from_latex(made.to_latex()))
    assert all(cell in in_latex for cell in figures)  # and in the same order
    assert all(cell in made.to_text() for cell in figures)


@pytest.mark.parametrize("kind", KINDS)
def test_ratios_are_the_fits_own_and_a_saved_model_gives_the_same_table(kind, tmp_path):
    result = fitted(kind)
    made = table(result, alpha=0.1)
    frame = made.to_frame().droplevel("fit")
    is_ratio = frame.measure.str.contains("[Rr]atio").any()
    own = (result.ratios(alpha=0.1) if is_ratio else result.table(0.1)).reindex(columns=NUMBERS)
    assert sorted(frame.index) == sorted(own.index)
    assert_allclose(frame[NUMBERS].to_numpy(float), own.loc[frame.index].to_numpy(float))
    result.save(tmp_path / "m.json")
    assert table(load(tmp_path / "m.json"), alpha=0.1).to_html() == made.to_html()


def test_all_the_kinds_share_one_table():
    results = {kind: fitted(kind) for kind in KINDS}
    made = table(results, keep="x", statistic="se")
    slopes = made.to_frame().estimate.xs("x", level="coefficient").to_dict()
    assert slopes == {kind: own.params["x"] for kind, own in results.items() if "x" in own.params}
    assert {len(row) for row in from_html(made.to_html())} == {len(KINDS) + 1}
    assert max(map(len, made.to_text().splitlines())) <= 80
