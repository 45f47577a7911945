"""Seeded synthetic frames."""

import numpy as np
import pandas as pd


def numeric(rows: int, columns: int, seed: int, noise: float = 1.0) -> pd.DataFrame:
    """Columns x0, x1, ... with their own means and spreads, and a response y."""
    random = np.random.default_rng(seed)
    data, y = {}, noise * np.sqrt(columns) * random.normal(size=rows)
    for index in range(columns):
        values = random.normal(size=rows)
        y += random.normal() * values
        data[f"x{index}"] = random.uniform(5, 50) + random.uniform(0.5, 5) * values
    return pd.DataFrame(data | {"y": y + 100})


def with_factors(frame: pd.DataFrame, seed: int, **levels: int) -> pd.DataFrame:
    """Add text factors with these numbers of levels, each with an effect on y."""
    random = np.random.default_rng([seed, 1])
    for name, count in levels.items():
        codes = random.integers(count, size=len(frame))
        labels = pd.Series([f"{name}{level:04}" for level in range(count)])
        frame[name] = labels.array.take(codes)
        frame["y"] += random.normal(size=count)[codes]
    return frame


def outcomes(rows: int, seed: int) -> pd.DataFrame:
    """Ten numbers and a text factor of 20 levels, with an outcome of each kind."""
    frame, random = (
        with_factors(numeric(rows, 10, seed, 0), seed, g=20),
        np.random.default_rng(seed + 1),
    )
    eta = 0.7 * ((frame.y - frame.y.mean()) / frame.y.std()).to_numpy()
    times, ends = np.exp(eta) * random.weibull(1.5, rows), random.exponential(3, rows)
    return frame.drop(columns="y").assign(
        yes=1.0 * (random.logistic(size=rows) < eta - 0.5),
        count=random.poisson(2 * np.exp(eta)),
        visits=random.poisson(np.exp(eta) * random.gamma(2, 1, rows)),
        cost=np.exp(eta) * random.gamma(3, 100, rows),
        wild=eta + random.standard_t(4, rows),
        time=np.minimum(times, ends),
        seen=times <= ends,
    )


def study(rows: int, seed: int, columns: int = 4, groups: int | None = None) -> pd.DataFrame:
    """Patients seen at several visits, with skewed and correlated measures and every outcome."""
    random, groups = np.random.default_rng([seed, 4]), groups or rows // 5
    patient, visit = np.arange(rows) % groups, np.arange(rows) // groups
    x = random.normal(size=(columns, rows)) + random.normal(size=rows)
    level, z, noise = random.normal(size=groups)[patient], *random.normal(size=(2, rows))
    arm, site = patient % 3, random.choice(7, rows, p=np.arange(3, 10) / 42)
    x[0] += z + noise / 2
    x[1] = np.exp(x[1] / 3)
    eta = (x[0] - x[1] + x[2:].sum(axis=0) / columns) / 5 + arm / 4 - site / 10
    times, ends = np.exp(eta) * random.weibull(0.8, rows), random.uniform(0.1, 3, rows)
    y = eta + level + noise * np.exp(x[0] / 10)
    return pd.DataFrame(
        {f"x{index}": 10.0 ** (index % 4) * (own + index) for index, own in enumerate(x)}
    ).assign(
        arm=pd.array(["high", "low", "placebo"], "str").take(arm),
        site=pd.array([f"clinic {letter}" for letter in "ABCDEFG"], "str").take(site),
        patient=patient,
        visit=visit,
        z=z,
        y=y,
        level=np.maximum(y, -1),
        yes=1 * (random.logistic(size=rows) < eta - 0.5),
        count=random.poisson(np.exp(eta)),
        falls=random.poisson(np.exp(eta) * random.gamma(1, 3, rows)),
        cost=np.exp(eta) * random.gamma(1.2, 500, rows),
        time=np.minimum(times, ends),
        seen=1 * (times <= ends),
    )


def panel(rows: int, workers: int, firms: int, seed: int) -> pd.DataFrame:
    random, frame = np.random.default_rng([seed, 2]), numeric(rows, 3, seed)
    for name, count in {"worker": workers, "firm": firms}.items():
        frame[name] = random.integers(count, size=rows)
        effects = random.normal(size=count)[frame[name]]
        frame["y"] += effects
        frame["x0"] += effects / 2
    return frame


def predictors(columns: int) -> list[str]:
    return [f"x{index}" for index in range(columns)]


def formula(columns: int, *more: str) -> str:
    return "y ~ " + " + ".join([*predictors(columns), *more])
