"""Results cross processes whole, and carry nothing that the model did not use."""

import copy
import multiprocessing
import operator
import pickle

import numpy as np
import pandas as pd
import pytest
from kinds_of_fit import KINDS, OF_GROUPS, WITH_ROWS, WITHOUT_ROWS, answers, fitted

from formulareg import File, NotAvailableError, fit, load

SECRET_NUMBER, SECRET_TEXT = 987654.321098, "confidential"
SECRETS = {"salary": SECRET_NUMBER, "diagnosis": SECRET_TEXT}
SOME = ["table()", "summary().to_html()", "predict(new)", "contrasts('g')", "resid", "influence()"]


def assert_same_answers(found, expected, questions):
    """Two refusals are alike too, so most of the answers must be values."""
    texts = answers(expected, questions)
    assert answers(found, questions) == texts
    assert sum("Error: " in text for text in texts.values()) < len(texts) / 2, texts


def assert_no_secrets(result):
    for protocol in (4, 5):
        content = pickle.dumps(result, protocol)
        for secret in (
            np.float64(SECRET_NUMBER).tobytes(),
            *map(str.encode, [*SECRETS, SECRET_TEXT]),
        ):
            assert secret not in content


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_fit(kind):
    result = fitted(kind, SECRETS)
    early = pickle.loads(pickle.dumps(result))
    expected = answers(result, SOME)
    assert "Error: " not in expected["predict(new)"]
    assert answers(early, SOME) == expected
    assert answers(copy.deepcopy(result), SOME) == expected
    assert_no_secrets(result)  # with all that it has cached by now


@pytest.mark.parametrize("kind", ["missing", "exchangeable in wards"])
def test_every_member(kind):
    result, questions = fitted(kind), WITHOUT_ROWS + WITH_ROWS + OF_GROUPS
    assert_same_answers(pickle.loads(pickle.dumps(result)), result, questions)


def one_block(frame, order):
    numbers = frame[["x", "salary", "y"]]
    block = pd.DataFrame(np.array(numbers, order=order), columns=numbers.columns, copy=False)
    return block.assign(g=frame.g)


def views(frame, order):
    block = np.array(frame[["x", "salary", "y"]], order=order)
    return {"x": block[:, 0], "y": block[:, 2], "g": frame.g, "salary": block[:, 1]}


def sliced(frame):
    hidden = frame.assign(x=SECRET_NUMBER, y=SECRET_NUMBER, g=SECRET_TEXT)
    return pd.concat([frame, hidden], ignore_index=True).iloc[: len(frame)]


def written(frame, path, stream):
    frame.to_csv(path, index=False) if path.suffix == ".csv" else frame.to_parquet(path)
    return File(path, stream=stream)


def as_stream(frame):
    def confidential_rows():
        yield from (frame.iloc[:70], frame.iloc[70:])

    return confidential_rows


SOURCES = {
    "block by rows": lambda frame, _: one_block(frame, "C"),
    "block by columns": lambda frame, _: one_block(frame, "F"),
    "views by rows": lambda frame, _: views(frame, "C"),
    "views by columns": lambda frame, _: views(frame, "F"),
    "slice of rows": lambda frame, _: sliced(frame),
    "nullable": lambda frame, _: frame.convert_dtypes(),
    "arrow": lambda frame, _: pytest.importorskip("pyarrow").table(frame),
    "polars": lambda frame, _: pytest.importorskip("polars").from_pandas(frame),
    "dask": lambda frame, _: pytest.importorskip("dask.dataframe").from_pandas(frame, 2),
    "function": lambda frame, _: as_stream(frame),
    "csv": lambda frame, folder: written(frame, folder / "a.csv", False),
    "streamed csv": lambda frame, folder: written(frame, folder / "a.csv", True),
    "parquet": lambda frame, folder: written(frame, folder / "a.parquet", False),
    "streamed parquet": lambda frame, folder: written(frame, folder / "a.parquet", True),
}


@pytest.mark.parametrize("source", SOURCES)
def test_every_source(source, df, tmp_path):
    result = fit("y ~ x + g", SOURCES[source](df.assign(**SECRETS), tmp_path))
    assert_same_answers(pickle.loads(pickle.dumps(result)), result, SOME)
    assert_no_secrets(result)


def test_a_copy_of_a_stream_cannot_read_it_again(df):
    result = fit("y ~ x", as_stream(df))
    with pytest.raises(NotAvailableError, match="does not keep its source"):
        _ = pickle.loads(pickle.dumps(result)).mae
    assert result.mae == pytest.approx(fit("y ~ x", df).mae)


def test_a_loaded_model(tmp_path):
    model = load(fitted("own loss").save(tmp_path / "m.json"))
    assert_same_answers(pickle.loads(pickle.dumps(model)), model, WITHOUT_ROWS)


def test_the_callers_functions_and_modules(df):
    from scipy import special  # noqa: F401

    result = fit("y ~ special.expit(x) + operator.neg(z)", df)
    assert pickle.loads(pickle.dumps(result)).predict(df).equals(result.predict(df))


def test_joblib_and_multiprocessing(df, tmp_path):
    joblib = pytest.importorskip("joblib")
    formula, new = "y ~ bs(x, df=4) + C(g, Sum)", df.head()
    expected = fit(formula, df).predict(new)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        result = pool.apply(fit, (formula, df))
        assert pool.apply(operator.methodcaller("predict", new), (result,)).equals(expected)
    joblib.dump(result, tmp_path / "m.joblib")
    mapped = joblib.load(tmp_path / "m.joblib", mmap_mode="r")  # as a worker gets it: read-only
    assert_same_answers(mapped, result, SOME)
