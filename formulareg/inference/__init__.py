"""Plain functions from a fit to tables: tests, means, predictions, diagnostics."""
