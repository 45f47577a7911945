"""What an estimator says of its own work, for the summary and the report to pass on."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from formulareg.arrays import Floats, row_norms
from formulareg.numerics.solvers.base import Trace


@dataclass(frozen=True)
class Method:
    name: str  # "Least squares (Gaussian maximum likelihood), with ridge"
    label: str  # what sets it apart in a message, as the user wrote it: 'loss="absolute"'
    regression: str  # the kind, in a sentence: "linear regression"
    estimation: str  # a sentence for a paper's methods
    objective: str  # what was minimised
    arguments: Mapping[str, str]  # as code: the options of `fit` that differ from their defaults
    imports: tuple[str, ...]  # the names that those need
    facts: tuple[tuple[str, str], ...] = ()  # labelled lines for the summary
    cautions: tuple[str, ...] = ()


@dataclass(frozen=True)
class Verification:
    """The check on a fit's optimum. A fit that fails it raises an error.

    With `method` "closed form", `coef_gap` is the optimiser's largest distance from that form,
    relative to the coefficient or its standard error, whichever is larger; `se_gap` bounds every
    coefficient's distance in standard errors; and `loglik_gap` is the difference in log-likelihood.
    With "duality" (absolute loss, lasso) they are the violation of the optimality conditions, NaN,
    and a bound on the log-likelihood left to gain. With "gradient" (a custom loss or penalty) and
    "information" (a family) the gaps are those of one further Newton step. With "generalised least
    squares" (a mixed model), `coef_gap` is the distance from that closed form at the estimated
    variances, and the other two also count a further step in those variances. With "two stages"
    (instruments) the gaps are from those stages done in turn.
    """

    agrees: bool
    coef_gap: float
    loglik_gap: float
    se_gap: float
    method: str
    solver: str
    iterations: int

    @classmethod
    def of_step(
        cls, step: Floats, values: Floats, root: Floats, distance: float, method: str, trace: Trace
    ) -> "Verification":
        """From one further Newton step in the coefficients, of this length in standard errors."""
        sizes = np.maximum(np.abs(values), row_norms(root))
        gap = float(np.max(np.abs(step) / np.where(sizes > 0, sizes, 1.0)))
        return cls(True, gap, distance**2 / 2, distance, method, "newton", trace.iterations)


def percentile(quantile: float) -> str:
    """'median', '90th percentile', '2.5th percentile'."""
    number = f"{100 * quantile:.10g}"
    is_regular = "." in number or number[-2:-1] == "1"
    ending = "th" if is_regular else {"1": "st", "2": "nd", "3": "rd"}.get(number[-1], "th")
    return "median" if quantile == 0.5 else f"{number}{ending} percentile"
