"""One estimate from the fits of multiply imputed data, by Rubin's rules."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd

from formulareg.arrays import Floats, spans_of
from formulareg.data.sources import Chunks
from formulareg.design.dataset import Dataset
from formulareg.design.held_out import with_lags_of
from formulareg.design.model_data import ModelData
from formulareg.design.variables import Variable
from formulareg.errors import FormulaRegError, listing
from formulareg.estimate import Estimate
from formulareg.estimate.distribution import VARIANCE, Distribution
from formulareg.estimate.parameters import Coefficients, Covariance
from formulareg.formula.expression import Expression
from formulareg.formula.recipe import Recipe
from formulareg.inference import linear, wald
from formulareg.inference.rubin import pooled
from formulareg.numerics.solvers.base import Trace

_ABSENCE = "a pooled fit has several sets of them. Ask each of the fits that were pooled."
_FEW, _SAME = 5, 1e-20


def pool(fits: Sequence[Estimate]) -> Estimate:
    """It holds the imputations' fits, and no rows of its own."""
    _check(fits)
    first, *others = fits
    fits = (first, *(_with_transforms(own, first.spec.recipe) for own in others))
    _check_columns(fits)
    coefficients = _coefficients(fits)
    covariance = _covariance(fits)
    cautions = [text for own in fits for text in own.method.cautions]
    between = np.sum(coefficients.root[:, -len(fits) :] ** 2)
    if between <= _SAME * np.sum(coefficients.root**2):
        cautions.append("Every imputation gives the same estimates: check that their data differ.")
    elif len(fits) < _FEW:
        cautions.append(f"With only {len(fits)} imputations the errors are rough. Use 20 or more.")
    shared = [fact for fact in first.method.facts if all(fact in f.method.facts for f in fits)]
    method = replace(
        first.method,
        label="a pooled fit",
        estimation=f"{first.method.estimation} The model was fitted to each of {len(fits)} imputed "
        "data sets, and the results were pooled by Rubin's rules.",
        facts=(*shared, ("Imputations", str(len(fits)))),
        cautions=tuple(dict.fromkeys(cautions)),
    )
    return Estimate(
        _without_rows([own.data for own in fits]),
        method,
        coefficients,
        covariance,
        first.rank,
        None,
        max((own.verification for own in fits), key=lambda check: check.coef_gap),
        Trace(),
        quantile=first.quantile,
        distribution=first.distribution and _distribution(fits),
        effects=tuple(
            replace(same[0], values=np.mean([own.values for own in same], axis=0))
            for same in zip(*(own.effects for own in fits))
        ),
        imputations=tuple(fits),
    )


def missing_shares(fit: Estimate) -> Floats:
    """The share of each coefficient's variance that is between the imputations."""
    (own,) = fit.covariance.satterthwaite
    assert isinstance(own, ImputationDf)
    return own.missing_share(fit.coefficients.root)


def _check(fits: Sequence[Estimate]) -> None:
    if len(fits) < 2:
        raise FormulaRegError("pool() needs two or more fits, one for each imputed data set.")
    first = fits[0]
    for number, own in enumerate(fits, 1):
        own.require_no_penalty("pool()")
        if own.imputations:
            raise FormulaRegError(f"fit {number} is pooled already. Pool all their fits at once.")
        for what, one, other in [
            ("formula", *("".join(each.spec.recipe.formula.split()) for each in (first, own))),
            ("options", dict(first.method.arguments), dict(own.method.arguments)),
            ("number of rows", first.data.rows, own.data.rows),
        ]:
            if one != other:
                raise FormulaRegError(
                    f"fits 1 and {number} differ in their {what}: {one} and {other}. pool() takes "
                    "one model, fitted to the same rows of each imputed data set. Leave out the "
                    "data that was not imputed."
                )
        if not own.covariance.scale > 0:
            raise FormulaRegError(f"fit {number} has no standard errors to pool: see its summary.")


def _with_transforms(fit: Estimate, shared: Recipe) -> Estimate:
    """A spline's knots, or a centre, must be the same in each for the coefficients to be."""
    recipe = _taught_as(fit.spec.recipe, shared)
    if recipe is fit.spec.recipe:
        return fit
    purpose = "pool(), to give center(), scale(), poly() and splines one meaning in every fit,"
    return fit.require_refits(purpose).refit(with_lags_of(fit.data.dataset, recipe))


def _taught_as(recipe: Recipe, shared: Recipe) -> Recipe:
    pairs = zip(*((*own.responses, *own.readers) for own in (recipe, shared)))
    changed = {e.name: same for e, same in pairs if e.rowwise and _settings(e) != _settings(same)}
    parts = {name: _taught_as(own, shared.parts[name]) for name, own in recipe.parts.items()}
    if not changed and all(parts[name] is own for name, own in recipe.parts.items()):
        return recipe
    return replace(recipe.with_expressions(changed), parts=parts)


def _settings(expression: Expression) -> str:
    """What it learnt, and the caller's constants, since knots are often worked out by hand."""
    kinds = Number | str | list | tuple | dict | np.ndarray | pd.Series
    constants = {name: own for name, own in expression.captured.items() if isinstance(own, kinds)}
    return repr((expression.states, sorted(constants.items())))


def _check_columns(fits: Sequence[Estimate]) -> None:
    def levels(fit: Estimate) -> list[str]:
        found = [*fit.spec.levels.items(), *fit.absorbed_levels.items()]
        found += [pair for part in fit.data.parts.values() for pair in part.spec.levels.items()]
        return [f"{name} = {level}" for name, own in found for level in own.tolist()]

    first = levels(fits[0])
    for number, own in enumerate(fits, 1):
        if (found := levels(own)) != first or own.spec.names != fits[0].spec.names:
            odd = sorted({*found} ^ {*first})
            where = f", for {listing(odd, 5, str)}" if odd else ", in their order"
            raise FormulaRegError(
                f"fits 1 and {number} do not have the same levels{where}. Merge rare levels "
                "before imputing, round imputed codes to values that the column has, and give "
                "categories one order."
            )


def _coefficients(fits: Sequence[Estimate]) -> Coefficients:
    """Shifted columns are the first fit's. What any fit cannot estimate, the pooled one cannot."""
    first, every = fits[0].coefficients, [own.coefficients for own in fits]

    def moved(fit: Estimate, shifted: Floats, constant: float = 0.0) -> Floats:
        values = shifted.copy()
        values[:1] += constant + (fits[0].data.shift - fit.data.shift) @ shifted
        return values

    def directions(name: str) -> Floats:
        return np.hstack([moved(fit, getattr(fit.coefficients, name)) for fit in fits])

    if any(not np.array_equal(own.aliased, first.aliased) for own in every):
        raise FormulaRegError(
            "the fits differ in which columns are aliased, so their coefficients do not mean the "
            "same. Merge rare levels, or use fewer terms."
        )
    values, root = pooled(fits, [own.values for own in every], [own.root for own in every])
    shifted, shifted_root = pooled(
        fits,
        [moved(f, own.shifted, own.constant - first.constant) for f, own in zip(fits, every)],
        [moved(f, own.shifted_root) for f, own in zip(fits, every)],
    )
    unbounded = directions("unbounded")
    if unbounded.size:  # the same direction comes from many fits
        sizes = fits[0].data.column_sizes[:, None].clip(1e-300)
        scaled = unbounded * sizes
        left, lengths, _ = np.linalg.svd(scaled / np.linalg.norm(scaled, axis=0), False)
        unbounded = left[:, lengths > 1e-5] / sizes
    return replace(
        first,
        values=values,
        root=root,
        shifted=shifted,
        shifted_root=shifted_root,
        unbounded=unbounded,
    )


def _distribution(fits: Sequence[Estimate]) -> Distribution:
    every = [own.distribution for own in fits if own.distribution]
    parameters = []
    for same in zip(*(own.parameters for own in every)):
        sets: list[Any] = [(own.values, own.root) for own in same]
        if same[0].spec is not None:
            first, *_ = parts = [own.data.parts[VARIANCE] for own in fits]
            sets = [[first.shifted(p.unshifted(a)) for a in own] for p, own in zip(parts, sets)]
        values, root = pooled(fits, *zip(*sets))
        is_lost = np.any([own.is_lost for own in same], axis=0)
        parameters.append(replace(same[0], values=values, root=root, is_lost=is_lost))
    is_shared = all(own.tally == every[0].tally for own in every)
    tally = every[0].tally if is_shared else {}
    return replace(every[0], parameters=tuple(parameters), tally=tally)


def _covariance(fits: Sequence[Estimate]) -> Covariance:
    from scipy import sparse

    every, sizes = [own.covariance for own in fits], [f.coefficients.root.shape[1] for f in fits]

    def joined(name: str, last: int, empty: Any) -> Any:
        blocks = [getattr(own, name) for own in every]
        blocks = [empty(size) if own is None else own for own, size in zip(blocks, sizes)]
        return sparse.csr_array(sparse.block_diag([*blocks, empty(last)]))

    def no_rows(size: int) -> Any:
        return sparse.csr_array((0, size))

    spans = tuple(spans_of(sizes))
    withheld, borrowed = (joined(name, len(fits), no_rows) for name in ("withheld", "borrowed"))
    return Covariance(
        every[0].kind,
        every[0].description,
        1.0,
        joined("meat", len(fits), sparse.identity),
        max(own.df for own in every),
        (ImputationDf(tuple(every), spans),),
        withheld.toarray() if withheld.shape[0] else None,
        borrowed.toarray() if borrowed.shape[0] else None,
        min(own.rounding for own in every) * all(own.meat is not None for own in every),
        tuple(dict.fromkeys(text for own in every for text in own.cautions)),
        every[0].lags,
        may_lack_df=any(own.may_lack_df for own in every),
        df_name="Barnard and Rubin's",
    )


@dataclass(frozen=True)
class ImputationDf:
    """Barnard and Rubin's degrees of freedom, from each imputation's own."""

    covariances: tuple[Covariance, ...]
    spans: tuple[slice, ...]

    def _parts(self, whitened: Floats) -> list[tuple[Covariance, Floats]]:
        return [
            (replace(own, scale=1.0), whitened[:, s])
            for own, s in zip(self.covariances, self.spans)
        ]

    def missing_share(self, whitened: Floats) -> Floats:
        """The share of each combination's variance that is between the imputations."""
        within = sum(linear.errors_of(*part) ** 2 for part in self._parts(whitened))
        between = np.sum(whitened[:, self.spans[-1].stop :] ** 2, axis=1)
        return np.asarray(np.nan_to_num(between / (within + between)))

    def df(self, whitened: Floats) -> Floats:
        complete = np.mean([linear.df_of(*part) for part in self._parts(whitened)], axis=0)
        return self._adjusted(self.missing_share(whitened), complete, len(self.spans) - 1)

    @staticmethod
    def _adjusted(share: Any, complete: Any, between: float) -> Any:
        observed = complete * (1 - 2 / (complete + 3)) * (1 - share)
        return 1 / (np.float64(share) ** 2 / between + 1 / observed)

    def joint(self, axes: Floats, most: float, distances: Floats) -> tuple[float, float]:
        """The test D1 of Li, Raghunathan and Rubin, which needs no inverse of the between part."""
        count, parts = len(axes), self._parts(axes)
        if count == 1:
            return 1.0, float(self.df(axes)[0])
        within = np.sum([linear.covariance_of(*part) for part in parts], axis=0)
        inverse, between = np.linalg.pinv(within), axes[:, self.spans[-1].stop :]
        rise = float(np.vdot(between, inverse @ between)) / count
        each = [wald.joint(own, np.linalg.qr(rows.T)[0].T, distances) for own, rows in parts]
        factor, complete = np.mean(each, axis=0)
        t = count * (len(parts) - 1)
        large = t * (1 + 1 / count) * (1 + 1 / np.float64(rise)) ** 2 / 2
        if t > 4:
            large = 4 + (t - 4) * (1 + (1 - 2 / t) / np.float64(rise)) ** 2
        share = rise / (1 + rise)
        df = self._adjusted(share, complete, large * share**2 if share else math.inf)
        plain = distances @ np.linalg.solve(within + between @ between.T, distances)
        statistic = factor * (distances @ inverse @ distances) / (1 + rise)
        return float(statistic / plain) if plain else 1.0, float(df)


def _without_rows(every: Sequence[ModelData]) -> ModelData:
    """The first's design, with the variables as they are on average."""
    data, found = copy.copy(every[0]), [own.variables for own in every]
    data.dataset = Dataset(data.spec.recipe, Chunks(None), False, None, absence=_ABSENCE)
    data.variables = data.glimpse = {name: _average(found, name) for name in found[0]}
    data.matrix = data.preview = None
    data.has_constant = every[0].has_constant
    data.parts = {name: _without_rows([own.parts[name] for own in every]) for name in data.parts}
    return data


def _average(every: Sequence[Mapping[str, Variable]], name: str) -> Variable:
    whole, count = reduce(Variable.merge, (own[name] for own in every)), len(every)
    moments = tuple(
        replace(own, count=round(own.count / count), spread=own.spread / math.sqrt(count))
        for own in whole.moments
    )
    levels = whole.levels and replace(
        whole.levels, counts=np.rint(whole.levels.counts / count).astype(np.int64)
    )
    return replace(whole, moments=moments, levels=levels, weight=whole.weight / count)
