"""A comparison: what a user asks for, and the ranking that answers it, from stored outcomes or a table of rates."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Self

import numpy as np
from pydantic import Field, field_validator

from harness.analysis.audit_scope import AuditScope
from harness.analysis.checks.confounds import unlike_devices
from harness.analysis.checks.masking import Masking, MaskingWarning
from harness.analysis.rank.false_positives import false_positives_of
from harness.analysis.rank.groups import Grouping, group_models
from harness.analysis.rank.pairwise import pairwise_of_models
from harness.analysis.rank.pools import Accuracy, Pool
from harness.analysis.rank.ranking import (
    DifferenceRow,
    Flag,
    ModelRow,
    Rates,
    differences,
    in_rank_order,
    ranked_models,
)
from harness.analysis.rank.success import Threats, attack_rates, threats_of
from harness.analysis.rank.verdict import Verdict
from harness.analysis.rates.success_rates import Reading, TypedRates
from harness.analysis.sections.corruptions import CorruptionEvidence
from harness.analysis.sections.metrics import exact_medians
from harness.analysis.sections.operating_points import at_other_thresholds
from harness.analysis.sections.registry import Sections
from harness.analysis.select.catalogue import Catalogue, Selection, setting_key
from harness.analysis.select.evidence import Column, Evidence, Scope
from harness.analysis.select.gather import Fill, gather, gather_or_fill, settled
from harness.core.budgets import UNBUDGETED, Budget
from harness.core.console import activity
from harness.core.errors import HarnessError
from harness.core.source import ClassNames
from harness.core.specs import SampleCount
from harness.core.words import Words
from harness.stats.estimates import Estimate, mean_estimate
from harness.stats.sequential import FIXED_SIZE, SequentialTest
from harness.store.base import Store
from harness.store.records.attacks import AttackRecord

# Reports hold one key as text, and several as a list.
GroupKeys = str | tuple[str, ...] | None


class Query(Selection):
    """The settings of `harness aggregate` that decide the result. See docs/reference/comparing.md."""

    attacks: tuple[str, ...] = ()
    dataset: str | None = None
    evade: ClassNames = ()
    slices: tuple[str, ...] = ()
    baseline: str | None = None
    by: GroupKeys = None
    protocol: Scope = Scope()
    rate_limit: Annotated[Budget, Field(gt=0, lt=UNBUDGETED)] | None = None

    @field_validator("by")
    @classmethod
    def _one_key_as_text(cls, by: GroupKeys) -> GroupKeys:
        if by == ():
            raise ValueError("it should name a setting or tag, such as framework")
        return by[0] if isinstance(by, tuple) and len(by) == 1 else by

    def evidence(self, catalogue: Catalogue) -> Evidence:
        return gather(catalogue, self.chosen_from(catalogue), self.attacks, self.protocol, self.dataset, self.evade)

    @activity("Comparing")
    def ranking(
        self, evidence: Evidence, sequential: SequentialTest = FIXED_SIZE, default_by: GroupKeys = None
    ) -> "StoredRanking":
        by = self.by or default_by or ()
        keys = [setting_key(key, evidence.models) for key in ([by] if isinstance(by, str) else by)]
        if len(set(keys)) < len(keys):
            raise HarnessError(f"by names a key twice ({', '.join(keys)}). Name each once.")
        return _rank_evidence(evidence, self, keys, sequential)

    def with_samples(self, samples: SampleCount) -> Self:
        return self.model_copy(update={"protocol": self.protocol.with_samples(samples)})

    def answer(self, store: Store, fill: Fill | None = None, *, settle: bool = False) -> "StoredRanking":
        """Rank the chosen models. Without `fill`, a gap raises MissingEvidence, and nothing can be settled."""
        if not settle:
            return self.ranking(gather_or_fill(store, self.evidence, fill, common=True))
        return settled(
            lambda samples: gather_or_fill(store, self.with_samples(samples).evidence, fill, common=True),
            self.ranking,
            self.protocol.samples,
        )


@dataclass(frozen=True, kw_only=True)
class AttackRow:
    label: str
    flags: list[Flag]


@dataclass(frozen=True, kw_only=True)
class StoredAttackRow(AttackRow):
    record: AttackRecord
    selector: str
    budget: float
    # The plain name of the attack's threat, whether it is targeted or not.
    threat_title: str
    repeats: int
    deterministic: bool


@dataclass(frozen=True, kw_only=True)
class StoredModelRow(ModelRow):
    clean_accuracy: Estimate
    hash: str
    run_id: str
    # The ids of the evaluations, by an attack's label.
    runs: dict[str, list[str]]
    settings: dict[str, str]
    # The masking checks that fired, by an attack's label.
    masking_warnings: dict[str, list[str]]

    def warnings_on(self, label: str) -> list[str]:
        return self.masking_warnings[label]


@dataclass(frozen=True)
class ProtocolRow:
    seed: int
    samples_wanted: int
    # None when each attack takes the most that its runs were asked for.
    repeats_wanted: int | None
    # How many samples are behind R, and how many behind the accuracies.
    samples: int
    accuracy_samples: int


@dataclass(frozen=True)
class Changes:
    """How a ranking differs from the saved comparison that it reproduces or extends."""

    saved_id: str
    extends: bool
    added: list[str]
    removed: list[str]
    # How many common samples there were, and how many of those there still are. None if they are the same.
    samples: tuple[int, int] | None
    # The earlier R and rank of the models whose figures differ.
    moved: dict[str, tuple[float, int]]
    has_same_attacks: bool


@dataclass(frozen=True, kw_only=True)
class Ranking:
    """What success rates alone can tell, as when they come from a table."""

    # The name of the data, or of the table's file.
    dataset: str
    # How many samples the rates are out of, if that is known.
    samples: int | None
    # The verdict is on the groups if there are any, and else on the models.
    verdict: Verdict
    attacks: Sequence[AttackRow]
    # In rank order.
    models: Sequence[ModelRow]
    differences: list[DifferenceRow]
    grouping: Grouping | None = None
    reading: Reading = field(default_factory=Reading)
    words: Words = field(default_factory=Words)


@dataclass(frozen=True, kw_only=True)
class StoredRanking(Ranking):
    """A ranking of stored outcomes, with all else that they tell."""

    attacks: Sequence[StoredAttackRow]
    models: Sequence[StoredModelRow]
    query: Query
    evidence: Evidence
    corruptions: CorruptionEvidence
    sections: Sections
    # The tries behind `sections.worst_case`.
    pools: list[Pool]
    warnings: list[MaskingWarning]
    sequential: SequentialTest
    changes: Changes | None = None
    audit: AuditScope | None = None
    # The id of its run once it is saved, and the short form of that id if it has just been saved.
    run_id: str | None = None
    saved_as: str | None = None

    @property
    def is_open(self) -> bool:
        return self.verdict.is_open

    @property
    def protocol(self) -> ProtocolRow:
        evidence = self.evidence
        samples = len(evidence.common)
        return ProtocolRow(evidence.seed, evidence.samples_wanted, evidence.repeats_asked, samples, evidence.prefix)

    @property
    def sample_ids(self) -> list[int] | list[str]:
        """The samples behind R, by their paths where the data has any, and else by their rows."""
        if paths := self.evidence.sample_table["paths"]:
            return [paths[position] for position in self.evidence.common]
        return self.evidence.samples["id"][self.evidence.common].tolist()

    @property
    def checked_runs(self) -> list[str]:
        """Every run that the masking checks and the sections drew on."""
        catalogue = self.evidence.catalogue
        others = (other for model in self.evidence.models for other in at_other_thresholds(self.evidence, model))
        models = [*self.corruptions.models, *dict.fromkeys(others)]
        return [run.run_id for model in models for run in catalogue.evaluations_of(model)]

    @property
    def unlike_devices(self) -> dict[str, dict[str, list[str]]]:
        members = {name: [name] for name in self.evidence.names}
        if self.grouping:
            members = {group.name: group.members for group in self.grouping.groups}
        return unlike_devices(self.evidence, members)

    def threat_title(self, name: str) -> str:
        """Return the plain name for the key that the rows of sections hold as `threat`."""
        return next(pool.title for pool in self.pools if pool.name == name)

    @cached_property
    def attack_by_label(self) -> dict[str, StoredAttackRow]:
        return {attack.label: attack for attack in self.attacks}

    @cached_property
    def model_by_name(self) -> dict[str, StoredModelRow]:
        return {model.name: model for model in self.models}


def rank_table(table: TypedRates, samples: int | None) -> Ranking:
    """Rank a table of rates. With `samples`, the number that they are out of, it gets intervals."""
    rates = table.for_ranking(samples)
    pairwise = pairwise_of_models(table.models, rates)
    return Ranking(
        dataset=table.source,
        samples=samples,
        verdict=Verdict(pairwise if len(table.models) > 1 else None),
        attacks=[AttackRow(label=attack.label, flags=attack.flags) for attack in rates],
        models=in_rank_order(ranked_models(table.models, rates, pairwise.order if pairwise else None)),
        differences=differences(table.models, rates),
        reading=table.reading,
    )


def _rank_evidence(evidence: Evidence, query: Query, by: Sequence[str], sequential: SequentialTest) -> StoredRanking:
    """Rank stored models, and compute every section. `by` are the full keys of the settings that group them."""
    _require_common_samples(evidence)
    masking = Masking(evidence)
    accuracy = Accuracy(evidence, masking)
    rates = [attack_rates(evidence, column) for column in evidence.columns]
    threats = threats_of(evidence, masking)
    pairwise = pairwise_of_models(evidence.names, rates, sequential, threats)
    if pairwise:
        pairwise = pairwise.guarded(false_positives_of(evidence, [[index] for index in range(len(evidence.models))]))
    rows = ranked_models(evidence.names, rates, pairwise.order if pairwise else None, threats.rates)
    models = [_model_row(row, index, accuracy, masking, threats) for index, row in enumerate(rows)]
    corruptions = CorruptionEvidence(evidence, query.baseline)
    sections = Sections.of(accuracy, corruptions, in_rank_order(models), query.slices, query.rate_limit)
    grouping = None
    if by and rates:
        medians = exact_medians(sections.curves)
        grouping = group_models(by, evidence, models, rates, threats, medians, accuracy, sequential)
    return StoredRanking(
        dataset=evidence.data.name,
        samples=len(evidence.common),
        verdict=Verdict.on_groups(grouping, accuracy) if grouping else Verdict.on_models(pairwise, accuracy),
        attacks=[_attack_row(evidence, *pair) for pair in zip(evidence.columns, rates, strict=True)],
        models=in_rank_order(models),
        differences=differences(evidence.names, rates),
        grouping=grouping,
        words=evidence.words,
        query=query,
        evidence=evidence,
        corruptions=corruptions,
        sections=sections,
        pools=accuracy.pools,
        warnings=masking.warnings,
        sequential=sequential,
    )


def _require_common_samples(evidence: Evidence) -> None:
    if evidence.columns and not len(evidence.common):
        weakest = int(np.argmin(evidence.correct.sum(1)))
        raise HarnessError(
            f"None of the {len(evidence.samples)} stored samples is classified correctly by every model; "
            f"{evidence.models[weakest].name} gets {evidence.correct[weakest].sum()} right. "
            "Leave it out with exclude=NAME, or add fill=true to attack more samples."
        )


def _model_row(row: ModelRow, index: int, accuracy: Accuracy, masking: Masking, threats: Threats) -> StoredModelRow:
    model, columns = accuracy.evidence.models[index], accuracy.evidence.columns
    return StoredModelRow(
        **vars(replace(row, in_doubt=any(pool.is_in_doubt(model) for pool in threats.pools))),
        clean_accuracy=mean_estimate(accuracy.clean[index]),
        hash=model.hash,
        run_id=model.run_id,
        runs={column.choice.label: [run.run_id for run in column.runs[index]] for column in columns},
        settings=model.settings,
        masking_warnings={column.choice.label: masking.signs(model, column) for column in columns},
    )


def _attack_row(evidence: Evidence, column: Column, rates: Rates) -> StoredAttackRow:
    return StoredAttackRow(
        label=column.choice.label,
        flags=rates.flags,
        record=column.choice.attack,
        selector=column.choice.selector,
        budget=column.choice.budget,
        threat_title=evidence.threat(column).title(column.choice.budget),
        repeats=evidence.repeats[column],
        deterministic=column.deterministic,
    )
