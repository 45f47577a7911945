"""The studentised range distribution, against scipy and against Student's t."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from formulareg.inference.tukey import range_isf, range_sf


def two_mean_tail(q, df):
    return 2 * special.stdtr(df, -q / np.sqrt(2))


@pytest.mark.parametrize("df", [1, 1.5, 2, 7, 60, 5_000, 1e6, 1e9])
def test_two_means_give_the_t_test_however_small_the_tail(df):
    q = np.concatenate([np.linspace(0.01, 45, 500), np.geomspace(45, 1e12, 50)])
    assert_allclose(range_sf(q, 2, df), two_mean_tail(q, df), rtol=1e-9, atol=1e-290)


# From 100,000 degrees of freedom up, scipy takes them to be infinite.
@pytest.mark.parametrize("df", [1, 3, 24, 700, 90_000, np.inf])
@pytest.mark.parametrize("means", [3, 12, 150, 2_000])
def test_tail_matches_scipy(means, df):
    q = [0.7, 3.1, 5.2, 6.4, 7.3, 15.0]
    expected = stats.studentized_range.sf(q, means, df)
    assert_allclose(range_sf(q, means, df), expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize("means", [3, 40, 2_000])
def test_far_tail_is_the_sum_over_pairs(means):
    q = np.array([25.0, 33.0, 45.0])
    pairs = means * (means - 1) / 2
    assert_allclose(range_sf(q, means, 1e9), pairs * two_mean_tail(q, 1e9), rtol=1e-8)


@pytest.mark.parametrize("seed", range(8))
def test_tail_falls_and_lies_between_one_pair_and_all_pairs(seed):
    rng = np.random.default_rng(seed)
    means, df = int(2_000 ** rng.uniform(0.15, 1)), 1e9 ** rng.random() ** 2
    q = np.sort(rng.uniform(0, 40, 5_000))
    tail, one_pair = range_sf(q, means, df), two_mean_tail(q, df)
    assert np.all(np.diff(tail) <= 1e-10)
    assert np.all(tail >= one_pair * (1 - 1e-9))
    assert np.all(tail <= np.minimum(1, one_pair * means * (means - 1) / 2 * (1 + 1e-9)))


@pytest.mark.parametrize(("means", "df"), [(3, 1), (5, 20), (2_000, 300)])
@pytest.mark.parametrize("alpha", [0.9, 0.05, 0.001])
def test_critical_value_has_that_tail_in_scipy(alpha, means, df):
    q = range_isf(alpha, means, df)
    assert stats.studentized_range.sf(q, means, df) == pytest.approx(alpha, abs=1e-9)


@pytest.mark.parametrize("df", [1, 10, 1e9])
def test_critical_value_for_a_tiny_tail(df):
    assert_allclose(two_mean_tail(range_isf(1e-30, 2, df), df), 1e-30, rtol=1e-9)


@pytest.mark.parametrize("df", [9, 1e9, np.inf])
def test_edges_and_shapes(df):
    q = [[-1.0, 0.0, np.nan], [np.inf, 1e308, -np.inf]]
    assert_array_equal(range_sf(q, 4, df), [[1, 1, np.nan], [0, 0, 1]])
    assert range_sf([], 4, df).shape == (0,)
    assert range_sf(3.0, 4, df) == pytest.approx(range_sf([1.0, 3.0], 4, df)[1], rel=1e-14)
