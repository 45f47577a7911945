"""Fixed effects, against fits on their dummies and against panels with a known answer."""

import json
import threading
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_limits

from formulareg import fit
from formulareg.errors import ConvergenceError
from formulareg.numerics import absorb, absorb_sparse, absorb_system
from formulareg.numerics.absorb import SWALLOWED_TOLERANCE, Absorber
from formulareg.numerics.absorb_levels import cluster_parameter_count, singletons

REFERENCE = Path(__file__).resolve().parents[3] / "shared" / "reference" / "r"


@pytest.fixture(params=["direct", "iterative", "elimination"])
def every_method(request, monkeypatch):
    """Send small panels, which dummies can check, down the paths that large ones take."""
    if request.param != "direct":
        monkeypatch.setattr(absorb_system, "_DENSE_LEVELS", 0)
    if request.param == "elimination":
        monkeypatch.setattr(absorb_system, "_QUICK_ITERATIONS", 0)
        monkeypatch.setattr(absorb_sparse, "_SMALLEST_CORE", 3)


def recode(*effects):
    return [np.unique(effect, return_inverse=True)[1] for effect in effects]


def dummies(codes):
    return np.hstack([np.eye(int(code.max()) + 1)[code] for code in codes])


def dummy_residuals(codes, columns, weights=None):
    root = np.ones(len(codes[0])) if weights is None else np.sqrt(weights)
    design = dummies(codes)
    fitted = np.linalg.lstsq(design * root[:, None], (columns * root).T, rcond=1e-11)[0]
    return columns - (design @ fitted).T


def row_values(effects, codes):
    return sum(effect[..., code] for effect, code in zip(effects, codes))


def random_panel(rng, effects):
    """Effects of any size, in up to three separate parts."""
    rows = rng.integers(2, 200)
    part = rng.integers(rng.integers(1, 4), size=rows)
    return recode(
        *(3 * rng.integers(rng.integers(1, 40), size=rows) + part for _ in range(effects))
    )


def chain(links, repeats):
    """Each worker joins two neighbouring firms."""
    link = np.repeat(np.arange(links), repeats)
    return [(link + 1) // 2, link // 2]


def careers(rng, workers, firms, moving, reach):
    """Workers, firms and years. Now and then a worker moves to a firm within reach."""
    moves = (rng.random((workers, 6)) < moving) * rng.integers(1, reach + 1, size=(workers, 6))
    firm = (rng.integers(firms, size=(workers, 1)) + moves.cumsum(axis=1)) % firms
    return recode(np.repeat(np.arange(workers), 6), firm.ravel(), np.tile(np.arange(6), workers))


@pytest.mark.usefixtures("every_method")
@pytest.mark.parametrize("seed", range(40))
def test_residuals_and_effects_match_the_dummy_fit(seed):
    rng = np.random.default_rng(seed)
    codes = random_panel(rng, 1 + seed % 4)
    columns = rng.normal(size=(3, len(codes[0])))
    weights = rng.lognormal(sigma=2, size=len(codes[0])) if seed % 3 else None
    residuals, effects = Absorber(codes, weights).solve(columns.copy())
    assert_allclose(residuals, dummy_residuals(codes, columns, weights), rtol=0, atol=1e-9)
    assert_allclose(residuals + row_values(effects, codes), columns, rtol=0, atol=1e-10)


PANELS = {
    "well mixed": lambda rng: careers(rng, 10_000, 400, 1, 400)[:2],
    "rare moves": lambda rng: careers(rng, 10_000, 1_000, 0.03, 1_000)[:2],
    "rare moves, years": lambda rng: careers(rng, 10_000, 1_000, 0.03, 1_000),
    "short moves": lambda rng: careers(rng, 10_000, 2_000, 0.5, 6)[:2],
    "short moves, years": lambda rng: careers(rng, 10_000, 2_000, 0.5, 6),
    "chain": lambda rng: chain(50_000, 1),
    "chain, years": lambda rng: [*chain(20_000, 2), rng.integers(5, size=40_000)],
    "few levels": lambda rng: [rng.integers(size, size=60_000) for size in (2, 3)],
}


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("name", PANELS)
def test_large_panels_give_back_planted_residuals(name, weighted):
    rng = np.random.default_rng(1)
    # Twin rows with opposite weighted residuals are orthogonal to every dummy.
    codes = [np.repeat(code, 2) for code in PANELS[name](rng)]
    rows = len(codes[0])
    weights = rng.lognormal(size=rows) if weighted else np.ones(rows)
    planted = np.outer(rng.normal(size=rows // 2), [1, -1]).ravel() / weights
    # Effects that drift along a chain are the slowest to converge.
    swallowed = row_values([rng.normal(size=code.max() + 1).cumsum() for code in codes], codes)
    swallowed /= swallowed.std()

    columns = np.array([swallowed + planted, swallowed + 1e-4 * planted, swallowed])
    residuals, effects = Absorber(codes, weights if weighted else None).solve(columns)
    norm = np.linalg.norm
    assert norm(residuals[0] - planted) < 1e-9 * norm(planted)
    assert norm(residuals[1] / 1e-4 - planted) < 1e-9 * norm(planted)
    assert norm(residuals[2]) < 1e-3 * SWALLOWED_TOLERANCE * np.sqrt(rows)
    assert_allclose(row_values(effects, codes)[2], swallowed, rtol=0, atol=1e-9)


@pytest.mark.parametrize("bridge_weight", [1, 1e-3, 1e-6])
def test_one_row_between_two_markets_is_fitted_exactly(bridge_weight):
    rng = np.random.default_rng(2)
    market = np.arange(40_000) % 2
    worker, firm = (2 * rng.integers(size, size=40_000) + market for size in (1_000, 400))
    firm[0] += 1
    weights = np.ones(40_000)
    weights[0] = bridge_weight
    columns = np.array([rng.normal(size=40_000), np.arange(40_000) == 0])
    residuals, _ = Absorber(recode(worker, firm), weights).solve(columns)
    assert abs(residuals[0, 0]) * bridge_weight < 1e-9
    assert abs(residuals[1, 0]) < SWALLOWED_TOLERANCE


def test_says_when_it_does_not_converge(monkeypatch):
    monkeypatch.setattr(absorb_sparse, "MAX_FACTOR_ENTRIES", 0)
    monkeypatch.setattr(absorb_sparse, "MAX_ITERATIONS", 5)
    column = np.random.default_rng(3).normal(size=(1, 4_000))
    with pytest.raises(ConvergenceError, match="did not converge"):
        Absorber(chain(2_000, 2)).solve(column)


@pytest.mark.usefixtures("every_method")
@pytest.mark.parametrize(("scale", "offset"), [(1e-250, 0), (1e250, 0), (1, 2.0**50), (0, 0.1)])
def test_any_scale_or_offset(scale, offset):
    rng = np.random.default_rng(4)
    codes = recode(*rng.integers(12, size=(2, 150)))
    column, weights = rng.integers(-9, 9, size=(1, 150)), rng.uniform(1, 2, 150)
    residuals, _ = Absorber(codes, weights * 1e200).solve(column * float(scale) + offset)
    expected = scale * dummy_residuals(codes, column, weights)
    assert_allclose(residuals, expected, rtol=0, atol=1e-10 * scale)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.uint64])
def test_any_integer_type_and_read_only_columns(dtype):
    rng = np.random.default_rng(5)
    codes = [(rng.permutation(640) % 128).astype(dtype) for _ in range(3)]
    columns = rng.normal(size=(2, 640))
    columns.flags.writeable = False
    assert_allclose(Absorber(codes).solve(columns)[0], dummy_residuals(codes, columns), atol=1e-9)
    assert not singletons(codes).any()
    assert cluster_parameter_count(codes, codes[:1]) == 255


@pytest.mark.parametrize("seed", range(40))
def test_rank_of_small_panels_is_exact(seed):
    rng = np.random.default_rng(seed)
    codes = random_panel(rng, 1 + seed % 4)
    weights = rng.lognormal(sigma=5, size=len(codes[0]))
    assert Absorber(codes, weights).rank == np.linalg.matrix_rank(dummies(codes))


def test_rank_of_age_period_and_cohort():
    age, period = np.random.default_rng(6).integers(15, size=(2, 2_000))
    codes = recode(age, period, period - age)
    assert Absorber(codes).rank == np.linalg.matrix_rank(dummies(codes))


@pytest.mark.parametrize("seed", range(20))
def test_rank_by_probing_is_exact(seed, monkeypatch):
    monkeypatch.setattr(absorb_system, "_DENSE_LEVELS", 0)
    rng = np.random.default_rng(seed)
    codes = random_panel(rng, 3)
    weights = rng.lognormal(sigma=5, size=len(codes[0]))
    assert Absorber(codes, weights).rank == np.linalg.matrix_rank(dummies(codes))
    nested = list(rng.permutation(recode(*codes[:2], codes[0] // 3, codes[1] % 4)))
    assert Absorber(nested).rank == np.linalg.matrix_rank(dummies(nested))


def trade(countries, years):
    """Exporter-year, importer-year and pair effects, with some flows missing."""
    exporter, importer, year = np.indices((countries, countries, years)).reshape(3, -1)
    effects = exporter * years + year, importer * years + year, exporter * countries + importer
    kept = (exporter != importer) & (np.random.default_rng(8).random(len(year)) < 0.9)
    return recode(*(effect[kept] for effect in effects))


def test_degrees_of_freedom_of_a_trade_panel_match_its_dummies():
    codes = trade(14, 12)
    x, y = np.random.default_rng(9).normal(size=(2, len(codes[0])))
    result = fit("y ~ x", dict(zip("abc", codes), x=x, y=y), absorb=list("abc"))
    assert result.df_resid == len(y) - 1 - np.linalg.matrix_rank(dummies(codes))


def test_rank_past_the_last_probe_is_too_high(monkeypatch):
    exact = Absorber(trade(14, 12)).rank
    monkeypatch.setattr(absorb, "_MOST_PROBES", 4)
    assert Absorber(trade(14, 12)).rank == exact + 11 - 4


def test_weak_links_do_not_pass_for_redundancies():
    rng = np.random.default_rng(10)
    market = np.arange(200_000) % 2
    worker, firm = (2 * rng.integers(size, size=200_000) + market for size in (5_000, 400))
    firm[0] += 1
    for codes in (recode(worker, firm, rng.integers(5, size=200_000)), PANELS["chain, years"](rng)):
        assert Absorber(codes).rank == sum(code.max() + 1 for code in codes) - 2


def test_columns_keep_to_the_thread_limit(monkeypatch):
    rng, threads, project = np.random.default_rng(11), set(), Absorber._project

    def watched(*arguments):
        threads.add(threading.get_ident())
        return project(*arguments)

    monkeypatch.setattr(Absorber, "_project", watched)
    absorber = Absorber(list(rng.integers(500, size=(2, 100_000))))
    columns, found = rng.normal(size=(4, 100_000)), []
    for limit in (1, 2):
        with threadpool_limits(limit):
            found.append(absorber.solve(columns.copy())[0])
        assert threading.get_ident() in threads and len(threads) <= limit
    assert_array_equal(*found)


@pytest.mark.parametrize("seed", range(20))
def test_components_tell_which_new_rows_can_be_predicted(seed):
    rng = np.random.default_rng(seed)
    codes = random_panel(rng, 1 + seed % 3)
    new = [np.append(rng.choice(code, 50), code.max()) for code in codes]
    design, wanted = dummies(codes), dummies(new)
    estimable = np.abs(wanted - wanted @ np.linalg.pinv(design, 1e-10) @ design).max(axis=1) < 1e-8
    labels = [label[code] for label, code in zip(Absorber(codes).components, new)]
    together = np.ptp(labels, axis=0) == 0
    assert together[estimable].all()
    assert len(codes) > 2 or estimable[together].all()


def test_components_find_a_single_link_among_many_rows():
    part = np.arange(30_000) % 3
    worker, firm = 3 * np.random.default_rng(7).integers(4, size=(2, 30_000)) + part
    firm[12_345] += 1
    for labels in Absorber([worker, firm]).components:
        assert labels[0] == labels[1] != labels[2]


@pytest.mark.usefixtures("every_method")
def test_effects_are_measured_from_the_lowest_level_in_each_component():
    year, firm = np.array([0, 0, 1, 1, 2, 2, 2]), np.array([1, 0, 0, 1, 4, 3, 2])
    column = np.array([10.0, 20, 30])[year] + np.array([1.0, 3, 5, 8, 12])[firm]
    _, (by_year, by_firm) = Absorber([year, firm]).solve(column[None])
    assert_allclose(by_year, [[11, 21, 35]])
    assert_allclose(by_firm, [[0, 2, 0, 3, 7]])


@pytest.mark.usefixtures("every_method")
@pytest.mark.parametrize("seed", range(6))
def test_nested_effects_have_one_zero_for_each_redundant_dummy(seed):
    rng = np.random.default_rng(seed)
    worker, firm = rng.integers(12, size=(2, 300))
    codes = list(rng.permutation([worker, firm, firm // 4]))
    _, effects = Absorber(codes).solve(rng.normal(size=(1, 300)))
    assert np.count_nonzero(np.hstack(effects)) == np.linalg.matrix_rank(dummies(codes))
    assert effects[0].all()


@pytest.mark.parametrize("seed", range(30))
def test_singletons_match_repeated_counting(seed):
    rng = np.random.default_rng(seed)
    rows = rng.integers(1, 1_500)
    codes = rng.integers(1 + rows * rng.uniform(0.1, 0.6), size=(1 + seed % 3, rows))
    kept = np.ones(rows, dtype=bool)
    while (alone := kept & np.any([np.bincount(c, kept)[c] == 1 for c in codes], axis=0)).any():
        kept &= ~alone
    assert_array_equal(singletons(list(codes)), ~kept)


def test_a_long_chain_unravels_up_to_a_repeated_row():
    codes = [np.append(code, code[-1]) for code in chain(50_000, 1)]
    assert_array_equal(np.flatnonzero(~singletons(codes)), [49_999, 50_000])


def test_effects_nested_in_a_cluster_are_not_counted():
    firm, year = np.divmod(np.arange(60), 5)
    assert cluster_parameter_count([firm, year], [(firm + year) % 2]) == 16
    assert cluster_parameter_count([firm, year], [firm // 4]) == 5
    assert cluster_parameter_count([firm, year], [year]) == 12
    assert cluster_parameter_count([firm, year], [firm, year]) == 1
    assert cluster_parameter_count([firm // 4], [firm]) == 3


@pytest.mark.skipif(not REFERENCE.exists(), reason="the reference values from R are absent")
@pytest.mark.parametrize("name", ["petersen-absorb", "petersen-absorb-cluster"])
def test_standard_errors_match_fixest(name):
    cases = json.loads((REFERENCE / "cases.json").read_text(encoding="utf-8"))
    case = next(case for case in cases if case["id"] == name)
    data = np.genfromtxt(REFERENCE / case["data"], delimiter=",", names=True)
    codes, rows = recode(data["firm"], data["year"]), len(data)
    absorber = Absorber(codes)
    (x, y), _ = absorber.solve(np.array([data["x"], data["y"]]))
    slope = x @ y / (x @ x)
    errors = y - slope * x
    variance = errors @ errors / (rows - 1 - absorber.rank) / (x @ x)
    if "cluster" in case["options"]:
        scores = np.bincount(codes[0], x * errors)
        parameters = 1 + cluster_parameter_count(codes, codes[:1])
        factor = len(scores) / (len(scores) - 1) * (rows - 1) / (rows - parameters)
        variance = factor * (scores @ scores) / (x @ x) ** 2
    assert_allclose(slope, case["expect"]["params"]["x"], rtol=1e-10)
    assert_allclose(np.sqrt(variance), case["expect"]["bse"]["x"], rtol=1e-10)
