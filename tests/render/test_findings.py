"""The report's finding agrees with independent figures and its own page. Data are synthetic."""

import re
import warnings
from concurrent.futures import ThreadPoolExecutor

import matplotlib
import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.formula.api as smf
from conftest import synthetic
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from statsmodels.stats.multicomp import pairwise_tukeyhsd
from test_report import assert_rounded, assert_sound, assert_states, section, table_row, words

from formulareg import FormulaRegError, Frequency, Sampling, fit, load
from formulareg.design.variables import Variable
from formulareg.inference import findings
from formulareg.inference.curves import curve_of
from formulareg.render.plots import panel
from formulareg.render.plots.panel import Panel
from formulareg.render.report import page
from formulareg.render.report.scenarios import Scenarios
from formulareg.render.report.svg import inline_svg
from formulareg.render.wording import Wording


@pytest.fixture
def write(tmp_path):
    return lambda result, **more: result.report(tmp_path / "r.html", **more).read_text("utf-8")


def trial(seed=4):
    random = np.random.default_rng(seed)
    race = np.repeat(["p", "q", "r"], [371, 39, 35])
    arm, x = random.choice(["control", "drug"], len(race)), random.gamma(4, 2, len(race))
    y = 0.3 * (arm == "drug") + 0.1 * x + random.normal(size=len(race))
    return pd.DataFrame({"race": race, "arm": arm, "x": x, "y": y})


def average_difference(reference, data, weights=None, **values):
    """The mean design row with every row at the second value, less that at the first."""
    ((name, pair),) = values.items()
    info = patsy.dmatrix(reference.model.formula.partition("~")[2], data).design_info
    low, high = (np.asarray(patsy.dmatrix(info, data.assign(**{name: value}))) for value in pair)
    return np.average(high - low, axis=0, weights=weights)


@pytest.mark.parametrize("route", ["memory", "stream", "saved"])
def test_an_effect_is_averaged_over_the_rows(write, tmp_path, route):
    data, formula = trial(), "y ~ arm * (x + race)"
    result = fit(formula, (lambda: iter([data[:300], data[300:]])) if route == "stream" else data)
    source = write(load(result.save(tmp_path / "m.json")) if route == "saved" else result)
    reference = smf.ols(formula, data).fit()
    contrast = average_difference(reference, data, arm=["control", "drug"])
    assert reference.t_test(contrast).pvalue < 0.02 < 0.05 < result.contrasts("arm").p.iloc[0]
    assert_states(source, "Over all the rows, average y is", reference, contrast)
    group, estimate, _, p = table_row(source, "drug minus control</th>")
    assert group == "all"
    assert_rounded([estimate, p], [contrast @ reference.params, reference.t_test(contrast).pvalue])
    for partner in ("x", "race"):
        test = reference.f_test(np.eye(8)[reference.params.index.str.contains(f"drug]:{partner}")])
        stated = re.search(rf"{partner} \(interaction p = ([\d.]+)", words(source))[1]
        assert_rounded([stated], [test.pvalue])


@settings(max_examples=30)
@given(
    st.sampled_from(
        [
            "h * (x + g)",
            "h * g * x",
            "h * bs(x, df=4) + z",
            "C(h, Sum) * C(g, Helmert) * np.log(z)",
            "g / h",
            "0 + h * g",
            "h + h:x:z",
        ]
    ),
    st.booleans(),
    st.integers(0, 99),
)
def test_any_average_is_that_of_the_rows_predictions(terms, is_weighted, seed):
    data = synthetic(seed=seed)
    weights = data.w if is_weighted else np.ones(len(data))
    reference = smf.wls(f"y ~ {terms}", data, weights=weights).fit()
    test = reference.t_test(average_difference(reference, data, weights, h=["u", "v"]))
    result = fit(f"y ~ {terms}", data, weights="w" if is_weighted else None)
    (change,) = findings.finding(result._fit, curve_of(result._fit, "h")).changes
    assert_allclose([change.lower, change.upper], test.conf_int()[0], atol=1e-8)


def test_an_average_beside_absorbed_effects(df):
    absorbed, dummies = fit("y ~ h * x", df, absorb="firm"), fit("y ~ h * x + C(firm)", df)
    (change,) = findings.finding(absorbed._fit, curve_of(absorbed._fit, "h")).changes
    expected = dummies.contrasts("h", average="observed", reference="u")
    assert_allclose([change.lower, change.upper], expected[["lower", "upper"]].iloc[0])


def test_a_saved_model_says_when_it_cannot_average_over_rows(write, tmp_path, df):
    result = fit("y ~ h + h:x:z", df)
    assert "Over all the rows" in write(result, focus="h")
    source = write(load(result.save(tmp_path / "m.json")), focus="h")
    assert "With x and z at their means, average y is" in words(source)
    assert "all the rows" not in section(source, "finding")


def test_a_term_that_holds_a_main_effect_is_not_called_an_interaction(write, df):
    assert "interaction p" not in write(fit("y ~ g / x", df))


@pytest.mark.parametrize("options", [{}, {"se": "HC3"}, {"cluster": "firm"}])
def test_an_average_has_the_sensitivity_of_the_coefficient_that_equals_it(df, options):
    centred = fit("y ~ h * x", df.assign(x=df.x - df.x.mean()), **options).sensitivity()
    model = fit("y ~ h * x", df, **options)._fit
    scenarios = Scenarios(Wording(model), [findings.finding(model, curve_of(model, "h"))], True)
    found, expected = scenarios.table.loc[scenarios.stated[0]], centred.loc["h[T.v]"]
    numbers = [name for name in centred if name.endswith(("estimate", "p"))]
    assert_allclose(found[numbers].astype(float), expected[numbers].astype(float), 1e-4)
    assert found.left_out == f"{options.get('cluster', 'row')} {expected.left_out}"
    assert found.verdict == expected.verdict


def test_the_warnings_are_about_what_is_stated(write):
    random = np.random.default_rng(0)
    data = pd.DataFrame({"arm": np.resize(["a", "b"], 200), "x": random.normal(50, 2, 200)})
    data["y"] = (data.arm == "b") * 5 + random.normal(size=200)
    data.loc[1, ["x", "y"]] = 58, 12
    result = fit("y ~ arm * x", data)
    assert result.sensitivity().verdict["arm[T.b]"] == "changes"  # the difference at x = 0
    source = write(result, focus="arm")
    assert "See which" not in source
    assert table_row(source, "arm b against a (over all the rows)")[0] == "holds"
    data["y"] = (data.arm == "b") * 0.6 + random.normal(size=200)
    data.loc[0, "y"] = 60
    warned = "The direction for “arm b against a (over all the rows)”"
    assert warned in words(section(write(fit("y ~ arm * x", data), focus="arm"), "finding"))


@pytest.mark.parametrize("low, high", [(1, 2), (-0.5, 0.5), (2019, 2023)])
def test_a_number_with_two_values_is_a_difference_between_them(write, df, low, high):
    data = df.assign(trt=np.where(df.g == "b", high, low))
    source, reference = write(fit("y ~ trt + x", data)), smf.ols("y ~ trt + x", data).fit()
    finding = section(source, "finding").replace("−", "-")
    assert f"for trt “{high}” than for “{low}”" in finding
    assert "of trt goes with" not in finding
    plain = re.sub("“.*?”", "", source)
    assert_states(plain, "Average y is", reference, [0, high - low, 0])
    assert f"trt: {high} against {low}<" in source.replace("−", "-")


def three_arms():
    noise = np.random.default_rng(0).normal(size=(3, 30))
    noise = (noise - noise.mean(axis=1, keepdims=True)) / noise.std(axis=1, ddof=1, keepdims=True)
    y = noise + np.array([[0], [0.56], [1.2]])
    return pd.DataFrame({"arm": np.repeat(list("abc"), 30), "y": y.ravel()})


def test_three_arms_have_one_conclusion_everywhere(write, monkeypatch):
    data, drawn, draw = three_arms(), [], panel.intervals
    monkeypatch.setattr(panel, "intervals", lambda *a: drawn.append(a[1]) or draw(*a))
    result, tukey = fit("y ~ arm", data), pairwise_tukeyhsd(data.y, data.arm)
    assert result.pvalues["arm[T.b]"] < 0.05 < tukey.pvalues[0]
    source = write(result)
    finding = section(source, "finding")
    assert re.findall("<strong>(.*?)</strong>", finding) == ["1.2 higher"]
    assert "“b” than for “a”, but the direction is uncertain" in finding
    _, lower, upper, _, _, p = table_row(section(source, "coefficients"), "arm: b")
    assert_rounded([lower, upper, p], [*tukey.confint[0], tukey.pvalues[0]])
    assert_rounded(table_row(source, "b minus a")[1].split(" to "), tukey.confint[0])
    fitted = table_row(section(source, "sensitivity"), "arm: b")[2]
    assert_rounded([fitted], tukey.pvalues[:1])
    (forest,) = [limits for limits in drawn if limits.shape[1] == 2]
    assert_allclose(forest[1:].T, tukey.confint[:2], atol=1e-6)
    for name in ("finding", "coefficients", "effects", "sensitivity"):
        assert "Tukey" in section(source, name)
    assert "Tukey" not in write(fit("y ~ arm", data[:60]))


def test_the_report_says_why_its_intervals_are_wider_than_dunnetts(write):
    result = fit("y ~ arm", three_arms())
    source, dunnett = write(result), result.effect("arm", adjust="dunnett").iloc[0]
    _, lower, upper, *_ = table_row(section(source, "coefficients"), "arm: b")
    assert float(lower) < dunnett.lower < dunnett.upper < float(upper)
    assert "every pair of levels, shown here or not" in section(source, "finding")
    assert "wider than those" in section(source, "finding")
    assert "all pairwise comparisons" in section(source, "methods")


def test_a_nested_finding_says_what_it_covers(write, df):
    data = df.assign(arm=np.where(df.firm < 5, "a", "b"))
    with pytest.warns(match="aliased"):
        result = fit("y ~ arm / C(firm)", data)
    finding = words(section(write(result, focus="arm"), "finding"))
    means = data.groupby(["arm", "firm"]).y.mean().groupby("arm").mean()
    assert_rounded(re.findall(r"Average y is \D*([\d.]+)", finding), [abs(means.b - means.a)])
    assert "for these levels of firm only, counted equally" in finding


WITHHELD = {
    "one treated cluster": lambda d: fit("y ~ t", d.assign(t=d.firm == 0), cluster="firm"),
    "a slope in one cluster": lambda d: fit(
        "y ~ t", d.assign(t=d.x * (d.firm == 0)), cluster="firm", absorb="firm"
    ),
    "tied medians": lambda d: fit("r ~ g", d.assign(r=(d.y // 6).clip(0, 3)), loss="absolute"),
    "a tied median": lambda d: fit("r ~ 1", d.assign(r=(d.y // 6).clip(0, 3)), loss="absolute"),
}


@pytest.mark.parametrize("kind", WITHHELD)
def test_an_estimate_without_an_error_claims_nothing(write, df, kind):
    result = WITHHELD[kind](df)
    assert np.isnan(result.bse.iloc[-1])
    source = write(result)
    assert_sound(source)
    finding = section(source, "finding")
    lead = re.search('<div class="lead">(.*?)</div>', finding, re.S)[1]
    assert "no valid standard error" in lead
    assert not re.search("<strong>|higher|lower|rise|fall|no different", lead)
    assert re.search("No standard errors? (is|are) given", finding)
    assert "no valid standard error" in words(section(source, "coefficients"))
    if len(result.params) > 1 or kind == "a slope in one cluster":
        assert re.search("<text[^>]*>no valid interval", finding)


def test_a_difference_can_lack_an_error_that_every_coefficient_has(write, df):
    data = df.assign(y=df.y.where(df.h == "u", 2 * df.x))
    result = fit("y ~ h * x", data, se="HC3")
    assert result.bse.notna().all()
    finding = words(section(write(result, focus="x"), "finding"))
    assert "Where h is v, the difference in average y for each extra unit of x is est" in finding
    assert "if the rows that bear on it do not vary" in finding


@pytest.mark.parametrize("options", [{}, {"cluster": "firm"}, {"ridge": 1.0}])
def test_a_fit_with_errors_withholds_none(write, df, options):
    source = write(fit("y ~ x + g", df, **options))
    assert "no valid" not in source
    assert ('<th scope="col">df</th><' in section(source, "coefficients")) == ("cluster" in options)


def test_the_table_has_each_coefficients_df(write, df):
    result = fit("y ~ x + h", df, cluster="firm")
    source = section(write(result), "coefficients")
    assert_rounded([table_row(source, n)[-1] for n in ("x", "h: v")], result.table().df.iloc[1:])


def test_counts_are_told_as_the_rows_that_they_stand_for(write, df):
    data = df.assign(n=df.firm % 3 + 1)
    long = data.loc[data.index.repeat(data.n)]
    source = write(fit("y ~ h * g", data, weights=Frequency("n")))
    reference = smf.ols("y ~ h * g", long).fit()
    contrast = average_difference(reference, long, h=["u", "v"])
    assert_states(source, "by their weights, average y is", reference, contrast)
    assert f"They stand for {len(long)} observations" in source
    assert f"u: {(long.h == 'u').sum()} (" in section(source, "data")
    assert "count each row once" in write(fit("y ~ h", df, weights=Sampling("w")))


def private():
    data = synthetic()
    notes = np.where(data.index % 3 == 0, [f"private {i}" for i in data.index], "none")
    return data.assign(note=notes, mail=[f"private{firm}@example.org" for firm in data.firm])


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ g + I(note != 'none')",
        "y ~ g + x * I(1 * (note != 'none'))",
        "y ~ g + note.str.len() + I(note.str.endswith('3'))",
        "y ~ g + offset(1 * (note == 'none'))",
        "I(note == 'none') ~ g + x",
        "y ~ g + x + np.where(note == 'none', x, 0)",
        "y ~ g + I(note == 'none') + I(x * (note == 'none')) + mail.str.len()",
    ],
)
@pytest.mark.parametrize("route", ["text", "category", "stream"])
def test_text_that_is_not_coded_stays_out(write, tmp_path, formula, route):
    data = private().astype({"note": "category"} if route == "category" else {})
    result = fit(formula, (lambda: iter([data[:50], data[50:]])) if route == "stream" else data)
    path = result.save(tmp_path / "m.json")
    assert "private" not in path.read_text() + write(result)
    model = load(path)
    assert_allclose(model.predict(data), fit(formula, data).fittedvalues)
    assert_allclose(model.means("g"), result.means("g"))
    assert_allclose(model.contrasts("g", reference="a").estimate, model.params.filter(like="g[T"))


def test_uncoded_text_has_the_means_of_what_is_derived():
    data = private()
    result = fit("y ~ g + I(note != 'none')", data)
    expected = fit("y ~ g + k", data.assign(k=data.note != "none"))
    assert_allclose(result.means("I(note != 'none')"), expected.means("k"))
    assert_allclose(result.means("g"), expected.means("g"))
    with pytest.raises(FormulaRegError, match="keeps no values of note"):
        result.means("note")
    mixed = fit("y ~ g + x + I(x * note.str.len())", data)
    with pytest.raises(FormulaRegError, match="'x' cannot be set"):
        mixed.means("g", at={"x": 3})


def panel_of_units():
    random, place = np.random.default_rng(0), np.arange(240)
    data = pd.DataFrame({"u": place // 8, "yr": place % 8, "x": random.normal(size=240)})
    data = data.assign(trt=1 * (data.u < 15), post=1 * (data.yr > 3), dose=data.u % 7)
    return data.assign(y=data.x + data.u + 2 * data.trt * data.post + random.normal(size=240))


@pytest.mark.filterwarnings("ignore:some columns add nothing")
@pytest.mark.parametrize(
    "terms",
    ["trt:post", "trt * post", "C(trt) * C(post)", "trt:C(post)", "C(trt):post", "I(trt * post)"],
)
def test_a_difference_in_differences_is_the_finding(write, tmp_path, terms):
    data = panel_of_units()
    result = fit(f"y ~ {terms} + x", data, absorb=["u", "yr"])
    reference = smf.ols("y ~ C(u) + C(yr) + x + trt:post", data).fit()
    contrast = 1.0 * (reference.params.index == "trt:post")
    opening = "The difference in average y for post “1” against “0” is"
    for model in (load(result.save(tmp_path / "m.json")), result):
        source = write(model)
        finding = words(section(source, "finding"))
        assert_states(source.replace(" for trt “1” than for “0”", ""), opening, reference, contrast)
        assert finding.count("higher for trt “1” than for “0”") == finding.count("higher") == 1
        assert finding.index(opening) < finding.index("extra unit of x")
        assert "no estimate for trt or post alone" in finding
        assert not re.search("cannot be estimated|Differences by|Fitted y by (trt|post)", source)
    first = section(source, "sensitivity").partition("<tbody>")[2].partition("</tr>")[0]
    assert "trt" in first
    assert "post" in first
    assert_rounded(re.findall(r">([\d.]+)</td>", first)[:1], [reference.params["trt:post"]])


def test_a_change_in_one_group_is_no_difference_in_differences(write):
    finding = words(section(write(fit("y ~ trt:post", panel_of_units(), absorb="u")), "finding"))
    assert "Where trt is 1, average y is" in finding
    assert "no estimate for trt alone" in finding
    assert not re.search("difference in differences|Where trt is 0|Where post", finding)


def test_a_swallowed_number_has_the_slope_of_its_interaction(write):
    data = panel_of_units()
    source = write(fit("y ~ post + dose:post + x", data, absorb="u"))
    reference = smf.ols("y ~ C(u) + post + x + dose:post", data).fit()
    source = source.replace(" for post “1” than for “0”", "")
    opening = "The difference in average y for each extra unit of dose is"
    assert_states(source, opening, reference, 1.0 * (reference.params.index == "dose:post"))
    assert "no estimate for dose alone" in source


def test_a_difference_that_is_zero_by_construction_is_not_stated(write):
    source = write(fit("y ~ trt:post + x", panel_of_units()))
    assert "Where post is 1" in source
    assert "Where post is 0" not in source
    assert "post: 0" not in source.partition("Differences by trt")[2].partition("</table>")[0]


def test_a_changed_function_is_the_reason_given(write):
    knot = [0.0]

    def hinge(values):
        return np.maximum(values - knot[0], 0)

    result = fit("y ~ h + hinge(x)", synthetic())
    knot[0] = 0.5
    assert "hinge(x) no longer gives the values" in section(write(result), "finding")


@pytest.mark.filterwarnings("ignore::formulareg.FormulaRegWarning")
def test_rounding_error_reads_as_zero(write):
    data = synthetic(240).assign(rating=np.random.default_rng(0).integers(1, 4, 240))
    source = write(fit("rating ~ g + x", data, loss="absolute"))
    assert "is estimated at 0, but" in words(section(source, "finding"))
    for name in ("finding", "coefficients", "effects"):
        assert not re.search(r"\de[-−]\d\d", words(section(source, name)))


def wards():
    data = synthetic()
    data["ward"] = np.random.default_rng(1).choice(["a", "b", "private 1", "private 2"], len(data))
    return data.assign(y=data.y + (data.ward == "a") * (5 + 3 * data.x))


SCORES = {"a": 1, "b": 5}
WARDS = {
    "I(ward == 'a') + I(ward == 'b') + x": "I(ward == 'a') + I(ward == 'b') + x",
    "x + I((ward == 'a') * x)": "x + I((ward == 'a') * x)",
    "x + np.where(ward == 'a', x, 0)": "x + I((ward == 'a') * x)",
    "x + ward.map(SCORES).fillna(0)": "x + I((ward == 'a') + 5 * (ward == 'b'))",
}


@pytest.mark.parametrize("terms", WARDS)
@pytest.mark.parametrize("route", ["text", "category", "stream"])
def test_text_that_the_formula_names_is_a_variable(write, tmp_path, terms, route):
    data = wards().sort_values("ward")
    given = data.astype({"ward": "category"} if route == "category" else {})
    chunks = [data[:20], data[20:80], data[80:]]
    result = fit(f"y ~ h + {terms}", (lambda: iter(chunks)) if route == "stream" else given)
    cells = pd.MultiIndex.from_product([sorted(set(data[n])) for n in ("h", "ward")])
    cells = cells.to_frame(name=["h", "ward"], index=False).assign(x=2.0)
    cells["y"] = smf.ols(f"y ~ h + {WARDS[terms]}", data).fit().predict(cells)
    path = result.save(tmp_path / "m.json")
    for model in (result, load(path)):
        assert_allclose(model.means("h", at={"x": 2}).estimate, cells.groupby("h").y.mean())
    by_ward = cells.groupby("ward").y.mean()
    assert_allclose(result.means("ward", at={"x": 2}).estimate, by_ward)
    saved = load(path).means("ward", at={"x": 2}).estimate
    assert_allclose(saved[["a", "(other)"]], by_ward[["a", "private 1"]])
    assert "private" not in path.read_text() + write(result) + write(load(path))


def test_the_text_in_an_older_file_stays_out_of_its_report(write, tmp_path, monkeypatch):
    result = fit("y ~ h + x + I((ward == 'a') * x)", wards())
    with monkeypatch.context() as patch:  # as 0.2.0 saved it
        patch.setattr(Variable, "public", property(lambda variable: variable))
        path = result.save(tmp_path / "m.json")
    assert "private" in path.read_text()
    assert_allclose(load(path).means("ward"), result.means("ward"))
    source = write(load(path))
    assert "Where ward is a," in source
    assert "private" not in source


def test_a_slope_is_stated_for_each_named_value(write):
    data, formula = wards(), "y ~ x + I((ward == 'a') * x)"
    source, reference = write(fit(formula, data)), smf.ols(formula, data).fit()
    assert_states(source, "Where ward is a, each extra unit of x", reference, [0, 1, 1])
    assert_states(source, "Where ward is (other), each extra unit of x", reference, [0, 1, 0])


def test_two_readings_of_text_that_is_not_kept_mix_as_the_rows_do():
    result = fit("y ~ h + ward.str.endswith('1') + ward.str.endswith('2')", wards())
    assert_allclose(result.means("h"), result.means("h", average="observed"))


@pytest.mark.parametrize("blank", [slice(0, 39), slice(80, 119)])
def test_a_chunk_of_blank_text_merges(tmp_path, blank):
    data, formula = private(), "y ~ g + I(1 * note.isna())"
    data.loc[blank, "note"] = None
    chunks = [data[start : start + 40] for start in (0, 40, 80)]
    chunks = [own.assign(note=np.nan) if own.note.isna().all() else own for own in chunks]
    result = fit(formula, lambda: iter(chunks))
    assert_allclose(result.means("g"), fit(formula, data).means("g"))
    assert "private" not in result.save(tmp_path / "m.json").read_text()


@pytest.mark.parametrize("weights", [None, Frequency("n")])
def test_a_cluster_that_may_be_a_person_is_named_by_a_row(write, tmp_path, weights):
    data = private().assign(n=2, y=lambda d: d.y - 1.7 * d.x - 30 * d.x * (d.firm == 4))
    result = fit("y ~ x", data, cluster="mail", weights=weights)
    assert "leaving out mail private4@" in result.sensitivity().changed_by["x"]
    source = write(result)
    assert "private" not in source + result.save(tmp_path / "m.json").read_text()
    assert f"leaving out the mail of row {(data.firm == 4).idxmax()}" in source
    assert "private" not in write(fit("y ~ x", data, cluster="mail", absorb="mail"))


def test_drawing_changes_no_shared_state():
    def state():
        return dict(dict.items(matplotlib.rcParams)), list(warnings.filters), id(warnings.filters)

    def draw(ax):
        seen.append(state())
        ax.set_xlabel("日本")  # not in matplotlib's font

    seen = []
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        warnings.simplefilter("error")
        before = state()
        assert "日本" in inline_svg(Panel("", "", draw), "f")
    assert seen == [before]


def test_no_picture_swaps_the_warning_filters(write, df, monkeypatch):
    def inline(picture, key):
        with monkeypatch.context() as patch:
            patch.delattr(warnings, "catch_warnings")
            return inline_svg(picture, key)

    monkeypatch.setattr(page, "inline_svg", inline)
    assert write(fit("log(w) ~ g * x + h", df)).count("<svg") > 8


def test_a_setting_made_while_a_picture_is_drawn_is_kept():
    changes = {"lines.linewidth": 7.0, "font.size": 21.0, "savefig.dpi": 33.0}
    with matplotlib.rc_context({"font.size": 15, "axes.grid": True}):
        inline_svg(Panel("", "", lambda ax: matplotlib.rcParams.update(changes)), "f")
        assert {key: matplotlib.rcParams[key] for key in changes} == changes
        assert matplotlib.rcParams["axes.grid"] is True


def test_reports_are_the_same_in_threads_and_under_any_style(write, tmp_path, df):
    import matplotlib.style

    result = fit("y ~ x * h", df)
    expected = write(result)
    own = {
        "svg.fonttype": "path",
        "figure.dpi": 300,
        "figure.autolayout": True,
        "svg.hashsalt": "a",
    }
    with matplotlib.style.context(["fivethirtyeight", "dark_background", own]):
        style = dict(dict.items(matplotlib.rcParams))
        with ThreadPoolExecutor(3) as pool:
            paths = list(pool.map(result.report, [tmp_path / f"{i}.html" for i in range(3)]))
        assert dict(dict.items(matplotlib.rcParams)) == style
    assert [path.read_text("utf-8") == expected for path in paths] == [True] * 3
