"""Plain functions from an estimate to tables: tests, means, effects and predictions."""
