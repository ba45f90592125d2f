"""The figures of the HTML report, as SVG whose text stays text, and the main one as a file."""

import io
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import NullFormatter, PercentFormatter, StrMethodFormatter

from harness.core.budgets import NORM_NAMES
from harness.core.errors import HarnessError
from harness.report.tables import Document, attack_title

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
Drawing = Callable[[Document], Figure | None]


def svg(draw: Drawing, document: Document) -> str:
    """For inlining. Empty when the comparison has nothing for this figure."""
    text = _saved(draw, document, "svg").decode()
    return text and text[text.index("<svg") :]


def picture(document: Document, suffix: str) -> bytes:
    """The comparison's main figure as a file."""
    if not document["attacks"]:
        raise HarnessError("These models have met no attack, so there is no ranking to draw. Write a .html report.")
    return _saved(seed_spread if document["groups"] else ranking, document, suffix.lstrip("."))


def _saved(draw: Drawing, document: Document, kind: str) -> bytes:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        if kind == "svg":
            # The browser draws the text, and has the glyphs that the bundled font lacks.
            warnings.filterwarnings("ignore", "Glyph .* missing")
        if (figure := draw(document)) is None:
            return b""
        figure.savefig(file := io.BytesIO(), format=kind, dpi=PNG_DPI, metadata=dict.fromkeys(VARYING_METADATA[kind]))
    return file.getvalue()


def ranking(document: Document) -> Figure | None:
    if not document["attacks"]:
        return None
    models, colours = document["models"], _colours(document)
    figure = Figure((WIDTH, 0.8 + 0.27 * len(models)))
    axes = figure.subplots()
    for position, model in enumerate(models):
        colour = colours[model["name"]] if document["groups"] else COLOURS[0]
        if model["R_interval"]:
            axes.plot(model["R_interval"], [position] * 2, color=colour, alpha=0.3, lw=7, solid_capstyle="butt")
        axes.plot(model["R"], position, "o", color=colour, clip_on=False, zorder=3)
    axes.set_yticks(range(len(models)), [_short(model["name"]) for model in models])
    axes.set(
        xlim=(-0.03, sum("not in R" not in each["flags"] for each in document["attacks"]) + 0.03),
        ylim=(len(models) - 0.4, -0.6),
    )
    axes.set_xlabel("R (lower is more robust)")
    axes.grid(axis="x", alpha=0.25)
    return figure


def curves(document: Document) -> Figure | None:
    spans = {row["attack"]: row["area_budgets"] for row in document["curves"] if row["area"] is not None}
    attacks = [attack for attack in document["attacks"] if attack["label"] in spans]
    # One pixel or none is no curve.
    attacks = [attack for attack in attacks if attack["norm"] != "l0" or spans[attack["label"]][1] > 1]
    if not attacks:
        return None
    colours = _colours(document)
    figure, panels = _panels(len(attacks), height=3.1)
    for axes, attack in zip(panels, attacks, strict=True):
        points: dict[str, list[tuple[float, list[float]]]] = {}
        for row in document["metrics"]:
            if row["attack"] == attack["label"] and row["budget"] is not None:
                points.setdefault(row["model"], []).append((row["budget"], row["curve_bounds"]))
        for name, line in points.items():
            budgets, bounds = zip(*line, strict=True)
            _draw_bounds(axes, budgets, bounds, colours[name])
        if attack["budget"] is not None:
            axes.axvline(attack["budget"], color="grey", ls=":", lw=1)
        axes.set(title=_short(attack["label"]), xlabel=f"budget ({NORM_NAMES[attack['norm']]})", ylim=(0, 1.02))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.grid(alpha=0.25)
    panels[0].set_ylabel("robust accuracy")
    return _with_legend(figure, document)


def queries(document: Document) -> Figure | None:
    attacks = [
        each for each in document["attacks"] if any(row["attack"] == each["label"] for row in document["queries"])
    ]
    if not attacks:
        return None
    colours = _colours(document)
    figure, panels = _panels(len(attacks), height=2.8)
    for axes, attack in zip(panels, attacks, strict=True):
        for row in document["queries"]:
            if row["attack"] == attack["label"]:
                _draw_bounds(axes, row["queries"], row["success_rate_bounds"], colours[row["model"]])
        axes.set(title=_short(attack_title(attack)), xlabel="queries per sample", xscale="log", ylim=(0, None))
        axes.xaxis.set(major_formatter=StrMethodFormatter("{x:,.0f}"), minor_formatter=NullFormatter())
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.grid(alpha=0.25)
    panels[0].set_ylabel("success rate")
    return _with_legend(figure, document)


def reliability(document: Document) -> Figure | None:
    conditions = list(dict.fromkeys(row["condition"] for row in document["calibration"]))
    if not conditions:
        return None
    colours = _colours(document)
    figure, panels = _panels(len(conditions), height=2.9)
    for axes, condition in zip(panels, conditions, strict=True):
        axes.plot([0, 1], [0, 1], color="grey", ls=":", lw=1)
        for row in (row for row in document["calibration"] if row["condition"] == condition):
            sizes = 6 + 200 * np.array(row["bin_share"])
            axes.scatter(
                row["bin_confidence"], row["bin_accuracy"], sizes, colours[row["model"]], alpha=0.7, lw=0, clip_on=False
            )
        axes.set(title=_short(condition), xlabel="confidence", xlim=(0, 1), ylim=(0, 1))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(PercentFormatter(1))
        axes.grid(alpha=0.25)
    panels[0].set_ylabel("accuracy")
    return _with_legend(figure, document)


def certified(document: Document) -> Figure | None:
    sigmas = sorted({row["sigma"] for row in document["certificates"]})
    if not sigmas:
        return None
    colours = _colours(document)
    figure, panels = _panels(len(sigmas), height=2.8)
    for row in document["certificates"]:
        axes, colour = panels[sigmas.index(row["sigma"])], colours[row["model"]]
        _draw_bounds(axes, row["radii"], row["certified_accuracy_bounds"], colour)
        axes.fill_between(
            row["radii"], *np.transpose(row["certified_accuracy_intervals"]), color=colour, alpha=0.15, lw=0
        )
        axes.set(title=f"sigma {row['sigma']:g}", xlabel="radius (L2)", ylim=(0, 1.02))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.grid(alpha=0.25)
    panels[0].set_ylabel("certified accuracy")
    return _with_legend(figure, document)


def seed_spread(document: Document) -> Figure | None:
    """Per attack, each group's models, and below them the differences between groups."""
    groups, attacks = _by_name(document["groups"]), document["attacks"]
    if not groups:
        return None
    effects = [each for each in document["effects"] if each["interval"]]
    pairs = len(effects) // len(attacks)
    heights = [0.9 + 0.33 * len(groups)] + [0.6 + 0.24 * pairs] * (0 < pairs <= MOST_PAIRS_DRAWN)
    bands, columns = -(-len(attacks) // PANELS_PER_ROW), min(len(attacks), PANELS_PER_ROW)
    figure = Figure((WIDTH, sum(heights) * bands))
    grid = figure.add_gridspec(len(heights) * bands, columns, height_ratios=heights * bands)
    for index, attack in enumerate(attacks):
        band, column = divmod(index, columns)
        panels = [figure.add_subplot(grid[band * len(heights) + row, column]) for row in range(len(heights))]
        _draw_members(panels[0], document, groups, attack["label"])
        panels[0].set_title(_short(attack_title(attack)))
        for axes in panels[1:]:
            _draw_effects(axes, [each for each in effects if each["attack"] == attack["label"]])
        for axes in panels:
            axes.tick_params(labelleft=column == 0)
            axes.locator_params(axis="x", nbins=5)
            axes.grid(axis="x", alpha=0.25)
    return figure


def _draw_bounds(axes: Any, positions: Sequence[float], bounds: Sequence[Sequence[float]], colour: str) -> None:
    """A line where the figure is known, and a hatched band between two dashed lines where it is not."""
    low, high = np.transpose(bounds)
    if (low == high).all():
        axes.plot(positions, low, "o-", color=colour, ms=3, lw=1.2, alpha=0.85)
        return
    axes.plot(positions, np.column_stack([low, high]), "o--", color=colour, ms=3, lw=1, markerfacecolor="white")
    axes.fill_between(positions, low, high, facecolor="none", edgecolor=colour, hatch="//", alpha=0.4, lw=0)


def _draw_members(axes: Any, document: Document, groups: list[Document], attack: str) -> None:
    rates = {model["name"]: 100 * model["success_rate"][attack] for model in document["models"]}
    failed = {model["name"]: 100 * model["attack_failed_rate"][attack] for model in document["models"]}
    colours = _colours(document)
    for position, group in enumerate(groups):
        values = [rates[member] for member in group["members"]]
        offsets = np.linspace(-0.3, 0.3, len(values) + 2)[1:-1]
        axes.plot(values, position + offsets, "o", color=colours[group["members"][0]], alpha=0.8)
        most = [rates[member] + failed[member] for member in group["members"]]
        if most != values:
            axes.hlines(position + offsets, values, most, color=colours[group["members"][0]], ls="--", lw=1)
        axes.vlines(np.mean(values), position - 0.35, position + 0.35, color="black", lw=1.5)
    axes.set_yticks(range(len(groups)), [_short(group["name"]) for group in groups])
    axes.set(xlabel="success rate in %", ylim=(len(groups) - 0.4, -0.6))


def _draw_effects(axes: Any, effects: list[Document]) -> None:
    axes.axvline(0, color="grey", lw=1)
    for position, effect in enumerate(effects):
        axes.plot([100 * end for end in effect["interval"]], [position] * 2, color="black", lw=1.2)
        fill = "black" if effect["differs"] else "white"
        axes.plot(100 * effect["effect"], position, "o", color="black", markerfacecolor=fill, ms=5)
    axes.set_yticks(range(len(effects)), [_short(f"{each['first']} − {each['second']}") for each in effects])
    axes.set(xlabel="difference in points (95%)", ylim=(len(effects) - 0.4, -0.6))


def _with_legend(figure: Figure, document: Document) -> Figure:
    colours = _colours(document)
    named = {each["name"]: colours[each["members"][0]] for each in document["groups"]} or colours
    if 1 < len(named) <= len(COLOURS):
        handles = [Line2D([], [], color=colour, marker="o", ms=3) for colour in named.values()]
        figure.legend(handles, list(map(_short, named)), loc="outside lower center", ncols=2, frameon=False)
        figure.set_figheight(figure.get_figheight() + 0.2 * -(-len(named) // 2))
    return figure


def _panels(count: int, *, height: float) -> tuple[Figure, list[Any]]:
    rows, columns = -(-count // PANELS_PER_ROW), min(count, PANELS_PER_ROW)
    figure = Figure((WIDTH, height * rows))
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def _colours(document: Document) -> dict[str, str]:
    """By group; else by model while the palette lasts, and then one colour for all."""
    families = [group["members"] for group in _by_name(document["groups"])] or [
        [each["name"]] for each in document["models"]
    ]
    palette = COLOURS if len(families) <= len(COLOURS) else COLOURS[:1]
    return {name: palette[index % len(palette)] for index, family in enumerate(families) for name in family}


def _by_name(groups: list[Document]) -> list[Document]:
    """So that a group keeps its place and colour from one comparison to the next."""
    return sorted(groups, key=lambda group: group["name"])


def _short(name: str) -> str:
    half = MAX_LABEL_LENGTH // 2
    return name if len(name) <= MAX_LABEL_LENGTH else f"{name[:half]}…{name[-half:]}"
