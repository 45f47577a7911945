"""A panel as a small inline SVG that is the same, byte for byte, whatever the user's settings."""

import io
import re
import threading
import warnings
from typing import Any
from xml.etree import ElementTree

import matplotlib
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure

from formulareg.render.plots.panel import LEGEND_ROW, WIDTH, Panel, legend_rows

_SETTINGS: Any = {
    **{key: value for key, value in matplotlib.rcParamsDefault.items() if key != "backend"},
    "svg.fonttype": "none",  # text stays text, to be searched and read aloud
    "svg.hashsalt": "formulareg",
    "font.family": "DejaVu Sans",
    "axes.titley": 1.0,  # saves measuring every tick for a title that is never set
}
# The SVG writer reads its settings from rcParams, which threads share.
_ONE_AT_A_TIME = threading.Lock()
_DECIMAL = re.compile(r"(\.\d\d)\d+")
_CHARACTER = 0.075  # inches


def inline_svg(panel: Panel, key: str) -> Markup:
    """`key` keeps this picture's ids apart from those of the others on its page."""
    text = io.StringIO()
    with _ONE_AT_A_TIME, matplotlib.rc_context(_SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently")  # the browser has the fonts
        figure = Figure(figsize=(WIDTH, panel.height))
        ax = figure.add_axes((0, 0, 1, 1))
        panel.draw(ax)
        _leave_margins(ax, panel.height)
        FigureCanvasSVG(figure).print_svg(text)
    root = ElementTree.fromstring(text.getvalue())
    _compact(root, key)
    root.attrib = {
        "viewBox": root.attrib["viewBox"],
        "role": "img",
        "aria-label": panel.description,
    }
    return Markup(ElementTree.tostring(root, "unicode"))


def _leave_margins(ax: Axes, height: float) -> None:
    """From the lengths of the labels: a layout engine would double the time that a report takes."""
    marks = ax.yaxis.get_major_formatter().format_ticks(list(ax.yaxis.get_majorticklocs()))
    is_inside = ax.yaxis.get_major_ticks(1)[0].get_pad() == 0
    left = 0.3 if ax.get_ylabel() else 0.2
    left += 0 if is_inside else 0.04 + _CHARACTER * max(map(len, marks), default=0)
    legend = ax.get_legend()
    rows = legend_rows([text.get_text() for text in legend.get_texts()]) if legend else 0
    bottom, top, right = 0.46, 0.1 + LEGEND_ROW * rows, 0.2
    across, up = WIDTH - left - right, height - bottom - top
    ax.set_position((left / WIDTH, bottom / height, across / WIDTH, up / height))
    whole = ax.figure.transFigure
    middle = (left + across / 2) / WIDTH if len(ax.get_xlabel()) < 40 else 0.5
    ax.xaxis.set_label_coords(middle, 0.19 / height, whole)
    ax.yaxis.set_label_coords(0.15 / WIDTH, (bottom + up / 2) / height, whole)
    if legend:
        legend.set_bbox_to_anchor((min(left, 0.2) / WIDTH, 1 - top / height), whole)


def _compact(element: ElementTree.Element, key: str) -> None:
    element.tag = element.tag.rpartition("}")[2]
    attributes = {name.rpartition("}")[2]: value for name, value in element.items()}
    if element.tag == "g":
        attributes.pop("id", None)
    for name, value in attributes.items():
        if name in ("d", "x", "y"):
            attributes[name] = " ".join(_DECIMAL.sub(r"\1", value).split())
        elif name == "id":
            attributes[name] = key + value[:7]
        elif name in ("href", "clip-path") and "#" in value:
            start, _, target = value.partition("#")
            attributes[name] = f"{start}#{key}{target[:7]}{')' if start else ''}"
    element.attrib, element.tail = attributes, None
    if element.tag != "text":
        element.text = None
    # An inline style sheet would apply to the whole page, and the metadata holds the time.
    element[:] = [child for child in element if not child.tag.endswith(("}style", "}metadata"))]
    for child in element:
        _compact(child, key)
    styles = {child.get("style") if child.tag == "use" else None for child in element}
    if len(styles) == 1 and (style := styles.pop()):
        element.set("style", style)
        for child in element:
            del child.attrib["style"]
