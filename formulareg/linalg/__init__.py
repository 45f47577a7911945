"""Cross-products, rank, closed forms and absorption."""
