"""How often each default rejects a true null, and how often its interval covers the truth.

`python -m benchmarks.calibration` prints the table in docs/calibration.md. All the data is
synthetic. A design draws `x` and noise `y`, so that the true coefficient of `x` is zero.
"""

import argparse
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd
from scipy import signal, special

from formulareg import ConvergenceError, Frequency, Loss, NeweyWest, Repeated, Sampling, fit, pool

ALPHA = 0.05
HUBER = Loss(
    lambda r: np.where(abs(r) <= 1.345, r**2 / 2, 1.345 * (abs(r) - 1.345 / 2)),
    lambda r: np.clip(r, -1.345, 1.345),
    name="Huber",
)


def coefficient(result):
    """The p-value and the limits of what is tested."""
    return [result.pvalues["x"], *result.conf_int().loc["x"]]


def joint(result):
    return result.anova().loc["arm", "p"], np.nan, np.nan


def joint_ratio(result):
    return result.anova(method="lr").loc["arm", "p"], np.nan, np.nan


def all_slopes(result):
    return (
        result.test(", ".join(f"{name} = 0" for name in result.params.index[1:])).pvalue,
        np.nan,
        np.nan,
    )


def every_pair(result):
    """The family of contrasts errs if any of them does."""
    table = result.contrasts("arm")
    return table.p.min(), table.lower.max(), table.upper.min()


def last(result):
    return [result.pvalues.iloc[-1], *result.conf_int().iloc[-1]]


def last_term(result):
    return result.anova().p.iloc[-1], np.nan, np.nan


def average_effect(**options):
    def measure(result):
        row = result.effect("x", **options).iloc[0]
        return row.p, *(row[["lower", "upper"]] - ("scale" in options))

    return measure


def against_control(result):
    table = result.contrasts("arm", adjust="dunnett")
    return table.p.min(), table.lower.max(), table.upper.min()


def interaction(result):
    return result.subgroups("x", "z0 > 1").interaction_p.iloc[0], np.nan, np.nan


def imputed(draw, times=5):
    """A third of y is lost, more where z0 is high. Each copy draws it from the posterior."""

    def copies(random):
        data = pd.DataFrame(draw(random))
        data["z0"] = random.normal(size=len(data))
        data["y"] += data.z0
        is_lost = ((data.z0 + random.logistic(size=len(data)) > 0.8) & (data.index >= 4)).to_numpy()
        arms = pd.get_dummies(data.get("arm", data.x * 0), drop_first=True)
        x = np.column_stack([np.ones(len(data)), data.x * ("arm" not in data), data.z0, arms])
        x = x[:, x.any(axis=0)].astype(float)
        inverse = np.linalg.pinv(x[~is_lost])
        residuals = data.y[~is_lost] - x[~is_lost] @ inverse @ data.y[~is_lost]
        found = []
        for _ in range(times):
            sd = np.sqrt(residuals @ residuals / random.chisquare(len(residuals) - x.shape[1]))
            centres = x @ inverse @ random.normal(data.y[~is_lost], sd)
            found.append(data.assign(y=data.y.mask(is_lost, random.normal(centres, sd))))
        return found

    return copies


def control(result):
    return [result.pvalues["w"], *result.conf_int().loc["w"]]


def instrumented(count, strength, instruments=1, groups=None, spread=False):
    """x's and y's errors have a correlation of 0.8. `strength` is the mean F, less one."""

    def draw(random):
        g = np.arange(count) % (groups or count)
        w, v, u, *z = random.normal(size=(instruments + 3, count)) + random.normal(
            size=(instruments + 3, count)
        )[:, g] * bool(groups)
        size = np.abs(z[0]) if spread else 1.0
        x = np.sum(z, axis=0) * np.sqrt(strength / (groups or count)) + w + v * size
        columns = {f"z{place}": own for place, own in enumerate(z)}
        return {"x": x, "w": w, "y": (0.8 * v + 0.6 * u) * size, "g": g, "half": w > 0, **columns}

    return draw


def by_instruments(name, draw, count=1, measure=coefficient, **options):
    right = " + ".join(f"z{place}" for place in range(count))
    return Design(name, draw, options | {"instruments": f"x ~ {right}"}, None, "y ~ x + w", measure)


def between(result):
    return np.nan, *(result.other_params.iloc[0, 2:] - 0.7)


def variance(result):
    return np.nan, *np.subtract(result.sigma2_interval(), 1)


@dataclass(frozen=True)
class Design:
    """`usual` holds the options that give what other packages report by default."""

    name: str
    draw: Callable
    options: dict = field(default_factory=dict)
    usual: dict | None = None
    formula: str = "y ~ x"
    measure: Callable = coefficient
    is_known_miss: bool = False


NOISE = {
    "normal": lambda random, n: random.normal(size=n),
    "heavy": lambda random, n: random.standard_t(2, n),
    "skewed": lambda random, n: random.lognormal(size=n),
    "two humps": lambda random, n: random.normal(size=n) + random.choice([-2, 2], n),
    "ratings": lambda random, n: random.choice(5, n, p=[0.1, 0.4, 0.3, 0.1, 0.1]),
    "counts": lambda random, n: random.poisson(3.67, n),
    "rounded": lambda random, n: np.floor(20 * random.normal(size=n)),
}


def rows(count, treated=None, noise="normal", spread=1.0):
    """Independent rows. Without `treated`, x is a skewed number."""

    def draw(random):
        x = random.lognormal(size=count) if treated is None else 1.0 * (np.arange(count) < treated)
        y = NOISE[noise](random, count) * np.where(x == 1, spread, 1.0)
        return {"x": x, "y": y, "pair": np.arange(count) // 2}

    return draw


def crowded(count, noise, others=5):
    """Independent rows with further predictors, z0 and so on, that have no effect either."""

    def draw(random):
        names = ["x", *(f"z{place}" for place in range(others))]
        columns = dict(zip(names, random.normal(size=(len(names), count))))
        return columns | {"y": NOISE[noise](random, count)}

    return draw


def beyond(name, quantile, draw, spread=None, **more):
    """Noise that is scaled by `spread` must have its quantile at zero, so that x has no effect."""

    def uneven(random):
        data = draw(random)
        return data | {"y": (data["y"] - special.ndtri(quantile)) * spread(data["x"])}

    options = {"quantile": quantile, **more.pop("options", {})}
    name = f"{quantile}: {name}"
    return Design(
        name,
        uneven if spread else draw,
        options,
        {"se": "CR1" if "cluster" in options else "HC0"},
        **more,
    )


def wide_arms(random):
    """Only the first arm is large, and the others have five times its spread."""
    arm = np.repeat(list("abcde"), [200, 15, 15, 15, 15])
    x, y = random.normal(size=(2, len(arm)))
    site = random.choice(list("uvwxyz"), len(arm))
    return {"arm": arm, "site": site, "x": x, "y": y * np.where(arm == "a", 1, 5)}


def humped_clusters(random):
    """Each cluster lies wholly in one of two humps."""
    data = clusters([10] * 40, 20)(random)
    return data | {"y": data["y"] + random.choice([-4, 4], 40)[data["g"]]}


def clusters(sizes, treated=None, noise="normal", arms=2):
    """A third of the variance is shared in a cluster. Without `treated`, so is half of x's."""

    def draw(random):
        g = np.repeat(np.arange(len(sizes)), sizes)
        x = random.normal(size=len(sizes))[g] + random.normal(size=len(g))
        y = 0.7 * NOISE[noise](random, len(sizes))[g] + NOISE[noise](random, len(g))
        arm = pd.Categorical(g % arms)
        x = x if treated is None else 1.0 * (g < treated)
        return {"g": g, "x": x, "y": y, "arm": arm, "pair": g // 2, "odd": g % 2}

    return draw


def panel(units, periods, treated, keep=1.0):
    """A law from the middle period on, autocorrelated errors, and populations as weights."""

    def draw(random):
        g, t = np.divmod(np.arange(units * periods), periods)
        y = signal.lfilter([1], [1, -0.6], random.normal(size=(units, periods))).ravel()
        x = 1.0 * ((g < treated) & (t >= periods // 2))
        frame = pd.DataFrame({"g": g, "t": t, "x": x, "y": y, "w": random.lognormal(size=units)[g]})
        return frame[random.random(len(g)) < keep]

    return draw


def two_way(first, second, in_x, in_y):
    """`in_x` and `in_y` are the sizes of the two shared parts."""

    def draw(random):
        g, t = np.divmod(np.arange(first * second), second)

        def column(sizes):
            shared = sizes[0] * random.normal(size=first)[g]
            return shared + sizes[1] * random.normal(size=second)[t] + random.normal(size=len(g))

        return {"g": g, "t": t, "x": column(in_x), "y": column(in_y)}

    return draw


def survey(count, spread):
    def draw(random):
        x, y = random.normal(size=(2, count))
        return {"x": 1.0 * (x > 0), "y": y, "w": random.lognormal(0, spread, count)}

    return draw


def rare_events(count, size, treated, rate):
    def draw(random):
        g = np.repeat(np.arange(count), size)
        y, w = random.random(len(g)) < rate, random.uniform(1, 3, len(g))
        return {"g": g, "x": 1.0 * (g < treated), "y": 1.0 * y, "w": w}

    return draw


def skewed_effects(random):
    g = np.arange(1200) // 2
    return {
        "g": g,
        "x": 1.0 * (g < 20),
        "y": random.lognormal(size=600)[g] + random.normal(0, 0.3, 1200),
    }


def movers(random):
    """Workers seen twice, in so many firms that the effects take most of the rows."""
    g, t = np.arange(1200) // 2, random.integers(450, size=1200)
    return {"g": g, "t": t, "x": random.normal(size=1200), "y": random.normal(size=1200)}


def tallied(random):
    frame = pd.DataFrame({"x": np.arange(300) % 2, "y": NOISE["ratings"](random, 300)})
    return frame.value_counts().rename("n").reset_index()


def series(count, correlation):
    def draw(random):
        x, y = signal.lfilter([1], [1, -correlation], random.normal(size=(2, count + 30)))[:, 30:]
        return {"x": x, "y": y, "block": np.arange(count) * 5 // count}

    return draw


def linked_units(units, periods, correlation):
    """Every unit answers, in its own measure, to shared shocks that persist."""

    def draw(random):
        shocks = series(periods, correlation)(random)
        unit, time = np.divmod(np.arange(units * periods), periods)
        exposure = random.normal(1, 0.5, units)[unit]
        own = {name: exposure * shocks[name][time] + random.normal(size=len(unit)) for name in "xy"}
        return own | {"unit": unit, "time": time}

    return draw


def driscoll_kraay(periods, correlation, lags, **settings):
    name = f"{periods} periods, correlation {correlation}, `NeweyWest({lags})`"
    options = {"panel": ("unit", "time"), "absorb": "unit", "se": NeweyWest(lags)}
    usual = {"se": "CR1", "cluster": "unit"}
    return Design(name, linked_units(30, periods, correlation), options, usual, **settings)


def outcome(draw, make):
    """The rows of another design, with the outcome that `make` gives from their noise."""

    def drawn(random):
        data = dict(draw(random))
        count = len(data["x"])
        shared = random.normal(size=count)[data["g"]] if "g" in data else np.zeros(count)
        others = {f"z{i}": random.normal(size=count) for i in range(5)}
        return data | others | make(random, shared + 0.3 * others["z0"])

    return drawn


def times(noise, censored):
    """Follow-up ends at random, for about this share of the rows."""

    def make(random, eta):
        logs = eta + 0.7 * noise(random, len(eta))
        ends = random.normal(size=len(eta))
        ends += np.quantile(logs - ends, 1 - censored)
        return {"y": np.exp(np.minimum(logs, ends)), "seen": logs <= ends}

    return make


def yes_or_no(share):
    return lambda random, eta: {
        "y": random.random(len(eta)) < special.expit(eta + special.logit(share))
    }


def counts(mean, extra=0.0, zeros=0.0):
    """`extra` is the variance of each row's own rate, as a share of its mean's square."""

    def make(random, eta):
        rates = mean * np.exp(eta) * (random.random(len(eta)) >= zeros)
        rates *= random.gamma(1 / extra, extra, len(eta)) if extra else 1.0
        return {"y": random.poisson(rates)}

    return make


def litters(random, eta):
    yes = random.binomial(20, special.expit(eta + random.normal(size=len(eta))))
    return {"yes": yes, "no": 20 - yes}


def many_risks(random):
    """Forty predictors, of which a third matter, for about 100 events."""
    data = crowded(200, "normal", 39)(random)
    eta = 0.4 * sum(data[f"z{place}"] for place in range(13))
    return data | yes_or_no(0.5)(random, eta)


def seen_once(random, eta):
    """Each row is known only to be above or below the moment at which it was seen."""
    y, seen = eta + random.normal(size=len(eta)), random.normal(size=len(eta))
    return {"lower": np.where(y > seen, seen, np.nan), "upper": np.where(y > seen, np.nan, seen)}


def costs(random, eta):
    return {"y": np.exp(eta + random.normal(size=len(eta)))}


def by_family(name, draw, family, formula="y ~ x + z0", is_known_miss=False, **options):
    usual = {"se": "CR1" if "cluster" in options else "classical"}
    options |= {"family": family}
    return Design(name, draw, options, usual, formula, is_known_miss=is_known_miss)


def clustered(name, draw, usual=None, **more):
    options = {"cluster": "g"} | more.pop("options", {})
    return Design(name, draw, options, usual or {"se": "CR1"}, **more)


EFFECTS, MEDIAN = {"absorb": ["g", "t"]}, {"loss": "absolute"}
BOTH, ARMS = {"cluster": ["g", "t"]}, "y ~ arm"
EXTREME = lambda random, n: np.log(random.exponential(size=n))  # noqa: E731
LOGISTIC = lambda random, n: random.logistic(size=n)  # noqa: E731
SURV, SURV_WIDE = "Surv(y, seen) ~ x + z0", "Surv(y, seen) ~ x + z0 + z1 + z2 + z3 + z4"
WIDE = "y ~ x + z0 + z1 + z2 + z3 + z4"


def visits(patients):
    """Four visits. Patients differ in level and slope, and leave more often after a high value."""

    def draw(random):
        y = random.normal(size=(patients, 4)) + random.normal(size=(patients, 1))
        y += np.outer(random.normal(0, 0.7, patients), np.arange(4))
        y[:, 1:][(y[:, :3] + random.logistic(size=(patients, 3)) > 3).cumsum(axis=1) > 0] = np.nan
        g = np.repeat(np.arange(patients), 4)
        return {"y": y.ravel(), "g": g, "t": np.tile(np.arange(4), patients), "arm": g % 2 == 1}

    return draw


def crossed(groups, items):
    """x belongs to the items, and a fifth of the cells are empty."""

    def draw(random):
        g, item = np.divmod(random.permutation(groups * items)[groups * items // 5 :], items)
        y = random.normal(size=groups)[g] + random.normal(0, 0.5, items)[item]
        return {"y": y + random.normal(size=len(g)), "x": item % 2, "g": g, "item": item}

    return draw


def hazard_ratio(name, count, truth):
    """The first half of the rows are treated. With a real effect, the error in σ counts too."""

    def make(random, eta):
        treated = np.arange(count) < count // 2
        return times(EXTREME, 0.3)(random, eta - 0.7 * np.log(truth) * treated)

    def measure(result):
        row = result.effect("x", scale="hazard_ratio", margin=truth).iloc[0]
        return row.p, *(row[["lower", "upper"]] - truth)

    return Design(name, outcome(rows(count, count // 2), make), {}, None, SURV, measure)


def mixed(name, draw, formula, measure=coefficient, **options):
    """By default, and by Kenward and Roger's method."""
    return [
        Design(name + suffix, draw, options | {"se": se}, None, formula, measure)
        for suffix, se in [("", None), (', `se="KR"`', "KR")]
    ]


VISITS = Repeated("g", "t")
DESIGNS = {
    "Independent rows": [
        Design("12 rows", rows(12)),
        Design("3 treated of 60", rows(60, 3)),
        Design("Heavy tails (t, 2 df), 30 rows", rows(30, noise="heavy")),
        Design("Skewed errors, 10 treated of 60", rows(60, 10, "skewed")),
        Design("Ratings, 20 treated of 100", rows(100, 20, "ratings")),
        Design("σ², 40 rows in absorbed pairs", rows(40), {"absorb": "pair"}, measure=variance),
        Design("10 of 60 with three times the spread", rows(60, 10, spread=3), is_known_miss=True),
        Design('The same with `se="jackknife"`', rows(60, 10, spread=3), {"se": "jackknife"}),
    ],
    "`cluster=`": [
        clustered("60 even", clusters([10] * 60, 30)),
        clustered("6 even", clusters([10] * 6, 3)),
        clustered("4 even, x varies within them", clusters([20] * 4)),
        clustered("3 treated of 30", clusters([10] * 30, 3)),
        clustered("4 treated of 1,000", clusters([4] * 1000, 4)),
        clustered("One of 500 rows, 29 of 10", clusters([500] + [10] * 29, 15)),
        clustered("Sizes from 1 to 200", clusters(np.geomspace(1, 200, 20).astype(int))),
        clustered("Heavy tails, 12 even", clusters([10] * 12, 6, "heavy")),
        clustered(
            "40 in absorbed pairs",
            lambda random: (data := clusters([10] * 40)(random)) | {"x": data["odd"]},
            options={"absorb": "pair"},
        ),
        clustered("Two-way effects, 1 treated of 30", panel(30, 10, 1), options=EFFECTS),
        clustered("Two-way effects, 2 treated of 30", panel(30, 10, 2), options=EFFECTS),
        clustered("The same, 5 treated, unbalanced", panel(30, 10, 5, 0.7), options=EFFECTS),
        clustered(
            "The same, 10 treated, population weights",
            panel(30, 10, 10),
            options=EFFECTS | {"weights": "w"},
        ),
        clustered("600 workers twice, in 450 absorbed firms", movers, options=EFFECTS),
        clustered("Rare events, 5 treated of 100", rare_events(100, 5, 5, 0.05)),
        clustered(
            "Lognormal cluster effects, 20 treated of 600", skewed_effects, is_known_miss=True
        ),
        clustered("F of 9 arms in 54", clusters([4] * 54, arms=9), formula=ARMS, measure=joint),
        clustered("F of 25 arms in 300", clusters([2] * 300, arms=25), formula=ARMS, measure=joint),
        clustered("F of 4 arms in 16", clusters([10] * 16, arms=4), formula=ARMS, measure=joint),
        clustered(
            "Tukey, 3 arms in 9", clusters([10] * 9, arms=3), formula=ARMS, measure=every_pair
        ),
    ],
    "Two cluster columns": [
        clustered("20 × 10, nothing shared", two_way(20, 10, (0, 0), (0, 0)), options=BOTH),
        clustered(
            "10 × 10, a little shared", two_way(10, 10, (0.3, 0.3), (0.3, 0.3)), options=BOTH
        ),
        clustered("30 × 6, much shared", two_way(30, 6, (1, 1), (1, 1)), options=BOTH),
        clustered(
            "8 × 8, x by one and y by the other", two_way(8, 8, (0, 1), (1, 0)), options=BOTH
        ),
        clustered("20 × 10, both absorbed", panel(20, 10, 10), options=BOTH | EFFECTS),
    ],
    "Weights": [
        Design(
            "`Sampling`, 60 rows", survey(60, 0.7), {"weights": Sampling("w")}, {"weights": "w"}
        ),
        Design(
            "`Sampling`, 400 rows, very uneven",
            survey(400, 1.5),
            {"weights": Sampling("w")},
            {"weights": "w"},
        ),
        Design(
            "`Sampling`, rare events, 20 treated of 1,000",
            rare_events(1000, 1, 20, 0.1),
            {"weights": Sampling("w")},
            {"se": "HC1"},
        ),
        Design(
            "`Sampling`, two-way effects, 3 treated of 100",
            panel(100, 2, 3),
            EFFECTS | {"weights": Sampling("w")},
            {"se": "HC1"},
        ),
        Design("`Frequency`, 300 ratings", tallied, {"weights": Frequency("n")}),
    ],
    "Absolute loss": [
        Design("20 rows", rows(20), MEDIAN),
        Design("Heavy tails, 200 rows", rows(200, 100, "heavy"), MEDIAN),
        Design("6 treated of 600, skewed", rows(600, 6, "skewed"), MEDIAN),
        Design("Rounded to a twentieth of σ", rows(400, 200, "rounded"), MEDIAN),
        Design("Ratings", rows(400, 200, "ratings"), MEDIAN, {"se": "HC0"}),
        Design("Counts, x a number", rows(400, noise="counts"), MEDIAN, {"se": "HC0"}),
        clustered("3 treated clusters of 30", clusters([10] * 30, 3), options=MEDIAN),
        Design("The median between two humps", rows(400, 200, "two humps"), MEDIAN),
        clustered(
            "The same, with 40 clusters that each lie in one", humped_clusters, options=MEDIAN
        ),
        Design(
            "4 arms of 15 with 5 times the spread, `Sum` coding",
            wide_arms,
            MEDIAN,
            {"se": "HC0"},
            "y ~ site + x + C(arm, Sum)",
            last,
        ),
    ],
    "Quantiles": [
        beyond("40 rows", 0.9, rows(40, 20)),
        beyond("200 rows, heavy tails", 0.9, rows(200, 100, "heavy")),
        beyond("200 rows, skewed", 0.1, rows(200, 100, "skewed")),
        beyond("1,000 rows, spread rises with a skewed x", 0.9, rows(1000), lambda x: 0.3 + x),
        beyond("15 treated of 400, 3 times the spread", 0.9, rows(400, 15), lambda x: 1 + 2 * x),
        beyond("40 treated of 400, 3 times the spread", 0.9, rows(400, 40), lambda x: 1 + 2 * x),
        beyond("10 treated of 400, 3 times the spread", 0.75, rows(400, 10), lambda x: 1 + 2 * x),
        beyond("10 treated of 400, 3 times the spread", 0.5, rows(400, 10), lambda x: 1 + 2 * x),
        beyond(
            "Five arms of 40, joint test",
            0.9,
            clusters([1] * 200, arms=5),
            formula=ARMS,
            measure=all_slopes,
        ),
        beyond("30 clusters", 0.9, clusters([10] * 30, 15), options={"cluster": "g"}),
        beyond("4 treated clusters of 30", 0.9, clusters([20] * 30, 4), options={"cluster": "g"}),
        beyond("1,000 rows, skewed", 0.99, rows(1000, 500, "skewed")),
        beyond(
            "200 treated of 2,000, 3 times the spread", 0.99, rows(2000, 200), lambda x: 1 + 2 * x
        ),
        beyond("20 clusters of 100", 0.99, clusters([100] * 20, 10), options={"cluster": "g"}),
        beyond("20 treated of 400", 0.99, rows(400, 20)),
    ],
    "Huber's loss": [
        Design("15 rows, heavy tails", rows(15, noise="heavy"), {"loss": HUBER}, {"se": "HC1"}),
        Design("3 treated of 60", rows(60, 3), {"loss": HUBER}, {"se": "HC1"}),
        clustered("6 clusters", clusters([10] * 6, 3), options={"loss": HUBER}),
    ],
    "Autocorrelated series (0.7)": [
        Design("50 rows, no option", series(50, 0.7), is_known_miss=True),
        Design(
            "50 rows, `NeweyWest(4)`", series(50, 0.7), {"se": NeweyWest(4)}, is_known_miss=True
        ),
        Design("50 rows, clustered in 5 blocks", series(50, 0.7), {"cluster": "block"}),
        Design("1,000 rows, `NeweyWest(25)`", series(1000, 0.7), {"se": NeweyWest(25)}),
    ],
    "Driscoll–Kraay, 30 units with shared shocks": [
        driscoll_kraay(100, 0.3, 4),
        driscoll_kraay(40, 0, 1),
        driscoll_kraay(40, 0.3, 3),
        driscoll_kraay(10, 0, 1, is_known_miss=True),
        driscoll_kraay(20, 0.7, 2, is_known_miss=True),
    ],
    "Student's t": [
        by_family("Student, 30 rows, heavy tails", rows(30, 15, "heavy"), "student", "y ~ x"),
        by_family("Student, 20 rows, bell curve", rows(20), "student", "y ~ x"),
        by_family(
            "Student, 4 treated of 100, heavy tails", rows(100, 4, "heavy"), "student", "y ~ x"
        ),
        by_family("Student, 200 rows, x skewed", rows(200, noise="heavy"), "student", "y ~ x"),
        by_family(
            "Student, 40 rows, 6 predictors, heavy tails", crowded(40, "heavy"), "student", WIDE
        ),
        by_family(
            "Student, 40 rows, 6 predictors, bell curve", crowded(40, "normal"), "student", WIDE
        ),
        by_family(
            "Student, 100 rows, 15 predictors, heavy tails",
            crowded(100, "heavy", 14),
            "student",
            "y ~ .",
        ),
    ],
    "Mixed models and `variance=`": [
        *mixed("6 even groups", clusters([10] * 6, 3), "y ~ x + (1 | g)"),
        *mixed("3 treated groups of 30", clusters([10] * 30, 3), "y ~ x + (1 | g)"),
        *mixed("8 groups of 2 to 100 rows", clusters([2, 100, 5, 30] * 2, 3), "y ~ x + (1 | g)"),
        *mixed("Heavy tails, 12 groups", clusters([10] * 12, 6, "heavy"), "y ~ x + (1 | g)"),
        *mixed(
            "F of 4 arms in 12 uneven groups",
            clusters([3, 10, 25] * 4, arms=4),
            "y ~ arm + (1 | g)",
            joint,
        ),
        *mixed("Slopes, 10 patients with drop-out", visits(10), "y ~ arm * t + (t | g)", last),
        *mixed("Crossed, 8 by 6", crossed(8, 6), "y ~ x + (1 | g) + (1 | item)"),
        *mixed(
            "Unstructured, 24 patients with drop-out",
            visits(24),
            "y ~ arm * C(t)",
            last,
            repeated=VISITS,
        ),
        *mixed(
            "The same, F of arm by visit", visits(24), "y ~ arm * C(t)", last_term, repeated=VISITS
        ),
        Design(
            "`variance=`, 4 of 44 with three times the spread",
            rows(44, 4, spread=3),
            {"variance": "~ x"},
        ),
        Design(
            "`variance=`, 40 rows, two numbers",
            crowded(40, "normal", 1),
            {"variance": "~ x + z0"},
            {"se": "classical"},
            "y ~ x + z0",
        ),
        Design("`variance=`, 30 rows, x skewed", rows(30), {"variance": "~ log(x)"}),
        Design("The same with `reml=False`", rows(30), {"variance": "~ log(x)", "reml": False}),
        Design(
            "σ between 6 even groups", clusters([10] * 6, 3), {}, None, "y ~ x + (1 | g)", between
        ),
        Design(
            "σ between 8 groups of 2 to 100 rows",
            clusters([2, 100, 5, 30] * 2, 3),
            {},
            None,
            "y ~ x + (1 | g)",
            between,
        ),
        Design(
            "Slopes that vary, fitted without them, 60 patients",
            visits(60),
            {},
            None,
            "y ~ arm * t + (1 | g)",
            last,
            True,
        ),
    ],
    "Censored": [
        by_family(
            "Weibull, 20 rows, 30% censored",
            outcome(rows(20, 10), times(EXTREME, 0.3)),
            "weibull",
            SURV,
        ),
        by_family(
            "Weibull, 40 rows, 7 coefficients",
            outcome(rows(40, 20), times(EXTREME, 0.3)),
            "weibull",
            SURV_WIDE,
        ),
        by_family(
            "Weibull, 200 rows, 85% censored",
            outcome(rows(200, 100), times(EXTREME, 0.85)),
            "weibull",
            SURV,
        ),
        by_family(
            "Weibull, 5 treated of 100", outcome(rows(100, 5), times(EXTREME, 0.3)), "weibull", SURV
        ),
        by_family(
            "Weibull for lognormal times, 200 rows",
            outcome(rows(200, 100), times(NOISE["normal"], 0.3)),
            "weibull",
            SURV,
            is_known_miss=True,
        ),
        by_family(
            "Weibull, 12 clusters",
            outcome(clusters([10] * 12, 6), times(EXTREME, 0.3)),
            "weibull",
            SURV,
            cluster="g",
        ),
        by_family(
            "Lognormal, 25 rows, half censored",
            outcome(rows(25), times(NOISE["normal"], 0.5)),
            "lognormal",
            SURV,
        ),
        by_family(
            "Log-logistic, 30 rows",
            outcome(rows(30, 10), times(LOGISTIC, 0.3)),
            "loglogistic",
            SURV,
        ),
        by_family(
            "Gaussian, 30 rows, half under a limit",
            rows(30, 15),
            "gaussian",
            "censored(y, left=0) ~ x",
        ),
        by_family(
            "Gaussian, 60 rows, each above or below one moment",
            outcome(rows(60, 30), seen_once),
            "gaussian",
            "interval(lower, upper) ~ x + z0",
        ),
        by_family(
            "Student, 60 rows, a ceiling",
            rows(60, 30, "heavy"),
            "student",
            "censored(y, right=1) ~ x",
        ),
    ],
    "Tests of 5 arms in 40 rows": [
        Design(
            f"{name}, {test}",
            outcome(clusters([1] * 40, arms=5), make),
            {"family": family},
            {"se": "classical"},
            f"{response} ~ arm + z0",
            measure=measure,
        )
        for name, family, response, make in [
            ("Weibull", "weibull", "Surv(y, seen)", times(EXTREME, 0.3)),
            ("Student", "student", "y", lambda random, eta: {"y": eta + random.standard_t(3, 40)}),
        ]
        for test, measure in [("Wald's", joint), ("likelihood ratio", joint_ratio)]
    ],
    "Yes or no": [
        by_family("Logistic, 40 rows", outcome(rows(40, 20), yes_or_no(0.4)), "binomial"),
        by_family(
            "Logistic, 60 rows, 7 coefficients",
            outcome(rows(60, 30), yes_or_no(0.5)),
            "binomial",
            WIDE,
        ),
        by_family("Logistic, 200 rows, 41 coefficients", many_risks, "binomial", "y ~ .", True),
        by_family(
            "Logistic, 5% events, 60 treated of 600",
            outcome(rows(600, 60), yes_or_no(0.05)),
            "binomial",
        ),
        by_family(
            "Logistic, 3 treated clusters of 30",
            outcome(clusters([20] * 30, 3), yes_or_no(0.4)),
            "binomial",
            cluster="g",
        ),
        by_family("Probit, 60 rows, x skewed", outcome(rows(60), yes_or_no(0.3)), "probit"),
        by_family(
            "`cbind`, 20 overdispersed groups",
            outcome(rows(20, 10), litters),
            "binomial",
            "cbind(yes, no) ~ x + z0",
        ),
    ],
    "Effects, subgroups and imputations": [
        *(
            Design(name, draw, {"family": family}, None, "y ~ x + z0", measure)
            for name, draw, family, measure in [
                (
                    "Risk difference, 40 rows",
                    outcome(rows(40, 20), yes_or_no(0.4)),
                    "binomial",
                    average_effect(),
                ),
                (
                    "The same, 10% events, 40 treated of 400",
                    outcome(rows(400, 40), yes_or_no(0.1)),
                    "binomial",
                    average_effect(),
                ),
                (
                    "Risk ratio, 80% events, 100 rows",
                    outcome(rows(100, 50), yes_or_no(0.8)),
                    "binomial",
                    average_effect(scale="ratio"),
                ),
                (
                    "Slope of a risk, 60 rows, x skewed",
                    outcome(rows(60), yes_or_no(0.3)),
                    "binomial",
                    average_effect(),
                ),
                (
                    "Difference in costs, 10 treated of 200",
                    outcome(rows(200, 10), costs),
                    "gamma",
                    average_effect(),
                ),
                (
                    "Interaction in a logistic fit, a sixth of 300 rows",
                    outcome(rows(300, 150), yes_or_no(0.4)),
                    "binomial",
                    interaction,
                ),
            ]
        ),
        hazard_ratio("Hazard ratio, 40 rows, 30% censored", 40, 1.0),
        hazard_ratio("The same, tested against a true ratio of 3", 40, 3.0),
        Design(
            "Dunnett, 3 arms in 9 rows",
            clusters([1] * 9, arms=3),
            formula=ARMS,
            measure=against_control,
        ),
        Design("Pooled, 30 rows, 5 imputations", imputed(rows(30, 15)), formula="y ~ x + z0"),
        Design(
            "Pooled, F of 4 arms in 40 rows",
            imputed(clusters([1] * 40, arms=4)),
            formula="y ~ arm + z0",
            measure=joint,
        ),
    ],
    "Instruments": [
        by_instruments("Irrelevant, 200 rows", instrumented(200, 0)),
        by_instruments("Weak (F near 3)", instrumented(200, 2)),
        by_instruments("The same, an exogenous coefficient", instrumented(200, 2), measure=control),
        by_instruments("Middling (F near 16)", instrumented(200, 15)),
        by_instruments("At the switch (F near 100)", instrumented(400, 99)),
        by_instruments("Strong (F near 400)", instrumented(400, 400)),
        by_instruments("10 weak ones", instrumented(200, 2, 10), 10),
        by_instruments(
            "Weak, uneven spread, the jackknife", instrumented(200, 6, spread=True), se="jackknife"
        ),
        by_instruments("Weak, 20 clusters", instrumented(200, 2, groups=20), cluster="g"),
        by_instruments(
            "The same with 3, an exogenous coefficient",
            instrumented(200, 2, 3, 20),
            3,
            control,
            cluster="g",
        ),
        by_instruments("Strong, 20 clusters", instrumented(200, 100, groups=20), cluster="g"),
        Design(
            "Two endogenous columns, strong",
            instrumented(400, 120),
            {"instruments": "x ~ z0 * half"},
            None,
            "y ~ x * half + w",
        ),
    ],
    "Counts and amounts": [
        by_family("Poisson, 30 rows", outcome(rows(30, 15), counts(2)), "poisson"),
        by_family(
            "Poisson, rare events, 50 treated of 500",
            outcome(rows(500, 50), counts(0.06)),
            "poisson",
        ),
        by_family(
            "Poisson, overdispersed, 60 rows", outcome(rows(60, 30), counts(5, 1)), "poisson"
        ),
        by_family("Poisson, overdispersed, x skewed", outcome(rows(200), counts(5, 1)), "poisson"),
        by_family(
            "Poisson, overdispersed, 10 treated of 200",
            outcome(rows(200, 10), counts(5, 1)),
            "poisson",
        ),
        by_family(
            "Poisson, 20 clusters",
            outcome(clusters([10] * 20, 10), counts(3)),
            "poisson",
            cluster="g",
        ),
        by_family(
            "Negative binomial, 30 rows", outcome(rows(30, 15), counts(5, 1)), "negative_binomial"
        ),
        by_family(
            "Negative binomial, 40% extra zeros",
            outcome(rows(100, 50), counts(5, 0.3, 0.4)),
            "negative_binomial",
        ),
        by_family("Gamma for lognormal costs, 60 rows", outcome(rows(60, 30), costs), "gamma"),
        by_family(
            "Gamma for lognormal costs, 10 treated of 200", outcome(rows(200, 10), costs), "gamma"
        ),
    ],
}


def simulate(design, runs, options=None):
    """The shares of runs that reject, that cover, and that give neither a test nor an interval."""
    found = []
    with warnings.catch_warnings(action="ignore"):
        for seed in range(runs):
            data = design.draw(np.random.default_rng(seed))
            try:
                run = partial(fit, design.formula, **design.options | (options or {}))
                is_imputed = isinstance(data, list)
                found.append(design.measure(pool(map(run, data)) if is_imputed else run(data)))
            except ConvergenceError:  # a small sample's likelihood can lack a maximum
                found.append([np.nan] * 3)
    p, lower, upper = np.array(found, float).T
    is_given = ~np.isnan(lower)
    withheld = np.mean(np.isnan(p) & ~is_given)
    rejected = np.mean(p < ALPHA) if withheld or not np.isnan(p).all() else np.nan
    covers = ((lower <= 0) & (upper >= 0))[is_given]
    return rejected, covers.mean() if is_given.mean() > ALPHA else np.nan, withheld


def flagged(design, runs):
    """The share of runs in which checks() calls for caution or finds a problem."""
    draws = (design.draw(np.random.default_rng(seed)) for seed in range(runs))
    verdicts = (fit(design.formula, data, **design.options).checks().verdict for data in draws)
    return np.mean([verdict.isin(["caution", "problem"]).any() for verdict in verdicts])


def percent(share, bold=False):
    return "" if np.isnan(share) else f"**{share:.1%}**" if bold else f"{share:.1%}"


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.calibration", description=__doc__)
    parser.add_argument("--runs", type=int, default=4000)
    parser.add_argument("--only", default="", help="just the groups whose names contain this")
    arguments = parser.parse_args()
    print(
        "| Design | False positives | Coverage | No error given | Usual errors' false positives |"
    )
    print("|:--|--:|--:|--:|--:|")
    for group, designs in DESIGNS.items():
        if arguments.only not in group:
            continue
        print(f"| **{group}** | | | | |")
        for design in designs:
            rejected, covered, withheld = simulate(design, arguments.runs)
            usual = simulate(design, arguments.runs, design.usual)[0] if design.usual else np.nan
            cells = percent(rejected, rejected > 0.07), percent(covered, covered < 0.93)
            cells += percent(withheld or np.nan), percent(usual)
            name = design.name
            if design.is_known_miss or rejected > 0.07:
                name += f" (`checks()` flags {flagged(design, arguments.runs // 10):.0%})"
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
