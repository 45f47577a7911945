"""The bare library calls beneath a workload, with no parsing, checking or care for digits."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from scipy import special
from scipy.linalg import lapack

from benchmarks.harness import Contender


def _table(data: Any, names: list[str]) -> np.ndarray:
    """A column to a row, by the quicker of pandas' two ways."""
    if len(names) == data.shape[1]:
        return data.to_numpy().T
    return np.array([data[name].to_numpy() for name in names])


def fit(predictors: list[str]) -> Contender:
    """The complete rows' cross-products, one Cholesky factor and its inverse, and two Series."""

    def run(data: Any) -> Any:
        table = _table(data, [*predictors, "y"])
        complete = np.isfinite(table).all(axis=0)
        table = table if complete.all() else table.T.compress(complete, axis=0).T
        table = table - table.mean(axis=1, keepdims=True)
        inverse = lapack.dtrtri(lapack.dpotrf(table @ table.T)[0])[0]
        index = pd.Index([*predictors, "Intercept"])
        lengths = np.sqrt(np.einsum("ij,ij->i", inverse, inverse))
        return pd.Series(inverse[:, -1], index, copy=False), pd.Series(lengths, index, copy=False)

    return Contender("", run)


def _design(data: pd.DataFrame, numbers: list[str], factors: list[str]) -> np.ndarray:
    """A column to a row, with an intercept and the factors' indicators."""
    codes = [pd.factorize(data[name]) for name in factors]
    indicators = [own == np.arange(1, len(levels))[:, None] for own, levels in codes]
    return np.vstack([np.ones(len(data)), _table(data, numbers), *indicators])


def _series(point: np.ndarray, covariance: np.ndarray) -> tuple[pd.Series, pd.Series]:
    index = pd.Index([f"b{place}" for place in range(len(point))])
    return pd.Series(point, index), pd.Series(np.sqrt(covariance.diagonal()), index)


def _newton(at: Callable[[np.ndarray], Any], point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whole steps, down to a thousandth of a standard error. `at` gives score and information."""
    for _ in range(50):
        score, information = at(point)
        step = lapack.dgesv(information, score)[2]
        point = point + step
        if abs(step @ score) < 1e-6:
            break
    return point, np.linalg.inv(information)


# From y and eta: each row's score, and its information.
_GLMS: dict[str, Callable[..., Any]] = {
    "binomial": lambda y, eta: (y - (chances := special.expit(eta)), chances * (1 - chances)),
    "poisson": lambda y, eta: (y - (means := np.exp(eta)), means),
    "gamma": lambda y, eta: ((ratios := y * np.exp(-eta)) - 1, ratios),
}


def glm(response: str, family: str, numbers: list[str], factors: list[str]) -> Contender:
    """The design, Newton's steps and two Series. Counts and costs get the jackknife's errors."""

    def run(data: pd.DataFrame) -> Any:
        x, y = _design(data, numbers, factors), data[response].to_numpy(float)

        def at(point: np.ndarray) -> Any:
            scores, weights = _GLMS[family](y, point @ x)
            return x @ scores, (x * weights) @ x.T

        level = special.logit(y.mean()) if family == "binomial" else np.log(y.mean())
        point, covariance = _newton(at, level * np.eye(len(x))[0])
        if family != "binomial":
            (scores, weights), pulls = _GLMS[family](y, point @ x), covariance @ x
            pulls *= scores / (1 - weights * np.einsum("ij,ij->j", pulls, x))
            covariance = pulls @ pulls.T
        return _series(point, covariance)

    return Contender("", run)


def _normal(z: np.ndarray, seen: np.ndarray) -> Any:
    hazards = np.sqrt(2 / np.pi) / special.erfcx(z / np.sqrt(2))
    return np.where(seen, z, hazards), np.where(seen, 1.0, hazards * (hazards - z))


# From z and which rows are exact: minus the first two derivatives of each row's log-likelihood.
_TAILS: dict[str, Callable[..., Any]] = {
    "weibull": lambda z, seen: ((hazards := np.exp(z)) - seen, hazards),
    "loglogistic": lambda z, seen: (
        (1 + seen) * (below := special.expit(z)) - seen,
        (1 + seen) * below * (1 - below),
    ),
    "lognormal": _normal,
}


def censored(
    outcome: Callable[[Any], Any], family: str, numbers: list[str], factors: list[str]
) -> Contender:
    """Newton's steps in β/σ and 1/σ. `outcome` gives y on eta's scale, and which are exact."""

    def run(data: pd.DataFrame) -> Any:
        y, seen = outcome(data)
        lines, exact = np.vstack([-_design(data, numbers, factors), y]), seen.sum()

        def at(point: np.ndarray) -> Any:
            slopes, weights = _TAILS[family](point @ lines, seen)
            score, information = -lines @ slopes, (lines * weights) @ lines.T
            score[-1] += exact / point[-1]
            information[-1, -1] += exact / point[-1] ** 2
            return score, information

        start = np.zeros(len(lines))
        start[0], start[-1] = y.mean() / y.std(), 1 / y.std()
        point, covariance = _newton(at, start)
        slopes = np.column_stack([np.eye(len(point) - 1), -point[:-1] / point[-1]]) / point[-1]
        return _series(point[:-1] / point[-1], slopes @ covariance @ slopes.T)

    return Contender("", run)


def variance(by: str, numbers: list[str], factors: list[str]) -> Contender:
    """REML for a log σ² that is linear in one column: weighted fits and scoring, in turn."""

    def run(data: pd.DataFrame) -> Any:
        x, y, z = _design(data, numbers, factors), data["y"].to_numpy(), _design(data, [by], [])
        fits = []

        def at(point: np.ndarray) -> Any:
            weighted = x * (weights := np.exp(-point @ z))
            covariance = np.linalg.inv(weighted @ x.T)
            fits.append((covariance @ (weighted @ y), covariance))
            slack = 1 - np.einsum("ij,ij->j", covariance @ x, weighted)
            squares = weights * (y - fits[-1][0] @ x) ** 2
            return z @ (squares - slack) / 2, (z * squares) @ z.T / 2

        _newton(at, np.array([np.log(y.var() / 2), 0.0]))
        return _series(*fits[-1])

    return Contender("", run)


def lasso(numbers: list[str], factors: list[str]) -> Contender:
    """Ten folds' paths and the whole one, by least angles: one small solve as each column enters.

    It never drops a column, and picks no strength.
    """

    def run(data: pd.DataFrame) -> Any:
        table, paths = np.vstack([_design(data, numbers, factors)[1:], data["y"].to_numpy()]), []
        for fold in range(11):
            gram = np.corrcoef(table[:, np.arange(len(data)) % 10 != fold])
            gram, pulls = gram[:-1, :-1], gram[-1, :-1]
            active, strength = [np.abs(pulls).argmax()], np.abs(pulls).max()
            while len(active) < len(gram):
                rates = lapack.dposv(gram[active][:, active], np.sign(pulls[active]))[1]
                drifts = rates @ gram[active]
                with np.errstate(all="ignore"):
                    speeds = np.maximum(
                        (1 - drifts) / (strength - pulls), (1 + drifts) / (strength + pulls)
                    )
                speeds[active] = 0.0
                fall = 1 / speeds.max()
                active.append(speeds.argmax())
                pulls, strength = pulls - fall * drifts, strength - fall
                paths.append(fall * rates)
        return paths

    return Contender("", run)


def parquet(path: str) -> None:
    """Each batch's cross-products, and its sums by the factor `g`, which is the last column."""
    for batch in pq.ParquetFile(path, read_dictionary=["g"]).iter_batches():
        table = np.array(batch.columns[:-1])
        codes = np.asarray(batch["g"].indices, np.intp)
        np.dot(table, table.T)
        for line in table:
            np.bincount(codes, line)


def wide_ridge() -> Contender:
    """One QR of the design, and one product with its size for the standard errors."""

    def run(data: pd.DataFrame) -> Any:
        table = data.to_numpy().T
        return table @ lapack.dgeqrt(len(data), table)[1]

    return Contender("", run)


def influence() -> Contender:
    """Leverages from a design that is ready made, and a DataFrame of eight columns."""

    def run(design: np.ndarray) -> Any:
        whitened = design @ np.eye(design.shape[1])
        leverages = np.einsum("ij,ij->i", whitened, whitened)
        return pd.DataFrame(np.array([leverages] * 8).T, columns=list("abcdefgh"), copy=False)

    return Contender("", run, lambda data: pd.get_dummies(data.drop(columns="h")).to_numpy(float))


def save(path: Path) -> Contender:
    """Putting 6 kB safely in the place of a file."""

    def run(_: Any) -> None:
        with open(path.with_suffix(".tmp"), "w") as stream:
            stream.write(" " * 6_000)
            stream.flush()
            os.fsync(stream.fileno())
        os.replace(path.with_suffix(".tmp"), path)

    return Contender("", run)
