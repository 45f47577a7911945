"""What needs a process of its own: start-up, the command line, files, streams and peak memory."""

import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import families, synthetic
from benchmarks.harness import Contender, Workload, header, row, seconds
from benchmarks.synthetic import formula, numeric, predictors, with_factors
from formulareg import File, fit
from formulareg.data.files import Wanted, open_table

MIXED = formula(4, "g")
_THEIR_FIT = (
    "import sys, pandas, statsmodels.formula.api as smf;"
    "result = smf.ols(sys.argv[1], pandas.read_csv(sys.argv[2])).fit();"
)
_THEIR_PREDICT = (
    "import sys, pandas, statsmodels.api as sm;"
    "sm.load(sys.argv[1]).get_prediction(pandas.read_csv(sys.argv[2])).summary_frame()"
    ".iloc[:, [0, 1, 4, 5]].to_csv(sys.stdout)"
)
# Linux counts the parent's memory in a child's ru_maxrss, but not in VmHWM.
_MEASURED = """
import json, sys, time
{setup}
def megabytes(field):
    return next(int(line.split()[1]) for line in open("/proc/self/status") if field in line) / 1024
open("/proc/self/clear_refs", "w").write("5")
before, start = megabytes("VmRSS"), time.perf_counter()
{job}
print(json.dumps([time.perf_counter() - start, before, megabytes("VmHWM")]))
"""


def python(*arguments: object) -> None:
    command = [sys.executable, *map(str, arguments)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def _measured(setup: str, job: str) -> list[float]:
    """Seconds, and resident megabytes before the job and at its peak."""
    command = [sys.executable, "-c", _MEASURED.format(setup=setup, job=job)]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)


def commands(folder: Path, sizes: tuple[int, ...]) -> Iterator[Workload]:
    def csv(rows: int) -> Path:
        path = folder / f"{rows}.csv"
        if not path.exists():  # a new process remembers nothing, so one file serves every call
            frame = with_factors(numeric(rows, 6, 0), 0, g=6).round(6)
            # Real labels are words, which have to be searched for rows of totals.
            frame.assign(g=frame.g.str.replace("g000", "arm ")).to_csv(path, index=False)
        return path

    def our_model(path: Path) -> tuple[Path, Path]:
        return fit(MIXED, csv(200)).save(folder / "model.json"), path

    def their_model(path: Path) -> tuple[Path, Path]:
        python("-c", _THEIR_FIT + "result.save(sys.argv[3])", MIXED, csv(200), folder / "model")
        return folder / "model", path

    for rows in sizes:
        make = lambda seed, rows=rows: csv(rows)  # noqa: E731
        yield Workload(
            f"New process: read a CSV, fit, print the summary, {rows:,} rows",
            make,
            Contender("", lambda path: python("-m", "formulareg", "fit", MIXED, path)),
            [
                Contender(
                    "statsmodels",
                    lambda path: python("-c", _THEIR_FIT + "print(result.summary())", MIXED, path),
                )
            ],
        )
        yield Workload(
            f"New process: the same with a report, {rows:,} rows",
            make,
            Contender(
                "",
                lambda path: python(
                    "-m", "formulareg", "fit", MIXED, path, "--report", folder / "r.html"
                ),
            ),
        )
        yield Workload(
            f"New process: load a model, predict a CSV with intervals, {rows:,} rows",
            make,
            Contender("", lambda paths: python("-m", "formulareg", "predict", *paths), our_model),
            [
                Contender(
                    "statsmodels", lambda paths: python("-c", _THEIR_PREDICT, *paths), their_model
                )
            ],
        )
    used = ["y", "g", *predictors(4)]

    def ours(path: Path) -> tuple[object]:
        return (open_table(File(path), Wanted(tuple(used), frozenset())).read(used)["y"],)

    yield Workload(
        f"Read 6 of 8 columns of a CSV, {sizes[-1]:,} rows",
        lambda seed: csv(sizes[-1]),
        Contender("", ours),
        [Contender("`read_csv`", lambda path: (pd.read_csv(path, usecols=used)["y"],))],
        ("`read_csv`", 0.83),
    )


def memory() -> None:
    header("Workload", "Columns used", "Extra peak memory", "Share", "Goal")
    numbers, kinds = "1,000,000 × 20 numeric", "outcomes(1_000_000, 0)"
    factors = "with_factors(numeric(1_000_000, 5, 0), 0, f=50, g=10)"
    for name, make, text, family, goal in [
        (numbers, "numeric(1_000_000, 20, 0)", formula(20), None, 0.5),
        (
            "1,000,000 rows, 5 numeric, two text factors",
            factors,
            formula(5, "f", "g", "x0:g"),
            None,
            0.5,
        ),
        ("Logistic, 1,000,000 rows", kinds, families.text("yes"), "binomial", 2),
        ("Poisson, 1,000,000 rows", kinds, families.text("count"), "poisson", 2),
        ("Weibull, 1,000,000 rows", kinds, families.text("Surv(time, seen)"), None, 2),
    ]:
        setup = f"from benchmarks.synthetic import *; from formulareg import fit; data = {make}"
        sizes = eval(make, vars(synthetic)).memory_usage(deep=True) / 2**20
        size = sizes[sizes.index.isin(re.findall(r"\w+", text))].sum()
        job = f"fit({text!r}, data{{}}, family={family!r}).bse"
        _, before, peak = _measured(f"{setup}; {job.format('[:5000]')}", job.format(""))
        extra = f"{peak - before:.0f} MB", f"{(peak - before) / size:.0%}"
        row(name, f"{size:.0f} MB", *extra, f"under {goal:.0%}")


def streaming(sizes: tuple[int, ...] = (5_000_000, 50_000_000)) -> None:
    goal = "Ratio (goal: 1.5 or less)"
    header("Parquet rows", "Fit", "pyarrow's read", goal, "Bare calls", "Peak memory")
    for rows in sizes:
        with tempfile.TemporaryDirectory() as folder:
            path, step = Path(folder, "rows.parquet"), 1_000_000
            frames = (
                with_factors(numeric(step, 10, seed), 0, g=20) for seed in range(rows // step)
            )
            tables = map(pa.Table.from_pandas, frames)
            first = next(tables)
            with pq.ParquetWriter(path, first.schema) as writer:
                writer.write_table(first)
                for table in tables:
                    writer.write_table(table)
            read = f"for _ in pq.ParquetFile({str(path)!r}).iter_batches(): pass"
            job = f"fit({formula(10, 'g')!r}, {str(path)!r}).bse"
            # Each is timed on its second go, since a first read spends much on fresh memory.
            theirs = min(
                _measured(f"import pyarrow.parquet as pq\n{read}", read) for _ in range(2)
            )[0]
            ours, _, peak = min(
                _measured(f"from formulareg import fit\n{job}", job) for _ in range(2)
            )
            sums = f"floors.parquet({str(path)!r})"
            bare = _measured(f"from benchmarks import floors\n{sums}", sums)[0]
        ratio = f"{ours / theirs:.2f}"
        row(f"{rows:,}", seconds(ours), seconds(theirs), ratio, seconds(bare), f"{peak:.0f} MB")
