"""Every adversarial example of a stored model, as a file. This imports torch."""

import os
from dataclasses import dataclass

from harness.analysis.display import Table
from harness.analysis.export import Attacked
from harness.analysis.subsets import note_if_few
from harness.analysis.wording import counted
from harness.api.stored_examples import StoredExamples
from harness.attacks.domain import Domain
from harness.core.dataset import Dataset, class_name
from harness.core.examples import Example
from harness.report.files import checked_report_path, write_report
from harness.report.text import plain_table


@dataclass(frozen=True, repr=False)
class Export:
    model: str
    domain: Domain
    dataset: Dataset
    class_names: list[str]
    # One per sample, in the order of their ids, each with the attack that made it.
    examples: list[tuple[Example, str]]
    counts: Table
    warnings: list[str]
    notes: list[str]

    def __repr__(self) -> str:
        headline = f"{counted(len(self.examples), 'verified example')} for {self.model} on {self.dataset.name}"
        remarks = [f"Warning: {warning}" for warning in self.warnings] + [f"Note: {note}" for note in self.notes]
        return "\n\n".join(filter(None, [headline, plain_table(self.counts), "\n".join(remarks)]))

    def write(self, path: str | os.PathLike[str]) -> None:
        target = checked_report_path(path, [self.domain.examples_suffix])
        examples = [example for example, _ in self.examples]
        texts = {"attack": [attack for _, attack in self.examples]}
        if self.class_names:
            texts["label_name"] = [class_name(self.class_names, example.label) for example in examples]
            texts["prediction_name"] = [class_name(self.class_names, example.prediction) for example in examples]
        if paths := self.dataset.test.paths:
            texts["path"] = [paths[example.sample_id] for example in examples]
        write_report(target, self.domain.examples_file(self.dataset, examples, texts))


def make_export(stored: StoredExamples, *, all_samples: bool) -> Export:
    """A sample that several attacks broke gets the example of the first.

    Args:
        stored: Holds the evidence on one model.
        all_samples: Take every sample that was attacked, and not only as many as the evidence was asked for.
    """
    evidence = stored.evidence
    examples: dict[int, tuple[Example, str]] = {}
    rows = []
    warnings = []
    notes = []
    for column in evidence.columns:
        selector = column.choice.selector
        attacked = Attacked(column, None if all_samples else evidence.samples_wanted)
        recovered = stored.of(0, column, [sample_id for sample_id in attacked.broken if sample_id not in examples])
        examples |= {example.sample_id: (example, selector) for example in recovered.examples}
        warnings += recovered.disagreements
        counts = [attacked.samples, attacked.clean_errors, attacked.held, attacked.unknown, len(attacked.broken)]
        rows.append([selector, *map(str, counts), str(len(recovered.examples))])
        notes += note_if_few(evidence, column, attacked.samples)
    caption = "Stored outcomes on the first samples of the order. A sample is broken if any repeat broke it."
    if len(rows) > 1:
        caption += "\nIt is exported once, from the first attack that did."
    header = ["attack", "samples", "clean errors", "held", "unknown", "broken", "exported"]
    return Export(
        model=evidence.names[0],
        domain=evidence.domain,
        dataset=stored.dataset,
        class_names=evidence.class_names,
        examples=[examples[sample_id] for sample_id in sorted(examples)],
        counts=Table("Examples", header, rows, caption),
        warnings=warnings,
        notes=notes + evidence.notes + evidence.damage_notes,
    )
