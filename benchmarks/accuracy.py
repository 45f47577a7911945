"""Correct digits on NIST's reference data, and the solvers' cost and accuracy."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf

from benchmarks.harness import Contender, header, measure, row, seconds
from benchmarks.synthetic import formula, numeric, with_factors
from formulareg import fit


def _digits(found: Any, certified: Any) -> str:
    certified = np.array(certified, dtype=float)
    error = np.max(np.abs(found - certified) / np.where(certified == 0, 1, np.abs(certified)))
    return f"{max(-np.log10(max(error, 1e-15)), 0):.1f}"


def nist(folder: Path) -> None:
    """`folder` holds certified.json and a CSV for each set."""
    if not folder.exists():
        print(f"\nThe NIST sets are not in {folder}.")
        return
    header("NIST set", "Of", "Attainable", "formulareg", "statsmodels")
    for sets in json.loads((folder / "certified.json").read_text()).values():
        for name, case in sets.items():
            data = pd.read_csv(folder / f"{name}.csv", dtype=str).map(float)
            results = fit(case["formula"], data), smf.ols(case["formula"], data).fit()
            member, attainable = next(iter(case["attainable_digits"].items()))
            found = (_digits(np.asarray(getattr(r, member)), case[member]) for r in results)
            row(name, f"`{member}`", f"{attainable:.1f}", *found)


def solvers() -> None:
    shapes = [(2_000, 10), (200_000, 10), (20_000, 200)]
    header(
        "Solver",
        *(f"{n:,} × {p}" for n, p in shapes),
        "Most iterations",
        "Worst gap, in standard errors",
    )
    for solver in ["closed_form", "newton", "lbfgs", "cg", "gd", "sgd"]:
        times, iterations, gaps = [], [], []
        for rows, columns in shapes:
            text = formula(columns - 5, "g")

            def make(seed: int, rows: int = rows, columns: int = columns) -> pd.DataFrame:
                frame = with_factors(numeric(rows, columns - 5, seed), seed, g=5)
                return frame.assign(x1=1e4 * (frame.x0 + frame.x1))

            run = Contender(
                solver, lambda data, text=text, solver=solver: fit(text, data, solver=solver)
            )
            spent, result = measure(run, make)
            closed = fit(text, make(0))
            times.append(seconds(spent))
            iterations.append(result.verification.iterations)
            gaps.append(((result.params - closed.params) / closed.bse).abs().max())
        row(f"`{solver}`", *times, max(iterations), f"{max(gaps):.0e}" if max(gaps) else 0)
