"""The sizes past which a design is refused before anything large is allocated."""

from formulareg.errors import FormulaRegError

MAX_COLUMNS = 10_000
# Before contrasts are applied, each cell of each crossing of factors has a column of its own.
MAX_CELLS = 20_000
MAX_FACTORS_IN_TERM = 10
# These limit one expression, because Python's parser and our walks over its tree both recurse.
MAX_OPERATORS_IN_A_ROW, MAX_NESTING = 2_000, 100


class TooLarge(FormulaRegError):
    """A design with more columns than the limit."""
