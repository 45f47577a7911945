"""Links: the scales on which a mean or another parameter is free to take any value."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special


class Link(NamedTuple):
    forward: Callable[[Any], Any]
    inverse: Callable[[Any], Any]
    slope: Callable[[Any], Any]  # of the inverse


def _logistic_slope(x: Any) -> Any:
    odds = np.exp(-np.abs(x))
    return odds / (1 + odds) ** 2


LINKS = {
    "identity": Link(lambda x: x, lambda x: x, np.ones_like),
    "log": Link(np.log, np.exp, np.exp),
    "log_square": Link(
        lambda x: 2 * np.log(x), lambda x: np.exp(x / 2), lambda x: np.exp(x / 2) / 2
    ),
    "logit": Link(special.logit, special.expit, _logistic_slope),
    "probit": Link(special.ndtri, special.ndtr, lambda x: np.exp(-x * x / 2) / np.sqrt(2 * np.pi)),
}
