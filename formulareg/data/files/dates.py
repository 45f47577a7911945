"""Dates and times as people write them."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

ORDERS = ("year first", "day first", "month first")
_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_MONTHS = {
    spelling: number
    for number, name in enumerate(_MONTH_NAMES.split(), start=1)
    for spelling in (name, name[:3], name[:4])
}
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:?\d\d)?)?")
_PART = r"(\d{1,4}|[A-Za-z]{3,9})(?:st|nd|rd|th)?"
_GAP = r"(?:[-/]|[.,] ?| |(?<=\d)(?=[A-Za-z])|(?<=[A-Za-z])(?=\d))"
_TIME = r"(?:(?:T|,? )(\d\d?)(:\d\d(?::\d\d(?:\.\d+)?)?) ?([AaPp][Mm])? ?(Z|UTC|[+-][\d:]{2,5})?)?"
_DATE = re.compile(_PART + _GAP + _PART + _GAP + _PART + _TIME)
_VERSION = re.compile(r"\d[.-]\d+[.-]\d\d?|\d+[.-]\d[.-]\d\d?")  # 1.2.10
_CLOCK = re.compile(r"(-?)(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)")


def plain_days(cell: str) -> str | None:
    """A duration or a time of day, written h:mm:ss, as a number of days."""
    if not (found := _CLOCK.fullmatch(cell)):
        return "0" if cell == "0" else None
    sign, hours, minutes, seconds = found.groups()
    return f"{sign}{(int(hours) * 3600 + int(minutes) * 60 + float(seconds)) / 86_400!r}"


def looks_like_date(cell: str) -> bool:
    """Whether a cell has the shape of a date, even if no such day exists."""
    found = _DATE.fullmatch(cell)
    if not found or _VERSION.fullmatch(cell):
        return False
    first, second, last = found.groups()[:3]
    words = [part.lower() for part in (first, second) if not part.isdigit()]
    lengths = sorted(len(part) for part in (first, second, last) if part.isdigit())
    return (
        last.isdigit()
        and len(words) < 2
        and all(word in _MONTHS for word in words)
        and lengths[-1] in (2, 4)
        and lengths[-2] <= 2
    )


def parse_dates(cells: Sequence[str], order: str) -> np.ndarray:
    """Cells as datetime64 in UTC, NaT where one is no date. `order` settles 01/02/03."""
    written = [cell if _ISO.fullmatch(cell) else _to_iso(cell, order) for cell in cells]
    dates = pd.to_datetime(written, format="ISO8601", errors="coerce", utc=True)
    return dates.tz_localize(None).as_unit("us").to_numpy()


def _to_iso(cell: str, order: str) -> str | None:
    found = _DATE.fullmatch(cell)
    if not found or not looks_like_date(cell):
        return None
    first, second, last, hour, minutes, half, zone = found.groups()
    if first.isalpha():
        month, day, year = _MONTHS[first.lower()], second, last
    elif second.isalpha():
        month = _MONTHS[second.lower()]
        year, day = (first, last) if len(first) == 4 else (last, first)
    elif len(first) == 4 or (order == "year first" and len(last) <= 2):
        year, month, day = first, int(second), last
    elif order == "day first":
        day, month, year = first, int(second), last
    elif order == "month first":
        month, day, year = int(first), second, last
    else:
        return None
    if len(year) == 2 and not 40 <= int(year) < 69:  # 55 may be a birth or a maturity date
        year = ("20" if int(year) < 40 else "19") + year
    if len(year) != 4:
        return None
    date = f"{year}-{month:02}-{int(day):02}"
    if hour is None:
        return date
    hours = int(hour) % 12 + 12 * (half.lower() == "pm") if half else int(hour)
    return f"{date}T{hours:02}{minutes}{'Z' if zone == 'UTC' else zone or ''}"
