"""Evidence on some of the chosen attacks, so that one that ran on few samples does not shorten the others."""

from collections.abc import Sequence
from dataclasses import replace

from harness.analysis.evidence import Column, Evidence, Scope
from harness.protocol.order import sample_limit


def narrowed(evidence: Evidence, columns: Sequence[Column]) -> Evidence:
    """On the samples that these attacks share. Without any, it is about clean predictions."""
    samples = min((samples_of(evidence, column) for column in columns), default=evidence.samples_wanted)
    return replace(evidence, columns=list(columns), samples_wanted=samples)


def samples_of(evidence: Evidence, column: Column) -> int:
    """As many as are wanted, or else as many as a comparison of this attack alone would use."""
    covered = min(column.covered(column.choice.budget))
    if covered >= evidence.samples_wanted:
        return evidence.samples_wanted
    runs = [run for runs in column.runs for run in runs if run.answers(column.choice.budget)]
    asked = Scope().protocol(runs, evidence.seed).samples
    return min(covered, sample_limit(asked, evidence.first_run.test_size))


def notes_on_few_samples(evidence: Evidence) -> list[str]:
    return [note for column in evidence.columns for note in note_if_few(evidence, column, samples_of(evidence, column))]


def note_if_few(evidence: Evidence, column: Column, samples: int) -> list[str]:
    if samples >= evidence.samples_wanted:
        return []
    fix = "" if column.choice.attack.from_python else " fill=true attacks the rest."
    return [f"{column.choice.selector} has only {samples} of {evidence.samples_wanted} samples.{fix}"]
