"""The one sentence at the top of a card."""

from collections.abc import Sequence

from harness.analysis.card import CardResult
from harness.analysis.card_cases import ACCURACY_LOST_LIMIT, Case, Loss, loss_of, lost_share
from harness.core.words import Words
from harness.report.wording.card_answer import samples_text
from harness.report.wording.figures import in_words, percent, rounded_in_words
from harness.report.wording.labels import untested_labels
from harness.stats.estimates import Estimate

# A filter that flags more of the harmless samples than this, or catches less of the bad, is of no use as it is set.
USEFUL_SHARE = 0.5
LIMIT = f"{100 * ACCURACY_LOST_LIMIT:g} points"


def card_headline(card: CardResult) -> str:
    findings = card.findings
    cases = [finding.deciding for finding in (*findings.threats, *findings.unions) if finding.deciding.is_attack]
    if not cases:
        return "How robust this model is cannot be told yet: it has not met an attack with a limited budget."
    # A union is named only where it shows a graver loss than any of its threats.
    worst = max(cases, key=lambda case: (case.loss, not case.is_union, case.lost.value))
    if worst.loss is Loss.MOST:
        return f"This model is highly vulnerable: {_fall(card, worst)}."
    if worst.loss is Loss.MUCH:
        return f"This model is vulnerable: {_fall(card, worst)}."
    objections = (_on_rare_classes(card, cases), _on_labels(card, cases), _on_the_operating_point(card))
    if objection := next(filter(None, objections), None):
        return objection
    if unknown := card.unknown_threats:
        return f"How robust this model is cannot be told yet: the audit has not tested {in_words(unknown)}."
    if card.has_open_warnings:
        return "How robust this model is cannot be told yet: it may only look robust. See the warnings."
    return _measured_loss(card, worst) if worst.loss is Loss.UNCLEAR else _held_up(card, cases)


def _title(case: Case) -> str:
    return "the union of the tested threats" if case.is_union else case.pool.title


def _fall(card: CardResult, case: Case) -> str:
    before, after = rounded_in_words(case.clean.bounds), rounded_in_words(case.robust.bounds)
    more = "" if case.is_worst_case or not case.robust.bounds[1] else " or less"
    figure = f"{card.ranking.words.figure} on {samples_text(card, case.samples)}"
    return f"with {_title(case)}, its {figure} falls from {before} to {after}{more}"


def _measured_loss(card: CardResult, case: Case) -> str:
    """The loss on these samples is known, although its interval reaches across the limit."""
    figure, (least, most) = card.ranking.words.figure, case.lost.bounds
    loss = f"{percent(case.lost.bounds)} points of its {figure} on {samples_text(card, case.samples)}"
    if least < most:
        return f"With {_title(case)}, this model loses {loss}: some outcomes are unknown."
    if not case.has_met_best_attack:
        return f"With {_title(case)}, this model loses {loss} to weak attacks, and a strong one may take far more."
    proof = ", and provably no more" if case.is_proved else ""
    elsewhere = f"{100 * case.lost.interval[1]:.0f} points"
    return f"With {_title(case)}, this model loses {loss}{proof}. On other such data it may lose up to {elsewhere}."


def _held_up(card: CardResult, cases: Sequence[Case]) -> str:
    loss = f"take away at most {LIMIT} of its {card.ranking.words.subject}"
    if not card.ranking.evidence.evaded and untested_labels(card.findings.shared):
        return f"This model held up only as a whole: the attacks {loss}, but a rare label may still be easy to hide."
    if not all(case.has_met_best_attack for case in cases):
        return f"This model held up against weak attacks only: they {loss}, and a strong one may take far more."
    if all(pool.frozen_features for case in cases for pool in case.pools):
        return f"This model held up only as far as it was tested: the attacks {loss}, but some features could not move."
    if not all(case.is_worst_case for case in cases):
        return f"This model held up against attacks from outside: they {loss}."
    return f"This model held up against the attacks that were tried: they {loss}."


def _on_rare_classes(card: CardResult, cases: Sequence[Case]) -> str:
    """The accuracy over all samples can hold while a rare class is lost."""
    headline, threats = "", {case.pool.name for case in cases}
    for row in card.sections.rare_classes:
        clean, robust = row.recall, row.robust_recall
        if not (row.threat in threats and isinstance(clean, Estimate) and isinstance(robust, Estimate)):
            continue
        if clean.value - robust.value > ACCURACY_LOST_LIMIT:
            loss = f"attacks take away more than {LIMIT} of its {Words.of(row.class_name).subject}"
            if loss_of(lost_share(clean, robust, row.samples), clean) > Loss.UNCLEAR:
                return f"This model is vulnerable on a minority class: {loss}."
            headline = f"This model may be vulnerable on a minority class: on few samples, {loss}."
    return headline


def _on_labels(card: CardResult, cases: Sequence[Case]) -> str:
    """Where most samples have no label, all labels can stay right on most while one is hidden at will."""
    threats = set() if card.ranking.evidence.evaded else {case.pool.name for case in cases}
    for row in card.sections.labels:
        clean, robust = row.recall, row.robust_recall
        if not (row.threat in threats and isinstance(clean, Estimate) and isinstance(robust, Estimate)):
            continue
        if clean.value - robust.value > ACCURACY_LOST_LIMIT:
            loss = f"attacks take away more than {LIMIT} of its {Words.of(row.label).subject} on these samples"
            return f"This model is vulnerable on a label: {loss}."
    return ""


def _on_the_operating_point(card: CardResult) -> str:
    """A model that flags everything, or nothing, loses nothing to an attack."""
    ranking = card.ranking
    for point in ranking.sections.operating_points:
        if not isinstance(point.false_positive_rate, Estimate):
            return "How robust this model is cannot be told: without harmless samples, it might flag everything."
        if point.false_positive_rate.value > USEFUL_SHARE:
            return "This model flags most harmless samples too, so its recall under attack says little."
        if ranking.models[0].clean_accuracy.value < USEFUL_SHARE:
            return f"This model misses most {ranking.words.samples} even without an attack."
    return ""
