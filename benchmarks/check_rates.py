"""How often checks() flags a sound model, and how often it finds a planted fault.

`python benchmarks/check_rates.py` prints the tables in docs/checks.md. All the data is synthetic.
"""

import warnings

import numpy as np
import pandas as pd
from scipy import signal

from formulareg import FormulaRegWarning, fit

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


def flags(model, rows, runs):
    """Runs × checks: was the verdict a caution or a problem?"""
    verdicts = [model(rows, np.random.default_rng([rows, i])).checks().verdict for i in range(runs)]
    return pd.DataFrame(verdicts).isin(["caution", "problem"])


def print_table(title, rates):
    print(f"\n| {title} | " + " | ".join(f"{rows:,}" for rows in RUNS) + " |")
    print("|:--|" + "--:|" * len(RUNS))
    for name, rate in rates.items():
        print(f"| {name} | " + " | ".join(f"{rate(*size):.0%}" for size in RUNS.items()) + " |")


def main():
    # The smallest tables sometimes alias a level. That counts as a flag.
    warnings.simplefilter("ignore", FormulaRegWarning)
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


if __name__ == "__main__":
    main()
