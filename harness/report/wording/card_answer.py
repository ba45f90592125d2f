"""How robust one model is: the plain sentences that open its card."""

from harness.analysis.card import CardResult
from harness.analysis.card_cases import Case, Finding
from harness.analysis.sections.slices import FLAGGED, Basis
from harness.core.behaviour import NO_GRADIENTS
from harness.core.budgets import frozen_text
from harness.core.names import whole_name
from harness.core.words import capitalised
from harness.report.wording.audit import notes_on_left_out, notes_on_limit
from harness.report.wording.evasion_costs import evasion_cost_sentences
from harness.report.wording.figures import (
    at_most,
    attack_name,
    counted,
    estimate_in_words,
    in_words,
    percent,
    rate_text,
)
from harness.report.wording.notes import notes_on_damage
from harness.report.wording.operating_points import decision_sentence
from harness.report.wording.rare_classes import rare_class_sentences
from harness.stats.estimates import Estimate

# From the most that an attacker can have to the least.
SEES = {
    "structure": "has the model itself",
    "gradients": "has the model itself",
    "scores": "can ask the model for its scores",
    "labels": "can ask the model for its answers",
    "another model": "has a similar model",
}


def card_sentences(card: CardResult) -> list[str]:
    evidence, findings = card.ranking.evidence, card.findings
    with_rare_classes = next((ranking for ranking in findings.rankings if ranking.sections.rare_classes), card.ranking)
    clean = _gets(card, estimate_in_words(card.ranking.models[0].clean_accuracy), evidence.prefix)
    sentences = [*notes_on_limit(card.audit), *notes_on_left_out(card.audit)]
    sentences += [*rare_class_sentences(with_rare_classes), f"Without an attack, it {clean}."]
    sentences += _on_false_positives(card)
    sentences += [_under_attack(card, finding) for finding in findings.threats]
    sentences += [_under_union(card, finding.lowest) for finding in findings.unions]
    if costs := next(filter(None, map(evasion_cost_sentences, findings.rankings)), None):
        sentences.append(" ".join(costs))
    return [*sentences, *_on_decisions(card), *_assumptions(card)]


def other_figures(card: CardResult) -> list[str]:
    evidence, sections, words = card.ranking.evidence, card.ranking.sections, card.ranking.words
    sample, flags = evidence.domain.sample_name, evidence.flags(card.model)
    lines = [
        f"False alarms: the detector refuses {row.flagged:,} of {row.samples:,} clean samples, which the "
        "other figures do not count."
        for row in sections.false_alarms
    ]
    lines += [
        f"{capitalised(words.error)} under {counted(row.kinds, f'{row.edition} corruption')}: "
        f"{estimate_in_words(row.error)}, on {row.samples:,} {sample}s. The worst is {row.worst_corruption}."
        for row in sections.corruption_summary
    ]
    lines += [
        f"Same answer on up to {row.paraphrases} paraphrases from {row.file}: {estimate_in_words(row.invariance)}, on "
        f"{row.samples:,} {sample}s."
        for row in sections.invariance
    ]
    lines += [
        f"{capitalised(words.clean)} in the slice {row.column}: {estimate_in_words(row.value)}, "
        f"on {row.samples:,} {sample}s."
        for row in sections.slices
        if row.column in flags and row.slice == FLAGGED and row.basis is Basis.WHOLE_SLICE
        if isinstance(row.value, Estimate)
    ]
    return lines + notes_on_damage(evidence)


def samples_text(card: CardResult, count: int) -> str:
    """Write a count as in `1,000 texts of spam`."""
    return (
        f"{count:,} {card.ranking.evidence.domain.sample_name}{'' if count == 1 else 's'}{card.ranking.words.of_class}"
    )


def _gets(card: CardResult, figure: str, samples: int) -> str:
    return card.ranking.words.gets_right.format(f"{figure} of {samples_text(card, samples)}")


def _figure(case: Case) -> str:
    if case.proved and case.proved.value and not case.is_proved:
        bracket = percent((case.proved.value, case.robust.bounds[1]))
        return f"{bracket}% [{100 * case.proved.interval[0]:.1f}, {100 * case.robust.interval[1]:.1f}]"
    return at_most(case.is_worst_case) + estimate_in_words(case.robust)


def _under_attack(card: CardResult, finding: Finding) -> str:
    lowest = finding.lowest
    sentences = [f"With {lowest.pool.title}, it {_gets(card, _figure(lowest), lowest.samples)}.", *_basis(card, lowest)]
    for case in finding.cases:
        if case is not lowest:
            sentences += [_on_other_samples(card, case, is_first=case is finding.cases[0]), *_on_proofs(case)]
    if frozen := lowest.pool.frozen_features:
        sentences.append(frozen_text(frozen))
    return " ".join(sentences)


def _basis(card: CardResult, case: Case) -> list[str]:
    sentences, attacked = _on_proofs(case), case.pool.evidence.prefix
    if case.is_in_doubt:
        sentences.append("That may be too high, as the masking warnings say.")
    elif case.is_attack and not case.has_met_best_attack:
        names = list(dict.fromkeys(attack_name(column.choice.attack) for column in case.pool.tries))
        sentences.append(f"That rests on {'a weak attack' if len(names) == 1 else 'weak attacks'}: {in_words(names)}.")
    if case.samples < attacked:
        sentences.append(f"The attacks could not change the rest of the {samples_text(card, attacked)}.")
    if case.clean.bounds != card.ranking.models[0].clean_accuracy.bounds:
        sentences.append(f"Without an attack, these {case.samples:,} give {percent(case.clean.bounds)}%.")
    return sentences


def _on_proofs(case: Case) -> list[str]:
    if case.proved is None:
        return []
    if case.is_proved:
        return ["That is proved."]
    if not case.proved.value:
        return ["The solver proved none of them safe."]
    return ["The lower figure is proved, and the upper one is what no attack broke."]


def _on_other_samples(card: CardResult, case: Case, *, is_first: bool) -> str:
    if not case.own_attacks:
        # These samples have only a proof at a larger budget, which holds at this one too.
        return f"On the first {samples_text(card, case.samples)}, that is {_figure(case)}."
    names = in_words(list(dict.fromkeys(attack_name(column.choice.attack) for column in case.own_attacks)))
    if is_first:
        return f"On {samples_text(card, case.samples)}, all of which only {names} covered, that is {_figure(case)}."
    more = f"{case.more_broken:,} more" if case.more_broken else "no more"
    return f"Of the first {samples_text(card, case.samples)}, {names} broke {more}, which leaves {_figure(case)}."


def _under_union(card: CardResult, case: Case) -> str:
    is_whole = len(case.pools) == len(card.findings.threats) and not card.unknown_threats
    threats = "all these threats" if is_whole else in_words([pool.title for pool in case.pools])
    sentence = f"With the union of {threats}, it {_gets(card, _figure(case), case.samples)}."
    names = {pool.name for pool in case.pools}
    alone = (finding.lowest for finding in card.findings.threats if finding.lowest.pool.name in names)
    if any(each.samples > case.samples and each.robust.bounds[1] < case.robust.bounds[1] for each in alone):
        sentence += " On more samples one threat alone leaves less, so that is too high."
    return sentence


def _on_false_positives(card: CardResult) -> list[str]:
    sample = card.ranking.evidence.domain.sample_name
    return [
        f"It flags {rate_text(point.false_positive_rate, '%')} of {point.samples:,} harmless {sample}s "
        "(its false-positive rate)."
        if point.samples
        else f"The data has no harmless {sample}s, so its false-positive rate is unknown."
        for point in card.ranking.sections.operating_points
    ]


def _on_decisions(card: CardResult) -> list[str]:
    """Say how the model decides, where that is not simply by its highest score, and what the attacker is after."""
    evidence, behaviour = card.ranking.evidence, card.model.behaviour
    sample = evidence.domain.sample_name
    has_threshold = behaviour.operating_point or behaviour.multi_label or behaviour.own_threshold
    sentences = [decision_sentence(card.model, evidence)] if has_threshold or evidence.evaded else []
    if not evidence.evaded:
        by_label = [f"A {sample} counts as right only if all its labels are."] if behaviour.multi_label else []
        return [" ".join(sentences + by_label)] if sentences else []
    aim = "no longer gives them that class."
    if behaviour.multi_label and len(evidence.evaded.classes) > 1:
        aim = (
            f"gives them none of those labels. Only {sample}s that have them all are tested, and any one label catches "
            f"them. A {sample} with just one may be far easier to hide, so evade each label alone too."
        )
    return [*sentences, f"Direction: the attacker changes {sample}s{evidence.words.of_class} so that the model {aim}"]


def _assumptions(card: CardResult) -> list[str]:
    evidence, cases = card.ranking.evidence, [case for finding in card.findings.threats for case in finding.cases]
    sample = evidence.domain.sample_name
    sentences = [f"Assumed: the test data, {whole_name(evidence.data.name)}, is new to the model and like that in use."]
    if seen := _most_seen(card):
        sentences.append(f"The attacker {' or, in some threats, only '.join(seen)}.")
        sentences.append(evidence.domain.display.assumed(evidence.data.source))
        sentences += [f"Harmless {sample}s are not attacked."] if evidence.evaded else []
    limits = []
    if any(case.has_met_best_attack and not case.is_worst_case for case in cases):
        limits.append(f"The model {NO_GRADIENTS}")
    if not all(finding.lowest.is_proved for finding in card.findings.threats):
        exception = (
            ", though not below a proved figure" if any(case.proved and case.proved.value for case in cases) else ""
        )
        limits.append(f"An attack that was not tried may do more harm{exception}.")
    return list(filter(None, map(" ".join, (sentences, limits))))


def _most_seen(card: CardResult) -> list[str]:
    """Word the most that each threat's attacks had to go on."""
    most = set()
    for pool in card.findings.shared.pools:
        attacks = (column.runs[0][-1].attack for column in pool.tries)
        seen = {attack.access for attack in attacks if attack.role.is_adversarial}
        most.add(next((access for access in SEES if access in seen), None))
    return list(dict.fromkeys(words for access, words in SEES.items() if access in most))
