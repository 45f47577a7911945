"""What `stability()` returns."""

import math
from dataclasses import dataclass

from formulareg.arrays import Floats
from formulareg.diagnostics import conditioning
from formulareg.errors import listing
from formulareg.estimate import Estimate
from formulareg.render.document import Block, Document, Facts, Shown, Table
from formulareg.render.numbers import significant

_MOST_SENSITIVE = 25


@dataclass(frozen=True, repr=False)
class Stability(Shown, conditioning.Conditioning):
    __doc__ = conditioning.Conditioning.__doc__

    @classmethod
    def of(cls, fit: Estimate) -> "Stability":
        return cls(**vars(conditioning.stability(fit)))

    def summary(self) -> Document:
        """The eigenvalues, the dependencies and the most sensitive coefficients."""
        facts = [("Eigenvalues of XᵀX", _extent(self.eigenvalues))]
        worst = significant(self.amplification)
        if self.ridge:
            facts.append((f"With λ = {self.ridge:.4g}", _extent(self.ridge_eigenvalues)))
            worst = f"{significant(self.ridge_amplification)} with ridge; {worst} without"
        facts.append(
            (
                "Condition number",
                f"{significant(self.condition_number)}, with columns at unit length",
            )
        )
        facts.append(("Worst change", f"{worst}, per unit of change in y"))
        blocks: list[Block] = [Facts(facts)]
        for dependency in self.dependencies[:10]:
            index = dependency.condition_index
            kind = (
                "Exact dependency"
                if math.isinf(index)
                else f"Near-dependency (index {significant(index, 3)})"
            )
            blocks.append(f"{kind}: {listing(dependency.columns, 10, str)}.")
        top = self.sensitivity.nlargest(_MOST_SENSITIVE).index
        if len(top) < len(self.sensitivity):
            blocks.append(
                f"The {len(top)} most sensitive of {len(self.sensitivity):,} coefficients:"
            )
        rows = [
            [n, significant(self.worst_change[n]), significant(self.sensitivity[n])] for n in top
        ]
        return Document("Stability", [*blocks, Table(["", "In the worst change", "At most"], rows)])


def _extent(values: Floats) -> str:
    if len(values) <= 6:
        return listing(values, 6, significant)
    return f"{significant(values[0])} down to {significant(values[-1])}"
