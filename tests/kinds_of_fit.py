"""Every kind of fit, and everything that a fit can be asked: for saved and pickled copies."""

import dataclasses
import warnings

import numpy as np
import pandas as pd
from conftest import synthetic

from formulareg import FormulaRegError, Loss, NeweyWest, Penalty, Ridge, fit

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
    return frame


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
    "islands": ("y ~ x + g", {"absorb": ["firm", "island"]}),
    "only absorbed": ("y ~ 1", {"absorb": "g"}),
    "ridge": ("y ~ x + z + total + g", {"ridge": Ridge(2, True, True)}),
    "absorbed ridge": ("y ~ x + g", {"ridge": 2.0, "absorb": "firm"}),
    "cv": ("y ~ x + z + g", {"ridge": "cv", "se": "HC1"}),
    "folds": ("y ~ x + z + g", {"ridge": Ridge("cv", folds=5, seed=2)}),
    "wide": (WIDE, {"ridge": "cv", "rows": 15}),
    "absolute": ("y ~ x + g", {"loss": "absolute"}),
    "absolute ridge": ("y ~ x + g", {"loss": "absolute", "ridge": 1.0}),
    "own loss": ("y ~ x + g", {"loss": Loss(smooth_value, smooth_gradient, "pseudo-Huber")}),
    "own penalty": ("y ~ x + g", {"penalty": Penalty(total_value, smooth_gradient)}),
    "descent": ("y ~ x + g", {"solver": "gd"}),
    "stream": ("y ~ bs(x, df=4) + g + day", {"stream": True, "cluster": "firm"}),
    "stream ridge": ("y ~ 0 + x + g", {"stream": True, "ridge": 3.0}),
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
    *("path", "anova(1)", "anova(2)", "anova(3)", "test('x = 1')", "means('g')", "contrasts('g')"),
    *("means('g', at={'x': [4, 6]})", "vif()", "stability()", "summary().to_html()"),
    *("predict(new)", "predict_interval(new)", "predict_interval(new, 'confidence', 0.1)"),
]
WITH_ROWS = ["resid", "fittedvalues", "influence()", "loo_mse", "means('g', average='observed')"]


def answers(result, questions=WITHOUT_ROWS):
    """Each answer as text that shows every digit, or the error that it raises."""
    names = {"result": result, "new": varied(30, seed=1)}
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
