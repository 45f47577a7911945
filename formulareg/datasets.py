"""Synthetic data to try the package on. No real patient is in it."""

import numpy as np
import pandas as pd


def remission(rows: int = 200, seed: int = 0) -> pd.DataFrame:
    """A synthetic study of time to remission, the same for the same seed.

    y: days to remission. tumor_size: the tumour's diameter in mm. age: in years.
    treatment: "standard", "low dose" or "high dose". sex and site have no effect.

    The truth is y = 30 + 2.1·tumor_size + 0.3·age, less 6 days on the low dose and 14 on the high
    dose, plus Gaussian noise with a standard deviation of 12 days.
    """
    random = np.random.default_rng(seed)
    size = (5 + random.gamma(6.0, 4.0, rows)).round(1)
    age = random.normal(60, 10, rows).clip(25, 90).round().astype(int)
    arm = random.integers(3, size=rows)
    days = 30 + 2.1 * size + 0.3 * age - np.array([0, 6, 14])[arm] + random.normal(0, 12, rows)
    return pd.DataFrame(
        {
            "y": days.round(1),
            "tumor_size": size,
            "age": age,
            "treatment": pd.Categorical.from_codes(arm, ["standard", "low dose", "high dose"]),
            "sex": random.choice(["female", "male"], rows),
            "site": random.choice([f"site {number:02}" for number in range(1, 21)], rows),
        }
    )


def censored_remission(rows: int = 300, seed: int = 0) -> pd.DataFrame:
    """A synthetic study that ends before every patient remits, the same for the same seed.

    days: to remission, or to the last visit. remitted: whether remission was seen.
    treatment: "standard" or "new". tumor_size: in mm. age: in years, with no effect.

    The true times are Weibull with shape 2 (σ = 0.5). The median is 120 days on the standard
    treatment with a 30 mm tumour. The time ratio is 0.7 for the new treatment, which is a hazard
    ratio of 2.04, and 1.02 for each mm. Follow-up ends at random, between 60 and 270 days.
    """
    random = np.random.default_rng(seed)
    size = (5 + random.gamma(6.0, 4.0, rows)).round(1)
    age = random.normal(60, 10, rows).clip(25, 90).round().astype(int)
    arm = random.integers(2, size=rows)
    medians = 120 * 0.7**arm * 1.02 ** (size - 30)
    days = medians * random.weibull(2.0, rows) / np.sqrt(np.log(2))
    ends = random.uniform(60, 270, rows)
    return pd.DataFrame(
        {
            "days": np.minimum(days, ends).round(1).clip(0.1),
            "remitted": days <= ends,
            "treatment": pd.Categorical.from_codes(arm, ["standard", "new"]),
            "tumor_size": size,
            "age": age,
        }
    )


def depression(patients: int = 160, seed: int = 0) -> pd.DataFrame:
    """A synthetic trial with four visits and drop-out, one row a visit, the same for the same seed.

    score: of depression, missing once a patient has left. baseline: the score before treatment.
    week: 2, 4, 8 or 12. arm: "usual care" or "therapy". patient. site: one of 12.

    Therapy lowers the true mean by 0.4 points a week. Patients differ in level and in slope, and
    those with a high score are likelier to leave before their next visit.
    """
    random, weeks = np.random.default_rng(seed), np.array([2, 4, 8, 12])
    arm, site = random.integers(2, size=patients), random.integers(12, size=patients)
    baseline = random.normal(28, 6, patients).round()
    level = 8 + 0.6 * baseline + random.normal(0, 1.5, 12)[site] + random.normal(0, 4, patients)
    slope = -0.35 - 0.4 * arm + random.normal(0, 0.35, patients)
    scores = level[:, None] + np.outer(slope, weeks) + random.normal(0, 3, (patients, 4))
    leaves = random.random((patients, 3)) < 1 / (1 + np.exp((31 - scores[:, :3]) / 4))
    scores[:, 1:][leaves.cumsum(axis=1) > 0] = np.nan
    return pd.DataFrame(
        {
            "score": scores.round(1).ravel(),
            "baseline": baseline.repeat(4),
            "week": np.tile(weeks, patients),
            "arm": pd.Categorical.from_codes(arm.repeat(4), ["usual care", "therapy"]),
            "patient": np.arange(1, patients + 1).repeat(4),
            "site": [f"site {number + 1:02}" for number in site.repeat(4)],
        }
    )
