"""Which fold each row is in."""

from typing import Any

import numpy as np

from formulareg.arrays import Ints, lies_within
from formulareg.design.folds import dealt
from formulareg.design.timeline import Timeline
from formulareg.errors import FormulaRegError, NotAvailableError, check_whole
from formulareg.estimate import Estimate


def assign_folds(fit: Estimate, count: int, groups: Any, seed: int) -> tuple[Ints, list[str]]:
    """Each row's fold, counted from 1, and how they were made. A group stays whole."""
    check_whole("folds", count, 2)
    check_whole("seed", seed, 0)
    sample, roles = fit.data.dataset.whole(), fit.data.roles
    if not (groups is None or groups is False or isinstance(groups, str)):
        raise FormulaRegError(
            "groups= takes the name of a column, or False to split the rows regardless of groups.",
            options=["groups"],
        )
    own = [*roles.cluster, *roles.groups, roles.unit] if groups is None else [groups]
    codes = {name: _codes(fit, name) for name in own if name}
    units: Ints = np.arange(sample.count)
    kept = "single rows"
    if codes:
        # Whole wards keep their patients whole too. Of crossed groups, the first is taken.
        whole = {n: [o for o in codes if lies_within(codes[o], codes[n])] for n in codes}
        name = max(whole, key=lambda name: len(whole[name]))
        units, kept = codes[name], f"whole groups of {name}"
        if split := [other for other in codes if other not in whole[name]]:
            kept += f", which split those of {' and '.join(split)}"
    elif fit.data.dataset.counted:
        raise NotAvailableError(
            "with Frequency weights, a row's observations belong in different folds. Write each "
            "row out as often as its count, or give groups= to hold out whole groups.",
            options=["groups"],
        )
    size = int(units.max()) + 1
    if size < 2:
        raise FormulaRegError(
            "all the rows are in one group, which leaves none to train on. Give other groups=.",
            options=["groups"],
        )
    count = min(count, size)
    if fit.covariance.lags and groups is None and not codes:  # neighbours share their errors
        if roles.time:
            units = Timeline.of(sample, roles).periods.argsort().argsort()
        return units * count // size + 1, [f"{count:,} folds of consecutive rows."]
    folds = dealt(size, count, seed) + 1
    return folds[units], [f"{count:,} folds of {kept}, drawn with seed {seed}."]


def _codes(fit: Estimate, name: str) -> Ints:
    sample = fit.data.dataset.with_columns([name], "cross_validate()").whole()
    missing = sample.chunk.columns[name].missing
    if missing is not None and (gaps := sample.used(missing)).any():
        raise FormulaRegError(
            f"groups={name!r} is missing in {sample.name_rows(gaps)}. Fill it in, or fit without "
            "those rows.",
            options=["groups"],
        )
    return sample.grouping(name)[0]
