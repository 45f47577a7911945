"""Values such as "<2", which a laboratory writes for a measurement beyond its limit."""

import re

BEYOND_LIMIT = re.compile(r"\s*[<>≤≥]=?\s*[-+]?\.?\d")
# This advice is for words such as "ND" or "<LOD", which only the user can interpret.
NOT_MISSING = (
    "But if those cells mean below a detection limit, they are not missing, and dropping them "
    "biases the fit: put the limit in their place."
)


def keep_at_limit(name: str) -> str:
    """Advise keeping such values, since making them missing drops the lowest or highest rows."""
    return (
        "A value beyond a limit is not missing, and dropping such rows biases the fit. Keep each "
        f'at its limit, with pd.to_numeric(df["{name}"].astype(str).str.lstrip("<>≤≥= ")). If this '
        'is the outcome, loss="absolute" is then barely affected while few rows are at the limit.'
    )
