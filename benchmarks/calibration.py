"""How often checks() flags a sound model, and how often it finds a planted fault.

`python benchmarks/calibration.py` prints the tables in docs/diagnostics.md.
"""

import numpy as np
import pandas as pd

from formulareg import fit

FORMULA = "y ~ x + z + g"
RUNS = {50: 400, 200: 400, 1_000: 200, 10_000: 50, 100_000: 10, 1_000_000: 3}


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


SOUND = {
    "numbers and a factor": plain,
    "skewed predictors": lambda *a: plain(*a, skewed=True),
    "weights": lambda *a: plain(*a, weights="w"),
    "square and interaction": lambda *a: plain(*a, formula="y ~ x * g + I(x**2) + z"),
    "absorbed groups of 5": lambda *a: plain(*a, absorb="unit"),
    "absorbed pairs": lambda *a: plain(*a, absorb="pair"),
}


def planted(change):
    def model(rows, random):
        frame, mean, noise = study(rows, random)
        noise = change(frame, noise, random)
        return fit(FORMULA, frame.assign(y=mean + noise))

    return model


def autoregressive(frame, noise, random):
    return pd.Series(noise).ewm(alpha=0.4, adjust=False).mean() * 2  # correlation 0.6


def one_wild_row(frame, noise, random):
    noise[random.integers(len(noise))] = 8
    return noise


def near_copy(frame, noise, random):
    copy = frame.x + 0.2 * frame.z
    noise, frame["z"] = noise + 0.5 * (copy - frame.z), copy
    return noise


# Each fault with the check that should find it.
FAULTS = {
    "0.7·z² left out": ("linearity", planted(lambda f, e, r: e + 0.7 * f.z**2)),
    "sd = exp(x / 2)": ("constant variance", planted(lambda f, e, r: e * np.exp(f.x / 2))),
    "sd × 3 in one level": (
        "constant variance",
        planted(lambda f, e, r: e * np.where(f.g == "c", 3, 1)),
    ),
    "exponential errors": ("normality", planted(lambda f, e, r: r.exponential(size=len(e)))),
    "t errors, 3 df": ("normality", planted(lambda f, e, r: r.standard_t(3, len(e)))),
    "AR(1) errors, 0.6": ("independence", planted(autoregressive)),
    "one row 8 sd out": ("outliers", planted(one_wild_row)),
    "correlation 0.98": ("collinearity", planted(near_copy)),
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


def calibrate():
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
    calibrate()
