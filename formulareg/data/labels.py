"""Value labels, as Stata, SPSS and SAS have them: numbers that also go by names."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, ClassVar

import numpy as np
import pandas as pd

_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_LOOKUPS = ("isin", "map", "apply", "astype")
_CHOICES = ("where", "mask")
_EDITS = ("replace", "fillna", *_CHOICES)


def spelt(code: float) -> str:
    return f"{code:.15g}"


def digest(label: str) -> str:
    """Stands for a label in a saved model: it can be recognised, and not read."""
    return "#" + hashlib.sha256(label.encode()).hexdigest()[:16]


@dataclass(frozen=True)
class ValueLabels:
    """Each code's label. `complete` says that every value has one, so the column is a factor."""

    texts: Mapping[float, str]
    complete: bool = False
    unused: frozenset[float] = frozenset()  # the codes that no row of the file has

    @cached_property
    def names(self) -> dict[float, str]:
        """The labels as names of levels. Codes that share a label are still different levels."""
        counts = Counter(self.texts.values())
        return {
            code: text if counts[text] == 1 else f"{text} ({spelt(code)})"
            for code, text in self.texts.items()
        }

    def level(self, value: Any) -> Any:
        """The name of the level that a code stands for. Anything else is a name already."""
        if not isinstance(value, Real):
            return value
        return self.names.get(float(value)) or spelt(float(value))


def _is_text(value: Any) -> bool:
    if isinstance(value, pd.Series | np.ndarray):
        return not pd.api.types.is_numeric_dtype(value) and _is_text(list(pd.unique(value)))
    if isinstance(value, str) or not isinstance(value, Iterable):
        return isinstance(value, str) or value is str
    return any(map(_is_text, value))


def _as_operand(value: Any, labels: ValueLabels, is_edit: bool) -> Any:
    """Another column's codes, unless they would be put among codes that mean something else."""
    if not isinstance(value, Labelled):
        return value
    other = value.labels
    if is_edit and labels.complete and other.complete and other.texts != labels.texts:
        return value.named().astype(object)
    return value.codes()


def _by_operand(name: str) -> Callable[..., Any]:
    """A method that works on the labels if it is given text, and otherwise on the codes."""

    def method(self: "Labelled", *given: Any, **options: Any) -> Any:
        args = [_as_operand(value, self.labels, name in _EDITS) for value in given]
        kwargs = {
            k: _as_operand(value, self.labels, name in _EDITS) for k, value in options.items()
        }
        operand = next(iter([*args, *kwargs.values()]), None)
        if name == "astype":
            by_label = not pd.api.types.is_numeric_dtype(pd.api.types.pandas_dtype(operand))
        elif name == "map" and isinstance(operand, pd.Series):
            by_label = _is_text(operand.index)
        elif name in _CHOICES:  # the condition comes first
            by_label = _is_text([*args[1:], kwargs.get("other")])
        elif callable(operand) and not isinstance(operand, type):  # `readings` tries both
            by_label = isinstance(self, Named)
        else:
            by_label = _is_text(operand)
        if not by_label:
            values = getattr(pd.Series, name)(self.codes(), *args, **kwargs)
            if name in _EDITS:
                return values if values is None else self.of(values, self.labels)
            return pd.Series(values) if isinstance(values, Labelled) else values
        # Use plain text where categories would refuse another column's values, or where mapping
        # them would give categories again.
        others = [*args[name in _CHOICES :], *(v for k, v in kwargs.items() if k != "cond")]
        is_cells = name in ("map", "apply") or any(isinstance(v, pd.Series) for v in others)
        named = self.named().astype(object) if is_cells else self.named()
        values = getattr(named, name)(*args, **kwargs)
        if name == "map" and _is_text(values):  # new names keep the order of the old ones
            return self.named(unused=False).map(*args, **kwargs)
        return values

    return method


class Labelled(pd.Series):
    """A labelled column in a formula. It acts as its codes, but as its labels when given text."""

    _metadata: ClassVar = [*pd.Series._metadata, "labels"]
    labels = ValueLabels({})

    @classmethod
    def of(cls, codes: Any, labels: ValueLabels) -> "Labelled":
        series = cls(codes, copy=False)
        series.labels = labels
        return series

    @property
    def _constructor(self) -> type["Labelled"]:
        return type(self)

    def codes(self) -> "Labelled":
        return self

    def named(self, unused: bool = True) -> pd.Series:
        """The labels, as categories in the order of their codes."""
        if not self.labels.texts:
            raise TypeError("these values have lost their labels, so use the codes")
        texts, values = self.labels.texts, pd.Series(self.codes())
        known = texts.keys() if unused else texts.keys() - self.labels.unused
        names = {c: texts.get(c) or spelt(c) for c in sorted({*known, *values.dropna().unique()})}
        order = pd.CategoricalDtype(list(dict.fromkeys(names.values())), ordered=True)
        return values.map(names).astype(order)

    @property
    def cat(self) -> Any:
        return self.named(unused=False).cat

    @property
    def str(self) -> Any:
        return self.named().str


class Named(Labelled):
    """The same column with its labels in its cells, which is what numpy and loops then see."""

    @classmethod
    def of(cls, codes: Any, labels: ValueLabels) -> Labelled:
        return super().of(Labelled.of(codes, labels).named(unused=False), labels)

    def codes(self) -> Labelled:
        values = pd.Series(self)
        if _is_text(values):
            codes = {text: code for code, text in self.labels.texts.items()}
            values = values.astype(object).map(lambda text: codes.get(text, text)).astype(float)
        return Labelled.of(values, self.labels)


for _name in (*_COMPARISONS, *(f"__{each}__" for each in _COMPARISONS), *_LOOKUPS, *_EDITS):
    setattr(Labelled, _name, _by_operand(_name))
