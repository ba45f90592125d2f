"""How robust one model is, in the plain sentences that open its card."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from harness.analysis.document import StoredDocument
from harness.analysis.sections.corruptions import CorruptionSection
from harness.analysis.sections.proofs import ProofSection
from harness.analysis.sections.worst_case import ACCURACY_LOST_LIMIT, WorstCaseRow, WorstCaseSection
from harness.analysis.wording import at_most, percent
from harness.attacks.domain import Domain
from harness.attacks.threat import ContinuousThreat
from harness.core.behaviour import NO_GRADIENTS
from harness.core.budgets import UNBUDGETED, format_budget, frozen_text
from harness.stats.figures import Bounds


class Loss(Enum):
    """How much of the clean accuracy a threat takes, wherever in its interval the worst case lies."""

    MOST = auto()
    # Beyond the limit at which the card recommends a safeguard.
    MUCH = auto()
    LITTLE = auto()
    # Too few samples, unknown outcomes or a masking warning leave it open.
    UNCLEAR = auto()


@dataclass(frozen=True)
class CardAnswer:
    headline: str
    sentences: list[str]


def card_answer(document: StoredDocument) -> CardAnswer:
    (model,) = document.models
    sample = document.domain.sample_name
    cases = document.section(WorstCaseSection).worst_case
    sentences = [f"Without an attack, it gets {_share(model.clean_accuracy.bounds)} of {sample}s right."]
    sentences += [_under_attack(document, case) for case in cases]
    for row in document.section(CorruptionSection).corruption_summary:
        low, high = row.error.bounds
        right = _share((1 - high, 1 - low))
        sentences.append(f"On {row.edition} corruptions of the {sample}s, it gets {right} right on average.")
    proofs = [_has_proof(document, case) for case in cases]
    if any(case.has_met_best_attack and not case.is_worst_case for case in cases):
        sentences.append(f"The model {NO_GRADIENTS}")
    if not all(proofs):
        exception = ", except where a figure is proved" if any(proofs) else ""
        sentences.append(f"An attack that was not tried may do more harm{exception}.")
    return CardAnswer(_headline(document, cases), sentences)


def has_open_warnings(document: StoredDocument) -> bool:
    """A warning about one attack says nothing against a figure that the best attack has confirmed."""
    cases = document.section(WorstCaseSection).worst_case
    return bool(document.warnings) and not all(case.has_met_best_attack for case in cases)


def _headline(document: StoredDocument, cases: Sequence[WorstCaseRow]) -> str:
    # Any model falls to a change of any size, and a corruption is no attack.
    attacked = [case for case in cases if 0 < case.budget < UNBUDGETED and case.norm != "severity"]
    losses = [_loss(document, case) for case in attacked]
    limit = f"{100 * ACCURACY_LOST_LIMIT:g} points"
    if not losses:
        return "How robust this model is cannot be told yet: it has not met an attack with a limited budget."
    if all(loss is Loss.MOST for loss in losses):
        return "This model is not robust: the attacks take away most of its accuracy."
    if Loss.MOST in losses:
        return "This model is not robust to every attack: at least one takes away most of its accuracy."
    if Loss.MUCH in losses:
        return f"This model is vulnerable: attacks take away more than {limit} of its accuracy."
    if has_open_warnings(document):
        return "How robust this model is cannot be told yet: it may only look robust. See the warnings."
    if Loss.UNCLEAR in losses:
        return f"These results cannot tell whether attacks take away more than {limit} of this model's accuracy."
    if not all(case.has_met_best_attack for case in attacked):
        return (
            f"This model held up against weak attacks only: they take away at most {limit} of its accuracy, "
            "and a strong one may take far more."
        )
    if all(case.frozen_features for case in attacked):
        return (
            f"This model held up only as far as it was tested: the attacks take away at most {limit} of its accuracy, "
            "but some features could not move."
        )
    if not all(case.is_worst_case for case in attacked):
        return f"This model held up against attacks from outside: they take away at most {limit} of its accuracy."
    return f"This model held up against the attacks that were tried: they take away at most {limit} of its accuracy."


def _loss(document: StoredDocument, case: WorstCaseRow) -> Loss:
    (model,) = document.models
    least_clean, most_clean = model.clean_accuracy.bounds
    least, most = case.robust_accuracy.interval
    if most < least_clean - ACCURACY_LOST_LIMIT:
        return Loss.MOST if most < least_clean / 2 else Loss.MUCH
    if least >= most_clean - ACCURACY_LOST_LIMIT:
        return Loss.LITTLE
    return Loss.UNCLEAR


def _under_attack(document: StoredDocument, case: WorstCaseRow) -> str:
    condition = _condition(document.domain, case)
    share = at_most(case.is_worst_case) + _share(case.robust_accuracy.bounds)
    sentence = f"{condition} ({case.threat}), it gets {share} right."
    if _has_proof(document, case):
        low, high = case.robust_accuracy.bounds
        scope = f"these {document.protocol.accuracy_samples} {document.domain.sample_name}s"
        sentence += f" {'That' if low == high else 'The lower figure'} is proved for {scope}."
    elif document.models[0].has_warnings_on_all(case.attacks):
        sentence += " That may be too high, as the masking warnings say."
    if case.frozen_features:
        sentence += f" {frozen_text(case.frozen_features)}"
    if case.samples < document.protocol.accuracy_samples:
        sentence += (
            f" That is on {case.samples} of {document.protocol.accuracy_samples} {document.domain.sample_name}s, "
            "since the attacks could not change them all."
        )
    return sentence


def _has_proof(document: StoredDocument, case: WorstCaseRow) -> bool:
    """Whether every sample behind its lower figure is proved safe."""
    proofs = [row for row in document.section(ProofSection).proofs if row.threat == case.threat]
    return any(row.proved_accuracy.value >= case.robust_accuracy.value for row in proofs)


def _condition(domain: Domain, case: WorstCaseRow) -> str:
    size = format_budget(case.budget)
    if words := domain.threat(case.norm).in_words(case.budget):
        return words
    if case.norm == "severity":
        return f"Under the worst of the named corruptions, up to severity {size}"
    if case.budget == UNBUDGETED:
        return f"If an attacker may change each {domain.sample_name} without limit"
    if case.norm == "l0":
        values = domain.value_name if case.budget == 1 else f"{domain.value_name}s"
        return f"If an attacker may replace {size} {values} of each {domain.sample_name}"
    threat = domain.threat("linf")
    if case.norm == "linf" and isinstance(threat, ContinuousThreat):
        share = f"{100 * case.budget / threat.bounds.width:.3g}%"
        return f"If an attacker may change every {domain.value_name} by up to {share} of its range"
    return f"If an attacker may spread a change of size {size} over the {domain.value_name}s"


def _share(bounds: Bounds) -> str:
    """As precise as the tables, so that the two never seem to differ."""
    return f"{percent(bounds)}%"
