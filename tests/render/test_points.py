"""Censored rows look different from the rest. Data are synthetic."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from formulareg import fit
from formulareg.render.plots import points


@pytest.mark.parametrize("rows", [50, 20_000])
@pytest.mark.parametrize("is_grouped", [False, True])
def test_only_censored_rows_are_hollow(rows, is_grouped):
    x, y = np.random.default_rng(0).normal(size=(2, rows))
    ax = Figure().add_subplot()
    points.scatter(ax, x, y, np.arange(rows) % 2 if is_grouped else None, censored=y > 0.5)
    hollow, solid = (
        np.concatenate([own.get_ydata() for own in ax.lines if (own.get_mfc() == "none") == kind])
        for kind in (True, False)
    )
    assert solid.max() <= 0.5 < hollow.min()
    assert hollow.max() == y.max()
    assert len(hollow) <= 404


def test_the_mask_is_on_the_rows_used_and_the_note_explains_it():
    data = pd.DataFrame({"t": [1, 2, np.nan, 4, 5, 7], "seen": [1, 0, 1, 1, 0, 1]})
    timed, plain = (fit(f"{y} ~ 1", data)._fit for y in ("Surv(t, seen)", "t"))
    assert points.censored_rows(timed).tolist() == [False, True, False, True, False]
    assert "Hollow" in points.rows_note(timed)
    assert points.censored_rows(plain) is None
    assert points.rows_note(plain) == ""
