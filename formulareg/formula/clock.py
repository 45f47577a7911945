"""How a column of times counts periods: years 5 apart, months, quarters, weekdays or waves."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from formulareg.arrays import Floats, Ints
from formulareg.data.cleaning import clean
from formulareg.data.columns import Column
from formulareg.errors import FormulaRegError

_SLACK = 0.05  # of a step: for rounded times such as 2001.083, and days that lack an hour
_FEWEST_STEPS = 0.25  # the share of neighbouring times that are one step apart, in a regular series
_PACKED = {"yyyymm": (100, 12), "yyyyq": (10, 4)}  # the year's multiplier, and its periods


@dataclass(frozen=True)
class Clock:
    """One period is `step` on the `scale`. With no step, the times have only an order."""

    scale: str  # "number", "level", "day", "weekday", "month", "yyyymm" or "yyyyq"
    step: float | None

    def __str__(self) -> str:
        if self.step is None:
            return "unevenly spaced"
        unit = {"number": "", "yyyymm": "month", "yyyyq": "quarter"}.get(self.scale, self.scale)
        return f"in steps of {self.step:.4g}" + f" {unit}{'s' * (self.step != 1)}" * bool(unit)


def count_periods(name: str, column: Column, clock: Clock | None = None) -> tuple[Ints, Clock]:
    """Each row's period from 0, or -1 if it is missing, by a fit's clock or else by its own."""
    if column.kind == "text" or column.invalid is not None:
        raise FormulaRegError(
            f"the time {name!r} is {'text' if column.kind == 'text' else 'infinite'}, which has no "
            "order in time. Convert it to numbers, dates or an ordered category."
        )
    exact = column.values if column.integers is None else column.integers
    present = slice(None) if column.missing is None else ~column.missing
    codes, times = pd.factorize(exact[present], sort=True)
    periods = np.full(len(exact), -1)
    if not len(times):
        return periods, clock or Clock("number", None)
    if column.kind == "number" and times[0] > 18_000_000 and times[-1] < 22_000_000:
        dates = pd.to_datetime(times.astype(int).astype(str), format="%Y%m%d", errors="coerce")
        column = column if dates.hasnans else clean(name, pd.Series(dates))
        times = times if dates.hasnans else column.values
    scale = clock.scale if clock else _scale(column, times)
    if _family(scale) != _family(_scale(column, times)):
        raise FormulaRegError(f"the time {name!r} is of another type than in the fit. Convert it.")
    places = _places(column, times, scale)
    places = (places - places[0]).astype(float)
    step = clock.step if clock else 1.0 if scale == "level" else _step(places)
    counts = np.arange(len(times)) if step is None else np.rint(places / step).astype(np.intp)
    if clock and step and not (_is_on_grid(places, step) and np.diff(counts).all()):
        raise FormulaRegError(
            f"the time {name!r} went {clock} in the fit, and the new rows do not. Give one row for "
            "each such period."
        )
    periods[present] = counts[codes]
    return periods, Clock(scale, step)


def _family(scale: str) -> str:
    return "date" if scale in ("day", "weekday", "month") else "level" * (scale == "level")


def _dates(column: Column, days: Floats) -> pd.DatetimeIndex:
    """By the calendar of their own time zone."""
    zone = getattr(getattr(column.source, "dtype", None), "tz", None)
    seconds = np.rint(days * 86_400).astype("datetime64[s]")
    return pd.DatetimeIndex(seconds, tz="UTC").tz_convert(zone).tz_localize(None)


def _scale(column: Column, times: np.ndarray) -> str:
    if column.levels is not None:
        return "level"
    if column.kind != "date":
        for scale, (base, count) in _PACKED.items():
            is_near = 1800 * base < times[0] and times[-1] < 2200 * base
            if is_near and np.isin(times % base, np.arange(count) + 1).all():
                return scale
        return "number"
    dates, gaps = _dates(column, times), np.rint(np.diff(times))
    # A month's last day, or its first working day, wanders by a few days.
    if np.ptp(dates.day) < 7 and (gaps > 20).all():
        return "month"
    return "weekday" if gaps.min() == 1 and 3 in gaps and dates.day_of_week.max() < 5 else "day"


def _places(column: Column, times: np.ndarray, scale: str) -> np.ndarray:
    if scale in _PACKED:
        base, count = _PACKED[scale]
        return times // base * count + times % base
    if scale not in ("month", "weekday"):
        return times
    days = _dates(column, times).to_numpy().astype("datetime64[D]")
    if scale == "month":
        return days.astype("datetime64[M]").astype(np.int64)
    return np.busday_count(days[0], days)


def _step(places: Floats) -> float | None:
    gaps = np.diff(places)
    if not len(gaps):
        return 1.0
    singles = gaps[gaps < 1.5 * gaps.min()]
    step = float(places[-1] / np.rint(gaps / singles.mean()).sum())
    return step if len(singles) >= _FEWEST_STEPS * len(gaps) and _is_on_grid(places, step) else None


def _is_on_grid(places: Floats, step: float) -> bool:
    return bool(np.abs(places / step - np.rint(places / step)).max() < _SLACK)
