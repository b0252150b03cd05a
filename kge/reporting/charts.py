"""Drawing the reports' charts with matplotlib, as SVG to put inside a page.

It uses neither pyplot nor `rcParams`, which belong to the whole process and so to the user.
"""

# matplotlib's SVG back end has no type annotations.
# mypy: allow-untyped-calls

import io
import logging
import math
import re
from collections.abc import Sequence
from typing import Any
from xml.dom import minidom

# Where the home folder is read-only, as in many containers, importing matplotlib warns that it
# falls back on a temporary cache. That does no harm, and its warnings resume after the import.
_matplotlib_log = logging.getLogger("matplotlib")
_level = _matplotlib_log.level
_matplotlib_log.setLevel(logging.ERROR)
try:
    from matplotlib.axes import Axes
    from matplotlib.backends.backend_svg import RendererSVG
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator, MaxNLocator
finally:
    _matplotlib_log.setLevel(_level)

POINTS_PER_INCH = 72  # a point is one unit of the SVG
MAX_MARKED_POINTS = 39  # a curve with more has no dots on it
LINE_COLOUR = "#0072b2"
GRID_COLOUR = "#e4e7ec"


def draw_curve(name: str, title: str, steps: Sequence[int], values: Sequence[float]) -> str:
    """Plot values by training step. `name` is the chart's id in the page."""
    figure = _figure(480, 240)
    axes = _add_axes(figure)
    marker = "o" if len(steps) <= MAX_MARKED_POINTS else ""
    axes.plot(
        steps, values, color=LINE_COLOUR, linewidth=2, marker=marker, markersize=5, gid="line"
    )
    axes.set_xlim(left=0)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=True))
    axes.xaxis.set_major_formatter(lambda step, _: f"{step:,.10g}")
    return _render(figure, name, title)


def draw_trials(
    name: str,
    title: str,
    values: Sequence[float] | Sequence[str],
    mrrs: Sequence[float],
    is_complete: Sequence[bool],
    is_log: bool,
) -> str:
    """Plot trials' MRRs by their values of one setting. A trial that is not complete is a ring."""
    figure = _figure(480, 240)
    axes = _add_axes(figure)
    fills = [LINE_COLOUR if own else "none" for own in is_complete]
    axes.scatter(values, mrrs, s=50, facecolors=fills, edgecolors=LINE_COLOUR, clip_on=False)
    if is_log:
        axes.set_xscale("log")
        axes.minorticks_off()
        decades = math.log10(float(max(values)) / float(min(values)))
        axes.xaxis.set_major_locator(LogLocator(subs=[1] if decades > 2 else [1, 2, 5], numticks=7))
    if not isinstance(values[0], str):
        axes.xaxis.set_major_formatter(lambda value, _: f"{value:,.4g}")
    axes.margins(x=0.1)
    return _render(figure, name, title)


def draw_reliability(name: str, title: str, said: Sequence[float], right: Sequence[float]) -> str:
    """Plot how often answers were right against their probabilities. The diagonal is perfect."""
    figure = _figure(320, 300)
    axes = figure.add_axes(
        (0.14, 0.1, 0.8, 0.85), frameon=False, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02)
    )
    axes.plot([0, 1], [0, 1], color=GRID_COLOUR, linewidth=2)
    axes.plot(said, right, "o-", color=LINE_COLOUR, linewidth=2, markersize=5, gid="line")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_ticks([0, 0.5, 1], ["0", "0.5", "1"])
    axes.tick_params(bottom=False, left=False, labelsize=12)
    return _render(figure, name, title)


class _Renderer(RendererSVG):
    """Writes text as text, for the page to style. Otherwise only `rcParams` can ask for that."""

    def draw_text(
        self,
        gc: Any,
        x: float,
        y: float,
        s: str,
        prop: Any,
        angle: float,
        ismath: Any = False,
        mtext: Any = None,
    ) -> None:
        # Anchored as it is aligned, since the page's font has other widths than matplotlib's.
        width, _, _ = self.get_text_width_height_descent(s, prop, ismath=False)
        anchors = {"left": ("start", 0), "center": ("middle", width / 2), "right": ("end", width)}
        anchor, shift = anchors[mtext.get_horizontalalignment()]
        place = {"x": f"{x + shift:.1f}", "y": f"{y:.1f}", "text-anchor": anchor}
        self.writer.element("text", s, attrib=place)


def _figure(width: int, height: int) -> Figure:
    inches = (width / POINTS_PER_INCH, height / POINTS_PER_INCH)
    figure = Figure(inches, dpi=POINTS_PER_INCH, frameon=False)
    figure.set_layout_engine("none")
    return figure


def _add_axes(figure: Figure) -> Axes:
    """Axes with no frame, and with lines across for the values."""
    axes = figure.add_axes((0.11, 0.12, 0.83, 0.83), frameon=False)
    axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(lambda value, _: f"{value:.4g}")
    axes.tick_params(bottom=False, left=False, labelsize=12)
    axes.grid(axis="y", color=GRID_COLOUR, linewidth=1)
    axes.set_axisbelow(True)
    return axes


def _render(figure: Figure, name: str, title: str) -> str:
    """Draw a figure as an <svg> that scales to its place, and can share a page with others."""
    for axes in figure.axes:
        for label in axes.get_xticklabels() + axes.get_yticklabels():
            label.set(usetex=False, parse_math=False)
    text = io.StringIO()
    no_metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    renderer = _Renderer(figure.bbox.width, figure.bbox.height, text, metadata=no_metadata)
    figure.draw(renderer)
    renderer.finalize()

    # matplotlib gives markers and clip paths random ids, and reuses the others in every figure.
    source = text.getvalue()
    for number, old_id in enumerate(re.findall(r' id="([mp][0-9a-f]{10})"', source)):
        source = source.replace(old_id, str(number))
    source = re.sub(r'( id="|href="#|url\(#)', rf"\1{name}-", source)

    [svg] = minidom.parseString(source).getElementsByTagName("svg")
    svg.removeAttribute("width")
    svg.removeAttribute("height")
    svg.setAttribute("id", name)
    svg.setAttribute("role", "img")
    svg.setAttribute("aria-label", title)
    return svg.toxml()
