"""The lasso's problem on all the rows, or on those that a fold leaves, in the solver's units."""

from dataclasses import dataclass

import numpy as np

from formulareg.arrays import Floats, row_norms
from formulareg.design.model_data import ModelData
from formulareg.estimators.options import Options
from formulareg.numerics.lasso import ActiveSet

_CONSTANT = 1e-6  # of a column's size: what is left of it below this may be rounding


@dataclass
class LassoProblem:
    solver: ActiveSet
    lengths: Floats
    means: Floats | None  # of the columns and then y, if there is an intercept

    @classmethod
    def of(
        cls, data: ModelData, options: Options, rows: Floats, spreads: Floats, share: float = 1.0
    ) -> "LassoProblem":
        """`rows` have the cross-products of [X y], over this `share` of the data's weight.

        The penalties shrink with the share, so that a strength means the same in every fold.
        """
        free, columns, means = int(data.spec.recipe.intercept), rows.T, None
        if free:
            means = columns[1:] @ columns[0] / (columns[0] @ columns[0])
            columns = columns[1:] - np.outer(means, columns[0])
        lengths, sizes = row_norms(columns[:-1]), data.column_sizes[free:] * data.total_weight**0.5
        varies = ((spreads > _CONSTANT * data.spreads) & (data.spreads > 0))[free:]
        is_live = (lengths > _CONSTANT * sizes) & (varies | (not free))
        lengths, spreads = np.where(is_live, lengths, 1.0), np.where(varies, spreads[free:], 1.0)
        assert options.lasso is not None
        scales = share * (spreads if options.lasso.standardize else 1.0) / lengths
        curvatures = np.zeros(len(lengths))
        if ridge := options.ridge:
            roots = (spreads if ridge.standardize else 1.0) / lengths
            curvatures = share * float(ridge.strength) * roots**2
        units = np.multiply(columns[:-1], (is_live / lengths)[:, None], order="C")
        return cls(ActiveSet(units, columns[-1], scales, curvatures), lengths, means)

    @classmethod
    def whole(cls, data: ModelData, options: Options) -> "LassoProblem":
        """From the factor, which has more digits than the cross-products."""
        return cls.of(data, options, np.column_stack([data.factor, data.qr.target]), data.spreads)

    def coefficients(self, points: Floats) -> Floats:
        """Those of the design's shifted columns, for one point or for one to a row."""
        slopes = points / self.lengths
        if self.means is None:
            return slopes
        return np.insert(slopes, 0, self.means[-1] - slopes @ self.means[:-1], axis=-1)

    def df(self) -> float:
        return self.solver.df() + (self.means is not None)
