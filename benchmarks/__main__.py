"""Run the benchmarks, and print their tables in Markdown."""

import argparse
import importlib.metadata
import os
import platform
import tempfile
import warnings
from pathlib import Path

from benchmarks import accuracy, families, features, many, mixed, models, processes, targets
from benchmarks.harness import race

SUITES = [
    "targets",
    "families",
    "mixed",
    "many",
    "fits",
    "lags",
    "members",
    "models",
    "model-commands",
    "model-members",
    "growth",
    "commands",
    "memory",
    "streaming",
    "solvers",
    "nist",
]
PACKAGES = [
    "numpy",
    "scipy",
    "pandas",
    "pyarrow",
    "statsmodels",
    "scikit-learn",
    "glum",
    "pyfixest",
    "polars-ds",
    "rustystats",
    "mixedlm-rs",
    "gpboost",
]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)}; by default all")
    parser.add_argument("--only", default="", help="just the workloads that match this pattern")
    parser.add_argument(
        "--nist", type=Path, default=Path("../shared/reference/nist"), help="the NIST sets' folder"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"there is no suite {min(unknown)!r}")
    warnings.simplefilter("ignore")
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in PACKAGES)
    print(f"{os.cpu_count()} cores; Python {platform.python_version()}, {versions}")
    with tempfile.TemporaryDirectory() as name:
        folder, only, sizes = Path(name), arguments.only, features.SIZES
        suites = {
            "targets": lambda: race(targets.workloads(folder), only),
            "mixed": lambda: race(mixed.workloads(folder), only),
            "many": lambda: race(many.workloads(), only),
            "families": lambda: race(families.workloads(folder), only),
            "fits": lambda: race((w for rows in sizes for w in features.fits(rows)), only),
            "lags": lambda: race(features.lags(), only),
            "members": lambda: race(
                (w for rows in sizes for w in features.members(rows, folder)), only
            ),
            "models": lambda: race(models.fits(folder), only),
            "model-commands": lambda: race(models.commands(folder), only),
            "model-members": lambda: race(models.members(folder), only),
            "growth": lambda: models.growth(only),
            "commands": lambda: race(processes.commands(folder, sizes), only),
            "memory": processes.memory,
            "streaming": processes.streaming,
            "solvers": accuracy.solvers,
            "nist": lambda: accuracy.nist(arguments.nist),
        }
        for suite in arguments.suites or SUITES:
            suites[suite]()


main()
