"""The bell curve. On its own it is fitted by least squares, and otherwise as any family is."""

import math
from typing import Any

import numpy as np
from scipy import special

from formulareg.arrays import Floats
from formulareg.families.location_scale import Curve, LocationScale
from formulareg.families.stirling import LOG_ROOT_2PI


class Gaussian(LocationScale):
    name, title, regression = "gaussian", "Gaussian regression", "linear regression"
    has_closed_form = is_normal = True

    def density(self, z: Floats, **shape: Any) -> Curve:
        return -0.5 * z * z - LOG_ROOT_2PI, -z, np.full(len(z), -1.0)

    def tail(self, z: Floats, is_upper: bool, **shape: Any) -> Curve:
        out = z if is_upper else -z
        hazards = math.sqrt(2 / math.pi) / special.erfcx(out / math.sqrt(2))
        bend = np.clip(hazards * (out - hazards), -1.0, 0.0)
        return special.log_ndtr(-out), -hazards if is_upper else hazards, bend

    def standard_quantile(self, share: Any, **shape: Any) -> Any:
        return special.ndtri(share)
