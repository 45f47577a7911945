"""The summary never says "Verified" of a fit whose solver stopped short."""

import numpy as np
import pytest
from kinds_of_fit import FAMILY_MODELS, MIXED_MODELS, MODELS, varied
from numpy.testing import assert_allclose

from formulareg import ConvergenceError, fit
from formulareg.numerics.lasso import ActiveSet
from formulareg.numerics.solvers.climb import Climb

DATA = varied()
CLIMBED = {name: MODELS[name] for name in FAMILY_MODELS} | MIXED_MODELS


def stop_at_the_start(monkeypatch):
    converged = Climb.converged
    monkeypatch.setattr(Climb, "converged", lambda *given: converged(*given) or True)


@pytest.mark.parametrize("name", CLIMBED)
def test_a_climb_that_stops_at_its_start_is_refused(name, monkeypatch):
    honest = CLIMBED[name].fit("g + x", DATA)
    stop_at_the_start(monkeypatch)
    try:
        found = CLIMBED[name].fit("g + x", DATA)
    except ConvergenceError:
        return
    assert honest.verification.iterations == 0  # a closed form gave the start
    assert_allclose(found.params, honest.params)


def test_a_lasso_that_stops_at_a_larger_strength_is_refused(monkeypatch):
    assert np.count_nonzero(fit("score ~ g + x", DATA, lasso=1.0).params) > 1
    solve = ActiveSet.solve
    monkeypatch.setattr(ActiveSet, "solve", lambda self, strength: solve(self, 1.5 * strength))
    with pytest.raises(ConvergenceError):
        fit("score ~ g + x", DATA, lasso=1.0)
