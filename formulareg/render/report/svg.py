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

from formulareg.render.plots.panel import WIDTH, Panel, legend_height, legend_names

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
_LINK = "{http://www.w3.org/1999/xlink}href"
_FEW_DOTS = 10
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
    _merge_dots(root, key)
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
    is_inside = ax.yaxis.get_major_ticks(1)[0].label1.get_horizontalalignment() == "left"
    left = 0.3 if ax.get_ylabel() else 0.2
    left += 0 if is_inside else 0.04 + _CHARACTER * max(map(len, marks), default=0)
    bottom, top, right = 0.46, 0.1 + legend_height(legend_names(ax)), 0.2
    across, up = WIDTH - left - right, height - bottom - top
    ax.set_position((left / WIDTH, bottom / height, across / WIDTH, up / height))
    whole = ax.figure.transFigure
    middle = (left + across / 2) / WIDTH if len(ax.get_xlabel()) < 40 else 0.5
    ax.xaxis.set_label_coords(middle, 0.19 / height, whole)
    ax.yaxis.set_label_coords(0.15 / WIDTH, (bottom + up / 2) / height, whole)
    if legend := ax.get_legend():
        legend.set_bbox_to_anchor((min(left, 0.2) / WIDTH, 1 - top / height), whole)


def _compact(element: ElementTree.Element, key: str) -> None:
    # An inline style sheet would apply to the whole page, and the metadata holds the time.
    element[:] = [child for child in element if not child.tag.endswith(("}style", "}metadata"))]
    element.tag = element.tag.rpartition("}")[2]
    attributes = {name.rpartition("}")[2]: value for name, value in element.items()}
    if element.tag == "g":
        attributes.pop("id", None)
    for name, value in attributes.items():
        if name in ("d", "x", "y"):
            attributes[name] = " ".join(_DECIMAL.sub(r"\1", value).split())
        elif name == "id":
            attributes[name] = f"{key}-{value}"
        elif name in ("href", "clip-path"):
            attributes[name] = value.replace("#", f"#{key}-")
    element.attrib, element.tail = attributes, None
    if element.tag != "text":
        element.text = None
    for child in element:
        _compact(child, key)


def _merge_dots(root: ElementTree.Element, key: str) -> None:
    """Write a run of equal dots as the corners of one unseen line, in a tenth of the bytes."""
    shapes = {f"#{path.get('id')}": path.get("d", "") for path in root.iterfind(".//{*}path[@id]")}
    for number, group in enumerate(root.findall(".//{*}g")):
        if len(group) < _FEW_DOTS or len({(d.get(_LINK), d.get("style")) for d in group}) > 1:
            continue
        if (shape := shapes.get(group[0].get(_LINK, ""))) is None:
            continue
        corners = (f"{float(d.attrib['x']):.1f},{float(d.attrib['y']):.1f}" for d in group)
        places = {f"marker-{p}": f"url(#{key}-dots{number})" for p in ("start", "mid", "end")}
        line = ElementTree.Element("polyline", places, points=" ".join(corners), fill="none")
        marker = ElementTree.Element("marker", id=f"dots{number}", overflow="visible")
        ElementTree.SubElement(marker, "path", d=shape, style=group[0].get("style", ""))
        group[:] = [marker, line]
