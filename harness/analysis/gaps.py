"""Evidence that a comparison lacks, and the commands that would produce it."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from harness.core.errors import HarnessError
from harness.core.fields import text_argument
from harness.core.specs import Protocol
from harness.store.location import Location, without_credentials
from harness.store.models import StoredModel


@dataclass(frozen=True)
class Gap:
    model: StoredModel
    # The arguments of `harness evaluate` that describe the attack.
    attack: tuple[str, ...]
    protocol: Protocol
    # Those that name the data, where that is not the model's own; and the name that the data must have.
    data: tuple[str, ...] = ()
    dataset: str | None = None

    @property
    def arguments(self) -> tuple[str, ...]:
        protocol = (f"protocol.{key}={value}" for key, value in self.protocol if (key, value) != ("seed", 0))
        return (*self.attack, *protocol, *self.data)


class MissingEvidence(HarnessError):
    def __init__(self, causes: Sequence[str], gaps: Sequence[Gap], location: Location) -> None:
        self.gaps, self._causes, self._location = gaps, causes, location
        super().__init__(self.explained())

    def explained(self, data_dir: str | None = None) -> str:
        commands = "".join(f"\n  {each}" for each in filling_commands(self.gaps, self._location, data_dir))
        return "\n".join(self._causes) + f"\nTo compute what is missing, run:{commands}"


def filling_commands(gaps: Sequence[Gap], location: Location, data_dir: str | None = None) -> list[str]:
    """One command per attack, sweeping over the models that lack it."""
    names: dict[tuple[str, ...], list[str]] = {}
    # Some doubts have no attack that would settle them.
    for gap in (gap for gap in gaps if gap.attack):
        names.setdefault(gap.arguments, []).append(text_argument(gap.model.name))
    places = {"store": location.typed and without_credentials(location.typed), "data_dir": data_dir}
    tail = [f"{key}={text_argument(value)}" for key, value in places.items() if value]
    return [
        shlex.join(["harness", "evaluate", *["-m"] * (len(own) > 1), f"name={','.join(own)}", *arguments, *tail])
        for arguments, own in names.items()
    ]


def name_list(models: Sequence[StoredModel], most: int = 4) -> str:
    names = ", ".join(model.name for model in models[:most])
    return f"{names} and {len(models) - most} more" if len(models) > most else names
