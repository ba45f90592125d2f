"""An evaluation's units between their computation and their run in the store."""

from dataclasses import replace

import numpy as np

from harness.core.examples import examples_from_bytes, examples_to_bytes, first_examples
from harness.core.outcomes import Outcomes
from harness.protocol.run import Result
from harness.runner.checkpoints import Checkpoint
from harness.store.attacks import AttackRecord


class Unfinished:
    """Saves an evaluation's progress to its checkpoint, on top of what an interrupted process left there."""

    def __init__(self, checkpoint: Checkpoint, attack: AttackRecord, examples_kept: int) -> None:
        self._checkpoint = checkpoint
        self._examples_kept = examples_kept
        # What an interrupted process left behind.
        self.resumed: Result | None = None
        if saved := checkpoint.load():
            notes, arrays = saved
            outcomes = Outcomes.from_bytes(
                arrays["outcomes"].tobytes(), minimises=attack.minimises, deterministic=attack.deterministic
            )
            self.resumed = Result(outcomes, examples_from_bytes(arrays["examples"].tobytes()), notes["units"])

    def credited(self, new: Result) -> Result:
        """The result with the examples and the count of units from before the interruption added."""
        if not self.resumed:
            return replace(new, examples=first_examples(new.examples, self._examples_kept))
        examples = first_examples(self.resumed.examples + new.examples, self._examples_kept)
        return Result(new.outcomes, examples, self.resumed.units_computed + new.units_computed)

    def save(self, new: Result) -> None:
        so_far = self.credited(new)
        outcomes = self.resumed.outcomes.updated(new.outcomes) if self.resumed else new.outcomes
        contents = {
            "outcomes": outcomes.to_bytes(packed=False),
            "examples": examples_to_bytes(so_far.examples, packed=False),
        }
        arrays = {key: np.frombuffer(content, np.uint8) for key, content in contents.items()}
        self._checkpoint.save({"units": so_far.units_computed}, arrays)
