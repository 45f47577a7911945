"""What the later layers know of one model fitted many times."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from formulareg.arrays import Floats, Ints
from formulareg.design.spec import Spec

OK = "ok"


@dataclass
class ManyEstimates:
    formula: str
    spec: Spec
    noun: str  # "group" or "outcome"
    keys: pd.Index
    names: list[str]  # of the coefficients
    numbers: Floats  # fits × (estimate, se, df) × coefficients
    nobs: Ints
    status: np.ndarray  # OK, or what is amiss
    is_penalised: bool
    regression: str = "linear regression"
    ratio: str = ""  # what the exponential of a slope is, if anything
    # By place, the `Differences` of each fit whose tests are not t tests, as with weak instruments.
    own_tests: dict[int, Any] = field(default_factory=dict)
