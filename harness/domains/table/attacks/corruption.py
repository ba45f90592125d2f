"""Damage to a table as an evaluation."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from harness.attacks.corrupting import Corrupting
from harness.core.dataset import Dataset
from harness.core.errors import Incompatible, described
from harness.domains.table.attacks.base import schema_of
from harness.domains.table.corruptions import EDITION
from harness.domains.table.domain import TABLES
from harness.models.classifier import Classifier
from harness.models.failures import ModelFailure
from harness.protocol.batch import AttackBatch, Proposal


class Corruption(Corrupting):
    """Damages each row, at five severities. Values keep to their types and bounds, but not to the constraints.

    Kinds:
        missing_fields: Empties 5, 10, 20, 35 or 50% of the cells. It is skipped for a model that fails on gaps.
        wrong_categories: Replaces 5, 10, 20, 35 or 50% of the categories by others.
        numeric_noise: Adds Gaussian noise to every number, of 0.05, 0.1, 0.2, 0.35 or 0.5 times its column's standard
            deviation.
    """

    domain = TABLES

    def identity(self, dataset: Dataset) -> str:
        # This refuses a folder of published corruptions before any work is done.
        self.domain.bound_to(dataset).corrupted_split(dataset.test, self.name, 1, self.published)
        return f"{self.version}+{EDITION}"

    def propose(self, model: Classifier, batch: AttackBatch, budgets: Sequence[float]) -> Iterator[Proposal]:
        kinds = {feature.is_category for feature in schema_of(batch).features if feature.low < feature.high}
        if self.name != "missing_fields" and (self.name == "wrong_categories") not in kinds:
            raise Incompatible(f"{self.label} would change nothing, since the table has no such feature. Name another.")
        for proposal in super().propose(model, batch, budgets):
            if self.name == "missing_fields":
                self._require_gaps_taken(model, proposal.change)
            yield proposal

    def could_not_change(self, batch: AttackBatch, corrupted: Tensor) -> NDArray[np.bool_]:
        """Flag the rows with gaps in every cell that the corruption damages.

        A row that the draws spare is part of the severity.
        """
        damaged = [
            self.name == "missing_fields"
            or (feature.low < feature.high and feature.is_category == (self.name == "wrong_categories"))
            for feature in schema_of(batch).features
        ]
        return np.isnan(batch.inputs.cpu().numpy()[:, damaged]).all(1)

    def _require_gaps_taken(self, model: Classifier, rows: Tensor) -> None:
        try:
            model.logits(rows)
        except ModelFailure as error:
            raise Incompatible(
                f"{self.label} needs a model that takes gaps, and this one fails on them "
                f"({described(error.__cause__ or error)[:120]}). Give it an imputer, or name another corruption."
            ) from error
