"""Hands fits over to statsmodels."""
