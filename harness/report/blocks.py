"""The blocks that every report is made of. All their text is plain, and each format escapes it."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum, auto
from typing import Literal, Self

from harness.protocol.display import ShownExample
from harness.stats.estimates import Bounds, Interval

ROWS_UNFOLDED = 15


class Level(IntEnum):
    """How much a block matters, which decides the formats that show it. Markdown and HTML show all."""

    # The terminal shows it in a full report, and LaTeX does too.
    SUMMARY = auto()
    # LaTeX shows it, and the terminal does not.
    PAPER = auto()
    DETAIL = auto()


@dataclass(frozen=True, kw_only=True)
class _Block:
    level: Level = Level.SUMMARY


@dataclass(frozen=True)
class Paragraph(_Block):
    text: str
    # A page shows an aside in small print.
    is_aside: bool = False


@dataclass(frozen=True)
class Shortened:
    """How many lines or rows the terminal prints, and the name of a file that would hold all."""

    most: int
    file: str


@dataclass(frozen=True)
class Bullets(_Block):
    lines: Sequence[str]
    # The terminal prints it above the lines.
    title: str = ""
    shortened: Shortened | None = None


@dataclass(frozen=True)
class Notes(_Block):
    """What a reader must know about the evidence. The terminal never leaves them out."""

    lines: Sequence[str]


@dataclass(frozen=True)
class Commands(_Block):
    lines: Sequence[str]
    # The terminal prints it above the commands.
    title: str = ""


@dataclass(frozen=True)
class WarningRow:
    model: str
    check: str
    message: str
    # What to run next. Empty if no attack would settle it.
    command: str = ""


@dataclass(frozen=True)
class Warnings(_Block):
    rows: Sequence[WarningRow]


@dataclass(frozen=True)
class Table(_Block):
    # The terminal and LaTeX print it. Markdown and HTML have the section's title instead.
    title: str
    header: list[str]
    rows: list[list[str]]
    caption: str = ""
    # How many columns at the left hold names; the rest are figures.
    text_columns: int = 1
    # The column that names the model, which a card leaves out.
    model_column: int | None = None
    # Further lines of the header, such as each column's threat.
    subheaders: Sequence[list[str]] = ()
    # The row and column of each bold cell, and the words that follow "Bold marks" in the caption.
    bold: Container[tuple[int, int]] = ()
    bold_marks: str = ""
    # The column from which the terminal goes on below, if the table is too wide.
    break_before: int | None = None
    shortened: Shortened | None = None

    def without_model(self) -> Self:
        column = self.model_column
        if column is None:
            return self
        header, *rows = (row[:column] + row[column + 1 :] for row in (self.header, *self.rows))
        return replace(self, header=header, rows=rows, text_columns=self.text_columns - 1, model_column=None)

    def transposed(self) -> Self:
        """Turn a table with one column of names, so that those names head its columns."""
        header, *rows = map(list, zip(self.header, *self.rows, strict=True))
        return replace(self, header=["", *header[1:]], rows=rows, model_column=None)

    def headings(self, separator: str) -> list[str]:
        """Each column's lines of the header, joined."""
        columns = zip(self.header, *self.subheaders, strict=True)
        # An empty line keeps the next one level with those of the other columns.
        return [separator.join(lines if separator == "\n" else filter(None, lines)) for lines in columns]

    def cells(self, escape: Callable[[str], str], bold: str) -> list[list[str]]:
        """The escaped rows. `bold` is a template, in which `{}` stands for the text of a bold cell."""
        return [
            [(bold if (row, column) in self.bold else "{}").format(escape(cell)) for column, cell in enumerate(cells)]
            for row, cells in enumerate(self.rows)
        ]

    def full_caption(self, bold: str = "Bold") -> str:
        """The caption, with a sentence on bold cells. `bold` is what the format calls those."""
        return f"{self.caption} {bold} marks {self.bold_marks}." if self.bold else self.caption


@dataclass(frozen=True)
class Heatmap(_Block):
    """Figures that another table holds too, shaded by their size."""

    table: Table
    # A share from 0 to 1 for each figure of each row.
    shades: list[list[float]]


@dataclass(frozen=True)
class Bar:
    name: str
    value: float
    # For a bar, the hatched part up to which the value is unknown. For a dot, its interval.
    span: Interval | None
    text: str
    remark: str = ""
    is_leader: bool = False


@dataclass(frozen=True)
class Bars(_Block):
    """One figure for each name, on an axis from 0 to `scale`."""

    bars: Sequence[Bar]
    caption: str
    x_label: str
    scale: float = 1
    as_dots: bool = False
    # What the formats without pictures show in its place.
    table: Table | None = None


@dataclass(frozen=True)
class RateLine:
    """One model's rates, drawn as a hatched band where their bounds differ."""

    model: str
    x: Sequence[float]
    bounds: Sequence[Bounds]
    intervals: Sequence[Interval] | None = None
    # A curve has too many points for a dot on each. One that is only an upper bound is dashed. A lower bound is
    # dashed too, and in steps, since each point holds for all that lie to its left.
    style: Literal["dots", "curve", "upper bound", "lower bound"] = "dots"


@dataclass(frozen=True)
class RateDots:
    """One model's rates, each dot sized by its share of the samples."""

    model: str
    x: Sequence[float]
    y: Sequence[float]
    shares: Sequence[float]


@dataclass(frozen=True)
class Panel:
    title: str
    x_label: str
    series: Sequence[RateLine | RateDots]
    # Where a dotted vertical line stands.
    marked_x: float | None = None


@dataclass(frozen=True)
class Chart(_Block):
    """Panels of rates against a number."""

    title: str
    caption: str
    y_label: str
    panels: Sequence[Panel]
    # Counts lie on a logarithmic axis. Rates run from 0 to 100%, with the diagonal drawn in.
    # Small rates lie on an axis that is logarithmic, but begins at 0.
    x_axis: Literal["linear", "counts", "rates", "small rates"] = "linear"
    # None fits the axis to the data. The default leaves room for a dot at 100%.
    y_max: float | None = 1.02
    # The height of a panel, in inches.
    height: float = 2.8
    # False where the series have names of their own, and so do not take the colours of models.
    of_models: bool = True


@dataclass(frozen=True)
class Difference:
    name: str
    value: float
    interval: Interval
    excludes_zero: bool


@dataclass(frozen=True)
class GroupPanel:
    title: str
    # The rates of each group's models, by the group's name, in the order of `Report.colours`.
    members: dict[str, list[Bounds]]
    differences: list[Difference]


@dataclass(frozen=True)
class GroupChart(_Block):
    """For each attack, the success rates of each group's models, and below them the differences between groups."""

    panels: Sequence[GroupPanel]
    caption: str


@dataclass(frozen=True)
class Examples(_Block):
    """Examples below their label."""

    label: str
    examples: Sequence[ShownExample]
    level: Level = field(default=Level.DETAIL, kw_only=True)


@dataclass(frozen=True)
class Answer(_Block):
    """What a report opens with."""

    headline: str
    blocks: Sequence["Block"]


@dataclass(frozen=True)
class Section(_Block):
    """A heading and what stands below it."""

    title: str
    blocks: Sequence["Block"]
    # A page shows only the heading of a folded section, until that is clicked.
    folded: bool = False


@dataclass(frozen=True)
class Terms(_Block):
    """The meaning of each term, by its name. The formats add this block, since each shows other text."""

    meanings: dict[str, str]


Picture = Heatmap | Bars | Chart | GroupChart
Block = Answer | Section | Paragraph | Bullets | Notes | Commands | Warnings | Table | Terms | Examples | Picture


@dataclass(frozen=True)
class Report:
    title: str
    # What the report is about. The terminal prints this instead of the title.
    subtitle: str
    blocks: Sequence[Block]
    # The level from which formats explain the field's terms: DETAIL for Markdown and HTML, and SUMMARY for all.
    terms: Level | None = None
    # The block that a `.svg`, `.png` or `.pdf` file shows.
    figure: Bars | Chart | GroupChart | None = None
    # For each name in a legend, the models that are drawn in its colour.
    colours: Mapping[str, Sequence[str]] = field(default_factory=dict)
    footer: str = ""
    # What to do next. Only the terminal prints it, after all else.
    closing: Sequence[Block] = ()


def titled(block: Table | Chart | Bullets, *, folded: bool = False) -> Section:
    """Put a block below its own title."""
    return Section(block.title, [block], folded)


def folded_if_long(table: Table) -> Section:
    """Put a table below its title, where many rows would push all else out of sight."""
    return titled(table, folded=len(table.rows) > ROWS_UNFOLDED)
