import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

REFERENCE = Path(__file__).parents[2] / "shared" / "reference"


def reference_cases(name, flatten):
    """Parameters from a reference file, or one skipped case where the folder is absent."""
    path = REFERENCE / name
    if not path.exists():
        return [pytest.param(None, marks=pytest.mark.skip(reason="../shared/reference is absent"))]
    return [pytest.param(case, id=case["id"]) for case in flatten(json.loads(path.read_text()))]


def synthetic(rows=120, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "x": random.normal(5, 2, rows),
            "z": random.uniform(1, 3, rows),
            "g": random.choice(["a", "b", "c"], rows),
            "h": random.choice(["u", "v"], rows),
            "w": random.uniform(0.5, 3, rows),
            "firm": random.integers(12, size=rows),
            "year": random.integers(2000, 2008, size=rows),
        }
    )
    noise = random.normal(size=rows) * frame.z
    return frame.assign(y=1 + 2 * frame.x - frame.z + (frame.g == "b") + 0.2 * frame.firm + noise)


@pytest.fixture
def df():
    return synthetic()


def noise(rows=400, seed=0):
    values = np.random.default_rng(seed).normal(size=(rows, 4))
    return pd.DataFrame(values, columns=["x", "z", "e", "u"]).assign(unit=np.arange(rows) // 10)
