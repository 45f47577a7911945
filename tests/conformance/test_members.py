"""Every member of every kind of fit gives a right answer, or says that it is not available."""

import io
import json
import warnings
from functools import cache

import numpy as np
import pandas as pd
import pytest
from kinds_of_fit import EVERY_MODEL, FAMILY_MODELS, MIXED_MODELS, MODELS, varied
from numpy.testing import assert_allclose
from oracles import Dense, slopes, theta_of
from scipy import stats

from formulareg import MLE, Frequency, NotAvailableError, Repeated, Results, Ridge, Student
from formulareg.cli import main
from formulareg.families import FAMILIES
from formulareg.formula.responses import FORMS

DATA, TERMS = varied(), "g + x"
ARGUMENTS = {
    "predict": [DATA],
    "predict_interval": [DATA],
    "test": ["x = 0"],
    "means": ["g"],
    "contrasts": ["g"],
    "cross_validate": [2, "ward"],
    "effect": ["g"],
    "estimate": ["2 * x"],
    "subgroups": ["x", "h"],
}
MEMBERS = [name for name in vars(Results) if not name.startswith("_")]
OF_LEAST_SQUARES = ["sigma2", "sigma2_interval", "rsquared", "rsquared_adj", "path"]


@cache
def classical(name):
    """The fit, its likelihood written out, its parameters, and their covariance from that."""
    result = MODELS[name].fit(TERMS, DATA, se="classical")
    dense, theta = Dense(MODELS[name], TERMS, DATA), theta_of(result)
    return result, dense, theta, dense.covariance(theta)


def delta(function, theta, covariance):
    gradients = slopes(function, theta, np.full(len(theta), 1e-5))
    return np.sqrt(np.sum(gradients @ covariance * gradients, axis=-1))


def test_every_family_and_form_has_a_kind():
    assert set(FAMILIES) <= {str(model.options.get("family")) for model in MODELS.values()}
    assert set(FORMS) <= {model.response.partition("(")[0] for model in MODELS.values()}


@pytest.mark.parametrize("name", EVERY_MODEL)
def test_members_answer_or_refuse_and_agree_with_each_other(name, tmp_path):
    model = EVERY_MODEL[name]
    result, found = model.fit(TERMS, DATA), {}
    weights = model.options.get("weights")
    counts = DATA.copies if isinstance(weights, Frequency) else np.ones(len(DATA))
    arguments = ARGUMENTS | {"save": [tmp_path / "m.json"]}
    for member in set(MEMBERS) - {"plot", "report"}:
        try:
            value = getattr(result, member)
            is_method = callable(getattr(Results, member))
            found[member] = value(*arguments.get(member, [])) if is_method else value
        except NotAvailableError as refusal:
            assert len(str(refusal)) > 30, member
    params, bse = found["params"], found["bse"]
    assert found["verification"].agrees and found["nobs"] == counts.sum() and (bse > 0).all()
    assert "g[T.b]" in str(found["summary"])
    assert_allclose(np.diag(found["cov_params"]), bse**2)
    assert_allclose(found["predict"], found["fittedvalues"])
    if model.outcome is None:
        assert_allclose(found["fittedvalues"] + found["resid"], DATA[model.response])
        weights = DATA.w if weights == "w" else counts
        assert_allclose(found["mse"], np.average(found["resid"] ** 2, weights=weights))
        assert_allclose(found["mae"], np.average(np.abs(found["resid"]), weights=weights))
    if not found["ridge"]:
        law = stats.t(found["table"].df)
        assert_allclose(found["pvalues"], 2 * law.sf(np.abs(params / bse)), rtol=1e-7)
        assert_allclose(found["conf_int"].upper, params + law.isf(0.025) * bse, rtol=1e-7)
        assert_allclose(found["test"].pvalue, found["pvalues"]["x"], rtol=1e-6)
        means = found["means"].estimate
        assert_allclose(found["contrasts"].estimate["a - b"], means["a"] - means["b"])
    if "to_statsmodels" in found:
        assert_allclose(found["to_statsmodels"].params[params.index], params, rtol=1e-6)
        assert_allclose(found["to_statsmodels"].bse[params.index], bse, rtol=1e-6)
    if name in MIXED_MODELS:
        assert not found.keys() & {"rsquared", "rsquared_adj", "path", "to_statsmodels", "loo_mse"}
        assert_allclose(found["anova"].p["x"], found["pvalues"]["x"], rtol=1e-6)
    if model.law:
        assert not found.keys() & OF_LEAST_SQUARES
        assert_allclose(found["anova"].p["x"], found["pvalues"]["x"], rtol=1e-6)


@pytest.mark.parametrize("name", EVERY_MODEL)
def test_the_report_is_written_with_its_figures(name, tmp_path):
    text = EVERY_MODEL[name].fit(TERMS, DATA).report(tmp_path / "r.html").read_text("utf-8")
    assert "<svg" in text and text.rstrip().endswith("</html>")


@pytest.mark.parametrize("name", FAMILY_MODELS)
def test_the_fit_is_the_maximum_with_the_observed_information(name):
    result, dense, theta, covariance = classical(name)
    errors, count = np.sqrt(np.diag(covariance)), len(result.params)
    assert_allclose(covariance @ dense.scores(theta).sum(axis=0) / errors, 0, atol=1e-5)
    assert_allclose(result.llf, dense.value(theta), rtol=1e-10)
    assert_allclose(result.aic, 2 * len(theta) - 2 * dense.value(theta))
    assert_allclose(result.bic, np.log(len(DATA)) * len(theta) - 2 * dense.value(theta))
    assert_allclose(result.bse, errors[:count], rtol=1e-4)
    assert np.isinf(result.table().df).all()
    others = result.other_params
    sizes = np.where(others.index.str.startswith("log_"), 1, others.estimate)
    assert_allclose(others.se, sizes * errors[count:], rtol=1e-4)
    wald = theta[1:count] @ np.linalg.solve(covariance[1:count, 1:count], theta[1:count])
    assert_allclose(result.fvalue * (count - 1), wald, rtol=1e-4)


@pytest.mark.parametrize("name", FAMILY_MODELS)
def test_sandwiches_count_every_parameter(name):
    _, dense, theta, bread = classical(name)
    influence = pd.DataFrame(dense.scores(theta) @ bread)
    sums, rows, count = influence.groupby(DATA.firm).sum(), len(DATA), dense.x.shape[1]
    correction = len(sums) / (len(sums) - 1) * (rows - 1) / (rows - count)
    for options, variances in [
        ({"se": "HC0"}, (influence**2).sum()),
        ({"se": "CR1", "cluster": "firm"}, correction * (sums**2).sum()),
    ]:
        result = MODELS[name].fit(TERMS, DATA, **options)
        others = result.other_params
        sizes = np.where(others.index.str.startswith("log_"), 1, others.estimate)
        assert_allclose(np.append(result.bse, others.se / sizes), np.sqrt(variances), rtol=1e-4)


@pytest.mark.parametrize("name", FAMILY_MODELS)
def test_predictions_and_means_are_on_the_outcomes_scale(name):
    result, dense, theta, covariance = classical(name)
    found = result.predict_interval(DATA, "confidence")
    assert_allclose(found.estimate, dense.typical(theta), rtol=1e-6, atol=1e-8)
    assert_allclose(found.se, delta(dense.typical, theta, covariance), rtol=1e-4)
    assert ((found.lower < found.estimate) & (found.estimate < found.upper)).all()
    worlds = [Dense(MODELS[name], TERMS, DATA) for _ in "abc"]
    for world, columns in zip(worlds, [(0, 0), (1, 0), (0, 1)]):
        world.x[:, 1:3] = columns

    def means(at):
        trials = DATA.hits + DATA.misses if "grouped" in name else None
        return np.array([np.average(world.typical(at), weights=trials) for world in worlds])

    found = result.means("g", average="observed")
    assert_allclose(found.estimate, means(theta), rtol=1e-6)
    assert_allclose(found.se, delta(means, theta, covariance), rtol=1e-4)
    found = result.contrasts("g", reference="a", average="observed")
    assert_allclose(found.se, delta(lambda t: means(t)[1:] - means(t)[0], theta, covariance), 1e-4)


@pytest.mark.parametrize("name", FAMILY_MODELS)
def test_quantiles_and_chances_of_being_event_free(name):
    result, dense, theta, covariance = classical(name)
    law = dense.law(theta)[0]
    for target, function in [
        ({"quantile": 0.2}, lambda at: law.ppf(0.2, *dense.law(at)[1:])),
        ({"time": 3}, lambda at: law.sf(3, *dense.law(at)[1:])),
    ]:
        has_method = "time" in target and "limits" in name
        if isinstance(law, stats.rv_discrete) or (MODELS[name].is_own and not has_method):
            with pytest.raises(NotAvailableError, match="continuous family|needs the method"):
                result.predict(DATA, **target)
            continue
        found = result.predict_interval(DATA, **target)
        assert_allclose(found.estimate, function(theta), rtol=1e-7)
        assert_allclose(found.se, delta(function, theta, covariance), rtol=1e-4, atol=1e-9)


@pytest.mark.parametrize("name", FAMILY_MODELS)
def test_likelihood_ratios_and_profiles(name):
    result, dense, theta, _ = classical(name)
    ratio = 2 * (dense.value(theta) - dense.held(theta, [1, 2]))
    assert_allclose(result.anova(method="lr").loc["g"], [2, ratio, stats.chi2.sf(ratio, 2)], 1e-5)
    found = result.test("g[T.b] = 0, g[T.c] = 0", method="lr")
    assert_allclose(found.pvalue, stats.chi2.sf(ratio, 2), rtol=1e-5)
    limits = result.conf_int(0.1, method="profile", other_params=True)
    last, place = limits.lower.iloc[-1], len(theta) - 1
    is_logged = place > 3 and not limits.index[-1].startswith("log_")
    for at, value in [(3, limits.upper["x"]), (place, np.log(last) if is_logged else last)]:
        fall = 2 * (dense.value(theta) - dense.held(theta, [at], value))
        assert_allclose(fall, stats.chi2.isf(0.1, 1), rtol=1e-4)


@pytest.mark.parametrize("name", [n for n, model in MODELS.items() if not model.has_other_loss])
@pytest.mark.parametrize("options", [{}, {"weights": "w", "ridge": 2.0}], ids=["plain", "shrunk"])
def test_derivatives_match_numerical_ones(name, options):
    own = MODELS[name]
    model = MLE(f"{own.response} ~ {TERMS} + offset(log(z))", DATA, **own.options | options)
    theta = np.append(model.fit().params, np.full(len(model.other_names), 0.2)) + 0.03
    steps = np.full(len(theta), 1e-5)
    for found, function in [(model.score, model.loglike), (model.hessian, model.score)]:
        expected = slopes(function, theta, steps)
        assert_allclose(found(theta), expected, rtol=1e-5, atol=1e-6 * np.abs(expected).max())


@pytest.mark.parametrize("name", [*FAMILY_MODELS, "least squares"])
def test_the_likelihood_class_peaks_at_the_fit(name):
    own = MODELS[name]
    model = MLE(f"{own.response} ~ {TERMS}", DATA, weights=Frequency("copies"), **own.options)
    result = model.fit()
    theta = theta_of(result)
    theta[4:] *= np.where(np.array(model.other_names, dtype=str) == "log_sigma2", 2, 1)
    theta[4:] = theta[4:] if own.law else np.log(result.sigma2_mle)
    assert model.names == list(result.params.index)
    assert_allclose(model.loglike(theta), result.llf, rtol=1e-10)
    assert_allclose(model.score(theta), 0, atol=1e-4)


def flags_of(options):
    flags = []
    for option, value in options.items():
        if isinstance(value, Student):
            flags += ["--family", "student", "--df", str(value.df)]
        elif isinstance(value, Repeated):
            flags += ["--repeated", value.unit, value.time, "--structure", value.structure]
        elif isinstance(value, Frequency):
            flags += ["--frequency", value.column]
        elif isinstance(value, Ridge):
            flags += ["--ridge", str(value.strength), "--standardize"]
        else:
            flags += [f"--no-{option}"] if value is False else [f"--{option}", str(value)]
    return flags


@pytest.mark.parametrize("name", [name for name, model in EVERY_MODEL.items() if not model.is_own])
def test_the_command_line(name, tmp_path, monkeypatch, capsys):
    def run(*arguments, status=0):
        with warnings.catch_warnings(action="default"):
            assert main(arguments) == status, capsys.readouterr().err
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    DATA.to_csv("a.csv", index=False)
    DATA[["x", "g", "z", "h", "patient", "visit", "ward", "rater"]].to_csv("new.csv", index=False)
    model = EVERY_MODEL[name]
    result = model.fit(TERMS, DATA)
    command = ["fit", result.formula, "a.csv", *flags_of(model.options)]
    printed = json.loads(run(*command, "--json", "--alpha", "0.2", "--save", "m.json"))
    assert_allclose([*printed["bse"].values()], result.bse, rtol=1e-9)
    assert [*printed["other_params"]] == [*result.other_params.index]
    for other, row in printed["other_params"].items() if model.law or name in MIXED_MODELS else ():
        assert_allclose(row["lower"], result.conf_int(0.2, other_params=True).lower[other], 1e-6)
    assert "g[T.b]" in run(*command)
    for target in [{}, {"quantile": 0.3}, {"time": 4.0}]:
        command = ["predict", "m.json", "new.csv", *(f"--{k}={v}" for k, v in target.items())]
        try:
            expected = result.predict(DATA, **target)
        except NotAvailableError:
            assert target and not run(*command, status=2)
        else:
            assert_allclose(pd.read_csv(io.StringIO(run(*command))).estimate, expected, rtol=1e-8)
