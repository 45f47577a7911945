"""Optimisers: an objective in, a solution and its trace out."""
