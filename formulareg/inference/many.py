"""The tests of many fits, and their false-discovery rates."""

import numpy as np
import pandas as pd

from formulareg.arrays import Floats
from formulareg.estimate.many import ManyEstimates
from formulareg.inference import linear


def columns(fits: ManyEstimates, alpha: float = 0.05) -> dict[str, Floats]:
    """Each is fits × coefficients. Penalised fits have no tests or intervals."""
    linear.check_alpha(alpha)
    estimates, errors, df = fits.numbers.transpose(1, 0, 2)
    found = {"estimate": estimates, "se": errors}
    if fits.is_penalised:
        return found
    places, distinct = pd.factorize(df.ravel(), use_na_sentinel=False)
    critical = linear.critical_t(distinct, alpha)[places].reshape(df.shape)
    lower, upper = estimates - critical * errors, estimates + critical * errors
    t = linear.t_values(estimates, errors)
    p = linear.two_sided_p(t, df)
    for place, own in fits.own_tests.items():
        lower[place], upper[place] = own.limits(critical[place])
        p[place] = linear.two_sided_p(own.t, df[place])
    found |= {"lower": lower, "upper": upper, "t": t, "p": p}
    return found | {"q": np.column_stack([*map(benjamini_hochberg, p.T)]), "df": df}


def benjamini_hochberg(p: Floats) -> Floats:
    """The least false-discovery rate at which each test counts. A NaN is no test."""
    count = np.count_nonzero(~np.isnan(p))
    order, q = np.argsort(p)[:count][::-1], np.full(len(p), np.nan)
    q[order] = np.minimum.accumulate(p[order] * count / np.arange(count, 0, -1))
    return q


def table(fits: ManyEstimates, alpha: float) -> pd.DataFrame:
    keys, count = pd.MultiIndex.from_frame(fits.keys.to_frame()), len(fits.names)
    codes = [*(own.repeat(count) for own in keys.codes), np.tile(np.arange(count), len(keys))]
    index = pd.MultiIndex([*keys.levels, fits.names], codes, names=[*keys.names, "coefficient"])
    return pd.DataFrame({name: own.ravel() for name, own in columns(fits, alpha).items()}, index)
