"""The headline workloads, each with its own goal."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import marginaleffects
import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from sklearn.linear_model import LassoCV, LinearRegression, Ridge, RidgeCV
from sklearn.model_selection import PredefinedSplit, cross_val_predict

from benchmarks import floors, peers, synthetic
from benchmarks.harness import Contender, Workload
from benchmarks.r_peers import in_r
from benchmarks.synthetic import formula, numeric, predictors, with_factors
from formulareg import Results, datasets, fit

SLOPES = formula(5, "f", "g", "x0:g")


def with_slopes(seed: int) -> pd.DataFrame:
    return with_factors(numeric(1_000_000, 5, seed), seed, f=50, g=10)


def _small(seed: int) -> pd.DataFrame:
    frame = with_factors(numeric(2_000, 2, seed), seed, g=4).rename(columns={"x0": "a", "x1": "b"})
    return frame.assign(b=frame.b.abs() + 1)


def _fits() -> Iterator[Workload]:
    for name, text, make, goal in [
        ("200 rows", "y ~ tumor_size", lambda seed: datasets.remission(seed=seed), 11),
        ("2,000 rows", "y ~ a * g + np.log(b)", _small, 14),
    ]:
        others = [peers.statsmodels(text), peers.fixest(text)]
        floor = floors.fit(["tumor_size"]) if "tumor_size" in text else None
        yield Workload(
            f"{name}, `{text}`", make, peers.ours(text), others, ("statsmodels", goal), floor=floor
        )
    for rows, columns in [(1_000_000, 20), (25_000, 260)]:
        yield Workload(
            f"{rows:,} × {columns} numeric",
            lambda seed, rows=rows, columns=columns: numeric(rows, columns, seed),
            peers.ours(formula(columns)),
            [peers.polars(predictors(columns)), peers.statsmodels(formula(columns))],
            floor=floors.fit(predictors(columns)) if columns > 100 else None,
        )
    yield Workload(
        "1,000,000 rows, 5 numeric, text factors of 50 and 10 levels, 10 slopes",
        with_slopes,
        peers.ours(SLOPES),
        [peers.glum_with_covariance(SLOPES)],
        ("glum", 10),
    )
    yield Workload(
        "200,000 rows, 3 numeric, a text factor of 500 levels",
        lambda seed: with_factors(numeric(200_000, 3, seed), seed, f=500),
        peers.ours(formula(3, "f")),
        [peers.glum_with_covariance(formula(3, "f"))],
        ("glum", 6),
    )


def _ridge_cv(data: pd.DataFrame) -> Any:
    model = RidgeCV(np.logspace(-3, 6, 100)).fit(data[predictors(50)], data.y)
    return (model.coef_,)


def _wide_ridge(data: pd.DataFrame) -> Any:
    return (Ridge(10.0).fit(data.drop(columns="y"), data.y).coef_,)


def _lasso(rows: int, columns: int, goal: float) -> Workload:
    """Ten of the columns matter. The peer gets standardised arrays ready made."""

    def make(seed: int) -> pd.DataFrame:
        # The same seed gives the same first columns.
        return numeric(rows, columns, seed).assign(y=numeric(rows, 10, seed).y)

    def standardised(data: pd.DataFrame) -> tuple[Any, Any]:
        x = data.drop(columns="y").to_numpy()
        return (x - x.mean(axis=0)) / x.std(axis=0), data.y.to_numpy()

    def per_sd(result: Results) -> Any:
        return (result.table().std_estimate[1:],)

    def theirs(arrays: tuple[Any, Any]) -> Any:
        return (LassoCV(cv=10).fit(*arrays).coef_ / arrays[1].std(),)

    return Workload(
        f'`lasso="cv"`, {rows:,} × {columns:,}',
        make,
        Contender("", lambda data: fit("y ~ .", data, lasso="cv"), answer=per_sd),
        [Contender("scikit-learn", theirs, standardised)],
        ("scikit-learn", goal),
    )


def _quantreg(data: pd.DataFrame, quantile: float = 0.5) -> Any:
    result = smf.quantreg(formula(10), data).fit(quantile)
    return result.params, result.bse


def _absolute(data: pd.DataFrame) -> Any:
    result = fit(formula(10), data, loss="absolute")
    return result.params, result.bse


def _percentile(data: pd.DataFrame) -> Any:
    result = fit(formula(10), data, quantile=0.9)
    return result.params, result.bse, result.pvalues


def _cross_val_predict(data: pd.DataFrame) -> Any:
    folds = PredefinedSplit(np.random.default_rng(0).permutation(len(data)) % 10)
    return (cross_val_predict(LinearRegression(), data.drop(columns="y"), data.y, cv=folds),)


def _options(folder: Path) -> Iterator[Workload]:
    yield Workload(
        '`ridge="cv"`, 100,000 × 50',
        lambda seed: numeric(100_000, 50, seed),
        Contender("", lambda data: (fit(formula(50), data, ridge="cv").params[1:],)),
        [Contender("scikit-learn", _ridge_cv)],
        ("scikit-learn", 10),
    )
    yield Workload(
        "Ridge, 200 × 5,000",
        lambda seed: numeric(200, 5_000, seed),
        Contender("", lambda data: (fit("y ~ .", data, ridge=10.0).params[1:],)),
        [Contender("scikit-learn", _wide_ridge)],
        floor=floors.wide_ridge(),
    )
    yield _lasso(100_000, 100, 4)
    yield _lasso(200, 5_000, 1)
    yield Workload(
        "Absolute loss, 100,000 × 10",
        lambda seed: numeric(100_000, 10, seed),
        Contender("", _absolute),
        [Contender("statsmodels", _quantreg)],
        ("statsmodels", 8),
    )
    rq = f'rq({formula(10)}, 0.9, data, method = "pfn")'
    yield Workload(
        "`quantile=0.9`, 100,000 × 10",
        lambda seed: numeric(100_000, 10, seed),
        Contender("", _percentile),
        [
            Contender("statsmodels", lambda data: _quantreg(data, 0.9)),
            *in_r("quantreg", "quantreg", f'summary({rq}, se = "ker")', folder),
        ],
        ("statsmodels", 8),
    )
    yield Workload(
        "`cross_validate()`, 10 folds of 100,000 × 20",
        lambda seed: numeric(100_000, 20, seed),
        Contender("", lambda data: (fit(formula(20), data).cross_validate().predictions,)),
        [Contender("scikit-learn", _cross_val_predict)],
    )
    yield Workload(
        "HC3, 1,000,000 × 20",
        lambda seed: numeric(1_000_000, 20, seed),
        peers.ours(formula(20), se="HC3"),
        [peers.statsmodels(formula(20), cov_type="HC3")],
        ("statsmodels", 10),
    )
    yield Workload(
        "Two absorbed effects of 100,000 and 2,000 levels, 1,000,000 rows, clustered",
        lambda seed: synthetic.panel(1_000_000, 100_000, 2_000, seed),
        peers.ours(formula(3), absorb=["worker", "firm"], cluster="worker"),
        [peers.fixest(formula(3) + " | worker + firm", vcov={"CRV1": "worker"})],
        ("pyfixest", 4),
    )


def instruments(folder: Path) -> Iterator[Workload]:
    """One instrument and two absorbed effects. The p-values take a pass for the first stage."""

    def make(seed: int) -> Any:
        data = synthetic.panel(1_000_000, 20_000, 1_000, seed)
        return data.assign(z=data.x0 + np.random.default_rng(seed).normal(size=len(data)))

    def ours(member: str) -> Contender:
        def run(data: Any) -> Any:
            options = {"absorb": ["worker", "firm"], "cluster": "worker"}
            result = fit("y ~ x0 + x1", data, instruments="x0 ~ z", **options)
            return result.params, getattr(result, member)

        return Contender(
            "", run, answer=lambda found: peers.in_order(found[: 1 + (member == "bse")])
        )

    text = "y ~ x1 | worker + firm | x0 ~ z"
    others = [peers.fixest(text, vcov={"CRV1": "worker"})]
    others += in_r(
        "fixest", "fixest", f"se(feols({text}, data, cluster = ~worker, nthreads = 2))", folder
    )
    name = "Instrument, effects of 20,000 and 1,000 levels, 1,000,000 rows, clustered"
    yield Workload(name, make, ours("bse"), others, ("pyfixest", 6))
    yield Workload(
        "Instrument, the same with p-values", make, ours("pvalues"), others[:1], ("pyfixest", 6)
    )


def effects() -> Iterator[Workload]:
    """After the fit, on its million rows. marginaleffects 0.6 fails on Polars 2."""
    text = "yes ~ x0 * g + x1 + x2"

    def make(seed: int) -> Any:
        data = synthetic.outcomes(1_000_000, seed)
        return data.assign(g=pd.Categorical(np.where(data.x3 > data.x3.median(), "b", "a")))

    for name, theirs in [
        ("x0", marginaleffects.avg_slopes),
        ("g", marginaleffects.avg_comparisons),
    ]:
        ours = Contender(
            "",
            lambda result, name=name: result.effect(name),
            lambda data: fit(text, data, family="binomial"),
            lambda table: (table.estimate, table.se),
        )
        peer = Contender(
            "marginaleffects",
            partial(theirs, variables=name),
            lambda data: smf.logit(text, data[["yes", "x0", "x1", "x2", "g"]]).fit(disp=0),
            lambda table: (table["estimate"], table["std_error"]),
        )
        kind = "slope" if name == "x0" else "risk difference"
        yield Workload(
            f"`effect()`: average {kind}, 1,000,000 rows", make, ours, [peer], (None, 10)
        )


def _reports(path: Path) -> Iterator[Workload]:
    def write(result: Results) -> None:
        result.report(path)

    for rows, goal in [(200, "2 s"), (1_000_000, "5 s and 1.5 MB")]:
        yield Workload(
            f"Report, {rows:,} rows (goal: under {goal})",
            lambda seed, rows=rows: datasets.remission(rows, seed),
            Contender("", write, lambda data: fit("y ~ tumor_size + age + treatment", data)),
            note=lambda: f"{path.stat().st_size / 1e6:.2f} MB",
        )


def workloads(folder: Path) -> Iterator[Workload]:
    yield from _fits()
    yield from _options(folder)
    yield from instruments(folder)
    yield from effects()
    yield from _reports(folder / "report.html")
