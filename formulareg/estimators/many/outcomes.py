"""A fit for each of many outcomes, on the same predictors."""

import fnmatch
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from formulareg.arrays import Floats, Ints
from formulareg.data.columns import Column, numeric
from formulareg.data.frames import Chunk
from formulareg.data.sources import Chunks, Source
from formulareg.design.learning import learn
from formulareg.design.sample import Sample, one_number
from formulareg.errors import FormulaRegError, listing
from formulareg.estimators.many.plan import Opener, Plan, record
from formulareg.estimators.model import Model
from formulareg.estimators.options import Options
from formulareg.formula.grouping import split_random
from formulareg.formula.names import DOT, Masked, as_code, find_columns, mentioned
from formulareg.formula.recipe import Roles, make_recipe, wanted_columns
from formulareg.numerics.many_squares import solve

_OUTCOME = "_outcome_"  # a column that stands for each in turn
_BLOCK_VALUES, _FEWEST = 2**18, 8  # of a batch: its values, and its outcomes


class ByOutcome:
    def __init__(
        self,
        formula: str,
        data: Any,
        given: Sequence[str],
        options: Options,
        scope: Mapping[str, Any],
    ) -> None:
        left, tilde, self._right = formula.partition("~")
        if not tilde:
            raise FormulaRegError(f'the formula {formula!r} has no ~. Write it as "~ x + group".')
        texts = [self._right, *(text for text in vars(options).values() if isinstance(text, str))]
        roles = replace(options.roles, random=split_random(f"y ~ {self._right}")[1])
        wanted = wanted_columns(texts, roles)
        source = Source(data, lambda: replace(wanted, names=(*given[:20], *wanted.names)))
        inputs = [column for _, column in find_columns(" + ".join(texts), source.names)]
        inputs += [n for n in wanted_columns([], roles).names if n in source.names]
        names = _matching(given, source.names, {*inputs, *mentioned(left)})
        self._left = _template(left, source.names, names, scope)
        beside = [column for _, column in find_columns(self._left, source.names)]
        if DOT in Masked(self._right, {}).text:
            taken = {*names, *beside}
            inputs += [name for name in source.names if name not in taken]
        chunks = source.select([*dict.fromkeys([*inputs, *beside, *names])])
        whole = chunks.held("outcomes=", "outcomes")
        self._whole, self._inputs, self._options = whole, [*inputs, *beside], options
        timing = Roles(time=roles.time, panel=roles.panel)
        self._response = make_recipe(f"{self._left} ~ 1", [_OUTCOME, *self._inputs], timing, scope)
        gaps = {name: own for name in names if (own := whole.columns[name].missing) is not None}
        for name in gaps if options.missing == "raise" else ():
            Model.plan(*self._problem(name), options, scope)  # for its error
        # Levels are learnt on the rows that have some outcome.
        is_unseen = len(gaps) == len(names) and np.all([*gaps.values()], axis=0)
        stand_in = numeric(np.where(is_unseen & ~np.all(is_unseen), np.nan, np.zeros(whole.length)))
        chunk = self._chunk(inputs, _OUTCOME, stand_in)
        dataset, options = Model.plan(f"{_OUTCOME} ~ {self._right}", chunk, options, scope)
        recipes = self._response, dataset.recipe, *dataset.recipe.parts.values()
        self._scope = {n: v for own in recipes for e in own.computed for n, v in e.captured.items()}
        if form := self._response.form:  # a limit can be a variable of the caller's
            self._scope |= {name: scope[name] for name in mentioned(form.name) if name in scope}
        self.plan = Plan.of(dataset, options)
        self.fits = self.plan.blank(formula, "outcome", pd.Index(names, name="outcome"))
        # What a left side makes of counted rows, value labels and lags is left to the single fit.
        is_special = bool(dataset.counted or self._response.shifts)
        is_special = is_special or any(whole.columns[name].labels for name in beside)
        if self.plan.is_least_squares and (self._left == _OUTCOME or not (form or is_special)):
            self._solve(names, dataset.whole())

    def each(self, places: Ints) -> Iterator[Opener]:
        for name in self.fits.keys[places]:
            yield partial(Model.plan, *self._problem(name), self._options, self._scope)

    def _problem(self, name: str) -> tuple[str, Chunk]:
        formula = f"{self._left.replace(_OUTCOME, as_code(name))} ~ {self._right.strip()}"
        return formula, self._chunk(self._inputs, name, self._whole.columns[name])

    def _chunk(self, inputs: Sequence[str], name: str, outcome: Column) -> Chunk:
        columns = {own: self._whole.columns[own] for own in inputs}
        return replace(self._whole, columns=columns | {name: outcome})

    def _values(self, name: str) -> Floats:
        """NaN where it is missing. Infinite values leave the outcome to the single fit."""
        column = self._whole.columns[name]
        if column.kind not in ("number", "boolean") or column.labels:
            return np.full(self._whole.length, np.inf)
        if self._left == _OUTCOME:
            return column.floats()
        chunk = self._chunk(self._inputs, _OUTCOME, column)
        try:
            response = learn(self._response, Chunks(chunk)).response
            column = response.evaluate(chunk)
            values = one_number(response, column, chunk, "the response")
        except FormulaRegError:
            return np.full(chunk.length, np.inf)
        values = values if column.invalid is None else np.where(column.invalid, np.inf, values)
        return values if column.missing is None else np.where(column.missing, np.nan, values)

    def _solve(self, names: Sequence[str], sample: Sample) -> None:
        recipe, x = self.plan.spec.recipe, self.plan.matrix(sample).dense("outcomes=")
        weights = sample.weights_or_ones
        counts = weights if recipe.roles.has_counts else np.ones(len(x))
        shift, roots = np.zeros(x.shape[1] + 1), np.sqrt(weights)
        shift[1:-1] = x[:, 1:].mean(axis=0) * recipe.intercept
        x = (x - shift[:-1]) * roots[:, None]
        step = max(_BLOCK_VALUES // max(len(x), x.shape[1] ** 2), _FEWEST)
        for start in range(0, len(names), step):
            y = np.array([*map(self._values, names[start : start + step])])
            y = y if sample.offset is None else y - sample.offset
            y = sample.used(y.T).T
            is_seen, shifts = ~np.isnan(y), np.tile(shift, (len(y), 1))
            y[~is_seen] = 0.0
            if recipe.intercept:
                shifts[:, -1] = y.sum(axis=1) / is_seen.sum(axis=1)
            y -= shifts[:, -1:]
            y *= is_seen * roots
            # Outcomes with the same missing rows share their XᵀX and its inverse.
            patterns = np.packbits(is_seen, axis=1)
            which = pd.factorize(np.array([*map(bytes, patterns)], object))[0]
            firsts = is_seen[np.unique(which, return_index=True)[1]]
            grams = np.array([own.T @ own for own in (x.compress(rows, 0) for rows in firsts)])
            last = np.column_stack([y @ x, np.einsum("gi,gi->g", y, y)])
            nobs = (firsts @ counts)[which]
            numbers, is_sound = solve(grams, which, last, shifts, nobs, self.plan.noise)
            record(self.fits, np.arange(start, start + len(y)), numbers, nobs, is_sound)


def _matching(given: Sequence[str], columns: Collection[str], used: Collection[str]) -> list[str]:
    """A name with a * is a pattern, which passes over the columns that the model uses."""
    found = []
    for name in given:
        if name in columns or "*" not in name:
            found.append(name)
        elif matches := [c for c in columns if fnmatch.fnmatchcase(c, name) and c not in used]:
            found += matches
        else:
            raise FormulaRegError(
                f"outcomes={name!r} matches no column. The data has {listing(columns, 8)}.",
                options=["outcomes"],
            )
    return list(dict.fromkeys(found))


def _template(
    left: str, columns: Collection[str], outcomes: Collection[str], scope: Mapping[str, Any]
) -> str:
    """The formula's left side, with `_OUTCOME` in the place of what stands for each outcome."""
    masked = Masked(left.strip() or ".", {})
    if DOT not in masked.text:
        free = [
            name
            for name in mentioned(left)
            if (name in outcomes or name not in columns)
            and name.partition(".")[0] not in ("np", "pd", "None", "True", "False")
        ]
        free = free if len(free) == 1 else [n for n in free if n == "y" or n not in scope]
        if len(free) != 1:
            raise FormulaRegError(
                f"it is not clear what in {left.strip()!r} stands for each of outcomes=. Write a "
                'dot for it, as in ". ~ x" or "log(.) ~ x".',
                options=["outcomes"],
            )
        masked = Masked(left, {free[0]: DOT})
    return masked.code(masked.text).replace(DOT, _OUTCOME)
