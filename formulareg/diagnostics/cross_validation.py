"""Prediction error from folds, each predicted by a fit that has learnt nothing from it."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from formulareg.arrays import Floats, Ints
from formulareg.design.held_out import hold_out, reads_own_outcome
from formulareg.design.sample import Sample
from formulareg.diagnostics.folds import assign_folds
from formulareg.diagnostics.new_levels import with_known_levels
from formulareg.errors import (
    FormulaRegError,
    NotAvailableError,
    counted,
    listing,
    warn,
    without_warnings,
)
from formulareg.estimate import Estimate
from formulareg.formula.recipe import columns_of
from formulareg.inference.outcome import Outcome, outcome_of
from formulareg.inference.prediction import Predictor
from formulareg.inference.retransformation import outcome_means
from formulareg.progress import progress

_PURPOSE = "cross_validate()"
_LAG = re.compile(r"\b(shift|lag)\(")


@dataclass(frozen=True)
class OutOfFold:
    """Each row's prediction by a fit to the other folds, and the errors of those predictions."""

    predictions: pd.Series  # on the outcome's own scale; NaN where there is none
    folds: pd.Series  # each row's, counted from 1
    errors: pd.Series  # by measure, over the rows that have a prediction
    by_fold: pd.DataFrame  # the `rows` that were scored, and the same measures
    notes: tuple[str, ...]  # how the folds were made, and what needed special handling


def cross_validate(fit: Estimate, count: int, groups: Any, seed: int) -> OutOfFold:
    refits, dataset = fit.require_refits(_PURPOSE), fit.data.dataset
    sample = dataset.whole(_PURPOSE)
    folds, notes = assign_folds(fit, count, groups, seed)
    notes += _check_terms(fit, sample)
    found, lacked = np.full((2, sample.count), np.nan), Counter[str]()
    failures: dict[int, FormulaRegError] = {}
    for fold in progress(range(1, folds.max() + 1), "Cross-validating", unit="fold"):
        is_held = folds == fold
        try:
            with without_warnings():  # they would speak of fits that the user never made
                training, held = hold_out(dataset, is_held)
                trained, rows = refits.retrain(training), np.flatnonzero(is_held)
                held, lacking = with_known_levels(trained, held, sample.take(rows))
                found[:, rows] = _predict(trained, held, outcome_of(fit), notes)
        except FormulaRegError as error:
            failures[fold] = error
        else:
            lacked.update(lacking)
    notes += [
        f"{counted(total, 'row')} had a level of {name} that the other folds lack, and got the "
        "average of the levels that they have."
        for name, total in lacked.items()
    ]
    is_scored = ~np.isnan(found[0])
    if not is_scored.all():
        notes += _unscored(is_scored, folds, failures)
    losses, index = _losses(fit, sample, *found), sample.index()

    scored = folds * is_scored  # the rest fall in a fold 0
    add_up = partial(np.bincount, scored, minlength=folds.max() + 1)
    sums = pd.DataFrame({name: add_up(own * w)[1:] for name, (own, w) in losses.items()})
    weights = pd.DataFrame({name: add_up(w)[1:] for name, (_, w) in losses.items()})
    by_fold, errors = sums / weights, sums.sum(skipna=False) / weights.sum()
    if "rmse" in losses:
        by_fold["rmse"], errors["rmse"] = by_fold["mse"] ** 0.5, errors["mse"] ** 0.5
    by_fold.insert(0, "rows", add_up()[1:])
    return OutOfFold(
        pd.Series(found[0], index.view()),
        pd.Series(folds, index.view()),
        errors,
        by_fold.set_axis(pd.RangeIndex(1, len(by_fold) + 1, name="fold")),
        tuple(dict.fromkeys(notes)),
    )


def _check_terms(fit: Estimate, sample: Sample) -> list[str]:
    """Refuse what the folds cannot learn afresh without a leak, and note what they do not."""
    recipe, outcome, notes = fit.spec.recipe, outcome_of(fit), []
    if fit.data.dataset.untaught is None:
        raise NotAvailableError(
            f"{_PURPOSE} needs the values that the formula took from your code, and a pickled fit "
            "does not keep them all. Fit it again."
        )
    outcomes = set(map(recipe.origin, columns_of(recipe.responses)))
    for term in (e for own in (recipe, *recipe.parts.values()) for e in own.readers):
        term.evaluate(sample.chunk)  # a function of the user's may have changed since the fit
        if term.rowwise:
            continue
        uses_outcome = outcomes.intersection(map(recipe.origin, term.program.columns))
        if uses_outcome and (
            not _LAG.search(term.program.code) or reads_own_outcome(recipe, term, sample)
        ):
            raise NotAvailableError(
                f"{term.name} is worked out from other rows' outcomes, so held-out outcomes would "
                "leak into their own predictions. For a group's mean, use (1 | group) or C(group)."
            )
        notes.append(f"{term.name} depends on other rows, so it was computed once, on all of them.")
    if not (recipe.form or outcome.name in fit.data.variables):
        notes.append(f"Predictions and errors are on the scale of {outcome.name}.")
    return notes


def _predict(fit: Estimate, held: Sample, outcome: Outcome, notes: list[str]) -> tuple[Floats, Any]:
    """The predictions, and under a family each row's log-likelihood."""
    asked, own = Predictor(fit), fit.distribution
    if fit.coefficients.unbounded.size:
        notes.append(
            "In some folds a coefficient has no finite estimate, so some predictions are all but "
            "certain, and a miss there costs an arbitrary amount of log-likelihood."
        )
    eta = asked.linear(held)
    values = eta if own is None else held.used(asked.all(held).to_numpy())
    if outcome.scale == "log":
        try:
            values = held.used(outcome_means(asked, held).to_numpy())
        except NotAvailableError:
            values = outcome.level(values)
            notes.append(f"This fit gives no mean of {outcome.name}, so its log was simply undone.")
    if own is None:
        return values, np.full(held.count, np.nan)
    y = held.used(held.outcome)
    logs = own.family.logpdf(y, eta, **own.named(own.linked(held)))
    if outcome.scale == "log":  # a density changes with the scale, and a range's chance does not
        factor = np.log(outcome.base)
        slopes = factor * own.family.observed(y) + np.log(factor)
        logs = logs - np.where(own.family.is_lumped(y), 0.0, slopes)
    return values, logs


def _unscored(is_scored: Any, folds: Ints, failures: dict[int, FormulaRegError]) -> list[str]:
    """These are warnings too, since errors over fewer rows flatter a model."""
    notes = []
    if failures:
        notes.append(
            f"{counted(len(failures), 'fold')} failed ({listing(failures)}), and the errors leave "
            f"out those rows. The first cause: {next(iter(failures.values()))}"
        )
    if rows := int(np.sum(~is_scored & ~np.isin(folds, list(failures)))):
        notes.append(
            f"The errors leave out {counted(rows, 'row')} that the other folds cannot predict: "
            "they lack that combination of values, or give it no finite estimate."
        )
    if not is_scored.any():
        raise FormulaRegError(f"{_PURPOSE} could predict no row. {' '.join(notes)}")
    warn(" ".join(notes))
    return notes


def _losses(
    fit: Estimate, sample: Sample, predictions: Floats, logs: Floats
) -> dict[str, tuple[Floats, Floats]]:
    """By measure: each row's value, and its weight. That of `rmse` is still a square."""
    outcome, own, y = outcome_of(fit), fit.distribution, sample.used(sample.outcome)
    weights = np.ones(sample.count) if sample.weights is None else sample.weights
    found = {}
    if own is not None:
        found["log_likelihood"] = logs, np.ones(sample.count) if own.has_precisions else weights
        if outcome.kind in ("time", "bounded"):  # a censored row's error is not known
            return found
        weights = weights * y.sum(axis=1) if y.ndim > 1 else weights  # by the trial
        y = own.family.observed(y)
    misses = (outcome.level(y) if outcome.scale == "log" else y) - predictions
    losses = {"mse": misses**2, "rmse": misses**2, "mae": np.abs(misses)}
    if fit.quantile is not None:
        losses["pinball"] = misses * (fit.quantile - (misses < 0))
    if outcome.kind == "risk":
        losses["brier"] = misses**2 + y * (1 - y)
        losses["log_loss"] = -special.xlogy(y, predictions) - special.xlog1py(1 - y, -predictions)
    return {name: (values, weights) for name, values in losses.items()} | found
