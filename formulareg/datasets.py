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
