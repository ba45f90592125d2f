"""Damaged runs. Each is named once, and the others go on being used."""

import logging
import zipfile
import zlib
from collections.abc import Mapping

from harness.core.errors import HarnessError
from harness.store.location import Location

logger = logging.getLogger(__name__)

# What reading a damaged .npz file can raise.
NPZ_DAMAGE = (ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error)
FIXES = {
    "model": "Restore it from a backup, or replace it: give `harness evaluate` the model again, with force=true.",
    "evaluation": "Restore it from a backup, or replace it: run its command again with force=true.",
}
OTHER_FIX = "Restore it from a backup, or delete it in `harness ui`."


class Damaged(HarnessError):
    """A run's tags, record or files are not as they were written."""

    def __init__(self, location: Location, run_id: str, tags: Mapping[str, str], problem: str) -> None:
        self.run_id = run_id
        title = f"{run_id} ({tags['mlflow.runName']})" if "mlflow.runName" in tags else run_id
        fix = FIXES.get(tags.get("harness.kind", ""), OTHER_FIX)
        super().__init__(f"Run {title} in {location} is damaged: {problem}. {fix}")


class DamageLog:
    """What one command has found damaged in one store."""

    def __init__(self) -> None:
        # The tags of each run whose record cannot be read, by its id.
        self.unreadable: dict[str, Mapping[str, str]] = {}
        self._named: set[str] = set()

    def warn(self, damage: Damaged) -> None:
        if damage.run_id not in self._named:
            self._named.add(damage.run_id)
            logger.warning(f"Warning: {damage}")

    def unreadable_with(self, key: str, value: str) -> list[str]:
        """The ids of the unreadable runs that still have this tag."""
        return [run_id for run_id, tags in self.unreadable.items() if tags.get(key) == value]
