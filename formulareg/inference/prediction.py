"""Predictions for new rows: one output for each row, in its place."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from formulareg.arrays import Floats, Ints, Mask
from formulareg.data.frames import Chunk
from formulareg.design.absorbed import Effect
from formulareg.design.model_data import design_matrix
from formulareg.design.newdata import as_in_fit, evaluate_new, open_new, place_levels
from formulareg.design.sample import Sample, read_weights
from formulareg.design.variables import Variable
from formulareg.errors import FormulaRegError, NotAvailableError, check_choice, counted, warn
from formulareg.estimate import Fit
from formulareg.formula.recipe import columns_of
from formulareg.formula.transforms import CURVES
from formulareg.inference import aliasing, linear, statistics
from formulareg.inference.covariance.scores import SPARSE_AMPLIFICATION
from formulareg.numerics.blocks import Whitener
from formulareg.numerics.matrix import Matrix

# How far past the fitted range, as a share of its width, draws a warning. Curves fail sooner.
_FAR, _FAR_FOR_CURVES = 0.5, 0.05


@dataclass
class Predictor:
    """Predicts chunk by chunk. With `kind`, it also gives intervals."""

    fit: Fit
    kind: str | None = None
    alpha: float = 0.05
    _warned: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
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
        if self.kind == "prediction":
            fit.require_squared_loss("a prediction interval", 'Use kind="confidence".')

    def all(self, data: Any) -> Any:
        with_weights = self.kind == "prediction" and self.fit.options.has_precisions
        chunks = open_new(self.fit.spec, data, self.fit.absorbed_levels, with_weights)
        parts: list[Any] = []
        chunks.each(lambda chunk: parts.append(self._predict(chunk)))
        if not parts:
            raise FormulaRegError("the new data has no rows.")
        return parts[0] if len(parts) == 1 else pd.concat(parts)

    def _predict(self, chunk: Chunk) -> Any:
        fit = self.fit
        chunk = as_in_fit(fit.spec.recipe, fit.problem.glimpse, fit.absorbed_levels, chunk)
        sample = evaluate_new(fit.spec, chunk)
        estimates = errors = critical = np.empty(0)
        if sample.count:
            self._check_range(sample)
            matrix = design_matrix(fit.spec, sample, fit.problem.raw_shift)
            estimates = self._estimates(matrix, sample)
            if self.kind is not None:
                errors, df = self._errors(matrix, sample)
                errors[np.isnan(estimates)] = np.nan
                critical = linear.critical_t(df, self.alpha)
        spread = partial(_spread, sample)
        if self.kind is None:
            return pd.Series(spread(estimates), chunk.labels(), copy=False)
        estimates, errors, critical = map(spread, (estimates, errors, critical))
        return linear.interval_table(estimates, errors, critical, chunk.labels())

    def _estimates(self, matrix: Matrix, sample: Sample) -> Floats:
        fit, null = self.fit, self.fit.estimate.null
        estimates = matrix.times(fit.estimate.centred)
        estimates += fit.problem.y_shift
        if sample.offset is not None:
            estimates += sample.used(sample.offset)
        if not (fit.effects or null.shape[1]):
            return estimates
        codes = [
            _effect_codes(effect, sample, fit.problem.dropped.singletons) for effect in fit.effects
        ]
        known = np.ones(sample.count, dtype=bool)
        if fit.effects:
            estimates += sum(effect.values[code] for effect, code in zip(fit.effects, codes))
            estimates -= fit.estimate.coefficients[0]  # the effects hold their own average
            known = _is_determined(fit.effects, codes)
        for span, block in matrix.blocks(sparse=True) if null.shape[1] else ():
            absorbed = sum(e.aliases[:, code[span]].T for e, code in zip(fit.effects, codes))
            known[span] &= aliasing.is_estimable(fit, block @ null - absorbed)
        if not known.all():
            estimates[~known] = np.nan
            rows = counted(int((~known).sum()), "row")
            self._warn_once(
                "",
                f"the data cannot determine the prediction for {rows}, so it is NaN there: the fit "
                "saw no such combination of values (see `aliased`).",
            )
        return estimates

    def _errors(self, matrix: Matrix, sample: Sample) -> tuple[Floats, Floats]:
        """Standard errors, and their degrees of freedom."""
        fit, errors = self.fit, np.empty(sample.count)
        df = np.full(sample.count, float(fit.covariance.df))
        whitener = Whitener(fit.estimate.root)
        is_tame = fit.problem.summary.fit.amplification < SPARSE_AMPLIFICATION
        is_plain = is_tame and fit.covariance.meat is None
        for span, block in matrix.blocks(sparse=True):
            if is_plain and not isinstance(block, np.ndarray) and sample.count > len(whitener.root):
                errors[span] = np.sqrt(fit.covariance.scale * whitener.square_norms(block))
            else:
                whitened = block @ whitener.root
                errors[span] = linear.errors_of(fit.covariance, whitened)
                df[span] = linear.df_of(fit.covariance, whitened)
        if self.kind == "confidence":
            return errors, df
        noise = statistics.sigma2(fit)
        if fit.options.has_precisions:
            noise /= sample.used(read_weights(str(fit.options.roles.weights), sample.chunk, None))
        variances = errors**2 + noise
        if fit.covariance.satterthwaite:  # only the mean's part has so few
            df = np.minimum(df * (variances / errors**2) ** 2, fit.covariance.df)
        return np.sqrt(variances), df

    def _check_range(self, sample: Sample) -> None:
        predictors = self.fit.spec.recipe.predictors
        curves = [e for e in predictors if any(step.function in CURVES for step in e.program.steps)]
        curved = set(columns_of(curves))
        for name in columns_of(self.fit.spec.recipe.factors.values()):
            problem, share = self.fit.problem, _FAR_FOR_CURVES if name in curved else _FAR
            values = sample.used(sample.chunk.columns[name].values)
            # The true range takes a pass over the fit's rows, and a glimpse usually settles it.
            if _count_far(values, problem.glimpse[name], share) and (
                count := _count_far(values, variable := problem.variables[name], share)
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


def _effect_codes(effect: Effect, sample: Sample, singletons: int) -> Ints:
    chunk, gone = sample.chunk, None
    if sample.positions is not None:
        gone = np.ones(chunk.length, dtype=bool)
        gone[sample.positions] = False
    note = " Levels with only one row were left out of the fit." if singletons else ""
    return sample.used(
        place_levels(effect.name, chunk.columns[effect.name], effect.levels, chunk, gone, note)
    )


def _is_determined(effects: Sequence[Effect], codes: list[Ints]) -> Mask:
    pairs = list(zip(effects, codes))
    first, *others = (effect.components[code] for effect, code in pairs)
    slack = sum(effect.redundancy[code] for effect, code in pairs if effect.redundancy is not None)
    return np.all([first == other for other in (first, *others)], axis=0) & (np.abs(slack) <= 1)


def _spread(sample: Sample, values: Floats) -> Floats:
    if sample.positions is None:
        return values
    full = np.full(sample.chunk.length, np.nan)
    full[sample.positions] = values
    return full
