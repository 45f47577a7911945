"""The bare library calls beneath a workload, with no parsing, checking or care for digits."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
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


def newton(response: str, numbers: list[str], factors: list[str]) -> Contender:
    """The design with its indicators, five Newton steps through a log link, and two Series."""

    def run(data: pd.DataFrame) -> Any:
        codes = [pd.factorize(data[name]) for name in factors]
        indicators = [own == np.arange(1, len(levels))[:, None] for own, levels in codes]
        x = np.vstack([np.ones(len(data)), _table(data, numbers), *indicators])
        y, point = data[response].to_numpy(), np.zeros(len(x))
        for _ in range(5):
            means = np.exp(point @ x)
            roots = x * np.sqrt(means)
            factor, step, _ = lapack.dposv(roots @ roots.T, x @ (y - means))
            point += step / (1 + np.abs(step).sum())
        index = pd.Index([f"b{place}" for place in range(len(x))])
        return pd.Series(point, index), pd.Series(lapack.dpotri(factor)[0].diagonal(), index)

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
