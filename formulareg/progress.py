"""A progress bar that appears only when someone is waiting for it."""

import sys
import time
from collections.abc import Generator, Iterable, Sized
from typing import TypeVar

_T = TypeVar("_T")
_DELAY_SECONDS = 1.0


def progress(
    iterable: Iterable[_T], description: str, total: int | None = None, unit: str = "it"
) -> Generator[_T, None, None]:
    """Yield the items. After a second, show a bar on stderr if that is a terminal or a notebook."""
    if total is None and isinstance(iterable, Sized):
        total = len(iterable)
    items = iter(iterable)
    deadline = time.monotonic() + _DELAY_SECONDS
    done = 0
    for item in items:
        yield item
        done += 1
        if time.monotonic() >= deadline:
            break
    else:
        return
    if done == total or not _is_watched():
        yield from items
        return

    from tqdm.auto import tqdm

    with tqdm(desc=description, total=total, initial=done, unit=unit, leave=False) as bar:
        for item in items:
            yield item
            bar.update()


def _is_watched() -> bool:
    ipython = sys.modules.get("IPython")
    if ipython is not None and hasattr(ipython.get_ipython(), "kernel"):
        return True
    return hasattr(sys.stderr, "isatty") and sys.stderr.isatty()
