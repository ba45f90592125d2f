"""Damage to a table in five severities. Each severity makes the changes of the one below, and more."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from harness.core.dataset import Split
from harness.core.seeds import keyed_seeds
from harness.domains.table.rows.schema import Schema

# The number is raised whenever the damage changes.
EDITION = "generated-1"
# By severity: the share of the cells that is hit, and the size of numeric noise in standard deviations.
SHARES = (0.05, 0.1, 0.2, 0.35, 0.5)


@dataclass(frozen=True)
class DamagedRows:
    """Values stay within their bounds and types. Constraints and mutability bind an attacker, and not an accident."""

    clean: Split
    schema: Schema
    kind: str
    severity: int

    def __getitem__(self, chosen: NDArray[Any] | slice) -> NDArray[Any]:
        sample_ids = np.arange(len(self.clean))[chosen]
        rows = self.clean.inputs(sample_ids)
        share = SHARES[self.severity - 1]
        is_hit = self._uniform(sample_ids, "hit") < share
        if self.kind == "missing_fields":
            return np.where(is_hit, np.nan, rows)
        low, high = self.schema.low.numpy(), self.schema.high.numpy()
        is_category = self.schema.is_category.numpy()
        draws = self._uniform(sample_ids, "value")
        if self.kind == "wrong_categories":
            others = (rows + 1 + np.floor(draws * high)) % (high + 1).clip(1)
            return np.where(is_hit & is_category, others, rows)
        noisy = rows + share * self._deviations * ndtri(draws)
        noisy = np.where(self.schema.is_whole.numpy(), noisy.round(), noisy)
        return np.where(is_category, rows, noisy.clip(np.minimum(low, rows), np.maximum(high, rows)))

    @cached_property
    def _deviations(self) -> NDArray[Any]:
        return np.ma.masked_invalid(self.clean.inputs(slice(None))).std(0).filled(0)

    def _uniform(self, sample_ids: NDArray[Any], purpose: str) -> NDArray[Any]:
        """Draw one number between 0 and 1 for each cell."""
        seeds = keyed_seeds(self.kind, purpose, sample_ids[:, None], np.arange(len(self.schema.features)))
        return ((seeds >> np.uint64(12)) + 0.5) / 2**52
