"""quantile= against linear programming, R's quantreg, and the definition of a quantile."""

import json

import numpy as np
import pandas as pd
import pytest
from conftest import REFERENCE, reference_cases
from numpy.testing import assert_allclose
from scipy import optimize, sparse, stats

import formulareg as fr
from formulareg import FormulaRegError, FormulaRegWarning, Frequency, fit
from formulareg.cli import main
from formulareg.estimate.words import percentile

CASES = reference_cases(
    "models/cases.json", lambda cases: [c for c in cases if "quantile" in c.get("options", {})]
)
# From quantreg 6.1: the slope's error under summary(se = "ker"), and logLik.
ENGEL = {0.1: (0.0398968801973, -1459.19780247), 0.9: (0.0279602328287, -1428.21961797)}


def pinball(residuals, quantile, weights=1.0):
    return float(np.sum(weights * residuals * (quantile - (residuals < 0))))


def sample(rows, seed=0):
    random = np.random.default_rng(seed)
    x, g = random.uniform(0, 4, rows), random.choice(list("abc"), rows)
    y = 1 + x + (g == "b") + (1 + x / 2) * random.normal(size=rows)
    return pd.DataFrame({"x": x, "g": g, "y": y, "n": random.integers(1, 4, rows)})


@pytest.mark.parametrize("case", CASES)
def test_quantreg(case):
    data = pd.read_csv(REFERENCE / "models" / case["data"])
    result = fit(case["formula"], data, **case["options"])
    assert_allclose(result.params, list(case["expect"]["params"].values()), rtol=1e-10)
    assert_allclose([result.bse.income, result.llf], ENGEL[case["options"]["quantile"]], rtol=1e-6)


@pytest.mark.parametrize("seed", range(40))
def test_the_loss_is_that_of_a_linear_programme(seed):
    random = np.random.default_rng(seed)
    quantile = random.choice([0.001, 0.05, 0.3, 0.75, 0.9, 0.99])
    data = sample(6_000 if seed < 2 else int(random.integers(12, 150)), seed)
    data["y"] = [data.y, data.y.round(), np.exp(data.y), 1e-6 * data.y][seed % 4]
    result = fit("y ~ x + g", data, quantile=quantile, weights="n")
    design = np.column_stack([np.ones(len(data)), data.x, data.g == "b", data.g == "c"])
    # The dual programme, whose optimum is the least loss.
    bounds, size = np.outer(data.n, [quantile - 1, quantile]), data.y.std()
    best = optimize.linprog(
        -data.y / size, A_eq=sparse.csr_array(design.T), b_eq=np.zeros(4), bounds=bounds
    )
    assert_allclose(pinball(result.resid, quantile, data.n), -best.fun * size, rtol=1e-7)


@pytest.mark.parametrize("quantile", [0.002, 0.1, 0.97])
def test_the_share_of_rows_below_and_the_mirror_image(quantile):
    data = sample(20_000)
    result = fit("y ~ x + g", data, quantile=quantile)
    assert np.mean(result.resid < -1e-9) <= quantile <= np.mean(result.resid <= 1e-9)
    mirror = fit("I(-y) ~ x + g", data, quantile=1 - quantile)
    assert_allclose(-mirror.params, result.params, rtol=1e-8)
    assert_allclose(mirror.table()[["se", "df"]], result.table()[["se", "df"]], rtol=1e-6)


def test_a_half_is_absolute_loss():
    data = sample(200)
    half, absolute = fit("y ~ x", data, quantile=0.5), fit("y ~ x", data, loss="absolute")
    assert str(half.summary()) == str(absolute.summary())
    pd.testing.assert_frame_equal(half.table(), absolute.table(), check_exact=True)


def test_ridge_is_added_to_twice_the_pinball_loss():
    data = sample(80)
    found = fit("y ~ x", data, quantile=0.8, ridge=30.0).params.to_numpy()

    def objective(w):
        return 2 * pinball(data.y - w[0] - w[1] * data.x, 0.8) + 15 * w[1] ** 2

    moves = np.random.default_rng(0).normal(size=(200, 2)) * np.logspace(-5, 0, 200)[:, None]
    assert objective(found) <= min(objective(found + move) for move in moves) + 1e-9


def test_errors_approach_the_true_ones():
    rows, random = 40_000, np.random.default_rng(0)
    result = fit("y ~ 1", {"y": random.normal(size=rows)}, quantile=0.9)
    expected = np.sqrt(0.9 * 0.1 / rows) / stats.norm.pdf(stats.norm.ppf(0.9))
    assert_allclose(result.bse, expected, rtol=0.05)


def test_counts_are_copies():
    data = sample(101)
    copies = fit("y ~ x + g", data.loc[data.index.repeat(data.n)], quantile=0.83)
    counted = fit("y ~ x + g", data, quantile=0.83, weights=Frequency("n"))
    assert_allclose(counted.table(), copies.table(), rtol=1e-6)


def test_a_group_with_too_few_rows_beyond_has_no_error_and_the_rest_keep_theirs(tmp_path):
    data = sample(3_000)
    data.loc[:19, "g"] = "rare"
    result = fit("y ~ x + g", data, quantile=0.99)
    for own in (result, fr.load(result.save(tmp_path / "m.json")), fr.pool([result, result])):
        assert own.bse.isna().to_dict() == {name: "rare" in name for name in own.bse.index}
        assert own.means("g").se.isna().tolist() == [False, False, False, True]
        assert "lie beyond the 99th percentile" in " ".join(str(own.summary()).split())
    with pytest.warns(FormulaRegWarning, match="not valid for g.T.rare"):
        assert fit("y ~ x + g", data, quantile=0.99, se="HC1").bse.notna().all()


@pytest.mark.parametrize("quantile", [0.1, 0.9])
def test_the_checks_judge_the_quantile_and_not_the_mean(quantile):
    """The spread is curved in x, and so is every quantile but one."""
    random = np.random.default_rng(1)
    x = random.uniform(-2, 2, 2_000)
    y = x + (0.3 + x**2) * (random.normal(size=2_000) - stats.norm.ppf(0.9))
    checks = fit("y ~ x", {"x": x, "y": y}, quantile=quantile).checks()
    verdicts = checks.verdict
    assert checks.statistic["independence"] == pytest.approx(2, abs=0.15)
    assert verdicts["independence"] == "ok"
    assert verdicts["linearity"] in (["ok"] if quantile == 0.9 else ["caution", "problem"])


def test_a_curve_is_not_ruled_out_with_few_rows_beyond():
    assert (
        fit("y ~ x + g", sample(150), quantile=0.99).checks().verdict["linearity"] == "not checked"
    )


def test_it_is_worded_as_a_percentile(tmp_path):
    words = [percentile(q).split()[0] for q in (0.01, 0.02, 0.025, 0.11, 0.23, 0.5, 0.9, 0.991)]
    assert words == ["1st", "2nd", "2.5th", "11th", "23rd", "median", "90th", "99.1th"]
    result = fit("y ~ x + g", sample(400), quantile=0.9)
    page = result.report(tmp_path / "r.html").read_text(encoding="utf-8")
    assert "90th percentile of y" in page and "quantile=0.9" in page
    assert "median y" not in page and "Adjusted mean" not in page
    assert "90th percentile" in str(fr.table(result, fit("y ~ x + g", sample(400), quantile=0.1)))
    assert_allclose(result.effect("x").estimate, result.params.x)


def test_different_quantiles_are_not_nested():
    data = sample(200)
    found = fr.compare(fit("y ~ x", data, quantile=0.2), fit("y ~ x + g", data, quantile=0.8))
    assert "the losses differ" in found.tests.note.iloc[0] and found.preferred is None
    tests = fr.compare(*(fit(f, data, quantile=0.8) for f in ("y ~ x", "y ~ x + g"))).tests
    assert tests.p.notna().all() and tests.lr_p.isna().all()


def test_the_command_line(tmp_path, capsys):
    (data := sample(200)).to_csv(path := tmp_path / "d.csv", index=False)
    assert not main(["fit", "y ~ x", str(path), "--quantile", "0.8", "--json"])
    found = json.loads(capsys.readouterr().out)["params"]
    assert found == pytest.approx(fit("y ~ x", data, quantile=0.8).params.to_dict())


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        *(("y ~ x", {"quantile": q}, "between 0 and 1") for q in (0, 1, 90, np.nan, True, [0.1])),
        ("y ~ x", {"loss": "absolute"}, "quantile= and loss="),
        ("y ~ x", {"family": "gaussian"}, "family= and quantile="),
        ("y ~ x", {"solver": "gd"}, "quantile=0.9 is not smooth"),
        ("y ~ x", {"lasso": 1.0}, "quantile="),
        ("y ~ x", {"absorb": "g"}, "not with quantile=0.9"),
        ("y ~ x", {"variance": "~ g"}, "quantile= does not combine"),
        ("y ~ x + (1 | g)", {}, "quantile= does not combine"),
        ("censored(y, left=0) ~ x", {}, "leave quantile= out"),
    ],
)
def test_refusals(formula, options, message):
    with pytest.raises(FormulaRegError, match=message):
        fit(formula, sample(50), **{"quantile": 0.9} | options)


@pytest.mark.parametrize("seed", range(6))
def test_groups_with_one_median_differ_by_exactly_zero(seed):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({"y": random.poisson(3, 900), "g": random.choice(list("abc"), 900)})
    assert frame.groupby("g").y.median().nunique() == 1
    assert fit("y ~ g", frame, quantile=0.5).params.tolist()[1:] == [0, 0]


@pytest.mark.parametrize("formula", ["y ~ g * x", "y ~ g / x", "y ~ g * x * v"])
def test_stretched_errors_do_not_depend_on_where_a_number_has_its_zero(formula):
    gains = []
    for seed in range(8):  # a small group with a wide spread, for which the kernel is too narrow
        random, is_wide = np.random.default_rng(seed), np.arange(200) < 40
        frame = pd.DataFrame(random.normal(size=(200, 3)), columns=["x", "v", "y"])
        frame = frame.assign(g=np.where(is_wide, "b", "a"), y=frame.y * np.where(is_wide, 10, 1))
        moved = frame.assign(x=frame.x + 60, v=frame.v - 7)
        near, far = (fit(formula, own, quantile=0.5) for own in (frame, moved))
        for name in "gx":
            assert_allclose(far.effect(name), near.effect(name), rtol=1e-6)
        plain = fit(formula, frame, quantile=0.5, se="HC0")
        gains.append(near.effect("g").se.item() / plain.effect("g").se.item())
    assert max(gains) > 1.5  # so some were stretched


@pytest.mark.parametrize("quantile", [0.5, 0.9])
@pytest.mark.parametrize("rest", ["", " + h + x + I(x**2)", " * x", " * h + x"])
def test_stretched_errors_do_not_depend_on_a_factors_coding(rest, quantile):
    gains = []
    for seed in range(6):  # the sizes leave each fit with one best answer
        random, g = np.random.default_rng(seed), np.repeat(list("pqr"), [153, 105, 63])
        frame = pd.DataFrame(random.normal(size=(321, 2)), columns=["x", "y"])
        frame = frame.assign(g=g, h=list("uvw") * 107, y=frame.y * np.where(g == "r", 6, 1))
        first, *others = (
            fit(f"y ~ {term}{rest}", frame.assign(x=frame.x + 9 * place), quantile=quantile)
            for place, term in enumerate(["g", "C(g, Sum)", "C(g, Treatment('r'))", "0 + g"])
        )
        errors = first.effect("g", reference="p").se
        for other in others:
            assert_allclose(other.effect("g", reference="p").se, errors, rtol=1e-6)
        plain = fit(f"y ~ g{rest}", frame, quantile=quantile, se="HC0")
        gains.append(errors.iloc[1] / plain.effect("g", reference="p").se.iloc[1])
    assert max(gains) > 1.5  # so some were stretched


def test_several_small_wide_groups_keep_the_level():
    g, rejected = np.repeat(list("abcde"), [200, 15, 15, 15, 15]), []
    for seed in range(150):
        random = np.random.default_rng(seed)
        x, y = random.normal(size=(2, 260))
        data = {"g": g, "h": random.choice(list("uvwxyz"), 260), "x": x}
        result = fit("y ~ h + x + g", data | {"y": y * np.where(g == "a", 1, 5)}, quantile=0.5)
        rejected += (result.pvalues.iloc[-4:] < 0.05).tolist()
    assert 0.01 < np.mean(rejected) < 0.07


def test_a_gap_between_whole_clusters_keeps_the_level():
    g, rejected = np.arange(400) // 10, []
    for seed in range(800):
        random = np.random.default_rng(seed)
        y = random.normal(size=400) + random.choice([-3, 3], 40)[g]
        result = fit("y ~ arm", {"y": y, "arm": g < 20, "g": g}, quantile=0.5, cluster="g")
        rejected.append(result.pvalues.iloc[-1] < 0.05)
    assert 0.005 < np.mean(rejected) < 0.07
