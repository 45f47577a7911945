"""Mixed models, from a formula to standard errors and df, beside the fastest peers."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import gpboost
import mixedlm_rs
import numpy as np
import pandas as pd

from benchmarks import peers
from benchmarks.harness import Contender, Workload
from benchmarks.r_peers import in_r
from formulareg import Repeated, fit

_FIXED = "y ~ x + u + v + arm"


def grouped(rows: int, groups: int, seed: int) -> pd.DataFrame:
    """Groups of uneven size, in no order, that differ in level and in the slope of x."""
    random = np.random.default_rng(seed)
    data = pd.DataFrame(random.normal(size=(rows, 4)), columns=["y", "x", "u", "v"])
    g = random.integers(groups, size=rows)
    level, slope, of_school = random.normal(size=(3, groups))
    data = data.assign(g=g, school=g // 10, arm=g % 2)
    data["y"] += data.x * (1 + slope[g] / 2) + level[g] + of_school[g // 10] / 2 + data.arm / 4
    return data


def ratings(seed: int) -> pd.DataFrame:
    """As large as lme4's InstEval: students rate lecturers, who each belong to a department."""
    random, rows = np.random.default_rng(seed), 73_421
    shares = random.gamma(2.5, size=2_972), random.gamma(0.8, size=1_128) + 0.1
    s, d = (random.choice(len(own), rows, p=own / own.sum()) for own in shares)
    data = pd.DataFrame({"s": s, "d": d, "dept": d % 14, "service": random.integers(2, size=rows)})
    effects = [
        random.normal(0, sd, 2_972)[data[n]] for n, sd in [("s", 0.3), ("d", 0.5), ("dept", 0.1)]
    ]
    return data.assign(y=sum(effects) + random.normal(0, 1.2, rows))


def visits(seed: int) -> pd.DataFrame:
    """1,000 patients in three arms, at 8 visits. Some leave, and some miss a visit."""
    random, patient = np.random.default_rng(seed), np.arange(8_000) // 8
    steps, visit = random.normal(size=(1_000, 8)), np.arange(8_000) % 8
    y = (
        steps.cumsum(axis=1).ravel() / 2
        + random.normal(size=8_000)
        + random.normal(size=1_000)[patient]
    )
    data = pd.DataFrame({"y": y, "base": random.normal(size=1_000)[patient]})
    data["patient"], data["visit"] = [f"p{n}" for n in patient], [f"v{n}" for n in visit]
    data["arm"] = np.array(["a", "b", "c"])[patient % 3]
    is_seen = (visit < random.geometric(0.04, 1_000)[patient]) & (random.random(8_000) > 0.03)
    return data[is_seen]


def _estimates(result: Any) -> Any:
    return peers.in_order(result[:1])


def _ours(formula: str, **options: Any) -> Contender:
    def run(data: Any) -> Any:
        result = fit(formula, data, **options)
        return result.params, result.bse, result.pvalues

    return Contender("formulareg", run, answer=_estimates)


def _mixedlm_rs(slopes: str | None) -> Contender:
    def run(data: Any) -> Any:
        result = mixedlm_rs.mixedlm(_FIXED, data, groups=data["g"], re_formula=slopes).fit()
        return result.fe_params, result.bse_fe

    return Contender("mixedlm-rs", run, answer=_estimates)


def _gpboost(fixed: list[str], groups: list[str]) -> Contender:
    """It takes no formula, and maximises the likelihood, not the restricted one."""

    def run(data: Any) -> Any:
        model = gpboost.GPModel(group_data=data[groups])
        model.fit(y=data["y"], X=data[fixed].assign(one=1.0))
        return model.get_coef(std_err=True).to_numpy()

    return Contender("gpboost", run, answer=_estimates)


def workloads(folder: Path) -> Iterator[Workload]:
    def lme4(formula: str, package: str = "lme4") -> list[Contender]:
        return in_r(package, package, f"coef(summary(lmer({formula}, data)))", folder)

    for name, term, slopes, rows, groups in [
        ("Intercepts", "(1 | g)", None, 1_000_000, 50_000),
        ("Slopes", "(x | g)", "~x", 200_000, 20_000),
        ("Slopes", "(x | g)", "~x", 200, 20),
    ]:
        formula, name = f"{_FIXED} + {term}", f"{name}, {rows:,} rows in {groups:,} groups"
        others = [
            _mixedlm_rs(slopes),
            *lme4(formula),
            *(lme4(formula, "lmerTest") if slopes else []),
        ]
        target = ("lme4", 2) if rows == 200 and len(others) > 1 else None
        yield Workload(name, partial(grouped, rows, groups), _ours(formula), others, target)
    formula = f"{_FIXED} + (1 | school) + (1 | g)"
    others = [_gpboost(["x", "u", "v", "arm"], ["school", "g"]), *lme4(formula)]
    make = partial(grouped, 200_000, 20_000)
    yield Workload("Nested, 200,000 rows in 20,000 and 2,000 groups", make, _ours(formula), others)
    formula = "y ~ service + (1 | s) + (1 | d) + (1 | dept)"
    others = [_gpboost(["service"], ["s", "d", "dept"]), *lme4(formula)]
    yield Workload(
        "Crossed, 73,421 rows; 2,972, 1,128 and 14 levels", ratings, _ours(formula), others
    )
    formula = "y ~ base + arm * visit"
    for se, method in [(None, "Satterthwaite"), ("KR", "Kenward-Roger")]:
        vcov = ', vcov = "Kenward-Roger-Linear"' * bool(se)
        call = (
            f'coef(summary(mmrm({formula} + us(visit | patient), data, method = "{method}"{vcov})))'
        )
        ours = _ours(formula, repeated=Repeated("patient", "visit"), se=se)
        name = f"Unstructured, 1,000 patients at 8 visits, {method}"
        yield Workload(name, visits, ours, in_r("mmrm", "mmrm", call, folder), (None, 10))
