"""Linear algebra on blocks of rows, and optimisers. Nothing here knows of a formula or a model."""
