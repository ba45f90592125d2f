"""The predictions on corrupted samples that all the compared models have."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from harness.analysis.evidence import Evidence
from harness.analysis.gaps import filling_commands, name_list
from harness.analysis.next_attack import suggested_words
from harness.attacks.domain import PublishedErrors
from harness.attacks.follow_ups import Purpose
from harness.core.errors import HarnessError
from harness.core.outcomes import Cause, Records
from harness.core.roles import Role
from harness.core.specs import AttackSpec, Protocol
from harness.stats.answers import unanswered, wrong_answers
from harness.stats.intervals import Scores
from harness.stats.summary import unanswered_text
from harness.stats.untested import Changed, left_out_text
from harness.store.attacks import AttackRecord
from harness.store.models import StoredModel

# For more missing kinds than this, one command runs them all.
MOST_KINDS_NAMED = 3


@dataclass(frozen=True)
class Edition:
    """The kinds that every model has at all severities, from one source of corrupted samples."""

    name: str
    kinds: list[str]
    # Shaped (model, kind, severity, sample). A baseline model comes last.
    trials: Records
    wrong: Scores
    changed: Changed
    # Shaped (model, sample).
    clean_wrong: Scores

    @property
    def samples(self) -> int:
        return self.trials.shape[-1]


class CorruptionEvidence:
    def __init__(self, evidence: Evidence, baseline: str | None) -> None:
        """`baseline` names what errors are scaled by: a stored model, or the domain's published errors."""
        self._evidence = evidence
        self._corruptions = evidence.domain.corruptions
        published = self._corruptions.published_errors
        self.baseline: StoredModel | None = None
        self.models = list(evidence.models)
        if baseline is not None and not (published and baseline == published.name):
            self.baseline = evidence.catalogue.one_model(baseline)
            self.models.append(self.baseline)
        self._runs = {model: evidence.runs_by_attack(model, Role.CORRUPTION) for model in self.models}
        self.notes: list[str] = []
        self.editions: list[Edition] = []
        for name, attacks in self._attacks_by_edition().items():
            if shared := self._shared(attacks):
                self.editions.append(self._edition(name, shared))
        self._check_baseline(baseline)
        if any(edition.name == self._corruptions.generated for edition in self.editions):
            self.notes.append(self._corruptions.generated_note)

    def published_errors(self, edition: Edition) -> PublishedErrors | None:
        """Those that this edition's errors are scaled by, if they hold for it and no stored model is the baseline."""
        published = self._corruptions.published_errors
        if published and not self.baseline and edition.name == published.edition and self._is_the_published_data:
            return published
        return None

    def _check_baseline(self, baseline: str | None) -> None:
        if baseline and not self.editions:
            words = suggested_words(self._evidence.domain, Purpose.CORRUPTION)
            raise HarnessError(
                f"baseline is for mCE, and these models share no corruption. Evaluate them with {words}."
            )
        published = self._corruptions.published_errors
        if not published or self.baseline or any(map(self.published_errors, self.editions)):
            return
        if baseline:
            raise HarnessError(published.note)
        if any(edition.name == published.edition for edition in self.editions):
            self.notes.append(f"There is no mCE. {published.note}")

    @cached_property
    def _is_the_published_data(self) -> bool:
        """Older runs do not count the data's classes. Their labels may show them all, or the size of the whole set."""
        evidence = self._evidence
        published = self._corruptions.published_errors
        assert published is not None
        classes = evidence.sample_table.get("classes_present") or len(np.unique(evidence.clean[0]["label"]))
        return classes == published.classes or evidence.first_run.test_size == published.samples

    def _attacks_by_edition(self) -> dict[str, list[AttackRecord]]:
        stored = {key: runs[-1].attack for model in self._evidence.models for key, runs in self._runs[model].items()}
        # A newer version of the same corrupted samples supersedes an older one.
        latest = {(attack.label, attack.settings.get("published")): attack for attack in stored.values()}
        by_edition: dict[str, list[AttackRecord]] = {}
        for attack in sorted(latest.values(), key=lambda attack: self._corruptions.kinds.index(_kind(attack))):
            by_edition.setdefault(attack.edition, []).append(attack)
        return by_edition

    def _shared(self, attacks: list[AttackRecord]) -> list[AttackRecord]:
        """Those that every model has. The others get a note, and one that the baseline lacks is an error."""
        models = self._evidence.models
        shared = [attack for attack in attacks if all(self._has(model, attack) for model in models)]
        if left_out := [attack for attack in attacks if attack not in shared]:
            lacking = [model for attack in left_out for model in models if not self._has(model, attack)]
            lacking = list(dict.fromkeys(lacking))
            self.notes.append(
                f"{len(left_out)} of {len(attacks)} corruptions are left out of their table, since "
                f"they have not run at every severity on {name_list(lacking)}. Run: {self._command(lacking, left_out)}"
            )
        if self.baseline:
            absent = [attack for attack in shared if not self._has(self.baseline, attack)]
            if absent:
                command = self._command([self.baseline], absent)
                raise HarnessError(f"The baseline has not been evaluated under these corruptions. Run:\n  {command}")
        return shared

    def _has(self, model: StoredModel, attack: AttackRecord) -> bool:
        stored = {severity for run in self._runs[model].get(attack.key, ()) for severity in run.stored_budgets}
        return stored >= set(self._corruptions.severities)

    def _edition(self, name: str, attacks: list[AttackRecord]) -> Edition:
        evidence = self._evidence
        severities = self._corruptions.severities
        layers = []
        clean_samples = []
        for model in self.models:
            by_kind = [evidence.catalogue.outcomes(self._runs[model][attack.key]) for attack in attacks]
            clean_samples.append(by_kind[0].samples)
            for outcomes in by_kind:
                layers += [outcomes.predictions(severity, evidence.samples_wanted) for severity in severities]
        size = min(map(len, layers))
        shape = (len(self.models), len(attacks), len(severities), size)
        trials = np.array([layer[:size] for layer in layers]).reshape(shape)
        clean = np.array([samples[:size] for samples in clean_samples])
        unchanged = trials["cause"] == Cause.UNCHANGED
        for attack, samples in zip(attacks, unchanged.any(0), strict=True):
            if samples.any():
                text = left_out_text(int(samples.sum()), samples.size, "samples over all severities")
                self.notes.append(f"{attack.label}: it {text}")
        for model, missing in zip(self.models, unanswered(trials) & ~unchanged, strict=True):
            if missing.any():
                self.notes.append(
                    f"{model.name}: its {unanswered_text(missing, f'corrupted {evidence.domain.sample_name}s')}"
                )
        labels = clean["label"][0]
        kinds = [_kind(attack) for attack in attacks]
        wrong = wrong_answers(trials, labels)
        return Edition(name, kinds, trials, wrong, Changed.of(trials), wrong_answers(clean, labels))

    def _command(self, models: list[StoredModel], attacks: list[AttackRecord]) -> str:
        evidence = self._evidence
        severities = self._corruptions.severities
        middle = severities[len(severities) // 2]
        specs = [attack.spec(middle) for attack in attacks]
        if len(specs) > MOST_KINDS_NAMED:
            specs = [every_kind(attacks[0], middle)]
        protocol = Protocol(samples=evidence.samples_wanted, repeats=1, seed=evidence.seed)
        gaps = [evidence.data.gap(model, spec, protocol) for spec in specs for model in models]
        return "; ".join(filling_commands(gaps, evidence.catalogue.store.location))


def every_kind(corruption: AttackRecord, severity: float) -> AttackSpec:
    """The request for all kinds of this corruption's edition."""
    return corruption.spec(severity, name="all")


def _kind(corruption: AttackRecord) -> str:
    assert corruption.method.corruption is not None
    return corruption.method.corruption
