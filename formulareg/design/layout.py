"""The plan of a design before levels are known: patsy's coding choices, and the raw columns.

Raw columns carry no contrasts: a dense group of numeric products, then the response, then for each
crossing of factors one column per cell and numeric product. Chunks with different levels can merge
their raw cross-products, and contrasts are applied once, to the small result.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
import patsy

from formulareg.arrays import Ints
from formulareg.errors import FormulaRegError
from formulareg.formula.limits import MAX_FACTORS_IN_TERM
from formulareg.formula.recipe import Terms
from formulareg.formula.zones import Zones

Names = tuple[str, ...]


@dataclass(frozen=True)
class Group:
    """A crossing of factors with levels, and the products of numeric factors that it multiplies."""

    factors: Names
    products: Mapping[frozenset[str], tuple[int, Names]]  # the first value, and the factors' order
    values: tuple[tuple[tuple[str, int], ...], ...]  # each is a product of (factor, column) pairs

    def cells(self, sizes: Mapping[str, int]) -> int:
        return math.prod(sizes[name] for name in self.factors)


@dataclass(frozen=True)
class Subterm:
    """Some columns of a term. A factor that is `full` has a column for every level."""

    term: int  # -1 is the intercept
    factors: Names
    full: frozenset[str]
    group: int


@dataclass(frozen=True, eq=False)
class Layout:
    widths: Mapping[str, int]  # 0 for a factor with levels
    groups: tuple[Group, ...]
    subterms: tuple[Subterm, ...]
    zones: Zones = field(default_factory=dict)  # like the widths, settled by the first chunk

    @property
    def response(self) -> int:
        """The raw column that holds the response."""
        return len(self.groups[0].values)

    def offsets(self, sizes: Mapping[str, int]) -> list[int]:
        """Where each group's raw columns start, and last their total."""
        starts = [0, self.response + 1]
        for group in self.groups[1:]:
            starts.append(starts[-1] + len(group.values) * group.cells(sizes))
        return starts

    def products(self, sizes: Mapping[str, int]) -> Ints:
        """Which numeric product each raw column holds, counting through the groups."""
        repeats = [1] * (self.response + 1)
        repeats += [group.cells(sizes) for group in self.groups[1:] for _ in group.values]
        return np.arange(len(repeats)).repeat(repeats)

    def embedding(self, places: Mapping[str, Ints], sizes: Mapping[str, int]) -> Ints:
        """Where raw columns go when each factor's levels move to `places` among `sizes` levels."""
        parts = [np.arange(self.response + 1)]
        for group, start in zip(self.groups[1:], self.offsets(sizes)[1:]):
            cells, stride = np.zeros(1, np.intp), 1
            for name in group.factors:
                cells = np.add.outer(places[name] * stride, cells).ravel()
                stride *= sizes[name]
            parts.append(np.add.outer(start + stride * np.arange(len(group.values)), cells).ravel())
        return np.concatenate(parts)


@lru_cache(maxsize=256)
def make_layout(
    terms: Terms, intercept: bool, names: Names, sizes: tuple[int, ...], implied: Terms
) -> Layout:
    """Depends on the formula and on which factors have levels, and on no value in the data."""
    widths = dict(zip(names, sizes))
    crossings: dict[frozenset[str], tuple[Names, dict[frozenset[str], Names]]] = {
        frozenset(): ((), {frozenset(): ()})
    }
    for term in terms:
        crossed = tuple(name for name in term if not widths[name])
        if len(crossed) > MAX_FACTORS_IN_TERM:
            raise FormulaRegError(
                f"a term crosses {len(crossed)} factors, and the limit is {MAX_FACTORS_IN_TERM}. "
                "Cross fewer, or join them into one column and pass it as absorb=.",
                options=["absorb"],
            )
        numeric = tuple(name for name in term if widths[name])
        crossings.setdefault(frozenset(crossed), (crossed, {}))[1][frozenset(numeric)] = numeric

    # The columns of `a` are sums of the columns of `a:b`, so they need no group of their own.
    hosts: list[frozenset[str]] = [frozenset()]
    home: dict[frozenset[str], int] = {frozenset(): 0}
    for key in sorted(list(crossings)[1:], key=len, reverse=True):
        products = crossings[key][1].keys()
        covers = (i for i, h in enumerate(hosts) if key < h and products <= crossings[h][1].keys())
        home[key] = next(covers, len(hosts))
        if home[key] == len(hosts):
            hosts.append(key)
    groups = tuple(_group(*crossings[key], widths) for key in hosts)

    codings = _patsy_codings((*implied, *terms), intercept, widths)
    subterms = [Subterm(-1, (), frozenset(), 0)] if intercept else []
    for index, term in enumerate(terms):
        group = home[frozenset(name for name in term if not widths[name])]
        for factors, full in codings.get(term, [(term, frozenset())]):
            subterms.append(Subterm(index, factors, full, group))
    return Layout(widths, groups, tuple(subterms))


def _group(factors: Names, products: dict[frozenset[str], Names], widths: dict[str, int]) -> Group:
    values: list[tuple[tuple[str, int], ...]] = []
    starts = {}
    for key, order in products.items():
        starts[key] = (len(values), order)
        columns: list[tuple[tuple[str, int], ...]] = [()]
        for name in order:  # the leftmost factor varies fastest
            columns = [(*c, (name, column)) for column in range(widths[name]) for c in columns]
        values += columns
    return Group(factors, starts, tuple(values))


class _StandIn:
    """A factor with no rows, in patsy's factor protocol: all that planning needs is its type."""

    origin = None

    def __init__(self, label: str, has_levels: bool) -> None:
        self.label, self.has_levels = label, has_levels

    def name(self) -> str:
        return self.label

    def memorize_passes_needed(self, state: Any, environment: Any) -> int:
        return 0

    def eval(self, state: Any, data: Any) -> Any:
        return patsy.builtins.C([], levels=[0, 1]) if self.has_levels else np.empty(0)


def _patsy_codings(
    terms: Terms, intercept: bool, widths: dict[str, int]
) -> dict[Names, list[tuple[Names, frozenset[str]]]]:
    """For each term with levels: its subterms' factors, and which are coded in full."""

    def numeric_part(term: Names) -> frozenset[str]:
        return frozenset(name for name in term if widths[name])

    crossed = {numeric_part(term) for term in terms if not all(map(widths.get, term))}
    if not crossed:
        return {}
    related = [term for term in [()] * intercept + list(terms) if numeric_part(term) in crossed]
    stand_ins = {name: _StandIn(name, not widths[name]) for term in related for name in term}
    planned = [patsy.Term([stand_ins[name] for name in term]) for term in related]
    (info,) = patsy.design_matrix_builders([planned], lambda: iter([{}]), patsy.EvalEnvironment([]))
    return {
        term: [
            (
                tuple(factor.label for factor in subterm.factors),
                frozenset(
                    factor.label
                    for factor, contrast in subterm.contrast_matrices.items()
                    if contrast.matrix.shape[1] == 2
                ),
            )
            for subterm in info.term_codings[plan]
        ]
        for term, plan in zip(related, planned)
    }
