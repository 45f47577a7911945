"""Share large jobs among threads of our own.

BLAS's threads must meet at the end of every call, which for thousands of small calls gains little,
and on a busy machine costs twentyfold. So each of our threads takes whole blocks, with BLAS held to
one thread meanwhile. We use as many threads as BLAS was set to, so OMP_NUM_THREADS applies.

In a shared task, write a product that has a small result as np.dot: `@` would keep Python's lock.
"""

import functools
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

_T = TypeVar("_T")
_R = TypeVar("_R")

_WORTH_THREADS = 400_000  # values
_MOST_THREADS = 8
_MOST_AHEAD = 4  # each holds a chunk in memory
_IN_WORKER = ContextVar("in_worker", default=False)  # which starts no threads of its own
_SMALL_MATRIX, _LARGE_MATRIX = 64, 1_000


class _Hold:
    """BLAS's thread count is shared by the process, so the last holder to leave restores it."""

    lock = threading.Lock()
    holders = 0
    threads = 1
    limiter: Any = None


@functools.cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def single_threaded_blas() -> Iterator[int]:
    """Yields the number of threads that are ours to use."""
    with _Hold.lock:
        if not _Hold.holders:
            _Hold.threads = min((lib.num_threads for lib in _blas().lib_controllers), default=1)
            _Hold.limiter = _blas().limit(limits=1)
        _Hold.holders += 1
    try:
        yield min(_Hold.threads, _MOST_THREADS)
    finally:
        with _Hold.lock:
            _Hold.holders -= 1
            if not _Hold.holders:
                _Hold.limiter.restore_original_limits()


def blas_for(
    size: int, smallest: int = _SMALL_MATRIX, largest: int = _LARGE_MATRIX
) -> AbstractContextManager[Any]:
    """For work on square matrices: BLAS leaves small ones to one thread, and large ones gain."""
    return single_threaded_blas() if smallest <= size < largest else nullcontext()


def share(task: Callable[[Sequence[_T]], _R], items: Sequence[_T], values: int) -> list[_R]:
    """The task's answers on runs of the items, in order. `values` is the size of the whole job."""
    if values < _WORTH_THREADS or len(items) < 2 or _IN_WORKER.get():
        return [task(items)]
    with single_threaded_blas() as threads:
        count = min(threads, len(items))
        cuts = [len(items) * part // count for part in range(count + 1)]
        first, *others = (items[cuts[part] : cuts[part + 1]] for part in range(count))
        with ThreadPoolExecutor(count) as pool:
            futures = [pool.submit(_work, task, run) for run in others]
            return [task(first), *(future.result() for future in futures)]


def map_ahead(
    task: Callable[[_T], _R], items: Iterable[_T], threads: int
) -> Generator[_R, None, None]:
    """Like `map`, working on a few items beyond the one that was handed out."""
    threads = min(threads, _MOST_AHEAD)
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[_R]] = deque()
        for item in items:
            pending.append(pool.submit(_work, task, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _work(task: Callable[[_T], _R], item: _T) -> _R:
    _IN_WORKER.set(True)
    with np.errstate(all="ignore"):  # a new thread does not inherit the setting
        return task(item)
