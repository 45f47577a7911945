"""A frozen spec as a patsy DesignInfo, for tools that read terms or build new rows through one."""

from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import patsy

from formulareg.design.newdata import as_in_fit, open_new, place_levels
from formulareg.design.spec import Spec
from formulareg.design.variables import Variable


class _Factor:
    """In patsy's factor protocol. It evaluates as our own predictions do."""

    origin = None

    def __init__(self, label: str, spec: Spec, variables: Mapping[str, Variable]) -> None:
        self.code, self.spec, self.variables = label, spec, variables

    def name(self) -> str:
        return self.code

    def eval(self, state: Any, data: Any) -> Any:
        spec, chunk = self.spec, open_new([self.spec], data, {}).whole
        assert chunk is not None
        chunk = as_in_fit(spec.recipe, self.variables, {}, chunk)
        column = spec.recipe.factors[self.code].evaluate(chunk)
        if self.code not in spec.levels:
            return pd.DataFrame(column.values, chunk.labels())
        levels = spec.levels[self.code]
        codes = place_levels(self.code, column, levels, chunk, column.missing)
        if column.missing is not None:
            codes = np.where(column.missing, -1, codes)
        categories = pd.Index(levels.tolist(), dtype=object)
        return pd.Series(pd.Categorical.from_codes(codes, categories), chunk.labels())

    def info(self) -> Any:
        if width := self.spec.layout.widths[self.code]:
            return patsy.FactorInfo(self, "numerical", {}, num_columns=width)
        levels = self.spec.levels[self.code].tolist()
        return patsy.FactorInfo(self, "categorical", {}, categories=levels)


class PatsyView(patsy.DesignInfo):
    """Our terms and columns in our order, which patsy's own planning would change."""

    def __init__(self, spec: Spec, variables: Mapping[str, Variable]) -> None:
        self._made_from = spec, variables
        factors = {name: _Factor(name, spec, variables) for name in spec.recipe.factors}
        codings: dict[Any, list[Any]] = OrderedDict()  # patsy insists on the type
        for subterm, span in zip(spec.layout.subterms, spec.spans):
            contrasts = {}
            for name in filter(spec.levels.__contains__, subterm.factors):
                contrast = spec.contrast(name, name in subterm.full)
                contrasts[factors[name]] = patsy.ContrastMatrix(contrast.dense(), contrast.suffixes)
            names = spec.recipe.terms[subterm.term] if subterm.term >= 0 else ()
            codings.setdefault(patsy.Term([factors[name] for name in names]), []).append(
                patsy.SubtermInfo([factors[name] for name in subterm.factors], contrasts, len(span))
            )
        used = {factor: factor.info() for term in codings for factor in term.factors}
        super().__init__(spec.names, used, codings)

    def __reduce__(self) -> tuple[Any, ...]:
        return PatsyView, self._made_from
