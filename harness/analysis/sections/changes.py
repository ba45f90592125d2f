"""How much the successes of each attack changed their samples, in the measures of the domain."""

from collections import Counter
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from scipy.special import stdtrit

from harness.analysis.display import CardPart, Table
from harness.analysis.document import StoredDocument
from harness.analysis.estimates import Interval
from harness.analysis.evidence import Column, Evidence
from harness.analysis.row_fields import NOT_IN_JSON
from harness.analysis.sections.base import Section, SectionInputs
from harness.analysis.wording import MISSING
from harness.core.examples import Example, examples_at
from harness.core.illustrations import MARKS_CAPTION
from harness.core.outcomes import Status
from harness.stats.intervals import ALPHA
from harness.store.evaluations import load_examples

EXAMPLES_ON_CARD = 3
FEATURES_NAMED = 5


@dataclass(frozen=True)
class ChangeRow:
    model: str
    attack: str
    measure: str
    successes: int
    mean: float
    # None for a single success.
    mean_interval: Interval | None
    median: float


@dataclass(frozen=True)
class FeatureRow:
    model: str
    attack: str
    feature: str
    # The successes that changed it, and their share of all.
    successes: int
    share: float


@dataclass(frozen=True)
class ChangeSection(Section):
    changes: list[ChangeRow]
    # The most used first.
    features: list[FeatureRow]
    # A few of the first model's, by the attack's label.
    examples: Annotated[dict[str, list[Example]], NOT_IN_JSON]

    @classmethod
    def compute(cls, inputs: SectionInputs) -> Self:
        evidence = inputs.evidence
        if not evidence.domain.measures:
            return cls([], [], {})
        rows = []
        features = []
        shown: dict[str, list[Example]] = {}
        for column in evidence.columns:
            for index, name in enumerate(evidence.names):
                examples = _successes(evidence, column, index)
                shown.setdefault(column.choice.label, examples[:EXAMPLES_ON_CARD])
                uses = Counter(feature for example in examples for feature in evidence.domain.changed_features(example))
                for feature, count in uses.most_common():
                    features.append(FeatureRow(name, column.choice.label, feature, count, count / len(examples)))
                for measure in evidence.domain.measures:
                    if values := [example.measures[measure] for example in examples if measure in example.measures]:
                        rows.append(_change_row(name, column.choice.label, measure, values))
        return cls(rows, features, shown)

    def tables(self, document: StoredDocument) -> list[Table]:
        return [self._size_table(document), self._feature_table(document)]

    def _feature_table(self, document: StoredDocument) -> Table:
        grouped: dict[tuple[str, str], list[str]] = {}
        for row in self.features:
            grouped.setdefault((row.attack, row.model), []).append(f"{row.feature} {row.share:.0%}")
        rows = [
            [document.attack_by_label[attack].heading, model, ", ".join(uses[:FEATURES_NAMED])]
            for (attack, model), uses in grouped.items()
        ]
        caption = (
            "The share of the successes that changed each feature. Changes that a success did not need are undone."
        )
        header = ["attack", "model", "features"]
        return Table("Features that the attacks use most", header, rows, caption, text_columns=3, model_column=1)

    def _size_table(self, document: StoredDocument) -> Table:
        measures = dict.fromkeys(row.measure for row in self.changes)
        grouped: dict[tuple[str, str], dict[str, ChangeRow]] = {}
        for row in self.changes:
            grouped.setdefault((row.attack, row.model), {})[row.measure] = row
        rows = []
        for (attack, model), by_measure in grouped.items():
            successes = max(row.successes for row in by_measure.values())
            cells = [_mean_text(by_measure.get(measure)) for measure in measures]
            rows.append([document.attack_by_label[attack].heading, model, str(successes), *cells])
        header = ["attack", "model", "successes", *(measure.replace("_", " ") for measure in measures)]
        cautions = (document.domain.measures[measure] for measure in measures)
        caption = " ".join(["Means over one success for each broken sample.", *filter(None, cautions)])
        return Table("Size of the changes", header, rows, caption, text_columns=2, model_column=1)

    def card_part(self, document: StoredDocument) -> CardPart:
        rows = []
        for label, examples in self.examples.items():
            attack = document.attack_by_label[label]
            marked = document.domain.picture(examples, attack.record.norm, document.class_names)
            if not isinstance(marked, bytes):
                rows += [[attack.heading, example.caption, " | ".join(example.plain_lines)] for example in marked]
        table = Table("Examples", ["attack", "sample", "change"], rows, MARKS_CAPTION, text_columns=3)
        return CardPart("What the attacks changed", [*self.tables(document), table])


def _successes(evidence: Evidence, column: Column, model_index: int) -> list[Example]:
    """The stored examples of the common samples that were broken."""
    choice = column.choice
    outcomes = column.outcomes[model_index]
    sources = outcomes.sources(choice.budget)
    if not sources:
        return []
    status = outcomes.status(choice.budget, evidence.repeats[column])[:, evidence.common]
    broken = set(outcomes.samples["id"][evidence.common[(status == Status.BROKEN).any(0)]].tolist())
    latest = [run for run in column.runs[model_index] if sources[-1] in run.stored_budgets][-1]
    stored = load_examples(evidence.catalogue.store, latest.run_id)
    examples = examples_at(stored, choice.budget, minimises=choice.attack.minimises)
    return [example for example in examples if example.sample_id in broken]


def _change_row(model: str, attack: str, measure: str, values: list[float]) -> ChangeRow:
    count = len(values)
    mean = float(np.mean(values))
    interval = None
    if count > 1:
        margin = float(stdtrit(count - 1, 1 - ALPHA / 2) * np.std(values, ddof=1) / np.sqrt(count))
        # With a few successes, Student's interval can reach beyond what the measure can be.
        interval = (max(mean - margin, min(0, *values)), mean + margin)
    return ChangeRow(model, attack, measure, count, mean, interval, float(np.median(values)))


def _mean_text(row: ChangeRow | None) -> str:
    if row is None:
        return MISSING
    if row.mean_interval is None:
        return f"{row.mean:.2f}"
    low, high = row.mean_interval
    return f"{row.mean:.2f} [{low:.2f}, {high:.2f}]"
