"""Fits by a family, from a formula to standard errors, beside the fastest peers.

lifelines is timed if it is installed, and R's survreg if `Rscript` is on the path.
"""

import importlib.util
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl
import rustystats
import statsmodels.api as sm
import statsmodels.formula.api as smf

from benchmarks import peers
from benchmarks.harness import Contender, Workload
from benchmarks.r_peers import in_r
from benchmarks.synthetic import formula, outcomes, predictors
from formulareg import fit

SIZES = (500, 1_000_000)
_MOST_FOR_LIFELINES = 100_000  # rows; it is timed on these, and that is scaled up


def text(response: str) -> str:
    return response + formula(10, "g").removeprefix("y")


def rusty(response: str, family: str, columns: int = 10, factors: str = "g") -> Contender:
    """It takes no formula, and gets a Polars frame ready made."""
    terms = {name: {"type": "linear"} for name in predictors(columns)}
    terms |= {name: {"type": "categorical"} for name in factors.split()}

    def run(data: pl.DataFrame) -> Any:
        result = rustystats.glm_dict(response, terms, data, family=family).fit()
        return result.params, result.bse()

    return Contender("rustystats", run, pl.from_pandas, _estimates)


def _statsmodels(response: str, family: Any) -> Contender:
    def run(data: Any) -> Any:
        model = (
            smf.negativebinomial(text(response), data)
            if family is None
            else smf.glm(text(response), data, family=family)
        )
        result = model.fit(method="newton", disp=0) if family is None else model.fit()
        return result.params.drop("alpha", errors="ignore"), result.bse

    return Contender("statsmodels", run, answer=_estimates)


def _glum(response: str, family: str) -> Contender:
    link = {"link": "log"} if family == "gamma" else {}
    contender = peers.glum_with_covariance(text(response), family=family, **link)
    contender.answer = _estimates
    return contender


def _estimates(result: Any) -> Any:
    """The packages' default errors differ, so only the coefficients are compared."""
    return peers.in_order(result[:1])


def _times(rows: int, folder: Path) -> Iterator[Contender]:
    if importlib.util.find_spec("lifelines"):
        from lifelines import WeibullAFTFitter

        def lifelines(data: Any) -> Any:
            model = WeibullAFTFitter().fit(data, "time", "seen", formula=text("").lstrip(" ~"))
            return model.params_["lambda_"], model.standard_errors_

        share = min(_MOST_FOR_LIFELINES / rows, 1.0)
        name = "lifelines" + " (a tenth of the rows, × 10)" * (share < 1)
        answer = _estimates if share == 1 else lambda result: None
        some = lambda data: data[:_MOST_FOR_LIFELINES]  # noqa: E731
        yield Contender(name, lifelines, some, answer, lambda spent, result: spent / share)
    call = f"vcov(survreg({text('Surv(time, seen)')}, data))"
    yield from in_r("survreg", "survival", call, folder)


def _ours(response: str, family: str, member: str = "bse") -> Contender:
    def run(data: Any) -> Any:
        result = fit(text(response), data, family=family)
        return result.params, getattr(result, member)

    return Contender("formulareg", run, answer=_estimates)


def workloads(folder: Path) -> Iterator[Workload]:
    links = sm.families
    for rows in SIZES:

        def make(seed: int, rows: int = rows) -> Any:
            return outcomes(rows, seed)

        for name, response, family, theirs in [
            ("Logistic", "yes", "binomial", links.Binomial()),
            ("Poisson", "count", "poisson", links.Poisson()),
            ("Gamma", "cost", "gamma", links.Gamma(links.links.Log())),
        ]:
            others = [_glum(response, family), rusty(response, family)]
            others.append(_statsmodels(response, theirs))
            target = None, 4 if rows == SIZES[-1] and family != "gamma" else 2
            yield Workload(f"{name}, {rows:,} rows", make, _ours(response, family), others, target)
        ours, others = _ours("count", "poisson", "pvalues"), [_glum("count", "poisson")]
        yield Workload(f"Poisson with p-values, {rows:,} rows", make, ours, others)
        ours, probit = _ours("yes", "probit"), links.Binomial(links.links.Probit())
        yield Workload(f"Probit, {rows:,} rows", make, ours, [_statsmodels("yes", probit)])
        ours, others = _ours("visits", "negative_binomial"), [_statsmodels("visits", None)]
        yield Workload(f"Negative binomial, {rows:,} rows", make, ours, others)
        ours, others = _ours("Surv(time, seen)", "weibull"), list(_times(rows, folder))
        target = (others[0].name, 20) if others and "tenth" in others[0].name else None
        yield Workload(f"Weibull, {rows:,} rows", make, ours, others, target)
        yield Workload(f"Student, {rows:,} rows", make, _ours("wild", "student"))
