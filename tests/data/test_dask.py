"""Dask frames, on threads and on a cluster of two worker processes on the loopback interface."""

import io
import os
import subprocess
import sys
import threading

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import patsy
import pytest
from conftest import synthetic
from distributed import Client, Future, LocalCluster
from test_streaming import FORMULA, OPTIONS, assert_close, assert_same_fit, split

from formulareg import FormulaRegError, fit, progress
from formulareg.design.preview import PREVIEW_ROWS

pytestmark = pytest.mark.filterwarnings("ignore:two-way clustering gave a negative")


@pytest.fixture(scope="module")
def workers():
    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        # Without a dashboard the scheduler still serves HTTP, by default on every interface.
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    ) as workers:
        yield workers


@pytest.fixture
def cluster(workers):
    with Client(workers) as client:
        yield client


@pytest.fixture(params=["threads", "cluster"])
def scheduler(request):
    if request.param == "cluster":
        request.getfixturevalue("cluster")


def partitioned(frame, cuts=(0, 1, 2, 20, 30, 40, 40, 50, 60, 95)):
    """More partitions than one merge takes, some of them empty."""
    return dd.from_delayed([dask.delayed(part) for part in split(frame, cuts)], meta=frame.head(0))


@pytest.fixture
def sparse_start(df):
    df.loc[:3, "x"] = np.nan
    df.loc[114:, "g"] = "a first, seen last"
    return df


@pytest.mark.parametrize("options", [OPTIONS[n] for n in (0, 3, 8, 10, 11)], ids=str)
def test_the_in_memory_fit(scheduler, sparse_start, options):
    result = fit(FORMULA, partitioned(sparse_start), **options)
    assert_same_fit(result, fit(FORMULA, sparse_start, **options))


def test_an_ill_conditioned_fit(scheduler, df):
    formula, frame = "y ~ year + I(year**2) + I(year**3)", df.sort_values("year")
    assert_same_fit(fit(formula, partitioned(frame)), fit(formula, frame))


def test_the_callers_functions_contrasts_and_transforms(scheduler, sparse_start):
    import math as maths  # noqa: F401

    power, coding = 1.5, patsy.ContrastMatrix(np.array([[1.0], [-2.0]]), ["[mine]"])  # noqa: F841

    def bend(values):
        return np.abs(values) ** power

    formula = (
        "y ~ bs(center(x), df=5) + I(bend(z) * maths.pi) + C(g, Treatment('b')) + C(h, coding)"
        " + C(year, Helmert) + C(firm, Sum(omit=3)) + poly(w, 2)"
    )
    assert_same_fit(fit(formula, partitioned(sparse_start)), fit(formula, sparse_start))


def test_parquet_and_predictions_on_the_frames_index(scheduler, sparse_start, tmp_path):
    frame = sparse_start.set_axis(sparse_start.index * 10)
    dd.from_pandas(frame, npartitions=3).to_parquet(tmp_path)
    result, whole = fit(FORMULA, dd.read_parquet(tmp_path)), fit(FORMULA, frame)
    assert_same_fit(result, whole)
    assert_close(result.predict(partitioned(frame)), whole.predict(frame))
    remote = partitioned(frame).map_partitions(result.predict, meta=(None, float))
    assert_close(remote.compute(), whole.predict(frame))
    assert_close(result._fit.residuals, whole.resid.to_numpy())


def test_errors_arrive_as_ours(scheduler, df):
    def fails_late(values):
        if (values == 0).any():
            raise KeyError("zero")
        return values

    df.loc[100, "z"] = 0.0
    for terms, message in [
        ("log(z)", "not a finite number in row 100"),
        ("fails_late(z)", "cannot be computed"),
        ("x.rank()", "needs all the rows"),
        ("xx", "Did you mean 'x'"),
    ]:
        with pytest.raises(FormulaRegError, match=message):
            fit(f"y ~ {terms}", partitioned(df))
    with pytest.raises(FormulaRegError, match="every value of 'x' is missing"):
        fit("y ~ x", partitioned(df.assign(x=np.nan), [60]))
    with pytest.raises(FormulaRegError, match="of type Series"):
        fit("y ~ x", partitioned(df).x)


def test_a_function_that_cannot_be_sent_is_named_as_the_cause(cluster, df):
    lock = threading.Lock()

    def guarded(values):
        with lock:
            return values

    with pytest.raises(FormulaRegError, match="cannot be sent"):
        fit("y ~ guarded(x)", partitioned(df))


def test_partitions_that_change_are_refused(scheduler, df):
    noisy = partitioned(df, [60]).map_partitions(
        lambda part: part.assign(y=np.random.default_rng().normal(size=len(part)))
    )
    with pytest.raises(FormulaRegError, match="changed between"):
        fit("y ~ x", noisy, se="HC1")


def test_progress(scheduler, df, monkeypatch):
    screen = io.StringIO()
    screen.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(progress, "_DELAY_SECONDS", 0)
    fit("y ~ x", partitioned(df))
    assert "/11 " in screen.getvalue()


def floats_in(value, seen):
    """Every float in every array that a value holds, however deep."""
    if id(value) in seen:
        return
    seen[id(value)] = value
    if isinstance(value, np.ndarray | pd.Series | pd.DataFrame):
        array = np.asarray(value)
        yield from array.ravel().tolist() if array.dtype.kind == "f" else ()
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from floats_in(item, seen)
    else:
        for name in getattr(value, "__dataclass_fields__", ()):
            yield from floats_in(getattr(value, name), seen)


@pytest.mark.parametrize("count", [1, 5])
def test_only_the_plot_sample_reaches_the_client(cluster, monkeypatch, count):
    frame, received = synthetic(60_000), []

    def recording(fetch):
        def recorded(*args, **kwargs):
            received.append(fetch(*args, **kwargs))
            return received[-1]

        return recorded

    monkeypatch.setattr(Client, "gather", recording(Client.gather))
    monkeypatch.setattr(Future, "result", recording(Future.result))
    formula = "y ~ bs(x, df=5) + g"
    remote = fit(formula, dd.from_pandas(frame, npartitions=count), se="HC1")
    arrived = set(floats_in(received, {}))
    assert frame.y.isin(arrived).sum() == PREVIEW_ROWS
    assert frame.x.isin(arrived).sum() < PREVIEW_ROWS + 200  # and the few around each knot
    assert not frame.z.isin(arrived).any()
    assert_close(remote.bse, fit(formula, frame, se="HC1").bse)


def test_a_worker_that_dies_in_mid_fit(cluster, df, tmp_path):
    witness, own_process = tmp_path / "died", os.getpid()

    def dies_once(part):
        if 95 in part.index and os.getpid() != own_process and not witness.exists():
            witness.touch()
            os._exit(1)
        return part

    frame = partitioned(df).map_partitions(dies_once, meta=df.head(0))
    result = fit(FORMULA, frame, cluster="firm")
    assert witness.exists()
    assert_same_fit(result, fit(FORMULA, df, cluster="firm"))
    cluster.wait_for_workers(2, timeout=60)  # it is restarted


def test_importing_and_fitting_need_no_dask():
    script = (
        "import sys, formulareg\n"
        "formulareg.fit('y ~ x', lambda: [{'y': [1, 2, 4], 'x': [1, 2, 3]}])\n"
        "print(*{name.partition('.')[0] for name in sys.modules})"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"dask", "distributed"} & set(loaded)
