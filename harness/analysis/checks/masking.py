"""Masking warnings: the signs that were found on a model, and the evaluation that would settle each."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace

import numpy as np

from harness.analysis.checks.masking_signs import Attempt, Finding, Sign, findings_on
from harness.analysis.checks.suggested_attacks import next_attack
from harness.analysis.select.catalogue import Catalogue
from harness.analysis.select.datasets import Data
from harness.analysis.select.evidence import Column, Evidence
from harness.analysis.select.gaps import Gap
from harness.core.budgets import UNBUDGETED
from harness.core.outcomes import Outcomes
from harness.core.roles import Role
from harness.protocol.domain import Domain
from harness.protocol.suggested_attacks import Purpose
from harness.protocol.threat import Threat
from harness.store.records.attacks import AttackRecord
from harness.store.records.evaluations import Evaluation
from harness.store.records.models import StoredModel
from harness.store.records.proofs import refutation_of


@dataclass(frozen=True)
class MaskingWarning:
    finding: Finding
    model: StoredModel
    attack: AttackRecord
    budgets: tuple[float, ...]
    # None if no attack would settle it.
    next_step: Gap | None

    def involves(self, keys: Container[str]) -> bool:
        """Whether one of these keys is that of the warning's attack, or of the attack that beat it."""
        return any(attack and attack.key in keys for attack in (self.attack, self.finding.rival))


class Masking:
    """The warnings about the chosen attacks of some evidence."""

    def __init__(self, evidence: Evidence) -> None:
        chosen = {column.choice.attack.key for column in evidence.columns}
        self.warnings = [
            warning
            for model in evidence.models
            for warning in warnings_on(evidence.catalogue, model, evidence.seed, evidence.first_run.data_hash)
            if warning.attack.key in chosen
        ]

    def signs(self, model: StoredModel, column: Column) -> list[str]:
        """The names of the checks that warn of this model's rate in this column."""
        choice = column.choice
        return [
            warning.finding.sign.value
            for warning in self.warnings
            if warning.model is model and warning.attack.key == choice.attack.key
            if choice.budget in warning.budgets or warning.attack.minimises
        ]

    def refutes(self, model: StoredModel, column: Column) -> bool:
        """Whether a stored example contradicts one of this attack's proofs of the model, at any budget."""
        return any(
            warning.finding.sign is Sign.FALSE_PROOF and warning.model is model
            for warning in self.warnings
            if warning.attack.key == column.choice.attack.key
        )

    def covers(self, model: StoredModel, columns: Sequence[Column]) -> bool:
        """Whether every one of these attacks has a warning. One without is evidence enough for a pooled figure."""
        return bool(columns) and all(self.signs(model, column) for column in columns)


def warnings_on(catalogue: Catalogue, model: StoredModel, seed: int, data_hash: str) -> list[MaskingWarning]:
    """Check every attack that has run on the model and these samples.

    There is one warning a sign and attack. Its figures are those of a primary budget, if it applies at one.
    """
    by_attack = list(catalogue.runs_by_attack(model, Role.ATTACK, seed, data_hash).values())
    if not by_attack:
        return []
    data = Data(by_attack[0][-1].dataset, by_attack[0][-1].data)
    attempts = [
        Attempt(
            runs[-1].attack, budget, catalogue.outcomes(runs), runs[-1].protocol, any(run.eps == budget for run in runs)
        )
        for runs in by_attack
        for budget in {budget for run in runs for budget in (run.eps, *run.curve)}
    ]
    false_proofs = {runs[-1].attack.key: _false_proofs(catalogue, model, runs) for runs in by_attack}
    warnings: dict[tuple[Sign, str], MaskingWarning] = {}
    for attempt in sorted(attempts, key=lambda attempt: (not attempt.primary, attempt.budget)):
        if not attempt.budget or not len(attempt.trials):
            continue
        # An attack that may change more is no rival.
        within = [other for other in attempts if _threat(attempt, data).includes(_threat(other, data))]
        findings = [*findings_on(model, attempt, within), *false_proofs[attempt.attack.key]]
        if _is_strongest(attempt.attack, data.domain):
            # This attack adapts to these signs by itself. Only an attack that did break more counts against it.
            findings = [finding for finding in findings if finding.purpose is not Purpose.STRONGEST or finding.rival]
        for finding in findings:
            key = (finding.sign, attempt.attack.key)
            if key not in warnings:
                step = _next_step(model, attempt, finding, attempts, data)
                warnings[key] = MaskingWarning(finding, model, attempt.attack, (), step)
            warnings[key] = replace(warnings[key], budgets=tuple(sorted({*warnings[key].budgets, attempt.budget})))
    return list(warnings.values())


def _false_proofs(catalogue: Catalogue, model: StoredModel, runs: Sequence[Evaluation]) -> list[Finding]:
    """Each run is checked alone, since a later one of the same attack may have overwritten the sample in question."""

    def load(run: Evaluation) -> Outcomes:
        return catalogue.outcomes([run])

    for run in runs:
        if run.attack.may_prove and (found := refutation_of(run, load(run), catalogue.evaluations_of(model), load)):
            return [Finding(Sign.FALSE_PROOF, purpose=None, rival=found)]
    return []


def _next_step(
    model: StoredModel, attempt: Attempt, finding: Finding, attempts: Sequence[Attempt], data: Data
) -> Gap | None:
    if finding.purpose is None:
        return None
    norm = attempt.attack.norm
    spec = next_attack(data.domain, finding.purpose, norm, _next_budget(attempt), **finding.next_settings)
    if spec is None:
        return None
    if finding.purpose is Purpose.STRONGEST:
        # The strongest attack would add nothing where it has run.
        alike = [other for other in attempts if _threat(other, data) == _threat(attempt, data)]
        done = [other.budget for other in alike if _adapts(other.attack, data.domain)]
        if attempt.budget in done or spec.eps in done:
            return None
    return data.gap(model, spec, attempt.protocol.model_copy(update={"repeats": 1}))


def _next_budget(attempt: Attempt) -> float:
    """The budget for the next attack. Where the attempt had none, it is the size of a typical success."""
    distances = attempt.trials["distance"][np.isfinite(attempt.trials["distance"])]
    if attempt.budget != UNBUDGETED or not len(distances):
        return attempt.budget
    return float(f"{np.quantile(distances, 0.5, method='lower'):.2g}")


def _adapts(attack: AttackRecord, domain: Domain) -> bool:
    """Whether this is the attack that warnings advise, with all the access that the model gives."""
    return _is_strongest(attack, domain) and attack.is_best and not attack.targeted


def _is_strongest(attack: AttackRecord, domain: Domain) -> bool:
    strongest = domain.suggested_attacks[Purpose.STRONGEST]
    return attack.kind in (strongest.kind, *strongest.namesakes) and not (attack.is_users or attack.method.naive)


def _threat(attempt: Attempt, data: Data) -> Threat:
    return data.domain.threat(attempt.attack.norm).with_settings(attempt.attack.settings)
