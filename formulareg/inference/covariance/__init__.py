"""Robust and clustered covariances, made from the rows' scores."""
