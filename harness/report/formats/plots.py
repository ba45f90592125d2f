"""A page's plots as SVG whose text stays text, and a report's main figure as a file."""

import io
import math
import textwrap
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import NullFormatter, PercentFormatter, StrMethodFormatter

from harness.core.errors import HarnessError
from harness.core.visible import visible
from harness.report.blocks import Bars, Chart, Difference, GroupChart, GroupPanel, Panel, RateLine, Report
from harness.stats.estimates import Bounds

# Okabe and Ito's palette, which survives colour blindness.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999")
# For lines that stand for something else than a report's models or groups.
LINE_COLOURS = ("#332288", "#999933", "#882255", "#44aa99", "#663300", "#aa4499", "#117733", "#555555")
STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "harness",
    "text.parse_math": False,
    "pdf.fonttype": 42,
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "figure.constrained_layout.use": True,
}
# In inches. A page draws each panel alone, as wide as a phone shows it, so that its text is never shrunk.
WIDTH = 9.0
PAGE_PANEL_WIDTH = 3.45
TEXT_LINE_HEIGHT = 0.16
PANELS_PER_ROW = 3
# In characters. Longer labels are wrapped.
NAME_LINE = 44
TITLE_LINE = 26
GROUP_LINE = 18
MOST_PAIRS_DRAWN = 15
PNG_DPI = 150
# Without these, the same comparison gives the same file.
VARYING_METADATA = {"svg": ("Creator", "Date", "Format", "Type"), "png": ("Software",), "pdf": ("CreationDate",)}


@dataclass(frozen=True)
class Colours:
    by_series: dict[str, str]
    # Empty where it would have one name, or more names than there are colours.
    legend: dict[str, str]

    @classmethod
    def of(cls, chart: Chart, of_models: Mapping[str, Sequence[str]]) -> Self:
        members = of_models if chart.of_models else {series.model: [series.model] for series in chart.panels[0].series}
        legend = _assigned(list(members), COLOURS if chart.of_models else LINE_COLOURS)
        by_series = {member: legend[name] for name in members for member in members[name]}
        return cls(by_series, legend if 1 < len(legend) <= len(COLOURS) else {})


@dataclass(frozen=True)
class Drawing:
    """A plot for a page, which lays out the panels and writes their titles and the legend."""

    # Each panel's title and SVG.
    panels: list[tuple[str, str]]
    # Colours by name.
    legend: dict[str, str]


def drawing(chart: Chart | GroupChart, colours: Mapping[str, Sequence[str]]) -> Drawing:
    """`colours` are those of `Report`."""
    if isinstance(chart, GroupChart):
        return Drawing(
            [(panel.title, _inline_svg(partial(_groups, [panel], on_page=True))) for panel in chart.panels], {}
        )
    assigned = Colours.of(chart, colours)
    panels = [(panel.title, _inline_svg(partial(_lone_panel, chart, panel, assigned))) for panel in chart.panels]
    return Drawing(panels, assigned.legend)


def as_figure(report: Report, kind: str) -> bytes:
    """Draw the report's main figure as `svg`, `png` or `pdf`."""
    match report.figure:
        case Bars() as bars:
            return _saved(partial(_dots, bars), kind)
        case Chart() as chart:
            return _saved(partial(_chart, chart, Colours.of(chart, report.colours)), kind)
        case GroupChart() as groups:
            return _saved(partial(_groups, groups.panels), kind)
    raise HarnessError("No attack has run on these models, so there is no ranking to draw. Write a .html report.")


def _inline_svg(draw: Callable[[], Figure]) -> str:
    text = _saved(draw, "svg").decode()
    return text[text.index("<svg") :]


def _saved(draw: Callable[[], Figure], kind: str) -> bytes:
    """The style applies while a figure is drawn, and not only when it is saved."""
    file = io.BytesIO()
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        if kind == "svg":
            # The browser draws the text, and has the glyphs that the bundled font lacks.
            warnings.filterwarnings("ignore", "Glyph .* missing")
        draw().savefig(file, format=kind, dpi=PNG_DPI, metadata=dict.fromkeys(VARYING_METADATA[kind]))
    return file.getvalue()


def _lone_panel(chart: Chart, panel: Panel, colours: Colours) -> Figure:
    figure = Figure((PAGE_PANEL_WIDTH, 0.85 * chart.height))
    axes = figure.subplots()
    _draw_panel(axes, chart, replace(panel, title=""), colours.by_series)
    axes.set_ylabel(chart.y_label)
    return figure


def _chart(chart: Chart, colours: Colours) -> Figure:
    rows, columns = _grid_shape(len(chart.panels))
    titles = _height_of([panel.title for panel in chart.panels], TITLE_LINE)
    figure = Figure((WIDTH, (chart.height + titles) * rows))
    for index, panel in enumerate(chart.panels):
        axes = figure.add_subplot(rows, columns, index + 1)
        _draw_panel(axes, chart, panel, colours.by_series)
        if index == 0:
            axes.set_ylabel(chart.y_label)
    if legend := colours.legend:
        handles = [Line2D([], [], color=colour, marker="o", ms=3) for colour in legend.values()]
        names = [_wrapped(name, NAME_LINE) for name in legend]
        figure.legend(handles, names, loc="outside lower center", ncols=2, frameon=False)
        row_height = 0.05 + _height_of(list(legend), NAME_LINE)
        figure.set_figheight(figure.get_figheight() + row_height * math.ceil(len(legend) / 2))
    return figure


def _draw_panel(axes: Any, chart: Chart, panel: Panel, colours: Mapping[str, str]) -> None:
    if chart.x_axis == "rates":
        axes.plot([0, 1], [0, 1], color="grey", ls=":", lw=1)
    for series in panel.series:
        colour = colours[series.model]
        if isinstance(series, RateLine):
            _draw_line(axes, series, colour)
        else:
            sizes = 6 + 200 * np.array(series.shares)
            axes.scatter(series.x, series.y, sizes, colour, alpha=0.7, lw=0, clip_on=False)
    if panel.marked_x is not None:
        axes.axvline(panel.marked_x, color="grey", ls=":", lw=1)
    if chart.x_axis == "counts":
        axes.set_xscale("log")
        axes.xaxis.set(major_formatter=StrMethodFormatter("{x:,.0f}"), minor_formatter=NullFormatter())
    elif chart.x_axis == "rates":
        axes.set_xlim(0, 1)
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    elif chart.x_axis == "small rates":
        least = min((x for series in panel.series for x in series.x if x), default=1)
        axes.set_xscale("symlog", linthresh=10 ** math.floor(math.log10(min(least, 0.01))), linscale=0.8)
        axes.set_xlim(0, 1)
        axes.xaxis.set_major_formatter(lambda rate, _: f"{100 * rate:g}%")
    elif all(float(x).is_integer() for series in panel.series for x in series.x):
        axes.locator_params(axis="x", integer=True)
    if chart.x_axis == "linear" and len(lone := {x for series in panel.series for x in series.x}) == 1 and max(lone):
        # Around a single point, an axis would span values that mean nothing.
        axes.set_xlim(0, 1.1 * max(lone))
    axes.set(title=_wrapped(panel.title, TITLE_LINE), xlabel=_wrapped(panel.x_label, TITLE_LINE), ylim=(0, chart.y_max))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.25)


def _draw_line(axes: Any, line: RateLine, colour: str) -> None:
    """Draw a line where the figure is known, and a hatched band between two dashed lines where it is not."""
    low, high = np.transpose(line.bounds)
    if line.style == "lower bound":
        axes.plot(line.x, low, "^--", drawstyle="steps-pre", color=colour, ms=3.5, lw=1, alpha=0.85, clip_on=False)
    elif line.style != "dots":
        axes.plot(line.x, high, "-" if line.style == "curve" else "--", color=colour, lw=1.2, alpha=0.85)
    elif (low == high).all():
        axes.plot(line.x, low, "o-", color=colour, ms=3, lw=1.2, alpha=0.85)
    else:
        axes.plot(line.x, np.column_stack([low, high]), "o--", color=colour, ms=3, lw=1, markerfacecolor="white")
        axes.fill_between(line.x, low, high, facecolor="none", edgecolor=colour, hatch="//", alpha=0.4, lw=0)
    if line.intervals and len(line.x) == 1:
        axes.vlines(line.x, *np.transpose(line.intervals), color=colour, alpha=0.3, lw=4)
    elif line.intervals:
        axes.fill_between(line.x, *np.transpose(line.intervals), color=colour, alpha=0.15, lw=0)


def _dots(bars: Bars) -> Figure:
    names = [bar.name for bar in bars.bars]
    figure = Figure((WIDTH, 0.8 + (0.11 + _height_of(names, NAME_LINE)) * len(names)))
    axes = figure.subplots()
    for position, bar in enumerate(bars.bars):
        if bar.span:
            axes.plot(bar.span, [position] * 2, color=COLOURS[0], alpha=0.3, lw=7, solid_capstyle="butt")
        axes.plot(bar.value, position, "o", color=COLOURS[0], clip_on=False, zorder=3)
    axes.set_yticks(range(len(names)), [_wrapped(name, NAME_LINE) for name in names])
    axes.set(xlim=(-0.03, bars.scale + 0.03), ylim=(len(names) - 0.4, -0.6))
    axes.set_xlabel(bars.x_label)
    axes.grid(axis="x", alpha=0.25)
    return figure


def _groups(panels: Sequence[GroupPanel], *, on_page: bool = False) -> Figure:
    names, pairs = list(panels[0].members), [difference.name for difference in panels[0].differences]
    heights = [(0.15 + _height_of(names, GROUP_LINE)) * len(names)]
    if 0 < len(pairs) <= MOST_PAIRS_DRAWN:
        heights.append((0.08 + _height_of(pairs, GROUP_LINE)) * len(pairs))
    titles = 0 if on_page else _height_of([panel.title for panel in panels], TITLE_LINE)
    # Each plot has an axis and its label below it.
    band_height = titles + sum(heights) + 0.7 * len(heights)
    bands, columns = _grid_shape(len(panels))
    figure = Figure((PAGE_PANEL_WIDTH if on_page else WIDTH, band_height * bands))
    grid = figure.add_gridspec(len(heights) * bands, columns, height_ratios=heights * bands)
    for index, panel in enumerate(panels):
        band, column = divmod(index, columns)
        plots = [figure.add_subplot(grid[band * len(heights) + row, column]) for row in range(len(heights))]
        _draw_members(plots[0], panel.members)
        if not on_page:
            plots[0].set_title(_wrapped(panel.title, TITLE_LINE))
        if len(plots) > 1:
            _draw_differences(plots[1], panel.differences)
        for axes in plots:
            axes.tick_params(labelleft=column == 0)
            axes.locator_params(axis="x", nbins=4)
            axes.grid(axis="x", alpha=0.25)
    return figure


def _draw_members(axes: Any, groups: Mapping[str, Sequence[Bounds]]) -> None:
    for position, (name, colour) in enumerate(_assigned(list(groups), COLOURS).items()):
        low, high = 100 * np.transpose(groups[name])
        places = position + np.linspace(-0.3, 0.3, len(low) + 2)[1:-1]
        axes.plot(low, places, "o", color=colour, alpha=0.8)
        if (low != high).any():
            axes.hlines(places, low, high, color=colour, ls="--", lw=1)
        axes.vlines(low.mean(), position - 0.35, position + 0.35, color="black", lw=1.5)
    axes.set_yticks(range(len(groups)), [_wrapped(name, GROUP_LINE) for name in groups])
    axes.set(xlabel="success rate in %", ylim=(len(groups) - 0.4, -0.6))


def _draw_differences(axes: Any, differences: Sequence[Difference]) -> None:
    axes.axvline(0, color="grey", lw=1)
    for position, difference in enumerate(differences):
        axes.plot([100 * end for end in difference.interval], [position] * 2, color="black", lw=1.2)
        fill = "black" if difference.excludes_zero else "white"
        axes.plot(100 * difference.value, position, "o", color="black", markerfacecolor=fill, ms=5)
    axes.set_yticks(range(len(differences)), [_wrapped(difference.name, GROUP_LINE) for difference in differences])
    axes.set(xlabel="difference in points\n(95% interval)", ylim=(len(differences) - 0.4, -0.6))


def _grid_shape(panels: int) -> tuple[int, int]:
    return math.ceil(panels / PANELS_PER_ROW), min(panels, PANELS_PER_ROW)


def _assigned(names: list[str], palette: Sequence[str]) -> dict[str, str]:
    """With more names than the palette has colours, all get the same."""
    if len(names) > len(palette):
        return dict.fromkeys(names, palette[0])
    return dict(zip(names, palette, strict=False))


def _wrapped(label: str, line_length: int) -> str:
    """Nothing is left out, since the end of a name is often what tells it from the next."""
    return textwrap.fill(visible(label), line_length)


def _height_of(labels: Sequence[str], line_length: int) -> float:
    """The height of the tallest of these labels once they are wrapped, in inches."""
    return TEXT_LINE_HEIGHT * max(_wrapped(label, line_length).count("\n") + 1 for label in labels)
