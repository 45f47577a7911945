"""A user's family, from as little as a log-density."""

import numpy as np
import pytest
from kinds_of_fit import Logistic, LogisticWithTails, varied
from numpy.testing import assert_allclose
from oracles import assert_same_fit
from scipy import special, stats

from formulareg import (
    Family,
    FormulaRegError,
    FormulaRegWarning,
    NotAvailableError,
    compare,
    fit,
    load,
)

DATA = varied()


def own(logpdf, parameters=None, **members):
    members = {"name": "own", "parameters": parameters or {}, "logpdf": logpdf, **members}
    return type("Own", (Family,), members)()


COUNTS = own(lambda self, y, eta: stats.poisson.logpmf(y, np.exp(eta)))
GUMBEL = own(lambda self, y, eta, scale: stats.gumbel_l.logpdf(y, eta, scale), {"scale": "log"})
TWINS = {
    "poisson": ("visits", COUNTS),
    "binomial": ("yes", own(lambda self, y, eta: y * eta - np.logaddexp(0, eta))),
    "probit": ("yes", own(lambda self, y, eta: stats.bernoulli.logpmf(y, special.ndtr(eta)))),
    "gamma": (
        "amount",
        own(lambda self, y, eta, k: stats.gamma.logpdf(y, k, 0, np.exp(eta) / k), {"k": "log"}),
    ),
    "negative_binomial": (
        "visits",
        own(lambda self, y, eta, k: stats.nbinom.logpmf(y, k, k / (k + np.exp(eta))), {"k": "log"}),
    ),
    "lognormal": (
        "amount",
        own(lambda self, y, eta, s: stats.lognorm.logpdf(y, s, 0, np.exp(eta)), {"s": "log"}),
    ),
    "student": (
        "wild",
        own(
            lambda self, y, eta, scale, df: stats.t.logpdf(y, df, eta, scale),
            {"scale": "log", "df": "log"},
        ),
    ),
}


@pytest.mark.parametrize("name", TWINS)
def test_a_log_density_alone_gives_the_built_in_fit(name):
    response, family = TWINS[name]
    found, expected = (fit(f"{response} ~ g + x", DATA, family=f, se="HC1") for f in (family, name))
    assert_same_fit(found, expected, 1e-6)
    assert_allclose(found.other_params, expected.other_params, rtol=1e-5)
    assert_allclose(found.predict(DATA), expected.predict(DATA), rtol=1e-5, atol=1e-6)
    assert_allclose(found.means("g"), expected.means("g"), rtol=1e-4)
    assert "no test" in compare(found, expected).tests.note.iloc[0]


def test_separation_is_found_as_in_the_built_in_family():
    family = TWINS["binomial"][1]
    with pytest.raises(FormulaRegError, match="no finite maximum"):
        fit("I(x > 5) ~ x", DATA, family=family)
    with pytest.warns(FormulaRegWarning, match=r"no finite estimate for g\[T.c\]"):
        found = fit("I(yes * (g != 'c')) ~ g + x", DATA, family=family)
    expected = fit("yes ~ g + x", DATA[DATA.g != "c"], family="binomial")
    assert_allclose(found.table().dropna(how="all"), expected.table(), rtol=1e-4)


def test_a_gumbel_is_the_log_of_a_weibull():
    found = fit("log(amount) ~ g + x", DATA, family=GUMBEL)
    expected = fit("amount ~ g + x", DATA, family="weibull")
    assert_allclose(found.table().iloc[:, :6], expected.table().iloc[:, :6], rtol=1e-5)
    assert_allclose(found.llf - np.log(DATA.amount).sum(), expected.llf)
    scale = found.other_params.estimate["scale"]
    logs = np.log(expected.predict(DATA, quantile=1 - np.exp(-1)))
    assert_allclose(found.predict(DATA), logs - np.euler_gamma * scale, rtol=1e-6)


def test_a_logistic_with_censoring_is_the_log_of_a_log_logistic():
    found = fit("Surv(log(time), seen) ~ g + x", DATA, family=LogisticWithTails())
    expected = fit("Surv(time, seen) ~ g + x", DATA, family="loglogistic")
    assert_allclose(found.table().iloc[:, :6], expected.table().iloc[:, :6], rtol=1e-5)
    assert_allclose(found.predict(DATA, time=1), expected.predict(DATA, time=np.e), rtol=1e-6)
    assert "Regression with the family 'logistic'" in str(found.summary())


@pytest.mark.parametrize("phi", [2, 10, 200])
def test_a_density_between_0_and_1_has_its_mean_and_link(phi):
    def logpdf(self, y, eta, phi):
        return stats.beta.logpdf(y, special.expit(eta) * phi, special.expit(-eta) * phi)

    means = special.expit(0.2 * DATA.x - 1)
    data = DATA.assign(share=np.random.default_rng(0).beta(means * phi, (1 - means) * phi))
    result = fit("share ~ x", data, family=own(logpdf, {"phi": "log"}, ratio="ratio of shares"))
    assert_allclose(
        result.fittedvalues, special.expit(np.polyval(result.params[::-1], DATA.x)), 1e-6
    )
    assert "Ratio of shares" in str(result.summary())


@pytest.mark.parametrize("unit", [1e-3, 30, 1e4])
def test_a_mean_is_found_far_from_eta(unit):
    by_rate = own(lambda self, y, eta: stats.expon.logpdf(y, scale=np.exp(-eta)))
    data = DATA.assign(cost=DATA.amount * unit)
    expected = fit("cost ~ g + x", data, family="gamma").fittedvalues
    assert_allclose(fit("cost ~ g + x", data, family=by_rate).fittedvalues, expected, rtol=1e-5)


def test_censoring_needs_a_distribution_function():
    with pytest.raises(FormulaRegError, match="needs a method logcdf"):
        fit("Surv(time, seen) ~ x", DATA, family=Logistic())


def test_a_saved_model_keeps_what_needs_no_code(tmp_path):
    result = fit("visits ~ g + x", DATA, family=COUNTS)
    assert load(result.save(tmp_path / "m.json")).predict(DATA).equals(result.predict(DATA))
    result = fit("log(amount) ~ g + x", DATA, family=GUMBEL)
    model = load(result.save(tmp_path / "m.json"))
    assert model.table().equals(result.table())
    with pytest.raises(NotAvailableError, match="pickle"):
        model.predict(DATA)


def poisson_with(first=1.0, second=1.0):
    def derivatives(self, y, eta):
        return self.logpdf(y, eta), [first * (y - np.exp(eta))], [[-second * np.exp(eta)]]

    return own(type(COUNTS).logpdf, derivatives=derivatives)


def test_right_derivatives_give_the_same_fit():
    expected = fit("visits ~ g + x", DATA, family="poisson", se="classical")
    assert_same_fit(fit("visits ~ g + x", DATA, family=poisson_with()), expected, 1e-7)


def changing(self, y, eta):
    y -= eta
    return -(y**2)


@pytest.mark.parametrize(
    ("family", "message"),
    [
        (poisson_with(first=1.01), "derivative by eta that does not match"),
        (poisson_with(second=-1), "derivative by eta and eta that does not match"),
        (own(type(COUNTS).logpdf, derivatives=lambda self, y, eta: y), "must return logpdf"),
        (Logistic, r"Use family=Logistic\(\)"),
        (own(Family.logpdf), "no log-density"),
        (own(Logistic.logpdf, {"scale": "exp"}), "each parameter's link"),
        (own(Logistic.logpdf, {"width": "log"}), r"logpdf\(self, y, eta, width\) failed"),
        (own(lambda self, y, eta: -np.sum((y - eta) ** 2)), "a number for each row"),
        (own(lambda self, y, eta: -((y - eta) ** 2) / y.var()), "depends on the others"),
        (own(changing), "changes its arguments"),
        (own(lambda self, y, eta: np.log(y) - (y - eta) ** 2), "not finite in rows 1, 4"),
        (own(lambda self, y, eta: (y - eta) ** 2), "no finite maximum"),
    ],
)
def test_mistakes_are_named(family, message):
    with pytest.raises(FormulaRegError, match=message):
        fit("visits ~ g + x", DATA, family=family)


@pytest.mark.parametrize("terms", ["1", "x", "g + x"])
def test_a_corner_gives_no_made_up_errors(terms):
    family = own(lambda self, y, eta, scale: stats.laplace.logpdf(y, eta, scale), {"scale": "log"})
    with pytest.raises(FormulaRegError, match="corner"):
        fit(f"wild ~ {terms}", DATA, family=family)


def test_robust_errors_allow_for_the_wrong_shape_as_they_do_with_a_built_in_family():
    random = np.random.default_rng(0)
    x = random.normal(size=2_000)
    data = {"x": x, "y": random.negative_binomial(1, 1 / (1 + np.exp(1 + 0.3 * x)))}
    family = own(
        lambda self, y, eta: stats.poisson.logpmf(y, np.exp(eta)),
        logcdf=lambda self, y, eta: stats.poisson.logcdf(y, np.exp(eta)),
        logsf=lambda self, y, eta: stats.poisson.logsf(y, np.exp(eta)),
        is_discrete=True,
        needs_robust_errors=True,
    )
    ours, theirs = (fit("y ~ x", data, family=each).checks() for each in ("poisson", family))
    assert "robust standard errors hold" in ours.loc["distribution", "finding"]
    assert theirs.loc["distribution", "verdict"] == ours.loc["distribution", "verdict"]


class Shifted(Family):
    """A bell curve, moved by `gap` in three rows of ten."""

    name, link, parameters = "shifted", "identity", {"sigma": "log", "gap": "identity"}

    def logpdf(self, y, eta, sigma, gap):
        near, far = (stats.norm.logpdf(y, eta + move, sigma) for move in (0, gap))
        return np.logaddexp(np.log(0.7) + near, np.log(0.3) + far)

    def starts(self, residuals):
        return [{"sigma": residuals.std() / 2, "gap": residuals.std()}]


@pytest.mark.parametrize("unit", [1e-4, 1e4])
def test_a_parameter_with_units_gets_a_step_in_them(unit):
    data = DATA.assign(y=DATA.x + np.random.default_rng(7).normal(size=len(DATA)))
    data["y"] += 5 * (np.arange(len(data)) % 10 < 3)
    found, expected = (fit("y ~ x", data.assign(y=k * data.y), family=Shifted()) for k in (unit, 1))
    assert_allclose(found.params / unit, expected.params, rtol=1e-5)
    assert_allclose(found.other_params / unit, expected.other_params, rtol=1e-4)
