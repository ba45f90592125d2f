"""Figures as SVG whose text stays text, and a comparison's main figure as a file."""

import io
import math
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import NullFormatter, PercentFormatter, StrMethodFormatter

from harness.analysis.display import Chart, Panel, RateLine
from harness.analysis.document import Document, StoredDocument
from harness.analysis.effects import EffectRow
from harness.analysis.group_keys import value_order
from harness.analysis.groups import Grouping, GroupRow
from harness.analysis.ranking import Flag
from harness.analysis.sections.lines import LineSection
from harness.core.errors import HarnessError

# Okabe and Ito's palette, which survives colour blindness.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999")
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
WIDTH = 9.0
PANELS_PER_ROW = 3
MAX_LABEL_LENGTH = 44
MOST_PAIRS_DRAWN = 15
PNG_DPI = 150
# Without these, the same comparison gives the same file.
VARYING_METADATA = {"svg": ("Creator", "Date", "Format", "Type"), "png": ("Software",), "pdf": ("CreationDate",)}


@dataclass(frozen=True)
class Colours:
    by_model: dict[str, str]
    # By the name of a group, or else of a model.
    legend: dict[str, str]


def chart_svg(chart: Chart, document: Document) -> str:
    return _inline_svg(lambda: _chart(chart, _colours(document) if chart.of_models else _own_colours(chart)))


def ranking_svg(document: Document) -> str:
    return _inline_svg(lambda: _ranking(document))


def groups_svg(document: Document, grouping: Grouping) -> str:
    return _inline_svg(lambda: _groups(document, grouping))


def main_figure(document: Document, suffix: str) -> bytes:
    """The lines or else the groups if there are any, and else the ranking."""
    if not document.attacks:
        raise HarnessError("No attack has run on these models, so there is no ranking to draw. Write a .html report.")
    return _saved(lambda: _main_figure(document), suffix.lstrip("."))


def _main_figure(document: Document) -> Figure:
    if not isinstance(document, StoredDocument) or document.grouping is None:
        return _ranking(document)
    lines = document.section(LineSection).chart(document)
    return _chart(lines, _own_colours(lines)) if lines else _groups(document, document.grouping)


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


def _chart(chart: Chart, colours: Colours) -> Figure:
    rows, columns = _grid_shape(len(chart.panels))
    figure = Figure((WIDTH, chart.height * rows))
    for index, panel in enumerate(chart.panels):
        axes = figure.add_subplot(rows, columns, index + 1)
        _draw_panel(axes, chart, panel, colours.by_model)
        if index == 0:
            axes.set_ylabel(chart.y_label)
    legend = colours.legend
    if 1 < len(legend) <= len(COLOURS):
        handles = [Line2D([], [], color=colour, marker="o", ms=3) for colour in legend.values()]
        figure.legend(handles, list(map(_short, legend)), loc="outside lower center", ncols=2, frameon=False)
        figure.set_figheight(figure.get_figheight() + 0.2 * math.ceil(len(legend) / 2))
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
    elif all(float(x).is_integer() for series in panel.series for x in series.x):
        axes.locator_params(axis="x", integer=True)
    axes.set(title=_short(panel.title), xlabel=panel.x_label, ylim=(0, chart.y_max))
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
    figure = Figure((WIDTH, 0.8 + 0.27 * len(models)))
    axes = figure.subplots()
    for position, model in enumerate(models):
        colour = colours[model.name] if document.grouping else COLOURS[0]
        if model.R_interval:
            axes.plot(model.R_interval, [position] * 2, color=colour, alpha=0.3, lw=7, solid_capstyle="butt")
        axes.plot(model.R, position, "o", color=colour, clip_on=False, zorder=3)
    axes.set_yticks(range(len(models)), [_short(model.name) for model in models])
    largest_r = sum(Flag.NOT_IN_R not in attack.flags for attack in document.attacks)
    axes.set(xlim=(-0.03, largest_r + 0.03), ylim=(len(models) - 0.4, -0.6))
    axes.set_xlabel("R (lower is more robust)")
    axes.grid(axis="x", alpha=0.25)
    return figure


def _groups(document: Document, grouping: Grouping) -> Figure:
    """Per attack, each group's models, and below them the differences between groups."""
    effects = [effect for effect in grouping.effects if effect.interval]
    pairs = len(effects) // len(document.attacks)
    heights = [0.9 + 0.33 * len(grouping.groups)]
    if 0 < pairs <= MOST_PAIRS_DRAWN:
        heights.append(0.6 + 0.24 * pairs)
    bands, columns = _grid_shape(len(document.attacks))
    figure = Figure((WIDTH, sum(heights) * bands))
    grid = figure.add_gridspec(len(heights) * bands, columns, height_ratios=heights * bands)
    for index, attack in enumerate(document.attacks):
        band, column = divmod(index, columns)
        panels = [figure.add_subplot(grid[band * len(heights) + row, column]) for row in range(len(heights))]
        _draw_members(panels[0], document, grouping, attack.label)
        panels[0].set_title(_short(attack.heading))
        if len(panels) > 1:
            _draw_effects(panels[1], [effect for effect in effects if effect.attack == attack.label])
        for axes in panels:
            axes.tick_params(labelleft=column == 0)
            axes.locator_params(axis="x", nbins=5)
            axes.grid(axis="x", alpha=0.25)
    return figure


def _draw_members(axes: Any, document: Document, grouping: Grouping, label: str) -> None:
    rates = {model.name: 100 * model.success_rate[label] for model in document.models}
    failed = {model.name: 100 * model.attack_failed_rate[label] for model in document.models}
    groups = _by_name(grouping)
    colours = _colours(document).legend
    for position, group in enumerate(groups):
        colour = colours[group.name]
        values = [rates[member] for member in group.members]
        offsets = np.linspace(-0.3, 0.3, len(values) + 2)[1:-1]
        axes.plot(values, position + offsets, "o", color=colour, alpha=0.8)
        most = [rates[member] + failed[member] for member in group.members]
        if most != values:
            axes.hlines(position + offsets, values, most, color=colour, ls="--", lw=1)
        axes.vlines(np.mean(values), position - 0.35, position + 0.35, color="black", lw=1.5)
    axes.set_yticks(range(len(groups)), [_short(group.name) for group in groups])
    axes.set(xlabel="success rate in %", ylim=(len(groups) - 0.4, -0.6))


def _draw_effects(axes: Any, effects: list[EffectRow]) -> None:
    axes.axvline(0, color="grey", lw=1)
    for position, effect in enumerate(effects):
        assert effect.interval is not None
        axes.plot([100 * end for end in effect.interval], [position] * 2, color="black", lw=1.2)
        fill = "black" if effect.differs else "white"
        axes.plot(100 * effect.effect.value, position, "o", color="black", markerfacecolor=fill, ms=5)
    axes.set_yticks(range(len(effects)), [_short(f"{effect.first} − {effect.second}") for effect in effects])
    axes.set(xlabel="difference in points (95%)", ylim=(len(effects) - 0.4, -0.6))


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
    return Colours(by_model, {group.name: by_group[group.name] for group in grouping.groups})


def _own_colours(chart: Chart) -> Colours:
    by_name = _assigned([series.model for series in chart.panels[0].series])
    return Colours(by_name, by_name)


def _assigned(names: list[str]) -> dict[str, str]:
    """With more names than the palette has colours, all get the same."""
    if len(names) > len(COLOURS):
        return dict.fromkeys(names, COLOURS[0])
    return dict(zip(names, COLOURS, strict=False))


def _by_name(grouping: Grouping) -> list[GroupRow]:
    """So that a group keeps its place and colour from one comparison to the next."""
    return sorted(grouping.groups, key=lambda group: value_order(group.settings))


def _short(name: str) -> str:
    half = MAX_LABEL_LENGTH // 2
    return name if len(name) <= MAX_LABEL_LENGTH else f"{name[:half]}…{name[-half:]}"
