"""R's packages as peers, where `Rscript` is on the path and has them. R times itself."""

import shutil
import subprocess
from functools import cache
from pathlib import Path
from typing import Any

import polars as pl

from benchmarks.harness import Contender

_SCRIPT = """
suppressMessages(library({package})); data <- read.csv(commandArgs(TRUE), stringsAsFactors = TRUE)
run <- function() suppressWarnings(suppressMessages({call}))
first <- system.time(run())[["elapsed"]]
calls <- if (first > 3) 0 else ceiling(1 / (first + 0.005))
cat(if (calls) system.time(for (i in seq_len(calls)) run())[["elapsed"]] / calls else first)
"""


@cache
def _has(package: str) -> bool:
    command = ["Rscript", "-e", f"library({package})"]
    return (
        bool(shutil.which("Rscript"))
        and not subprocess.run(command, capture_output=True).returncode
    )


def in_r(name: str, package: str, call: str, folder: Path) -> list[Contender]:
    """None or one. `call` is R code that reads `data`."""

    def write(data: Any) -> Path:
        frame = pl.from_pandas(data).cast({pl.Boolean: pl.Int8})
        frame.write_csv(path := folder / "for_r.csv")
        return path

    def run(path: Path) -> float:
        (script := folder / "peer.R").write_text(_SCRIPT.format(package=package, call=call))
        command = ["Rscript", str(script), str(path)]
        return float(subprocess.run(command, check=True, capture_output=True).stdout)

    found = Contender(name, run, write, lambda result: None, lambda spent, own: own, True)
    return [found] * _has(package)
