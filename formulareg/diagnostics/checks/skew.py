"""A likelihood-ratio test of skew in quantile residuals, some of which are known only to a range.

The alternative is Jones and Pewsey's sinh-arcsinh transformation of a bell curve. With half of the
rows censored, it finds a wrong family more often than the residuals' moments do.
"""

import numpy as np
from scipy import special

from formulareg.arrays import Floats, Ints
from formulareg.diagnostics.family_rows import FamilyRows


def skew_statistic(rows: FamilyRows, picks: Ints | slice) -> float:
    """The signed root of the likelihood ratio on some rows: positive for a long upper tail."""
    from scipy.optimize import minimize  # slow to import, and only censored fits need it

    is_range = rows.is_lumped[picks]
    exact = rows.normal_scores(0.5)[picks][~is_range]
    low, high = (special.ndtri_exp(tail[picks][is_range]) for tail in rows.tails)
    count = len(is_range)

    def loss(point: Floats) -> float:
        centre, log_scale, skew = (*point, 0.0)[:3]
        scaled = [(z - centre) * np.exp(-log_scale) for z in (exact, low, -high)]
        normal, start, end = (np.sinh(np.arcsinh(z) - skew) for z in scaled)
        densities = (np.log1p(normal**2) - np.log1p(scaled[0] ** 2) - normal**2) / 2 - log_scale
        side = np.where(start > 0, -1.0, 1.0)  # the tail in which the difference keeps its digits
        chances = side * (special.ndtr(side * end) - special.ndtr(side * start))
        return -float(densities.sum() + np.log(chances.clip(1e-300)).sum()) / count

    plain = minimize(loss, np.zeros(2), tol=1e-4)
    skewed = minimize(loss, np.append(plain.x, 0.0), tol=1e-4)
    gain = max(2 * count * (plain.fun - skewed.fun), 0.0)
    return float(np.nan_to_num(np.sign(skewed.x[2]) * np.sqrt(gain)))
