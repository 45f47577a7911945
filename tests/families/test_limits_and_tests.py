"""Tests and limits where a likelihood is hard to follow. Data are synthetic."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

from formulareg import FormulaRegWarning, fit
from formulareg.inference import effects


@pytest.fixture
def empty_level():
    """Level c has no counts, which is by far the plainest difference."""
    random = np.random.default_rng(0)
    data = pd.DataFrame({"g": np.repeat(list("abc"), 40), "arm": list("uv") * 60})
    return data.assign(y=random.poisson(5, 120) * ((data.g != "c") | (data.arm == "u")))


def test_no_joint_wald_test_leaves_out_a_level_with_no_finite_estimate(empty_level):
    with pytest.warns(FormulaRegWarning, match="no finite estimate"):
        result = fit("y ~ g * arm", empty_level, family="poisson", se="classical")
    assert np.isnan([result.fvalue, result.f_pvalue]).all()
    assert np.isnan(effects.interaction_p(result._fit, "g", "arm"))
    assert 'anova(method="lr")' in " ".join(str(result.summary()).split())
    poisson = sm.families.Poisson()
    whole, part = (smf.glm(f, empty_level, family=poisson).fit() for f in ("y~g*arm", "y~g+arm"))
    ratio = result.anova(method="lr").loc["g:arm", "lr"]
    assert_allclose(ratio, part.deviance - whole.deviance, 1e-6)
