"""Timings beside the peers, from one run. See docs/performance.md."""
