"""The same rows fitted another way, for a diagnostic. Absorbed effects are not recovered."""

from dataclasses import replace

import numpy as np

from formulareg.data.sources import Chunks
from formulareg.design.dataset import Dataset
from formulareg.design.frequencies import repeated
from formulareg.design.model_data import Problem
from formulareg.design.preparing import prepare
from formulareg.design.sample import draw
from formulareg.errors import without_warnings
from formulareg.estimate import Fit, make_estimate
from formulareg.estimators.least_squares.solution import Solution, closed_form
from formulareg.estimators.model import solve
from formulareg.estimators.options import NeweyWest
from formulareg.inference.covariance.sandwich import covariance

_MOST_REPEATED_VALUES = 50_000_000


def _finish(problem: Problem, solution: Solution, se: str | NeweyWest) -> Fit:
    estimate = make_estimate(problem, solution)
    return Fit(problem, solution, estimate, covariance(problem, solution, estimate, se))


def refit(problem: Problem) -> Fit:
    """By the problem's own options, which must have no penalty."""
    return _finish(problem, solve(problem, 0.0), problem.options.se)


def by_observation(fit: Fit, purpose: str) -> Fit:
    """The same fit with a row for each observation, if its rows have Frequency weights."""
    return unweighted(fit, purpose) if fit.options.weighting == "frequency" else fit


def unweighted(fit: Fit, purpose: str) -> Fit:
    """The model of the observations themselves, unless its weights are precisions.

    Counts and sampling weights say nothing of a row's variance, so the checks go without them.
    """
    dataset, options = fit.problem.dataset, fit.options
    if options.weighting == "precision":
        return fit
    sample = dataset.whole(f"{purpose} with {options.weighting} weights")
    counts, roles = np.zeros(sample.chunk.length), replace(options.roles, weights=None)
    counts[sample.used(np.arange(len(counts)))] = sample.weights if dataset.counted else 1.0
    chunk, exclude = sample.chunk, counts == 0
    if dataset.counted:
        chunk = repeated(chunk, counts, purpose, _MOST_REPEATED_VALUES // len(fit.spec.names))
        exclude = np.zeros(chunk.length, dtype=bool)
    recipe, chunks = (
        replace(dataset.recipe, roles=roles),
        Chunks(chunk, None, dataset.chunks.columns),
    )
    dataset = Dataset(recipe, chunks, False, draw(recipe, chunk, exclude=exclude))
    problem = prepare(dataset, replace(options, roles=roles, weighting="precision"))
    with without_warnings():
        found = _finish(problem, solve(problem, fit.solution.strength), options.se)
    return replace(found, effects=fit.effects)


def least_squares(fit: Fit, within: bool = False) -> Fit:
    """Plain least squares with classical errors. `within` keeps the effects out of leverages."""
    roles = replace(fit.options.roles, absorb=()) if within else fit.options.roles
    options = replace(fit.options, roles=roles, loss="squared", ridge=None, penalty=None)
    problem = replace(fit.problem, options=options)
    plain = _finish(problem, closed_form(problem, 0.0), "classical")
    return plain if within else replace(plain, effects=fit.effects)
