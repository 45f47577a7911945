"""Any fits side by side, as a table for a paper."""
