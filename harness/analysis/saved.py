"""Saved comparisons: reading one back, computing it again, and extending it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Self

from pydantic import BaseModel, ValidationError

from harness.analysis.choices import Choice
from harness.analysis.document import ProtocolRow, StoredDocument
from harness.analysis.evidence import Evidence, Scope
from harness.analysis.gathering import Fill, gather, gather_or_fill
from harness.analysis.query import GroupKeys, Query
from harness.analysis.selection import Catalogue
from harness.analysis.serialise import attack_json
from harness.analysis.settling import settled
from harness.core.budgets import UNBUDGETED
from harness.core.errors import HarnessError
from harness.stats.looks import ONE_LOOK, Looks
from harness.store.attacks import AttackRecord
from harness.store.base import Store
from harness.store.comparisons import DOCUMENT_FILE, load_comparison


class SavedModelRow(BaseModel):
    name: str
    run_id: str
    rank: int
    R: float
    success_rate: dict[str, float]
    runs: dict[str, list[str]]
    settings: dict[str, str]

    @property
    def tags(self) -> dict[str, str]:
        return {key.removeprefix("tags."): tag for key, tag in self.settings.items() if key.startswith("tags.")}


class SavedAttackRow(BaseModel):
    label: str
    budget: float | None
    repeats: int
    deterministic: bool
    flags: list[str]
    attack: AttackRecord

    @property
    def choice(self) -> Choice:
        return Choice(self.label, self.attack, UNBUDGETED if self.budget is None else self.budget)


class SavedComparison(BaseModel):
    """The part of a saved JSON report that says what was compared, and how it came out."""

    run_id: str
    dataset: str
    protocol: ProtocolRow
    models: list[SavedModelRow]
    attacks: list[SavedAttackRow]
    by: GroupKeys
    sample_ids: list[int] | list[str]
    # The id of its run.
    baseline: str | None
    checked_runs: list[str]
    query: Query
    looks: tuple[int, ...] = ()

    @classmethod
    def load(cls, store: Store, typed_id: str) -> Self:
        """By run id, the start of one, or `last`."""
        run_id, content = load_comparison(store, typed_id)
        try:
            return cls.model_validate(content | {"run_id": run_id})
        except ValidationError as error:
            raise store.damaged(run_id, DOCUMENT_FILE, error) from error

    @property
    def choices(self) -> list[Choice]:
        return [attack.choice for attack in self.attacks]

    @property
    def scope(self) -> Scope:
        protocol = self.protocol
        return Scope(samples=protocol.samples_wanted, repeats=protocol.repeats_wanted, seed=protocol.seed)


def reproduce(catalogue: Catalogue, saved: SavedComparison) -> StoredDocument:
    """Compute a saved comparison again from its source runs, whatever the store has gained since."""
    sources = {run_id for model in saved.models for runs in model.runs.values() for run_id in runs}
    # Tags can change after the fact, and groups must not move with them.
    tags = {model.run_id: model.tags for model in saved.models}
    models = [
        model.model_copy(update={"tags": tags[model.run_id]}) for model in catalogue.models if model.run_id in tags
    ]
    models.sort(key=lambda model: model.name)
    present = {model.run_id for model in models}
    present |= {run.run_id for model in models for run in catalogue.evaluations_of(model)}
    if gone := (sources | tags.keys()) - present:
        raise HarnessError(
            f"The comparison {saved.run_id[:8]} rests on run {min(gone)}, which is damaged or no longer in the store. "
            "Restore that run, from a backup or in `harness ui`, or make a new comparison."
        )
    baseline = [model for model in catalogue.models if model.run_id == saved.baseline and model.run_id not in tags]
    consulted = {*sources, *saved.checked_runs}
    runs = [run for run in catalogue.evaluations if run.run_id in consulted]
    as_it_was = Catalogue(catalogue.store, models + baseline, runs)
    evidence = gather(as_it_was, models, saved.choices, saved.scope, saved.dataset, limited=False)
    document = saved.query.document(evidence, Looks(saved.looks), saved.by)

    changes = _changes(saved, document)
    outcome = "the same samples, rates and R"
    if changes or not _has_same_attacks(saved, document):
        outcome = "OTHER RESULTS than were saved"
    notes = [f"Reproduced {saved.run_id[:8]} from its source runs, with {outcome}.", *changes]
    return replace(document.with_notes(notes), run_id=saved.run_id)


def extend(
    store: Store, saved: SavedComparison, query: Query, fill: Fill | None = None, *, settle: bool = False
) -> StoredDocument:
    """Add the query's models to a saved comparison, and note what moved."""

    def evidence_for(query: Query) -> Evidence:
        return gather_or_fill(store, lambda catalogue: _extended_evidence(catalogue, saved, query), fill, common=True)

    judge = partial(query.document, default_by=saved.by)
    if settle:
        document = settled(lambda samples: evidence_for(query.with_samples(samples)), judge, query.protocol.samples)
    else:
        # A sample size that was chosen by its outcome still needs the allowance for that.
        document = judge(evidence_for(query), ONE_LOOK if query.protocol.samples else Looks(saved.looks))
    changes = _changes(saved, document) or ["Nothing moved."]
    return replace(document.with_notes([f"Extends {saved.run_id[:8]}.", *changes]), extends=saved.run_id)


def _extended_evidence(catalogue: Catalogue, saved: SavedComparison, query: Query) -> Evidence:
    """The saved models and those of the query. The saved attacks and protocol are the default."""
    dataset = query.dataset or saved.dataset
    added = catalogue.select(query.models, (), query.where)
    if not query.models:
        evaluated = {run.model_hash for run in catalogue.evaluations if run.dataset == dataset}
        added = [model for model in added if model.spec.dataset == dataset or model.hash in evaluated]
    names = [model.name for model in saved.models] + [model.name for model in added]
    models = catalogue.select(names, query.exclude, {})
    scope = saved.scope.model_copy(update=query.protocol.model_dump(exclude_none=True))
    attacks: Sequence[str | Choice] = query.attacks or saved.choices
    return gather(catalogue, models, attacks, scope, dataset, limited=query.protocol.repeats is not None)


def _has_same_attacks(saved: SavedComparison, document: StoredDocument) -> bool:
    attacks = [SavedAttackRow.model_validate(attack_json(attack)) for attack in document.attacks]
    return [attack.model_dump() for attack in attacks] == [attack.model_dump() for attack in saved.attacks]


def _changes(saved: SavedComparison, document: StoredDocument) -> list[str]:
    """R is relative, so adding a model can move every other one."""
    before = {model.name: model for model in saved.models}
    after = document.model_by_name
    changes = []
    if added := after.keys() - before.keys():
        changes.append(f"Added: {', '.join(sorted(added))}.")
    if removed := before.keys() - after.keys():
        changes.append(f"Removed: {', '.join(sorted(removed))}.")
    if saved.sample_ids != document.sample_ids:
        kept = len(set(saved.sample_ids) & set(document.sample_ids))
        changes.append(
            f"The common samples changed: {len(document.sample_ids)} now, of which {kept} are among the "
            f"{len(saved.sample_ids)} before."
        )
    for name, new in after.items():
        old = before.get(name)
        if old and (old.rank, old.R, old.success_rate) != (new.rank, new.R, new.success_rate):
            changes.append(f"Moved: {name}, R {old.R:.2f} to {new.R:.2f}, rank {old.rank} to {new.rank}.")
    return changes
