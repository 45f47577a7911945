"""The coefficients' covariance under each kind of errors, and what it cannot vouch for."""

import math
from dataclasses import replace

import numpy as np

from formulareg.arrays import EPS, Mask
from formulareg.errors import listing, warn
from formulareg.inference import linear
from formulareg.inference.clustered import clustered
from formulareg.inference.meat import depends_on
from formulareg.inference.newey_west import newey_west
from formulareg.inference.robust import robust
from formulareg.inference.scores import Scores
from formulareg.models.fitted import Covariance, Estimate, Fit, residual_df
from formulareg.models.options import CAUTIOUS, NeweyWest
from formulareg.models.problem import Problem
from formulareg.models.solution import Solution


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
    if isinstance(se, NeweyWest):
        meat = newey_west(problem, solution, estimate, scores, se)
    else:
        find = clustered if problem.options.roles.cluster else robust
        meat = find(problem, solution, estimate, scores, se)
    scale = meat.scale * (solution.rss > 0) if df_resid else math.nan
    found = Covariance(meat.description, scale, meat.matrix, meat.df, meat.satterthwaite)
    if not scale > 0:
        return found

    def names(chosen: Mask) -> str:
        start = bool(problem.absorption)
        return listing(np.array(problem.spec.names)[start:][chosen[start:]].tolist(), 5, str)

    found = replace(found, rounding=_rounding(problem, solution, scores))
    is_cautious, cautions = se in CAUTIOUS, list(meat.cautions)
    is_sole = depends_on(meat.sole, estimate.natural_root)
    unit = "cluster" if problem.options.roles.cluster else "row"
    if len(meat.sole) and is_cautious:
        found = replace(found, withheld=np.asarray(np.linalg.qr(meat.sole, "r")))
    if sole := names(is_sole):
        cautions.append(
            (f"No standard error is given for {sole}: " if is_cautious else "")
            + f"one {unit} alone determines {'each' if is_cautious else sole}, so the data cannot "
            + ("show how it varies by chance. " if is_cautious else "give a valid error for that. ")
            + ("" if is_cautious else "The one that is shown is likely to be far too small. ")
            + _SOLE_REMEDIES[unit]
        )
    if solution.ties:
        found = replace(found, scale=math.nan) if is_cautious else found
        cautions.append(
            ("No standard errors are given" if is_cautious else "The standard errors are not valid")
            + ": the outcome takes few values near the fit, so its median moves in jumps and has "
            'no valid test. Compare means, with loss="squared" and se="HC3".'
        )
    for caution in () if is_cautious else cautions:
        warn(caution)
    is_lost = np.isnan(linear.errors_of(found, estimate.natural_root)) & ~(is_sole & is_cautious)
    if found.scale > 0 and np.isfinite(meat.matrix).all() and (lost := names(is_lost)):
        cautions.append(
            f"No standard error is given for {lost}: the {unit}s that bear on it show no variation "
            "beyond rounding, so there is nothing to estimate an error from."
        )
    return replace(found, cautions=tuple(cautions))


_SOLE_REMEDIES = {
    "cluster": "A test needs two or more clusters on each side of a comparison.",
    "row": "That happens to a level's only row: merge rare levels, or check the row.",
}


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
