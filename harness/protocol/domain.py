"""What a sample is. Comparisons read a domain too, so this does not import torch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from harness.core.behaviour import Access, Behaviour
from harness.core.budgets import SEVERITIES, Measure
from harness.core.dataset import Dataset, Split
from harness.core.errors import HarnessError, suggest
from harness.core.examples import EXAMPLES_SHOWN, Example, Gallery
from harness.core.illustrations import Illustration
from harness.core.origin import Interface
from harness.core.source import DataSource
from harness.protocol.suggested_attacks import Purpose, SuggestedAttack
from harness.protocol.threat import Threat

if TYPE_CHECKING:
    import torch
    from torch import Tensor

    from harness.models.classifier import Classifier, Reader
    from harness.models.inputs import Adapter
    from harness.models.network import Network

# By the name of a slice: whether each sample is in it.
Flags = dict[str, list[bool]]


@dataclass(frozen=True)
class PublishedErrors:
    """The errors of the model that published corruption errors are scaled by."""

    # As it is typed in `baseline=`.
    name: str
    by_kind: Mapping[str, float]
    clean: float
    # They hold for this edition of the corruptions, on data of this many classes or samples.
    edition: str
    classes: int
    samples: int
    # What to say where they do not hold.
    note: str


@dataclass(frozen=True)
class Corruptions:
    kinds: tuple[str, ...]
    # The edition that the harness makes itself, and what reports must say of it.
    generated: str
    generated_note: str
    published_errors: PublishedErrors | None = None
    severities: tuple[int, ...] = SEVERITIES

    def require_kind(self, name: str) -> str:
        if name not in self.kinds:
            raise HarnessError(f"There is no corruption {name}. {suggest(name, self.kinds)}")
        return name

    def kind_and_severity(self, text: str) -> tuple[str, int]:
        """From the value of `dataset.corruption`."""
        kind, _, severity = text.partition("@")
        if severity not in map(str, self.severities):
            example = kind if kind in self.kinds else self.kinds[0]
            raise HarnessError(
                f"Cannot read dataset.corruption={text}. Write KIND@SEVERITY, from {example}@1 to {example}@5."
            )
        return self.require_kind(kind), int(severity)


@dataclass(frozen=True)
class ModelAtHand:
    """What can be known of the model while its data is being opened."""

    # Loads a user's own model. Call it only where the data has two readings.
    network: "Callable[[], Network] | None" = None
    # The user's settings for that model.
    interface: Interface = Interface()  # noqa: RUF009 (immutable)
    # What the store knows of the model, if it is called by its name.
    stored: Behaviour | None = None


class Domain(ABC):
    name: ClassVar[str]
    # The word for one sample, as in "row".
    sample_name: ClassVar[str]
    # The word for one value of a sample, as in "pixel".
    value_name: ClassVar[str] = "value"
    # What a budget is measured in, as in "pixels in [0, 1]".
    units: ClassVar[str]
    # Whether a sample is an array of real numbers. The harness trains and probes only models of those.
    continuous: ClassVar[bool] = False
    # Declares the keys of `dataset.*` that the domain acts on.
    settings: ClassVar[type[DataSource]]
    # The most samples on which a new model's accuracy is tested, where their shape does not say what that costs.
    most_tested: ClassVar[int | None] = None
    # The preset that runs all that a card needs.
    audit: ClassVar[str]
    # For the card: the attacks that the harness does not have.
    out_of_scope: ClassVar[str]
    # The attacks to name for a model that shows only scores, or only labels.
    black_box_attacks: ClassVar[Mapping[Access, Sequence[str]]]
    suggested_attacks: ClassVar[Mapping[Purpose, SuggestedAttack]]
    corruptions: ClassVar[Corruptions]
    # Of the file that `examples_file` makes.
    examples_suffix: ClassVar[str]
    # How many examples a run stores for each budget.
    examples_kept: ClassVar[int] = EXAMPLES_SHOWN
    # By the name of each measure that `measured` gives: what a reader must know of it, if anything.
    measures: ClassVar[Mapping[str, str]] = {}

    @property
    @abstractmethod
    def adapter(self) -> "Adapter":
        """What models need to know of the domain. Asking for it imports torch."""

    def bound_to(self, dataset: Dataset) -> "Domain":
        """For a domain whose batches and threats depend on the data, as a table's do on its schema."""
        return self

    @property
    def key(self) -> str:
        """A model that was loaded for one domain serves any other with the same key."""
        return self.name

    @abstractmethod
    def open(self, source: DataSource, data_dir: str | None) -> Dataset:
        """The named dataset or the user's files, without any corruption that `source` asks for."""

    def write_drafts(self) -> None:  # noqa: B027 (most domains have none)
        """Write what was inferred about the data that it is bound to, for the user to edit."""

    def class_names(self, source: DataSource) -> tuple[str, ...]:
        """Those of a named dataset, without opening it. They are for showing: no model is checked against them."""
        return ()

    def corrupted(self, clean: Dataset, source: DataSource) -> Dataset:
        """`clean` with the corruption that `source` asks for."""
        kind, severity = self.corruptions.kind_and_severity(str(source.corruption))
        test = self.corrupted_split(clean.test, kind, severity, source.published)
        name = f"{clean.name}+{source.corruption}"
        if source.published:
            name += "-published"
        return replace(clean, name=name, source=source, read=lambda split: test if split == "test" else clean.train)

    @abstractmethod
    def corrupted_split(self, split: Split, kind: str, severity: int, published: str | None) -> Split:
        """Its samples are the same for every model. `published` is a folder that holds them."""

    @abstractmethod
    def from_python(self, x: Any, y: Any, source: DataSource) -> Dataset:
        """Samples `x` with labels `y`. Without `y`, `x` is a torch Dataset or DataLoader that holds both."""

    @abstractmethod
    def source_for(self, model: ModelAtHand, dataset: Dataset) -> DataSource:
        """The dataset's source, changed if the model needs the data to be read in another way."""

    def parts(self, source: DataSource, model: Callable[[], ModelAtHand]) -> list[DataSource]:
        """One source for each dataset that `source` stands for, where a file holds several."""
        return [source]

    def recognises(self, x: Any, settings: Mapping[str, Any]) -> bool:
        """Whether these samples or this path from Python, with these keys of `dataset.*`, are surely its own."""
        return False

    def flags(self, model: "Callable[[], Classifier]", split: Split, sample_ids: NDArray[np.int64]) -> Flags:
        """Slices that depend on how the model reads the samples. `model` loads it."""
        return {}

    def notes_on(self, flags: Flags, model_name: str) -> list[str]:
        return []

    @abstractmethod
    def batch(self, split: Split, sample_ids: NDArray[np.int64], device: "torch.device") -> "Tensor":
        """These samples, as a classifier takes them."""

    @abstractmethod
    def to_user(self, batch: "Tensor") -> Any:
        """Return a copy of the batch as users' code takes it: a tensor, a list of strings or a DataFrame."""

    def from_user(
        self, samples: Any, like: "Tensor | None" = None, *, by: str = "The function", any_count: bool = False
    ) -> "Tensor":
        """Return a batch of what users' code gave, which undoes `to_user`. A tensor keeps its gradient.

        Args:
            samples: What the code returned.
            like: The batch that the code was given. The result has its device, type and number of samples.
            by: What errors call the code, such as "The attack flip".
            any_count: Allow another number of samples than `like` has, as in an attack's query to the model.
        """
        try:
            batch = self._batch_of(samples, like, any_count)
        except ValueError as error:
            raise HarnessError(f"{by} gave {error}") from error
        if like is None:
            return batch
        if not any_count and len(batch) != len(like):
            raise HarnessError(
                f"{by} gave {len(batch)} {self.sample_name}s for {len(like)}. Return one {self.sample_name} per input."
            )
        return batch.to(like)

    @abstractmethod
    def _batch_of(self, samples: Any, like: "Tensor | None", any_count: bool) -> "Tensor":
        """Convert users' samples. A ValueError completes "The function gave" with the problem and the fix."""

    def target_classes(self, split: Split) -> NDArray[np.int64]:
        """Those that a targeted attack may aim at. With the labels 1 and 2, a model may have no class 0."""
        present = np.unique(split.labels)
        return present if len(present) > 1 else np.arange(max(2, int(present[0]) + 1))

    def sample(self, batch: "Tensor", row: int) -> Any:
        """One row of a batch as users get it. An array of such samples makes a `Split`."""
        return batch[row].cpu().numpy().copy()

    def with_rows(self, batch: "Tensor", rows: "Tensor", others: "Tensor") -> "Tensor":
        """The batch with `others` in these rows. The batch itself may be changed."""
        batch[rows] = others
        return batch

    def as_stored(self, example: Example, reader: "Reader | None") -> Example:
        """Without the parts of the sample that a model with this reader does not get."""
        return example

    def completed(self, example: Example, split: Split) -> Example:
        """A stored example, with what `as_stored` left out taken from the data."""
        return example

    def measured(self, examples: Sequence[Example], source: DataSource) -> tuple[list[Example], list[str]]:
        """The examples with the domain's measures of their changes, and notes on what could not be measured."""
        return list(examples), []

    @abstractmethod
    def valid(self, batch: "Tensor") -> "Tensor":
        """Per row: whether such a sample could exist."""

    @abstractmethod
    def threat(self, norm: Measure) -> Threat: ...

    @abstractmethod
    def picture(self, examples: Sequence[Example], norm: str, class_names: Sequence[str]) -> Illustration:
        """Adversarial examples beside their originals."""

    def gallery(self, galleries: Sequence[Gallery], class_names: Sequence[str]) -> Illustration:
        """Several sets of examples. A domain that draws pictures puts them under their titles."""
        return self.picture([example for gallery in galleries for example in gallery.examples], "", class_names)

    def changed_features(self, example: Example) -> list[str]:
        """Their names, in a domain whose features have any."""
        return []

    @abstractmethod
    def examples_file(self, dataset: Dataset, examples: Sequence[Example], texts: Mapping[str, Sequence[str]]) -> bytes:
        """A file with each example's `sample_id`, `label`, `prediction`, `distance`, `clean` and `adversarial`.

        Args:
            dataset: The data that was attacked.
            examples: There may be none.
            texts: More columns, with a text per example.
        """
