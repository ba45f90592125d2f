"""Masking warnings in words."""

from collections.abc import Sequence
from dataclasses import replace

from harness.analysis.checks.masking import MaskingWarning
from harness.analysis.checks.masking_signs import Sign
from harness.analysis.select.evidence import Evidence
from harness.analysis.select.gaps import filling_commands, name_list
from harness.core.budgets import format_budget
from harness.core.outcomes import CAUSE_NAMES
from harness.domains.registry import domain_of
from harness.report.blocks import WarningRow
from harness.store.location import Location

BEATEN = "breaks {rival_share:.0%} against its {share:.0%}"
SIGNS = {
    Sign.BATCH_DEPENDENT: "its answer for {a_sample} depends on the others in the batch. "
    "Evaluate it again, which asks it one sample at a time",
    Sign.RANDOM: "its outputs are random, and this attack does not allow for that",
    Sign.UNDERFLOW: "its probabilities underflow to zero on {share:.0%} of samples. Give it as logits, if it has any",
    Sign.SATURATED: "its logits saturate the softmax on {share:.0%} of samples, where gradients vanish",
    Sign.SURVIVES_UNBOUNDED: "it found nothing at any distance for {share:.0%} of samples",
    Sign.FALSE_GRADIENTS: "its gradient does not match its outputs, as with rounding, detach() or no_grad() in its "
    "forward pass. Give it without those, and any rounding as a defence",
    Sign.NO_GRADIENTS: "the gradient was zero or NaN on {share:.1%} of samples",
    Sign.INVALID_RESULTS: "it returned {causes}. Fix the attack",
    Sign.NAN_OUTPUTS: "its outputs were NaN or infinite under attack on {share:.1%} of samples. Fix the model, "
    "or a prompt that it refuses",
    Sign.UNCONFIRMED: "a fresh prediction did not confirm the attack's success on {share:.1%} of samples",
    Sign.FAILED_TRIES: "the attack could not run on {share:.1%} of samples, and the stored run does not say why",
    Sign.STILL_RISING: "{share:.0%} of samples broke only in its last steps",
    Sign.ENDED_EARLY: "it gave up early on {share:.0%} of samples, as it does where scores are NaN or tied",
    Sign.BEATEN_BY_ONE_STEP: "{rival} (one step) " + BEATEN,
    Sign.BEATEN_BY_TRANSFER: "{rival} (transfer) " + BEATEN,
    Sign.BEATEN_BY_BLACK_BOX: "{rival} (black box) " + BEATEN,
    Sign.NOT_ADAPTIVE: "it does not adapt to the detector, and no attack that does has had as many queries under "
    "this threat",
    Sign.DETECTOR_EVADED: "{rival}, which adapts to the detector, " + BEATEN,
    Sign.FALSE_PROOF: "{rival} breaks samples that it called safe, so none of its proofs count. Please report this",
}
SURVIVES_THE_PROBE = "{share:.0%} of samples survive PGD with no bound, which none should"


def warning_rows(warnings: Sequence[MaskingWarning], evidence: Evidence) -> list[WarningRow]:
    return [warning_row(warning, evidence.catalogue.store.location) for warning in warnings]


def alike_rows(warnings: Sequence[MaskingWarning], location: Location, data_dir: str | None = None) -> list[WarningRow]:
    """Word each check on an attack once: for the first model, with the names of the others and one command for all."""
    alike: dict[object, list[MaskingWarning]] = {}
    for warning in warnings:
        step = warning.next_step
        # Models share a command only if they need the same evaluation, and no object from Python.
        needs = step and (warning.model if step.needs_python else repr(dict(step.spec) | {"model": None}))
        key = (warning.finding.sign, warning.attack.key, warning.budgets, needs)
        alike.setdefault(key, []).append(warning)
    rows = []
    for first, *others in alike.values():
        row = warning_row(first, location, data_dir)
        if others:
            commands = filling_commands([each.next_step for each in (first, *others)], location, data_dir)
            message = f"{row.message} The same goes for {name_list([each.model for each in others])}."
            row = replace(row, message=message, command=commands[0] if commands else "")
        rows.append(row)
    return rows


def warning_row(warning: MaskingWarning, location: Location | None = None, data_dir: str | None = None) -> WarningRow:
    """`location` and `data_dir` are for the command that would settle the warning."""
    finding, name = warning.finding, warning.model.name
    sample = domain_of(warning.model.data).sample_name
    cause = (SURVIVES_THE_PROBE if finding.from_probe else SIGNS[finding.sign]).format(
        share=finding.share,
        rival=finding.rival and finding.rival.full_label,
        rival_share=finding.rival_share,
        causes=" and ".join(
            f"{CAUSE_NAMES[cause]} on {share:.1%} of samples" for cause, share in finding.causes.items()
        ),
        a_sample=f"{'an' if sample[0] in 'aeiou' else 'a'} {sample}",
    )
    budgets = ", ".join(map(format_budget, warning.budgets))
    message = f"{warning.attack.full_label} at {budgets} may overstate the robustness of {name}: {cause}."
    commands = filling_commands([warning.next_step], location, data_dir)
    return WarningRow(name, finding.sign.value, message, commands[0] if commands else "")
