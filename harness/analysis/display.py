"""Tables, charts and parts of a card, as plain descriptions. `harness.report` lays them out in each format."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Literal, Self

from harness.analysis.estimates import Interval
from harness.stats.figures import Bounds


class Placement(Enum):
    """Which reports show a table. Markdown and HTML show them all."""

    EVERYWHERE = auto()
    # In LaTeX too, but not in the terminal.
    PAPER = auto()
    DETAIL = auto()
    # A detail that comes after all the others.
    APPENDIX = auto()


@dataclass(frozen=True)
class Table:
    """Cells are plain text, which each format escapes. A table without rows is not shown."""

    title: str
    header: list[str]
    rows: list[list[str]]
    caption: str = ""
    # How many columns at the left hold names; the rest are figures.
    text_columns: int = 1
    placement: Placement = Placement.EVERYWHERE
    # The column that names the model, which a card leaves out.
    model_column: int | None = None

    def without_model(self) -> Self:
        """For a report on one model."""
        column = self.model_column
        if column is None:
            return self
        header, *rows = (row[:column] + row[column + 1 :] for row in (self.header, *self.rows))
        return replace(self, header=header, rows=rows, text_columns=self.text_columns - 1, model_column=None)


@dataclass(frozen=True)
class RateLine:
    """One model's rates, drawn as a hatched band where their bounds differ."""

    model: str
    x: Sequence[float]
    bounds: Sequence[Bounds]
    intervals: Sequence[Interval] | None = None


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
class Chart:
    """Panels of rates against a number. A chart without panels is not shown."""

    title: str
    caption: str
    y_label: str
    panels: Sequence[Panel]
    # Counts lie on a logarithmic axis. Rates run from 0 to 100%, with the diagonal drawn in.
    x_axis: Literal["linear", "counts", "rates"] = "linear"
    # None fits the axis to the data. The default leaves room for a dot at 100%.
    y_max: float | None = 1.02
    # Of a panel, in inches.
    height: float = 2.8
    placement: Placement = Placement.DETAIL
    # False where the series have names of their own, and so do not take the colours of models.
    of_models: bool = True


@dataclass(frozen=True)
class CardPart:
    """What a section adds to one model's card."""

    # None puts the tables among the results under attack.
    title: str | None = None
    tables: Sequence[Table] = ()
    chart: Chart | None = None
    # Sentences for the three lists at the top of the card.
    summary: Sequence[str] = ()
    safeguards: Sequence[str] = ()
    not_tested: Sequence[str] = ()
