"""Frames, files and Dask as restartable chunks of clean columns."""
