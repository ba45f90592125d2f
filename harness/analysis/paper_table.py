"""The usual table of a paper: clean and robust accuracy, as the mean and spread of each row's models."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from pydantic import BeforeValidator

from harness.analysis.accuracy import Accuracy
from harness.analysis.document import WarningRow
from harness.analysis.evidence import Column, Evidence, Scope
from harness.analysis.gathering import gather
from harness.analysis.notes import notes_on_attack, notes_on_bounds, warning_rows
from harness.analysis.pool_advice import notes_on_gradients
from harness.analysis.pools import Pools
from harness.analysis.query import Selection
from harness.analysis.selection import Catalogue, setting_key
from harness.analysis.subsets import narrowed, notes_on_few_samples, samples_of
from harness.analysis.table_rows import ModelGroup, group_by_keys, group_by_recipe, natural_order, notes_on_groups
from harness.core.budgets import threat_name
from harness.stats.figures import Bounds
from harness.stats.intervals import Scores


def _keys(by: object) -> object:
    """One key, or several as a list or as the text of one."""
    if isinstance(by, str):
        return [key.strip() for key in by.removeprefix("[").removesuffix("]").split(",") if key.strip()]
    return by or ()


class TableRequest(Selection):
    attacks: tuple[str, ...] = ()
    dataset: str | None = None
    # Settings or tags. Without any, the seeds of one recipe share a row.
    by: Annotated[tuple[str, ...], BeforeValidator(_keys)] = ()
    protocol: Scope = Scope()

    def evidence(self, catalogue: Catalogue) -> Evidence:
        """Its models are in the order of the rows: that of `models`, then that of their values or names."""
        chosen = self.chosen_from(catalogue)
        keys = [setting_key(key, chosen) for key in self.by]
        chosen.sort(key=lambda model: [natural_order(model.settings.get(key, "")) for key in (*keys, "name")])
        matches = [set(catalogue.matching(pattern)) for pattern in self.models]
        chosen.sort(key=lambda model: next((index for index, found in enumerate(matches) if model in found), 0))
        return gather(catalogue, chosen, self.attacks, self.protocol, self.dataset)


@dataclass(frozen=True)
class Cell:
    """An accuracy over the models of a row."""

    # Of the mean. They differ where outcomes are unknown.
    bounds: Bounds
    # The sample standard deviation. None for one model, and where outcomes are unknown.
    sd: float | None
    # Whether some model has a masking warning on every attack behind the figure.
    in_doubt: bool
    best: bool = False


@dataclass(frozen=True)
class Figures:
    """A column of the table."""

    name: str
    # Empty for clean accuracy.
    threat: str
    samples: int
    # For a column that pools several attacks, their names.
    pooled: list[str]
    # One per row.
    cells: list[Cell]


@dataclass(frozen=True)
class PaperTable:
    dataset: str
    # The headings of the columns that name a row.
    keys: list[str]
    groups: list[ModelGroup]
    columns: list[Figures]
    # Whether the figure of some attack is over several repeats.
    has_repeats: bool
    # The attacks whose columns are only upper bounds.
    weak_attacks: list[str]
    warnings: list[WarningRow]
    notes: list[str]


def paper_table(evidence: Evidence, by: Sequence[str]) -> PaperTable:
    keys = [setting_key(key, evidence.models) for key in by]
    groups = group_by_keys(evidence.models, keys) if keys else group_by_recipe(evidence.models)
    clean = narrowed(evidence, [])
    columns = [Figures("clean", "", clean.prefix, [], _cells(clean, Accuracy(clean).clean, groups))]
    notes = notes_on_bounds(clean)
    has_repeats = False
    pools = []
    for column in evidence.columns:
        part = narrowed(evidence, [column])
        cells = _cells(part, Accuracy(part).held(column, column.choice.budget), groups)
        columns.append(Figures(column.choice.attack.full_label, _threat(column), part.prefix, [], cells))
        pools += Pools(part, part.prefix).of([column])
        has_repeats |= part.repeats[column] > 1
        notes += _notes_on_column(part, column)
    columns += _worst_cases(evidence, groups)
    notes += notes_on_gradients(pools)
    notes += [*notes_on_few_samples(evidence), *notes_on_groups(groups), *evidence.notes, *evidence.damage_notes]
    models = range(len(evidence.models))
    weak = [column.choice.attack for column in evidence.columns if not all(map(column.is_strong, models))]
    return PaperTable(
        dataset=evidence.data.name,
        keys=list(by) or ["model"],
        groups=groups,
        columns=columns,
        has_repeats=has_repeats,
        weak_attacks=list(dict.fromkeys(attack.full_label for attack in weak)),
        warnings=warning_rows(evidence),
        notes=list(dict.fromkeys(notes)),
    )


def _worst_cases(evidence: Evidence, groups: Sequence[ModelGroup]) -> Iterator[Figures]:
    for pool in _pools(evidence):
        part = narrowed(evidence, pool)
        # A targeted attack may join an untargeted worst case, but not lead it.
        leader = min(pool, key=lambda column: column.choice.attack.targeted)
        accuracy = Accuracy(part)
        case = accuracy.worst_case(leader, leader.choice.budget)
        if len(pool) == 1:
            # It would repeat that attack's column.
            continue
        pooled = [column.choice.attack.full_label for column in pool]
        name = "worst case" if case.pool.is_worst_case_for_all else "at most"
        yield Figures(name, case.pool.name, part.prefix, pooled, _cells(part, case.survived, groups))


def _pools(evidence: Evidence) -> Iterator[list[Column]]:
    """The attacks of each threat and budget. Where some ran on fewer samples, the others are first pooled without."""
    alike: dict[object, list[Column]] = {}
    for column in evidence.columns:
        alike.setdefault((evidence.threat(column), column.choice.budget), []).append(column)
    for columns in alike.values():
        sizes = {column: samples_of(evidence, column) for column in columns}
        for size in sorted(set(sizes.values()), reverse=True):
            yield [column for column in columns if sizes[column] >= size]


def _cells(part: Evidence, scores: Scores, groups: Sequence[ModelGroup]) -> list[Cell]:
    """`scores` are those of the attacks in `part`."""
    cells = []
    for group in groups:
        members = scores[[part.models.index(model) for model in group.models]]
        lows, highs = members.low.mean(1), members.high.mean(1)
        sd = float(lows.std(ddof=1)) if len(lows) > 1 and np.array_equal(lows, highs) else None
        in_doubt = bool(part.columns) and any(
            all(part.checks_fired(model, column) for column in part.columns) for model in group.models
        )
        # Equal means must print alike, in whatever order their terms were added.
        bounds = (round(float(lows.mean()), 12), round(float(highs.mean()), 12))
        cells.append(Cell(bounds, sd, in_doubt))
    return _with_best(cells)


def _with_best(cells: list[Cell]) -> list[Cell]:
    """Those that no other can beat as they are printed, whatever the unknown outcomes are. None if all tie."""
    printed = [[round(100 * end, 1) for end in cell.bounds] for cell in cells]
    best = [
        all(low >= high for other, (_, high) in enumerate(printed) if other != index)
        for index, (low, _) in enumerate(printed)
    ]
    return [replace(cell, best=is_best and not all(best)) for cell, is_best in zip(cells, best, strict=True)]


def _threat(column: Column) -> str:
    return threat_name(column.choice.attack.norm, column.choice.budget)


def _notes_on_column(part: Evidence, column: Column) -> list[str]:
    notes = notes_on_attack(part, column)
    if (source := column.choice.attack.method.source) in part.names:
        notes.append(f"it is a white-box attack on {source} alone, so that model's figure is not like the others.")
    return notes_on_bounds(part) + [f"{column.choice.label}: {note}" for note in notes]
