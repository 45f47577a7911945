"""Predictions for new rows: one output for each row, in its place."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from formulareg.arrays import Floats, Ints, Mask
from formulareg.data.columns import either
from formulareg.data.frames import Chunk
from formulareg.design.absorbed import AbsorbedEffect
from formulareg.design.model_data import ModelData, design_matrix
from formulareg.design.newdata import as_in_fit, evaluate_new, needed_columns, open_new, place_rows
from formulareg.design.sample import Sample, read_weights
from formulareg.design.spec import Spec
from formulareg.design.variables import Variable
from formulareg.errors import (
    FormulaRegError,
    NotAvailableError,
    check_choice,
    check_flag,
    counted,
    warn,
)
from formulareg.estimate import Estimate
from formulareg.estimate.distribution import linear_predictor
from formulareg.estimate.scores import SPARSE_AMPLIFICATION
from formulareg.formula.recipe import columns_of
from formulareg.formula.transforms import CURVES
from formulareg.inference import aliasing, linear, statistics
from formulareg.inference.group_prediction import GroupPrediction
from formulareg.inference.quantities import Quantity, quantity_of
from formulareg.numerics.blocks import Whitener
from formulareg.numerics.matrix import Matrix
from formulareg.numerics.residuals import Line

# How far past the fitted range, as a share of its width, draws a warning. Curves fail sooner.
_FAR, _FAR_FOR_CURVES = 0.5, 0.05
_COLUMNS = ["estimate", "se", "lower", "upper"]
_SINGLETONS = " Levels with only one row were left out of the fit."


@dataclass
class Predictor:
    """Predicts chunk by chunk. With `kind`, it also gives intervals."""

    fit: Estimate
    kind: str | None = None
    alpha: float = 0.05
    quantile: float | None = None  # this or `time` asks for something other than the mean
    time: float | None = None
    population: bool = False  # whether every row is of the average group
    _warned: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        check_flag("population", self.population)
        if self.population and self.fit.effects:
            raise NotAvailableError(
                "population=True is for random effects, and absorbed effects have no average "
                "group. Leave it out.",
                options=["population"],
            )
        # None if a prediction is the linear predictor, and its spread is σ.
        self.quantity = quantity_of(self.fit, self.quantile, self.time)
        if self.quantile is not None or self.time is not None:
            self.kind = self.kind and "confidence"
        if self.kind is None:
            return
        fit = self.fit
        check_choice("kind", self.kind, ("prediction", "confidence"))
        linear.check_alpha(self.alpha)
        fit.require_no_penalty("an interval for a prediction")
        if fit.effects:
            raise NotAvailableError(
                "an interval for a prediction needs the uncertainty of the effects, which absorb= "
                "does not estimate. Put them in the formula as C(...) terms.",
                options=["absorb"],
            )
        if fit.each[0].mixed and not (fit.mixed or (self.population and self.kind == "confidence")):
            raise NotAvailableError(
                'a pooled mixed fit has intervals for the average group: use kind="confidence" '
                "with population=True.",
                options=["kind", "population"],
            )
        if self.kind == "prediction" and not fit.describes_mean:
            fit.require_squares("a prediction interval", 'Use kind="confidence".')
        elif self.kind == "prediction" and fit.distribution is not None:
            fit.distribution.family.require_quantiles()

    @property
    def needs_spread(self) -> bool:
        return self.kind == "prediction" or bool(self.quantity and self.quantity.function)

    @property
    def parts(self) -> Mapping[str, ModelData]:
        """The further formulas that these predictions depend on."""
        if self.groups is not None:
            return {name: self.fit.data.parts[name] for name in self.groups.parts}
        return self.fit.data.parts if self.needs_spread else {}

    @cached_property
    def groups(self) -> GroupPrediction | None:
        if (mixed := self.fit.mixed) is None:
            return None
        return GroupPrediction(self.fit, mixed, self.population, self.needs_spread)

    @property
    def levels(self) -> Mapping[str, np.ndarray]:
        """Those of the columns that the predictions depend on, and that have no coefficients."""
        return self.groups.levels if self.groups else self.fit.absorbed_levels

    @property
    def weights(self) -> str | None:
        """The column of weights, if the predictions depend on it."""
        fit = self.fit
        has_precisions = (fit.distribution or fit.data).has_precisions
        return fit.data.roles.weights if has_precisions and self.needs_spread else None

    @property
    def specs(self) -> list[Spec]:
        return [self.fit.spec, *(part.spec for part in self.parts.values())]

    @property
    def columns(self) -> list[str]:
        """All that new rows must have."""
        return needed_columns(self.specs, [*self.levels, *filter(None, [self.weights])])

    def all(self, data: Any) -> Any:
        """`data` is a user's, or rows that are already in the fit's codes."""
        if isinstance(data, Sample):
            return self._predict(data)
        if self.fit.each[0].mixed and not (self.fit.mixed or self.population):
            each = [replace(self, fit=own).all(data) for own in self.fit.imputations]
            return sum(each) / len(each)  # each has its own groups' effects
        chunks = open_new(self.specs, data, self.levels, self.weights)
        parts: list[Any] = []
        chunks.each(lambda chunk: parts.append(self._predict(self._sample(chunk))))
        if not parts:
            raise FormulaRegError("the new data has no rows.")
        return parts[0] if len(parts) == 1 else pd.concat(parts)

    def _sample(self, chunk: Chunk) -> Sample:
        """The rows that have every input."""
        fit, gone = self.fit, None
        chunks = {n: as_in_fit(p.spec.recipe, p.glimpse, {}, chunk) for n, p in self.parts.items()}
        for name, own in chunks.items():
            gone = evaluate_new(self.parts[name].spec, own, gone=gone).gone
        chunk = as_in_fit(fit.spec.recipe, fit.data.glimpse, self.levels, chunk)
        for name in self.levels:
            gone = either(gone, chunk.columns[name].missing)
        sample = evaluate_new(fit.spec, chunk, gone=gone)
        for name, own in chunks.items():
            sample.parts[name] = evaluate_new(self.parts[name].spec, own, gone=sample.gone)
        if self.weights and sample.count:
            sample.weights = sample.used(read_weights(self.weights, chunk, None))
        return sample

    def linear(self, sample: Sample, matrix: Matrix | None = None) -> Floats:
        """The linear predictor, with the groups' effects."""
        matrix = matrix or design_matrix(self.fit.spec, sample, self.fit.data.raw_shift)
        found = self._estimates(matrix, sample)
        if self.fit.mixed is not None and not self.population:
            found += self.fit.mixed.group_effects(self.parts, sample)
        return found

    def _predict(self, sample: Sample) -> Any:
        found = np.empty((4, 0) if self.kind else 0)
        if sample.count:
            self._check_range(sample)
            matrix = design_matrix(self.fit.spec, sample, self.fit.data.raw_shift)
            found, quantity = self.linear(sample, matrix), self.quantity
            if self.kind is not None:
                found = self._intervals(found, matrix, sample)
            elif quantity is not None:
                others = quantity.distribution.linked(sample) if quantity.function else []
                found = quantity.link.inverse(quantity.linked(found, others))
        if sample.positions is not None:
            some, found = found, np.full((*found.shape[:-1], sample.chunk.length), np.nan)
            found[..., sample.positions] = some
        if self.kind is None:
            return pd.Series(found, sample.chunk.labels(), copy=False)
        return pd.DataFrame(found.T, sample.chunk.labels(), _COLUMNS, copy=False)

    def _intervals(self, eta: Floats, matrix: Matrix, sample: Sample) -> Floats:
        """Estimates, errors and limits."""
        found = np.empty((4, sample.count))
        measure = self.groups.errors(sample) if self.groups else partial(self._errors, sample)

        def store(span: slice, block: Any) -> None:
            if self.quantity is not None:
                rows = sample.take(np.arange(span.start, span.stop))
                found[:, span] = self._through_family(self.quantity, eta[span], block, rows)
            else:
                errors, df = measure(span, block)
                errors[np.isnan(eta[span])] = np.nan
                margins = linear.critical_t(df, self.alpha) * errors
                found[:, span] = eta[span], errors, eta[span] - margins, eta[span] + margins

        matrix.sum_blocks(store, sparse=True)
        return found

    def _through_family(self, quantity: Quantity, eta: Floats, block: Any, rows: Sample) -> Floats:
        fit, distribution, link = self.fit, quantity.distribution, quantity.link
        others = distribution.linked(rows) if self.needs_spread else []
        formulas = (own.matrix(rows) for own in distribution.parameters if own.spec and others)
        of_sigma = next((own.dense("variance=") for own in formulas), None)
        # An outcome's interval is made about the median, as a mean may be infinite.
        median = quantity_of(fit, 0.5) if self.kind == "prediction" else None
        whitened = (median or quantity).whitened(eta, others, block, of_sigma)
        errors, df = (own(fit.covariance, whitened) for own in (linear.errors_of, linear.df_of))
        middle = linked = quantity.linked(eta, others)
        errors[np.isnan(linked) | ~aliasing.is_determined(fit, block)] = np.nan
        spreads = np.array([errors])
        if median:  # its own quantiles, widened: for a bell curve, the usual t·√(σ² + se²)
            quantile, named = distribution.family.quantile, distribution.named(others)
            shares = self.alpha / 2, 0.5, 1 - self.alpha / 2
            low, middle, high = (link.forward(quantile(share, eta, **named)) for share in shares)
            spreads = np.array([middle - low, high - middle]) / special.ndtri(self.alpha / 2)
            spreads, df = np.hypot(spreads, errors), np.minimum(df, fit.df_resid)
        ends = link.inverse(middle + spreads * linear.critical_t(df, self.alpha) * [[-1], [1]])
        errors = spreads.mean(axis=0) * np.abs(link.slope(middle))
        return np.vstack([link.inverse(linked), errors, ends.min(axis=0), ends.max(axis=0)])

    def _estimates(self, matrix: Matrix, sample: Sample) -> Floats:
        fit, null = self.fit, self.fit.coefficients.null
        estimates = linear_predictor(Line(fit.coefficients.shifted), matrix, sample)
        estimates += fit.coefficients.constant
        if self.time is None and (is_endless := aliasing.is_endless(fit, matrix)).any():
            estimates[is_endless] = np.nan
            self._warn_once(
                "endless",
                f"the prediction is NaN for {counted(int(is_endless.sum()), 'row')}, where it "
                "rests on a coefficient with no finite estimate (see the summary).",
            )
        if not (fit.effects or null.shape[1]):
            return estimates
        note = _SINGLETONS if fit.data.dropped.singletons else ""
        codes = [place_rows(effect.name, sample, effect.levels, note) for effect in fit.effects]
        known = np.ones(sample.count, dtype=bool)
        if fit.effects:
            estimates += sum(effect.values[code] for effect, code in zip(fit.effects, codes))
            estimates -= fit.coefficients.values[0]  # the effects hold their own average
            known = _is_determined(fit.effects, codes)
        for span, block in matrix.blocks(sparse=True) if null.shape[1] else ():
            absorbed = sum(e.aliases[:, code[span]].T for e, code in zip(fit.effects, codes))
            known[span] &= aliasing.is_estimable(fit, block @ null - absorbed, null)
        if not known.all():
            estimates[~known] = np.nan
            rows = counted(int((~known).sum()), "row")
            self._warn_once(
                "",
                f"the data cannot determine the prediction for {rows}, so it is NaN there: the fit "
                "saw no such combination of values (see `aliased`).",
            )
        return estimates

    @cached_property
    def _whitener(self) -> Whitener:
        return Whitener(self.fit.coefficients.shifted_root)

    def _errors(self, sample: Sample, span: slice, block: Any) -> tuple[Floats, Floats]:
        """For a block of the sample: standard errors, and their degrees of freedom."""
        fit, covariance, whitener = self.fit, self.fit.covariance, self._whitener
        is_plain = covariance.meat is None and fit.data.qr.amplification < SPARSE_AMPLIFICATION
        if is_plain and not isinstance(block, np.ndarray) and sample.count > len(whitener.root):
            errors = np.sqrt(covariance.scale * whitener.square_norms(block))
            df = np.full(len(errors), float(covariance.df))
        else:
            whitened = block @ whitener.root
            errors, df = linear.errors_of(covariance, whitened), linear.df_of(covariance, whitened)
        if self.kind == "confidence":
            return errors, df
        weights = 1.0 if sample.weights is None else sample.weights[span]
        variances = errors**2 + statistics.sigma2(fit) / weights
        if covariance.satterthwaite:  # only the mean's part has so few
            df = np.minimum(df * (variances / errors**2) ** 2, covariance.df)
        return np.sqrt(variances), df

    def _check_range(self, sample: Sample) -> None:
        predictors = self.fit.spec.recipe.predictors
        curves = [e for e in predictors if any(step.function in CURVES for step in e.program.steps)]
        curved = set(columns_of(curves))
        for name in columns_of(self.fit.spec.recipe.factors.values()):
            data, share = self.fit.data, _FAR_FOR_CURVES if name in curved else _FAR
            values = sample.used(sample.chunk.columns[name].values)
            # The true range takes a pass over the fit's rows, and a glimpse usually settles it.
            if _count_far(values, data.glimpse[name], share) and (
                count := _count_far(values, variable := data.variables[name], share)
            ):
                low, high = map(variable.spell, (variable.moments[0].low, variable.moments[0].high))
                self._warn_once(
                    name,
                    f"{name} is far outside its range in the fit, {low} to {high}, in "
                    f"{counted(count, 'row')}. Those predictions are extrapolations, and the "
                    "model may not hold there.",
                )

    def _warn_once(self, key: str, message: str) -> None:
        if key not in self._warned:
            self._warned.add(key)
            warn(message)


def _count_far(values: Floats, variable: Variable, share: float) -> int:
    if not variable.moments:
        return 0
    low, high = variable.moments[0].low, variable.moments[0].high
    margin = share * (high - low)
    return int(np.count_nonzero((values < low - margin) | (values > high + margin)))


def _is_determined(effects: Sequence[AbsorbedEffect], codes: list[Ints]) -> Mask:
    pairs = list(zip(effects, codes))
    first, *others = (effect.components[code] for effect, code in pairs)
    slack = sum(effect.redundancy[code] for effect, code in pairs if effect.redundancy is not None)
    return np.all([first == other for other in (first, *others)], axis=0) & (np.abs(slack) <= 1)
