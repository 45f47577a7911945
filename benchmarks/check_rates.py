"""How often checks() flags a sound model, and how often it finds a planted fault.

`python benchmarks/check_rates.py` prints the rates behind docs/checks.md. With the argument
`families` or `mixed` it prints only those. All the data is synthetic.
"""

import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd
from scipy import signal, special, stats

from formulareg import ConvergenceError, FormulaRegWarning, Repeated, fit

FORMULA = "y ~ x + z + g"
RUNS = {20: 400, 50: 1000, 200: 400, 1_000: 200, 20_000: 20}


def study(rows, random, skewed=False):
    """Predictors, the true mean, and standard normal noise."""
    frame = pd.DataFrame(
        {
            "x": random.lognormal(size=rows) if skewed else random.normal(size=rows),
            "z": random.exponential(size=rows) if skewed else random.normal(size=rows),
            "g": pd.Categorical.from_codes(random.permutation(np.arange(rows) % 7 // 2), [*"abcd"]),
            "w": random.lognormal(size=rows),
            "unit": np.arange(rows) // 5,
            "pair": np.arange(rows) // 2,
        }
    )
    mean = 1 + frame.x + 0.5 * frame.z + (frame.g == "b")
    return frame, mean, random.normal(size=rows)


def plain(rows, random, formula=FORMULA, skewed=False, **options):
    frame, mean, noise = study(rows, random, skewed)
    if "weights" in options:
        noise = noise / np.sqrt(frame.w)
    if "absorb" in options:
        mean = mean + random.normal(size=rows)[frame[options["absorb"]]]
    return fit(formula, frame.assign(y=mean + noise), **options)


def changed(change, formula=FORMULA, **options):
    """A model whose noise is changed. `change` may also alter the predictors."""

    def model(rows, random):
        frame, mean, noise = study(rows, random)
        noise = change(frame, noise, random)
        return fit(formula, frame.assign(y=mean + noise), **options)

    return model


def recorded(record):
    """A model whose outcome is changed as it is written down."""

    def model(rows, random):
        frame, mean, noise = study(rows, random)
        return fit(FORMULA, frame.assign(y=record(mean + noise)))

    return model


def series(noise, correlation):
    """An autoregression that has the noise's variance throughout."""
    scale = np.sqrt(1 - correlation**2)
    return signal.lfilter([scale], [1, -correlation], np.r_[noise[0] / scale, noise[1:]])


def trending(rows, random, correlation=0.0, **options):
    time, drift = np.arange(rows), series(random.normal(size=rows), 0.8)
    y = 0.1 * time + drift + series(random.normal(size=rows), correlation)
    return fit("y ~ time + drift", {"y": y, "time": time, "drift": drift}, **options)


def melted(rows, random, shared=0.0, **options):
    """Five visits, one block of rows to each. A person's errors have the correlation `shared`."""
    visit, person = np.divmod(np.arange(rows), rows // 5)
    noise = np.sqrt([shared, 1 - shared]) @ [
        random.normal(size=rows)[person],
        random.normal(size=rows),
    ]
    frame = pd.DataFrame({"visit": visit, "person": person, "arm": person % 2})
    return fit("y ~ visit + arm", frame.assign(y=visit + frame.arm + noise), **options)


def many_predictors(rows, random):
    values = random.normal(size=(rows, min(rows // 5, 30) + 1))
    return fit("x0 ~ .", pd.DataFrame(values).add_prefix("x"))


def by_unit(frame, noise, random):
    return noise + random.normal(size=len(noise))[frame.unit]


def rare_dummy(frame, noise, random):
    frame["rare"] = 1 * (frame.index % 16 == 3)
    return noise


SOUND = {
    "numbers and a factor": plain,
    "skewed predictors": lambda *a: plain(*a, skewed=True),
    "weights": lambda *a: plain(*a, weights="w"),
    "square and interaction": lambda *a: plain(*a, formula="y ~ x * g + I(x**2) + z"),
    "absorbed groups of 5": lambda *a: plain(*a, absorb="unit"),
    "absorbed pairs": lambda *a: plain(*a, absorb="pair"),
    "a rare dummy": changed(rare_dummy, FORMULA + " + rare"),
    "a predictor to 5 rows, up to 30": many_predictors,
    "a trend and a drifting predictor": trending,
    "balanced blocks": melted,
    "outcome rounded to integers": recorded(np.round),
    "linked groups of 5, clustered": changed(by_unit, cluster="unit"),
    "repeated measures, clustered": lambda *a: melted(*a, shared=0.5, cluster="person"),
    "Laplace errors, absolute loss": changed(
        lambda f, e, r: r.laplace(size=len(e)), loss="absolute"
    ),
    "ridge": lambda *a: plain(*a, ridge=5.0),
}


def one_wild_row(frame, noise, random):
    noise[random.integers(len(noise))] = 8
    return noise


def near_copy(frame, noise, random):
    copy = frame.x + 0.2 * frame.z
    noise, frame["z"] = noise + 0.5 * (copy - frame.z), copy
    return noise


# Each fault with the check that should find it.
FAULTS = {
    "0.7·z² left out": ("linearity", changed(lambda f, e, r: e + 0.7 * f.z**2)),
    "x·z left out": ("linearity", changed(lambda f, e, r: e + f.x * f.z)),
    "sd = exp(x / 2)": ("constant variance", changed(lambda f, e, r: e * np.exp(f.x / 2))),
    "sd × 3 in one level": (
        "constant variance",
        changed(lambda f, e, r: e * np.where(f.g == "c", 3, 1)),
    ),
    "sd = 0.3 + abs(x)": ("constant variance", changed(lambda f, e, r: e * (0.3 + abs(f.x)))),
    "exponential errors": ("normality", changed(lambda f, e, r: r.exponential(size=len(e)))),
    "t errors, 3 df": ("normality", changed(lambda f, e, r: r.standard_t(3, len(e)))),
    "AR(1) errors, 0.6": ("independence", changed(lambda f, e, r: series(e, 0.6))),
    "the same, with trending predictors": ("independence", lambda *a: trending(*a, 0.6)),
    "melted measures, correlation 0.6": ("independence", lambda *a: melted(*a, 0.6)),
    "a fifth of the rows at a floor": ("censoring", recorded(lambda y: y.clip(y.quantile(0.2)))),
    "one row 8 sd out": ("outliers", changed(one_wild_row)),
    "correlation 0.98": ("collinearity", changed(near_copy)),
}


# Each family's outcome, from its linear predictor, a uniform draw, and a multiple of its σ.
OUTCOMES = {
    "gaussian": lambda eta, u, s: eta + s * special.ndtri(u),
    "student": lambda eta, u, s: eta + s * special.stdtrit(4, u),
    "lognormal": lambda eta, u, s: np.exp(eta + 0.7 * s * special.ndtri(u)),
    "weibull": lambda eta, u, s: np.exp(eta) * (-np.log1p(-u)) ** (0.7 * s),
    "loglogistic": lambda eta, u, s: np.exp(eta + 0.4 * s * special.logit(u)),
    "gamma": lambda eta, u, s: np.exp(eta) * special.gammaincinv(2, u) / 2,
    "binomial": lambda eta, u, s: 1 * (u > special.expit(-2 * eta)),
    "probit": lambda eta, u, s: 1 * (u > special.ndtr(-eta)),
    "poisson": lambda eta, u, s: stats.poisson.ppf(u, np.exp(eta)),
    "negative_binomial": lambda eta, u, s: stats.nbinom.ppf(u, 2, 2 / (2 + np.exp(eta))),
    "of ten": lambda eta, u, s: stats.binom.ppf(u, 10, special.expit(eta)),
}


def drawn(family, truth=None, response="y", *, censor=0.0, level=0.0, fault=None, **options):
    """A family's fit to outcomes from `truth`. A `fault` changes the columns behind them.

    `censor` is the share of times cut short, or with censored() of values under the limit.
    """

    def model(rows, random):
        frame, mean, noise = study(rows, random)
        frame = frame.assign(eta=level + (mean - 1.25) / 2, noise=noise, width=1.0, kept=1.0)
        frame = frame.assign(**(fault(frame, random) if fault else {}))
        draws = special.ndtr(frame.noise).clip(1e-15, 1 - 1e-15)
        y = OUTCOMES[truth or family](frame.eta, draws, frame.width) * frame.kept
        frame = frame.assign(y=y, limit=y.quantile(censor))
        if response.startswith("Surv"):
            ends = random.uniform(0.5, 1.5, rows)
            ends *= np.quantile(y / ends, 1 - censor)
            frame = frame.assign(y=np.minimum(y, ends), seen=y <= ends)
        return fit(response + FORMULA[1:], frame, family=family, **options)

    return model


def curved(frame, random):
    return {"eta": frame.eta + 0.25 * (frame.z**2 - 1)}


def wider(frame, random):
    return {"width": np.where(frame.g == "c", 2.0, 1.0)}


def linked(frame, random):
    return {"noise": series(frame.noise.to_numpy(), 0.6)}


def scattered(frame, random):
    return {"eta": frame.eta + 0.6 * random.normal(size=len(frame))}


def zeroed(frame, random):
    return {"kept": 1.0 * (random.random(len(frame)) > 0.2)}


def mistyped(frame, random):
    return {"kept": np.where(frame.index == frame.noise.abs().idxmin(), 30.0, 1.0)}


TIMES, LIMIT, GROUPED = "Surv(y, seen)", "censored(y, left=limit)", "cbind(y, 10 - y)"
SOUND_FAMILIES = {
    **{name: drawn(name) for name in list(OUTCOMES)[1:-1]},
    "binomial, 10% events": drawn("binomial", level=-1.4),
    "binomial, out of ten": drawn("binomial", "of ten", GROUPED),
    "probit, out of ten": drawn("probit", "of ten", GROUPED),
    "poisson, mean 0.2": drawn("poisson", level=-1.8),
    "poisson, mean 25": drawn("poisson", level=3),
    "weibull, 30% censored": drawn("weibull", response=TIMES, censor=0.3),
    "weibull, 80% censored": drawn("weibull", response=TIMES, censor=0.8),
    "lognormal, 50% censored": drawn("lognormal", response=TIMES, censor=0.5),
    "loglogistic, 50% censored": drawn("loglogistic", response=TIMES, censor=0.5),
    "gaussian, 40% under a limit": drawn("gaussian", response=LIMIT, censor=0.4),
    "gaussian, with variance=": drawn("gaussian", fault=wider, variance="~ g"),
}
HALF = {"response": TIMES, "censor": 0.5}
FAMILY_FAULTS = {
    **{
        f"{name}: z² left out": ("linearity", drawn(name, fault=curved))
        for name in ("binomial", "poisson", "negative_binomial", "gamma", "student")
    },
    "weibull, 50% censored: z² left out": ("linearity", drawn("weibull", fault=curved, **HALF)),
    "poisson: negative binomial counts": ("spread", drawn("poisson", "negative_binomial")),
    "binomial, out of ten: uneven chances": (
        "spread",
        drawn("binomial", "of ten", GROUPED, fault=scattered),
    ),
    "lognormal: σ × 2 in one level": ("spread", drawn("lognormal", fault=wider)),
    "weibull, 50% censored: the same": ("spread", drawn("weibull", fault=wider, **HALF)),
    "poisson: a fifth set to zero": ("distribution", drawn("poisson", level=1, fault=zeroed)),
    "negative_binomial: the same": (
        "distribution",
        drawn("negative_binomial", level=2, fault=zeroed),
    ),
    "gamma: log-logistic amounts": ("distribution", drawn("gamma", "loglogistic")),
    "lognormal: Weibull amounts": ("distribution", drawn("lognormal", "weibull")),
    "weibull, 50% censored: lognormal times": (
        "distribution",
        drawn("weibull", "lognormal", **HALF),
    ),
    "loglogistic, 50% censored: Weibull times": (
        "distribution",
        drawn("loglogistic", "weibull", **HALF),
    ),
    **{
        f"{name}: AR(1) draws, 0.6": ("independence", drawn(name, fault=linked))
        for name in ("probit", "poisson")
    },
    "weibull, 50% censored: AR(1) draws": ("independence", drawn("weibull", fault=linked, **HALF)),
    "gamma: one amount × 30": ("outliers", drawn("gamma", fault=mistyped)),
}
FAMILY_RUNS = {50: 200, 200: 200, 1_000: 100}

VISITS = 5
TRIAL = "y ~ arm * week + x"
MIXED_RUNS = {15: 200, 50: 200, 250: 100}  # by the number of patients
INTERCEPTS, SLOPES = " + (1 | patient)", " + (week | patient)"


def trial(terms, *changes, structure=None, visits=VISITS, level=1.0, **options):
    """Patients at several visits. Each of the `changes` alters the frame or a part of y."""

    def model(patients, random):
        patient = np.arange(patients).repeat(visits)
        frame = pd.DataFrame({"patient": patient, "week": np.tile(range(visits), patients)})
        frame["arm"], frame["site"] = (
            np.where(patient % 2, "a", "b"),
            patient // 2 % (patients // 5),
        )
        frame["x"] = random.normal(size=len(frame)) + random.normal(size=patients)[patient]
        frame["rater"] = random.integers(12, size=len(frame))
        frame["level"] = level * random.normal(size=patients)[patient]
        frame["noise"] = random.normal(size=len(frame))
        frame["mean"] = frame.x + 0.3 * frame.week * (frame.arm == "a")
        for change in changes:
            change(frame, random)
        frame["y"] = frame["mean"] + frame.level + frame.noise
        repeated = structure and Repeated("patient", "week", structure)
        return fit(TRIAL + terms, frame, repeated=repeated, **options)

    return model


def varying(group, column=None, size=1.0):
    def change(frame, random):
        effects = size * random.normal(size=frame[group].max() + 1)[frame[group]]
        frame["level"] += effects * (frame[column] if column else 1)

    return change


def setting(column, values):
    def change(frame, random):
        frame[column] = values(frame, random)

    return change


def fading(frame, random):
    """AR(1) errors, 0.6."""
    noise = frame.noise.to_numpy().reshape(-1, VISITS) * np.append(1, [0.8] * (VISITS - 1))
    frame["noise"] = signal.lfilter([1], [1, -0.6], noise).ravel()


def leaving(frame, random):
    """Patients with a high outcome are likelier to miss all later visits."""
    chances = special.expit(frame.level + frame.noise - 2.5)
    leaves = pd.Series(random.random(len(frame))) < chances
    frame.loc[leaves.groupby(frame.patient).cumsum() - leaves > 0, "noise"] = np.nan


FANNING = varying("patient", "week", 0.4)
WIDER = setting("noise", lambda f, r: f.noise * np.where(f.arm == "a", 2, 1))
SOUND_MIXED = {
    "intercepts": trial(INTERCEPTS),
    "intercepts, two visits": trial(INTERCEPTS, visits=2),
    "intercepts with no variance": trial(INTERCEPTS, level=0),
    "slopes, with drop-out": trial(SLOPES, FANNING, leaving),
    "nested": trial(" + (1 | site/patient)", varying("site")),
    "crossed": trial(INTERCEPTS + " + (1 | rater)", varying("rater")),
    "unstructured, with drop-out": trial("", FANNING, leaving, structure="unstructured"),
    "AR(1)": trial("", fading, structure="ar1", level=0),
    "exchangeable": trial("", structure="exchangeable"),
    "intercepts and variance=": trial(INTERCEPTS, WIDER, variance="~ arm"),
    "variance= alone": trial("", WIDER, level=0, variance="~ arm"),
}
MIXED_FAULTS = {
    "0.2·x² left out": (
        "linearity",
        trial(INTERCEPTS, setting("mean", lambda f, r: f["mean"] + 0.2 * f.x**2)),
    ),
    "σ × 2 in one arm": ("constant variance", trial(INTERCEPTS, WIDER)),
    "t errors, 3 df": (
        "normality",
        trial(INTERCEPTS, setting("noise", lambda f, r: r.standard_t(3, len(f)))),
    ),
    "one row 8 sd out": (
        "outliers",
        trial(INTERCEPTS, setting("noise", lambda f, r: f.noise + 8 * (f.index == 7))),
    ),
    "one patient 7 sd out": (
        "group effects",
        trial(INTERCEPTS, setting("level", lambda f, r: f.level.mask(f.patient == 3, 7))),
    ),
    "lognormal intercepts": (
        "group effects",
        trial(INTERCEPTS, setting("level", lambda f, r: np.exp(f.level))),
    ),
    "slopes on week vary, sd 0.4": ("random slopes", trial(INTERCEPTS, FANNING)),
    "slopes on x vary, sd 0.5": ("random slopes", trial(INTERCEPTS, varying("patient", "x", 0.5))),
    "intercepts on AR(1) errors, 0.6": ("independence", trial(INTERCEPTS, fading)),
    "exchangeable on AR(1) errors": (
        "independence",
        trial("", fading, structure="exchangeable", level=0),
    ),
    "AR(1) on exchangeable errors, 0.5": ("independence", trial("", structure="ar1")),
    "intercepts follow the mean of x": (
        "within and between",
        trial(
            INTERCEPTS,
            setting("level", lambda f, r: f.level + 0.7 * f.groupby("patient").x.transform("mean")),
        ),
    ),
}
# A family's default errors often allow for a fault, so that verdict counts as finding it too.
FLAGGED, FOUND = ["caution", "problem"], ["caution", "problem", "allowed for"]


def verdicts(model, rows, runs):
    """Runs × checks. A small table with no finite fit is left out."""
    found = []
    for run in range(runs):
        try:
            result = model(rows, np.random.default_rng([rows, run]))
        except ConvergenceError:
            continue
        found.append(result.checks().verdict)
    return pd.DataFrame(found)


def flags(model, rows, runs, kinds=FLAGGED):
    return verdicts(model, rows, runs).isin(kinds)


def false_alarms(model, kinds, rows, runs):
    """By any test, and by the one with most. Counts and collinearity are facts, not tests."""
    found = verdicts(model, rows, runs).drop(
        columns=["events", "groups", "collinearity"], errors="ignore"
    )
    found = found.isin(kinds)
    return f"{found.any(axis=1).mean():.0%} ({found.mean().max():.0%})"


def print_table(title, rates, runs=RUNS):
    print(f"\n| {title} | " + " | ".join(f"{rows:,}" for rows in runs) + " |")
    print("|:--|" + "--:|" * len(runs))
    for name, rate in rates.items():
        cells = (rate(*size) for size in runs.items())
        cells = (cell if isinstance(cell, str) else f"{cell:.0%}" for cell in cells)
        print(f"| {name} | " + " | ".join(cells) + " |", flush=True)


def of_families():
    print("\nRuns at each number of rows:", FAMILY_RUNS)
    print_table(
        "Sound model: any test finds a fault (the test that finds most)",
        {
            name: partial(false_alarms, model, FLAGGED if "variance=" in name else FOUND)
            for name, model in SOUND_FAMILIES.items()
        },
        FAMILY_RUNS,
    )
    print_table(
        "Fault: its check finds it",
        {
            f"{name} ({check})": lambda *a, m=model, c=check: flags(m, *a, FOUND)[c].mean()
            for name, (check, model) in FAMILY_FAULTS.items()
        },
        FAMILY_RUNS,
    )


def of_mixed():
    print("\nRuns at each number of patients:", MIXED_RUNS)
    print_table(
        "Sound model: any test flags it (the test that flags most)",
        {name: partial(false_alarms, model, FLAGGED) for name, model in SOUND_MIXED.items()},
        MIXED_RUNS,
    )
    print_table(
        "Fault: its check finds it",
        {
            f"{name} ({check})": lambda *a, m=model, c=check: flags(m, *a)[c].mean()
            for name, (check, model) in MIXED_FAULTS.items()
        },
        MIXED_RUNS,
    )


def of_least_squares():
    print("Runs at each number of rows:", RUNS)
    print_table(
        "Sound model: any check flags it",
        {
            name: lambda *a, m=model: flags(m, *a).any(axis=1).mean()
            for name, model in SOUND.items()
        },
    )
    print_table(
        "Fault: its check finds it",
        {
            f"{name} ({check})": lambda *a, m=model, c=check: flags(m, *a)[c].mean()
            for name, (check, model) in FAULTS.items()
        },
    )


def main():
    # The smallest tables sometimes alias a level. That counts as a flag.
    warnings.simplefilter("ignore", FormulaRegWarning)
    if not sys.argv[1:]:
        of_least_squares()
    for name, tables in {"families": of_families, "mixed": of_mixed}.items():
        if name in (sys.argv[1:] or [name]):
            tables()


if __name__ == "__main__":
    main()
