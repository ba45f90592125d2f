"""The usual table of a paper: clean and robust accuracy, as the mean and spread of each row's models."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Annotated

import numpy as np
from pydantic import BeforeValidator

from harness.analysis.checks.confounds import mixed_settings
from harness.analysis.checks.masking import Masking, MaskingWarning
from harness.analysis.rank.false_positives import false_positives_of
from harness.analysis.rank.pools import Accuracy, Pool
from harness.analysis.sections.union import survived_all
from harness.analysis.select.catalogue import Catalogue, Selection, setting_key
from harness.analysis.select.evidence import Column, Evidence, Scope
from harness.analysis.select.gather import gather
from harness.analysis.select.groups import ModelGroup, group_by_keys, group_by_recipe, natural_order
from harness.core.source import ClassNames
from harness.stats.estimates import Bounds, Interval, mean_estimate
from harness.stats.intervals import Scores
from harness.store.records.attacks import AttackRecord


def _keys(by: object) -> object:
    """Read one key, or several as a list or as the text of one."""
    if isinstance(by, str):
        return [key.strip() for key in by.removeprefix("[").removesuffix("]").split(",") if key.strip()]
    return by or ()


class TableRequest(Selection):
    attacks: tuple[str, ...] = ()
    dataset: str | None = None
    evade: ClassNames = ()
    # Settings or tags. Without any, the seeds of one recipe share a row.
    by: Annotated[tuple[str, ...], BeforeValidator(_keys)] = ()
    protocol: Scope = Scope()

    def evidence(self, catalogue: Catalogue) -> Evidence:
        """Gather the models in the order of the rows: that of `models`, then that of their values or names."""
        chosen = self.chosen_from(catalogue)
        keys = [setting_key(key, chosen) for key in self.by]
        chosen.sort(key=lambda model: [natural_order(model.settings.get(key, "")) for key in (*keys, "name")])
        matches = [set(catalogue.matching(pattern)) for pattern in self.models]
        chosen.sort(key=lambda model: next((index for index, found in enumerate(matches) if model in found), 0))
        return gather(catalogue, chosen, self.attacks, self.protocol, self.dataset, self.evade)


@dataclass(frozen=True)
class Cell:
    """An accuracy over the models of a row."""

    # The bounds of the mean. They differ where outcomes are unknown.
    bounds: Bounds
    # The sample standard deviation. None for one model, and where outcomes are unknown.
    sd: float | None
    # Whether some model has a masking warning on every attack behind the figure.
    in_doubt: bool
    best: bool = False
    # For the false-positive rate of one model.
    interval: Interval | None = None


class Kind(Enum):
    CLEAN = auto()
    ATTACK = auto()
    # Several attacks of one threat.
    POOL = auto()
    UNION = auto()
    FALSE_POSITIVES = auto()


@dataclass(frozen=True)
class Figures:
    """A column of the table."""

    kind: Kind
    # Its name in the CSV.
    key: str
    samples: int
    # One cell a row.
    cells: list[Cell]
    attacks: Sequence[AttackRecord] = ()
    # The plain name of its threat, if it has just one.
    threat: str = ""
    is_worst_case: bool = False


@dataclass(frozen=True)
class PaperTable:
    evidence: Evidence
    # The evidence of the clean predictions, and then that of each attack alone.
    parts: list[Evidence]
    # The headings of the columns that name a row.
    keys: list[str]
    groups: list[ModelGroup]
    columns: list[Figures]
    # The tries of each attack alone.
    pools: list[Pool]
    warnings: list[MaskingWarning]

    @property
    def has_repeats(self) -> bool:
        return any(repeats > 1 for part in self.parts for repeats in part.repeats.values())

    @property
    def weak_attacks(self) -> list[AttackRecord]:
        """The attacks whose columns are only upper bounds."""
        models = range(len(self.evidence.models))
        return [column.choice.attack for column in self.evidence.columns if not all(map(column.is_strong, models))]

    @property
    def mixed_settings(self) -> dict[tuple[str, ...], list[str]]:
        """By a row's names, the settings but the seed in which its models differ."""
        return {group.names: list(mixed) for group in self.groups if (mixed := mixed_settings(group.models))}


def paper_table(evidence: Evidence, by: Sequence[str]) -> PaperTable:
    keys = [setting_key(key, evidence.models) for key in by]
    groups = group_by_keys(evidence.models, keys) if keys else group_by_recipe(evidence.models)
    masking = Masking(evidence)
    clean = evidence.narrowed([])
    columns = [
        Figures(Kind.CLEAN, "clean", clean.prefix, _cells(clean, Accuracy(clean, masking).clean, groups, masking))
    ]
    parts, pools = [clean], []
    for column in evidence.columns:
        part, choice = evidence.narrowed([column]), column.choice
        accuracy = Accuracy(part, masking)
        cells = _cells(part, accuracy.held(column, choice.budget), groups, masking)
        (pool,) = accuracy.pools
        key = f"{choice.attack.full_label} {pool.name.removesuffix(' targeted')}"
        columns.append(Figures(Kind.ATTACK, key, part.prefix, cells, [choice.attack], pool.title))
        parts.append(part)
        pools.append(pool)
    # The worst case of a single attack would repeat that attack's column.
    columns += [_worst_case(evidence.narrowed(pool), groups, masking) for pool in _pools(evidence) if len(pool) > 1]
    columns += _union(evidence.narrowed(evidence.columns), groups, masking)
    if evidence.harmless.size:
        columns.append(_false_positive_column(clean, groups, masking))
    return PaperTable(evidence, parts, list(by) or ["model"], groups, columns, pools, masking.warnings)


def _false_positive_column(clean: Evidence, groups: Sequence[ModelGroup], masking: Masking) -> Figures:
    cells = []
    for cell, (first, *others) in zip(
        _cells(clean, clean.flagged, groups, masking), _units(clean, groups), strict=True
    ):
        interval = None if others else mean_estimate(clean.flagged[first]).interval
        cells.append(replace(cell, best=False, interval=interval))
    return Figures(Kind.FALSE_POSITIVES, "false-positive rate", clean.harmless.shape[1], cells)


def _units(evidence: Evidence, groups: Sequence[ModelGroup]) -> list[list[int]]:
    return [[evidence.models.index(model) for model in group.models] for group in groups]


def _worst_case(part: Evidence, groups: Sequence[ModelGroup], masking: Masking) -> Figures:
    # A targeted attack may join an untargeted worst case, but not lead it.
    leader = min(part.columns, key=lambda column: column.choice.attack.targeted)
    pool = Accuracy(part, masking).pool(leader, leader.choice.budget)
    attacks = [column.choice.attack for column in part.columns]
    name = "worst case" if pool.is_worst_case_for_all else "at most"
    key = f"{name} ({', '.join(attack.full_label for attack in attacks)}) {pool.name}"
    cells = _cells(part, pool.survived, groups, masking)
    return Figures(Kind.POOL, key, part.prefix, cells, attacks, pool.title, pool.is_worst_case_for_all)


def _union(part: Evidence, groups: Sequence[ModelGroup], masking: Masking) -> list[Figures]:
    accuracy = Accuracy(part, masking)
    if (survived := survived_all(accuracy)) is None:
        return []
    cells = [
        replace(
            cell,
            in_doubt=any(masking.covers(model, list(pool.tries)) for model in group.models for pool in accuracy.pools),
        )
        for cell, group in zip(_cells(part, survived, groups, masking), groups, strict=True)
    ]
    is_worst_case = all(pool.is_worst_case_for_all for pool in accuracy.pools)
    return [Figures(Kind.UNION, "union", survived.low.shape[1], cells, is_worst_case=is_worst_case)]


def _pools(evidence: Evidence) -> Iterator[list[Column]]:
    """The attacks of each threat and budget. Where some ran on fewer samples, the others are first pooled without."""
    alike: dict[object, list[Column]] = {}
    for column in evidence.columns:
        alike.setdefault((evidence.threat(column), column.choice.budget), []).append(column)
    for columns in alike.values():
        sizes = {column: evidence.samples_of(column) for column in columns}
        for size in sorted(set(sizes.values()), reverse=True):
            yield [column for column in columns if sizes[column] >= size]


def _cells(part: Evidence, scores: Scores, groups: Sequence[ModelGroup], masking: Masking) -> list[Cell]:
    """`scores` are those of the attacks in `part`."""
    cells = []
    for group in groups:
        members = scores[[part.models.index(model) for model in group.models]]
        lows, highs = members.low.mean(1), members.high.mean(1)
        sd = float(lows.std(ddof=1)) if len(lows) > 1 and np.array_equal(lows, highs) else None
        in_doubt = any(masking.covers(model, part.columns) for model in group.models)
        # Equal means must print alike, in whatever order their terms were added.
        bounds = (round(float(lows.mean()), 12), round(float(highs.mean()), 12))
        cells.append(Cell(bounds, sd, in_doubt))
    tests = false_positives_of(part, _units(part, groups))
    # A recall that false positives could explain is not the best.
    return [
        replace(cell, best=cell.best and (not tests or bool(tests.allows[row].all())))
        for row, cell in enumerate(_with_best(cells))
    ]


def _with_best(cells: list[Cell]) -> list[Cell]:
    """Mark the cells that no other can beat as printed, whatever the unknown outcomes are, unless all tie."""
    printed = [[round(100 * end, 1) for end in cell.bounds] for cell in cells]
    best = [
        all(low >= high for other, (_, high) in enumerate(printed) if other != index)
        for index, (low, _) in enumerate(printed)
    ]
    return [replace(cell, best=is_best and not all(best)) for cell, is_best in zip(cells, best, strict=True)]
