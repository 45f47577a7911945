from concurrent.futures import ThreadPoolExecutor

import numpy as np
from conftest import synthetic
from oracles import assert_same_fit
from threadpoolctl import threadpool_info, threadpool_limits

from formulareg import fit

FORMULA = "y ~ x * g + z + C(firm * 8 + year % 8)"


def blas_threads():
    return [library["num_threads"] for library in threadpool_info()]


def test_threads_change_no_answer_and_leave_blas_as_it_was():
    data = synthetic(150_000)
    with threadpool_limits(1):
        expected = fit(FORMULA, data, se="HC3")
    with threadpool_limits(2):
        before = blas_threads()
        with ThreadPoolExecutor(3) as pool:
            results = list(pool.map(lambda _: fit(FORMULA, data, se="HC3"), range(3)))
        assert blas_threads() == before
    for result in results:
        assert_same_fit(result, expected, rtol=1e-10)
    design = np.column_stack([np.ones(len(data)), data.x, data.z])
    with threadpool_limits(2):
        assert np.allclose(
            fit("y ~ x + z", data).params, np.linalg.lstsq(design, data.y, rcond=None)[0]
        )
