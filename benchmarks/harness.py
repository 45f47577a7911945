"""Time formulareg and its peers side by side, on new data for every call, and compare answers."""

import gc
import itertools
import re
import statistics
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

_SECONDS = 1.0  # of timed calls for each contender
_FEWEST_CALLS, _MOST_CALLS = 5, 300
_SLOW_SECONDS = 3.0  # one call this long is measurement enough


@dataclass
class Contender:
    """Only `run` is timed.

    `prepare` puts the data in the form that this contender likes best, and `answer` picks the
    numbers to compare out of what `run` returned.
    """

    name: str
    run: Callable[[Any], Any]
    prepare: Callable[[Any], Any] = lambda data: data
    answer: Callable[[Any], Any] = lambda result: result
    # From a call's seconds and its result, the seconds to report, as when R times itself.
    timing: Callable[[float, Any], float] = lambda spent, result: spent
    repeats_itself: bool = False  # so that one call is enough


@dataclass
class Workload:
    """`make` takes a seed. Each contender's answer is numbers to compare, or None."""

    name: str
    make: Callable[[int], Any]
    ours: Contender
    peers: list[Contender] = field(default_factory=list)
    target: tuple[str | None, float] | None = None  # a peer, or the fastest; by default twice that
    note: Callable[[], str] | None = None  # something else that the last call measured
    floor: Contender | None = None  # the bare library calls beneath ours


def measure(contender: Contender, make: Callable[[int], Any]) -> tuple[float, Any]:
    """The median time of a call after a first, and the answer on the first data."""
    times, answer = [], None
    began = time.perf_counter()
    for seed in itertools.count():
        data = contender.prepare(make(seed))
        start = time.perf_counter()
        result = contender.run(data)
        times.append(contender.timing(time.perf_counter() - start, result))
        answer = answer if seed else contender.answer(result)
        del result  # or freeing it would be timed with the next call
        spent = time.perf_counter() - began
        enough = seed >= 2 and spent > _SECONDS * (1 if seed >= _FEWEST_CALLS else 5)
        if (
            enough
            or contender.repeats_itself
            or seed == _MOST_CALLS
            or times[-1] > _SLOW_SECONDS * (1 if seed else 3)
        ):
            break
    del data
    gc.collect()
    return statistics.median(times[1:] or times), answer


def gap(ours: Any, theirs: Any) -> float:
    """The largest difference, relative to the largest value, between two tuples of arrays."""
    if ours is None or theirs is None:
        return np.nan
    pairs = [
        (np.asarray(a, float).ravel(), np.asarray(b, float).ravel()) for a, b in zip(ours, theirs)
    ]
    return max(np.abs(a - b).max() / np.abs(a).max() for a, b in pairs)


def seconds(value: float) -> str:
    return f"{value:.3g} s" if value >= 0.9995 else f"{value * 1e3:.3g} ms"


def row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def header(*cells: str) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))


def race(workloads: Iterable[Workload], only: str = "") -> None:
    """Print a Markdown table with a row for each workload whose name matches `only`."""
    header("Workload", "formulareg", "Peers", "Speed-up", "Goal", "Answers differ by", "Bare calls")
    for workload in workloads:
        if not re.search(only, workload.name):
            continue
        ours, answer = measure(workload.ours, workload.make)
        peers, failed = {}, []
        for peer in workload.peers:
            try:
                peers[peer.name] = measure(peer, workload.make)
            except Exception:  # some peers cannot take some inputs, which is a result too
                failed.append(f"{peer.name} fails")
        if not peers:
            note = f", {workload.note()}" if workload.note else ""
            row(workload.name, seconds(ours) + note, ", ".join(failed) or "none", *[""] * 4)
            continue
        name, goal = workload.target or (None, 2)
        name = name or min(peers, key=lambda name: peers[name][0])
        ratio, difference = peers[name][0] / ours, gap(answer, peers[name][1])
        row(
            workload.name,
            seconds(ours),
            ", ".join([f"{peer} {seconds(spent)}" for peer, (spent, _) in peers.items()] + failed),
            f"{ratio:.{1 if ratio < 20 else 0}f}× {name}",
            f"{goal:g}×" + ("" if ratio >= goal else ", **missed**"),
            "" if np.isnan(difference) else f"{difference:.0e}",
            seconds(measure(workload.floor, workload.make)[0]) if workload.floor else "",
        )
