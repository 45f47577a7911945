"""A panel as a small inline SVG that is the same, byte for byte, whatever the user's settings."""

import io
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from xml.etree import ElementTree

import matplotlib
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import RendererSVG
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, get_font

from formulareg.render.plots.panel import WIDTH, Panel, legend_height, legend_names

# Artists read these settings from rcParams, which the whole process shares, and from nowhere else.
_READ = (
    *("axes.", "xaxis.", "yaxis.", "xtick.", "ytick.", "grid.", "legend.", "lines.", "markers."),
    *("patch.", "hatch.", "path.", "image.", "font.", "text.", "date.", "timezone"),
    "svg.image_inline",
)
_DEFAULTS: Any = {k: v for k, v in dict.items(matplotlib.rcParamsDefault) if k.startswith(_READ)}
_ONE_AT_A_TIME = threading.Lock()
_FONT, _POINTS = "DejaVu Sans", 72
_DECIMAL = re.compile(r"(\.\d\d)\d+")
_ID = re.compile(r"((?:url\()?#|)(\w+)(\)?)")
_LINK = "{http://www.w3.org/1999/xlink}href"
_FEW_DOTS = 10
_CHARACTER = 0.075  # inches


class _Renderer(RendererSVG):
    """Text stays text, to be searched and read aloud, and the browser supplies the letters."""

    def draw_text(
        self, gc: Any, x: float, y: float, s: str, prop: FontProperties, *rest: Any, **more: Any
    ) -> None:
        self._draw_text_as_text(gc, x, y, s, _in_our_font(prop), *rest, **more)

    def get_text_width_height_descent(self, s: str, prop: FontProperties, ismath: Any) -> Any:
        prop = _in_our_font(prop)
        if not s.isascii():  # matplotlib would warn of each letter that its font lacks
            font = get_font(findfont(prop))
            s = "".join(letter if font.get_char_index(ord(letter)) else "M" for letter in s)
        return super().get_text_width_height_descent(s, prop, ismath)


def _in_our_font(prop: FontProperties) -> FontProperties:
    prop = prop.copy()
    prop.set_family(_FONT)
    return prop


@contextmanager
def _default_style() -> Iterator[None]:
    """Only a setting that the user has changed is touched, and a change made meanwhile is kept."""
    settings: Any = matplotlib.rcParams
    with _ONE_AT_A_TIME:
        theirs = {key: settings[key] for key, value in _DEFAULTS.items() if settings[key] != value}
        for key in theirs:
            settings._set(key, _DEFAULTS[key])  # stable, by matplotlib's word, and never warns
        try:
            yield
        finally:
            for key, value in theirs.items():
                if settings[key] is _DEFAULTS[key]:
                    settings._set(key, value)


def inline_svg(panel: Panel, key: str) -> Markup:
    """`key` keeps this picture's ids apart from those of the others on its page."""
    text = io.StringIO()
    with _default_style():
        look: dict[str, Any] = {"facecolor": "white", "edgecolor": "white", "layout": "none"}
        figure = Figure((WIDTH, panel.height), _POINTS, frameon=True, **look)
        ax = figure.add_axes((0, 0, 1, 1))
        ax.set_title("", y=1.0)  # saves measuring every tick for a title that is never set
        panel.draw(ax)
        _leave_margins(ax, panel.height)
        renderer = _Renderer(WIDTH * _POINTS, panel.height * _POINTS, text)
        figure.draw(renderer)
        renderer.finalize()
    root = ElementTree.fromstring(text.getvalue())
    _merge_dots(root)
    _compact(root, key, {})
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


def _compact(element: ElementTree.Element, key: str, ids: dict[str, int]) -> None:
    """Ids are numbered as they appear, since matplotlib's own are random."""
    # An inline style sheet would apply to the whole page, and the metadata holds the time.
    element[:] = [child for child in element if not child.tag.endswith(("}style", "}metadata"))]
    element.tag = element.tag.rpartition("}")[2]
    attributes = {name.rpartition("}")[2]: value for name, value in element.items()}
    if element.tag == "g":
        attributes.pop("id", None)
    for name, value in attributes.items():
        if name in ("d", "x", "y"):
            attributes[name] = " ".join(_DECIMAL.sub(r"\1", value).split())
        elif name.startswith(("id", "href", "clip-path", "marker-")) and (
            own := _ID.fullmatch(value)
        ):
            attributes[name] = f"{own[1]}{key}-{ids.setdefault(own[2], len(ids))}{own[3]}"
    element.attrib, element.tail = attributes, None
    if element.tag != "text":
        element.text = None
    for child in element:
        _compact(child, key, ids)


def _merge_dots(root: ElementTree.Element) -> None:
    """Write a run of equal dots as the corners of one unseen line, in a tenth of the bytes."""
    shapes = {f"#{path.get('id')}": path.get("d", "") for path in root.iterfind(".//{*}path[@id]")}
    for number, group in enumerate(root.findall(".//{*}g")):
        if len(group) < _FEW_DOTS or len({(d.get(_LINK), d.get("style")) for d in group}) > 1:
            continue
        if (shape := shapes.get(group[0].get(_LINK, ""))) is None:
            continue
        corners = (f"{float(d.attrib['x']):.1f},{float(d.attrib['y']):.1f}" for d in group)
        places = {f"marker-{p}": f"url(#dots{number})" for p in ("start", "mid", "end")}
        line = ElementTree.Element("polyline", places, points=" ".join(corners), fill="none")
        marker = ElementTree.Element("marker", id=f"dots{number}", overflow="visible")
        ElementTree.SubElement(marker, "path", d=shape, style=group[0].get("style", ""))
        group[:] = [marker, line]
