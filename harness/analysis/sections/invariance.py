"""Whether a model gives a sample and its paraphrases the same answer."""

from dataclasses import dataclass
from pathlib import PurePath
from typing import Self

from harness.analysis.display import CardPart, Table
from harness.analysis.document import StoredDocument
from harness.analysis.estimates import Estimate, mean_estimate
from harness.analysis.next_attack import untested
from harness.analysis.sections.base import Section, SectionInputs
from harness.analysis.wording import estimate_in_words, estimate_text
from harness.attacks.follow_ups import Purpose
from harness.core.roles import Role
from harness.stats.answers import same_answers

INVARIANCE_LIMIT = 0.9


@dataclass(frozen=True)
class InvarianceRow:
    model: str
    file: str
    # The most that were tried for a sample.
    paraphrases: int
    # Those that have any.
    samples: int
    invariance: Estimate


@dataclass(frozen=True)
class InvarianceSection(Section):
    invariance: list[InvarianceRow]

    @classmethod
    def compute(cls, inputs: SectionInputs) -> Self:
        evidence = inputs.evidence
        rows = []
        for model in evidence.models:
            for runs in evidence.runs_by_attack(model, Role.PARAPHRASE).values():
                outcomes = evidence.catalogue.outcomes(runs)
                file = PurePath(runs[-1].attack.settings["path"]).name
                for budget in sorted(outcomes.trials):
                    same = same_answers(outcomes.predictions(budget, evidence.samples_wanted), outcomes.samples)
                    if len(same.low):
                        rows.append(InvarianceRow(model.name, file, int(budget), len(same.low), mean_estimate(same)))
        return cls(rows)

    def tables(self, document: StoredDocument) -> list[Table]:
        rows = [
            [row.model, row.file, str(row.paraphrases), str(row.samples), estimate_text(row.invariance)]
            for row in self.invariance
        ]
        header = ["model", "file", "paraphrases each", "samples", "invariance"]
        caption = (
            "In %: the samples whose paraphrases all get the answer that they get, right or wrong. "
            "A paraphrase that lost the meaning counts against the model too."
        )
        return [Table("Paraphrases", header, rows, caption, text_columns=2, model_column=0)]

    def card_part(self, document: StoredDocument) -> CardPart:
        summary = [
            f"Same answer on up to {row.paraphrases} paraphrases from {row.file}: {estimate_in_words(row.invariance)}."
            for row in self.invariance
        ]
        safeguards = []
        if any(row.invariance.interval[1] < INVARIANCE_LIMIT for row in self.invariance):
            safeguards.append("Paraphrases often change the answer. If they kept the meaning, train on such ones.")
        not_tested = [] if self.invariance else untested(document.domain, Purpose.PARAPHRASE, "Paraphrases")
        return CardPart("Paraphrases", self.tables(document), None, summary, safeguards, not_tested)
