"""A result's members as one JSON object, for --json."""

import dataclasses
import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from formulareg.errors import NotAvailableError
from formulareg.inference import other_parameters
from formulareg.render.instruments import cautions
from formulareg.results import Results

_MEMBERS = (
    *("formula", "params", "bse", "tvalues", "pvalues", "conf_int", "aliased"),
    *("nobs", "dropped", "df_model", "df_resid", "sigma2", "sigma2_mle", "scale"),
    *("llf", "aic", "bic", "rsquared", "rsquared_adj", "rsquared_within", "fvalue", "f_pvalue"),
    *("mse", "mae", "ridge", "lasso", "verification", "fixed_effects"),
    *("random_covariance", "random_effects", "random_effects_se", "residual_covariance"),
)


def as_json(result: Results, alpha: float, cross_validation: Any = None) -> str:
    """Every fit has the same keys. What is undefined, infinite or refused is null."""
    members = {}
    for name in _MEMBERS:
        try:
            members[name] = result.conf_int(alpha) if name == "conf_int" else getattr(result, name)
        except NotAvailableError:
            members[name] = None
    members["other_params"] = other_parameters.table(result._fit, alpha)
    members["df"] = result.table(alpha).get("df")
    fit = result._fit
    members["cautions"] = [*cautions(fit), *fit.covariance.cautions, *fit.method.cautions]
    members["cross_validation"] = cross_validation
    return json.dumps(_plain(members), indent=2, allow_nan=False)


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, pd.DataFrame) and value.index.nlevels > 1:
        # Each level nests in the one before, since joined labels could coincide.
        value = {key: rows.droplevel(0) for key, rows in value.groupby(level=0, sort=False)}
    elif isinstance(value, pd.DataFrame):
        value = value.to_dict("index")
    elif dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, Mapping | pd.Series):
        return {str(key): _plain(item) for key, item in value.items()}
    return value
