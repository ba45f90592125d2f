"""A page's plots as SVG whose text stays text, and a comparison's main figure as a file."""

import io
import math
import textwrap
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import NullFormatter, PercentFormatter, StrMethodFormatter

from harness.analysis.display import Chart, Panel, RateLine
from harness.analysis.document import AttackRow, Document, StoredDocument
from harness.analysis.effects import EffectRow
from harness.analysis.group_keys import spoken_name, value_order
from harness.analysis.groups import Grouping, GroupRow
from harness.analysis.ranking import Flag
from harness.analysis.sections.lines import LineSection
from harness.core.errors import HarnessError
from harness.core.visible import visible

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
    by_model: dict[str, str]
    # By the name of a group, or else of a model.
    legend: dict[str, str]


@dataclass(frozen=True)
class Drawing:
    """A plot for a page, which lays out the panels and writes their titles and the legend."""

    # Each panel's title and SVG.
    panels: list[tuple[str, str]]
    # Colours by name.
    legend: dict[str, str]


def chart_drawing(chart: Chart, document: Document) -> Drawing:
    colours = _colours(document) if chart.of_models else _own_colours(chart)
    panels = [(panel.title, _inline_svg(partial(_lone_panel, chart, panel, colours))) for panel in chart.panels]
    return Drawing(panels, colours.legend if _needs_legend(colours) else {})


def groups_drawing(document: Document, grouping: Grouping) -> Drawing:
    panels = [
        (attack.heading, _inline_svg(partial(_groups, document, grouping, [attack], on_page=True)))
        for attack in document.attacks
    ]
    return Drawing(panels, {})


def largest_r(document: Document) -> int:
    return sum(Flag.NOT_IN_R not in attack.flags for attack in document.attacks)


def main_figure(document: Document, suffix: str) -> bytes:
    """The lines or else the groups if there are any, and else the ranking."""
    if not document.attacks:
        raise HarnessError("No attack has run on these models, so there is no ranking to draw. Write a .html report.")
    return _saved(lambda: _main_figure(document), suffix.lstrip("."))


def _main_figure(document: Document) -> Figure:
    if not isinstance(document, StoredDocument) or document.grouping is None:
        return _ranking(document)
    lines = document.section(LineSection).chart(document)
    return _chart(lines, _own_colours(lines)) if lines else _groups(document, document.grouping, document.attacks)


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
    _draw_panel(axes, chart, replace(panel, title=""), colours.by_model)
    axes.set_ylabel(chart.y_label)
    return figure


def _chart(chart: Chart, colours: Colours) -> Figure:
    rows, columns = _grid_shape(len(chart.panels))
    titles = _height_of([panel.title for panel in chart.panels], TITLE_LINE)
    figure = Figure((WIDTH, (chart.height + titles) * rows))
    for index, panel in enumerate(chart.panels):
        axes = figure.add_subplot(rows, columns, index + 1)
        _draw_panel(axes, chart, panel, colours.by_model)
        if index == 0:
            axes.set_ylabel(chart.y_label)
    if _needs_legend(colours):
        legend = colours.legend
        handles = [Line2D([], [], color=colour, marker="o", ms=3) for colour in legend.values()]
        names = [_wrapped(name, NAME_LINE) for name in legend]
        figure.legend(handles, names, loc="outside lower center", ncols=2, frameon=False)
        row_height = 0.05 + _height_of(list(legend), NAME_LINE)
        figure.set_figheight(figure.get_figheight() + row_height * math.ceil(len(legend) / 2))
    return figure


def _needs_legend(colours: Colours) -> bool:
    return 1 < len(colours.legend) <= len(COLOURS)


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
    elif all(float(x).is_integer() for series in panel.series for x in series.x):
        axes.locator_params(axis="x", integer=True)
    axes.set(title=_wrapped(panel.title, TITLE_LINE), xlabel=_wrapped(panel.x_label, TITLE_LINE), ylim=(0, chart.y_max))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.25)


def _draw_line(axes: Any, line: RateLine, colour: str) -> None:
    """A line where the figure is known, and a hatched band between two dashed lines where it is not."""
    low, high = np.transpose(line.bounds)
    if (low == high).all():
        axes.plot(line.x, low, "o-", color=colour, ms=3, lw=1.2, alpha=0.85)
    else:
        axes.plot(line.x, np.column_stack([low, high]), "o--", color=colour, ms=3, lw=1, markerfacecolor="white")
        axes.fill_between(line.x, low, high, facecolor="none", edgecolor=colour, hatch="//", alpha=0.4, lw=0)
    if line.intervals and len(line.x) == 1:
        axes.vlines(line.x, *np.transpose(line.intervals), color=colour, alpha=0.3, lw=4)
    elif line.intervals:
        axes.fill_between(line.x, *np.transpose(line.intervals), color=colour, alpha=0.15, lw=0)


def _ranking(document: Document) -> Figure:
    models = document.models
    colours = _colours(document).by_model
    names = [model.name for model in models]
    figure = Figure((WIDTH, 0.8 + (0.11 + _height_of(names, NAME_LINE)) * len(models)))
    axes = figure.subplots()
    for position, model in enumerate(models):
        colour = colours[model.name] if document.grouping else COLOURS[0]
        if model.R_interval:
            axes.plot(model.R_interval, [position] * 2, color=colour, alpha=0.3, lw=7, solid_capstyle="butt")
        axes.plot(model.R, position, "o", color=colour, clip_on=False, zorder=3)
    axes.set_yticks(range(len(models)), [_wrapped(name, NAME_LINE) for name in names])
    axes.set(xlim=(-0.03, largest_r(document) + 0.03), ylim=(len(models) - 0.4, -0.6))
    axes.set_xlabel("R (lower is more robust)")
    axes.grid(axis="x", alpha=0.25)
    return figure


def _groups(document: Document, grouping: Grouping, attacks: Sequence[AttackRow], *, on_page: bool = False) -> Figure:
    """Per attack, each group's models, and below them the differences between groups."""
    effects = [effect for effect in grouping.effects if effect.interval]
    pairs = [_pair_name(effect) for effect in effects if effect.attack == attacks[0].label]
    names = [group.name for group in grouping.groups]
    heights = [(0.15 + _height_of(names, GROUP_LINE)) * len(names)]
    if 0 < len(pairs) <= MOST_PAIRS_DRAWN:
        heights.append((0.08 + _height_of(pairs, GROUP_LINE)) * len(pairs))
    titles = 0 if on_page else _height_of([attack.heading for attack in attacks], TITLE_LINE)
    # Each plot has an axis and its label below it.
    band_height = titles + sum(heights) + 0.7 * len(heights)
    bands, columns = _grid_shape(len(attacks))
    figure = Figure((PAGE_PANEL_WIDTH if on_page else WIDTH, band_height * bands))
    grid = figure.add_gridspec(len(heights) * bands, columns, height_ratios=heights * bands)
    for index, attack in enumerate(attacks):
        band, column = divmod(index, columns)
        panels = [figure.add_subplot(grid[band * len(heights) + row, column]) for row in range(len(heights))]
        _draw_members(panels[0], document, grouping, attack.label)
        if not on_page:
            panels[0].set_title(_wrapped(attack.heading, TITLE_LINE))
        if len(panels) > 1:
            _draw_effects(panels[1], [effect for effect in effects if effect.attack == attack.label])
        for axes in panels:
            axes.tick_params(labelleft=column == 0)
            axes.locator_params(axis="x", nbins=4)
            axes.grid(axis="x", alpha=0.25)
    return figure


def _draw_members(axes: Any, document: Document, grouping: Grouping, label: str) -> None:
    rates = {model.name: 100 * model.success_rate[label] for model in document.models}
    failed = {model.name: 100 * model.attack_failed_rate[label] for model in document.models}
    groups = _by_name(grouping)
    colours = _colours(document).by_model
    for position, group in enumerate(groups):
        colour = colours[group.members[0]]
        values = [rates[member] for member in group.members]
        offsets = np.linspace(-0.3, 0.3, len(values) + 2)[1:-1]
        axes.plot(values, position + offsets, "o", color=colour, alpha=0.8)
        most = [rates[member] + failed[member] for member in group.members]
        if most != values:
            axes.hlines(position + offsets, values, most, color=colour, ls="--", lw=1)
        axes.vlines(np.mean(values), position - 0.35, position + 0.35, color="black", lw=1.5)
    axes.set_yticks(range(len(groups)), [_wrapped(group.name, GROUP_LINE) for group in groups])
    axes.set(xlabel="success rate in %", ylim=(len(groups) - 0.4, -0.6))


def _draw_effects(axes: Any, effects: list[EffectRow]) -> None:
    axes.axvline(0, color="grey", lw=1)
    for position, effect in enumerate(effects):
        assert effect.interval is not None
        axes.plot([100 * end for end in effect.interval], [position] * 2, color="black", lw=1.2)
        fill = "black" if effect.differs else "white"
        axes.plot(100 * effect.effect.value, position, "o", color="black", markerfacecolor=fill, ms=5)
    axes.set_yticks(range(len(effects)), [_wrapped(_pair_name(effect), GROUP_LINE) for effect in effects])
    axes.set(xlabel="difference in points\n(95% interval)", ylim=(len(effects) - 0.4, -0.6))


def _grid_shape(panels: int) -> tuple[int, int]:
    return math.ceil(panels / PANELS_PER_ROW), min(panels, PANELS_PER_ROW)


def _colours(document: Document) -> Colours:
    """By group if there are groups, and else by model."""
    grouping = document.grouping
    if grouping is None:
        by_model = _assigned([model.name for model in document.models])
        return Colours(by_model, by_model)
    by_group = _assigned([group.name for group in _by_name(grouping)])
    by_model = {member: by_group[group.name] for group in grouping.groups for member in group.members}
    return Colours(by_model, {spoken_name(group.settings): by_group[group.name] for group in grouping.groups})


def _own_colours(chart: Chart) -> Colours:
    by_name = _assigned([series.model for series in chart.panels[0].series], LINE_COLOURS)
    return Colours(by_name, by_name)


def _assigned(names: list[str], palette: Sequence[str] = COLOURS) -> dict[str, str]:
    """With more names than the palette has colours, all get the same."""
    if len(names) > len(palette):
        return dict.fromkeys(names, palette[0])
    return dict(zip(names, palette, strict=False))


def _by_name(grouping: Grouping) -> list[GroupRow]:
    """So that a group keeps its place and colour from one comparison to the next."""
    return sorted(grouping.groups, key=lambda group: value_order(group.settings))


def _pair_name(effect: EffectRow) -> str:
    return f"{effect.first} − {effect.second}"


def _wrapped(label: str, line_length: int) -> str:
    """Nothing is left out, since the end of a name is often what tells it from the next."""
    return textwrap.fill(visible(label), line_length)


def _height_of(labels: Sequence[str], line_length: int) -> float:
    """Of the tallest of these labels once they are wrapped, in inches."""
    return TEXT_LINE_HEIGHT * max(_wrapped(label, line_length).count("\n") + 1 for label in labels)
