"""A comparison as typed data. Every report is drawn from it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self, TypeVar

from harness.analysis.estimates import Estimate
from harness.analysis.groups import Grouping
from harness.analysis.ranking import DifferenceRow, Flag, ModelRow
from harness.analysis.verdict import Finding
from harness.attacks.domain import Domain
from harness.core.budgets import threat_name
from harness.stats.looks import ONE_LOOK, Looks
from harness.store.attacks import AttackRecord

if TYPE_CHECKING:
    from harness.analysis.query import Query
    from harness.analysis.sections.base import Section

SomeSection = TypeVar("SomeSection", bound="Section")


@dataclass(frozen=True)
class Note:
    text: str
    # False for a note that is about ranking, or that a card's summary holds already.
    on_card: bool = True


@dataclass(frozen=True)
class WarningRow:
    """A masking check that fired."""

    model: str
    check: str
    message: str
    # What to run next. Empty if no attack would settle it.
    command: str

    @property
    def with_command(self) -> str:
        return f"{self.message} Next, run: {self.command}" if self.command else self.message


@dataclass(frozen=True, kw_only=True)
class AttackRow:
    label: str
    flags: list[Flag]

    @property
    def heading(self) -> str:
        return self.label


@dataclass(frozen=True, kw_only=True)
class StoredAttackRow(AttackRow):
    record: AttackRecord
    selector: str
    budget: float
    repeats: int
    deterministic: bool

    @property
    def threat_name(self) -> str:
        if self.record.method.corruption:
            # Its figures hold at this severity alone.
            return f"{self.record.norm} {self.budget:g}"
        return threat_name(self.record.norm, self.budget)

    @property
    def heading(self) -> str:
        """With any changed settings, so that a weakened attack cannot pass for the usual one."""
        return f"{self.record.full_label} {self.threat_name}"


@dataclass(frozen=True, kw_only=True)
class StoredModelRow(ModelRow):
    clean_accuracy: Estimate
    hash: str
    run_id: str
    # The ids of the evaluations, by an attack's label.
    runs: dict[str, list[str]]
    settings: dict[str, str]
    # The masking checks that fired, by an attack's label.
    doubts: dict[str, list[str]]

    def warnings_on(self, label: str) -> list[str]:
        return self.doubts[label]


@dataclass(frozen=True)
class ProtocolRow:
    seed: int
    samples_wanted: int
    # None when each attack takes the most that its runs were asked for.
    repeats_wanted: int | None
    # How many samples are behind R, and how many behind the accuracies.
    samples: int
    accuracy_samples: int


@dataclass(frozen=True, kw_only=True)
class Document:
    """What success rates alone can tell, as when they come from a table."""

    # The name of the data, or of the table's file.
    dataset: str
    # How many samples the rates are out of, if that is known.
    samples: int | None
    # On the groups if there are any, and else on the models.
    finding: Finding
    notes: list[Note]
    attacks: Sequence[AttackRow]
    # In rank order.
    models: Sequence[ModelRow]
    differences: list[DifferenceRow]
    grouping: Grouping | None = None
    warnings: Sequence[WarningRow] = ()

    @property
    def verdict(self) -> str:
        return self.finding.verdict


@dataclass(frozen=True, kw_only=True)
class StoredDocument(Document):
    """A comparison of stored outcomes."""

    attacks: Sequence[StoredAttackRow]
    models: Sequence[StoredModelRow]
    sections: Sequence["Section"]
    domain: Domain
    data_hash: str
    protocol: ProtocolRow
    # Of the samples behind R: their paths where the data has any, and else their rows.
    sample_ids: list[int] | list[str]
    class_names: list[str]
    query: "Query"
    # The run of the model that corruption errors are scaled by.
    baseline_run_id: str | None
    # Every run that the masking checks and the sections drew on.
    checked_runs: list[str]
    # The sample sizes at which the verdict could have been reached, if it was settled.
    looks: Looks = ONE_LOOK
    # The ids of the saved comparison that this one extends, and of its own run once it is saved.
    extends: str | None = None
    run_id: str | None = None

    @property
    def is_open(self) -> bool:
        """Whether there is a tie for first that more samples could break."""
        return len(self.finding.leaders) > 1 and not self.finding.needs_equal_access

    @cached_property
    def attack_by_label(self) -> dict[str, StoredAttackRow]:
        return {attack.label: attack for attack in self.attacks}

    @cached_property
    def model_by_name(self) -> dict[str, StoredModelRow]:
        return {model.name: model for model in self.models}

    def with_notes(self, texts: Sequence[str]) -> Self:
        return replace(self, notes=[*self.notes, *map(Note, texts)])

    def section(self, kind: type[SomeSection]) -> SomeSection:
        return next(section for section in self.sections if isinstance(section, kind))
