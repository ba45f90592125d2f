"""Rates typed in from a paper, as the success rates that R needs."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Self

import numpy as np

from harness.analysis.rank.ranking import Flag, Rates, Uncertainty
from harness.analysis.rates.cells import FAILED_RATE, Cell, RatesTable, fractions, read_table
from harness.analysis.rates.kinds import (
    Kind,
    clean_cells,
    lost_share,
    not_a_rate,
    other_measures,
    sign_of_accuracies,
    unknown_attacks,
)
from harness.core.errors import HarnessError, first_line, suggest
from harness.domains.tabular.lines import Line
from harness.domains.tabular.text_files import file_text

MAX_MODELS = 1000
MAX_DIFFERENCES = 500_000
# The flags of a CSV report that follow from its rates. Any other is a masking check's.
COMPUTED_FLAGS = {"", *Flag}


@dataclass(frozen=True)
class Reading:
    """The choices that were made in reading a table, which the user may want to check."""

    # Titles, comments and footnotes.
    remarks: Sequence[Line] = ()
    # The names of the rows and columns that hold no success rates.
    left_out: Sequence[str] = ()
    # The columns that were taken for attacks, although nothing shows that they are.
    unknown_attacks: Sequence[str] = ()
    # The attacks whose numbers are percentages only because other numbers in the table are.
    small_percentages: Sequence[str] = ()
    from_accuracies: bool = False
    has_clean_accuracies: bool = False
    has_false_positive_rates: bool = False
    # The cells of a CSV report that a masking check had fired on.
    with_warnings: Sequence[Cell] = ()


@dataclass(frozen=True)
class TypedRates:
    source: str
    models: list[str]
    attacks: list[Rates]
    reading: Reading = field(default_factory=Reading)
    # The least share of the samples that a rate is out of.
    attacked_share: float = 1

    def narrowed(self, models: Sequence[str], exclude: Sequence[str], attacks: Sequence[str]) -> Self:
        kept = (_matching(models, self.models) or set(self.models)) - _matching(exclude, self.models)
        if not kept:
            raise HarnessError("exclude removes every chosen model. Exclude fewer.")
        rows = [index for index, name in enumerate(self.models) if name in kept]
        labels = _matching(attacks, [attack.label for attack in self.attacks])
        chosen = [attack for attack in self.attacks if attack.label in labels or not labels]
        narrowed = [replace(attack, success=attack.success[rows], failed=attack.failed[rows]) for attack in chosen]
        return replace(self, models=[self.models[index] for index in rows], attacks=narrowed)

    def for_ranking(self, samples: int | None) -> list[Rates]:
        """The rates, with intervals if `samples` is known. A ranking's memory grows with the square of the models."""
        count = len(self.models)
        if count > MAX_MODELS or (samples and len(self.attacks) * count * (count - 1) // 2 > MAX_DIFFERENCES):
            raise HarnessError(
                f"{self.source} has {count:,} models and {len(self.attacks):,} attacks. The limits are {MAX_MODELS:,} "
                f"models and, with protocol.samples, {MAX_DIFFERENCES:,} pairs of models over all attacks. "
                "Choose fewer with models= or attacks=."
            )
        attacked = max(1, round(samples * self.attacked_share)) if samples else None
        attacks = [_with_intervals(rates, attacked, len(self.attacks)) for rates in self.attacks]
        if any(rates.enters_r for rates in attacks):
            return attacks
        return [replace(rates, enters_r=True, verdict_only=False) for rates in attacks]


def read_rates(path: Path, kind: Kind | None = None, encoding: str | None = None) -> TypedRates:
    """Read a file of rates. `kind` is what the user says that the table holds."""
    try:
        table = read_table(file_text(path, encoding, "encoding"), of_accuracies=kind == "accuracy")
        return _success_rates(path.name, table, kind)
    except ValueError as error:
        raise HarnessError(f"{path}: {first_line(error)}") from error
    except OSError as error:
        raise HarnessError(f"Cannot read {path} ({error.strerror}). Set table to a CSV file.") from error


def _success_rates(source: str, table: RatesTable, kind: Kind | None) -> TypedRates:
    measures = other_measures(table.cells)
    reasons = {cell: not_a_rate(cell, kind, measures) for cell in table.cells}
    cells = [cell for cell in table.cells if not reasons[cell]]
    sign = sign_of_accuracies(source, table, cells) if kind is None else None
    if sign:
        raise ValueError(
            f"it may hold accuracies ('{sign[:80]}'), and accuracies cannot stand in for success rates. Add "
            "rates=accuracy to convert them, or rates=success if the numbers under the attacks are success rates."
        )
    if not cells:
        raise ValueError(f"it holds no {kind or 'success'} rates under an attack. Add a column per attack.")
    clean = clean_cells(table.cells, cells) if kind == "accuracy" else {}
    values = fractions([*cells, *clean.values()])
    unknown = unknown_attacks(cells)
    if small := _small_percentages(cells, values):
        familiar = [cell for cell in (*cells, *clean.values()) if cell.attack not in unknown]
        if any(share != values[cell] for cell, share in fractions(familiar).items()):
            raise ValueError(
                f"the numbers under {', '.join(small)} are percentages if {', '.join(unknown)} holds rates, and "
                "fractions if not. Remove what is no attack, or add % to the headings."
            )
    if kind == "accuracy":
        values |= {cell: lost_share(cell, clean.get(cell.model), values) for cell in cells}
    reading = Reading(
        remarks=table.remarks,
        left_out=sorted({reason for cell, reason in reasons.items() if reason and clean.get(cell.model) is not cell}),
        unknown_attacks=unknown,
        small_percentages=small,
        from_accuracies=kind == "accuracy",
        has_clean_accuracies=bool(clean),
        has_false_positive_rates="false_positive_rate" in cells[0].row,
        with_warnings=[cell for cell in cells if FAILED_RATE in cell.row and _flags(cell) - COMPUTED_FLAGS],
    )
    share = min((values[cell] for cell in clean.values()), default=1)
    return TypedRates(source, *_by_attack(cells, values), reading, share)


def _flags(cell: Cell) -> set[str]:
    return set(cell.row.get("flags", "").split(" and "))


def _small_percentages(cells: list[Cell], values: dict[Cell, float]) -> list[str]:
    """The attacks whose numbers would be read as fractions if they stood alone."""
    columns: dict[str, list[Cell]] = {}
    for cell in cells:
        columns.setdefault(cell.attack, []).append(cell)
    return [
        label
        for label, column in columns.items()
        if 0 < max(values[cell] for cell in column) <= 0.01
        and any("%" not in cell.text + cell.heading and fractions([cell])[cell] != values[cell] for cell in column)
    ]


def _by_attack(cells: list[Cell], values: dict[Cell, float]) -> tuple[list[str], list[Rates]]:
    models = list(dict.fromkeys(cell.model for cell in cells))
    columns: dict[str, dict[str, Cell]] = {}
    for cell in cells:
        column = columns.setdefault(cell.attack, {})
        if cell.model in column:
            raise ValueError(f"{cell.model} has more than one rate for {cell.attack}. Keep one, or rename one.")
        column[cell.model] = cell
    attacks = []
    for label, column in columns.items():
        if lacking := [model for model in models if model not in column]:
            raise ValueError(f"{lacking[0]} has no rate for {label}. R needs one for every model and attack.")
        ordered = [column[model] for model in models]
        failed = np.zeros(len(models))
        if FAILED_RATE in ordered[0].row:
            failed[:] = [*fractions([replace(cell, text=cell.row[FAILED_RATE]) for cell in ordered]).values()]
        enters_r = not any(Flag.NOT_IN_R in _flags(cell) for cell in ordered)
        verdict_only = all(Flag.IN_VERDICT in _flags(cell) for cell in ordered)
        success = np.array([values[cell] for cell in ordered])
        attacks.append(Rates(label, success, failed, None, enters_r, verdict_only=verdict_only))
    return models, attacks


def _with_intervals(rates: Rates, samples: int | None, attacks: int) -> Rates:
    """A try that failed could have gone either way, so it raises each upper bound."""
    known = Rates.typed(rates.label, rates.success, samples, attacks).uncertainty
    if known is None:
        return rates
    interval = known.interval[0], np.minimum(known.interval[1] + rates.failed, 1)
    unknown = rates.failed[:, None] - np.diag(rates.failed)
    widened = Uncertainty(interval, known.pairwise + unknown, known.simultaneous + unknown, known.samples)
    return replace(rates, uncertainty=widened)


def _matching(patterns: Sequence[str], names: list[str]) -> set[str]:
    found = set()
    for pattern in patterns:
        matches = [pattern] if pattern in names else [name for name in names if fnmatchcase(name, pattern)]
        if not matches:
            raise HarnessError(f"The table has no {pattern}. {suggest(pattern, names)}")
        found.update(matches)
    return found
