"""Measuring and showing the changes to texts."""

from collections.abc import Sequence
from dataclasses import replace

from harness.core.errors import HarnessError
from harness.core.examples import Example
from harness.core.source import DataSource
from harness.domains.marked_display import MarkedDisplay
from harness.domains.text import batches
from harness.domains.text.example_diff import difference
from harness.domains.text.language.disguises import KINDS
from harness.domains.text.language.segments import character_edits, words_changed
from harness.domains.text.settings import TextSource
from harness.domains.text.threats import Disguises
from harness.protocol.display import Line

NO_ENCODER = "none"
MEASURES = {
    "characters_changed": "",
    "words_changed": "",
    "similarity": "A high similarity does not show that a text kept its label: read the examples.",
}
KINDS_BY_NORM = {"disguise": KINDS}
UNDONE_BY = {"lookalike": "normalise", "invisible": "normalise"}


class TextDisplay(MarkedDisplay):
    units = "each text, or each pair as a whole"
    audit = "text_audit"
    out_of_scope = "Attacks that rephrase, add whole sentences or give a language model instructions"
    measures = MEASURES
    kinds = KINDS_BY_NORM
    undone_by = UNDONE_BY

    def assumed(self, source: DataSource) -> str:
        return "A changed text keeps its meaning, which no one has checked."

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
            from harness.domains.text.language.similarity import similarities

            # The attack's results must not be lost for want of an encoder.
            try:
                columns["similarity"] = similarities(encoder, clean, changed)
            except HarnessError as error:
                notes.append(f"Similarity is not measured. {error}")
        rows = [{name: values[index] for name, values in columns.items()} for index in range(len(examples))]
        return [replace(example, measures=row) for example, row in zip(examples, rows, strict=True)], notes

    def sufficient_kinds(self, example: Example) -> list[str]:
        clean, changed = batches.as_text(example.clean), batches.as_text(example.adversarial)
        return [kind for kind in KINDS if Disguises("disguise", (kind,)).distance(clean, changed) <= example.budget]

    def lines(self, example: Example) -> list[Line]:
        return list(map(difference, batches.as_text(example.clean), batches.as_text(example.adversarial)))

    def caption(self, example: Example, class_names: Sequence[str]) -> str:
        similarity = f", similarity {example.measures['similarity']:.2f}" if "similarity" in example.measures else ""
        return super().caption(example, class_names) + similarity
