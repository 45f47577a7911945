"""`table`: its rows, words and options, and that users' text stays text in each format."""

import dataclasses
import os
import re
import shutil
import subprocess
import sys
from functools import cache

import docx
import lxml.html
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import example, given, settings
from hypothesis import strategies as st
from kinds_of_fit import varied
from table_readers import as_rendered, by_label, from_csv, from_docx, from_html

from formulareg import (
    FormulaRegError,
    FormulaRegWarning,
    Results,
    Sampling,
    datasets,
    fit,
    load,
    table,
)
from formulareg.cli import main

DATA = datasets.remission().assign(early=lambda frame: (frame.y < 95).astype(int))
LOW, HIGH = (f"treatment: {level} dose (vs standard)" for level in ("low", "high"))
AWKWARD = r"""50% & $5 #1 a_b {c} ~ ^ \input{x} <b>|*e* [f] "g" --h β ≥ é"""


@cache
def model(formula="y ~ treatment * age + sex + log(tumor_size)", **options):
    return fit(formula, DATA, **options)


def logistic():
    return model("early ~ sex + age", family="binomial")


def shown(*fits, **options):
    return table(*fits, **options).to_frame().label.unique().tolist()


def test_estimates_stand_over_their_errors_as_statsmodels_gives_them():
    theirs = smf.ols("y ~ sex + age", DATA).fit()
    cells = by_label(table(model("y ~ sex"), model("y ~ sex + age"), digits=3))
    assert cells["age"] == ["", f"{theirs.params['age']:.3f}", "", f"({theirs.bse['age']:.3f})"]
    assert cells["sex: male (vs female)"][1] == f"{theirs.params['sex[T.male]']:.3f}"
    assert cells["R²"][1] == f"{theirs.rsquared:.3f}"
    assert cells["Adjusted R²"][1] == f"{theirs.rsquared_adj:.3f}"
    assert cells["AIC"][1] == f"{theirs.aic + 2:,.1f}"


def test_odds_ratios_have_intervals_as_statsmodels_gives_them():
    theirs = smf.logit("early ~ sex + age", DATA).fit(disp=0)
    ratio, (lower, upper) = np.exp(theirs.params.iloc[1]), np.exp(theirs.conf_int(0.1).iloc[1])
    cells = by_label(table(logistic(), statistic=["ci", "p"], alpha=0.1))
    assert cells[""] == ["(1)", "", "Odds ratio (90% CI)", "p"] and "Intercept" not in cells
    assert cells["sex: male (vs female)"] == [
        f"{ratio:.2f} ({lower:.2f} to {upper:.2f})",
        f"{theirs.pvalues.iloc[1]:.3f}",
    ]
    assert cells["Events"][0] == str(DATA.early.sum())


def test_each_column_says_what_it_holds():
    times = fit("Surv(days, remitted) ~ age", datasets.censored_remission())
    fits = [model("log(y) ~ age"), logistic(), times]

    def heads(**options):
        return from_html(table(fits, layout="stacked", **options).to_html())[1:3]

    assert heads(labels={"y": "wait"})[0] == ["Outcome", "log(wait)", "early", "days"]
    assert heads()[1][1:] == ["Difference", "Odds ratio", "Time ratio"]
    assert heads(ratios="hazard")[1][1:] == ["Difference", "Odds ratio", "Hazard ratio"]
    logs = ["Difference", "Log odds ratio", "Log time ratio"]
    assert heads(statistic="se")[1][1:] == heads(ratios=False)[1][1:] == logs
    hazards = table(fits, ratios="hazard").to_frame()
    assert hazards.estimate["(3)", "age"] == times.ratios("hazard").estimate["age"]
    assert by_label(table(fits))["Intercept"][1:] == ["no ratio"] * 2
    assert "AIC compares only" in table(fits).to_html()
    assert "AIC compares only" not in table(model(), model("y ~ age")).to_html()


def test_keep_and_drop_take_variables_terms_and_coefficients():
    slopes = [f"treatment: {level} dose × age" for level in ("low", "high")]
    assert shown(model(), keep="treatment") == [LOW, HIGH, *slopes]
    assert shown(model(), keep="treatment", drop="treatment:age") == [LOW, HIGH]
    assert shown(model(), keep=["treatment[T.high dose]", "Intercept"]) == [HIGH, "Intercept"]
    assert table(model(), keep="tumor_size").to_frame().index[0][1] == "log(tumor_size)"
    made = table(model("y ~ sex"), model("y ~ sex + age"), keep="sex", drop="AIC")
    assert "(2): Also adjusted for age." in made.to_html() and "AIC" not in by_label(made)
    bare = table(model(), keep="sex", drop="Notes", notes="Mine.").to_html()
    assert "Also adjusted" not in bare and "Mine." in bare and "in parentheses" in bare


def test_no_variable_goes_missing_without_a_word():
    levels = by_label(table(model("early ~ 0 + sex + age", family="binomial")))
    assert levels["sex: female"] == levels["sex: male"] == ["no ratio"]
    made = table(model("y ~ sex + age"), model("y ~ sex + log(age)"), drop="log(age)")
    assert "(2): Also adjusted for age." in made.to_html()


def test_an_inline_interval_is_told_from_an_error():
    result = model("y ~ age")
    cells = by_label(table(result, statistic=["se", "ci"], layout="inline", digits=2))
    assert cells[""][1] == "Difference (SE) [95% CI]"
    assert cells["age"] == ["{:.2f} ({:.2f}) [{:.2f}, {:.2f}]".format(*result.table().loc["age"])]


def test_fits_share_a_row_only_if_it_means_the_same():
    assert len(shown(model("y ~ sex * age"), model("y ~ age * C(sex)"))) == 4
    turned = fit("y ~ treatment * age", DATA.assign(treatment=DATA.treatment.astype(str)))
    cells = by_label(table(model("y ~ treatment * age"), turned, statistic=[]))
    for start in ("treatment: low dose", "treatment: low dose × age"):
        assert [bool(cell) for cell in cells[f"{start} (vs standard)"]] == [True, False]
        assert [bool(cell) for cell in cells[f"{start} (vs high dose)"]] == [False, True]
    with pytest.warns(FormulaRegWarning, match="add nothing"):
        twice = table(model("y ~ sex + C(sex)")).to_frame()
    assert twice.estimate.notna().tolist() == [True, True, False]


def test_labels_reach_rows_footer_and_notes():
    within = model("y ~ sex + age", absorb="site", cluster="site")
    words = {"sex[T.male]": "Men", "age": "Age", "site": "Centre", "y": "Days", "other": "Unused"}
    made = table({"A": model("y ~ sex"), "B": within}, labels=words)
    cells = by_label(made)
    assert cells[""] == ["A", "B"] and {"Men", "Age", "Within R²"} <= set(cells)
    assert cells["Fixed effects: Centre"] == ["No", "Yes"]
    assert cells["Standard errors"] == ["classical", "clustered (jackknife) by Centre (20)"]
    assert "Outcome: Days." in made.to_html()
    with pytest.warns(FormulaRegWarning, match="Did you mean 'treatment'"):
        table(model(), labels={"age": "Age", "treatmnt": "Arm"})


def test_the_footer_has_groups_variances_events_and_weights():
    times = datasets.censored_remission(3000)
    mixed = model("y ~ age + (1 | site)")
    weighted = fit("y ~ age", DATA, weights=Sampling("tumor_size"))
    cells = by_label(table(mixed, fit("Surv(days, remitted) ~ age", times), weighted))
    assert cells["Observations"] == ["200", "3,000", "200"]
    assert cells["Events"] == ["", f"{times.remitted.sum():,}", ""]
    assert cells["Groups: site"] == ["20", "", ""]
    assert cells["Weights"] == ["", "", "tumor_size (sampling)"]
    spread = mixed.random_covariance["site"].iloc[0, 0] ** 0.5
    assert cells["SD (Intercept | site)"][0] == f"{spread:#.3g}"
    assert cells["AIC (REML)"] == [f"{mixed.aic:,.1f}", "", ""] and not cells["AIC"][0]


@pytest.mark.filterwarnings("ignore::formulareg.errors.FormulaRegWarning")
def test_what_a_fit_cannot_give_is_a_dash_with_no_stars():
    alone = fit("y ~ one", DATA.assign(one=1.0 * (DATA.site == "site 01")), cluster="site")
    made = table(alone, keep="one", statistic=["se", "ci", "p"], stars=[0.999])
    estimate, *others = by_label(made)["one"]
    assert others == ["(–)", "[–]", "p = –"] and "*" not in estimate
    assert "A dash marks" in made.to_html()
    ridge = table(model("y ~ tumor_size", ridge=1.0), statistic=["ci", "p"], stars=True)
    assert re.fullmatch(r"[\d.]+ \(–\)–", "".join(by_label(ridge)["tumor_size"]))
    assert "the penalty biases" in ridge.to_html()


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.floats(-14, 14))
def test_default_rounding_keeps_the_digits_at_any_scale(power):
    result = fit("y ~ tumor_size", DATA.assign(y=DATA.y * 10**power))
    cells = by_label(table(result))["tumor_size"]
    estimate, error = (float(cell.strip("()").replace(",", "")) for cell in cells)
    assert estimate == pytest.approx(result.params["tumor_size"], rel=0.005, abs=0)
    assert error == pytest.approx(result.bse["tumor_size"], rel=0.05, abs=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep": "treatmnt"}, "Did you mean 'treatment'"),
        ({"drop": ["age", "zzz"]}, "drop= has 'zzz'"),
        ({"keep": 3}, "text, or a list"),
        ({"names": ["a", "a"]}, "a different name for each fit"),
        ({"names": "ab"}, "a different name for each fit"),
        ({"labels": {"agee": "Age"}}, "Did you mean 'age'"),
        ({"labels": ["Age"]}, "labels= takes text by column name"),
        ({"statistic": "conf"}, "statistic='conf' is not known"),
        ({"statistic": "se", "ratios": True}, "no useful standard error"),
        ({"ratios": "hazard"}, "needs a Weibull fit"),
        ({"ratios": "odds"}, "not known"),
        ({"stars": [5, 1]}, "between 0 and 1"),
        ({"stars": "yes"}, "between 0 and 1"),
        ({"digits": -1}, "whole number"),
        ({"alpha": 95}, "between 0 and 1"),
        ({"layout": "wide"}, "not known"),
        ({"title": 2}, "Give text"),
    ],
)
def test_bad_options_are_refused_by_name(options, message):
    with pytest.raises(FormulaRegError, match=message) as refusal:
        table(model(), logistic(), **options)
    assert set(options) <= set(refusal.value.options)


def test_only_fits_are_taken():
    for fits in ([], [[]], [DATA], [model(), "y ~ x"], [{"a": 1}], [None]):
        with pytest.raises(FormulaRegError, match="takes results of fit"):
            table(*fits)
    with pytest.raises(FormulaRegError, match="a logit or log link"):
        table(model(), ratios=True)


def with_text(text):
    words = {"age": text, "y": text}
    return table(model("y ~ age"), names=[text], labels=words, title=text, notes=text)


PIECES = [*"<>&\"'\\`*_[]()|$~#!{}%^=+-@.,;: \t\n\r\x00\x0b\x1b\ufffe\ud800aβ中1", "<b>", "&lt;"]


@settings(max_examples=120, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=8).map("".join).filter(str.strip))
@example("---")
@example("1.")
@example("    =SUM(A1)")
@example(AWKWARD)
def test_text_stays_text(tmp_path_factory, text):
    made = with_text(text)
    spelt = "".join(own if own.isprintable() else repr(own)[1:-1] for own in text)
    rows = from_html(made.to_html())
    assert rows[0][1] == rows[3][0] == spelt

    page = lxml.html.fromstring(as_rendered(made.to_markdown()))
    assert [own.tag for own in page] == ["p", "table", "p", "p", "p"]
    texts = [page[0], page[-1], page.xpath("//th")[1], page.xpath("//tbody/tr[3]/td")[0]]
    assert [own.text_content() for own in texts] == [spelt.strip()] * 4

    path = made.to_docx(tmp_path_factory.getbasetemp() / "text.docx")
    paragraphs = docx.Document(str(path)).paragraphs
    assert from_docx(path)[3][0] == paragraphs[0].text == paragraphs[-1].text == spelt

    rows = from_csv(made.to_csv())
    assert rows[2][0] in (spelt, f"'{spelt}") and {len(row) for row in rows} == {3}
    for cell in (cell for row in rows for cell in row):
        assert not cell.lstrip().startswith(tuple("=+-@")) or re.fullmatch(r"[-+][\d.,]+", cell)

    bare = re.sub(r"\\[\\&%$#_{}]", "", made.to_latex())
    plain = re.sub(r"\\[\\&%$#_{}]", "", with_text("a").to_latex())
    assert bare.count("{") == bare.count("}") and bare.count("$") % 2 == 0
    assert all(bare.count(mark) == plain.count(mark) for mark in "%#_^~")
    assert (made.to_text() + made.to_latex()).replace("\n", "").isprintable()


def test_a_spreadsheet_gets_numbers(tmp_path):
    path = table(model(), keep="treatment", title="=1+1", stars=True).to_csv(tmp_path / "t.csv")
    read = pd.read_csv(path, nrows=2, index_col="term")
    assert read.columns.tolist() == ["(1) estimate", "(1) se", "(1) stars"]
    assert read["(1) se"][LOW] == pytest.approx(model().bse["treatment[T.low dose]"], rel=1e-14)
    assert path.read_bytes().startswith(b"\xef\xbb\xbf") and b"\n'=1+1," in path.read_bytes()


def test_files_are_written_whole_or_not_at_all(tmp_path, monkeypatch):
    made = table(model())
    for suffix, text in {"tex": made.to_latex(), "md": made.to_markdown()}.items():
        assert made.save(tmp_path / "new" / f"t.{suffix}").read_text("utf-8") == text
    page = made.save(tmp_path / "new" / "t.HTML").read_text("utf-8")
    assert 'charset="utf-8"' in page and made._repr_html_() in page
    assert made.save(tmp_path / "new" / "t.txt").read_text("utf-8") == f"{made}\n"
    with pytest.raises(FormulaRegError, match="names no format"):
        made.save(tmp_path / "t.pdf")
    with pytest.raises(FormulaRegError, match="label="):
        made.to_latex(tmp_path / "t.tex", label="a}b")
    (old := tmp_path / "t.docx").write_text("old")
    monkeypatch.setitem(sys.modules, "docx", None)
    with pytest.raises(FormulaRegError, match=r"pip install \"formulareg\[word\]\""):
        made.to_docx(old)
    assert old.read_text() == "old" and sorted(os.listdir(tmp_path)) == ["new", "t.docx"]


def test_the_command_line_gives_the_librarys_table(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model().save("a.json")
    logistic().save("b.json")
    command = ["table", "a.json", "b.json"]
    flags = "--names A B --keep sex age --drop AIC --label age=Age --stars 0.1 --no-ratios "
    flags += "--statistic ci p --layout stacked --digits 4 --alpha 0.2 --title T --note N"
    options = {"names": ["A", "B"], "keep": ["sex", "age"], "drop": "AIC", "labels": {"age": "Age"}}
    options |= {"stars": [0.1], "ratios": False, "statistic": ["ci", "p"], "layout": "stacked"}
    options |= {"digits": 4, "alpha": 0.2, "title": "T", "notes": "N"}
    assert main([*command, *flags.split()]) == 0
    assert capsys.readouterr().out == f"{table(model(), logistic(), **options)}\n"
    assert main([*command, "--stars", "--out", "t.docx"]) == 0
    assert from_docx("t.docx") == from_docx(table(model(), logistic(), stars=True).save("u.docx"))
    assert main([*command, "--hazard"]) == 2 and "--hazard for ratios=" in capsys.readouterr().err
    assert main([*command, "-o", "a.json"]) == 2 and "is an input" in capsys.readouterr().err


def printed(path):
    found = subprocess.run(["pdftotext", "-layout", path, "-"], capture_output=True, check=True)
    return found.stdout.decode()


def needs(*programs):
    return pytest.mark.skipif(not all(map(shutil.which, programs)), reason=f"needs {programs}")


@needs("pdflatex", "pdftotext")
@pytest.mark.parametrize("packages", ["booktabs", "booktabs,graphicx"])
def test_latex_compiles(packages, tmp_path):
    signs = "".join(map(chr, range(32, 127))) + "\x00\n αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ ±°µ≠≈₂£€"
    wide = table([model("y ~ age + (1 | site)"), logistic()] * 4, stars=True)
    tables = [with_text(signs), with_text("[1]"), with_text("*"), wide]
    body = with_text(AWKWARD).to_latex(label="tab:a_1") + "".join(own.to_latex() for own in tables)
    start = rf"\documentclass{{article}}\usepackage{{{packages}}}\begin{{document}}"
    (tmp_path / "t.tex").write_text(f"{start}\n{body}\\end{{document}}", "utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "t.tex"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, errors="replace")
    assert run.returncode == 0, run.stdout[-1000:]
    text = printed(tmp_path / "t.pdf")
    assert all(piece in text for piece in ("50% &", "#1", r"\input{x}", "<b>|*e*", "--h"))
    if "graphicx" in packages:
        assert re.search(r"Observations( +200){8}", text)


@needs("pdflatex", "pdftotext")
@pytest.mark.parametrize("count", [1, 6])
def test_a_long_table_goes_on_over_pages(count, tmp_path):
    result = fit("y ~ C(patient)", varied(240))
    made = table([result] * count, title="Long", notes="The end.")
    start = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "t.tex").write_text(f"{start}\n{made.to_latex()}\\end{{document}}", "utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "t.tex"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, errors="replace", check=True)
    assert "too large" not in run.stdout
    first, *later = pages = printed(tmp_path / "t.pdf").split("\f")[:-1]
    assert "Table 1: Long" in first and all("Table 1 (continued)" in page for page in later)
    assert len(later) > 1 and all(f"({count})" in page for page in pages)
    assert "The end." in pages[-1] and "The end." not in first
    names = [re.findall(r"patient: \d+|Intercept", page) for page in pages]
    assert sum(map(len, names)) == len(result.params)
    errors = [len(re.findall(r"\(\d+\.\d+\)", page)) for page in pages]
    assert errors == [count * len(own) for own in names]
    assert made.to_latex(page_lines=500).count(r"\begin{table}") == 1


@pytest.mark.parametrize("count", [5, 9])
@pytest.mark.parametrize("options", [{}, {"statistic": ["ci", "p"], "layout": "inline"}])
def test_many_fits_as_text_keep_each_label_beside_its_figures(count, options):
    fits = [model(cluster="site"), *[model("y ~ sex")] * (count - 1)]
    text = table(fits, stars=True, drop="Notes", **options).to_text()
    lines = text.partition("Outcome: y")[0].splitlines()
    assert max(map(len, text.splitlines())) <= 80 and "*** p < 0.001" in text
    assert all("  " in line.strip() for line in lines if line[:1].isalpha())
    assert sum(line.count(" 200") for line in lines if line.startswith("Observations")) == count
    assert text.count("Observations") == 1 or count > 5 or options


@needs("soffice", "pdftotext")
def test_a_word_processor_opens_the_document(tmp_path):
    made = table(logistic(), logistic(), statistic=["ci", "p"], title="a\x00b <&>")
    made.to_docx(tmp_path / "t.docx")
    profile = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
    command = ["soffice", profile, "--headless", "--convert-to", "pdf", "t.docx"]
    subprocess.run(command, cwd=tmp_path, capture_output=True, check=True)
    text = " ".join(printed(tmp_path / "t.pdf").split())
    assert r"a\x00b <&>" in text and " ".join(by_label(made)["age"]) in text


def test_counts_in_the_footer_do_not_come_from_the_summarys_words(tmp_path):
    data = varied()
    path = fit("Surv(time, seen) ~ x", data).save(tmp_path / "model.json")
    estimate = load(path)._fit
    estimate.method = dataclasses.replace(estimate.method, facts=())
    rows = [line.split() for line in table(Results(estimate)).to_text().splitlines()]
    assert ["Events", str(data.seen.sum())] in rows
    assert ["Censored", str(len(data) - data.seen.sum())] in rows
