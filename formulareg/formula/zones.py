"""Time zones. The hour or day of an instant depends on its zone, so a fit keeps its own."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import tzinfo

from formulareg.data.frames import Chunk
from formulareg.errors import FormulaRegError

Zones = Mapping[str, tzinfo | None]  # for each column of dates; None if it has no zone


def zones_of(chunk: Chunk) -> Zones:
    return {
        name: getattr(column.source.dtype, "tz", None)
        for name, column in chunk.columns.items()
        if column.kind == "date" and column.source is not None and column.source.count()
    }


def in_zones(chunk: Chunk, zones: Zones) -> Chunk:
    """Convert each column of dates to the time zone that it had in the fit."""
    columns = dict(chunk.columns)
    for name, found in zones_of(chunk).items():
        if name in zones and (found is None) != (zones[name] is None):
            raise FormulaRegError(
                f"column {name!r} had {_named(zones[name])} in the fit, and has {_named(found)} in "
                "the new rows, so their times cannot be matched. Give a zone with "
                ".dt.tz_localize(zone), or take it off with .dt.tz_localize(None)."
            )
    for name, zone in zones.items():
        if zone is not None and columns[name].kind == "date":
            times = columns[name].series()
            # A date that was made from a number of days, such as a mean, is in UTC.
            times = times if times.dt.tz else times.dt.tz_localize("UTC")
            columns[name] = replace(columns[name], source=times.dt.tz_convert(zone))
    return replace(chunk, columns=columns)


def check_same_zones(zones: Zones, chunk: Chunk) -> None:
    for name, found in zones_of(chunk).items():
        if str(zones.get(name, found)) != str(found):
            raise FormulaRegError(
                f"column {name!r} has {_named(zones[name])} in some chunks and {_named(found)} in "
                "others. Give it one zone throughout."
            )


def _named(zone: tzinfo | None) -> str:
    return "no time zone" if zone is None else f"the time zone {zone}"
