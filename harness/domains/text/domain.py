"""The domain of texts. torch is imported on use, since comparisons need none."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from harness.core.budgets import Measure
from harness.core.dataset import Dataset, Split
from harness.core.errors import HarnessError
from harness.core.examples import Example
from harness.core.illustrations import Illustration
from harness.core.source import DataSource
from harness.domains.examples_jsonl import examples_jsonl
from harness.domains.model_classes import ordered_for
from harness.domains.tabular.records import JSON_SUFFIXES, rows_in
from harness.domains.text import batches
from harness.domains.text.data import datasets
from harness.domains.text.data.advglue import TASKS
from harness.domains.text.data.columns import usual_text_columns
from harness.domains.text.example_diff import marked
from harness.domains.text.noise import NOISES, noisy_split
from harness.domains.text.segments import character_edits, words_changed
from harness.domains.text.settings import TextSource
from harness.domains.text.suggested_attacks import BLACK_BOX_ATTACKS, SUGGESTED_ATTACKS
from harness.domains.text.threats import text_threat
from harness.protocol.domain import Corruptions, Domain, Flags, ModelAtHand
from harness.protocol.threat import Threat

if TYPE_CHECKING:
    import torch
    from torch import Tensor

    from harness.models.classifier import Classifier
    from harness.models.inputs import Adapter

NO_ENCODER = "none"
MEASURES = {
    "characters_changed": "",
    "words_changed": "",
    "similarity": "A high similarity does not show that a text kept its label: read the examples.",
}
NATURAL_NOISE = Corruptions(
    kinds=tuple(NOISES),
    generated="generated",
    generated_note="The noise in the texts was generated here, by rules for English. It may change a text's meaning.",
)


class TextDomain(Domain):
    name = "text"
    sample_name = "text"
    value_name = "character"
    units = "each text, or each pair as a whole"
    settings = TextSource
    audit = "text_audit"
    out_of_scope = "Attacks that add sentences, rephrase or use look-alike characters"
    black_box_attacks = BLACK_BOX_ATTACKS
    suggested_attacks = SUGGESTED_ATTACKS
    corruptions = NATURAL_NOISE
    examples_suffix = ".jsonl"
    # Texts are small and attacks on them slow, so an export should not have to attack again.
    examples_kept = 2000
    most_tested = 1000
    measures = MEASURES

    @property
    def adapter(self) -> "Adapter":
        from harness.domains.text.adapter import TextAdapter

        return TextAdapter()

    def open(self, source: DataSource, data_dir: str | None) -> Dataset:
        return datasets.open_texts(TextSource.of(source))

    def parts(self, source: DataSource, model: Callable[[], ModelAtHand]) -> list[DataSource]:
        return [*datasets.parts_of(TextSource.of(source), model)]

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

    def recognises(self, x: Any, settings: Mapping[str, Any]) -> bool:
        if isinstance(x, str | os.PathLike):
            return Path(x).suffix.lower() in JSON_SUFFIXES
        # Reading an item of anything else, such as a torch Dataset, could change what it gives next.
        if not (isinstance(x, list | tuple | np.ndarray) or hasattr(x, "iloc") or hasattr(x, "column_names")):
            return False
        if not getattr(x, "shape", True) or not len(x):
            return False
        first = rows_in(x.iloc[:1])[0] if hasattr(x, "iloc") else x[0]
        if isinstance(first, Mapping):
            # An image may come with a caption.
            has_image = any(hasattr(value, "getbands") or getattr(value, "ndim", 0) for value in first.values())
            has_other_keys = settings.keys() - TextSource.model_fields.keys()
            return not (has_image or has_other_keys) and bool(usual_text_columns(list(map(str, first))))
        is_pair = isinstance(first, list | tuple | np.ndarray) and len(first) == 2
        return isinstance(first, str) or (is_pair and all(isinstance(part, str) for part in first))

    def from_python(self, x: Any, y: Any, source: DataSource) -> Dataset:
        return datasets.texts_from_python(x, y, TextSource.of(source))

    def source_for(self, model: ModelAtHand, dataset: Dataset) -> DataSource:
        return ordered_for(model, dataset, has_usual_order=TextSource.of(dataset.source).task in TASKS)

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

    def threat(self, norm: Measure) -> Threat:
        return text_threat(norm)

    def measured(self, examples: Sequence[Example], source: DataSource) -> tuple[list[Example], list[str]]:
        clean = [batches.as_text(example.clean) for example in examples]
        changed = [batches.as_text(example.adversarial) for example in examples]
        columns: dict[str, Sequence[float]] = {
            "characters_changed": list(map(character_edits, clean, changed)),
            "words_changed": list(map(words_changed, clean, changed)),
        }
        notes = []
        encoder = TextSource.of(source).encoder
        if examples and encoder and encoder != NO_ENCODER:
            from harness.domains.text.similarity import similarities

            # The attack's results must not be lost for want of an encoder.
            try:
                columns["similarity"] = similarities(encoder, clean, changed)
            except HarnessError as error:
                notes.append(f"Similarity is not measured. {error}")
        rows = [{name: values[index] for name, values in columns.items()} for index in range(len(examples))]
        return [replace(example, measures=row) for example, row in zip(examples, rows, strict=True)], notes

    def flags(self, model: "Callable[[], Classifier]", split: Split, sample_ids: NDArray[np.int64]) -> Flags:
        from harness.domains.text.reader import reader_of

        reader = reader_of(model())
        texts = [batches.as_text(text) for text in split.inputs(sample_ids)]
        flags = {"unknown_words": reader.with_unknown_words(texts), "cut_off": reader.cut_off(texts)}
        return {name: values for name, values in flags.items() if values is not None}

    def notes_on(self, flags: Flags, model_name: str) -> list[str]:
        cut_off = flags.get("cut_off", [])
        if not any(cut_off):
            return []
        return [
            f"{sum(cut_off)} of {len(cut_off)} texts are longer than the limit of {model_name}. It does not read the "
            "rest of them, and no attack edits that."
        ]

    def picture(self, examples: Sequence[Example], norm: str, class_names: Sequence[str]) -> Illustration:
        return [marked(example, class_names) for example in examples]

    def examples_file(self, dataset: Dataset, examples: Sequence[Example], texts: Mapping[str, Sequence[str]]) -> bytes:
        return examples_jsonl(examples, texts)


TEXTS = TextDomain()
