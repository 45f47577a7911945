"""A quick, seeded run of benchmarks/calibration.py."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from formulareg import NeweyWest, fit

CALIBRATION = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "calibration.py"))
DESIGNS = {
    f"{group}: {design.name}": design
    for group, designs in CALIBRATION["DESIGNS"].items()
    for design in designs
}
RUNS = 200
# A true rate of 7% stays under this in 99 of 100 sets of runs.
LIMIT = stats.binom.isf(0.01, RUNS, 0.07) / RUNS


@pytest.mark.parametrize("name", [name for name, d in DESIGNS.items() if not d.is_known_miss])
def test_a_default_keeps_its_level(name):
    rejected, covered, withheld = CALIBRATION["simulate"](DESIGNS[name], RUNS)
    assert np.nanmax([rejected, 1 - covered]) <= LIMIT
    has_no_test = name.endswith(
        ("1 treated of 30", "loss: Ratings", "Counts, x a number", "0.99: 20 treated of 400")
    )
    assert withheld > 0.95 if has_no_test else withheld < 0.05


@pytest.mark.parametrize(
    "name",
    [
        "`cluster=`: One of 500 rows, 29 of 10",
        "`cluster=`: Two-way effects, 1 treated of 30",
        "Weights: `Sampling`, 400 rows, very uneven",
        "Absolute loss: Ratings",
    ],
)
def test_the_simulation_catches_the_usual_errors(name):
    assert CALIBRATION["simulate"](DESIGNS[name], RUNS, DESIGNS[name].usual)[0] > 2 * LIMIT


@pytest.mark.parametrize("name", [name for name, d in DESIGNS.items() if d.is_known_miss])
def test_errors_whose_assumption_fails_are_flagged(name):
    assert CALIBRATION["flagged"](DESIGNS[name], 50) > 0.8


@pytest.mark.parametrize(
    ("rows", "correlation", "lags", "is_short"),
    [(50, 0.8, 4, True), (1000, 0.8, 1, True), (1000, 0.7, 25, False), (200, 0.0, 4, False)],
)
def test_newey_west_says_when_a_series_is_too_short(rows, correlation, lags, is_short):
    data = CALIBRATION["series"](rows, correlation)(np.random.default_rng(0))
    text = " ".join(str(fit("y ~ x", data, se=NeweyWest(lags)).summary()).split())
    assert ("likely to be too small" in text) == is_short


def test_the_interval_for_the_variance_is_exact_where_the_likelihoods_would_miss(df):
    few, many = fit("y ~ x", df), fit("y ~ x", df, absorb=["firm", "year"])
    assert_allclose(few.sigma2_interval(), few.sigma2_interval(method="likelihood"))
    assert_allclose(many.sigma2_interval(), many.sigma2_interval(method="exact"))
    assert many.sigma2_interval(method="likelihood")[1] < 0.9 * many.sigma2_interval()[1]
