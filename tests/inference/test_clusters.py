"""The default clustered errors and CR2, against n × n algebra, real refits and estimatr."""

import numpy as np
import pandas as pd
import patsy
import pytest
from conftest import REFERENCE, reference_cases, synthetic
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracles import quiet_fit
from scipy import stats

from formulareg import FormulaRegError, FormulaRegWarning, Frequency, fit, load
from formulareg.inference.covariance import jackknife


def dense(formula, data, cluster, combinations, power=1.0, weights=None, equal_errors=False):
    """Each combination's standard error and Satterthwaite's df, by their definitions."""
    y, x = patsy.dmatrices(formula, data, return_type="dataframe")
    w = np.ones(len(x)) if weights is None else data[weights].to_numpy()
    columns, x, y = x.columns, x.to_numpy(), y.to_numpy()[:, 0]
    if not equal_errors:
        x, y, w = x * w[:, None] ** 0.5, y * w**0.5, np.ones(len(w))
    solve = np.linalg.pinv(x.T @ (x * w[:, None]), 1e-12, hermitian=True) @ (x.T * w)
    residual_maker, found = np.eye(len(x)) - x @ solve, []
    for combination in combinations:
        pull, terms = pd.Series(combination).reindex(columns, fill_value=0) @ solve, []
        for rows in data.groupby(cluster).indices.values():
            values, vectors = np.linalg.eigh(residual_maker[rows] @ residual_maker[rows].T)
            gains = np.where(values > 1e-10, np.abs(values) + 1e-300, np.inf) ** -power
            terms.append(pull[rows] @ (vectors * gains) @ vectors.T @ residual_maker[rows])
        terms = np.array(terms)
        gram, factor = terms @ terms.T, (len(terms) - 1) / len(terms) if power == 1 else 1.0
        se = np.linalg.norm(terms @ y) * factor**0.5
        found.append((se, gram.trace() ** 2 / np.sum(gram**2)))
    return np.array(found)


def panel(units, periods, treated, seed=0, keep=1.0):
    random = np.random.default_rng(seed)
    unit, period = np.divmod(np.arange(units * periods), periods)
    frame = pd.DataFrame({"unit": unit, "period": period, "x": random.normal(size=len(unit))})
    frame["law"] = 1.0 * ((unit < treated) & (period >= periods // 2))
    frame["w"] = random.uniform(0.5, 4, len(unit))
    frame["y"] = frame.x + random.normal(size=len(unit)) + random.normal(size=units)[unit]
    return frame[random.random(len(unit)) < keep].reset_index(drop=True)


def in_chunks(frame, size=37):
    return lambda: (frame.iloc[start : start + size] for start in range(0, len(frame), size))


CASES = reference_cases(
    "models/cases.json", lambda cases: [case for case in cases if case["kind"] == "clusters"]
)


@pytest.mark.parametrize("case", CASES)
def test_cr2_is_estimatrs(case):
    data = pd.read_csv(REFERENCE / "models" / case["data"])
    table = fit(case["formula"], data, **case["options"]).table()
    for member, column in [("params", "estimate"), ("bse", "se"), ("df", "df")]:
        assert table[column].to_dict() == pytest.approx(case["expect"][member], rel=1e-8)


@settings(max_examples=40)
@given(
    seed=st.integers(0, 1000),
    cluster=st.sampled_from(["firm", "year", "many"]),
    absorb=st.sampled_from([[], ["firm"], ["year"], ["firm", "year"], ["firm", "year", "h"]]),
    weights=st.sampled_from([None, "w"]),
    se=st.sampled_from([None, "CR2"]),
)
def test_errors_and_df_follow_their_definitions(seed, cluster, absorb, weights, se):
    df = synthetic(seed=seed).assign(many=np.arange(120) % 40)
    result = fit("y ~ x + g", df, cluster=cluster, absorb=absorb, weights=weights, se=se)
    assert result.nobs == 120 or result.dropped.singletons
    df = df.loc[result.resid.index]
    formula = " + ".join(["y ~ x + g", *(f"C({name})" for name in absorb)])
    wanted = [{"x": 1}, {"g[T.b]": 1}, {"g[T.b]": 1, "g[T.c]": -1}]
    expected = dense(formula, df, cluster, wanted, 0.5 if se else 1.0, weights, bool(se))
    table, contrast = result.table(), result.contrasts("g", adjust="none").loc["b - c"]
    found = [table.loc["x"], table.loc["g[T.b]"], contrast]
    assert_allclose([row[["se", "df"]] for row in found], expected, rtol=1e-7)
    for row in found:
        assert_allclose(row.p, 2 * stats.t.sf(abs(row.estimate / row.se), row.df))
        assert_allclose(row.upper, row.estimate + stats.t.isf(0.025, row.df) * row.se)
    test = result.test("g[T.b] = g[T.c]")
    assert_allclose([test.pvalue, test.df_denom], [contrast.p, contrast.df])


def test_means_and_predictions_have_their_own_df(df):
    result = fit("y ~ x + g", df, cluster="firm")
    (se, dof), _ = dense("y ~ x + g", df, "firm", [{"Intercept": 1, "x": 9, "g[T.c]": 1}] * 2)
    mean = result.means("g", at={"x": 9}).loc["c"]
    assert_allclose(mean[["se", "df"]], [se, dof])
    interval = result.predict_interval({"x": [9], "g": ["c"]}, "confidence").iloc[0]
    assert_allclose(interval, mean[interval.index])


def test_tukeys_adjustment_uses_each_pairs_df(df):
    table = fit("y ~ x + g", df, cluster="firm").contrasts("g")
    q = np.abs(table.estimate / table.se) * 2**0.5
    assert_allclose(table.p, stats.studentized_range.sf(q, 3, table.df), rtol=1e-6)
    assert table.df.nunique() == 3


def test_a_joint_test_on_even_clusters_is_hotellings():
    frame = panel(9, 4, 0)
    result = fit("y ~ C(period)", frame, cluster="unit")
    changes = np.diff(frame.y.to_numpy().reshape(9, 4))
    squared = 9 * changes.mean(0) @ np.linalg.solve(np.cov(changes.T), changes.mean(0))
    expected = stats.f.sf(squared * 6 / (3 * 8), 3, 6)
    assert_allclose([result.f_pvalue, *(result.anova(k).p.iloc[0] for k in (1, 2, 3))], expected)


def test_joint_tests_do_not_depend_on_the_coding(df):
    plain, summed = (fit(f"y ~ x * {g}", df, cluster="firm") for g in ("g", "C(g, Sum)"))
    for kind in (1, 2, 3):
        assert_allclose(plain.anova(kind), summed.anova(kind))
    assert plain.anova().notna().all(axis=None)


@pytest.mark.parametrize("se", [None, "CR2", "CR3"])
@pytest.mark.parametrize("cluster", ["firm", "many"])
def test_chunks_equal_memory(df, se, cluster):
    df["many"] = np.arange(120) % 40
    options = {"cluster": cluster, "se": se, "weights": "w"}
    expected = fit("y ~ x * g", df, **options).table()
    assert_allclose(fit("y ~ x * g", in_chunks(df), **options).table(), expected)


@pytest.mark.parametrize("weights", [None, "w"])
def test_cr3_with_crossing_effects_is_the_jackknife(weights):
    frame, options = panel(8, 6, 3, keep=0.9), {"absorb": ["unit", "period"], "weights": weights}
    result = fit("y ~ x + law", frame, cluster="unit", se="CR3", **options)
    refits = [fit("y ~ x + law", frame[frame.unit != k], **options).params for k in range(8)]
    moves = np.array(refits) - result.params.to_numpy()
    assert_allclose(result.cov_params(), 7 / 8 * moves.T @ moves)
    assert (result.table().df == 7).all()


@pytest.mark.parametrize(("keep", "rtol"), [(1.0, 1e-9), (0.8, 0.01)])
@pytest.mark.parametrize("treated", [2, 10])
def test_effects_too_many_to_write_out_give_nearly_the_same(monkeypatch, keep, rtol, treated):
    frame, options = panel(25, 20, treated, keep=keep), {"absorb": ["unit", "period"]}
    exact = fit("y ~ x + law", frame, cluster="unit", **options).table()
    monkeypatch.setattr(jackknife, "_EASY_DUMMIES", 0)
    swept = fit("y ~ x + law", frame, cluster="unit", **options).table()
    assert_allclose(swept.se, exact.se, rtol=rtol)
    assert_allclose(swept.df, exact.df, rtol=0.1)
    assert not swept.equals(exact)


def test_many_even_clusters_get_cr1_and_the_summary_says_so():
    frame, options = panel(3000, 4, 1500), {"absorb": ["unit", "period"], "cluster": "unit"}
    result = fit("y ~ x + law", frame, **options)
    assert "clustered (CR1) by unit (3,000)" in str(result.summary())
    assert result.table().equals(fit("y ~ x + law", frame, se="CR1", **options).table())
    assert_allclose(
        result.conf_int(), fit("y ~ x + law", frame, se="CR3", **options).conf_int(), 0.01
    )


def test_sixty_even_clusters_are_within_five_percent_of_cr1():
    frame, options = panel(60, 10, 30), {"absorb": ["unit", "period"], "cluster": "unit"}
    default, plain = (fit("y ~ x + law", frame, se=se, **options) for se in (None, "CR1"))
    assert "clustered (jackknife) by unit (60); Satterthwaite's df" in str(default.summary())
    assert_allclose(np.diff(default.conf_int()), np.diff(plain.conf_int()), rtol=0.05)


@pytest.mark.parametrize("stream", [False, True])
def test_a_few_treated_among_many_clusters_keep_their_few_df(stream):
    frame = panel(600, 2, 3)
    table = fit("y ~ x + law", in_chunks(frame, 500) if stream else frame, cluster="unit").table()
    expected = dense("y ~ x + law", frame, "unit", [{"x": 1}, {"law": 1}])
    assert_allclose(table.se[1:], expected[:, 0], rtol=0.01)
    assert_allclose(table.df["law"], expected[1, 1], rtol=0.01)
    assert table.df["x"] > 100


@pytest.mark.parametrize("stream", [False, True])
def test_a_design_too_large_for_exact_treatment_still_finds_its_few_treated(monkeypatch, stream):
    frame = panel(700, 4, 3).assign(k=lambda d: np.random.default_rng(0).integers(12, size=len(d)))
    data, formula = in_chunks(frame, 900) if stream else frame, "y ~ x + law + C(k)"
    exact = fit(formula, data, cluster="unit").table()
    monkeypatch.setattr(jackknife, "_EASY_VALUES", 500)
    rough = fit(formula, data, cluster="unit").table()
    assert not rough.equals(exact) and exact.df["law"] < 3
    assert_allclose(rough.upper - rough.lower, exact.upper - exact.lower, rtol=0.06)


def test_matched_pairs_do_not_get_cr1_however_many_they_are():
    frame = panel(800, 5, 0).assign(pair=lambda d: d.unit // 2, arm=lambda d: d.unit % 2)
    result = fit("y ~ arm", frame, absorb="pair", cluster="unit")
    paired = fit("y ~ arm", frame, absorb="pair", cluster="pair")
    assert result.bse["arm"] >= paired.bse["arm"]
    assert (
        fit("y ~ arm", frame, absorb="pair", cluster="unit", se="CR1").bse["arm"]
        < 0.8 * paired.bse["arm"]
    )


def test_a_wide_design_has_exact_df_for_coefficients_and_a_lower_bound_otherwise():
    frame = panel(15, 30, 4, keep=0.8)
    formula, names = "y ~ x + law + C(period)", ["x", "law", "C(period)[T.29]"]
    result = fit(formula, frame, cluster="unit")
    late = {"C(period)[T.29]": 1, "C(period)[T.28]": -1}
    expected = dense(formula, frame, "unit", [*({n: 1} for n in names), {"x": 1, "law": -1}, late])
    assert_allclose(result.table().loc[names, ["se", "df"]], expected[:3])
    assert_allclose(result.test("x = law").df_denom, expected[3, 1])
    bound = result.test("C(period)[T.29] = C(period)[T.28]").df_denom
    assert 0.5 * expected[4, 1] < bound <= expected[4, 1]


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + law", {"absorb": ["unit", "period"]}),
        ("y ~ x + law", {"absorb": "period", "weights": "w"}),
        ("y ~ x + law + C(unit) + C(period)", {}),
        ("y ~ x + law", {}),
        ("y ~ x + law", {"loss": "absolute"}),
    ],
)
@pytest.mark.parametrize("dummies", [0, jackknife._EASY_DUMMIES])
def test_one_treated_cluster_gets_no_error(monkeypatch, tmp_path, formula, options, dummies):
    monkeypatch.setattr(jackknife, "_EASY_DUMMIES", dummies)
    frame = panel(30, 10, 1, keep=0.8)
    result = fit(formula, frame, cluster="unit", **options)
    for model in (result, load(result.save(tmp_path / "model.json"))):
        table = model.table()
        assert table.loc["law", ["se", "lower", "t", "p", "df"]].isna().all()
        assert table.loc["x"].notna().all()
        assert np.isnan(model.test("law = 0").pvalue)
        assert np.isnan(model.cov_params().loc["law", "x"])
        assert "one cluster alone determines" in " ".join(str(model.summary()).split())
    with pytest.warns(FormulaRegWarning, match="one cluster alone determines"):
        assert fit(formula, frame, cluster="unit", se="CR1", **options).bse["law"] > 0


@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"absorb": "unit"}])
@pytest.mark.parametrize("treated", [0, 7, 19])
def test_cr1_leaves_out_only_the_suspect_clusters_of_a_wide_design(monkeypatch, options, treated):
    frame, left_out, leave_out = panel(20, 60, 0), [], jackknife.leave_out
    frame["law"] = 1.0 * ((frame.unit == treated) & (frame.period % 2 == 1))
    frame["kind"] = np.random.default_rng(treated).integers(60, size=len(frame))

    def counted(rows, *rest):
        left_out.append(len(rows.slots))
        return leave_out(rows, *rest)

    monkeypatch.setattr(jackknife, "leave_out", counted)
    formula = "y ~ x + law + C(kind)"
    with pytest.warns(FormulaRegWarning, match="law.*one cluster alone determines"):
        fit(formula, frame, cluster="unit", se="CR1", **options)
    assert 1 <= sum(left_out) <= 2


def test_cr1_finds_a_sole_cluster_in_chunks():
    frame = panel(30, 10, 1).sample(frac=1, random_state=0)
    with pytest.warns(FormulaRegWarning, match="law.*one cluster alone determines"):
        fit(
            "y ~ x + law",
            lambda: iter([frame[:20], frame[20:150], frame[150:]]),
            cluster="unit",
            se="CR1",
        )


def test_the_report_says_why_there_is_no_error(tmp_path):
    result = fit("y ~ law", panel(30, 10, 1), absorb=["unit", "period"], cluster="unit")
    assert "No standard error is given for law" in result.report(tmp_path / "r.html").read_text(
        "utf-8"
    )


def test_dummies_for_the_clusters_get_no_errors_and_the_slope_keeps_its_own(df):
    result = fit("y ~ x + C(firm)", df, cluster="firm")
    assert result.bse.dropna().index.tolist() == ["x"]
    absorbed = fit("y ~ x", df, absorb="firm", cluster="firm")
    assert_allclose(result.table().loc["x", ["se", "df"]], absorbed.table().loc["x", ["se", "df"]])


def test_two_treated_clusters_are_not_withheld():
    result = fit("y ~ law", panel(30, 10, 2), absorb=["unit", "period"], cluster="unit")
    assert 1 < result.table().df["law"] < 1.5
    assert "alone" not in str(result.summary())


@pytest.mark.parametrize("se", ["CR1", "CR2", "CR3", None])
def test_a_clustered_variance_that_is_only_rounding_is_nan(se):
    assert quiet_fit("y ~ unit", panel(2, 10, 0), cluster="unit", se=se).bse.isna().all()


@pytest.mark.parametrize("se", ["HC0", "HC1", "HC2", "HC3", "jackknife"])
@pytest.mark.parametrize("levels", [3, 80])
def test_a_level_with_no_residuals_has_no_robust_error(se, levels):
    frame = synthetic(800).assign(k=np.arange(800) % levels)
    frame.loc[frame.k == 1, "y"] = 0.3
    frame.loc[0, "k"] = -1
    result = quiet_fit("y ~ 0 + C(k)", frame, se=se)
    assert result.bse.index[result.bse.isna()].tolist() == ["C(k)[-1]", "C(k)[1]"]
    assert "no variation beyond rounding" in " ".join(str(result.summary()).split())


@pytest.mark.parametrize("absorb", [[], ["firm"], ["firm", "year"]])
def test_a_level_of_one_row_warns_under_hc1(df, absorb):
    df.loc[0, "g"] = "solo"
    with pytest.warns(FormulaRegWarning, match=r"g\[T.solo\]: one row alone determines"):
        fit("y ~ x + g", df, se="HC1", absorb=absorb)
    assert fit("y ~ x + g", df, se="jackknife", absorb=absorb).bse.isna().sum() == 1


@pytest.mark.parametrize("se", [None, "CR1"])
@pytest.mark.parametrize("seed", range(6))
def test_two_way_clusters_always_give_a_covariance(seed, se):
    frame = synthetic(200, seed).assign(x=lambda d: d.x * 1e6)
    result = quiet_fit("y ~ x + g * h", frame, cluster=["firm", "year"], se=se)
    correlations = result.cov_params() / np.outer(result.bse, result.bse)
    assert np.linalg.eigvalsh(correlations)[0] > -1e-9
    assert result.contrasts("g", by="h").se.notna().all()


def test_two_way_cr1_is_repaired_in_the_coefficients_as_fixest_does(df):
    frame = df.assign(both=df.firm * 10_000 + df.year)
    parts = []
    for name in ("firm", "year", "both"):
        count = frame[name].nunique()
        parts.append(
            fit("y ~ x + g * h", frame, cluster=name, se="CR1").cov_params() * (count - 1) / count
        )
    values, vectors = np.linalg.eigh((parts[0] + parts[1] - parts[2]) * 8 / 7)
    assert values[0] < 0
    with pytest.warns(FormulaRegWarning, match="negative eigenvalues"):
        result = fit("y ~ x + g * h", frame, cluster=["firm", "year"], se="CR1")
    assert_allclose(result.cov_params(), vectors * values.clip(0) @ vectors.T, atol=1e-12)


def test_the_default_two_way_errors_do_not_depend_on_units(df):
    plain = fit("y ~ x + g * h", df, cluster=["firm", "year"])
    scaled = fit("y ~ x + g * h", df.assign(x=df.x * 1e9), cluster=["firm", "year"])
    assert_allclose(plain.pvalues, scaled.pvalues, rtol=1e-6)


def test_cr2_refuses_too_many_crossing_levels_at_once(monkeypatch):
    monkeypatch.setattr(jackknife, "_MOST_WORK", 10)
    with pytest.raises(FormulaRegError, match="Leave se= out"):
        fit("y ~ x", panel(8, 6, 3), absorb="period", cluster="unit", se="CR2")


@pytest.mark.parametrize("crossing", ["period", "cell"])
def test_every_cluster_that_alone_determines_an_estimate_is_found(monkeypatch, crossing):
    monkeypatch.setattr(jackknife, "_EASY_DUMMIES", 0)
    frame = panel(80, 6, 0, keep=0.9).assign(cell=lambda d: d.unit % 10 * 6 + d.period)
    laws = {f"law{k}": 1.0 * ((frame.unit == k) & (frame.period > 2)) for k in range(6)}
    formula = "y ~ x + " + " + ".join(laws)
    result = fit(formula, frame.assign(**laws), absorb=["unit", crossing], cluster="unit")
    assert result.bse.dropna().index.tolist() == ["x"]


@pytest.mark.parametrize(("clusters", "arms"), [(54, 9), (200, 20), (500, 25)])
def test_a_joint_test_of_many_arms_finds_a_plain_difference(clusters, arms):
    frame = panel(clusters, 3, 0).assign(arm=lambda d: d.unit % arms)
    frame["y"] += 6 * (frame.arm == 1)
    result = fit("y ~ C(arm)", frame, cluster="unit")
    assert result.f_pvalue < 0.01
    assert 0.1 * clusters < result.anova().df_denom.iloc[0] < clusters - arms


def test_the_summary_says_when_there_is_no_joint_test(df):
    assert "cannot test all 3 slopes" in str(fit("y ~ x + z + w", df, cluster="g").summary())


@pytest.mark.parametrize("formula", ["y ~ arm", "y ~ arm + x"])
@pytest.mark.parametrize("stream", [False, True])
def test_a_group_without_events_is_not_taken_for_certain(tmp_path, formula, stream):
    def trial(clusters, treated):
        frame = panel(clusters, 5, 0).assign(arm=lambda d: 1.0 * (d.unit < treated))
        events = np.random.default_rng(0).random(len(frame)) < 0.06
        frame["y"] = events * (1 - frame.arm)
        return in_chunks(frame, 200) if stream else frame

    few = fit(formula, trial(100, 5), cluster="unit")
    assert few.pvalues["arm"] > 0.2
    assert load(few.save(tmp_path / "model.json")).table().equals(few.table())
    assert fit(formula, trial(100, 5), cluster="unit", se="CR3").pvalues["arm"] < 0.01
    assert fit(formula, trial(200, 100), cluster="unit").pvalues["arm"] < 1e-3


def test_the_jackknife_of_rows_with_two_effects_is_hc3_in_a_balanced_panel():
    frame = panel(40, 3, 4)
    result = fit("y ~ x + law", frame, absorb=["unit", "period"], se="jackknife")
    expected = fit("y ~ x + law + C(unit) + C(period)", frame, se="HC3")
    assert_allclose(result.bse, expected.bse[["x", "law"]])


@pytest.mark.parametrize("form", ["frame", "stream", "counts"])
def test_a_cluster_that_sways_a_poisson_fit_is_left_out_as_a_refit_would(form):
    random, unit = np.random.default_rng(3), np.repeat(np.arange(20), 10)
    rates = 3 * np.exp(0.3 * random.normal(size=20))
    rates[0] = 30
    frame = pd.DataFrame({"unit": unit, "arm": 1.0 * (unit < 10), "y": random.poisson(rates[unit])})

    def slope(rows):  # the fit of two groups is their means
        return np.diff(np.log(rows.groupby("arm").y.mean()))[0]

    moves = np.array([slope(frame[unit != left]) - slope(frame) for left in range(20)])
    expected = np.sqrt(19 / 20 * moves @ moves)
    data, options = in_chunks(frame, 45) if form == "stream" else frame, {}
    if form == "counts":
        data, options = frame.value_counts().reset_index(), {"weights": Frequency("count")}
    options |= {"family": "poisson", "cluster": "unit"}
    assert fit("y ~ arm", data, **options).bse["arm"] == pytest.approx(expected, rel=0.03)
    assert fit("y ~ arm", data, se="CR3", **options).bse["arm"] < 0.8 * expected
