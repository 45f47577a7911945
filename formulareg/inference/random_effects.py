"""A mixed fit's covariance matrices and predicted effects, as labelled tables."""

import numpy as np
import pandas as pd

from formulareg.estimate import Estimate
from formulareg.estimate.mixed import Grouping


def covariances(fit: Estimate) -> dict[str, pd.DataFrame]:
    return {
        own.name: pd.DataFrame(own.covariance.value, own.names, own.names, copy=True)
        for own in fit.require_mixed("random_covariance", "random effects").groupings
    }


def predicted(fit: Estimate, errors: bool) -> dict[str, pd.DataFrame]:
    """The groups' effects, or else their standard errors."""
    member = "random_effects_se" if errors else "random_effects"
    return {
        own.name: pd.DataFrame(
            own.errors if errors else own.effects, index(own), own.names, copy=True
        )
        for own in fit.require_mixed(member, "random effects").groupings
    }


def index(own: Grouping) -> pd.Index:
    found = pd.MultiIndex.from_arrays(own.labels, names=own.terms[0].columns)
    return found if found.nlevels > 1 else found.get_level_values(0)


def over_visits(fit: Estimate) -> pd.DataFrame:
    """Under `variance`, each visit has the geometric mean of its rows' variances."""
    visits = fit.require_mixed("residual_covariance", "repeated=").visits
    assert visits is not None and fit.data.roles.repeated is not None
    labels = pd.Index(visits.labels, name=fit.data.roles.repeated.time, copy=True)
    scales = np.exp(visits.levels / 2)
    return pd.DataFrame(visits.covariance.value * np.outer(scales, scales), labels, labels)
