"""Version 1 of the saved format, rewritten as version 2.

Version 1 held the options of a fit, where version 2 holds what the estimator made of them. So the
estimators are asked for their words again, and for the likelihood.
"""

from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from formulareg.design.model_data import ModelData
from formulareg.estimate.parameters import Covariance
from formulareg.estimators import absolute, custom
from formulareg.estimators.least_squares.newton_check import log_likelihood
from formulareg.estimators.model import errors_for
from formulareg.estimators.options import Options, Ridge
from formulareg.estimators.ridge import shrinkage
from formulareg.formula.recipe import Roles
from formulareg.inference.covariance.kinds import NeweyWest
from formulareg.numerics.solvers.choose import SOLVERS
from formulareg.numerics.solvers.losses import Loss, Penalty
from formulareg.storage.design import read_roles
from formulareg.storage.estimate import METHOD
from formulareg.storage.model_data import read_data
from formulareg.storage.values import Record, read_number, write_array


def migrate(old: Record) -> Record:
    given, solution, se = old["options"], old["solution"], old["options"]["se"]
    is_named = isinstance(se, str)
    roles = {"weighting": "precision", "time": None if is_named else se["time"]} | given
    roles |= {"panel": None, "repeated": None, "random": []}
    new: Record = old | {
        "roles": roles,
        "sums": old["least_squares"],
        "parts": {},
        "distribution": None,
        "mixed": None,
        "effects": [{"redundancy": None} | own for own in old["effects"]],
    }
    data = read_data(new, read_roles(roles))
    options = _options(given, data.roles)
    if options.loss == "absolute":
        method = absolute.describe(data, options, solution["unique"])
    else:
        method = custom.describe(data, options)
    covariance: Record = {"satterthwaite": [], "withheld": None, "borrowed": None, "rounding": 0.0}
    covariance |= {"cautions": [], "df_name": Covariance.df_name, "identification": None}
    covariance |= old["covariance"]
    covariance |= {
        "kind": se if is_named else "NeweyWest",
        "lags": None if is_named else se["lags"],
    }
    if covariance["meat"] == "solution":
        covariance["meat"] = solution["meat"]
    penalty = shrinkage(data, options, read_number(solution["ridge"]))
    chosen_by = ""
    if options.ridge and options.is_cross_validated:
        chosen_by = f"{options.ridge.folds}-fold" if options.ridge.folds else "leave-one-out"
    return new | {
        "method": METHOD.write(method),
        "covariance": covariance,
        "fit": _fit(old, data, options),
        "solution": solution
        | {
            "root": "sums" if solution["root"] == "least_squares" else solution["root"],
            "constant": old["columns"]["response_shift"],
            "shifted_coefficients": old["shifted_coefficients"],
            "intercept_roots": old["intercept_roots"],
            "unbounded": write_array(np.empty((len(data.spec.names), 0))),
        },
        "shrinkage": penalty
        and {
            "ridge": solution["ridge"],
            "lasso": 0.0,
            "scales": write_array(penalty.scales),
            "chosen_by": chosen_by,
            "custom": penalty.is_custom,
            "path": old["path"],
        },
    }


def _fit(old: Record, data: ModelData, options: Options) -> Record:
    solution, is_squared = old["solution"], options.loss == "squared"
    rss, total = read_number(solution["rss"]), read_number(solution["total_loss"])
    llf = log_likelihood(data.nobs, rss, data.log_weights) if is_squared else None
    scale = None
    if options.loss == "absolute":
        scale, llf = absolute.scale_and_llf(data, total)
    return {
        "rank": solution["df"],
        "exact": not rss,
        "linear": is_squared and options.penalty is None,
        "rss": rss if is_squared else None,
        "llf": None if data.weighting == "sampling" else llf,
        "quantile": None if scale is None else 0.5,
        "scale": scale,
        "mse": rss / data.total_weight,
        "mae": old["mae"],
        "smearing": None,
    }


def _not_saved(*_: Any) -> NoReturn:
    raise ValueError("a file holds only the name of a custom loss or penalty")


def _options(given: Record, roles: Roles) -> Options:
    se, ridge, loss, penalty = (given[key] for key in ("se", "ridge", "loss", "penalty"))
    options = Options(
        roles,
        ridge=ridge and Ridge(**ridge),
        loss=loss
        if loss in ("squared", "absolute")
        else Loss(_not_saved, _not_saved, loss["name"]),
        penalty=penalty and Penalty(_not_saved, _not_saved, penalty["name"]),
        solver=given["solver"] if given["solver"] in SOLVERS else "auto",
        missing=given["missing"],
    )
    se = se if isinstance(se, str) else NeweyWest(se["lags"], se["time"])
    return options if se == errors_for(options) else replace(options, se=se)
