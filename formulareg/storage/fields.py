"""The fields of a file, each declared once for writing and for reading.

An array's lengths have names, such as "columns". The first array to use a name settles its length,
unless the reader knows it already, and every other must agree.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from formulareg.storage.values import Record, read_array, read_number, write_array, write_number

Lengths = dict[str, int]


class Kind(NamedTuple):
    """How one value is written and read."""

    write: Callable[[Any], Any]
    read: Callable[[Any, Lengths], Any]


class Fields:
    """A JSON object with these keys. A key that is not its attribute's name has (name, kind).

    The keys are spelt out, and not taken from a dataclass, since the format is fixed.
    """

    def __init__(self, make: Callable[..., Any], /, **fields: Any) -> None:
        self._make = make
        named = (own if type(own) is tuple else (key, own) for key, own in fields.items())
        self._fields = [(key, name, kind) for key, (name, kind) in zip(fields, named)]

    def write(self, value: Any) -> Record:
        return {key: kind.write(getattr(value, name)) for key, name, kind in self._fields}

    def read(self, stored: Record, lengths: Lengths, /, **given: Any) -> Any:
        """`given` has the attributes that are not among the fields."""
        found = {name: kind.read(stored[key], lengths) for key, name, kind in self._fields}
        return self._make(**found, **given)


TEXT = Kind(str, lambda stored, _: str(stored))
FLAG = Kind(bool, lambda stored, _: bool(stored))
WHOLE = Kind(int, lambda stored, _: int(stored))
NUMBER = Kind(write_number, lambda stored, _: read_number(stored))


def array(*names: str | None) -> Kind:
    """Floats. None is any length."""

    def read(stored: Record, lengths: Lengths) -> Any:
        shape = zip(names, stored["shape"], strict=True)
        return read_array(stored, *[lengths.setdefault(own, n) if own else n for own, n in shape])

    return Kind(lambda values: write_array(np.asarray(values)), read)


def listed(dtype: type, *names: str) -> Kind:
    """Whole numbers or flags, in an array whose lengths are known."""
    return Kind(
        np.ndarray.tolist,
        lambda stored, lengths: np.array(stored, dtype).reshape([lengths[own] for own in names]),
    )


def optional(kind: Kind | Fields) -> Kind:
    return Kind(
        lambda value: None if value is None else kind.write(value),
        lambda stored, lengths: None if stored is None else kind.read(stored, lengths),
    )


def each(kind: Kind | Fields) -> Kind:
    """A tuple."""
    return Kind(
        lambda values: list(map(kind.write, values)),
        lambda stored, lengths: tuple(kind.read(own, lengths) for own in stored),
    )


def by_name(kind: Kind) -> Kind:
    """A dictionary, as [name, value] pairs since the checksum does not see an object's order."""
    return Kind(
        lambda values: [[name, kind.write(own)] for name, own in values.items()],
        lambda stored, lengths: {str(name): kind.read(own, lengths) for name, own in stored},
    )
