"""The page as its recipient meets it: plain words that agree with its figures, for every fit."""

import csv
import html
import io
import re
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from conftest import synthetic
from test_report import assert_rounded, section, table_row, words

from formulareg import (
    FormulaRegError,
    FormulaRegWarning,
    NeweyWest,
    Repeated,
    compare,
    datasets,
    fit,
)
from formulareg.render.numbers import rounded
from formulareg.render.report import page

LABELS = {"y_raw": "cost", "x_raw": "dose", "z_raw": "weight", "g_raw": "ward", "f_raw": "doctor"}
CODE = r'\w="|\w=[ .,]|\w\(\)|result\.|\[T\.|_raw|HC\d|CR\d|\de\+\d|bsorb|Newton|cautious'
TERMS = "x_raw + log(z_raw) + g_raw"
KINDS = {
    "least squares": (f"y_raw ~ {TERMS}", {}),
    "robust": (f"y_raw ~ {TERMS} + I(x_raw**2)", {"se": "HC3"}),
    "serial": ("y_raw ~ bs(x_raw, df=4) + g_raw", {"se": NeweyWest(2)}),
    "aliased": (f"y_raw ~ {TERMS} + I(2 * x_raw)", {}),
    "absorbed": (f"log(y_raw) ~ {TERMS}", {"absorb": "f_raw", "cluster": "f_raw", "se": "CR3"}),
    "ridge": (f"y_raw ~ {TERMS}", {"ridge": "cv"}),
    "median": (f"y_raw ~ {TERMS}", {"loss": "absolute"}),
    "shares": (f"I(y_raw > 4e9) ~ {TERMS}", {}),
    "separated": ("I((y_raw > 4e9) & (g_raw != 'c')) ~ x_raw + g_raw", {"family": "binomial"}),
    "gamma": (f"y_raw ~ {TERMS}", {"family": "gamma"}),
    "censored": (f"Surv(y_raw, seen) ~ {TERMS}", {}),
    "mixed": (f"y_raw ~ {TERMS} + (1 | f_raw)", {}),
}


@pytest.fixture
def drawn():
    return []


@pytest.fixture
def write(tmp_path, monkeypatch, drawn):
    monkeypatch.setattr(page, "inline_svg", lambda panel, key: drawn.append(panel) or "")
    return lambda result, **more: result.report(tmp_path / "r.html", **more).read_text("utf-8")


@pytest.fixture(scope="module")
def faulty():
    """Huge, skewed and uneven, so that most checks have something to say."""
    data = synthetic(240)
    noise = np.random.default_rng(1).normal(size=len(data))
    data = data.assign(y=1e9 * np.exp(0.3 * data.x + 0.6 * noise), seen=data.w < 2.5, f=data.firm)
    return data.rename(columns={name: f"{name}_raw" for name in "yxzgf"})


def unfolded(source):
    """What a reader sees, short of the methods paragraph, which is for a paper."""
    source = re.search('<main>(.*?)(<section id="methods">|</main>)', source, re.S)[1]
    return html.unescape(re.sub(r"<details>.*?</details>|<[^>]*>", " ", source, flags=re.S))


def files(source):
    found = re.findall(r'href="data:text/csv;charset=utf-8,(.*?)"', source)
    return [unquote(own).removeprefix("\N{BYTE ORDER MARK}") for own in found]


@pytest.mark.filterwarnings("ignore::formulareg.FormulaRegWarning")
@pytest.mark.parametrize("kind", KINDS)
def test_code_is_folded_away_and_links_lead_to_their_check(write, faulty, kind):
    formula, options = KINDS[kind]
    result = fit(formula, faulty, **options)
    source = write(result, labels=LABELS)
    # The effect plots' own note is the one place that has the word.
    seen = unfolded(source)
    assert re.findall(f".{{,30}}(?:{CODE}).{{,30}}", seen) == []
    folded = html.unescape(" ".join(re.findall("<details>.*?</details>", source, re.S)))
    assert all(remedy in folded for remedy in result.checks().remedy)
    for said, anchor in re.findall(r'<li>([^<]*) <a href="#([^"]*)">See the check', source):
        card = re.search(rf'id="{anchor}">(.*?)</details>', source, re.S)[1]
        assert said in card
    for table, text in zip(
        re.findall("<table>.*?</table>", source, re.S), files(source), strict=True
    ):
        assert "<small" not in table
        assert not re.search(r"<td[^>]*>−\d", table)
        rows = list(csv.reader(io.StringIO(text)))
        assert len(rows) == table.count("<tr>")
        assert {len(row) for row in rows} == {len(set(rows[0]))}


def test_labels_reach_terms_and_checks(write, faulty):
    terms = "log(z_raw) + x_raw + I(x_raw**2) + I(g_raw.isin(['a', 'x_raw'])) + I(2 * x_raw)"
    with pytest.warns(FormulaRegWarning, match="add nothing"):
        result = fit(f"log(y_raw) ~ {terms}", faulty)
    seen = unfolded(write(result, labels=LABELS))
    for text in (
        "log(weight)",
        "log(cost)",
        "dose²",
        "ward.isin(['a', 'x_raw'])",
        "repeat others (2 * dose",
    ):
        assert text in seen


def test_a_csv_has_numbers_as_numbers_and_text_as_text(write, df):
    names = {"a": "=1+1", "b": '-2+3,"x"', "c": "@SUM(A1)"}
    data = df.assign(g=df.g.map(names), y=df.y * -1e4)
    result = fit("y ~ x + g", data)
    source = write(result, labels={"g": "+g", "x": "\t=x"})
    for text in files(source):
        cells = [cell for row in csv.reader(io.StringIO(text)) for cell in row]
        for cell in cells:
            if re.match(r"\s*[-+=@]", cell):
                assert float(cell.removesuffix("%")) < 0
    means = pd.read_csv(io.StringIO(files(section(source, "effects"))[0]), index_col=0)
    assert list(means.index) == ["'" + name for name in sorted(names.values())]
    assert list(means) == ["Average y", "Average y, 95% from", "Average y, 95% to"]
    expected = result.means("g")[["estimate", "lower", "upper"]]
    np.testing.assert_allclose(means, expected, rtol=0.002)


@pytest.mark.parametrize("margin", [2e3, 1.2e4, 3e5])
def test_an_estimate_keeps_the_digits_that_its_table_shows(margin):
    assert rounded(5312, 5312 - margin, 5312 + margin)[0] in ("5300", "5310")


def test_the_finding_and_the_differences_round_alike(write, df):
    source = write(fit("y ~ h", df.assign(y=df.y * 3000)))
    size = re.search(r"([\d,]+) (higher|lower) for", words(section(source, "finding")))[1]
    assert table_row(source, "v minus u")[0].lstrip("-") == size


def test_the_inflation_plot_shows_the_checks_own_factors(write, df, drawn):
    result = fit("y ~ x * z + I(x**2) + w", df)
    write(result)
    size = result.checks().statistic["collinearity"]
    assert size < 5 < 20 < result.vif().max()
    (panel,) = [own for own in drawn if own.title == "Variance inflation"]
    assert_rounded([panel.description.rpartition(" ")[2][:-1]], [size])


def test_absorbed_effects_get_their_own_share_of_the_fit(write, df):
    data = df.assign(y=df.y + 4 * df.firm)
    alone, whole = (smf.ols(f"y ~ C(firm){more}", data).fit() for more in ("", " + z"))
    text = unfolded(write(fit("y ~ z", data, absorb="firm")))
    found = re.search(r"alone account for (\S+)% .*? for (\S+)% of the rest.*? (\S+)% in all", text)
    shares = [alone.rsquared, 1 - whole.ssr / alone.ssr, whole.rsquared]
    assert_rounded(found.groups(), 100 * np.array(shares))


def test_an_influential_place_is_named_and_a_person_is_not(write, df):
    data = df.assign(y=df.y - 1.7 * df.x - 30 * df.x * (df.firm == 4))
    data["state"] = data["code"] = "Q" + data.firm.astype(str)
    assert "leaving out state Q4" in write(fit("y ~ x", data, cluster="state"))
    coded = fit("y ~ x", data, cluster="code")
    assert "leaving out county Q4" in write(coded, labels={"code": "county"})
    assert f"the patient of row {(df.firm == 4).idxmax()}" in write(
        coded, labels={"code": "patient"}
    )
    assert not re.search(r"\bQ\d", write(coded))


def test_a_far_site_is_named_and_a_far_patient_is_not(write, df):
    data = df.assign(y=df.y + 60 * (df.firm == 4), site="Q" + df.firm.astype(str))
    result = fit("y ~ x + (1 | site)", data)
    assert "level of site Q4 lies far above" in write(result)
    assert not re.search(r"\bQ\d", write(result, labels={"site": "patient"}))


def test_a_comparison_gives_ratios_where_its_plot_does(write, df):
    data = df.assign(y=df.y > df.y.median())
    small, large = (fit(own, data, family="binomial") for own in ("y ~ x", "y ~ x + z"))
    source = section(write(compare(small, large)), "coefficients")
    assert ">Odds ratio</th>" in source
    expected = large.ratios().loc["z", ["estimate", "lower", "upper"]]
    assert_rounded(table_row(source, "z</th>")[1:4], expected)


def test_a_share_is_never_below_zero(write, df):
    data = df.assign(y=(df.g != "a") & (df.x > 5), x=df.x + 3 * (df.g == "a"))
    result = fit("y ~ x + g", data)
    assert result.means("g").estimate.iloc[0] < 0
    source = section(write(result), "effects")
    assert table_row(source, "a</th>")[0] == "0"
    assert "below 0%" in source


def test_units_labels_and_counts_read_as_english(write):
    data = synthetic().assign(unit=np.arange(120) % 12)
    result = fit("y ~ x + C(unit)", data)
    source = write(result, labels={"y": "Average pay"}, units={"y": "$", "x": "£"})
    assert re.search(r"extra £1 of x goes with a rise of \$[\d.]+ in Average pay", words(source))
    assert "average average" not in source.lower()
    assert "12 levels, with 10 in each" in source


def test_a_comparison_says_which_model_and_why(write, df):
    formulas = {"small": "y ~ z", "right": "y ~ z + x + g", "padded": "y ~ z + x + g + w"}
    models = compare(*(fit(own, df) for own in formulas.values()), names=list(formulas))
    aic = {name: smf.ols(own, df).fit().aic for name, own in formulas.items()}
    assert aic["right"] < aic["padded"] + 2 < aic["small"]
    assert models.preferred == "right"
    assert "Model “right” is preferred" in str(models)
    assert re.search("p of F .* p of LR", str(models))
    seen = unfolded(write(models, labels={"y": "pay", "w": "width"}, units={"y": "$"}))
    assert "“padded”, which adds width, does not clearly fit better than “right”" in seen
    assert "“right”, which adds x and g, fits better than “small”" in seen
    assert "differences in pay ($)" in seen
    gap = re.search(r"(\S+) below", " ".join(str(compare(*[*models.results.values()][:2])).split()))
    assert_rounded([gap[1]], [aic["small"] - aic["right"]])
    with pytest.raises(FormulaRegError, match="names nothing"):
        write(models, labels={"absent": "a"})


def test_a_comparison_uses_only_a_rule_that_is_valid(df):
    def said(*results):
        models = compare(*results, names=["a", "b"])
        return models.preferred, " ".join(str(models).split())

    name, text = said(*(fit(own, df, cluster="firm") for own in ("y ~ z", "y ~ z + x")))
    assert (name, "the tests between them decide" in text) == ("b", True)
    name, text = said(*(fit(own, df, cluster="firm") for own in ("y ~ z", "y ~ x")))
    assert (name, "No model can be preferred" in text) == (None, True)
    plain, shrunk = fit("y ~ x", df), fit("y ~ x", df, ridge=1e4)
    name, text = said(shrunk, plain)
    assert name == "b"
    assert_rounded([re.search(r"misses by (\S+)", text)[1]], [plain.loo_mse**0.5])
    counts = df.assign(y=df.y.abs().round())
    assert said(fit("y ~ x", counts), fit("y ~ x", counts, family="poisson"))[0] is None
    trial, formula = datasets.depression(), "score ~ arm * C(week)"
    visits = fit(formula, trial, repeated=Repeated("patient", "week"))
    assert said(fit(formula, trial), visits)[0] == "b"


@pytest.mark.filterwarnings("ignore::formulareg.FormulaRegWarning")
@pytest.mark.parametrize("kind", KINDS)
def test_a_comparison_of_any_kind_is_in_plain_words(write, faulty, kind):
    formula, options = KINDS[kind]
    fits = [fit(own, faulty, **options) for own in (formula.replace(" + g_raw", ""), formula)]
    seen = unfolded(write(compare(*fits), labels=LABELS))
    assert "preferred" in seen
    assert re.findall(f".{{,30}}(?:{CODE}).{{,30}}", seen) == []
