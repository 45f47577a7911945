"""How a factor's levels become columns."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import patsy
from patsy.contrasts import code_contrast_matrix

from formulareg.arrays import Floats, Ints
from formulareg.errors import FormulaRegError, listing


@dataclass(frozen=True)
class Contrast:
    """With no `matrix`, the columns are indicators of every level but the `reference`."""

    suffixes: tuple[str, ...]
    reference: int | None = None
    matrix: Floats | None = None

    def entries(self) -> tuple[Ints, Ints, Floats]:
        """The level, column and value of each non-zero entry."""
        if self.matrix is not None:
            levels, columns = np.nonzero(self.matrix)
            return levels, columns, self.matrix[levels, columns]
        columns = np.arange(len(self.suffixes))
        levels = columns if self.reference is None else columns + (columns >= self.reference)
        return levels, columns, np.ones(len(columns))

    def dense(self) -> Floats:
        if self.matrix is not None:
            return self.matrix
        identity = np.eye(len(self.suffixes) + (self.reference is not None))
        return identity if self.reference is None else np.delete(identity, self.reference, axis=1)


def label(level: Any) -> str:
    return level if isinstance(level, str) else repr(level)


def spoken(level: Any) -> str:
    """For a reader, 2001.0 is 2001. A coefficient's name keeps patsy's spelling."""
    return label(level).removesuffix(".0" if isinstance(level, float) else "")


def make_contrast(name: str, levels: list[Any], choice: Any, full: bool) -> Contrast:
    """patsy's coding. Its default is written out, since a levels × levels matrix can be large."""
    if choice is None or choice is patsy.Treatment or type(choice) is patsy.Treatment:
        if full:
            return Contrast(tuple(f"[{label(level)}]" for level in levels))
        reference = _reference(name, levels, getattr(choice, "reference", None))
        others = levels[:reference] + levels[reference + 1 :]
        return Contrast(tuple(f"[T.{label(level)}]" for level in others), reference)
    try:
        coded = code_contrast_matrix(full, tuple(levels), choice)
        matrix = np.array(coded.matrix, dtype=np.float64)
        if len(matrix) != len(levels) or not np.isfinite(matrix).all():
            raise ValueError("it needs one row of finite numbers for each level")
    except (patsy.PatsyError, ValueError, TypeError, AttributeError, IndexError) as error:
        raise FormulaRegError(
            f"the contrast in {name} cannot be used: {error}.\nThe levels that have rows are "
            f"{listing(levels, 12)}. Use Treatment, Sum, Poly, Helmert, Diff or a matrix."
        ) from None
    return Contrast(tuple(coded.column_suffixes), matrix=matrix)


def _reference(name: str, levels: list[Any], reference: Any) -> int:
    if reference is None:
        return 0
    if reference in levels:
        return levels.index(reference)
    if isinstance(reference, int) and -len(levels) <= reference < len(levels):
        # patsy reads it as a position, but among the levels 1, 3 and 4, 2 is a missing level.
        is_numeric = all(isinstance(level, int | float) for level in levels)
        could_be_level = is_numeric and (reference > 0 or (reference < 0 and min(levels) < 0))
        if not (could_be_level and min(levels) - 1 <= reference <= max(levels) + 1):
            return reference % len(levels)
    raise FormulaRegError(
        f"the reference level {reference!r} of {name} has no rows in the fit. "
        f"Choose from {listing(levels, 12)}."
    )
