"""One label in two spellings. A level that is not found is an error, but a group is just new."""

import re
from collections.abc import Callable, Hashable
from datetime import datetime
from decimal import Decimal
from typing import Any

import numpy as np

from formulareg.arrays import Ints
from formulareg.errors import FormulaRegError, listing, warn

_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[ T]\d\d:\d\d.*)?")
_NUMBER = re.compile(r"\s*[-+]?\d+(?:[.,]\d+)?\s*")
_PIECES = re.compile(r"0*(\d+)|([^\W\d_]+)")


def as_instant(label: Any) -> datetime | None:
    """Dates become levels as text, in which one instant has many spellings."""
    try:
        return datetime.fromisoformat(str(label)) if _ISO_DATE.fullmatch(str(label)) else None
    except ValueError:
        return None


def as_text(label: Any) -> str:
    """2001.0 is 2001."""
    return str(label).removesuffix(".0") if isinstance(label, float) else str(label)


def as_number(label: Any) -> Decimal | None:
    return Decimal(str(label).replace(",", ".")) if _NUMBER.fullmatch(str(label)) else None


def rematched(
    places: Ints, levels: np.ndarray, known: np.ndarray, key: Callable[[Any], Hashable]
) -> Ints:
    """Each level without a place takes that of the one known level with the same key."""
    lost = np.flatnonzero(places < 0)
    keys = list(map(key, levels[lost].tolist()))
    if all(own is None for own in keys):
        return places
    positions: dict[Hashable, int] = {None: -1}
    for position, own in enumerate(map(key, known.tolist())):
        positions[own] = -1 if own in positions else position
    places = places.copy()
    places[lost] = [positions.get(own, -1) for own in keys]
    return places


def check_new_groups(name: str, new: np.ndarray, known: np.ndarray, has_known: bool) -> None:
    """Speak up if these labels may be those of known groups. `has_known`: others were found."""
    if not len(new) or object not in (new.dtype, known.dtype):
        return
    labels, fitted = new.tolist(), known.tolist()
    if (forms := set(map(_date_form, fitted))) != {""}:
        for label in labels:
            # A number among dates is a spreadsheet's count of days.
            form = _date_form(label)
            if form not in forms and (form or new.dtype != object):
                raise FormulaRegError(
                    f"{name} holds {label!r}, and the fit's groups are dates written like "
                    f"{fitted[0]!r}, so they cannot be matched. Write them alike, and give both a "
                    "time zone or neither."
                )
    outlines = {_outline(label): label for label in fitted}
    pairs = [(label, outlines[own]) for label in labels if (own := _outline(label)) in outlines]
    if pairs:
        shown = listing(pairs, 3, lambda pair: f"{pair[0]!r} for {pair[1]!r}")
        warn(
            f"{name} has labels that count as new groups, and look like those of the fit: {shown}. "
            "If they are the same groups, spell them as the fit did."
        )
    elif not has_known and new.dtype != known.dtype:
        warn(
            f"{name} is text in only one of the fit and the new rows, and every row counts as "
            f"a new group. The fit's levels are {listing(fitted)}."
        )


def _date_form(label: Any) -> str:
    from formulareg.data.files.dates import looks_like_date  # its patterns are slow to compile

    if instant := as_instant(label):
        return "zoned" if instant.tzinfo else "local"
    return "other" if isinstance(label, str) and looks_like_date(label) else ""


def _outline(label: Any) -> Hashable:
    """A label without its case, spaces, punctuation and leading zeros."""
    number = as_number(label)
    return tuple(_PIECES.findall(str(label).casefold())) or label if number is None else number
