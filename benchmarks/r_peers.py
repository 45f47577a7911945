"""R's packages as peers, where `Rscript` is on the path and has them. R times itself."""

import shutil
import subprocess
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import polars as pl

from benchmarks.harness import Contender

_SCRIPT = """
suppressMessages(library({package}))
data <- data.table::fread(commandArgs(TRUE), stringsAsFactors = TRUE, data.table = FALSE)
run <- function() suppressWarnings(suppressMessages({call}))
first <- system.time(run())[["elapsed"]]
cat(proc.time()[["elapsed"]], "")
calls <- if (first > 3) 0 else ceiling(1 / (first + 0.005))
cat(if (calls) system.time(for (i in seq_len(calls)) run())[["elapsed"]] / calls else first)
"""


@cache
def has(package: str) -> bool:
    command = ["Rscript", "-e", f"library({package}); library(data.table)"]
    return (
        bool(shutil.which("Rscript"))
        and not subprocess.run(command, capture_output=True).returncode
    )


def seconds_in_r(package: str, call: str, path: Path) -> tuple[float, ...]:
    """From the start of the process to the end of its first call, and for each later call."""
    (script := path.with_name("peer.R")).write_text(_SCRIPT.format(package=package, call=call))
    found = subprocess.run(["Rscript", str(script), str(path)], check=True, capture_output=True)
    return tuple(map(float, found.stdout.split()))


def self_timed(name: str, run: Callable[[Any], float], prepare: Callable[[Any], Any]) -> Contender:
    return Contender(name, run, prepare, lambda result: None, lambda spent, own: own, True)


def write_csv(data: Any, path: Path) -> Path:
    pl.from_pandas(data).cast({pl.Boolean: pl.Int8}).write_csv(path)
    return path


def in_r(name: str, package: str, call: str, folder: Path) -> list[Contender]:
    """None or one. `call` is R code that reads `data`."""
    run = lambda path: seconds_in_r(package, call, path)[1]  # noqa: E731
    return [self_timed(name, run, lambda data: write_csv(data, folder / "r.csv"))] * has(package)
