"""Unfinished work on disk, so that the same command goes on where it stopped."""

import io
import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from harness.core.examples import examples_from_bytes, examples_to_bytes, first_examples
from harness.core.outcomes import Outcomes
from harness.core.writing import remove_partials, replacing
from harness.protocol.run import Result
from harness.store.base import Store
from harness.store.damage import NPZ_DAMAGE
from harness.store.locks import KEY_LENGTH, locked, write_errors_explained
from harness.store.records.attacks import AttackRecord

logger = logging.getLogger(__name__)


class Checkpoint:
    """A file of some arrays and a little JSON, which is replaced whole. Without a path it keeps nothing."""

    def __init__(self, path: Path | None) -> None:
        self._path = path

    def load(self) -> tuple[dict[str, Any], dict[str, Any]] | None:
        """The notes and the arrays that were last saved, if any."""
        if not (self._path and self._path.exists()):
            return None
        try:
            with np.load(io.BytesIO(self._path.read_bytes())) as file:
                arrays = dict(file)
            return json.loads(str(arrays.pop("notes"))), arrays
        except (*NPZ_DAMAGE, OSError):
            logger.warning(f"The checkpoint {self._path} is damaged, so its work is done again.")
            return None

    def save(self, notes: Mapping[str, Any], arrays: Mapping[str, Any]) -> None:
        if self._path:
            with write_errors_explained(self._path.parent), replacing(self._path) as file:
                np.savez(file, notes=np.array(json.dumps(notes)), **arrays)

    def discard(self) -> None:
        if self._path:
            with suppress(OSError):
                self._path.unlink()

    def remove_partials(self) -> None:
        """Remove what killed processes left half written. The caller must hold the lock."""
        if self._path:
            with suppress(OSError):
                remove_partials(self._path)


def checkpoint_of(store: Store, key: str) -> Checkpoint:
    folder = store.unfinished
    return Checkpoint(folder / f"{key[:KEY_LENGTH]}.npz" if folder else None)


@contextmanager
def exclusively(store: Store, key: str, title: str) -> Iterator[Checkpoint]:
    """One process at a time does the work that `key` names. The block gets that work's checkpoint."""
    with locked(store, key, f"{title}: waiting for another job that is doing the same work"):
        checkpoint = checkpoint_of(store, key)
        checkpoint.remove_partials()
        yield checkpoint


@dataclass(frozen=True)
class Sent:
    """What the commands that worked on an evaluation have sent to a served model or a function."""

    queries: int = 0
    # Those for the checks before it.
    for_checks: int = 0
    # See `runner.metering`.
    fingerprint: bytes = b""


class Unfinished:
    """An evaluation's progress, saved to its checkpoint on top of what an interrupted process left there."""

    def __init__(self, checkpoint: Checkpoint, attack: AttackRecord, examples_kept: int) -> None:
        self._checkpoint = checkpoint
        self._examples_kept = examples_kept
        self._notes, self._arrays = notes, arrays = checkpoint.load() or ({}, {})
        # What an interrupted process left behind.
        self.resumed: Result | None = None
        if "outcomes" in arrays:
            outcomes = Outcomes.from_bytes(
                arrays["outcomes"].tobytes(), minimises=attack.minimises, deterministic=attack.deterministic
            )
            self.resumed = Result(outcomes, examples_from_bytes(arrays["examples"].tobytes()), notes["units"])
        fingerprint = arrays["fingerprint"].tobytes() if "fingerprint" in arrays else b""
        self.sent = Sent(notes.get("queries", 0), notes.get("for_checks", 0), fingerprint)

    def start_anew(self) -> None:
        """Drop the resumed work. Its queries still count."""
        self.resumed, self._arrays, self.sent = None, {}, replace(self.sent, fingerprint=b"")

    def credited(self, new: Result) -> Result:
        """The result with the examples and the count of units from before the interruption added."""
        if not self.resumed:
            return replace(new, examples=first_examples(new.examples, self._examples_kept))
        examples = first_examples(self.resumed.examples + new.examples, self._examples_kept)
        return Result(new.outcomes, examples, self.resumed.units_computed + new.units_computed)

    def save(self, new: Result, sent: Sent) -> None:
        so_far = self.credited(new)
        outcomes = self.resumed.outcomes.updated(new.outcomes) if self.resumed else new.outcomes
        contents = {
            "outcomes": outcomes.to_bytes(packed=False),
            "examples": examples_to_bytes(so_far.examples, packed=False),
            "fingerprint": sent.fingerprint,
        }
        self._notes = {"units": so_far.units_computed}
        self._arrays = {key: np.frombuffer(content, np.uint8) for key, content in contents.items()}
        self.save_count(sent)

    def save_count(self, sent: Sent) -> None:
        """Save the count of queries with the units that were last saved. A call that was cut short leaves no more."""
        self._checkpoint.save(self._notes | {"queries": sent.queries, "for_checks": sent.for_checks}, self._arrays)
