"""What a user asked to compare, and the steps from there to a document."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import Field, field_validator

from harness.analysis.choices import Choice
from harness.analysis.document import Document, compare_evidence
from harness.analysis.evidence import Evidence, Scope
from harness.analysis.gathering import gather
from harness.analysis.selection import Catalogue, setting_key
from harness.core.budgets import UNBUDGETED, Budget
from harness.core.errors import HarnessError
from harness.core.fields import Settings, leaves
from harness.store.attacks import AttackRecord
from harness.store.models import StoredModel


class Selection(Settings):
    models: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    where: dict[str, tuple[str, ...]] = {}  # noqa: RUF012 (pydantic copies defaults)

    @field_validator("where", mode="before")
    @classmethod
    def _dotted_keys(cls, where: Any) -> Any:
        return leaves(where) if isinstance(where, dict) else where

    def chosen_from(self, catalogue: Catalogue) -> list[StoredModel]:
        return catalogue.select(self.models, self.exclude, self.where)


class Query(Selection):
    attacks: tuple[str, ...] = ()
    dataset: str | None = None
    slices: tuple[str, ...] = ()
    baseline: str | None = None
    by: str | None = None
    protocol: Scope = Scope()
    rate_limit: Annotated[Budget, Field(gt=0, lt=UNBUDGETED)] | None = None

    def evidence(self, catalogue: Catalogue, extended: Document | None = None) -> Evidence:
        """With `extended`, its models join the chosen ones, and its attacks and protocol are the default."""
        if extended is None:
            return gather(catalogue, self.chosen_from(catalogue), self.attacks, self.protocol, self.dataset)
        dataset = self.dataset or extended["dataset"]
        new = catalogue.select(self.models, (), self.where)
        if not self.models:
            met = {run.model_hash for run in catalogue.evaluations if run.dataset == dataset}
            new = [model for model in new if model.spec.dataset == dataset or model.hash in met]
        names = [model["name"] for model in extended["models"]] + [model.name for model in new]
        scope = Scope(
            samples=self.protocol.samples or extended["protocol"]["samples_wanted"],
            repeats=self.protocol.repeats or extended["protocol"]["repeats_wanted"],
            seed=extended["protocol"]["seed"] if self.protocol.seed is None else self.protocol.seed,
        )
        attacks: Sequence[str | Choice] = self.attacks or _choices_of(extended)
        models = catalogue.select(names, self.exclude, {})
        return gather(catalogue, models, attacks, scope, dataset, limited=self.protocol.repeats is not None)

    def document(self, evidence: Evidence, by: str | None = None) -> Document:
        by = self.by or by
        document = compare_evidence(
            evidence, by and setting_key(by, evidence.models), self.rate_limit, self.slices, self.baseline
        )
        return document | {"query": self.model_dump(mode="json")}


def reproduce(catalogue: Catalogue, run_id: str, saved: Document) -> Document:
    """Compute a saved comparison again from its own source runs, whatever the store has gained since."""
    sources = {each for model in saved["models"] for runs in model["runs"].values() for each in runs}
    consulted = {*sources, *saved["checked_runs"]}
    runs = [run for run in catalogue.evaluations if run.run_id in consulted]
    # Tags can change after the fact, and groups must not move with them.
    labels = {
        model["run_id"]: {
            key.removeprefix("tags."): tag for key, tag in model["settings"].items() if key.startswith("tags.")
        }
        for model in saved["models"]
    }
    models = [
        each.model_copy(update={"tags": labels[each.run_id]}) for each in catalogue.models if each.run_id in labels
    ]
    whole = {run.run_id for model in models for run in catalogue.evaluations_of(model)}
    if gone := (sources | labels.keys()) - whole - {model.run_id for model in models}:
        raise HarnessError(
            f"The comparison {run_id[:8]} rests on run {min(gone)}, which is damaged or no longer in the store. "
            "Restore that run, from a backup or in `harness ui`, or make a new comparison."
        )
    query = Query(**saved["query"])
    scope = Scope(
        samples=saved["protocol"]["samples_wanted"],
        repeats=saved["protocol"]["repeats_wanted"],
        seed=saved["protocol"]["seed"],
    )
    models.sort(key=lambda model: model.name)
    baseline = [each for each in catalogue.models if each.run_id == saved["baseline"] and each.run_id not in labels]
    then = Catalogue(catalogue.store, models + baseline, runs)
    evidence = gather(then, models, _choices_of(saved), scope, saved["dataset"], limited=False)
    document = query.document(evidence, saved["by"])
    same = all(document[key] == saved[key] for key in ("sample_ids", "attacks")) and not what_moved(saved, document)
    outcome = "the same samples, rates and R" if same else "OTHER RESULTS than were saved"
    document["notes"] += [
        f"Reproduced {run_id[:8]} from its source runs, with {outcome}.",
        *what_moved(saved, document),
    ]
    return document


def what_moved(before: Document, after: Document) -> list[str]:
    """R is relative, so adding a model can move every other one."""
    old, new = ({model["name"]: model for model in document["models"]} for document in (before, after))
    changes = []
    for verb, names in (("Added", new.keys() - old.keys()), ("Removed", old.keys() - new.keys())):
        changes += [f"{verb}: {', '.join(sorted(names))}."] if names else []
    if before["sample_ids"] != after["sample_ids"]:
        kept = len(set(before["sample_ids"]) & set(after["sample_ids"]))
        changes.append(
            f"The common samples changed: {len(after['sample_ids'])} now, of which {kept} are among the "
            f"{len(before['sample_ids'])} before."
        )
    for name in (name for name in new if name in old):
        was, now = old[name], new[name]
        if (was["rank"], was["R"], was["success_rate"]) != (now["rank"], now["R"], now["success_rate"]):
            changes.append(f"Moved: {name}, R {was['R']:.2f} to {now['R']:.2f}, rank {was['rank']} to {now['rank']}.")
    return changes


def _choices_of(document: Document) -> list[Choice]:
    return [
        Choice(each["label"], AttackRecord(**each["attack"]), UNBUDGETED if each["budget"] is None else each["budget"])
        for each in document["attacks"]
    ]
