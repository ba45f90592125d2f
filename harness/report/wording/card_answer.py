"""How robust one model is: the plain sentences that open its card, and the summary of its figures."""

from harness.analysis.card import ACCURACY_LOST_LIMIT, CardResult, Loss
from harness.analysis.sections.slices import FLAGGED, Basis
from harness.analysis.sections.worst_case import WorstCaseRow
from harness.core.behaviour import NO_GRADIENTS
from harness.core.budgets import UNBUDGETED, format_budget, frozen_text
from harness.protocol.domain import Domain
from harness.protocol.threat import ContinuousThreat
from harness.report.wording.evasion_costs import evasion_cost_sentences
from harness.report.wording.figures import at_most, counted, estimate_in_words, percent
from harness.report.wording.notes import notes_on_damage
from harness.stats.estimates import Bounds, Estimate


def card_headline(card: CardResult) -> str:
    cases = card.ranking.sections.worst_case
    # Any model falls to a change of any size, and a corruption is no attack.
    attacked = [case for case in cases if 0 < case.budget < UNBUDGETED and case.norm != "severity"]
    losses = list(map(card.loss, attacked))
    limit = f"{100 * ACCURACY_LOST_LIMIT:g} points"
    if not losses:
        return "How robust this model is cannot be told yet: it has not met an attack with a limited budget."
    if all(loss is Loss.MOST for loss in losses):
        return "This model is not robust: the attacks take away most of its accuracy."
    if Loss.MOST in losses:
        return "This model is not robust to every attack: at least one takes away most of its accuracy."
    if Loss.MUCH in losses:
        return f"This model is vulnerable: attacks take away more than {limit} of its accuracy."
    if card.has_open_warnings:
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


def card_sentences(card: CardResult) -> list[str]:
    ranking = card.ranking
    sample, cases = ranking.evidence.domain.sample_name, ranking.sections.worst_case
    sentences = [f"Without an attack, it gets {_share(ranking.models[0].clean_accuracy.bounds)} of {sample}s right."]
    sentences += [_under_attack(card, case) for case in cases]
    sentences += evasion_cost_sentences(ranking)
    for row in ranking.sections.corruption_summary:
        low, high = row.error.bounds
        right = _share((1 - high, 1 - low))
        sentences.append(f"On {row.edition} corruptions of the {sample}s, it gets {right} right on average.")
    if any(case.has_met_best_attack and not case.is_worst_case for case in cases):
        sentences.append(f"The model {NO_GRADIENTS}")
    proofs = list(map(card.is_proved, cases))
    if not all(proofs):
        exception = ", except where a figure is proved" if any(proofs) else ""
        sentences.append(f"An attack that was not tried may do more harm{exception}.")
    return sentences


def card_summary(card: CardResult) -> list[str]:
    evidence, sections, (model,) = card.ranking.evidence, card.ranking.sections, card.ranking.models
    lines = [f"Clean accuracy: {estimate_in_words(model.clean_accuracy)}, on {evidence.prefix} samples."]
    for case in sections.worst_case:
        attacks = counted(len(case.attacks), "attack" if case.has_met_best_attack else "weak attack")
        basis = f"worst case of {attacks}" if case.is_worst_case else f"under {attacks}"
        doubt = " This is in doubt; see the warnings." if model.has_warnings_on_all(case.attacks) else ""
        figure = at_most(case.is_worst_case) + estimate_in_words(case.robust_accuracy)
        lines.append(f"Accuracy at {case.threat}, {basis}: {figure}.{doubt}")
    lines += [f"Proved accuracy at {row.threat}: {estimate_in_words(row.proved_accuracy)}." for row in sections.proofs]
    lines += [
        f"False alarms: the detector refuses {row.flagged:,} of {row.samples:,} clean samples, which the "
        "accuracies do not count."
        for row in sections.false_alarms
    ]
    lines += [
        f"Error under {row.kinds} {row.edition} corruptions: {estimate_in_words(row.error)}; "
        f"the worst is {row.worst_corruption}."
        for row in sections.corruption_summary
    ]
    lines += [
        f"Same answer on up to {row.paraphrases} paraphrases from {row.file}: {estimate_in_words(row.invariance)}."
        for row in sections.invariance
    ]
    flags = evidence.flags(card.model)
    lines += [
        f"Clean accuracy in the slice {row.column}: {estimate_in_words(row.value)}, on {row.samples} samples."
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
    share = at_most(case.is_worst_case) + _share(case.robust_accuracy.bounds)
    sentence = f"{_condition(evidence.domain, case)} ({case.threat}), it gets {share} right."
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
