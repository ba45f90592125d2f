"""The report of the gate: its verdict, what would settle it, and the checks."""

from collections.abc import Sequence

from harness.analysis.gate import GateDecision
from harness.analysis.gate_checks import Check
from harness.analysis.rank.pools import Pool
from harness.core.commands import evade_key
from harness.core.dataset import class_name
from harness.core.words import capitalised, fine_percent
from harness.report.blocks import Answer, Block, Bullets, Notes, Report, Section, Table, Warnings
from harness.report.wording.figures import percent, rate_bounds_text
from harness.report.wording.notes import (
    notes_on_attacks,
    notes_on_bounds,
    notes_on_damage,
    notes_on_gradients,
    notes_on_settling,
    notes_on_sources,
    notes_on_unused,
    strongest_advice,
    worst_case_advice,
)
from harness.report.wording.operating_points import harmless_caption, threshold_text
from harness.report.wording.warnings import warning_rows
from harness.stats.rare_classes import rarest

SUMMARIES = {
    "pass": "PASS: every drop is within {limit}.",
    "fail": "FAIL: a {change} is beyond {limit}, in {failed}.",
    "inconclusive": "INCONCLUSIVE: a {change} beyond {limit} can be neither ruled out nor shown.",
}
PASS_WITH_FALSE_POSITIVES = "PASS: every drop is within {limit}, and the rise of the false-positive rate within {rise}."
PASS_WITH_RARE_CLASSES = (
    "PASS: every drop over all samples is within {limit}, and no rare class shows one beyond {rare}."
)
CLASSES_NAMED = 8
RISE = "max_false_positive_rise"
LIMIT_SCOPES = {"max_drop": "overall", "max_class_drop": "in a rare class", RISE: "on harmless samples"}


def gate_report(gate: GateDecision) -> Report:
    evidence = gate.evidence
    baseline, candidate = (
        f"{model.name} (threshold: {threshold_text(model, evidence)})" if evidence.evaded else model.name
        for model in evidence.models
    )
    blocks: list[Block] = [
        Answer(gate_summary(gate), [Bullets(gate_remedies(gate))]),
        _check_table(gate),
        Warnings(warning_rows(gate.warnings, gate.evidence)),
        Section("Notes", [Notes(gate_notes(gate))]),
    ]
    return Report(f"Robustness gate: {gate.verdict}", f"Baseline {baseline}, candidate {candidate}", blocks)


def gate_summary(gate: GateDecision) -> str:
    limits = {key: f"{100 * limit:g} points" for key, limit in gate.request.limits.items()}
    if gate.verdict == "pass" and gate.rare_classes:
        return PASS_WITH_RARE_CLASSES.format(limit=limits["max_drop"], rare=limits["max_class_drop"])
    if gate.verdict == "pass" and gate.evidence.evaded:
        return PASS_WITH_FALSE_POSITIVES.format(limit=limits["max_drop"], rise=limits["max_false_positive_rise"])
    deciding = [check for check in gate.checks if check.verdict == gate.verdict]
    return SUMMARIES[gate.verdict].format(
        change=" or ".join(dict.fromkeys(map(_change, deciding))),
        limit=" or ".join(dict.fromkeys(limits[check.limit] for check in deciding)),
        failed=" and in ".join(check.title for check in deciding),
    )


def _change(check: Check) -> str:
    return "rise" if check.limit == RISE else "drop"


def gate_remedies(gate: GateDecision) -> list[str]:
    """Advise the data's other samples first, then what would settle each other check, and last a wider limit."""
    remedies = list(dict.fromkeys(_more_samples(check, gate) for check in gate.undecided if gate.lacks_samples(check)))
    remedies += [f"{check.title}: {_remedy(check, gate)}" for check in gate.undecided if not gate.lacks_samples(check)]
    if limits := gate.wider_limits:
        keys = " ".join(f"{key}={limit:g}" for key, limit in limits.items())
        losses = " and ".join(f"{100 * limit:g} points {LIMIT_SCOPES[key]}" for key, limit in limits.items())
        remedies.append(
            f"Or set {keys}, which accepts a candidate that may be less accurate than the baseline by {losses}."
        )
    return remedies


def gate_notes(gate: GateDecision) -> list[str]:
    evidence, rare = gate.evidence, gate.rare_classes
    notes = notes_on_bounds(evidence)
    if rare:
        labels = evidence.samples["label"][: evidence.prefix]
        sizes = [f"{class_name(evidence.class_names, label)} ({(labels == label).sum():,})" for label in rare]
        more = f" and {len(rare) - CLASSES_NAMED:,} more" if len(rare) > CLASSES_NAMED else ""
        notes.append(f"Each rare class is also judged alone, on its samples: {', '.join(sizes[:CLASSES_NAMED])}{more}.")
        first = class_name(evidence.class_names, rarest(evidence.rare_classes)[0])
        notes.append(f"To gate on one class's recall and false-positive rate, add {evade_key([first])}.")
    for check in gate.checks:
        if check.rare_class:
            continue
        if not check.baseline_bounds[1] and check.limit != RISE:
            notes.append(f"{check.title}: the baseline is at 0%, so nothing can drop.")
        is_beyond = check.interval[0] > gate.request.limits[check.limit]
        if check.verdict == "inconclusive" and not check.attacks_failed and is_beyond:
            notes.append(
                f"{check.title}: its interval is for this check alone. With all checks allowed for, "
                f"a {_change(check)} beyond {check.limit} is not shown."
            )
    notes += notes_on_attacks([evidence])
    if advice := worst_case_advice(gate.pools):
        notes.append(f"Weak attacks alone may miss a drop. {advice}")
    notes += notes_on_gradients(gate.pools)
    if evidence.prefix < evidence.samples_wanted:
        notes.append(f"The runs share only {evidence.prefix} of {evidence.samples_wanted} samples; see fill=true.")
    notes += notes_on_sources(evidence) + notes_on_unused(evidence) + notes_on_damage(evidence)
    return notes + notes_on_settling(gate.sequential)


def _check_table(gate: GateDecision) -> Table:
    evidence, words = gate.evidence, gate.evidence.words
    rows = [[check.title, *_figures(check), check.verdict] for check in gate.checks]
    caption = (
        f"{capitalised(words.figure)} in % on the same {evidence.prefix} {words.samples}, "
        f"{words.clean_errors} included, with 95% intervals.{harmless_caption(evidence)}"
    )
    if len(gate.sequential.sizes) > 1:
        caption += " They hold at all looks together."
    change = " or ".join(dict.fromkeys(map(_change, gate.checks)))
    return Table("Checks", ["check", "baseline", "candidate", change, "verdict"], rows, caption)


def _figures(check: Check) -> list[str]:
    if check.no_harmless_samples:
        return ["unknown"] * 3
    if check.limit != RISE:
        return [
            percent(check.baseline_bounds),
            percent(check.candidate_bounds),
            percent(check.drop_bounds, check.interval),
        ]
    rise = f"{rate_bounds_text(check.drop_bounds)} [{', '.join(map(fine_percent, check.interval))}]"
    return [rate_bounds_text(check.baseline_bounds), rate_bounds_text(check.candidate_bounds), rise]


def _samples_name(check: Check, gate: GateDecision) -> str:
    return "harmless samples" if check.limit == RISE else gate.evidence.words.samples


def _more_samples(check: Check, gate: GateDecision) -> str:
    used, available = gate.samples_of(check)
    samples = _samples_name(check, gate)
    return f"Only {used:,} of the data's {available:,} {samples} are in use. Add settle=true to take more."


def _remedy(check: Check, gate: GateDecision) -> str:
    if check.no_harmless_samples:
        return "the data has no harmless samples, so the candidate might flag everything. Add some to the data."
    if check.too_few_samples:
        return f"too few of its samples were attacked. Add protocol.samples={check.samples_needed} fill=true."
    if check.masked:
        return "every attack on the candidate is in doubt. Run the warnings' attacks on both models."
    if check.unequal_access:
        return _remedy_for_access(gate.pools)
    if check.attacks_failed:
        return (
            "an attack failed on some samples, as the notes say. "
            "Gate on one that runs on both models, with attacks=[...] fill=true."
        )
    if check.nan_outputs:
        return "the drop depends on the samples with NaN outputs. Fix the model that gives them."
    return _larger_test_set(check, gate)


def _larger_test_set(check: Check, gate: GateDecision) -> str:
    samples, change = _samples_name(check, gate), _change(check)
    advice = f"all {gate.samples_of(check)[1]:,} {samples} are in use, so it takes a larger test set."
    if not check.samples_needed:
        return f"{advice} On these, the {change} equals {check.limit}."
    drop, low, high = (
        fine_percent(each) if check.limit == RISE else percent((each, each)) for each in (check.drop, *check.interval)
    )
    return (
        f"{advice} If the true {change} is the measured {drop} points, about {check.samples_needed:,} {samples} "
        f"should settle it, but the {change} may be anywhere from {low} to {high}."
    )


def _remedy_for_access(pools: Sequence[Pool]) -> str:
    if not any(pool.has_unequal_access for pool in pools):
        return (
            "the drop appears only with examples from a model that the baseline has not met. "
            "To try them on the baseline too, compare the store's models with fill=true."
        )
    cause = "the attacks saw more of one model than of the other, which could explain the result."
    if lacking := [pool for pool in pools if pool.showed_less.any() and not pool.strong_at_equal_access]:
        return f"{cause} {strongest_advice(lacking, 'To gate at equal access too')}".rstrip()
    return f"{cause} At equal access no such drop is shown. Give the baseline in a form that shows as much."
