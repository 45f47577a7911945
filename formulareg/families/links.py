"""Links: the scales on which a mean or another parameter is free to take any value."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special


class Link(NamedTuple):
    forward: Callable[[Any], Any]
    inverse: Callable[[Any], Any]
    slope: Callable[[Any], Any]  # of the inverse


LINKS = {
    "identity": Link(lambda x: x, lambda x: x, np.ones_like),
    "log": Link(np.log, np.exp, np.exp),
    "log_square": Link(
        lambda x: 2 * np.log(x), lambda x: np.exp(x / 2), lambda x: np.exp(x / 2) / 2
    ),
    "logit": Link(special.logit, special.expit, lambda x: special.expit(x) * special.expit(-x)),
    "probit": Link(special.ndtri, special.ndtr, lambda x: np.exp(-x * x / 2) / np.sqrt(2 * np.pi)),
}
