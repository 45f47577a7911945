"""The checks of a fit with random effects or repeated measures."""
