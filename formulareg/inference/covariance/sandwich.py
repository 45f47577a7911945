"""The coefficients' covariance under each kind of errors, and what it cannot vouch for."""

import math
from dataclasses import replace

import numpy as np

from formulareg.arrays import EPS, Mask
from formulareg.design.model_data import Problem
from formulareg.errors import listing, warn
from formulareg.estimate import Covariance, Estimate, Fit, residual_df
from formulareg.estimators.least_squares.solution import Solution
from formulareg.estimators.options import CAUTIOUS, NeweyWest
from formulareg.inference import linear
from formulareg.inference.covariance.clustered import clustered
from formulareg.inference.covariance.meat import Meat, depends_on
from formulareg.inference.covariance.newey_west import newey_west
from formulareg.inference.covariance.piles import piled_directions
from formulareg.inference.covariance.robust import robust
from formulareg.inference.covariance.scores import Scores

# By whether the errors are a default.
_OPENINGS = {True: "No standard error is given", False: "The standard error is not valid"}
_SOLE_REMEDIES = {
    "cluster": "A test needs two or more clusters on each side of a comparison.",
    "row": "That happens to a level's only row, or a wild value: merge levels, or check the row.",
}
_TIES = (
    "the outcome takes few values near the fit, so its median moves in jumps. Compare means, with "
    'loss="squared" and se="jackknife".'
)
_FLAT = "No standard error is given: the loss has no curvature in some direction. Soften it."


def covariance(
    problem: Problem, solution: Solution, estimate: Estimate, se: str | NeweyWest
) -> Covariance:
    """Under `se`, which need not be the problem's own.

    Where no test is valid, the default errors are withheld. Others are given, with a warning.
    """
    df_resid = residual_df(problem, solution)
    if se == "classical":
        per_df = 1 / df_resid if df_resid else math.nan
        return Covariance("classical", solution.rss * per_df, solution.meat, df_resid)
    scores = Scores.of(problem, solution)
    meat = _meat(problem, solution, estimate, scores, se)
    scale = meat.scale * (solution.rss > 0) if df_resid else math.nan
    found = Covariance(meat.description, scale, meat.matrix, meat.df, meat.satterthwaite)
    if not scale > 0:
        return found
    if not np.isfinite(meat.matrix).all():
        return replace(found, cautions=(_FLAT,))

    def names(chosen: Mask) -> str:
        start = bool(problem.absorption)
        return listing(np.array(problem.spec.names)[start:][chosen[start:]].tolist(), 5, str)

    found = replace(found, rounding=_rounding(problem, solution, scores))
    is_cautious, cautions = se in CAUTIOUS, list(meat.warnings)
    is_sole = depends_on(meat.sole, estimate.natural_root)
    unit = "cluster" if problem.options.roles.cluster else "row"
    if is_cautious and not problem.options.is_penalised:
        found = _widened(found, problem, solution, scores)
    if len(meat.sole) and is_cautious:
        found = replace(found, withheld=np.asarray(np.linalg.qr(meat.sole, "r")))
    if sole := names(is_sole):
        cautions.append(
            f"{_OPENINGS[is_cautious]} for {sole}: one {unit} alone determines the estimate, so "
            f"the data cannot show how it varies by chance. {_SOLE_REMEDIES[unit]}"
        )
    if solution.ties:
        found = replace(found, scale=math.nan) if is_cautious else found
        cautions.append(f"{_OPENINGS[is_cautious]} for any coefficient: {_TIES}")
    for caution in () if is_cautious else cautions:
        warn(caution, options=["se"])
    is_lost = np.isnan(linear.errors_of(found, estimate.natural_root)) & ~(is_sole & is_cautious)
    if found.scale > 0 and (lost := names(is_lost)):
        cautions.append(
            f"{_OPENINGS[True]} for {lost}: the {unit}s that bear on the estimate show no "
            "variation beyond rounding, so there is nothing to work an error out from."
        )
    return replace(found, cautions=(*cautions, *meat.cautions))


def _meat(
    problem: Problem, solution: Solution, estimate: Estimate, scores: Scores, se: str | NeweyWest
) -> Meat:
    if isinstance(se, NeweyWest):
        return newey_west(problem, solution, estimate, scores, se)
    is_clustered = bool(problem.options.roles.cluster)
    if solution.curvatures is not None and not (solution.rss and np.isfinite(solution.root).all()):
        se = "CR1" if is_clustered else se if se == "kernel" else "HC1"  # there are no leverages
    return (clustered if is_clustered else robust)(problem, solution, estimate, scores, se)


def _widened(found: Covariance, problem: Problem, solution: Solution, scores: Scores) -> Covariance:
    """Add the variance that a sandwich is known to miss: beside a gap, or in a pile."""
    meat = found.meat
    assert meat is not None
    if solution.stretches is not None:
        images = solution.stretches @ meat
        variances = np.einsum("ij,ij->i", images, solution.stretches).clip(1e-300)
        gains = np.einsum("ij,ij->i", solution.stretches, solution.stretches) - 1
        return replace(found, meat=meat + (images.T * (gains / variances)) @ images)
    if solution.curvatures is not None or not len(piled := piled_directions(problem, scores)):
        return found
    # As a score test does, these directions get the variance that the others show.
    borrowed = piled * math.sqrt(max(solution.rss / problem.nobs, meat.trace() / len(meat)))
    return replace(found, meat=meat + borrowed.T @ borrowed, borrowed=borrowed)


def _rounding(problem: Problem, solution: Solution, scores: Scores) -> float:
    """The variance that rounding can leave in a whitened direction that has none."""
    typical = solution.rss / problem.nobs
    if solution.scores is not None and solution.curvatures is not None:
        typical = float(solution.scores @ solution.scores / solution.curvatures.sum())
    amplification = problem.summary.fit.amplification if scores.sparse else 1.0
    return typical * max(100 * EPS * amplification, 1e-13)


def cautious_se(fit: Fit) -> str:
    """The most cautious errors for unequal variance. HC3 needs the leverages."""
    return "HC1" if len(fit.effects) > 1 else "HC3"
