"""Evidence that a comparison lacks, and the commands that would produce it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from harness.core.commands import commands_for, python_call
from harness.core.errors import HarnessError
from harness.core.source import MEMORY
from harness.core.specs import Spec
from harness.store.location import Location, without_credentials
from harness.store.records.models import StoredModel

MOST_NAMED = 4


@dataclass(frozen=True)
class Gap:
    """An evaluation that the store lacks."""

    model: StoredModel
    # The name that the data must have. Its file may have changed since the stored runs read it.
    dataset: str | None
    spec: Spec

    @property
    def needs_python(self) -> bool:
        """Whether the model, its defence or the data was handed over in Python, so that no command can load it."""
        model = self.model.spec
        is_object = model.origin is not None and model.origin.format == "memory"
        has_object_defence = any(user.target is None for user in model.defence.users)
        return is_object or has_object_defence or (self.spec.data or self.model.data).name == MEMORY


class MissingEvidence(HarnessError):
    def __init__(self, causes: Sequence[str], gaps: Sequence[Gap], location: Location) -> None:
        self.gaps = gaps
        self._causes = causes
        self._location = location
        super().__init__(self.explained())

    def explained(self, data_dir: str | None = None) -> str:
        commands = "".join(f"\n  {command}" for command in filling_commands(self.gaps, self._location, data_dir))
        return "\n".join(self._causes) + f"\nTo compute what is missing, run:{commands}"


def filling_commands(gaps: Iterable[Gap | None], location: Location | None, data_dir: str | None = None) -> list[str]:
    """Write one command an attack, which sweeps over the models that lack it. A None is skipped."""
    present = [gap for gap in gaps if gap]
    store = printed_location(location) if location else None
    experiment = location.typed_experiment if location else None
    commands = commands_for(
        [gap.spec for gap in present if not gap.needs_python], store=store, experiment=experiment, data_dir=data_dir
    )
    return commands + list(
        dict.fromkeys(python_call(gap.spec, store, experiment) for gap in present if gap.needs_python)
    )


def printed_location(location: Location) -> str | None:
    """The store as a printed command names it."""
    return without_credentials(location.typed) if location.typed else None


def name_list(models: Sequence[StoredModel]) -> str:
    names = ", ".join(model.name for model in models[:MOST_NAMED])
    return f"{names} and {len(models) - MOST_NAMED} more" if len(models) > MOST_NAMED else names
