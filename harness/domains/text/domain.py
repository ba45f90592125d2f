"""The domain of texts. torch is imported on use, since comparisons need none."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from harness.core.budgets import Measure
from harness.core.dataset import Dataset, Split
from harness.core.errors import HarnessError
from harness.core.source import DataSource
from harness.domains.text import batches
from harness.domains.text.corruptions.noise import NOISES, noisy_split
from harness.domains.text.display import TextDisplay
from harness.domains.text.opening import TextOpener
from harness.domains.text.suggested_attacks import BLACK_BOX_ATTACKS, SUGGESTED_ATTACKS
from harness.domains.text.threats import THREATS, AppendedWords
from harness.protocol.domain import Corruptions, Domain
from harness.protocol.threat import Threat

if TYPE_CHECKING:
    import torch
    from torch import Tensor

    from harness.models.inputs import Adapter

NATURAL_NOISE = Corruptions(
    kinds=tuple(NOISES),
    generated="generated",
    generated_note="The noise in the texts was generated here, by rules for English. It may change a text's meaning.",
)


class Texts(Domain):
    name = "text"
    sample_name = "text"
    black_box_attacks = BLACK_BOX_ATTACKS
    suggested_attacks = SUGGESTED_ATTACKS
    threats = THREATS
    data = TextOpener()
    display = TextDisplay()
    corruptions = NATURAL_NOISE
    # Texts are small and attacks on them slow, so an export should not have to attack again.
    examples_kept = 2000
    most_tested = 1000

    def __init__(self, class_names: tuple[str, ...] = ()) -> None:
        self.class_names = class_names

    def bound_to(self, dataset: Dataset) -> Domain:
        return Texts(dataset.output_names)

    def threat(self, norm: Measure) -> Threat:
        threat = super().threat(norm)
        return replace(threat, class_names=self.class_names) if isinstance(threat, AppendedWords) else threat

    @property
    def adapter(self) -> "Adapter":
        from harness.domains.text.models.adapter import TextAdapter

        return TextAdapter()

    def corrupted(self, clean: Dataset, source: DataSource) -> Dataset:
        noisy = super().corrupted(clean, source)
        rows = (np.array([row]) for row in range(len(clean.test)))
        if all(np.array_equal(noisy.test.inputs(row), clean.test.inputs(row)) for row in rows):
            raise HarnessError(f"dataset.corruption={source.corruption} changes none of the texts. Name another.")
        return noisy

    def corrupted_split(self, split: Split, kind: str, severity: int, published: str | None) -> Split:
        if published:
            raise HarnessError("Texts have no published corruptions. Leave published out.")
        return noisy_split(split, kind, severity)

    def batch(self, split: Split, sample_ids: NDArray[np.int64], device: "torch.device") -> "Tensor":
        return batches.encode(split.inputs(sample_ids).tolist()).to(device)

    def to_user(self, batch: "Tensor") -> list[str | batches.Text]:
        return [batches.as_sample(text) for text in batches.decode(batch)]

    def _batch_of(self, samples: Any, like: "Tensor | None", any_count: bool) -> "Tensor":
        return batches.encode_checked(samples, None if like is None else like.shape[1])

    def sample(self, batch: "Tensor", row: int) -> Any:
        return batches.as_sample(batches.decode(batch[row : row + 1])[0])

    def with_rows(self, batch: "Tensor", rows: "Tensor", others: "Tensor") -> "Tensor":
        batch = batches.widened(batch, others.shape[2])
        return super().with_rows(batch, rows, batches.widened(others, batch.shape[2]))

    def valid(self, batch: "Tensor") -> "Tensor":
        return batch.new_tensor([batches.is_valid(text) for text in batches.decode(batch)]).bool()


TEXTS = Texts()
