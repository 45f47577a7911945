"""The frozen spec: a recipe with its levels and contrasts, and so its named columns."""

import itertools
import math
from collections.abc import Mapping

import numpy as np

from formulareg.design.contrasts import Contrast, make_contrast
from formulareg.design.layout import Layout, Subterm
from formulareg.errors import FormulaRegError, listing
from formulareg.formula.limits import MAX_CELLS, MAX_COLUMNS, TooLarge
from formulareg.formula.recipe import Recipe
from formulareg.numerics.expansion import Entries, Expansion


class Spec:
    """Everything needed to turn any rows into the model's columns. It holds no rows."""

    def __init__(
        self,
        recipe: Recipe,
        layout: Layout,
        levels: Mapping[str, np.ndarray],
        contrasts: Mapping[tuple[str, bool], Contrast] | None = None,
    ) -> None:
        self.recipe, self.layout, self.levels = recipe, layout, levels
        self.sizes = {name: len(values) for name, values in levels.items()}
        self.contrasts = dict(contrasts or {})
        self.names: list[str] = []
        self.spans: list[range] = []  # the columns of each subterm
        offsets = layout.offsets(self.sizes)
        dense_raw: list[int] = []
        dense_columns: list[int] = []
        parts = []
        for subterm in layout.subterms:
            start = len(self.names)
            self.names += self._names(subterm)
            self.spans.append(range(start, len(self.names)))
            if subterm.group:
                parts.append(self._entries(subterm, offsets[subterm.group], start))
            else:
                first = layout.groups[0].products[frozenset(subterm.factors)][0]
                dense_raw += range(first, first + len(self.names) - start)
                dense_columns += self.spans[-1]
        self._check_names()
        shape = offsets[-1], len(self.names)
        picks = np.array(dense_raw, np.intp)
        if parts:
            dense = picks, np.array(dense_columns, np.intp), np.ones(len(picks))
            rows, columns, values = map(np.concatenate, zip(dense, *parts))
            self.expansion = Expansion.of_entries(shape, (rows, columns, values))
        else:
            self.expansion = Expansion(shape, picks)

    def contrast(self, name: str, full: bool) -> Contrast:
        if (name, full) not in self.contrasts:
            levels, choice = self.levels[name].tolist(), self.recipe.factors[name].contrast
            self.contrasts[name, full] = make_contrast(name, levels, choice, full)
        return self.contrasts[name, full]

    def term_columns(self) -> dict[tuple[str, ...], list[int]]:
        """Each term's factors and its columns, without the intercept."""
        columns: dict[tuple[str, ...], list[int]] = {}
        for subterm, span in zip(self.layout.subterms, self.spans):
            if subterm.term >= 0:
                columns.setdefault(self.recipe.terms[subterm.term], []).extend(span)
        return columns

    def _names(self, subterm: Subterm) -> list[str]:
        names = None
        for factor in subterm.factors:
            width = self.layout.widths[factor]
            if width == 1:
                own = [factor]
            elif width:
                own = [f"{factor}[{column}]" for column in range(width)]
            else:
                own = [factor + s for s in self.contrast(factor, factor in subterm.full).suffixes]
            names = own if names is None else [f"{a}:{b}" for b in own for a in names]
        return ["Intercept"] if names is None else names

    def _entries(self, subterm: Subterm, raw_start: int, start: int) -> Entries:
        group, widths = self.layout.groups[subterm.group], self.layout.widths
        first, order = group.products[frozenset(name for name in subterm.factors if widths[name])]
        strides, stride = {}, 1
        for name in (*group.factors, *order):
            strides[name] = stride
            stride *= widths[name] or self.sizes[name]
        rows = np.array([raw_start + first * group.cells(self.sizes)])
        columns, values, step = np.array([start]), np.ones(1), 1
        for name in dict.fromkeys((*subterm.factors, *group.factors)):
            if widths[name] == 1:
                continue
            if widths[name]:
                count = widths[name]
                own: Entries = np.arange(count), np.arange(count), np.ones(count)
            elif name in subterm.factors:
                contrast = self.contrast(name, name in subterm.full)
                own, count = contrast.entries(), len(contrast.suffixes)
            else:  # summed over
                size, count = self.sizes[name], 1
                own = np.arange(size), np.zeros(size, np.intp), np.ones(size)
            rows = (own[0][:, None] * strides[name] + rows).ravel()
            columns = (own[1][:, None] * step + columns).ravel()
            values = (own[2][:, None] * values).ravel()
            step *= count
        return rows, columns, values

    def _check_names(self) -> None:
        if len(self.names) > MAX_COLUMNS:
            raise _too_large(self.recipe, self.sizes, len(self.names))
        if len(set(self.names)) < len(self.names):
            ordered = sorted(self.names)
            twice = {name for name, following in itertools.pairwise(ordered) if name == following}
            raise FormulaRegError(
                f"two coefficients would both be named {listing(twice)}. Rename the column or "
                "level."
            )


def check_size(recipe: Recipe, widths: Mapping[str, int], sizes: Mapping[str, int]) -> None:
    """Refuse a design that is too wide, from its counts alone."""
    fewest = sum(math.prod(widths[name] or sizes[name] - 1 for name in t) for t in recipe.terms)
    if fewest > MAX_COLUMNS:
        raise _too_large(recipe, sizes, fewest)


def check_cells(recipe: Recipe, layout: Layout, sizes: Mapping[str, int]) -> None:
    cells = layout.offsets(sizes)[-1]
    if cells > MAX_CELLS:
        raise _too_large(recipe, sizes, cells)


def _too_large(recipe: Recipe, sizes: Mapping[str, int], count: int) -> TooLarge:
    message = f"the design needs {count:,} columns or more, and the limit is {MAX_COLUMNS:,}.\n"
    largest = max(sizes, key=sizes.__getitem__, default=None)
    if largest is None or sizes[largest] < 100:
        return TooLarge(message + "Use fewer terms or smaller splines, or cross fewer factors.")
    column = recipe.factors[largest].program.column or largest
    return TooLarge(
        f"{message}{largest} has {sizes[largest]:,} levels. To adjust for it without a coefficient "
        f"for each, take it out of the formula and pass absorb={column!r}.",
        options=["absorb"],
    )
