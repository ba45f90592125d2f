"""The user's paraphrases of each text, as an evaluation."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field, PrivateAttr, field_validator

from harness.core.dataset import Dataset, Split
from harness.core.errors import HarnessError
from harness.core.hashing import digest
from harness.core.outcomes import Cause
from harness.core.roles import Role
from harness.domains.text.batches import Text, decode, encode
from harness.domains.text.data.paraphrases import ParaphraseFile
from harness.models.classifier import Classifier
from harness.protocol.attack import Attack
from harness.protocol.batch import AttackBatch, Proposal
from harness.protocol.traits import Method, Traits
from harness.protocol.verify import predict


class Paraphrases(Attack):
    """Tries your own paraphrases of each text, to see whether any changes the model's answer.

    Args:
        eps: The most paraphrases of a text that are tried. Default: all.
        path: A file with a row for each paraphrase, which holds it and the id or the original of the text that it
            rewords. The attack needs one.
    """

    kind = "paraphrases"
    path: Annotated[str, Field(validate_default=True)] = ""
    _file: ParaphraseFile = PrivateAttr()

    @field_validator("path", mode="before")
    @classmethod
    def _absolute(cls, path: Any) -> str:
        if not path:
            raise HarnessError("attack=paraphrases needs their file. Add attack.path=FILE.")
        return str(Path(path).expanduser().absolute())

    def model_post_init(self, context: Any) -> None:
        self._file = ParaphraseFile(Path(self.path))

    @property
    def traits(self) -> Traits:
        return Traits(
            norm="paraphrases",
            access="labels",
            deterministic=True,
            role=Role.PARAPHRASE,
            method=Method(),
        )

    @property
    def default_budgets(self) -> tuple[float, tuple[float, ...]]:
        return float(self._file.most), ()

    def identity(self, dataset: Dataset) -> str:
        self._file.require_labels_of(dataset)
        return f"{self.version}+{digest(sorted(self._file.by_sample(dataset.test).items()))[:16]}"

    def most_queries(self, budget: float, draws: int) -> int | None:
        return (1 + int(budget)) * draws

    def propose(self, model: Classifier, batch: AttackBatch, budgets: Sequence[float]) -> Iterator[Proposal]:
        assert isinstance(batch.split, Split)
        by_sample = self._file.by_sample(batch.split)
        answers = predict(model, batch.inputs, batch.labels).classes
        for budget in budgets:
            lists = [by_sample.get(sample_id, [])[: int(budget)] for sample_id in batch.sample_ids.tolist()]
            chosen, queries = _first_changes(model, batch, answers, lists)
            causes = np.array([Cause.NONE if texts else Cause.NO_PARAPHRASE for texts in lists], np.int8)
            yield Proposal(encode(chosen).to(model.device), torch.tensor(queries), causes=causes)


def _first_changes(
    model: Classifier, batch: AttackBatch, answers: torch.Tensor, lists: list[list[Text]]
) -> tuple[list[Text], list[int]]:
    """Return, per row, the first paraphrase that gets another answer, or else the last; and how many were tried."""
    chosen = decode(batch.inputs)
    queries = [0] * len(batch)
    rows = [row for row, texts in enumerate(lists) if texts]
    while rows:
        for row in rows:
            chosen[row] = lists[row][queries[row]]
            queries[row] += 1
        predictions = predict(model, encode([chosen[row] for row in rows]).to(model.device), batch.labels[rows]).classes
        same = (predictions == answers[rows]).tolist()
        rows = [row for row, is_same in zip(rows, same, strict=True) if is_same and queries[row] < len(lists[row])]
    return chosen, queries
