"""How robust one model is: the plain sentences that open its card, and the summary of its figures."""

from collections.abc import Sequence

from harness.analysis.card import ACCURACY_LOST_LIMIT, CardResult, Loss, loss_between
from harness.analysis.sections.slices import FLAGGED, Basis
from harness.analysis.sections.worst_case import WorstCaseRow
from harness.core.behaviour import NO_GRADIENTS
from harness.core.budgets import UNBUDGETED, format_budget, frozen_text
from harness.core.words import Words, capitalised
from harness.protocol.domain import Domain
from harness.protocol.threat import ContinuousThreat
from harness.report.wording.card_evasion import evasion_assumptions, evasion_opening
from harness.report.wording.evasion_costs import evasion_cost_sentences
from harness.report.wording.figures import at_most, counted, estimate_in_words, percent, rate_text
from harness.report.wording.labels import untested_labels
from harness.report.wording.notes import notes_on_damage
from harness.report.wording.rare_classes import rare_class_sentences
from harness.stats.estimates import Bounds, Estimate

# A filter that flags more of the harmless samples than this, or catches less of the bad, is of no use as it is set.
USEFUL_SHARE = 0.5


def card_headline(card: CardResult) -> str:
    cases = card.ranking.sections.worst_case
    # Any model falls to a change of any size, and a corruption is no attack.
    attacked = [case for case in cases if 0 < case.budget < UNBUDGETED and case.norm != "severity"]
    losses = list(map(card.loss, attacked))
    limit = f"{100 * ACCURACY_LOST_LIMIT:g} points"
    if not losses:
        return "How robust this model is cannot be told yet: it has not met an attack with a limited budget."
    figure = card.ranking.words.subject
    if all(loss is Loss.MOST for loss in losses):
        return f"This model is not robust: the attacks take away most of its {figure}."
    if Loss.MOST in losses:
        return f"This model is not robust to every attack: at least one takes away most of its {figure}."
    if Loss.MUCH in losses:
        return f"This model is vulnerable: attacks take away more than {limit} of its {figure}."
    objections = (
        _on_rare_classes(card, attacked, limit),
        _on_labels(card, attacked, limit),
        _on_the_operating_point(card),
    )
    if objection := next(filter(None, objections), None):
        return objection
    if card.has_open_warnings:
        return "How robust this model is cannot be told yet: it may only look robust. See the warnings."
    if Loss.UNCLEAR in losses:
        return f"These results cannot tell whether attacks take away more than {limit} of this model's {figure}."
    loss = f"take away at most {limit} of its {figure}"
    if not card.ranking.evidence.evaded and untested_labels(card.ranking):
        return f"This model held up only as a whole: the attacks {loss}, but a rare label may still be easy to hide."
    if not all(case.has_met_best_attack for case in attacked):
        return f"This model held up against weak attacks only: they {loss}, and a strong one may take far more."
    if all(case.frozen_features for case in attacked):
        return f"This model held up only as far as it was tested: the attacks {loss}, but some features could not move."
    if not all(case.is_worst_case for case in attacked):
        return f"This model held up against attacks from outside: they {loss}."
    return f"This model held up against the attacks that were tried: they {loss}."


def _on_rare_classes(card: CardResult, attacked: Sequence[WorstCaseRow], limit: str) -> str:
    """The accuracy over all samples can hold while a rare class is lost."""
    headline = ""
    for row in card.ranking.sections.rare_classes:
        clean, robust = row.recall, row.robust_recall
        if (
            row.threat in {case.threat for case in attacked}
            and isinstance(clean, Estimate)
            and isinstance(robust, Estimate)
        ):
            loss = f"attacks take away more than {limit} of its {Words.of(row.class_name).subject}"
            if clean.value - robust.value <= ACCURACY_LOST_LIMIT:
                continue
            if loss_between(clean, robust) in (Loss.MOST, Loss.MUCH):
                return f"This model is vulnerable on a rare class: {loss}."
            headline = f"This model may be vulnerable on a rare class: on few samples, {loss}."
    return headline


def _on_labels(card: CardResult, attacked: Sequence[WorstCaseRow], limit: str) -> str:
    """Where most samples have no label, all labels can stay right on most while one is hidden at will."""
    threats = set() if card.ranking.evidence.evaded else {case.threat for case in attacked}
    for row in card.ranking.sections.labels:
        clean, robust = row.recall, row.robust_recall
        if not (row.threat in threats and isinstance(clean, Estimate) and isinstance(robust, Estimate)):
            continue
        if clean.value - robust.value > ACCURACY_LOST_LIMIT:
            loss = f"attacks take away more than {limit} of its {Words.of(row.label).subject} on these samples"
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


def card_sentences(card: CardResult) -> list[str]:
    ranking = card.ranking
    sample, cases = ranking.evidence.domain.sample_name, ranking.sections.worst_case
    words, clean = ranking.words, _share(ranking.models[0].clean_accuracy.bounds)
    sentences = [*rare_class_sentences(ranking), f"Without an attack, it gets {clean} of {sample}s right."]
    if words.evaded:
        sentences = evasion_opening(card)
    elif by_label := card.model.behaviour.multi_label:
        rule = capitalised(by_label.text(ranking.evidence.sample_table["labels"]))
        sentences.insert(0, f"{rule}. A {sample} counts as right only if all its labels are.")
    sentences += [_under_attack(card, case) for case in cases]
    sentences += evasion_cost_sentences(ranking)
    for row in ranking.sections.corruption_summary:
        low, high = row.error.bounds
        right = words.gets_right.format(_share((1 - high, 1 - low)))
        sentences.append(f"On {row.edition} corruptions of the {sample}s, it {right} on average.")
    if words.evaded:
        sentences += evasion_assumptions(card)
    if any(case.has_met_best_attack and not case.is_worst_case for case in cases):
        sentences.append(f"The model {NO_GRADIENTS}")
    proofs = list(map(card.is_proved, cases))
    if not all(proofs):
        exception = ", except where a figure is proved" if any(proofs) else ""
        sentences.append(f"An attack that was not tried may do more harm{exception}.")
    return sentences


def card_summary(card: CardResult) -> list[str]:
    evidence, sections, (model,) = card.ranking.evidence, card.ranking.sections, card.ranking.models
    words = evidence.words
    lines = [f"{capitalised(words.clean)}: {estimate_in_words(model.clean_accuracy)}, on {evidence.prefix} samples."]
    for case in sections.worst_case:
        attacks = counted(len(case.attacks), "attack" if case.has_met_best_attack else "weak attack")
        basis = f"worst case of {attacks}" if case.is_worst_case else f"under {attacks}"
        doubt = " This is in doubt; see the warnings." if model.has_warnings_on_all(case.attacks) else ""
        figure = at_most(case.is_worst_case) + estimate_in_words(case.robust_accuracy)
        lines.append(f"{capitalised(words.subject)} at {case.threat}, {basis}: {figure}.{doubt}")
    lines += [
        f"False-positive rate: {rate_text(row.false_positive_rate, '%')}, on {row.samples:,} harmless samples."
        for row in sections.operating_points
    ]
    lines += [
        f"Proved {words.figure} at {row.threat}: {estimate_in_words(row.proved_accuracy)}." for row in sections.proofs
    ]
    lines += [
        f"False alarms: the detector refuses {row.flagged:,} of {row.samples:,} clean samples, which the "
        "other figures do not count."
        for row in sections.false_alarms
    ]
    lines += [
        f"{capitalised(words.error)} under {row.kinds} {row.edition} corruptions: {estimate_in_words(row.error)}; "
        f"the worst is {row.worst_corruption}."
        for row in sections.corruption_summary
    ]
    lines += [
        f"Same answer on up to {row.paraphrases} paraphrases from {row.file}: {estimate_in_words(row.invariance)}."
        for row in sections.invariance
    ]
    flags = evidence.flags(card.model)
    lines += [
        f"{capitalised(words.clean)} in the slice {row.column}: {estimate_in_words(row.value)}, "
        f"on {row.samples} samples."
        for row in sections.slices
        if row.column in flags and row.slice == FLAGGED and row.basis is Basis.WHOLE_SLICE
        if isinstance(row.value, Estimate)
    ]
    place = "over the network" if card.model.spec.served else f"on {card.model.params['device']}"
    latency = f"Latency: {card.model.facts['latency_ms']:.3g} ms per {evidence.domain.sample_name} in a batch, {place}."
    return [*lines, latency, *notes_on_damage(evidence)]


def _under_attack(card: CardResult, case: WorstCaseRow) -> str:
    evidence = card.ranking.evidence
    samples = f"{evidence.prefix} {evidence.domain.sample_name}s"
    figure = estimate_in_words(case.robust_accuracy) if evidence.evaded else _share(case.robust_accuracy.bounds)
    share = evidence.words.gets_right.format(at_most(case.is_worst_case) + figure)
    sentence = f"{_condition(evidence.domain, case)} ({case.threat}), it {share}."
    if card.is_proved(case):
        low, high = case.robust_accuracy.bounds
        sentence += f" {'That' if low == high else 'The lower figure'} is proved for these {samples}."
    elif card.ranking.models[0].has_warnings_on_all(case.attacks):
        sentence += " That may be too high, as the masking warnings say."
    if case.frozen_features:
        sentence += f" {frozen_text(case.frozen_features)}"
    if case.samples < evidence.prefix:
        sentence += f" That is on {case.samples} of {samples}, since the attacks could not change them all."
    return sentence


def _condition(domain: Domain, case: WorstCaseRow) -> str:
    size = format_budget(case.budget)
    if words := domain.threat(case.norm).in_words(case.budget):
        return words
    if case.norm == "severity":
        return f"Under the worst of the named corruptions, up to severity {size}"
    if case.budget == UNBUDGETED:
        return f"If an attacker may change each {domain.sample_name} without limit"
    if case.norm == "l0":
        values = domain.display.value_name if case.budget == 1 else f"{domain.display.value_name}s"
        return f"If an attacker may replace {size} {values} of each {domain.sample_name}"
    threat = domain.threat("linf")
    if case.norm == "linf" and isinstance(threat, ContinuousThreat):
        share = f"{100 * case.budget / threat.bounds.width:.3g}%"
        return f"If an attacker may change every {domain.display.value_name} by up to {share} of its range"
    return f"If an attacker may spread a change of size {size} over the {domain.display.value_name}s"


def _share(bounds: Bounds) -> str:
    """Write a share as precisely as the tables do, so that the two never seem to differ."""
    return f"{percent(bounds)}%"
