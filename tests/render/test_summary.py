import io
import math
import pickle
import sys

import pytest
from kinds_of_fit import varied

from formulareg import compare, fit, pool
from formulareg.render.numbers import significant
from formulareg.render.summary import ratio_tables

HOSTILE = "<b>&$x_{1}$|*\\%#"


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (0.00015, "0.0001500"),
        (1.5e-9, "1.500e-09"),
        (123456.7, "123457"),
        (9.99996, "10.00"),
        (-2.5e12, "-2.500e+12"),
        (0.0, "0"),
    ],
)
def test_numbers_keep_their_significant_digits(value, text):
    assert significant(value) == text


@pytest.mark.parametrize(
    "options", [{}, {"ridge": "cv"}, {"loss": "absolute"}, {"absorb": "firm", "cluster": "firm"}]
)
@pytest.mark.parametrize("unit", [1.0, -1e-120])
def test_the_summary_fits_eighty_columns_and_names_every_coefficient(df, options, unit):
    data = df.assign(x=df.x * unit, g=df.g * 20)
    result = fit(
        "y ~ x * C(g, Treatment(reference=1)) + np.log(z) + bs(w, df=3) + h + year", data, **options
    )
    text = str(result.summary())
    assert max(map(len, text.splitlines())) <= 80
    for name, value in result.params.items():
        assert name in text
        assert significant(value) in text
    assert len(repr(result)) < 250


def test_markup_in_names_stays_text(df):
    result = fit("y ~ g", df.assign(g=df.g.replace("b", "z" + HOSTILE)))
    summary = result.summary()
    assert HOSTILE in str(summary)
    assert "<b>" not in result._repr_html_() + summary.to_markdown() + summary.to_latex()
    assert "&lt;b&gt;&amp;$x_{1}$" in summary.to_html()
    assert r"\&\$x\_\{1\}\$\textbar{}{*}\textbackslash{}\%\#" in summary.to_latex()
    assert r"\$x\_{1}\$\|\*\\%\#" in summary.to_markdown()


def test_a_numbered_name_starts_no_markdown_list(df):
    text = compare(fit("y ~ x", df), fit("y ~ z", df), names=["1. size", "- age"]).to_markdown()
    assert "- 1\\. size: " in text
    assert "\n\\- age against" in text


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_a_console_that_cannot_print_sigma(df, monkeypatch, encoding):
    console = io.TextIOWrapper(io.BytesIO(), encoding)
    monkeypatch.setattr(sys, "stdout", console)
    print(fit("y ~ 体重", df.rename(columns={"x": "体重"}), ridge=1).summary())
    console.seek(0)
    text = console.read()
    assert "sigma^2" in text
    assert max(map(len, text.splitlines())) <= 80


def test_ratios_keep_their_own_names_without_an_intercept():
    result = fit("visits ~ 0 + g + x", varied(), family="poisson")
    (table,) = ratio_tables(result._fit)
    assert [row[0] for row in table.rows] == ["x"]
    assert float(table.rows[0][1]) == pytest.approx(math.exp(result.params["x"]), abs=0.005)


def test_a_test_and_the_verification_read_as_words(df):
    result = fit("y ~ x + z", df)
    test, check = result.test("x = z"), result.verification
    assert repr(test) == f"F(1, {result.df_resid}) = {test.F:.4g}, p = {test.p:.3g}"
    for text in repr(check), check._repr_html_():
        assert "agrees with the closed form" in text and "coef_gap=" not in text
    assert check.agrees and check == pickle.loads(pickle.dumps(check))


def test_a_long_summary_can_break_between_pages():
    result = fit("y ~ C(patient)", varied(400))
    parts = result.summary().to_latex().split(r"\begin{tabular}")
    rows = [part.count("C(patient){[}") for part in parts if "Std. error &" in part]
    assert max(rows) == 40 and sum(rows) == len(result.params) - 1


def test_a_pooled_fit_with_only_absorbed_effects_has_a_summary(df):
    fits = [fit("y ~ 1", df.assign(y=df.y + shift * df.z), absorb="g") for shift in range(3)]
    text = str(pool(fits).summary())
    assert "R²" in text and "From imputing" not in text
