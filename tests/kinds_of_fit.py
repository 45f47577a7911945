"""Every kind of fit, and everything that a fit can be asked.

A new model gets a row in `MODELS`. That puts it through the conformance suite, saving and pickling.
"""

import dataclasses
import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd
from conftest import synthetic
from scipy import special, stats

from formulareg import (
    Family,
    FormulaRegError,
    Frequency,
    Lasso,
    Loss,
    NeweyWest,
    Penalty,
    Repeated,
    Ridge,
    Sampling,
    Student,
    fit,
)

# Names that the formulas take from this scope.
CUTOFF, POWER, KNOTS, START = 4.5, np.int64(2), [4.0, 6.0], pd.Timestamp("2024-02-01")
CHOSEN, SCORES = ["a", "c"], {"a": 1, "b": 2.5, "c": 4}
CODING = [[1.0, 0.5], [-1.0, 0.5], [0.0, -1.0]]


def varied(rows=120, seed=0):
    frame, random = synthetic(rows, seed), np.random.default_rng(seed + 100)
    frame["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(
        random.integers(300, size=rows), "D"
    )
    frame["stay"] = pd.to_timedelta(random.integers(1, 200, size=rows), "h")
    frame["flag"] = random.random(rows) < 0.4
    frame["grade"] = pd.Categorical(random.choice(["low", "high"], rows), ["low", "mid", "high"])
    frame["dose"] = random.choice([0.5, 1.0, 2.5], rows)
    frame["tumor size"] = random.gamma(5, size=rows)
    frame["total"] = frame.x + frame.z
    frame["island"] = frame.firm // 6 * 10 + frame.year % 2
    frame["gappy"] = frame.z.where(random.random(rows) > 0.1)
    frame["stamp"] = 1.7e12 + 1e3 * np.arange(rows)
    frame["small"] = frame.z.astype("float32")
    frame = frame.assign(**_outcomes(frame, np.random.default_rng(seed + 200)))
    return frame.assign(**_visits(frame, np.random.default_rng(seed + 300)))


def _visits(frame, random):
    """Patients within wards, each at three or four of four visits, and crossed with raters."""
    rows = len(frame)
    places = np.flatnonzero(np.arange(2 * rows) % 11 != 10)[:rows]
    patient, visit, rater = places // 4, places % 4, random.integers(9, size=rows)
    level, slope, of_ward, of_rater = random.normal(size=(4, rows + 9))
    effects = 2 * level[patient] + slope[patient] * visit + 3 * of_ward[patient // 4]
    noise = 1.5 * of_rater[rater] + random.normal(size=rows) * np.sqrt(frame.z)
    return {
        "patient": [f"{number:03}" for number in patient],
        "visit": visit,
        "ward": patient // 4,
        "rater": rater,
        "score": 1 + 2 * frame.x + (frame.g == "b") + effects + noise,
    }


def _outcomes(frame, random):
    eta, rows = 0.2 * frame.x + 0.5 * (frame.g == "b") - 1, len(frame)
    amount, end = np.exp(eta + 2) * random.weibull(1.6, rows), random.uniform(2, 30, rows)
    trials = random.integers(1, 9, rows)
    return {
        "amount": amount,
        "time": np.minimum(amount, end),
        "seen": amount <= end,
        "after": np.floor(amount / 3) * 3,
        "before": (np.floor(amount / 3) * 3 + 3).where(amount < 21),
        "wild": 5 * eta + random.standard_t(3, rows),
        "yes": (random.random(rows) < special.expit(eta)).astype(int),
        "hits": (hits := random.binomial(trials, special.expit(eta))),
        "misses": trials - hits,
        "visits": random.poisson(np.exp(eta + 1) * random.gamma(2, 0.5, rows)),
        "copies": random.integers(1, 4, rows),
    }


def smooth_value(r):
    return np.sqrt(1 + r**2)


def smooth_gradient(r):
    return r / np.sqrt(1 + r**2)


def huber(width=1.345, factor=1.0):
    return Loss(
        lambda r: factor * np.where(abs(r) <= width, r**2 / 2, width * (abs(r) - width / 2)),
        lambda r: factor * np.clip(r, -width, width),
    )


def total_value(w):
    return smooth_value(w).sum()


class Logistic(Family):
    name, parameters = "logistic", {"scale": "log"}

    def logpdf(self, y, eta, scale):
        return stats.logistic.logpdf(y, eta, scale)


class LogisticWithTails(Logistic):
    def logcdf(self, y, eta, scale):
        return special.log_expit((y - eta) / scale)


@dataclasses.dataclass(frozen=True)
class Model:
    """`law` gives a scipy distribution and its arguments, from eta and the other parameters.

    `outcome` gives what the response stands for: the ends of a range, or successes and trials.
    """

    response: str
    options: dict
    law: Callable | None = None
    outcome: Callable | None = None
    random: str = ""  # the formula's random effects

    def formula(self, terms):
        return f"{self.response} ~ {terms}" + f" + {self.random}" * bool(self.random)

    def fit(self, terms, data, **options):
        return fit(self.formula(terms), data, **self.options | options)

    @property
    def has_other_loss(self):
        return bool({"loss", "quantile"} & self.options.keys())

    @property
    def is_own(self):
        """Whether it runs a user's code, which no file or command line can hold."""
        return any(isinstance(own, Logistic | Loss) for own in self.options.values())


LAWS = {
    "gaussian": lambda eta, sigma: (stats.norm, eta, sigma),
    "student": lambda eta, sigma, df=4: (stats.t, df, eta, sigma),
    "lognormal": lambda eta, sigma: (stats.lognorm, sigma, 0, np.exp(eta)),
    "weibull": lambda eta, sigma: (stats.weibull_min, 1 / sigma, 0, np.exp(eta)),
    "loglogistic": lambda eta, sigma: (stats.fisk, 1 / sigma, 0, np.exp(eta)),
    "binomial": lambda eta: (stats.binom, 1, special.expit(eta)),
    "probit": lambda eta: (stats.binom, 1, special.ndtr(eta)),
    "poisson": lambda eta: (stats.poisson, np.exp(eta)),
    "negative_binomial": lambda eta, theta: (stats.nbinom, theta, theta / (theta + np.exp(eta))),
    "gamma": lambda eta, shape: (stats.gamma, shape, 0, np.exp(eta) / shape),
    "logistic": lambda eta, scale: (stats.logistic, eta, scale),
}


def _of_family(response, family, outcome=None, **options):
    law = LAWS[getattr(family, "name", family)]
    return Model(response, {"family": family, **options}, law, outcome)


def _times(frame):
    return frame.time, frame.time.where(frame.seen, np.inf)


def _within_limits(frame):
    kept = frame.wild.clip(-1, 4)
    return kept.where(kept > -1, -np.inf), kept.where(kept < 4, np.inf)


def _ranges(frame):
    return frame.after, frame.before.fillna(np.inf)


def _grouped(frame):
    return frame.hits, frame.hits + frame.misses


_TIMES, _LIMITS = "Surv(time, seen)", "censored(wild, left=-1, right=4)"
MODELS = {
    "least squares": Model("y", {}),
    "ridge alone": Model("y", {"ridge": Ridge(3.0, standardize=True)}),
    "absolute loss": Model("y", {"loss": "absolute"}),
    "quantile": Model("y", {"quantile": 0.75}),
    "custom loss": Model("y", {"loss": Loss(smooth_value, smooth_gradient, "pseudo-Huber")}),
    "student": _of_family("wild", "student"),
    "student on 4 df": _of_family("wild", Student(df=4)),
    "lognormal": _of_family("amount", "lognormal"),
    "weibull": _of_family("amount", "weibull"),
    "loglogistic": _of_family("amount", "loglogistic"),
    "gamma": _of_family("amount", "gamma"),
    "binomial": _of_family("yes", "binomial"),
    "probit": _of_family("yes", "probit"),
    "poisson": _of_family("visits", "poisson"),
    "negative binomial": _of_family("visits", "negative_binomial"),
    "grouped": Model("cbind(hits, misses)", {}, LAWS["binomial"], _grouped),
    "grouped probit": _of_family("cbind(hits, misses)", "probit", _grouped),
    "times": Model(_TIMES, {}, LAWS["weibull"], _times),
    "gamma times": _of_family(_TIMES, "gamma", _times),
    "tobit": _of_family(_LIMITS, "gaussian", _within_limits),
    "student limits": _of_family(_LIMITS, Student(df=4), _within_limits),
    "ranges": _of_family("interval(after, before)", "loglogistic", _ranges),
    "variance": _of_family("y", "gaussian", variance="~ z", reml=False),
    "times with variance": _of_family(_TIMES, "lognormal", _times, variance="~ h"),
    "own family": _of_family("wild", Logistic()),
    "own family with limits": _of_family(_LIMITS, LogisticWithTails(), _within_limits),
}
FAMILY_MODELS = [name for name, model in MODELS.items() if model.law]


def _mixed(random="", **options):
    return Model("score", options, random=random)


# Their rows are not independent, or are fitted by REML, so they take no robust errors.
MIXED_MODELS = {
    "random intercept": _mixed("(1 | patient)"),
    "random slopes": _mixed("(visit | patient)"),
    "uncorrelated slopes by ML": _mixed("(visit || patient)", reml=False),
    "nested groups": _mixed("(1 | ward/patient)"),
    "crossed groups": _mixed("(1 | patient) + (1 | rater)"),
    "unstructured": _mixed(repeated=Repeated("patient", "visit")),
    "AR(1)": _mixed(repeated=Repeated("patient", "visit", "ar1")),
    "exchangeable in wards": _mixed(
        "(1 | ward)", repeated=Repeated("patient", "visit", "exchangeable")
    ),
    "Kenward-Roger": _mixed("(visit | patient)", se="KR"),
    "variance by REML": _mixed(variance="~ h"),
    "groups and variance": _mixed("(1 | patient)", variance="~ z"),
    "weighted groups": _mixed("(1 | patient)", weights="w"),
    "counted groups": _mixed("(1 | patient)", weights=Frequency("copies")),
}
EVERY_MODEL = MODELS | MIXED_MODELS | {"instruments": Model("y", {"instruments": "x ~ total * g"})}

WIDE = "y ~ g + poly(x, 6) + poly(z, 6) + poly(w, 6)"
KINDS = {
    "line": ("y ~ x", {}),
    "mean": ("y ~ 1", {}),
    "interactions": ("y ~ x * g + g:h + z:w", {}),
    "no intercept": ("y ~ 0 + g + x", {}),
    "through zero": ("y ~ 0 + x + z", {}),
    "splines": ("y ~ g + bs(x, df=5) + cr(z, df=3, constraints='center') + cc(w, df=4)", {}),
    "tensor": ("y ~ te(cr(x, df=3), cr(z, df=3), constraints='center') + g", {}),
    "polynomials": ("y ~ poly(x, 3) * g + poly(z, 2, raw=True) + scale(center(w)**2)", {}),
    "contrasts": ("y ~ C(g, Sum) * C(h, Helmert) + C(dose, Poly) + C(year, Diff)", {}),
    "own coding": ("y ~ C(g, CODING) + C(h, Treatment('v')) + C(dose, levels=[2.5, 1, 0.5])", {}),
    "types": ("y ~ g + flag + grade + `tumor size` + small + I(flag * x) + log(dose):C(dose)", {}),
    "dates": ("y ~ g + day + stay + C(day.dt.quarter) + I((day - START).dt.days ** 2)", {}),
    "summaries": (
        "y ~ g + I((x - x.mean()) / x.std()) + I(day - day.min()) + I(z > np.median(z))",
        {},
    ),
    "constants": ("y ~ g + I((z - CUTOFF) ** POWER) + bs(x, knots=KNOTS)", {}),
    "lookups": ("y ~ g.isin(CHOSEN) + I(x * g.map(SCORES)) + C(firm % 3) + h.str.upper()", {}),
    "cut": ("y ~ g + pd.cut(z, bins=[0, 1.5, 2.5, 4]) + I(np.clip(x - 5, 0, None) ** 2)", {}),
    "offset": ("log(y + 20) ~ x + g + offset(log(z))", {}),
    "aliased": ("y ~ x + z + total + g", {}),
    "ill-conditioned": ("y ~ g + stamp + year + I(year**2) + I(year**3)", {}),
    "perfect": ("total ~ x + z + g", {}),
    "missing": ("y ~ x + gappy + g", {"weights": "w"}),
    "robust": ("y ~ x + g", {"se": "HC3"}),
    "clusters": ("y ~ x + g", {"cluster": ["firm", "year"]}),
    "jackknife": ("y ~ x + g", {"cluster": "firm", "se": "CR3"}),
    "serial": ("y ~ x + g", {"se": NeweyWest(3, time="stamp")}),
    "absorbed": ("y ~ x + g", {"absorb": "firm", "weights": "w"}),
    "two absorbed": ("y ~ x + g + dose", {"absorb": ["firm", "dose"], "cluster": "firm"}),
    "panel": (
        "diff(y) ~ x + g + lag(x) + lead(h) + I(lag(scale(z)) ** 2)",
        {"panel": ("patient", "visit"), "se": NeweyWest(1)},
    ),
    "crossed effects": ("y ~ x + g", {"absorb": "h:flag"}),
    "event study": (
        "y ~ x + g + I(ward % 2):C(visit, Treatment(1))",
        {"absorb": ["patient", "visit"], "cluster": "patient"},
    ),
    "islands": ("y ~ x + g", {"absorb": ["firm", "island"]}),
    "only absorbed": ("y ~ 1", {"absorb": "g"}),
    "ridge": ("y ~ x + z + total + g", {"ridge": Ridge(2, True, True)}),
    "absorbed ridge": ("y ~ x + g", {"ridge": 2.0, "absorb": "firm"}),
    "cv": ("y ~ x + z + g", {"ridge": "cv", "se": "HC1"}),
    "folds": ("y ~ x + z + g", {"ridge": Ridge("cv", folds=5, seed=2)}),
    "wide": (WIDE, {"ridge": "cv", "rows": 15}),
    "lasso": ("y ~ x + z + total + g + h + year", {"lasso": 20.0, "weights": "w"}),
    "lasso cv": ("y ~ 0 + x + z + g + w", {"lasso": Lasso("cv", False, 5), "cluster": "firm"}),
    "elastic net": (WIDE, {"lasso": "cv", "ridge": 0.5, "rows": 15}),
    "absorbed lasso": ("y ~ x + g + w", {"lasso": 20.0, "absorb": "firm"}),
    "stream lasso": ("y ~ x + g + w", {"stream": True, "lasso": "cv"}),
    "absolute": ("y ~ x + g", {"loss": "absolute"}),
    "absolute ridge": ("y ~ x + g", {"loss": "absolute", "ridge": 1.0}),
    "extreme quantile": ("y ~ x + g", {"quantile": 0.98, "cluster": "firm", "weights": "w"}),
    "own loss": ("y ~ x + g", {"loss": Loss(smooth_value, smooth_gradient, "pseudo-Huber")}),
    "own penalty": ("y ~ x + g", {"penalty": Penalty(total_value, smooth_gradient)}),
    "descent": ("y ~ x + g", {"solver": "gd"}),
    "stream": ("y ~ bs(x, df=4) + g + day", {"stream": True, "cluster": "firm"}),
    "stream ridge": ("y ~ 0 + x + g", {"stream": True, "ridge": 3.0}),
    "separated": ("I(yes * (g != 'c')) ~ x + g", {"family": "binomial"}),
    "counted times": (f"{_TIMES} ~ x + g + offset(log(z))", {"weights": Frequency("copies")}),
    "sampled counts": (
        "visits ~ x + z + total + g",
        {"family": "poisson", "weights": Sampling("w")},
    ),
    "family ridge": ("yes ~ x + g", {"family": "probit", "ridge": 2.0}),
    "family stream": (
        "y ~ x + g",
        {"stream": True, "variance": "~ h + scale(z)", "cluster": "firm"},
    ),
    "weak instruments": ("y ~ x + g", {"instruments": "x ~ z + h", "cluster": "firm"}),
    "absorbed instruments": ("y ~ x * g", {"instruments": "x ~ total * g", "absorb": "firm"}),
    "instruments stream": ("y ~ x + g", {"instruments": "x ~ z", "se": "HC1", "stream": True}),
    "mixed stream": ("score ~ x + g + (scale(visit) | patient)", {"stream": True}),
    "mixed boundary": ("y ~ x + z + total + g + (h | rater)", {}),
    **{name: (model.formula("x + g"), model.options) for name, model in EVERY_MODEL.items()},
}


def fitted(kind, extra=None):
    formula, options = KINDS[kind]
    options = dict(options)
    frame = varied().iloc[: options.pop("rows", None)].assign(**(extra or {}))

    def pieces():
        return (frame.iloc[start : start + 50] for start in range(0, len(frame), 50))

    with warnings.catch_warnings(action="ignore"):
        return fit(formula, pieces if options.pop("stream", False) else frame, **options)


WITHOUT_ROWS = [
    *("formula", "params", "bse", "tvalues", "pvalues", "conf_int()", "cov_params()", "table()"),
    *("aliased", "fixed_effects", "nobs", "dropped", "df_model", "df_resid", "sigma2", "scale"),
    *("sigma2_mle", "sigma2_interval()", "llf", "aic", "bic", "rsquared", "rsquared_adj"),
    *("rsquared_within", "fvalue", "f_pvalue", "mse", "mae", "verification", "trace", "ridge"),
    *(
        "lasso",
        "path",
        "anova(1)",
        "anova(2)",
        "anova(3)",
        "test('x = 1')",
        "means('g')",
        "contrasts('g')",
    ),
    *("means('g', at={'x': [4, 6]})", "vif()", "stability()", "summary().to_html()"),
    *("predict(new)", "predict_interval(new)", "predict_interval(new, 'confidence', 0.1)"),
    *("other_params", "ratios()", "ratios('hazard')", "predict_interval(new, quantile=0.3)"),
    *("predict(new, time=5)", "first_stage", "instrument_tests()", "estimate('x / 2')"),
]
OF_GROUPS = [
    *("random_covariance", "random_effects", "random_effects_se", "residual_covariance"),
    *("predict(new, population=True)", "predict_interval(new, population=True)"),
    *("predict(strangers)", "predict_interval(strangers)"),
]
WITH_ROWS = ["resid", "fittedvalues", "influence()", "loo_mse", "means('g', average='observed')"]


def answers(result, questions=(*WITHOUT_ROWS, *OF_GROUPS)):
    """Each answer as text that shows every digit, or the error that it raises."""
    names = {"result": result, "new": varied(30, seed=1)}
    names["strangers"] = names["new"].assign(patient="new", ward=-1, rater=-1)
    found = {}
    for question in questions:
        try:
            with warnings.catch_warnings(action="ignore"):
                found[question] = repr(_exact(eval(f"result.{question}", names)))
        except FormulaRegError as error:
            found[question] = f"{type(error).__name__}: {error}"
    return found


def _exact(value):
    if isinstance(value, pd.DataFrame | pd.Series):
        return [axis.tolist() for axis in value.axes], value.to_numpy().tolist()
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict):
        return {key: _exact(item) for key, item in value.items()}
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value
