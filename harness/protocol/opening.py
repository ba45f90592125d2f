"""How a domain opens the data that users name or hand over."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from harness.core.behaviour import Behaviour
from harness.core.dataset import Dataset
from harness.core.origin import Interface
from harness.core.source import DataSource

if TYPE_CHECKING:
    from harness.models.network import Network


@dataclass(frozen=True)
class ModelAtHand:
    """What can be known of the model while its data is being opened."""

    # Loads a user's own model. Call it only where the data has two readings.
    network: "Callable[[], Network] | None" = None
    # The user's settings for that model.
    interface: Interface = Interface()  # noqa: RUF009 (immutable)
    # What the store knows of the model, if it is called by its name.
    stored: Behaviour | None = None


class DataOpener(ABC):
    # Declares the keys of `dataset.*` that the domain acts on.
    settings: ClassVar[type[DataSource]]

    def recognises(self, x: Any, settings: Mapping[str, Any]) -> bool:
        """Whether these samples or this path from Python, with these keys of `dataset.*`, are surely the domain's."""
        return False

    @abstractmethod
    def open(self, source: DataSource, data_dir: str | None) -> Dataset:
        """Open the named dataset or the user's files, without any corruption that `source` asks for."""

    @abstractmethod
    def from_python(self, x: Any, y: Any, source: DataSource) -> Dataset:
        """Make a dataset of the samples `x` with the labels `y`. Without `y`, `x` holds both."""

    def parts(self, source: DataSource, model: Callable[[], ModelAtHand]) -> list[DataSource]:
        """Return a source for each dataset that `source` stands for, since a file may hold several."""
        return [source]

    @abstractmethod
    def source_for(self, model: ModelAtHand, dataset: Dataset) -> DataSource:
        """Return the dataset's source, changed if the model needs the data to be read in another way."""

    def class_names(self, source: DataSource) -> tuple[str, ...]:
        """Return a named dataset's classes without opening it. No model is checked against these."""
        return ()

    def write_drafts(self, dataset: Dataset) -> None:  # noqa: B027 (most domains have none)
        """Write what was inferred about the data, for the user to edit."""
