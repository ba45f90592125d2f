"""Every adversarial example of one evaluation. The store keeps only a few."""

import io
import pickle
import tempfile
import weakref
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from harness.attacks.batch import AttackBatch, Proposal
from harness.core.budgets import within
from harness.core.examples import Example
from harness.core.outcomes import Records, Status
from harness.protocol.calls import example_in
from harness.runner.recording import Finished
from harness.runner.request import Request

BYTES_IN_MEMORY = 8 * 2**20


class ExampleSpool:
    """Keeps the first success on each sample, in memory while they are few and in a temporary file beyond that."""

    def __init__(self, request: Request) -> None:
        self._eps = request.eps
        self._minimises = request.attack.traits.minimises
        # The ids of the samples on which it has seen a success.
        self.broken: set[int] = set()
        self._offsets: dict[int, int] = {}
        self._file = tempfile.SpooledTemporaryFile(BYTES_IN_MEMORY)  # noqa: SIM115 (closed with this object)
        weakref.finalize(self, self._file.close)

    def add(self, batch: AttackBatch, proposal: Proposal, trials: Records, budget: float) -> None:
        # A minimising attack runs once, and its distances say which budgets each input is within.
        if budget != self._eps and not self._minimises:
            return
        succeeded = (trials["status"] > Status.CLEAN_ERROR) & within(trials["distance"], self._eps)
        self.broken.update(batch.sample_ids[succeeded].tolist())
        # A full disk must not cost the evaluation. What is missing is then computed again on request.
        with suppress(OSError):
            for row in np.flatnonzero(succeeded).tolist():
                if int(batch.sample_ids[row]) not in self._offsets:
                    self._write(example_in(batch, proposal, trials, self._eps, row))

    def holds_all_of(self, finished: Finished) -> bool:
        return set(broken_samples(finished)) <= self._offsets.keys()

    def read(self, sample_ids: Sequence[int]) -> list[Example]:
        """Those that it has of these samples."""
        examples = []
        for sample_id in sample_ids:
            if sample_id in self._offsets:
                self._file.seek(self._offsets[sample_id])
                examples.append(pickle.load(self._file))
        return examples

    def _write(self, example: Example) -> None:
        offset = self._file.seek(0, io.SEEK_END)
        pickle.dump(example, self._file)
        self._file.flush()
        self._offsets[example.sample_id] = offset


def broken_samples(finished: Finished) -> list[int]:
    """The ids of the samples that any repeat broke, ascending."""
    outcomes, run = finished.outcomes, finished.evaluation
    is_broken = (outcomes.status(run.eps, run.protocol.repeats) == Status.BROKEN).any(0)
    return sorted(outcomes.samples["id"][is_broken].tolist())
