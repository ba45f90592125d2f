"""Error under the corruptions that all the compared models have met: per kind, and as mCE against a baseline."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from harness.analysis.checks.suggested_attacks import suggested_words
from harness.analysis.json_keys import JsonKey
from harness.analysis.select.evidence import Evidence
from harness.analysis.select.gaps import Gap, filling_commands
from harness.core.errors import HarnessError
from harness.core.outcomes import Cause, Records
from harness.core.roles import Role
from harness.core.specs import AttackSpec, Protocol
from harness.protocol.domain import PublishedErrors
from harness.protocol.suggested_attacks import Purpose
from harness.stats.answers import unanswered, wrong_answers
from harness.stats.estimates import (
    Bounded,
    Bounds,
    Estimate,
    NoEstimate,
    bounded_mean,
    mean_bounds,
    mean_estimate,
    ratio_estimate,
)
from harness.stats.intervals import Scores
from harness.stats.untested import Changed
from harness.store.records.attacks import AttackRecord
from harness.store.records.models import StoredModel

# For more missing kinds than this, one command runs them all.
MOST_KINDS_NAMED = 3


@dataclass(frozen=True)
class Edition:
    """The kinds that every model has at all severities, from one source of corrupted samples."""

    name: str
    kinds: list[str]
    # The label of each kind's attack.
    labels: list[str]
    # Shaped (model, kind, severity, sample). A baseline model comes last.
    trials: Records
    wrong: Scores
    changed: Changed
    # Shaped (model, sample).
    clean_wrong: Scores

    @property
    def samples(self) -> int:
        return self.trials.shape[-1]

    @property
    def unchanged(self) -> NDArray[np.bool_]:
        return self.trials["cause"] == Cause.UNCHANGED

    @property
    def unanswered(self) -> NDArray[np.bool_]:
        return unanswered(self.trials) & ~self.unchanged


@dataclass(frozen=True)
class MissingKinds:
    """The corruptions of an edition that are left out, since some models lack them."""

    count: int
    total: int
    models: list[StoredModel]
    gaps: list[Gap]


class CorruptionEvidence:
    def __init__(self, evidence: Evidence, baseline: str | None) -> None:
        """`baseline` names what errors are scaled by: a stored model, or the domain's published errors."""
        self.evidence = evidence
        self._corruptions = evidence.domain.corruptions
        published = self._corruptions.published_errors
        self.baseline: StoredModel | None = None
        self.models = list(evidence.models)
        if baseline is not None and not (published and baseline == published.name):
            self.baseline = evidence.catalogue.one_model(baseline)
            self.models.append(self.baseline)
        self._runs = {model: evidence.runs_by_attack(model, Role.CORRUPTION) for model in self.models}
        self.missing: list[MissingKinds] = []
        # Whether there is no mCE because the published errors are for other data.
        self.has_other_data = False
        self.editions: list[Edition] = []
        for name, attacks in self._attacks_by_edition().items():
            if shared := self._shared(attacks):
                self.editions.append(self._edition(name, shared))
        self._check_baseline(baseline)

    def published_errors(self, edition: Edition) -> PublishedErrors | None:
        """The published errors that scale this edition's, if they hold for it and no model is the baseline."""
        published = self._corruptions.published_errors
        if published and not self.baseline and edition.name == published.edition and self._is_the_published_data:
            return published
        return None

    def _check_baseline(self, baseline: str | None) -> None:
        if baseline and not self.editions:
            words = suggested_words(self.evidence.domain, Purpose.CORRUPTION)
            raise HarnessError(
                f"baseline is for mCE, and these models share no corruption. Evaluate them with {words}."
            )
        published = self._corruptions.published_errors
        if not published or self.baseline or any(map(self.published_errors, self.editions)):
            return
        if baseline:
            raise HarnessError(published.note)
        self.has_other_data = any(edition.name == published.edition for edition in self.editions)

    @cached_property
    def _is_the_published_data(self) -> bool:
        """Older runs do not count the data's classes. Their labels may show them all, or the size of the whole set."""
        evidence = self.evidence
        published = self._corruptions.published_errors
        assert published is not None
        classes = evidence.sample_table.get("classes_present") or len(np.unique(evidence.clean[0]["label"]))
        return classes == published.classes or evidence.first_run.test_size == published.samples

    def _attacks_by_edition(self) -> dict[str, list[AttackRecord]]:
        stored = {key: runs[-1].attack for model in self.evidence.models for key, runs in self._runs[model].items()}
        # A newer version of the same corrupted samples supersedes an older one.
        latest = {(attack.label, attack.settings.get("published")): attack for attack in stored.values()}
        by_edition: dict[str, list[AttackRecord]] = {}
        for attack in sorted(latest.values(), key=lambda attack: self._corruptions.kinds.index(_kind(attack))):
            by_edition.setdefault(attack.edition, []).append(attack)
        return by_edition

    def _shared(self, attacks: list[AttackRecord]) -> list[AttackRecord]:
        """Keep the corruptions that every model has. It is an error if the baseline lacks one of those."""
        models = self.evidence.models
        shared = [attack for attack in attacks if all(self._has(model, attack) for model in models)]
        if left_out := [attack for attack in attacks if attack not in shared]:
            lacking = [model for attack in left_out for model in models if not self._has(model, attack)]
            lacking = list(dict.fromkeys(lacking))
            self.missing.append(MissingKinds(len(left_out), len(attacks), lacking, self._gaps(lacking, left_out)))
        if self.baseline:
            absent = [attack for attack in shared if not self._has(self.baseline, attack)]
            if absent:
                gaps = self._gaps([self.baseline], absent)
                command = "; ".join(filling_commands(gaps, self.evidence.catalogue.store.location))
                raise HarnessError(f"The baseline has not been evaluated under these corruptions. Run:\n  {command}")
        return shared

    def _has(self, model: StoredModel, attack: AttackRecord) -> bool:
        stored = {severity for run in self._runs[model].get(attack.key, ()) for severity in run.stored_budgets}
        return stored >= set(self._corruptions.severities)

    def _edition(self, name: str, attacks: list[AttackRecord]) -> Edition:
        evidence = self.evidence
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
        wrong, clean_wrong = (wrong_answers(answers, clean["label"][0]) for answers in (trials, clean))
        labels = [attack.label for attack in attacks]
        return Edition(name, list(map(_kind, attacks)), labels, trials, wrong, Changed.of(trials), clean_wrong)

    def _gaps(self, models: list[StoredModel], attacks: list[AttackRecord]) -> list[Gap]:
        evidence = self.evidence
        severities = self._corruptions.severities
        middle = severities[len(severities) // 2]
        specs = [attack.spec(middle) for attack in attacks]
        if len(specs) > MOST_KINDS_NAMED:
            specs = [every_kind(attacks[0], middle)]
        protocol = Protocol(samples=evidence.samples_wanted, repeats=1, seed=evidence.seed)
        return [evidence.data.gap(model, spec, protocol) for spec in specs for model in models]


def every_kind(corruption: AttackRecord, severity: float) -> AttackSpec:
    """The request for all kinds of this corruption's edition."""
    return corruption.spec(severity, name="all")


def _kind(corruption: AttackRecord) -> str:
    assert corruption.method.corruption is not None
    return corruption.method.corruption


@dataclass(frozen=True)
class CorruptionRow:
    model: str
    edition: Annotated[str, JsonKey("images")]
    corruption: str
    samples: int
    error_by_severity: list[float]
    error_by_severity_bounds: list[Bounds]
    error: Estimate
    CE: Estimate | NoEstimate
    relative_CE: Estimate | NoEstimate


@dataclass(frozen=True)
class CorruptionSummaryRow:
    model: str
    edition: Annotated[str, JsonKey("images")]
    kinds: int
    samples: int
    clean_error: Bounded
    baseline: str | None
    worst_corruption: str
    error: Estimate
    mCE: Estimate | NoEstimate
    relative_mCE: Estimate | NoEstimate


def corruption_rows(corruptions: CorruptionEvidence) -> list[CorruptionRow]:
    return [
        _kind_row(corruptions, edition, index, kind)
        for edition in corruptions.editions
        for index in range(len(corruptions.evidence.models))
        for kind in range(len(edition.kinds))
    ]


def corruption_summary_rows(corruptions: CorruptionEvidence) -> list[CorruptionSummaryRow]:
    models = range(len(corruptions.evidence.models))
    rows = [_summary_row(corruptions, edition, index) for edition in corruptions.editions for index in models]
    return sorted(rows, key=lambda row: (row.edition, row.error.value))


def _kind_row(evidence: CorruptionEvidence, edition: Edition, index: int, kind: int) -> CorruptionRow:
    wrong = edition.wrong[index, kind]
    by_severity = [mean_bounds(wrong[row, counts]) for row, counts in enumerate(edition.changed.counts[index, kind])]
    error, ratio, relative_ratio = _errors(evidence, edition, index, [kind])
    return CorruptionRow(
        model=evidence.models[index].name,
        edition=edition.name,
        corruption=edition.kinds[kind],
        samples=edition.samples,
        error_by_severity=[high for _, high in by_severity],
        error_by_severity_bounds=by_severity,
        error=error,
        CE=ratio,
        relative_CE=relative_ratio,
    )


def _summary_row(evidence: CorruptionEvidence, edition: Edition, index: int) -> CorruptionSummaryRow:
    baseline = evidence.baseline or evidence.published_errors(edition)
    error, ratio, relative_ratio = _errors(evidence, edition, index, list(range(len(edition.kinds))))
    return CorruptionSummaryRow(
        model=evidence.models[index].name,
        edition=edition.name,
        kinds=len(edition.kinds),
        samples=edition.samples,
        clean_error=bounded_mean(edition.clean_wrong[index], "high"),
        baseline=baseline.name if baseline else None,
        worst_corruption=edition.kinds[int(edition.changed.weighted(edition.wrong).high[index].mean((1, 2)).argmax())],
        error=error,
        mCE=ratio,
        relative_mCE=relative_ratio,
    )


def _errors(
    evidence: CorruptionEvidence, edition: Edition, index: int, kinds: list[int]
) -> tuple[Estimate, Estimate | NoEstimate, Estimate | NoEstimate]:
    """The mean error, its ratio to the baseline's, and the ratio of their rises over the clean error."""
    changed = edition.changed[:, kinds]

    def over_severities(scores: Scores) -> Scores:
        """Average over the severities, to scores shaped (model, kind, sample)."""
        weighted = changed.weighted(scores)
        return Scores(weighted.low.mean(2), weighted.high.mean(2))

    all_errors = over_severities(edition.wrong[:, kinds])
    all_clean = over_severities(edition.clean_wrong[:, None, None])
    errors = all_errors[index]
    mean_error = mean_estimate(Scores(errors.low.mean(0), errors.high.mean(0)), "high", changed[index].samples)
    if evidence.baseline:
        baseline_errors = all_errors[-1]
        baseline_clean = all_clean[-1]
    elif published := evidence.published_errors(edition):
        constants = [published.by_kind[edition.kinds[kind]] for kind in kinds]
        baseline_errors = Scores.exact(np.outer(constants, np.ones(edition.samples)))
        baseline_clean = Scores.exact(published.clean)
    else:
        return mean_error, NoEstimate(), NoEstimate()
    ratio = ratio_estimate(errors, baseline_errors)
    relative_ratio = ratio_estimate(errors - all_clean[index], baseline_errors - baseline_clean)
    return mean_error, ratio, relative_ratio
