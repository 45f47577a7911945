"""Other fits of the same rows, which diagnostics need in place of the user's or beside it."""

from dataclasses import replace

import numpy as np

from formulareg.data.sources import Chunks
from formulareg.design.dataset import Dataset
from formulareg.design.frequencies import repeated
from formulareg.design.sample import draw
from formulareg.errors import ConvergenceError, NotAvailableError
from formulareg.estimate import Estimate

_MOST_REPEATED_VALUES = 50_000_000


def by_observation(fit: Estimate, purpose: str) -> Estimate:
    """The same fit with a row for each observation, if its rows have Frequency weights."""
    return unweighted(fit, purpose) if fit.data.weighting == "frequency" else fit


def by_rows(fit: Estimate, purpose: str) -> Estimate:
    """REML with variance= alone gives no row a likelihood, so maximum likelihood stands in."""
    if fit.mixed is None or fit.data.roles.groups:
        return fit
    if by_rows not in fit.kept:
        try:
            found = fit.require_refits(purpose).by_maximum_likelihood()
        except ConvergenceError:
            raise NotAvailableError(
                f"{purpose} needs this model's fit by maximum likelihood, which has no finite "
                "maximum. Use fewer terms in variance=.",
                options=["variance"],
            ) from None
        fit.kept[by_rows] = replace(found, data=fit.data)
    kept: Estimate = fit.kept[by_rows]
    return kept


def clustered(fit: Estimate, columns: tuple[str, ...], purpose: str) -> Estimate:
    """Least squares on a mixed fit's rows, with errors clustered by these columns."""
    dataset = fit.data.dataset
    sample = dataset.whole(purpose)
    roles = replace(fit.data.roles, random=(), repeated=None, cluster=columns)
    recipe = replace(dataset.recipe, parts={}).with_roles(roles)
    plain = replace(dataset, recipe=recipe, sample=replace(sample, parts={}))
    return fit.require_refits(purpose).least_squares(plain)


def unweighted(fit: Estimate, purpose: str) -> Estimate:
    """The model of the observations themselves, unless its weights are precisions.

    Counts and sampling weights say nothing of a row's variance, so the checks go without them.
    """
    dataset, weighting = fit.data.dataset, fit.data.weighting
    if weighting == "precision":
        return fit
    sample = dataset.whole(f"{purpose} with {weighting} weights")
    counts = sample.on_chunk(sample.weights if dataset.counted else 1.0)
    chunk, exclude = sample.chunk, counts == 0
    if dataset.counted:
        chunk = repeated(chunk, counts, purpose, _MOST_REPEATED_VALUES // len(fit.spec.names))
        exclude = np.zeros(chunk.length, dtype=bool)
    recipe = dataset.recipe.with_roles(replace(fit.data.roles, weights=None, weighting="precision"))
    chunks = Chunks(chunk, None, dataset.chunks.columns)
    plain = Dataset(recipe, chunks, False, draw(recipe, chunk, exclude=exclude))
    return fit.require_refits(purpose).refit(plain)
