"""The report of the gate: its verdict, what would settle it, and the checks."""

from collections.abc import Sequence

from harness.analysis.gate import GateDecision
from harness.analysis.gate_checks import Check
from harness.analysis.rank.pools import Pool
from harness.core.budgets import frozen_text
from harness.core.dataset import class_name
from harness.report.blocks import Answer, Block, Bullets, Notes, Report, Section, Table, Warnings
from harness.report.wording.figures import percent
from harness.report.wording.notes import (
    notes_on_bounds,
    notes_on_damage,
    notes_on_gradients,
    notes_on_settling,
    notes_on_sources,
    notes_on_unused,
    strongest_advice,
    worst_case_advice,
)
from harness.report.wording.warnings import warning_rows

SUMMARIES = {
    "pass": "PASS: every drop is within {limit}.",
    "fail": "FAIL: a drop is beyond {limit}, in {failed}.",
    "inconclusive": "INCONCLUSIVE: a drop beyond {limit} can be neither ruled out nor shown.",
}
PASS_WITH_RARE_CLASSES = (
    "PASS: every drop over all samples is within {limit}, and no rare class shows one beyond {rare}."
)
CLASSES_NAMED = 8
LIMIT_SCOPES = {"max_drop": "overall", "max_class_drop": "in a rare class"}


def gate_report(gate: GateDecision) -> Report:
    baseline, candidate = gate.evidence.names
    blocks: list[Block] = [
        Answer(gate_summary(gate), [Bullets(gate_remedies(gate))]),
        _check_table(gate),
        Warnings(warning_rows(gate.warnings, gate.evidence)),
        Section("Notes", [Notes(gate_notes(gate))]),
    ]
    return Report(f"Robustness gate: {gate.verdict}", f"Baseline {baseline}, candidate {candidate}", blocks)


def gate_summary(gate: GateDecision) -> str:
    limit, class_limit = (f"{100 * drop:g} points" for drop in (gate.request.max_drop, gate.request.class_limit))
    if gate.verdict == "pass" and gate.rare_classes:
        return PASS_WITH_RARE_CLASSES.format(limit=limit, rare=class_limit)
    deciding = [check for check in gate.checks if check.verdict == gate.verdict]
    limits = " or ".join(dict.fromkeys(class_limit if check.rare_class else limit for check in deciding))
    return SUMMARIES[gate.verdict].format(limit=limits, failed=" and in ".join(check.metric for check in deciding))


def gate_remedies(gate: GateDecision) -> list[str]:
    """Say what would settle each inconclusive check, and once what a wider limit would accept."""
    remedies = [f"{check.metric}: {_remedy(check, gate)}" for check in gate.undecided]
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
    for check in gate.checks:
        if check.rare_class:
            continue
        if not check.baseline_bounds[1]:
            notes.append(f"{check.metric}: the baseline is at 0%, so nothing can drop.")
        if check.verdict == "inconclusive" and not check.attacks_failed and check.interval[0] > gate.request.max_drop:
            notes.append(
                f"{check.metric}: its interval is for this check alone. With all checks allowed for, "
                "a drop beyond max_drop is not shown."
            )
    notes += [f"{pool.name}: {frozen_text(pool.frozen_features)}" for pool in gate.pools if pool.frozen_features]
    if advice := worst_case_advice(gate.pools):
        notes.append(f"Weak attacks alone may miss a drop. {advice}")
    notes += notes_on_gradients(gate.pools)
    if evidence.prefix < evidence.samples_wanted:
        notes.append(f"The runs share only {evidence.prefix} of {evidence.samples_wanted} samples; see fill=true.")
    notes += notes_on_sources(evidence) + notes_on_unused(evidence) + notes_on_damage(evidence)
    return notes + notes_on_settling(gate.sequential)


def _check_table(gate: GateDecision) -> Table:
    rows = [
        [
            check.metric,
            percent(check.baseline_bounds),
            percent(check.candidate_bounds),
            percent(check.drop_bounds, check.interval),
            check.verdict,
        ]
        for check in gate.checks
    ]
    caption = f"Accuracy in % on the same {gate.evidence.prefix} samples, clean errors included, with 95% intervals."
    if len(gate.sequential.sizes) > 1:
        caption += " They hold at all looks together."
    return Table("Checks", ["check", "baseline", "candidate", "drop", "verdict"], rows, caption)


def _remedy(check: Check, gate: GateDecision) -> str:
    test_size = gate.evidence.first_run.test_size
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
    needed = check.samples_needed
    if needed and needed <= test_size:
        return f"about {needed:,} samples should settle it. Add settle=true, or protocol.samples={needed} fill=true."
    key = "max_class_drop" if check.rare_class else "max_drop"
    estimate = f"about {needed:,} samples should settle it" if needed else f"the drop equals {key} on these samples"
    if gate.evidence.prefix < test_size:
        return f"{estimate}, and the data has {test_size:,}. Try settle=true."
    return f"{estimate}, and all {test_size:,} are in use. It takes a larger test set."


def _remedy_for_access(pools: Sequence[Pool]) -> str:
    cause = "the attacks saw more of one model than of the other, which could explain the result."
    if lacking := [pool for pool in pools if pool.showed_less.any() and not pool.strong_at_equal_access]:
        return f"{cause} {strongest_advice(lacking, 'To gate at equal access too')}".rstrip()
    return f"{cause} At equal access no such drop is shown. Give the baseline in a form that shows as much."
