"""What single rows and clusters do to a family's fit, and its plots. The data is synthetic."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from test_family_checks import every_model, fitted, outcomes

from formulareg import Frequency, NotAvailableError, fit
from formulareg.render.plots.residuals import outcome_panels
from formulareg.render.wording import Wording


@pytest.mark.parametrize(
    ("model", "response", "family"),
    [
        ("binomial", "yes", sm.families.Binomial()),
        ("grouped", "wins + I(8 - wins)", sm.families.Binomial()),
        ("poisson", "count", sm.families.Poisson()),
    ],
)
def test_influence_and_vif_match_statsmodels(model, response, family):
    frame = outcomes(150).eval("z = z + x")
    ours = fitted(model, frame)
    theirs = smf.glm(f"{response} ~ x + z + arm", frame, family=family).fit(tol=1e-13)
    expected, found = theirs.get_influence(), ours.influence()
    assert_allclose(found.leverage, expected.hat_matrix_diag, rtol=1e-5)
    assert_allclose(found.std_resid, expected.resid_studentized, rtol=1e-5)
    assert_allclose(found.cooks_d, expected.cooks_distance[0], rtol=1e-5)
    assert_allclose(found.dffits**2, 4 * found.cooks_d)
    correlations = np.linalg.inv(theirs.cov_params().iloc[1:, 1:])
    factors = np.diag(correlations) * np.diag(theirs.cov_params())[1:]
    assert_allclose(ours.vif()[["arm", "x", "z"]], factors, rtol=1e-5)
    assert ours.checks().statistic.collinearity == pytest.approx(factors.max(), rel=1e-5)


def test_a_gamma_fit_has_the_leverages_of_its_observed_information():
    frame, family = outcomes(150), sm.families.Gamma(sm.families.links.Log())
    theirs = smf.glm("cost ~ x + z + arm", frame, family=family).fit(tol=1e-13).get_influence()
    assert_allclose(fitted("gamma", frame).influence().leverage, theirs.hat_matrix_diag, rtol=1e-4)


@every_model
def test_one_step_is_close_to_a_refit(model):
    frame = outcomes(300)
    result = fitted(model, frame, se="classical")
    table = result.influence()
    row = table.cooks_d.idxmax()
    rest = fitted(model, frame.drop(row), se="classical")
    move = (result.params - rest.params).to_numpy()
    distance = move @ np.linalg.solve(result.cov_params(), move) / 4
    assert table.cooks_d[row] == pytest.approx(distance, rel=0.25)
    change = table.fitted[row] - rest.predict(frame.loc[[row]]).iloc[0]
    assert (table.loo_resid - table.resid)[row] == pytest.approx(change, rel=0.35)


def test_counted_rows_have_the_influence_of_one_copy():
    frame = outcomes(80).assign(n=np.arange(80) % 3 + 1)
    for model in ("poisson", "times"):
        expected = fitted(model, frame.loc[frame.index.repeat(frame.n)]).influence()
        found = fitted(model, frame, weights=Frequency("n")).influence()
        assert_allclose(found, expected.groupby(level=0).first(), rtol=1e-5)


@pytest.mark.parametrize("options", [{}, {"cluster": "site"}], ids=str)
@pytest.mark.parametrize("model", ["binomial", "poisson", "times", "limit", "variance"])
def test_no_other_deletion_comes_nearer_to_changing_a_conclusion(model, options):
    frame = outcomes(140, seed=3).assign(site=np.arange(140) // (2 if options else 1))
    result = fitted(model, frame, **options)
    rests = {s: fitted(model, frame[frame.site != s], **options) for s in frame.site.unique()}
    p = pd.DataFrame({site: rest.pvalues for site, rest in rests.items()}).T
    # Near a p of 1 a deletion reverses the sign, which a p-value does not show.
    names = result.pvalues.index[result.pvalues < 0.5]
    assert len(names) > 1
    for name in names:
        for alpha in np.array([1.2, 1 / 1.2]) * result.pvalues[name]:
            row, is_significant = result.sensitivity(alpha).loc[name], result.pvalues[name] < alpha
            assert row.left_out_estimate == pytest.approx(rests[row.left_out].params[name])
            assert row.left_out_p == pytest.approx(
                p[name].max() if is_significant else p[name].min()
            )
            assert ("leaving out" in row.changed_by) == ((p[name] < alpha) != is_significant).any()


@pytest.mark.parametrize("options", [{}, {"cluster": "site", "se": "CR1"}], ids=str)
@pytest.mark.parametrize("model", ["binomial", "poisson", "times"])
def test_a_level_that_rests_on_one_event_is_found(model, options):
    frame = outcomes(400).assign(arm=lambda d: np.where(d.index % 8 == 0, "b", "a"))
    frame.loc[frame.arm == "b", ["yes", "count", "seen"]] = 0, 0, False
    frame.loc[240, ["yes", "count", "seen"]] = 1, 1, True
    table = fitted(model, frame, **options).sensitivity()
    row = table.loc["arm[T.b]"]
    assert row.left_out == (48 if options else 240) and "cannot be estimated" in row.changed_by
    assert table.verdict.x == "holds"


def test_a_row_without_which_there_is_no_fit_changes_every_conclusion():
    frame = outcomes(200).assign(yes=lambda d: 1 * (d.x > 0))
    odd = (frame.x - 0.5).abs().idxmin()
    frame.loc[odd, "yes"] = 0
    table = fitted("binomial", frame, "x").sensitivity()
    assert (table.left_out == odd).all() and (table.verdict == "changes").all()


@every_model
def test_a_scenario_with_no_meaning_leaves_no_gap(model):
    row = fitted(model, outcomes()).sensitivity().loc["x"]
    assert row.verdict == "holds" and np.isnan(row.absolute_p) and "absolute" not in row.note


@pytest.mark.parametrize("kind", ["residuals", "qq", "order", "influence", "scale_location"])
def test_plots_show_quantile_residuals_with_censored_rows_hollow(kind):
    frame = outcomes(150)
    result = fitted("times", frame)
    ax, expected = result.plot(kind).axes[0], result.quantile_resid
    expected = np.sqrt(expected.abs()) if kind == "scale_location" else expected
    solid, hollow = [line for line in ax.lines if line.get_marker() == "o"][:2]
    assert "quantile residual" in ax.get_ylabel() and hollow.get_markerfacecolor() == "none"
    assert_allclose(np.sort(solid.get_ydata()), np.sort(expected[frame.seen]))
    assert_allclose(np.sort(hollow.get_ydata()), np.sort(expected[~frame.seen]))


@pytest.mark.parametrize(("model", "hidden"), [("times", "~seen"), ("limit", "y <= 0")])
def test_the_histogram_counts_censored_rows_apart(model, hidden):
    frame = outcomes()
    ax = Figure().add_subplot()
    with np.errstate(all="ignore"):  # as in every public member
        outcome_panels(Wording(fitted(model, frame)._fit))[0].draw(ax)
    solid, hollow = (sum(bars.datavalues) for bars in ax.containers)
    assert (solid + hollow, hollow) == (len(frame), frame.eval(hidden).sum())


def test_an_added_variable_plot_is_refused_with_a_way_on():
    with pytest.raises(NotAvailableError, match=r"least squares.*sensitivity\(\)"):
        fit("yes ~ x + z", outcomes(), family="binomial").plot("added_variable")
