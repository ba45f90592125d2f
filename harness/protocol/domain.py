"""What a sample is. Comparisons read a domain too, so this does not import torch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from harness.core.behaviour import Access
from harness.core.budgets import SEVERITIES, Measure
from harness.core.dataset import Dataset, Split
from harness.core.errors import HarnessError, suggest
from harness.core.examples import EXAMPLES_SHOWN, Example
from harness.core.source import DataSource
from harness.protocol.display import Display
from harness.protocol.opening import DataOpener
from harness.protocol.suggested_attacks import Purpose, SuggestedAttack
from harness.protocol.threat import Threat

if TYPE_CHECKING:
    import torch
    from torch import Tensor

    from harness.models.classifier import Reader
    from harness.models.inputs import Adapter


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
        """Read the value of `dataset.corruption`."""
        kind, _, severity = text.partition("@")
        if severity not in map(str, self.severities):
            example = kind if kind in self.kinds else self.kinds[0]
            raise HarnessError(
                f"Cannot read dataset.corruption={text}. Write KIND@SEVERITY, from {example}@1 to {example}@5."
            )
        return self.require_kind(kind), int(severity)


class Domain(ABC):
    """Makes batches of its samples, and says which are valid. Its parts open data, fit models and show examples."""

    name: ClassVar[str]
    # The word for one sample, as in "row".
    sample_name: ClassVar[str]
    # Whether a sample is an array of real numbers. The harness trains and probes only models of those.
    continuous: ClassVar[bool] = False
    # The most samples on which a new model's accuracy is tested, where their shape does not say what that costs.
    most_tested: ClassVar[int | None] = None
    # The attacks to name for a model that shows only scores, or only labels.
    black_box_attacks: ClassVar[Mapping[Access, Sequence[str]]]
    suggested_attacks: ClassVar[Mapping[Purpose, SuggestedAttack]]
    # By the `norm` in an attack's traits.
    threats: ClassVar[Mapping[Measure, Callable[[Measure], Threat]]]
    corruptions: ClassVar[Corruptions]
    # How many examples a run stores for each budget.
    examples_kept: ClassVar[int] = EXAMPLES_SHOWN
    data: ClassVar[DataOpener]
    display: ClassVar[Display]

    @property
    @abstractmethod
    def adapter(self) -> "Adapter":
        """What models need to know of the domain. Asking for it imports torch."""

    def bound_to(self, dataset: Dataset) -> "Domain":
        """Return the domain for this data. A table's batches and threats depend on its schema."""
        return self

    def corrupted(self, clean: Dataset, source: DataSource) -> Dataset:
        """Return `clean` with the corruption that `source` asks for."""
        kind, severity = self.corruptions.kind_and_severity(str(source.corruption))
        test = self.corrupted_split(clean.test, kind, severity, source.published)
        if clean.test.label_sets:
            test = replace(test, label_sets=clean.test.label_sets)
        name = f"{clean.name}+{source.corruption}"
        if source.published:
            name += "-published"
        return replace(clean, name=name, source=source, read=lambda split: test if split == "test" else clean.train)

    @abstractmethod
    def corrupted_split(self, split: Split, kind: str, severity: int, published: str | None) -> Split:
        """Return the corrupted samples, which are the same for every model. `published` is a folder of them."""

    @abstractmethod
    def batch(self, split: Split, sample_ids: NDArray[np.int64], device: "torch.device") -> "Tensor":
        """Return these samples as a classifier takes them."""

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
        """Return the classes that an attack may aim at. With the labels 1 and 2, a model may have no class 0."""
        present = np.unique(split.labels)
        return present if len(present) > 1 else np.arange(max(2, int(present[0]) + 1))

    def sample(self, batch: "Tensor", row: int) -> Any:
        """Return one row of a batch as examples hold it. An array of such samples makes a `Split`."""
        return batch[row].cpu().numpy().copy()

    def with_rows(self, batch: "Tensor", rows: "Tensor", others: "Tensor") -> "Tensor":
        """Return the batch with `others` in these rows. The batch itself may be changed."""
        batch[rows] = others
        return batch

    def as_stored(self, example: Example, reader: "Reader | None") -> Example:
        """Return the example without the parts of its sample that a model with this reader does not get."""
        return example

    def completed(self, example: Example, split: Split) -> Example:
        """Return a stored example with what `as_stored` left out taken from the data."""
        return example

    @abstractmethod
    def valid(self, batch: "Tensor") -> "Tensor":
        """Say for each row whether such a sample could exist."""

    def threat(self, norm: Measure) -> Threat:
        return self.threats[norm](norm)

    def least_budget(self, norm: Measure) -> float:
        """Return a round budget that lets something move, where the data changes only in steps. Otherwise it is 0."""
        return 0
