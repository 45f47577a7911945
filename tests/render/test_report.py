"""The report's words and numbers, against statsmodels and plain arithmetic."""

import html
import re
import warnings
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from conftest import synthetic
from scipy.stats import studentized_range
from statsmodels.stats.multicomp import pairwise_tukeyhsd

import formulareg
from formulareg import (
    FormulaRegError,
    FormulaRegWarning,
    GradientDescent,
    Loss,
    NeweyWest,
    Penalty,
    Ridge,
    compare,
    fit,
)
from formulareg.render.numbers import rounded
from formulareg.render.report import page

HOSTILE = "<script>alert(1)</script>$x^{$ {{7*7}}"


@pytest.fixture
def write(tmp_path, monkeypatch):
    """The page without its pictures, which take most of the time."""
    monkeypatch.setattr(page, "inline_svg", lambda panel, key: "")
    return lambda result, **options: result.report(tmp_path / "r.html", **options).read_text(
        "utf-8"
    )


def section(source, name):
    return re.search(rf'<section id="{name}">(.*?)</section>', source, re.S)[1]


def words(source):
    source = re.sub(r"<figure>.*?</figure>", "", source, flags=re.S)
    return " ".join(html.unescape(re.sub(r"</?(strong|a)\b[^>]*>", "", source)).split())


def table_row(source, label):
    row = re.search(rf'<th scope="row" class="name">{re.escape(label)}(.*?)</tr>', source)[1]
    return re.findall(r"<td[^>]*>(.*?)</td>", row)


def assert_rounded(texts, values):
    for text, value in zip(texts, values, strict=True):
        half_step = 0.5 * 10.0 ** -len(text.partition(".")[2])
        assert float(text.replace("−", "-")) == pytest.approx(value, abs=1.001 * half_step)


def assert_states(source, opening, reference, contrast, convert=lambda value: value, levels=2):
    """The sentence that starts so gives the contrast's direction, size and (Tukey's) interval."""
    sentence = re.search(re.escape(opening) + r"(.*?\))\.", words(section(source, "finding")))[1]
    test = reference.t_test(contrast)
    margin = studentized_range.ppf(0.95, levels, reference.df_resid) / 2**0.5 * test.sd.item()
    estimate, *limits = convert(test.effect + np.array([0, -margin, margin]))
    assert re.search("fall|lower|rise|higher", sentence)[0] in (
        ("fall", "lower") if estimate < 0 else ("rise", "higher")
    )
    is_open = limits[0] < 0 < limits[1]
    assert ("uncertain" in sentence) == is_open
    sizes = np.abs(limits) if is_open else np.sort(np.abs(limits))
    found = re.findall(r"\d+\.?\d*", sentence.replace("95% CI", ""))
    assert_rounded(found, [abs(estimate), *sizes])


def unit(reference, name):
    return (reference.params.index == name).astype(float)


def test_the_finding_is_in_the_readers_words(write):
    data = formulareg.datasets.remission()
    source = write(
        fit("y ~ tumor_size", data),
        title="A study",
        labels={"y": "time to remission", "tumor_size": "tumour size"},
        units={"y": "days", "tumor_size": "mm"},
    )
    reference = smf.ols("y ~ tumor_size", data).fit()
    assert_states(source, "Each extra mm of tumour size goes with", reference, [0, 1])
    assert "days in average time to remission" in words(source)
    assert "<title>A study</title>" in source
    assert re.findall(r'<section id="(.*?)">', source) == [
        "finding", "data", "coefficients", "fit", "assumptions", "sensitivity", "methods",
    ]  # fmt: skip


@pytest.mark.parametrize("log, base", [("np.log", np.e), ("np.log10", 10), ("np.log2", 2)])
def test_logs_are_read_as_percentages_and_doublings(write, df, log, base):
    data = df.assign(y=np.exp(df.y / 8), x=np.exp(df.x / 2))
    formula = f"{log}(y) ~ np.log(x) + z"
    source, reference = write(fit(formula, data)), smf.ols(formula, data).fit()

    def percent(value):
        return 100 * (base**value - 1)

    assert_states(source, "Each doubling of x goes", reference, [0, np.log(2), 0], percent)
    assert_states(source, "Each extra unit of z goes", reference, [0, 0, 1], percent)


def test_a_users_own_log_is_not_read_as_a_logarithm(write, df):
    def log(values):
        return 3 * values

    assert "% in typical" not in words(write(fit("log(y) ~ x", df)))


@pytest.mark.parametrize("term", ["standardize(x)", "I(-x / 7)", "poly(x, 1)"])
def test_a_rescaled_predictor_is_read_in_its_own_units(write, df, term):
    reference = smf.ols("y ~ x", df).fit()
    assert_states(write(fit(f"y ~ {term}", df)), "Each extra unit of x goes", reference, [0, 1])


def test_an_offset_in_the_same_variable_is_part_of_its_slope(write, df):
    source, reference = write(fit("y ~ x + offset(x)", df)), smf.ols("y ~ x", df).fit()
    assert_states(source, "Each extra unit of x goes", reference, [0, 1])


def test_steps_suit_the_variable(write, df):
    days = 400 * df.x.round(2)
    data = df.assign(t=pd.Timestamp("2015-01-01") + pd.to_timedelta(days, "D"), v=df.z * 1e4)
    reference = smf.ols("y ~ days + v", data.assign(days=days)).fit()
    source = write(fit("y ~ t + v", data))
    assert_states(source, "Each year later in t goes", reference, [0, 365.25, 0])
    assert_states(source, "Each extra 1000 of v goes", reference, [0, 0, 1000])


@pytest.mark.parametrize("term", ["g", "C(g, Sum)", "0 + g"])
def test_levels_are_compared_whatever_their_coding(write, df, term):
    source, reference = write(fit(f"y ~ {term} + x", df)), smf.ols("y ~ g + x", df).fit()
    assert_states(source, "Average y is", reference, unit(reference, "g[T.b]"), levels=3)
    assert "for g “b” than for “a”" in words(source)


def test_the_chosen_reference_level_is_used_and_shown(write, df):
    formula = "y ~ C(g, Treatment('b')) + x"
    source, reference = write(fit(formula, df)), smf.ols(formula, df).fit()
    assert_states(source, "Average y is", reference, [0, 1, 0, 0], levels=3)
    assert "for g “a” than for “b”" in words(source)
    assert table_row(section(source, "coefficients"), "g: b")[0] == "reference"


def test_an_interaction_has_a_slope_for_each_group_under_the_fits_own_errors(write, df):
    source = write(fit("y ~ x * g", df, se="HC3"))
    reference = smf.ols("y ~ x * g", df).fit(cov_type="HC3", use_t=True)
    for level in "abc":
        contrast = unit(reference, "x") + unit(reference, f"x:g[T.{level}]")
        assert_states(source, f"Where g is {level}, each extra unit of x", reference, contrast)


def test_a_trough_is_told_as_a_fall_and_then_a_rise(write, df):
    data, formula = df.assign(y=(df.x - 5) ** 2 + df.z), "y ~ x + I(x ** 2)"
    source, reference = write(fit(formula, data)), smf.ols(formula, data).fit()
    steps = re.findall(r"A step in x from ([\d.]+) to ([\d.]+) goes with a (\w+)", words(source))
    assert [step[2] for step in steps] == ["fall", "rise"]
    for start, end, _ in steps:
        a, b = float(start), float(end)
        assert_states(source, f"from {start} to {end} goes", reference, [0, b - a, b**2 - a**2])
    assert "Each extra" not in source


def test_a_boolean_outcome_is_read_in_percentage_points(write, df):
    reference = smf.ols("b ~ x", df.assign(b=(df.y > 10) * 100.0)).fit()
    for formula in ("b ~ x", "I(y > 10) ~ x"):
        source = write(fit(formula, df.assign(b=df.y > 10)))
        assert_states(re.sub("y &gt; 10", "b", source), "Each extra unit of x", reference, [0, 1])
        assert "percentage points" in source


def test_a_wide_interval_is_never_read_as_no_effect(write, df):
    source, reference = write(fit("y ~ w", df)), smf.ols("y ~ w", df).fit()
    assert reference.pvalues["w"] > 0.05
    assert_states(source, "Each extra unit of w goes", reference, [0, 1])
    assert not re.search("no effect|significant|<strong>", section(source, "finding"))


def test_what_the_data_cannot_tell_is_not_stated(write, df):
    with pytest.warns(FormulaRegWarning):
        result = fit("y ~ x + twice", df.assign(twice=2 * df.x))
    finding = words(section(write(result), "finding"))
    assert "each extra unit of x cannot be estimated" in finding
    assert "goes with" not in finding


def test_ridge_has_no_intervals(write, df):
    source = write(fit("y ~ x + g", df, ridge="cv"))
    assert "95%" not in re.sub(r'<section id="assumptions">.*?</section>', "", source, flags=re.S)
    assert "Cross-validation" in section(source, "shrinkage")


@pytest.mark.parametrize(
    "values, expected",
    [
        ((2.078, 1.903, 2.253), ["2.1", "1.9", "2.3"]),
        ((2.00071, 2.00052, 2.0009), ["2.0007", "2.0005", "2.0009"]),
        ((-3.77, -7.57, 0.0346), ["−3.8", "−7.6", "0.03"]),
        ((123456, 101234, 145678), ["123,000", "101,000", "146,000"]),
    ],
)
def test_rounding_keeps_what_the_interval_supports(values, expected):
    assert rounded(*values) == expected


def test_means_and_differences_match_tukeys_test(write, df):
    source, tukey = section(write(fit("y ~ g", df)), "effects"), pairwise_tukeyhsd(df.y, df.g)
    assert_rounded(table_row(source, "b</th>")[:1], [df.y[df.g == "b"].mean()])
    for place, label in enumerate(["b minus a", "c minus a", "c minus b"]):
        estimate, interval, p = table_row(source, label)
        expected = [tukey.meandiffs[place], *tukey.confint[place], tukey.pvalues[place]]
        assert_rounded([estimate, *interval.split(" to "), p], expected)


def test_a_difference_says_which_way_it_runs(write, df):
    result = fit("y ~ g + x", df)
    source = section(write(result), "effects")
    assert_rounded(table_row(source, "b minus a")[:1], [-result.contrasts("g").estimate["a - b"]])
    assert "result.contrasts() names each pair the other way round" in source
    logs = fit("log(w) ~ g", df)
    percent = 100 * np.expm1(logs.params["g[T.b]"])
    assert_rounded(table_row(write(logs), "b relative to a")[:1], [percent])


def test_a_penalised_finding_gives_no_direction_to_noise(write, df):
    result = fit("y ~ x + w + h", df, ridge="cv")
    assert (abs(result.params / result.bse)[["w", "h[T.v]"]] < 1).all()
    source = write(result)
    finding = words(section(source, "finding"))
    assert f"of x goes with an estimated rise of {result.params['x']:.1f} in average y." in finding
    assert "for each extra unit of w cannot be told from noise." in finding
    assert "for h “v” against “u” cannot be told from noise." in finding
    assert "not evidence that there is no link" in finding
    assert "a pattern here may be only noise" in section(source, "effects")
    assert "without its penalty" in section(source, "assumptions")


def test_an_uncertain_conclusion_that_flips_is_warned_of(write, df):
    data = df.assign(y=0.3 * df.x + df.z)
    data.loc[df.x.idxmax(), "y"] -= 40
    result = fit("y ~ x", data)
    assert result.pvalues["x"] > 0.05 > result.sensitivity().left_out_p["x"]
    assert "The direction for “x” is uncertain as fitted" in section(write(result), "finding")
    assert "uncertain as fitted" not in write(fit("y ~ x", df))


def test_zeros_and_ones_are_counted(write, df):
    data = df.assign(b=(df.index < 30) * 1, x=df.x.mask(df.index >= 100))
    source = section(write(fit("y ~ x + b", data)), "data")
    assert table_row(source, "b</th>") == ["0: 70 (70%), 1: 30 (30%)"]


@pytest.mark.parametrize(
    "formula, expected",
    [
        ("I((a - 4) ** 2 + z) ~ a", "The model misses a curve along <i>\\1, which"),
        ("I(e * a**2) ~ a", "as wide where <i>\\1 is high as where it is low"),
        ("I(e * 9 ** (h == 'v')) ~ C(h, Sum)", "as wide where group is v as"),
        ("y ~ a + near", "The other predictors largely determine <i>\\1, which"),
    ],
)
def test_the_checks_use_the_labels_and_their_remedies_the_names(write, df, formula, expected):
    noise = np.random.default_rng(1).normal(size=len(df))
    result = fit(formula, df.assign(a=df.x, e=noise, near=df.x + noise / 10))
    source = write(result, labels={"a": "<i>\\1", "h": "group"})
    assert "<i>" not in source
    assert expected in words(section(source, "finding"))
    remedies = list(filter(None, result.checks().remedy))
    assert remedies and all(text in words(section(source, "assumptions")) for text in remedies)


@pytest.mark.parametrize(
    "formula, options, expected",
    [
        ("y ~ z + offset(2 * x)", {}, "of the variation in y that the offset leaves."),
        ("w ~ x + h", {"ridge": "cv"}, "accounts for under 0.1% of"),
        ("y ~ g", {"loss": "absolute"}, "Adjusted medians by g"),
        ("y ~ 0 + g + x", {}, "Each level of g has an intercept, not a difference."),
        ("y ~ C(g, Sum)", {}, "The columns of g are contrasts, not single levels."),
        ("y ~ 1", {}, "the intercept is its only coefficient"),
        ("y ~ x", {}, "Rows are numbered by their position in the data, from 0."),
    ],
)
def test_figures_are_called_what_they_are(write, df, formula, options, expected):
    assert expected in words(write(fit(formula, df, **options)))


def test_an_exact_fit_claims_no_intervals(write, df):
    source = write(fit("I(1 + 2 * x) ~ x + g", df))
    assert "confidence interval" not in source
    assert "b minus a" not in source


def test_dropped_rows_are_counted_and_warned_of(write, df):
    data = df.assign(x=df.x.mask(df.index < 30))
    source = write(fit("y ~ x", data))
    assert "90 of 120 rows were used" in source
    assert table_row(source, "Missing x") == ["30", "25.0%"]
    assert "25% of the rows were left out" in section(source, "finding")
    used = data.x.dropna()
    assert_rounded(
        table_row(section(source, "data"), "x</th>"), used.agg(["mean", "std", "min", "max"])
    )


def test_a_failed_check_reaches_the_finding(write, df):
    result = fit("y ~ x", df.assign(y=(df.x - 4) ** 2 + df.z))
    check, source = result.checks().loc["linearity"], write(result)
    assert check["verdict"] == "problem"
    assert check["finding"] in words(section(source, "finding"))
    assert check["remedy"] in words(section(source, "assumptions"))


def test_only_scenarios_that_were_run_are_claimed(write, df):
    assert "resists outliers" in write(fit("y ~ x", df))
    assert "resists outliers" not in write(fit("y ~ x", df, absorb="firm"))
    assert "more cautious" not in write(fit("y ~ x", df, se="HC3"))


@pytest.mark.parametrize(
    "options",
    [
        {"weights": "w", "se": "HC2", "missing": "raise"},
        {"cluster": ["firm", "year"], "absorb": "firm"},
        {"se": NeweyWest(3)},
        {"ridge": Ridge("cv", standardize=True, folds=5, seed=2)},
        {"ridge": 2.5, "loss": "absolute"},
        {"solver": GradientDescent(tolerance=1e-2, accelerate=False)},
    ],
)
def test_the_printed_call_makes_the_same_fit(write, df, options):
    result, scope = fit('y ~ x + C(g, Treatment("b"))', df, **options), {"data": df}
    exec(html.unescape(re.search("<pre><code>(.*?)</code>", write(result), re.S)[1]), scope)
    pd.testing.assert_frame_equal(scope["result"].table(), result.table(), check_exact=True)


def test_focus_chooses_the_finding(write, df):
    result = fit("y ~ x + np.log(z) + g", df)
    for focus in ("z", ["np.log(z)"], pd.Index(["z"])):
        finding = section(write(result, focus=focus), "finding")
        assert "rise in z" in finding
        assert "unit of x" not in finding


@pytest.mark.parametrize(
    "options, message",
    [
        ({"focus": "xx"}, "Did you mean 'x'"),
        ({"focus": "y"}, "not a predictor"),
        ({"labels": {"size": "a"}}, "names nothing in the model"),
        ({"units": ["mm"]}, "takes text by column name"),
        ({"title": 3}, "takes text"),
    ],
)
def test_bad_options_are_refused_and_nothing_is_written(tmp_path, df, options, message):
    with pytest.raises(FormulaRegError, match=message):
        fit("y ~ x", df).report(tmp_path / "r.html", **options)
    assert not list(tmp_path.iterdir())


def test_a_misspelt_label_is_pointed_out(write):
    result = fit("y ~ tumor_size", formulareg.datasets.remission())
    with pytest.warns(FormulaRegWarning, match="Did you mean 'tumor_size'"):
        write(result, units={"y": "days", "tumour_size": "mm"})


class Elements(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.found, self.text = [], ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.found.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def assert_sound(source):
    """Self-contained, with every picture described and every reference resolved."""
    parsed = Elements(source)
    ids = [attributes["id"] for _, attributes in parsed.found if "id" in attributes]
    assert len(ids) == len(set(ids))
    for tag, attributes in parsed.found:
        assert tag not in ("script", "img", "iframe")
        assert tag != "svg" or attributes["aria-label"]
        for name, value in attributes.items():
            if target := re.fullmatch(r"url\(#(.*)\)", value or ""):
                assert target[1] in ids
            elif name in ("href", "src"):
                assert value.startswith("data:") or value[1:] in ids
    assert not re.search(r"\b(nan|None)\b(?! is needed)", parsed.text)
    return parsed


def test_names_stay_text_and_unused_columns_stay_out(tmp_path, df):
    data = df.rename(columns={"x": HOSTILE}).assign(secret="Ada Quux")
    data["g"] = data.g.map({"a": '</svg><img src="a">', "b": "$\\frac{$", "c": "_日本\x00"})
    result = fit(f"y ~ Q({HOSTILE!r}) * g", data)
    path = result.report(tmp_path / "r.html", labels={"y": "<iframe>"}, units={"y": "<img>$"})
    source = path.read_text("utf-8")
    text = assert_sound(source).text
    assert HOSTILE in text
    assert "secret" not in source
    assert "Quux" not in source
    drawn = html.unescape(" ".join(re.findall("<text[^>]*>(.*?)</text>", source)))
    assert all(name in drawn for name in (HOSTILE, "$\\frac{$", "_日本"))


def wide(rows, columns):
    values = np.random.default_rng(0).normal(size=(rows, columns + 1))
    return pd.DataFrame(values, columns=["y", *(f"v{i}" for i in range(columns))])


SMOOTH = Loss(lambda r: np.sqrt(1 + r**2), lambda r: r / np.sqrt(1 + r**2))
FITS = {
    "wide ridge": lambda d: fit("y ~ .", wide(30, 200), ridge="cv"),
    "200 terms": lambda d: fit("y ~ .", wide(300, 200)),
    "absolute": lambda d: fit("y ~ x + g", d, loss="absolute", weights="w"),
    "custom loss": lambda d: fit("y ~ x", d, loss=SMOOTH),
    "custom penalty": lambda d: fit("y ~ x", d, penalty=Penalty(lambda w: w @ w, lambda w: 2 * w)),
    "absorbed": lambda d: fit("y ~ x + g", d, absorb=["firm", "year"], cluster="firm"),
    "only absorbed": lambda d: fit("y ~ 1", d, absorb="firm"),
    "empty cell": lambda d: fit("y ~ g * h", d[(d.g != "a") | (d.h != "u")]),
    "perfect": lambda d: fit("I(1 + 2 * x) ~ x + g", d),
    "constant": lambda d: fit("k ~ x + c", d.assign(k=3.0, c=2.0)),
    "one row": lambda d: fit("y ~ 1", d[:1]),
    "two rows": lambda d: fit("y ~ x", d[:2]),
    "intercept only": lambda d: fit("y ~ 1", d),
    "no intercept": lambda d: fit("y ~ 0 + x", d),
    "dates": lambda d: fit("y ~ x", d[["y", "x"]].apply(pd.to_datetime, unit="D")),
    "splines": lambda d: fit("sqrt(w) ~ bs(x, df=4) * z", d),
    "derived": lambda d: fit("y ~ C(x > 5) + z.rank() + C(firm)", d),
}  # fmt: skip


@pytest.mark.parametrize("kind", FITS)
def test_every_kind_of_fit_has_a_report(tmp_path, df, kind):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FormulaRegWarning)
        result = FITS[kind](df)
    text = assert_sound(result.report(tmp_path / "r.html").read_text("utf-8")).text
    assert all(name in text for name in result.params.index)


def test_a_saved_model_keeps_its_finding(write, tmp_path, df):
    result = fit("y ~ x + g", df)
    source = write(formulareg.load(result.save(tmp_path / "model.json")))
    reference = smf.ols("y ~ x + g", df).fit()
    assert_states(source, "Each extra unit of x goes", reference, unit(reference, "x"))
    assert "holds no rows" in section(source, "assumptions")


def test_a_streams_dots_are_called_a_sample(tmp_path):
    chunks = [synthetic(4_000, seed) for seed in range(3)]
    source = fit("y ~ x", lambda: iter(chunks)).report(tmp_path / "r.html").read_text("utf-8")
    assert_sound(source)
    assert "random sample of 5,000 of 12,000 rows" in section(source, "finding")
    assert "All 12,000 rows were used" in source


def test_a_million_rows_make_a_small_file(tmp_path):
    path = fit("y ~ v0 + v1", wide(1_000_000, 2)).report(tmp_path / "r.html")
    assert path.stat().st_size < 1_500_000


def test_a_comparison_has_its_table_and_plot(tmp_path, df):
    small, large = fit("y ~ x", df), fit("y ~ x + g", df)
    source = compare(small, large).report(tmp_path / "r.html").read_text("utf-8")
    assert_sound(source)
    for name, result in (("(1)", small), ("(2)", large)):
        row = re.search(rf">x</th><td[^>]*>{re.escape(name)}</td>(.*)", source)[1]
        expected = result.table().loc["x", ["estimate", "lower", "upper"]]
        assert_rounded(re.findall(r">([-\d.]+)</td>", row)[:3], expected)
    assert "g: b</text>" in section(source, "coefficients")


def test_the_index_stays_out_of_the_report(df, tmp_path):
    df.loc[7, "y"] += 100
    named = df.set_axis([f"patient-{row}" for row in df.index])
    result = fit("y ~ x + z", named)
    assert "patient-7" in result.checks().finding["outliers"]
    assert "patient-" not in result.report(tmp_path / "report.html").read_text("utf-8")


def test_a_name_that_promises_another_format_is_refused(df, tmp_path):
    with pytest.raises(FormulaRegError, match="print that from a browser"):
        fit("y ~ x", df).report(tmp_path / "report.pdf")


def test_the_methods_name_the_instruments_in_the_readers_words(write, df):
    data = df.assign(near=df.x + df.z, far=df.x - df.w)
    result = fit("y ~ x + g", data, instruments="x ~ near + far")
    source = write(result, labels={"x": "schooling", "near": "distance", "far": "fees"})
    assert "We instrumented schooling with distance and fees." in section(source, "methods")
