"""Linear regression by formula and maximum likelihood."""
