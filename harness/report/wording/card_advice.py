"""What a card recommends, and what it says was not tested."""

from collections import Counter
from collections.abc import Iterator

from harness.analysis.card import CardResult
from harness.analysis.card_cases import ACCURACY_LOST_LIMIT, Case, Loss
from harness.analysis.checks.equal_access import LEVELS
from harness.analysis.checks.suggested_attacks import suggested_words
from harness.analysis.comparison import StoredRanking
from harness.core.budgets import format_budget, norm_name
from harness.core.commands import evade_key
from harness.core.words import capitalised
from harness.protocol.suggested_attacks import Purpose
from harness.report.wording.figures import in_words, rounded_in_words, value_text
from harness.report.wording.labels import untested_labels
from harness.report.wording.notes import worst_case_advice
from harness.report.wording.under_attack import count_text
from harness.stats.estimates import Estimate, bounds_text

# A safeguard is recommended only where a whole interval is past its limit.
BLACK_BOX_SUCCESS_LIMIT = 0.1
FALSE_ALARM_LIMIT = 0.01
ERROR_RISE_LIMIT = 0.1
INVARIANCE_LIMIT = 0.9
GAP_LIMIT = 0.05
AUROC_LIMIT = 0.9
ECE_LIMIT = 0.05
KINDS_NAMED = 3
FIELDS_NAMED = 3


def safeguards(card: CardResult) -> list[str]:
    lines = []
    low, high = card.ranking.models[0].clean_accuracy.bounds
    if high > low:
        lines.append("Find out why the model's outputs are NaN on some clean samples, and reject such outputs in use.")
    if card.has_open_warnings:
        lines.append(f"Settle the masking warnings before relying on any {card.ranking.words.robust} here.")
    if card.unknown_threats:
        lines.append("Finish the audit before relying on this model: a threat that has not run may be its worst.")
    lines += [*_against_attacks(card), *_against_disguises(card)]
    lines += [line for ranking in card.findings.rankings for line in _against_queries(ranking)]
    lines += _beyond_attacks(card)
    return lines or ["None follows from these results. That says nothing of what was not tested."]


def _against_attacks(card: CardResult) -> Iterator[str]:
    cases = [finding.deciding for finding in card.findings.threats if finding.deciding.is_attack]
    by_remedy: dict[str, list[str]] = {}
    for case in (case for case in cases if case.loss > Loss.UNCLEAR):
        by_remedy.setdefault(_on_training(card, case), []).append(case.pool.title)
    for remedy, titles in by_remedy.items():
        yield f"Against {', and against '.join(titles)}: {remedy}"
    if not by_remedy:
        return
    uses: Counter[str] = Counter()
    for row in card.sections.features:
        uses[row.feature] += row.successes
    if fields := [name for name, _ in uses.most_common(FIELDS_NAMED)]:
        yield f"The attacks most often change {in_words(fields)}. Check such fields against a source of your own."
    yield "Until then, keep the model away from inputs that an adversary can shape."


def _on_training(card: CardResult, case: Case) -> str:
    """Only a model that the harness trained has a known recipe, whose adversarial training is in Linf."""
    recipe, pool = card.model.spec.train, case.pool
    if recipe is None:
        return "the harness does not know how this model was trained. If that was without such attacks, train on them."
    is_linf, budget = pool.threat.norm == "linf", f"train.pgd_eps={format_budget(pool.budget)}"
    if not recipe.pgd_eps:
        how = f", with recipe=pgd {budget}" if is_linf else " on such ones"
        return f"this model was trained without attacks. Train adversarially{how}."
    trained = f"this model was trained adversarially, with {pool.evidence.domain.threat('linf').title(recipe.pgd_eps)}"
    if not is_linf:
        return f"{trained}, which does not cover that. Train on such attacks too."
    if pool.budget > recipe.pgd_eps:
        return f"{trained}, which is less. Set {budget}."
    return f"{trained}, and that was not enough. Try more train.epochs or train.pgd_steps, or a larger model."


def _against_disguises(card: CardResult) -> Iterator[str]:
    """Any verified success is reason enough, since this defence is cheap."""
    undone_by, defence = card.ranking.evidence.domain.display.undone_by, card.model.spec.defence
    in_use = {step for link in (defence, *defence.chain) for step in link.steps}
    working: dict[str, dict[str, None]] = {}
    for row in card.sections.kinds:
        if row.kind in undone_by and isinstance(row.success_rate, Estimate) and row.success_rate.bounds[1]:
            working.setdefault(undone_by[row.kind], {})[row.kind] = None
    threats = {row.threat for row in card.sections.kinds}
    if any(each.lowest.lost.bounds[0] for each in card.findings.threats if each.lowest.pool.name in threats):
        for step in sorted(working.keys() - in_use):
            kinds = in_words(list(working[step]))
            yield f"Disguises fool it. Evaluate it behind defence={step}, which undoes {kinds} characters."


def _against_queries(ranking: StoredRanking) -> Iterator[str]:
    sections, (model,) = ranking.sections, ranking.models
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


def _beyond_attacks(card: CardResult) -> Iterator[str]:
    ranking, sections, recipe = card.ranking, card.sections, card.model.spec.train
    sample, words = ranking.evidence.domain.sample_name, ranking.words
    for summary in sections.corruption_summary:
        limit = summary.clean_error.value + ERROR_RISE_LIMIT
        rows = [row for row in sections.corruptions if row.edition == summary.edition and row.error.interval[0] > limit]
        if worst := sorted(rows, key=lambda row: -row.error.value)[:KINDS_NAMED]:
            named = ", ".join(f"{row.corruption} ({row.error.value:.0%})" for row in worst)
            yield (
                f"{capitalised(words.error)} is highest under {named}. "
                f"Add more such {sample}s to its training, or check inputs for them."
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
            remedy = "The smoothed classifier needs a model that was trained with that noise."
            if recipe and recipe.noise >= certificate.sigma:
                remedy = "It was trained with as much noise, so try a smaller sigma."
            elif recipe:
                remedy = f"Before deploying the smoothed classifier, train with train.noise={certificate.sigma:g}."
            yield f"Smoothing at sigma {certificate.sigma:g} leaves {left} {words.figure}. {remedy}"


def not_tested(card: CardResult) -> list[str]:
    ranking, sections, domain = card.findings.shared, card.sections, card.ranking.evidence.domain
    # An attack whose every try failed has tested nothing.
    attacks = [attack.record for attack in ranking.attacks if ranking.models[0].attack_failed_rate[attack.label] < 1]
    accesses, shows = {attack.access for attack in attacks}, card.model.behaviour.access
    advice = worst_case_advice(ranking.pools)
    lines = [f"A strong attack at every budget. {advice}"] if advice else []

    def unless(is_tested: object, purpose: Purpose, subject: str, more_words: str = "") -> None:
        """Add a line on how to test the subject, if the domain has such a test."""
        if not is_tested and (words := suggested_words(domain, purpose)):
            lines.append(f"{subject} ({words}{more_words}).")

    strongest, tested_norms = domain.suggested_attacks[Purpose.STRONGEST], {attack.norm for attack in attacks}
    others = [f"{norm_name(norm)} (attack.norm={norm})" for norm in strongest.norms if norm not in tested_norms]
    if others := others + [f"{name} (attack={name})" for name in strongest.namesakes if name not in tested_norms]:
        lines.append(f"Other threats: {', '.join(others)}.")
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
        "Proofs, so what held is merely unbroken. They exist for trees, linear models and small ReLU networks",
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
    beyond = "The harness cannot test those, nor poisoning, backdoors, model extraction or privacy"
    lines.append(f"{domain.display.out_of_scope}. {beyond}.")
    return [*lines, f"A test counts on this card only if it runs with {evade}."] if evade else lines
