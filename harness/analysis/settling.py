"""Settling: attack ever more samples, until the verdict is in or the data ends."""

from collections.abc import Callable
from typing import Protocol, TypeVar

from harness.analysis.evidence import Evidence
from harness.core.errors import HarnessError
from harness.core.specs import SampleCount
from harness.stats.looks import FIRST_LOOK, Looks


class Judgement(Protocol):
    @property
    def is_open(self) -> bool:
        """Whether more samples could still bring a verdict."""


Judged = TypeVar("Judged", bound=Judgement)
# Runs what the store lacks for this many samples.
EvidenceOf = Callable[[SampleCount], Evidence]


def settled(evidence_of: EvidenceOf, judge: Callable[[Evidence, Looks], Judged], first: SampleCount | None) -> Judged:
    """The judgement at the first look that is not open, or else at the last.

    The looks depend on `first` and the size of the data alone, so what the store holds cannot change the answer.
    """
    evidence = evidence_of(first or FIRST_LOOK)
    data_hash = evidence.first_run.data_hash
    looks = Looks.doubling(evidence.samples_wanted, evidence.first_run.test_size)
    judgement = judge(evidence, looks)
    for samples in looks.sizes[1:]:
        if not judgement.is_open:
            break
        evidence = evidence_of(samples)
        if evidence.first_run.data_hash != data_hash:
            raise HarnessError("The data changed between two readings, so it cannot be settled on. Pass fixed arrays.")
        judgement = judge(evidence, looks)
    return judgement


def looks_notes(looks: Looks) -> list[str]:
    if len(looks.sizes) < 2:
        return []
    *earlier, last = looks.sizes
    return [
        f"The verdict allows for a look at each of {', '.join(map(str, earlier))} and {last} samples, "
        "so it takes clearer evidence than a single look would."
    ]
