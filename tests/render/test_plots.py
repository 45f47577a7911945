"""What the plots draw, read back from their artists and held to independent calculations."""

import io
import subprocess
import sys

import matplotlib
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from matplotlib.figure import Figure
from scipy import stats
from statsmodels.nonparametric.smoothers_lowess import lowess

from formulareg import FormulaRegError, GradientDescent, NotAvailableError, fit
from formulareg.diagnostics import plot_data
from formulareg.render.plots import KINDS

FORMULA = "y ~ x + z + g"


def dots(ax):
    return np.concatenate([line.get_xydata() for line in ax.lines if line.get_zorder() == 1])


def curves(ax):
    """Lines that are neither dots nor reference lines."""
    drawn = [line for line in ax.lines if line.get_transform() is ax.transData]
    return [line.get_xydata() for line in drawn if line.get_linestyle() != "None"]


def markers(ax):
    return next(
        line.get_xdata()
        for line in ax.lines
        if line.get_markersize() == 6 and line.get_marker() == "o"
    )


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_draws_hostile_names_and_into_given_axes(df, kind):
    data = df.rename(columns={"x": "$x^{$"}).assign(
        g=df.g.map({"a": "_a", "b": "$\\b{$", "c": "c"})
    )
    response = {
        "survival": "Surv(abs(y), z > 0)",
        "calibration": "cbind(y > y.median(), 1 + (z > 0))",
    }
    formula = response.get(kind, "y") + ' ~ Q("$x^{$") * g'
    if kind in ("course", "dropout", "groups", "variance"):
        unit = np.arange(len(data)) // 4
        data = data.assign(unit=unit, week=np.arange(len(data)) % 4, y=data.y + 9 * (unit % 3))
        formula += " + g * week + (1 | unit)"
    if kind == "event_study":
        data = data.assign(**{"$t^{$": np.arange(len(data)) % 5 - 2})
        formula += ' + C(Q("$t^{$"), Treatment(-1))'
    result = fit(formula, data, ridge=1.0 if kind == "path" else 0.0)
    assert isinstance(result.plot(kind), Figure)
    figure = Figure()
    ax = figure.add_subplot()
    assert result.plot(kind, ax=ax, labels={"y": "$y_{$"}) is figure
    assert figure.axes == [ax]
    assert ax.lines
    figure.savefig(io.BytesIO(), format="png", dpi=20)


def test_the_fit_has_statsmodels_line_and_both_intervals(df):
    ax = fit("y ~ x", df).plot().axes[0]
    line, lower, upper = curves(ax)
    expected = (
        smf.ols("y ~ x", df).fit().get_prediction(pd.DataFrame({"x": line[:, 0]})).summary_frame()
    )
    np.testing.assert_allclose(dots(ax), df[["x", "y"]])
    np.testing.assert_allclose(line[:, 1], expected["mean"])
    np.testing.assert_allclose(lower[:, 1], expected["obs_ci_lower"])
    np.testing.assert_allclose(upper[:, 1], expected["obs_ci_upper"])
    band = pd.DataFrame(ax.collections[0].get_paths()[0].vertices).groupby(0)[1].agg(["min", "max"])
    np.testing.assert_allclose(band, expected[["mean_ci_lower", "mean_ci_upper"]])


def test_effects_hold_the_rest_still_under_partial_residuals(df):
    data = df.assign(z=df.z.mask(df.index < 7))
    reference = smf.ols("y ~ x + z + g", data).fit()
    ax = fit(FORMULA, data).plot("effects", variable="x").axes[0]

    def expected(x):
        settings = [pd.DataFrame({"x": x, "z": data.z.mean(), "g": g}) for g in "abc"]
        return np.mean([reference.predict(rows) for rows in settings], axis=0)

    (line,) = curves(ax)
    np.testing.assert_allclose(line[:, 1], expected(line[:, 0]))
    np.testing.assert_allclose(dots(ax)[:, 1], expected(data.x[7:]) + reference.resid)


def test_each_group_has_its_own_line_and_rows(df):
    ax = fit("y ~ g * x", df).plot("fit").axes[0]
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["a", "b", "c"]
    for line, own, (_, rows) in zip(curves(ax), ax.lines[:3], df.groupby("g"), strict=True):
        np.testing.assert_allclose(
            line[:, 1], np.polyval(np.polyfit(rows.x, rows.y, 1), line[:, 0])
        )
        np.testing.assert_allclose(own.get_xydata(), rows[["x", "y"]])


def test_rows_sit_on_their_own_level(df):
    data = df.assign(g=pd.Categorical(df.g, ["c", "unused", "a", "b"]))
    ax = fit("y ~ g", data).plot("fit").axes[0]
    names = np.array([label.get_text() for label in ax.get_yticklabels()])
    assert names[dots(ax)[:, 1].round().astype(int)].tolist() == df.g.tolist()
    np.testing.assert_allclose(markers(ax), df.groupby("g").y.mean()[names])


def test_a_log_axis_is_marked_in_the_outcomes_units(df):
    ax = fit("log10(p) ~ x", df.assign(p=np.exp(df.y / 4))).plot().axes[0]
    marked = [float(label.get_text()) for label in ax.get_yticklabels()]
    assert len(marked) > 1
    np.testing.assert_allclose(10 ** ax.get_yticks(), marked)


def test_the_forest_does_not_depend_on_units(df):
    reference = smf.ols(FORMULA, df).fit().params[["x", "z", "g[T.b]", "g[T.c]"]]
    expected = reference * [df.x.std(), df.z.std(), 1, 1]
    ax = fit(FORMULA, df.assign(x=df.x * 1e6)).plot("coefficients").axes[0]
    np.testing.assert_allclose(markers(ax), expected)
    ax = fit(FORMULA, df).plot("coefficients", scale="raw", most=2).axes[0]
    np.testing.assert_allclose(markers(ax), reference[reference.abs().rank() > 2])
    assert ax.get_ylabel() == "the 2 largest of 4"


def test_residual_plots_match_statsmodels(df):
    result, reference = fit(FORMULA, df), smf.ols(FORMULA, df).fit()
    measures = reference.get_influence()
    standard = measures.resid_studentized_internal
    expected = {
        "residuals": (reference.fittedvalues, reference.resid),
        "Scale-Location": (reference.fittedvalues, np.sqrt(np.abs(standard))),
        "influence": (measures.hat_matrix_diag, standard),
        "Q-Q": (stats.norm.ppf((np.arange(1, 121) - 0.375) / 120.25), np.sort(standard)),
    }
    for kind, pair in expected.items():
        np.testing.assert_allclose(dots(result.plot(kind).axes[0]).T, pair, err_msg=kind)
    named = result.plot("influence").axes[0].texts[0].get_text()
    assert named == str(measures.cooks_distance[0].argmax())


def test_the_trend_is_lowess(df):
    x, y = df.x.to_numpy(), np.sin(df.x).to_numpy() + df.z.to_numpy()
    at, found = plot_data.trend(x, y)
    np.testing.assert_allclose(found, lowess(y, x, it=0, xvals=at), rtol=1e-6)


@pytest.mark.parametrize(
    "formula, options", [("y ~ x + z + C(firm)", {}), ("y ~ x + z", {"absorb": "firm"})]
)
def test_added_variable_dots_are_two_sets_of_residuals(df, formula, options):
    figure = fit(formula, df, weights="w", **options).plot("added variable", coefficient="z")
    expected = [smf.wls(f"{v} ~ x + C(firm)", df, weights=df.w).fit().resid for v in "zy"]
    np.testing.assert_allclose(dots(figure.axes[0]).T, expected, atol=1e-9)


def test_likelihood_contours_are_level_and_the_path_ends_at_the_peak(df):
    result = fit(FORMULA, df, solver=GradientDescent(accelerate=False))
    surface, best = (
        plot_data.likelihood_surface(result._fit, ["x", "z"]),
        smf.ols(FORMULA, df).fit(),
    )
    for ring, drop in zip(surface.rings[::2], surface.drops[::2]):
        for a, b in ring.T[::25]:
            held = smf.ols("rest ~ g", df.assign(rest=df.y - a * df.x - b * df.z)).fit()
            assert held.llf == pytest.approx(best.llf - drop)
    (route,) = curves(result.plot("likelihood_surface").axes[0])
    assert len(route) == len(result.trace)
    np.testing.assert_allclose(route[[0, -1]], [[0, 0], best.params[["x", "z"]]], atol=1e-5)


def test_the_ridge_path_solves_the_normal_equations(df):
    paths, errors = fit("y ~ x + z", df, ridge="cv").plot("ridge_path").axes
    x, y = (df[["x", "z"]] - df[["x", "z"]].mean()).to_numpy(), df.y.to_numpy()
    for strength, value in curves(paths)[0][::5]:
        slope = np.linalg.solve(x.T @ x + strength * np.eye(2), x.T @ y)[0]
        assert value == pytest.approx(slope * df.x.std(ddof=0))
    line = curves(errors)[0]
    assert line[line[:, 1].argmin(), 0] == errors.lines[-1].get_xdata()[0]


def test_many_rows_are_binned_and_none_is_lost():
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.normal(size=(100_000, 2)), columns=["x", "y"])
    data.loc[77] = (1.0, 40.0)
    data.loc[78] = (2.0, 25.0)
    result = fit("y ~ x", data)
    ax = result.plot().axes[0]
    assert len(dots(ax)) < 500
    assert {(1.0, 40.0), (2.0, 25.0)} <= set(map(tuple, dots(ax).round(9)))
    assert (ax.images[0].get_array() ** 2).sum() + len(dots(ax)) == pytest.approx(len(data), abs=4)
    assert dots(result.plot("qq").axes[0])[-1, 1] == result.influence()["std_resid"].max()


@pytest.mark.parametrize(
    "formula, options, kind",
    [
        ("y ~ x", {}, "ridge_path"),
        ("y ~ x", {"loss": "absolute"}, "influence"),
        ("y ~ x", {"loss": "absolute"}, "likelihood"),
        ("y ~ x", {"ridge": 1.0}, "added_variable"),
        ("y ~ 1", {}, "effects"),
        ("y ~ 1", {}, "coefficients"),
        ("I(2 * x) ~ x", {}, "qq"),
    ],
)
def test_a_kind_without_meaning_is_refused(df, formula, options, kind):
    with pytest.raises(NotAvailableError):
        fit(formula, df, **options).plot(kind)


@pytest.mark.parametrize(
    "kind, options, message",
    [
        ("residual", {}, "Did you mean 'residuals'"),
        (None, {}, "kind=None"),
        ("effects", {"variables": "x"}, "Did you mean 'variable'"),
        ("effects", {"variable": "q"}, "not a predictor"),
        ("coefficients", {"most": 0}, "most=0"),
        ("likelihood", {"coefficients": ["x", "x"]}, "two different names"),
        ("fit", {"ax": "left"}, "takes matplotlib Axes"),
    ],
)
def test_bad_requests_name_the_remedy(df, kind, options, message):
    with pytest.raises(FormulaRegError, match=message):
        fit(FORMULA, df).plot(kind, **options)


def test_the_users_settings_neither_change_nor_reach_the_report(tmp_path, df):
    result = fit("y ~ 1", df)
    plain = result.report(tmp_path / "plain.html").read_bytes()
    with matplotlib.rc_context(
        {"axes.facecolor": "black", "svg.fonttype": "path", "font.size": 30}
    ):
        before = dict.copy(matplotlib.rcParams)
        result.plot("qq")
        assert result.report(tmp_path / "styled.html").read_bytes() == plain
        assert dict.copy(matplotlib.rcParams) == before


def test_pyplot_is_not_needed_to_report_or_to_show_a_figure(tmp_path):
    script = """
import sys, formulareg
result = formulareg.fit("y ~ 1", formulareg.datasets.remission())
result.report("r.html")
assert result.plot("qq")._repr_png_().startswith(b"\\x89PNG")
assert "matplotlib.pyplot" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
