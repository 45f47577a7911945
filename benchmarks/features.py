"""Every public feature at three sizes, on awkward inputs, beside the fastest peer."""

import itertools
import pickle
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import statsmodels.formula.api as smf
from statsmodels.stats import diagnostic, stattools
from statsmodels.stats.anova import anova_lm
from statsmodels.stats.outliers_influence import variance_inflation_factor

import formulareg
from benchmarks import floors, peers
from benchmarks.harness import Contender, Workload
from benchmarks.synthetic import formula, numeric, predictors, with_factors

SIZES = (200, 20_000, 2_000_000)
PLAIN, MIXED = formula(8), formula(4, "g")
_HYPOTHESIS = "x0 = x1, x2 = 0"
_SERIAL = itertools.count()


def _mixed(rows: int, seed: int) -> pd.DataFrame:
    return with_factors(numeric(rows, 4, seed), seed, g=6, h=4)


def _with_gaps(rows: int, seed: int) -> pd.DataFrame:
    frame = numeric(rows, 8, seed)
    return frame.mask(np.random.default_rng(seed).random(frame.shape) < 0.01)


def _collinear(rows: int, seed: int) -> pd.DataFrame:
    frame = numeric(rows, 8, seed)
    return frame.assign(x7=frame.x0 + 1e-4 * frame.x7)


def _renamed(rows: int, seed: int) -> pd.DataFrame:
    serial = next(_SERIAL)
    return _mixed(rows, seed).rename(columns={"x0": f"v{serial}", "g": f"g{serial}"})


def _fresh_formula(data: pd.DataFrame) -> str:
    return f"y ~ {data.columns[0]} + x1 + x2 + x3 + {data.columns[5]}"


def _clustered(rows: int, seed: int) -> pd.DataFrame:
    random = np.random.default_rng([seed, 3])
    state, year, n = (random.integers(low, high, rows) for low, high in [(0, 30), (0, 6), (1, 9)])
    return numeric(rows, 4, seed).assign(state=state, year=year, n=n)


def _with_errors() -> Iterator[tuple[Any, ...]]:
    """The peers' clustered errors are CR1, which is less work, and too small with few clusters."""
    text, by_state = formula(4), {"vcov": {"CRV1": "state"}}
    theirs = peers.fixest(text, **by_state), peers.statsmodels(text, cluster="state")
    yield "30 clusters", peers.ours(text, cluster="state"), *theirs
    yield (
        "30 clusters, two absorbed effects",
        peers.ours(text, cluster="state", absorb=["state", "year"]),
        peers.fixest(f"{text} | state + year", **by_state),
    )
    yield "30 clusters, CR2", peers.ours(text, cluster="state", se="CR2"), *theirs
    yield (
        "`Frequency`",
        peers.ours(text, weights=formulareg.Frequency("n")),
        peers.fixest(text, weights="n", weights_type="fweights"),
    )
    yield (
        "`Sampling`",
        peers.ours(text, weights=formulareg.Sampling("n")),
        peers.statsmodels(text, "n", cov_type="HC3"),
        peers.fixest(text, weights="n", vcov="HC3"),
    )


def _panel(rows: int, seed: int) -> pd.DataFrame:
    """Twenty years of each firm, with no gaps, since pandas' shift would step over them."""
    firm, year = np.divmod(np.arange(rows), 20)
    return numeric(rows, 2, seed).assign(firm=firm, year=2000 + year)


def lags(rows: int = 1_000_000) -> Iterator[Workload]:
    """pandas is spared its sort where the rows are in order already."""
    theirs = peers.fixest("dy ~ a + b + c | firm + year", vcov={"CRV1": "firm"})
    ours = peers.ours(
        "diff(y) ~ lag(x0) + lag(x0, 2) + lag(x1)",
        panel=("firm", "year"),
        absorb=["firm", "year"],
        cluster="firm",
        se="CR1",
    )

    def shifted(data: pd.DataFrame) -> Any:
        by = data.groupby("firm")
        made = {"dy": by.y.diff(), "a": by.x0.shift(), "b": by.x0.shift(2), "c": by.x1.shift()}
        return theirs.run(data.assign(**made))

    peer = replace(theirs, name="pandas and pyfixest", run=shifted)
    yield Workload(f"Lags in a panel, {rows:,} rows", partial(_panel, rows), ours, [peer])
    yield Workload(
        f"Lags in a shuffled panel, {rows:,} rows",
        lambda seed: _panel(rows, seed).sample(frac=1, random_state=seed),
        ours,
        [replace(peer, run=lambda data: shifted(data.sort_values(["firm", "year"])))],
    )


def fits(rows: int) -> Iterator[Workload]:
    def case(
        name: str, make: Callable[[int, int], Any], ours: Contender, *others: Contender
    ) -> Workload:
        is_numeric = others[0].name == "polars-ds" and rows < 1_000_000
        floor = floors.fit(predictors(8)) if is_numeric else None
        name = f"{name}, {rows:,} rows"
        return Workload(name, lambda seed: make(rows, seed), ours, [*others], floor=floor)

    def by_formula(text: str) -> list[Contender]:
        # statsmodels takes most of a minute on a large factor, and is never the fastest there.
        slow = [peers.statsmodels(text)] if rows < 1_000_000 else []
        return [peers.ours(text), *slow, peers.fixest(text), peers.glum_with_covariance(text)]

    ours, columns = peers.ours(PLAIN), predictors(8)
    numeric_peers = [peers.polars(columns), peers.statsmodels(PLAIN)]
    yield case("Numeric", lambda n, s: numeric(n, 8, s), ours, *numeric_peers)
    yield case(
        "Missing values",
        _with_gaps,
        ours,
        peers.polars(columns, null_policy="skip"),
        peers.statsmodels(PLAIN),
    )
    yield case(
        "Weights",
        lambda n, s: numeric(n, 8, s).assign(w=np.random.default_rng(s).uniform(1, 3, n)),
        peers.ours(PLAIN, weights="w"),
        peers.fixest(PLAIN, weights="w"),
        peers.statsmodels(PLAIN, "w"),
    )
    yield case("Polars", lambda n, s: pl.from_pandas(numeric(n, 8, s)), ours, peers.polars(columns))
    yield case("Nearly collinear", _collinear, ours, *numeric_peers)
    yield case("R² near 1", lambda n, s: numeric(n, 8, s, noise=1e-5), ours, *numeric_peers)
    for name, dtypes in [
        ("Category", {"g": "category"}),
        (
            "Arrow dtypes",
            dict.fromkeys(["y", *predictors(4)], "double[pyarrow]") | {"g": "string[pyarrow]"},
        ),
        ("Object text", {"g": object}),
    ]:
        yield case(
            name, lambda n, s, dtypes=dtypes: _mixed(n, s).astype(dtypes), *by_formula(MIXED)
        )
    yield case("Splines", _mixed, *by_formula("y ~ bs(x0, df=6) + bs(x1, df=4) + x2"))
    yield case("Factor by factor", _mixed, *by_formula("y ~ g * h + x0"))
    yield case(
        "A new formula each call",
        _renamed,
        peers.ours(_fresh_formula),
        peers.statsmodels(_fresh_formula)
        if rows < 1_000_000
        else peers.glum_with_covariance(_fresh_formula),
    )
    yield from (case(name, _clustered, *contenders) for name, *contenders in _with_errors())
    if rows > 2_000:
        yield case(
            "2,000 levels",
            lambda n, s: with_factors(numeric(n, 3, s), s, f=2_000),
            peers.ours(formula(3, "f")),
            peers.glum_with_covariance(formula(3, "f")),
        )


def _their_means(result: Any, data: pd.DataFrame) -> Any:
    grid = pd.DataFrame({"g": sorted(data.g.unique())}).assign(**data[predictors(4)].mean())
    table = result.get_prediction(grid).summary_frame()
    return table["mean"], table["mean_se"]


def _their_influence(result: Any, data: pd.DataFrame) -> Any:
    influence = result.get_influence()
    return influence.hat_matrix_diag, influence.cooks_distance[0]


def _their_intervals(result: Any, data: pd.DataFrame) -> Any:
    return result.get_prediction(data).conf_int(obs=True).T


def _their_vif(result: Any) -> list[float]:
    design = result.model.exog
    return [variance_inflation_factor(design, column) for column in range(1, design.shape[1])]


def _their_checks(result: Any, data: pd.DataFrame) -> None:
    design = result.model.exog
    diagnostic.linear_reset(result, power=3)
    diagnostic.het_breuschpagan(result.resid, design)
    stattools.jarque_bera(result.resid)
    stattools.durbin_watson(result.resid)
    _their_influence(result, data)
    _their_vif(result)


def _their_sensitivity(result: Any, data: pd.DataFrame) -> None:
    """The same questions by hand: robust errors, the median, and one refit for each coefficient."""
    design, response = result.model.exog, result.model.endog
    result.get_robustcov_results("HC3")
    smf.quantreg(MIXED, data).fit()
    pulls = design @ np.asarray(result.normalized_cov_params) * result.resid.to_numpy()[:, None]
    for row in set(np.abs(pulls).argmax(axis=0)):
        type(result.model)(np.delete(response, row), np.delete(design, row, axis=0)).fit()


def members(rows: int, folder: Path) -> Iterator[Workload]:
    """Each call is on a new fit, which is made outside the timing."""

    def case(
        name: str,
        ours: Callable[..., Any],
        theirs: Callable[..., Any] | None,
        before: Callable[[Any], Any] = lambda result: result,
        answer: Callable[[Any], Any] = lambda result: result,
        floor: Contender | None = None,
    ) -> Workload:
        def prepared(fit: Callable[..., Any]) -> Callable[[Any], Any]:
            return lambda data: (before(fit(MIXED, data)), data)

        their_fit = prepared(lambda *arguments: smf.ols(*arguments).fit())
        return Workload(
            f"{name}, {rows:,} rows",
            lambda seed: _mixed(rows, seed).astype({"g": "category"}),
            Contender("", lambda pair: ours(*pair), prepared(formulareg.fit), answer),
            [Contender("statsmodels", lambda pair: theirs(*pair), their_fit)] if theirs else [],
            floor=floor if rows < 1_000_000 else None,
        )

    def nothing(_: Any) -> None:
        return None

    def saved(result: Any) -> Path:
        result.save(folder / "model")
        return folder / "model"

    one_row = lambda result, data: (result.predict(data[:1]),)  # noqa: E731
    every_row = lambda result, data: (result.predict(data),)  # noqa: E731
    summary = lambda result, data: nothing(str(result.summary()))  # noqa: E731
    yield case("`predict`, first call, one row", one_row, one_row)
    yield case("`predict`, every row", every_row, every_row)
    yield case(
        "`predict_interval`, every row",
        lambda r, d: r.predict_interval(d),
        _their_intervals,
        answer=lambda table: (table.lower, table.upper),
    )
    yield case("`summary`", summary, summary)
    yield case(
        "`anova`",
        lambda r, d: (np.sort(r.anova().F),),
        lambda r, d: (np.sort(anova_lm(r, typ=2).F[:-1]),),
    )
    yield case("`means`", lambda r, d: r.means("g").to_numpy().T, _their_means)
    yield case(
        "`contrasts`",
        lambda r, d: r.contrasts("g", adjust="holm"),
        lambda r, d: (r.t_test_pairwise("g", "holm").result_frame["std err"].sort_values(),),
        answer=lambda table: (table.se.sort_values(),),
    )
    yield case(
        "`test`",
        lambda r, d: (r.test(_HYPOTHESIS).fvalue,),
        lambda r, d: (r.f_test(_HYPOTHESIS).fvalue,),
    )
    yield case("`vif`", lambda r, d: nothing(r.vif()), lambda r, d: nothing(_their_vif(r)))
    yield case(
        "`influence`",
        lambda r, d: r.influence(),
        _their_influence,
        answer=lambda table: (table.leverage, table.cooks_d),
        floor=floors.influence(),
    )
    yield case("`checks`", lambda r, d: nothing(r.checks()), _their_checks)
    yield case("`sensitivity`", lambda r, d: nothing(r.sensitivity()), _their_sensitivity)
    yield case("`stability`", lambda r, d: nothing(r.stability()), None)
    yield case("`plot`", lambda r, d: nothing(r.plot()), None)
    yield case("`report`", lambda r, d: nothing(r.report(folder / "report.html")), None)
    yield case(
        "`save`",
        lambda r, d: nothing(saved(r)),
        lambda r, d: nothing(saved(r)),
        floor=floors.save(folder / "bare"),
    )
    yield case(
        "`load`",
        lambda path, d: nothing(formulareg.load(path)),
        lambda path, d: nothing(pickle.loads(path.read_bytes())),
        saved,
    )
