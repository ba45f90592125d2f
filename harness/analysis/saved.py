"""Saved comparisons: reading one back, computing it again, and extending it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Self

from pydantic import BaseModel, ValidationError

from harness.analysis.comparison import Changes, GroupKeys, ProtocolRow, Query, StoredAttackRow, StoredRanking
from harness.analysis.select.attacks import Choice
from harness.analysis.select.catalogue import Catalogue
from harness.analysis.select.evidence import Evidence, Scope
from harness.analysis.select.gather import Fill, gather, gather_or_fill, settled
from harness.core.budgets import UNBUDGETED
from harness.core.errors import HarnessError
from harness.core.names import whole_name
from harness.stats.sequential import FIXED_SIZE, SequentialTest
from harness.store.base import Store
from harness.store.records.attacks import AttackRecord
from harness.store.records.comparisons import DOCUMENT_FILE, load_comparison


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

    def is_same_as(self, row: StoredAttackRow) -> bool:
        saved = (self.label, self.choice.budget, self.repeats, self.deterministic, self.flags)
        has_same_record = self.attack.model_dump(mode="json") == row.record.model_dump(mode="json")
        return has_same_record and saved == (row.label, row.budget, row.repeats, row.deterministic, row.flags)


class SavedComparison(BaseModel):
    """The part of a saved JSON report that says what was compared, and how it came out."""

    run_id: str
    dataset: str
    protocol: ProtocolRow
    models: list[SavedModelRow]
    attacks: list[SavedAttackRow]
    by: GroupKeys
    sample_ids: list[int] | list[str]
    # The id of the baseline's run.
    baseline: str | None
    checked_runs: list[str]
    query: Query
    # The sizes of the sequential test, if it was settled.
    looks: tuple[int, ...] = ()
    evade: tuple[str, ...] = ()

    @classmethod
    def load(cls, store: Store, typed_id: str) -> Self:
        """Read a saved comparison by its run id, the start of one, or `last`."""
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


def reproduce(catalogue: Catalogue, saved: SavedComparison) -> StoredRanking:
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
    consulted = {*sources, *saved.checked_runs}
    runs = [run for run in catalogue.evaluations if run.run_id in consulted]
    # The baseline, and the compared models at other thresholds.
    hashes = {run.model_hash for run in runs} - {model.hash for model in models}
    others = [model for model in catalogue.models if model.run_id == saved.baseline or model.hash in hashes]
    as_it_was = Catalogue(catalogue.store, models + [model for model in others if model.run_id not in tags], runs)
    evidence = gather(as_it_was, models, saved.choices, saved.scope, saved.dataset, limited=False)
    ranking = saved.query.ranking(evidence, SequentialTest(saved.looks), saved.by)
    return replace(ranking, changes=_changes(saved, ranking, extends=False), run_id=saved.run_id)


def extend(
    store: Store, saved: SavedComparison, query: Query, fill: Fill | None = None, *, settle: bool = False
) -> StoredRanking:
    """Add the query's models to a saved comparison, and find what moved."""

    def evidence_for(query: Query) -> Evidence:
        return gather_or_fill(store, lambda catalogue: _extended_evidence(catalogue, saved, query), fill, common=True)

    judge = partial(query.ranking, default_by=saved.by)
    if settle:
        ranking = settled(lambda samples: evidence_for(query.with_samples(samples)), judge, query.protocol.samples)
    else:
        # A sample size that was chosen by its outcome still needs the allowance for that.
        ranking = judge(evidence_for(query), FIXED_SIZE if query.protocol.samples else SequentialTest(saved.looks))
    return replace(ranking, changes=_changes(saved, ranking, extends=True))


def _extended_evidence(catalogue: Catalogue, saved: SavedComparison, query: Query) -> Evidence:
    """The saved models and those of the query. The saved attacks and protocol are the default."""
    dataset = query.dataset or whole_name(saved.dataset)
    evade = query.evade or (saved.evade if dataset == whole_name(dataset) else ())
    added = catalogue.select(query.models, (), query.where)
    if not query.models:
        evaluated = {
            run.model_hash for run in catalogue.evaluations if dataset in (run.dataset, whole_name(run.dataset))
        }
        added = [model for model in added if model.spec.dataset == dataset or model.hash in evaluated]
    names = [model.name for model in saved.models] + [model.name for model in added]
    models = catalogue.select(names, query.exclude, {})
    scope = saved.scope.model_copy(update=query.protocol.model_dump(exclude_none=True))
    attacks: Sequence[str | Choice] = query.attacks or saved.choices
    return gather(catalogue, models, attacks, scope, dataset, evade, limited=query.protocol.repeats is not None)


def _changes(saved: SavedComparison, ranking: StoredRanking, *, extends: bool) -> Changes:
    """R is relative, so adding a model can move every other one."""
    before, after = {model.name: model for model in saved.models}, ranking.model_by_name
    kept = len(set(saved.sample_ids) & set(ranking.sample_ids))
    return Changes(
        saved_id=saved.run_id,
        extends=extends,
        added=sorted(after.keys() - before.keys()),
        removed=sorted(before.keys() - after.keys()),
        samples=None if saved.sample_ids == ranking.sample_ids else (len(saved.sample_ids), kept),
        moved={
            name: (old.R, old.rank)
            for name, new in after.items()
            if (old := before.get(name)) and (old.rank, old.R, old.success_rate) != (new.rank, new.R, new.success_rate)
        },
        has_same_attacks=len(saved.attacks) == len(ranking.attacks)
        and all(map(SavedAttackRow.is_same_as, saved.attacks, ranking.attacks)),
    )
