"""Mixed models against R, closed forms, and their definition with the covariance written out."""

import numpy as np
import pandas as pd
import patsy
import pytest
from conftest import REFERENCE, reference_cases
from dense_mixed import Dense, awkward, best_llf, effect_matrices
from scipy import optimize, stats

from formulareg import Frequency, Repeated, datasets, fit

CASES = reference_cases(
    "models/cases.json", lambda cases: [c for c in cases if c["kind"] == "mixed"]
)


@pytest.mark.parametrize("case", CASES)
def test_against_r(case):
    options, expected = dict(case["options"]), case["expect"]
    if "repeated" in options:
        options["repeated"] = Repeated(*options["repeated"])
    result = fit(case["formula"], pd.read_csv(REFERENCE / "models" / case["data"]), **options)
    table = result.table().loc[list(expected["params"])]
    errors = np.array(list(expected["bse"].values()))
    assert np.abs((table.estimate - list(expected["params"].values())) / errors).max() < 1e-4
    assert np.allclose(table.se, errors, rtol=1e-4)
    assert result.llf == pytest.approx(expected["llf"], abs=1e-6)
    if "df" in expected:
        assert np.allclose(table.df, list(expected["df"].values()), rtol=1e-3)
    if "sigma2" in expected:
        assert result.sigma2 == pytest.approx(expected["sigma2"], rel=1e-5)
    for name, matrix in expected.get("random_covariance", {}).items():
        assert np.allclose(result.random_covariance[name], matrix, rtol=1e-4, atol=0)
    if "fitted" in expected:
        assert np.allclose(result.fittedvalues[:4], expected["fitted"], rtol=1e-6)
    if "means" in expected:
        means = result.means(expected["means"]["factor"])
        assert all(np.allclose(means[k], expected["means"][k]) for k in ("estimate", "se", "lower"))
        assert result.anova(3).F.to_dict() == pytest.approx(expected["anova3_F"], rel=1e-5)


@pytest.mark.parametrize("first", range(0, 280, 35))
def test_never_below_a_dense_optimiser(first):
    for seed in range(first + 100, first + 135):
        formula, terms, data = awkward(seed)
        x, is_reml = np.asarray(patsy.dmatrix("x + between", data)), bool(seed % 3)
        matrices, random = effect_matrices(data, terms), np.random.default_rng(0)
        best = best_llf(x, data.y.to_numpy(), matrices, is_reml, random, starts=4)
        assert best - 1e-6 <= fit(formula, data, reml=is_reml).llf <= best + 1, seed


def balanced(groups=7, size=5, spread=2.0):
    random = np.random.default_rng(3)
    g = np.repeat(np.arange(groups), size)
    y = spread * random.normal(size=groups)[g] + random.normal(size=len(g))
    return pd.DataFrame({"g": g, "visit": np.tile(np.arange(size), groups), "y": y})


@pytest.mark.parametrize("spread", [2.0, 3e3])
@pytest.mark.parametrize("se", [None, "KR"])
def test_balanced_groups_give_the_anova_estimates(spread, se):
    data = balanced(spread=spread)
    between, within = 5 * data.groupby("g").y.mean().var(), data.groupby("g").y.var().mean()
    result = fit("y ~ 1 + (1 | g)", data, se=se)
    assert result.sigma2 == pytest.approx(within, rel=1e-5)
    assert result.random_covariance["g"].iloc[0, 0] == pytest.approx(
        (between - within) / 5, rel=1e-5
    )
    exact = stats.ttest_1samp(data.groupby("g").y.mean(), 0)
    assert result.pvalues["Intercept"] == pytest.approx(exact.pvalue, rel=1e-4)
    limits = np.sqrt(28 * within / stats.chi2.ppf([0.975, 0.025], 28))
    assert np.allclose(result.other_params.loc["sigma", ["lower", "upper"]], limits, rtol=1e-4)
    ratios = between / within / stats.f.ppf([0.975, 0.025], 6, 28)
    exact = (ratios - 1) / (ratios + 4)
    assert np.allclose(result.other_params.loc["icc(g)", ["lower", "upper"]], exact)


@pytest.mark.parametrize("se", [None, "KR"])
@pytest.mark.parametrize("structure", [None, "unstructured", "ar1", "exchangeable"])
def test_two_visits_give_the_paired_t_test(structure, se):
    data = balanced(size=2)
    options = {"repeated": Repeated("g", "visit", structure)} if structure else {}
    row = fit("y ~ visit" + " + (1 | g)" * (not structure), data, se=se, **options).table().iloc[1]
    exact = stats.ttest_rel(data.y[1::2], data.y[::2])
    assert (row.t, row.p, row.df) == pytest.approx((exact.statistic, exact.pvalue, 6), rel=1e-5)


@pytest.mark.parametrize("se", [None, "KR"])
def test_a_variance_for_each_arm_gives_welchs_t_test(se):
    data = balanced().assign(arm=lambda d: d.g == 0, y=lambda d: d.y * (1 + 9 * (d.g == 0)))
    row = fit("y ~ arm", data, variance="~ arm", se=se).table().iloc[1]
    exact = stats.ttest_ind(data.y[data.arm], data.y[~data.arm], equal_var=False)
    assert (row.t, row.p, row.df) == pytest.approx((exact.statistic, exact.pvalue, exact.df))


def test_complete_visits_give_hotellings_test():
    data = balanced(groups=14, size=4)
    changes = np.diff(data.y.to_numpy().reshape(14, 4))
    t2 = 14 * changes.mean(axis=0) @ np.linalg.solve(np.cov(changes.T), changes.mean(axis=0))
    test = fit("y ~ C(visit)", data, repeated=Repeated("g", "visit"), se="KR").anova().iloc[0]
    assert (test.F, test.df_denom) == pytest.approx((t2 * 11 / (3 * 13), 11), rel=1e-5)


def trial():
    data = datasets.depression(36, seed=2).dropna().sample(frac=0.9, random_state=0)
    random = np.random.default_rng(0)
    data["site"], data["rater"] = data.patient % 7, random.integers(5, size=len(data))
    data["score"] += 4 * random.normal(size=7)[data.site] + 3 * random.normal(size=5)[data.rater]
    data["score"] += random.normal(size=37)[data.patient] * (data.week - 6)
    return data.assign(w=random.uniform(0.5, 2, len(data)), region=data.site % 3)


def written_out(data, result, random, structure, variance, weights):
    """V as a function of parameters in which it is as linear as can be, and the fit's values."""
    visit, same = np.unique(data.week, return_inverse=True)[1], data.patient.values[:, None]
    same, others = same == same.T, result.other_params.estimate
    matrices = effect_matrices(data, random)
    found = [result.random_covariance[groups].to_numpy() for _, groups in random]
    found = [own[np.triu_indices(len(own))] for own in found]
    spread = patsy.dmatrix(variance or "1", data)
    logs = (
        others.filter(like="log_sigma2").to_numpy() if variance else [np.log(result_scale(others))]
    )
    if structure == "unstructured":
        scales = np.exp(-np.mean(spread @ logs) * np.ones(4) / 2)
        errors = others.filter(regex=r"^sd\(week").to_numpy() * scales
        correlations = np.eye(4)
        correlations[np.triu_indices(4, 1)] = others.filter(regex=r"^cor\(week")
        over = (np.triu(correlations) * np.outer(errors, errors))[np.triu_indices(4)]
    else:
        over = [others["rho"]] if structure else []
    ends = np.cumsum([len(own) for own in (*found, over)])
    is_held = structure == "unstructured"  # its scale stands in for log σ²'s constant

    def symmetric(values):
        matrix = np.zeros((int(np.sqrt(2 * len(values))),) * 2)
        matrix[np.triu_indices(len(matrix))] = values
        return matrix + np.triu(matrix, 1).T

    def covariance(theta):
        *effects, over, own = np.split(theta, ends)
        lags, base = np.abs(visit[:, None] - visit), np.eye(len(data))
        if structure == "unstructured":
            base = same * symmetric(over)[visit][:, visit]
        elif structure:
            base = same * over[0] ** (lags if structure == "ar1" else lags > 0)
        roots = (
            np.exp(spread @ np.append(logs[:is_held], own) / 2) / np.sqrt(data.w.values) ** weights
        )
        parts = (s * (z @ symmetric(values) @ z.T) for (z, s), values in zip(matrices, effects))
        return base * np.outer(roots, roots) + sum(parts)

    return covariance, np.concatenate([*found, over, logs[is_held:]])


def result_scale(others):
    return others["sigma"] ** 2 if "sigma" in others else 1.0


@pytest.mark.parametrize(
    "random, structure, variance, weights",
    [
        ([("week", "patient")], None, None, True),
        ([("week", "patient"), ("1", "site")], None, None, False),
        ([("1", "patient"), ("1", "site"), ("1", "rater")], None, None, True),
        ([("1", "patient")], None, "~ arm", True),
        ([("1", "patient"), ("1", "rater")], None, "~ week", False),
        ([("1", "site")], "ar1", None, False),
        ([("1", "site")], "unstructured", None, True),
        ([], None, "~ arm + week", True),
        ([], "unstructured", None, True),
        ([], "unstructured", "~ arm", False),
        ([], "ar1", "~ C(week)", True),
        ([], "exchangeable", "~ baseline", False),
    ],
    ids=str,
)
def test_estimates_df_and_kenward_roger_follow_their_definitions(
    random, structure, variance, weights
):
    data, terms = trial(), "".join(f" + ({effects} | {groups})" for effects, groups in random)
    options = {"variance": variance, "weights": "w" if weights else None}
    options["repeated"] = structure and Repeated("patient", "week", structure)
    result, adjusted = (
        fit("score ~ arm * week" + terms, data, se=se, **options) for se in ("classical", "KR")
    )
    default = fit("score ~ arm * week" + terms, data, **options)
    assert default.table().equals((result if random or structure else adjusted).table())
    assert not result._fit.method.cautions or structure == "ar1"
    covariance, theta = written_out(data, result, random, structure, variance, weights)
    x = patsy.dmatrix("arm * week", data, return_type="dataframe")[result.params.index]
    dense = Dense(x.to_numpy(), data.score.to_numpy(), covariance)
    estimates, cov = dense.gls(theta)
    assert np.allclose(result.params, estimates) and np.allclose(result.cov_params(), cov)
    assert result.llf == pytest.approx(dense.llf(theta), abs=1e-8)
    steps = 1e-4 * np.maximum(np.abs(theta), 0.05)
    slopes = [dense.llf(theta + move) - dense.llf(theta - move) for move in np.diag(steps)]
    assert np.abs(slopes).max() < 1e-8
    df, errors = dense.inference(theta, 3 * steps)
    assert np.allclose(result.table().df, df.clip(max=len(data) - 4), rtol=2e-3)
    assert np.allclose(adjusted.bse, errors, rtol=1e-4)


def many_groups():
    """Enough levels that the factors' cross-products are kept sparse."""
    random = np.random.default_rng(1)
    data = pd.DataFrame({"pupil": random.integers(300, size=800), "x": random.normal(size=800)})
    data = data.assign(
        room=data.pupil // 2, school=data.pupil // 10, item=random.integers(90, size=800)
    )
    data["y"] = random.normal(size=800)
    for name in ("pupil", "room", "school", "item"):
        data["y"] += (
            random.normal(size=300)[data[name]] + random.normal(size=300)[data[name]] * data.x
        )
    return data


@pytest.mark.parametrize(
    "random",
    [
        [("x", "pupil")],
        [("1", "pupil"), ("x", "room"), ("1", "school")],
        [("x", "pupil"), ("x", "school"), ("x", "item")],
    ],
    ids=str,
)
def test_predicted_effects_and_their_errors_follow_hendersons_equations(random):
    data = many_groups()
    result = fit("y ~ x" + "".join(f" + ({e} | {g})" for e, g in random), data)
    x, blocks = np.asarray(patsy.dmatrix("x", data)), []
    for (z, _), (_, name) in zip(effect_matrices(data, random), random):
        dummies = pd.get_dummies(data[name]).to_numpy(float)
        prior = np.kron(np.eye(dummies.shape[1]), result.random_covariance[name])
        blocks.append(((dummies[:, :, None] * z[:, None]).reshape(len(z), -1), prior))
    v = result.sigma2 * np.eye(len(data)) + sum(z @ prior @ z.T for z, prior in blocks)
    dense, inverse = Dense(x, data.y.to_numpy(), lambda theta: v), np.linalg.inv(v)
    cov = dense.gls(None)[1]
    projector = inverse - inverse @ x @ cov @ x.T @ inverse
    assert result.llf == pytest.approx(dense.llf(None), abs=1e-7)
    for (z, prior), (_, name) in zip(blocks, random):
        pulls = prior @ z.T
        assert np.allclose(
            result.random_effects[name].to_numpy().ravel(), pulls @ projector @ data.y
        )
        errors = np.sqrt(prior.diagonal() - np.sum(pulls @ projector * pulls, axis=1))
        assert np.allclose(result.random_effects_se[name].to_numpy().ravel(), errors)
        left = z.T @ projector @ data.y
        assert left @ prior @ left == pytest.approx(np.sum(pulls @ projector * z.T), rel=1e-4)
    leverages = 1 - result.sigma2 * projector.diagonal()
    shares = result.predict_interval(data, "confidence").se ** 2 / (result.sigma2 * leverages)
    assert np.allclose(shares, 1) if len(random) == 1 else shares.min() > 0.99
    assert np.allclose(result.predict(data), result.fittedvalues)
    new = result.predict_interval(data[:3].assign(pupil=-1, room=-1, school=-1, item=-1))
    assert np.allclose(new.estimate, x[:3] @ result.params)
    assert np.allclose(new.se**2, (v + x @ cov @ x.T).diagonal()[:3])
    assert np.allclose(new, result.predict_interval(data[:3][["x"]], population=True))


def test_profile_limits_are_where_the_likelihood_has_fallen_by_the_critical_value():
    data = balanced().assign(x=lambda d: np.sin(d.index))[3:]
    limits = fit("y ~ x + (1 | g)", data, reml=False).conf_int(method="profile", other_params=True)
    x, same = np.asarray(patsy.dmatrix("x", data)), data.g.values[:, None] == data.g.values

    def best(covariance, x, y, size):
        dense = Dense(x, y.to_numpy(), covariance, reml=False)
        return -optimize.minimize(lambda theta: -dense.llf(theta), np.zeros(size)).fun

    def free(theta):
        return np.exp(theta[0]) * np.eye(len(x)) + np.exp(theta[1]) * same

    top = best(free, x, data.y, 2) - stats.chi2.ppf(0.95, 1) / 2
    for sd, slope in zip(limits.loc["sd(Intercept | g)"], limits.loc["x"]):
        held = best(lambda theta, sd=sd: free([theta[0], 2 * np.log(sd)]), x, data.y, 1)
        assert (held, best(free, x[:, :1], data.y - slope * data.x, 2)) == pytest.approx((top, top))


def test_counted_rows_equal_the_rows_written_out():
    data = trial().assign(n=lambda d: 1 + d.rater % 3)
    formula, whole = "score ~ arm + (week | patient)", data.loc[data.index.repeat(data.n)]
    for variance in (None, "~ arm"):
        counted = fit(formula, data, weights=Frequency("n"), variance=variance)
        written = fit(formula, whole, variance=variance)
        assert counted.llf == pytest.approx(written.llf)
        assert np.allclose(counted.table(), written.table(), rtol=1e-4, equal_nan=True)
        assert np.allclose(counted.other_params, written.other_params, rtol=1e-4)


def test_a_slope_on_calendar_years_is_the_same_fit():
    data = trial()
    near, far = (
        fit("score ~ t + (t | patient)", data.assign(t=data.week + s)) for s in (0, 20_000)
    )
    assert far.llf == pytest.approx(near.llf, abs=1e-7)
    assert np.allclose(far.table().iloc[1], near.table().iloc[1], rtol=1e-6)
    assert np.allclose(far.fittedvalues, near.fittedvalues)
