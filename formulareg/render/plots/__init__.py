"""Every figure of the report, as a matplotlib Figure. pyplot and its global state are not used."""

import inspect
import io
import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from formulareg.errors import FormulaRegError, check_choice, suggestion
from formulareg.estimate import Estimate
from formulareg.render.plots import (
    coefficients,
    course,
    effects,
    groups,
    outcomes,
    panel,
    residuals,
    solving,
)
from formulareg.render.plots.panel import Panel
from formulareg.render.wording import Wording

KINDS: dict[str, Callable[..., list[Panel]]] = {
    "fit": effects.fit_panels,
    "effects": effects.effect_panels,
    "survival": outcomes.survival_panels,
    "calibration": outcomes.calibration_panels,
    "course": course.course_panels,
    "event_study": course.event_study_panels,
    "dropout": course.dropout_panels,
    "groups": groups.group_panels,
    "variance": groups.variance_panels,
    "coefficients": coefficients.coefficient_panels,
    "residuals": residuals.residual_panels,
    "qq": residuals.qq_panels,
    "scale_location": residuals.scale_location_panels,
    "order": residuals.order_panels,
    "influence": residuals.influence_panels,
    "added_variable": residuals.added_variable_panels,
    "vif": coefficients.vif_panels,
    "path": solving.path_panels,
    "convergence": solving.convergence_panels,
    "likelihood": solving.likelihood_panels,
}
_ALIASES = {"q_q": "qq", "drop_out": "dropout", "likelihood_surface": "likelihood"}
_ALIASES |= {"ridge_path": "path", "lasso_path": "path"}


class NotebookFigure(Figure):
    """A Figure that a notebook shows although pyplot has never been imported."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def plot(fit: Estimate, kind: str, ax: Any = None, **options: Any) -> Figure:
    """Draw one kind of plot. Given axes take its panels in order, as far as they go."""
    if isinstance(kind, str):
        kind = re.sub(r"[\s_-]+", "_", kind.strip().lower())
        kind = _ALIASES.get(kind, kind)
    check_choice("kind", kind, KINDS)
    known = [*list(inspect.signature(KINDS[kind]).parameters)[1:], "labels", "units"]
    if unknown := [name for name in options if name not in known]:
        hint = suggestion(unknown[0], known)
        raise FormulaRegError(f"plot({kind!r}) has no option {unknown[0]}=. {hint}")
    words = Wording.checked(fit, options.pop("labels", None), options.pop("units", None))
    panels = KINDS[kind](words, **options)
    if not panels:
        raise FormulaRegError(f"plot({kind!r}) is given an empty list. Name something to draw.")
    return draw(panels, ax)


def draw(panels: list[Panel], ax: Any) -> Figure:
    """On the given axes, or else on a new figure."""
    axes = _new_axes(panels) if ax is None else given_axes(ax)
    for each, own in zip(panels, axes):
        each.draw(own)
        pad = 6 + 72 * panel.legend_height(panel.legend_names(own))  # points
        style = panel.plain_text(panel.FONT + 1)
        own.set_title(panel.shortened(each.title, 44), pad=pad, weight="bold", **style)
    figure: Figure = axes[0].figure.figure  # the whole figure, if the axes are in a subfigure
    return figure


def given_axes(ax: Any) -> list[Axes]:
    axes = list(np.ravel(ax))
    if not axes or not all(isinstance(own, Axes) for own in axes):
        raise FormulaRegError("ax= takes matplotlib Axes, such as those from plt.subplots().")
    return axes


def _new_axes(panels: list[Panel]) -> list[Axes]:
    columns = len(panels) if len(panels) <= 3 else 2 if len(panels) == 4 else 3
    rows = math.ceil(len(panels) / columns)
    size = 1.2 * panel.WIDTH * columns, (max(each.height for each in panels) + 0.5) * rows
    figure = NotebookFigure(figsize=size, dpi=120, layout="constrained")
    return [figure.add_subplot(rows, columns, place + 1) for place in range(len(panels))]
