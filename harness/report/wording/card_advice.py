"""What a card recommends, and what it says was not tested."""

from collections.abc import Iterator

from harness.analysis.card import ACCURACY_LOST_LIMIT, CardResult, Loss
from harness.analysis.checks.equal_access import LEVELS
from harness.analysis.checks.suggested_attacks import suggested_words
from harness.analysis.comparison import StoredRanking
from harness.core.budgets import norm_name
from harness.core.commands import evade_key
from harness.core.words import capitalised
from harness.protocol.suggested_attacks import Purpose
from harness.report.wording.figures import in_words, rounded_in_words, value_text
from harness.report.wording.labels import untested_labels
from harness.report.wording.notes import worst_case_advice
from harness.report.wording.under_attack import count_text
from harness.stats.estimates import bounds_text

# A safeguard is recommended only where a whole interval is past its limit.
BLACK_BOX_SUCCESS_LIMIT = 0.1
FALSE_ALARM_LIMIT = 0.01
ERROR_RISE_LIMIT = 0.1
INVARIANCE_LIMIT = 0.9
GAP_LIMIT = 0.05
AUROC_LIMIT = 0.9
ECE_LIMIT = 0.05
KINDS_NAMED = 3


def safeguards(card: CardResult) -> list[str]:
    lines = []
    low, high = card.ranking.models[0].clean_accuracy.bounds
    if high > low:
        lines.append("Find out why the model's outputs are NaN on some clean samples, and reject such outputs in use.")
    if card.has_open_warnings:
        lines.append(f"Settle the masking warnings before relying on any {card.ranking.words.robust} here.")
    lines += [*_against_attacks(card), *_against_queries(card), *_beyond_attacks(card.ranking)]
    return lines or ["None follows from these results. That says nothing of what was not tested."]


def _against_attacks(card: CardResult) -> Iterator[str]:
    clean, recipe = card.ranking.models[0].clean_accuracy, card.model.spec.train
    remedy = "Train against a budget at least that large" if recipe and recipe.pgd_eps else "Train adversarially"
    for case in card.ranking.sections.worst_case:
        if card.loss(case) in (Loss.MOST, Loss.MUCH):
            yield (
                f"At {case.threat} {card.ranking.words.subject} falls from {rounded_in_words(clean.bounds)} to "
                f"{rounded_in_words(case.robust_accuracy.bounds)}{'' if case.is_worst_case else ' or less'}. {remedy}, "
                "or keep the model away from inputs that an adversary can shape."
            )


def _against_queries(card: CardResult) -> Iterator[str]:
    ranking, sections, (model,) = card.ranking, card.ranking.sections, card.ranking.models
    for alarms in sections.detections:
        interval = model.success_rate_interval[alarms.attack]
        if interval and interval[0] > BLACK_BOX_SUCCESS_LIMIT:
            yield (
                f"Refusing flagged queries is not enough: {alarms.attack} still breaks "
                f"{model.success_rate[alarms.attack]:.0%} of samples, with an alarm in {value_text(alarms.detected)}% "
                "of its tries. Act on the alarms too, such as by closing the account."
            )
    for clean in sections.false_alarms:
        if clean.false_alarm_rate.interval and clean.false_alarm_rate.interval[0] > FALSE_ALARM_LIMIT:
            yield "The detector refuses many clean samples. Look for duplicates among them."
    limit = "Limit queries per user" if "defence.detector" in model.settings else "Limit and monitor queries per user"
    for row in sections.queries:
        attack = ranking.attack_by_label[row.attack].record
        has_namesake = sum(other.record.label == attack.label for other in ranking.attacks) > 1
        if row.success_rate_intervals[-1][0] > BLACK_BOX_SUCCESS_LIMIT:
            broken = rounded_in_words(row.success_rate_bounds[-1])
            yield (
                f"{row.attack if has_namesake else attack.label} breaks {broken} of samples from outside, "
                f"with a median of {count_text(row.median_queries)} queries. "
                f"{limit}{', and return labels without scores' if attack.access == 'scores' else ''}."
            )


def _beyond_attacks(ranking: StoredRanking) -> Iterator[str]:
    sections, sample, words = ranking.sections, ranking.evidence.domain.sample_name, ranking.words
    for summary in sections.corruption_summary:
        limit = summary.clean_error.value + ERROR_RISE_LIMIT
        rows = [row for row in sections.corruptions if row.edition == summary.edition and row.error.interval[0] > limit]
        if worst := sorted(rows, key=lambda row: -row.error.value)[:KINDS_NAMED]:
            named = ", ".join(f"{row.corruption} ({row.error.value:.0%})" for row in worst)
            yield (
                f"{capitalised(words.error)} is highest under {named}. "
                f"Augment training with such {sample}s, or check inputs for them."
            )
    if any(row.invariance.interval[1] < INVARIANCE_LIMIT for row in sections.invariance):
        yield "Paraphrases often change the answer. If they kept the meaning, train on such ones."
    for shift in sections.shift:
        if shift.gap.interval[0] > GAP_LIMIT:
            gap = bounds_text(100 * shift.gap.bounds[0], 100 * shift.gap.bounds[1], ".0f")
            yield (
                f"{capitalised(words.subject)} is {gap} points lower on {shift.dataset}. "
                "Train on such data, and watch for drift."
            )
    for detection in sections.detection:
        if detection.auroc.interval[1] < AUROC_LIMIT:
            area = rounded_in_words(detection.auroc.bounds)
            yield (
                f"Confidence tells {detection.dataset} apart poorly (AUROC {area}). "
                "Add a detector for inputs that are out of distribution."
            )
    if weak := dict.fromkeys(f"{row.column} {row.slice}" for row in sections.slices if row.beyond_noise):
        yield f"These slices trail the rest beyond noise: {', '.join(weak)}. Gather more of them, and track them."
    if misleading := [row for row in sections.calibration if row.ece.interval[0] > ECE_LIMIT]:
        named = ", ".join(f"{row.condition} (ECE {rounded_in_words(row.ece.bounds)})" for row in misleading)
        remedy = "Recalibrate it" if misleading[0].is_clean else "Do not use it to screen such inputs"
        yield f"Confidence misleads on: {named}. {remedy}."
    for certificate in sections.certificates:
        if (
            certificate.certified_accuracy_intervals[0][1]
            < ranking.models[0].clean_accuracy.value - ACCURACY_LOST_LIMIT
        ):
            left = rounded_in_words(certificate.certified_accuracy_bounds[0])
            yield (
                f"Smoothing at sigma {certificate.sigma:g} leaves {left} {words.figure}. "
                "Train with that noise before deploying the smoothed classifier."
            )


def not_tested(card: CardResult) -> list[str]:
    ranking, sections, domain = card.ranking, card.ranking.sections, card.ranking.evidence.domain
    # An attack whose every try failed has tested nothing.
    attacks = [attack.record for attack in ranking.attacks if ranking.models[0].attack_failed_rate[attack.label] < 1]
    accesses, shows = {attack.access for attack in attacks}, card.model.behaviour.access
    advice = worst_case_advice(ranking.pools)
    lines = [f"A strong attack at every budget. {advice}"] if advice else []

    def unless(is_tested: object, purpose: Purpose, subject: str, more_words: str = "") -> None:
        """Add a line on how to test the subject, if the domain has such a test."""
        if not is_tested and (words := suggested_words(domain, purpose)):
            lines.append(f"{subject} ({words}{more_words}).")

    tested_norms = {attack.norm for attack in attacks}
    if norms := [
        norm_name(norm) for norm in domain.suggested_attacks[Purpose.STRONGEST].norms if norm not in tested_norms
    ]:
        lines.append(f"Attacks bounded in {', '.join(norms)}.")
    # No other attack could do more than one that settles each sample.
    if "gradients" not in accesses and (domain.continuous or shows == "gradients") and not sections.proofs:
        lines.append(f"Attacks with gradients, so any {ranking.words.robust} above is likely too high.")
    unless(any(attack.method.is_standard for attack in attacks), Purpose.STANDARD, "The standard ensemble of attacks")
    for access in ("scores", "labels"):
        if access not in accesses and not sections.proofs and LEVELS[access] <= LEVELS[shows]:
            lines.append(f"Attacks on {access} alone ({suggested_words(domain, Purpose.STRONGEST, access=access)}).")
    unless("another model" in accesses, Purpose.TRANSFER, "Transfer from other models")
    evade = evade_key(ranking.evidence.data.source.evade)
    # A multi-label model has no class to aim at, and no confidence in one answer.
    has_labels = card.model.behaviour.multi_label is not None
    if evade:
        lines.append("Attacks that get harmless samples flagged, and the other classes (leave evade out).")
    elif has_labels:
        if untested := untested_labels(ranking):
            lines.append(f"The recall under attack of {in_words(untested)} ({evade_key(untested[:1])}).")
    elif not any(attack.targeted for attack in attacks):
        lines.append("Targeted attacks (attack.targeted=true).")
    unless(
        sections.proofs,
        Purpose.PROOF,
        "Proofs, so what held is merely unbroken. They exist for trees and linear models",
    )
    if not sections.detections and Purpose.EVADES_DETECTION in domain.suggested_attacks:
        lines.append("Whether monitoring queries helps (experiment=monitoring).")
    tested_kinds = {row.corruption for row in sections.corruptions}
    missing = ", ".join(kind for kind in domain.corruptions.kinds if kind not in tested_kinds)
    unless(not missing, Purpose.CORRUPTION, f"Common corruptions: {missing}" if tested_kinds else "Common corruptions")
    unless(sections.invariance, Purpose.PARAPHRASE, "Paraphrases")
    unless(sections.shift, Purpose.SHIFT, "Another dataset with the same classes", " dataset=...")
    unless(
        sections.detection or evade or has_labels,
        Purpose.OUT_OF_DISTRIBUTION,
        "Data from outside the classes",
        " dataset=...",
    )
    if not ranking.evidence.sample_table["slices"]:
        lines.append("Slices other than the class, since the data has no such columns.")
    is_calibrated = any(row.under_attack for row in sections.calibration)
    unless(is_calibrated or evade or has_labels, Purpose.RUNS_TO_THE_END, "Calibration under attack")
    unless(sections.certificates, Purpose.CERTIFICATE, "Certification")
    beyond = "poisoning, backdoors, model extraction and privacy, none of which the harness can test"
    lines.append(f"{domain.display.out_of_scope}, {beyond}.")
    return [*lines, f"A test counts on this card only if it runs with {evade}."] if evade else lines
