"""A table of subgroups that can draw itself."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import pandas as pd

from formulareg.errors import user_facing
from formulareg.estimate import Estimate
from formulareg.inference.average_effects import Question, effect

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Subgroups(pd.DataFrame):
    """A DataFrame of effects by subgroup. `overall` has the effect over all the rows."""

    _metadata = ["overall", "_fit", "_asked"]  # noqa: RUF012

    @classmethod
    def of(cls, fit: Estimate, asked: Question, table: pd.DataFrame) -> "Subgroups":
        found = cls(table)
        found.overall, found._fit, found._asked = effect(fit, asked), fit, asked
        return found

    @user_facing
    def plot(
        self,
        ax: Any = None,
        *,
        labels: Mapping[str, str] | None = None,
        units: Mapping[str, str] | None = None,
    ) -> "Figure":
        """The forest plot. `labels` can name the subgroups' columns and expressions too."""
        from formulareg.render.plots.subgroups import forest

        return forest(self._fit, self._asked, self, self.overall, ax, labels, units)
