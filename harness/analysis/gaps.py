"""Evidence that a comparison lacks, and the commands that would produce it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from harness.core.commands import commands_for
from harness.core.errors import HarnessError
from harness.core.specs import Spec
from harness.store.location import Location, without_credentials
from harness.store.models import StoredModel


@dataclass(frozen=True)
class Gap:
    """An evaluation that the store lacks."""

    model: StoredModel
    # The name that the data must have. Its file may have changed since the stored runs read it.
    dataset: str | None
    spec: Spec


class MissingEvidence(HarnessError):
    def __init__(self, causes: Sequence[str], gaps: Sequence[Gap], location: Location) -> None:
        self.gaps = gaps
        self._causes = causes
        self._location = location
        super().__init__(self.explained())

    def explained(self, data_dir: str | None = None) -> str:
        commands = "".join(f"\n  {command}" for command in filling_commands(self.gaps, self._location, data_dir))
        return "\n".join(self._causes) + f"\nTo compute what is missing, run:{commands}"


def filling_commands(gaps: Iterable[Gap | None], location: Location, data_dir: str | None = None) -> list[str]:
    """One command per attack, sweeping over the models that lack it. None stands for a warning with no next step."""
    specs = [gap.spec for gap in gaps if gap]
    return commands_for(specs, store=printed_location(location), data_dir=data_dir)


def printed_location(location: Location) -> str | None:
    """The store as a printed command names it."""
    return without_credentials(location.typed) if location.typed else None


def name_list(models: Sequence[StoredModel], most: int = 4) -> str:
    names = ", ".join(model.name for model in models[:most])
    return f"{names} and {len(models) - most} more" if len(models) > most else names
