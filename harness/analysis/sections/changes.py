"""The stored examples of each attack, and how much they changed their samples in the measures of the domain."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from harness.analysis.select.evidence import Column, Evidence
from harness.core.examples import Example, examples_at
from harness.core.outcomes import Status
from harness.stats.estimates import Interval
from harness.stats.intervals import ALPHA
from harness.store.records.evaluations import load_examples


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


def change_rows(evidence: Evidence) -> tuple[list[ChangeRow], list[FeatureRow]]:
    """The sizes of the changes, and the features that they use, the most used first."""
    changes, features = [], []
    for column in evidence.columns if evidence.domain.display.measures else ():
        label = column.choice.label
        for index, name in enumerate(evidence.names):
            examples = successes(evidence, column, index)
            uses = Counter(
                feature for example in examples for feature in evidence.domain.display.changed_features(example)
            )
            features += [
                FeatureRow(name, label, used, count, count / len(examples)) for used, count in uses.most_common()
            ]
            for measure in evidence.domain.display.measures:
                if values := [example.measures[measure] for example in examples if measure in example.measures]:
                    changes.append(_change_row(name, label, measure, values))
    return changes, features


def successes(evidence: Evidence, column: Column, model_index: int) -> list[Example]:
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


def first_examples(evidence: Evidence, column: Column, names: Sequence[str]) -> tuple[str, list[Example]] | None:
    """The first of these models that has stored examples under the attack, and those examples."""
    for name in names:
        for run in column.runs[evidence.names.index(name)]:
            stored = load_examples(evidence.catalogue.store, run.run_id)
            if examples := examples_at(stored, column.choice.budget, minimises=column.choice.attack.minimises):
                return name, examples
    return None


def _change_row(model: str, attack: str, measure: str, values: list[float]) -> ChangeRow:
    count = len(values)
    mean = float(np.mean(values))
    interval = None
    if count > 1:
        margin = float(stdtrit(count - 1, 1 - ALPHA / 2) * np.std(values, ddof=1) / np.sqrt(count))
        # With a few successes, Student's interval can reach beyond what the measure can be.
        interval = (max(mean - margin, min(0, *values)), mean + margin)
    return ChangeRow(model, attack, measure, count, mean, interval, float(np.median(values)))
