"""A formula and data as `ModelData`: the rows in use, their coded columns, and sums over them."""
