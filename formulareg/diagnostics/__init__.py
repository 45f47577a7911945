"""Whether to believe a fit: checks of its assumptions, influence and sensitivity."""
