"""Value labels, as Stata, SPSS and SAS have them: numbers that also go by names."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd

_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_LOOKUPS = ("isin", "map", "apply", "replace", "fillna", "astype")
_CHOICES = ("where", "mask")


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

    @cached_property
    def names(self) -> dict[float, str]:
        """The labels as names of levels. Codes that share a label are still different levels."""
        counts = Counter(self.texts.values())
        return {
            code: text if counts[text] == 1 else f"{text} ({spelt(code)})"
            for code, text in self.texts.items()
        }


def _is_text(value: Any) -> bool:
    if isinstance(value, pd.Series | np.ndarray):
        return not pd.api.types.is_numeric_dtype(value) and _is_text(list(pd.unique(value)))
    if isinstance(value, str) or not isinstance(value, Iterable):
        return isinstance(value, str) or callable(value)  # map() hands a function the labels
    return any(map(_is_text, value))


def _by_operand(name: str) -> Callable[..., Any]:
    """A method that works on the labels if it is given text, and otherwise on the codes."""

    def method(self: "Labelled", *args: Any, **kwargs: Any) -> Any:
        operand = next(iter([*args, *kwargs.values()]), None)
        if name == "astype":
            by_label = not pd.api.types.is_numeric_dtype(pd.api.types.pandas_dtype(operand))
        elif name == "map" and isinstance(operand, pd.Series):
            by_label = _is_text(operand.index)
        elif name in _CHOICES:  # the condition comes first
            by_label = _is_text([*args[1:], kwargs.get("other")])
        else:
            by_label = _is_text(operand)
        if not by_label:
            return getattr(pd.Series, name)(self, *args, **kwargs)
        # Categories compare only with their own kind, and would be mapped to more categories.
        is_cells = name in ("map", "apply") or (
            name not in _CHOICES and isinstance(operand, pd.Series)
        )
        named = self.named().astype(object) if is_cells else self.named()
        return getattr(named, name)(*args, **kwargs)

    return method


class Labelled(pd.Series):
    """What a formula sees of a labelled column: its codes, and its labels where it meets text."""

    _metadata: ClassVar = [*pd.Series._metadata, "labels"]
    labels = ValueLabels({})

    @classmethod
    def of(cls, codes: np.ndarray, labels: ValueLabels) -> "Labelled":
        series = cls(codes, copy=False)
        series.labels = labels
        return series

    @property
    def _constructor(self) -> type["Labelled"]:
        return Labelled

    def named(self) -> pd.Series:
        """The labels, as categories in the order of their codes."""
        if not self.labels.texts:
            raise TypeError("these values have lost their labels, so use the codes")
        texts, values = self.labels.texts, pd.Series(self)
        names = {c: texts.get(c) or spelt(c) for c in sorted({*texts, *values.dropna().unique()})}
        order = pd.CategoricalDtype(list(dict.fromkeys(names.values())), ordered=True)
        return values.map(names).astype(order)

    @property
    def cat(self) -> Any:
        return self.named().cat.remove_unused_categories().cat

    @property
    def str(self) -> Any:
        return self.named().str


for _name in (*_COMPARISONS, *(f"__{each}__" for each in _COMPARISONS), *_LOOKUPS, *_CHOICES):
    setattr(Labelled, _name, _by_operand(_name))
