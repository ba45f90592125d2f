"""The accuracy that a solver has proved, apart from that which is merely unbroken."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from harness.analysis.accuracy import WorstCase
from harness.analysis.display import CardPart, Table
from harness.analysis.document import StoredDocument
from harness.analysis.estimates import Estimate, mean_estimate
from harness.analysis.next_attack import untested
from harness.analysis.sections.base import Section, SectionInputs
from harness.analysis.wording import estimate_in_words, estimate_text
from harness.attacks.follow_ups import Purpose
from harness.core.outcomes import Status
from harness.stats.intervals import Scores


@dataclass(frozen=True)
class ProofRow:
    model: str
    threat: str
    # Of the samples that the model gets right. A sample that any attack under this threat broke is broken.
    proved_safe: int
    broken: int
    unknown: int
    proved_accuracy: Estimate
    unbroken_accuracy: Estimate


@dataclass(frozen=True)
class ProofSection(Section):
    proofs: list[ProofRow]

    @classmethod
    def compute(cls, inputs: SectionInputs) -> Self:
        accuracy = inputs.accuracy
        # By threat and model: the worst case, and the samples of the prefix that any of its attacks proved safe.
        proofs: dict[tuple[str, int], tuple[WorstCase, NDArray[np.bool_]]] = {}
        for column in inputs.evidence.columns:
            proves, budget = column.choice.attack.method.proves, column.choice.budget
            for index, outcomes in enumerate(column.outcomes):
                if proves or outcomes.has_settled_tries:
                    case = accuracy.worst_case(column, budget)
                    held = outcomes.status(budget, 1)[0] == Status.HELD if proves else outcomes.proved(budget)
                    _, earlier = proofs.get((case.pool.name, index), (case, False))
                    proofs[case.pool.name, index] = case, held[: inputs.evidence.prefix] | earlier
        rows = []
        for (threat, index), (case, held) in proofs.items():
            correct = accuracy.clean[index].low[case.counted]
            unbroken = case.survived[index].high * correct
            proved = held[case.counted] * unbroken
            rows.append(
                ProofRow(
                    model=inputs.evidence.names[index],
                    threat=threat,
                    proved_safe=int(proved.sum()),
                    broken=int((correct - unbroken).sum()),
                    unknown=int((unbroken - proved).sum()),
                    proved_accuracy=mean_estimate(Scores.exact(proved)),
                    unbroken_accuracy=mean_estimate(Scores.exact(unbroken)),
                )
            )
        return cls(rows)

    def tables(self, document: StoredDocument) -> list[Table]:
        rows = [
            [
                row.model,
                row.threat,
                *map(str, (row.proved_safe, row.broken, row.unknown)),
                *map(estimate_text, (row.proved_accuracy, row.unbroken_accuracy)),
            ]
            for row in self.proofs
        ]
        header = ["model", "threat", "proved safe", "broken", "unknown", "proved accuracy", "unbroken accuracy"]
        caption = (
            "Accuracies in %. No attack can take a model below the proved one. The unbroken one counts unknowns too."
        )
        return [Table("Proofs", header, rows, caption, text_columns=2, model_column=0)]

    def card_part(self, document: StoredDocument) -> CardPart:
        summary = [f"Proved accuracy at {row.threat}: {estimate_in_words(row.proved_accuracy)}." for row in self.proofs]
        subject = "Proofs, so what held is merely unbroken. They exist for trees and linear models"
        not_tested = [] if self.proofs else untested(document.domain, Purpose.PROOF, subject)
        return CardPart(tables=self.tables(document), summary=summary, not_tested=not_tested)
