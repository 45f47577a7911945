"""Many fits in one call, from a formula to a table with standard errors and p-values."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import polars_ds
import statsmodels.api as sm
import statsmodels.formula.api as smf

from benchmarks.harness import Contender, Workload
from benchmarks.peers import in_order
from formulareg import fit_many

ROWS, GROUPS, OUTCOMES, SAMPLES = 1_000_000, 10_000, 20_000, 500
_LOOPED = 200  # outcomes; a loop is timed on these, and that is scaled up


def grouped(width: int, is_sorted: bool, seed: int) -> pd.DataFrame:
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({f"x{i}": random.normal(size=ROWS) for i in range(width)})
    codes = random.integers(0, GROUPS, ROWS)
    frame["y"] = frame.sum(axis=1) + random.normal(size=ROWS)
    return frame.assign(group=np.sort(codes) if is_sorted else codes)


def wide(gaps: float, seed: int) -> pd.DataFrame:
    random = np.random.default_rng(seed)
    values = random.normal(size=(OUTCOMES, SAMPLES))
    values[random.random(values.shape) < gaps] = np.nan
    frame = pd.DataFrame(values.T, columns=[f"y{i}" for i in range(OUTCOMES)])
    return frame.assign(x=random.normal(size=SAMPLES), g=random.choice(list("abc"), SAMPLES))


def _ours(formula: str, most: int | None = None, **what: Any) -> Contender:
    return Contender(
        "formulareg",
        lambda data: fit_many(formula, data, **what).table(),
        answer=lambda table: in_order([table["estimate"][:most], table["se"][:most]]),
    )


def _polars(columns: list[str]) -> Contender:
    def run(data: pl.DataFrame) -> Any:
        report = polars_ds.lin_reg_report(*columns, target="y", add_bias=True).alias("report")
        table = data.group_by("group").agg(report).explode("report").unnest("report")
        return table["beta"], table[:, 3]

    return Contender("polars-ds", run, pl.from_pandas, in_order)


def _loop(name: str, with_formula: bool) -> Contender:
    """Without a formula, the design is built once and each fit gets bare arrays."""

    def run(data: pd.DataFrame) -> Any:
        x, found = smf.ols("x ~ x + g", data[["x", "g"]]).exog, []
        for outcome in data.columns[:_LOOPED]:
            if with_formula:
                result = smf.ols(f"{outcome} ~ x + g", data[[outcome, "x", "g"]]).fit()
            else:
                result = sm.OLS(data[outcome].to_numpy(), x, missing="drop").fit()
            found.append([result.params, result.bse, result.pvalues])
        return np.hstack(found)[:2]

    return Contender(name, run, answer=in_order, timing=lambda spent, _: spent * OUTCOMES / _LOOPED)


def workloads() -> Iterator[Workload]:
    for width, is_sorted in (1, False), (3, False), (3, True), (10, False):
        columns = [f"x{i}" for i in range(width)]
        yield Workload(
            f"10,000 groups in 1,000,000 {'sorted' if is_sorted else 'shuffled'} rows × {width}",
            partial(grouped, width, is_sorted),
            _ours(f"y ~ {' + '.join(columns)}", by="group"),
            [_polars(columns)],
            ("polars-ds", 5),
        )
    for gaps in 0.0, 0.05:
        yield Workload(
            f"20,000 outcomes of 500 rows, `~ x + g`, {gaps:.0%} missing",
            partial(wide, gaps),
            _ours("~ x + g", 4 * _LOOPED, outcomes=[f"y{i}" for i in range(OUTCOMES)]),
            [_loop("statsmodels", True), _loop("statsmodels on arrays", False)],
            ("statsmodels", 50),
        )
