"""Telling which samples an attack or a corruption left as they were, without testing the model on any change."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from harness.core.outcomes import Cause


def unchanged_causes(is_unchanged: Tensor | NDArray[np.bool_]) -> NDArray[np.int8]:
    """For `Proposal.causes`."""
    return np.where(torch.as_tensor(is_unchanged).cpu().numpy(), Cause.UNCHANGED, Cause.NONE).astype(np.int8)


class ChangesTried:
    """Notes the rows of which code that we cannot read showed the model a changed form."""

    def __init__(self, clean: Tensor) -> None:
        self._clean = clean.flatten(1)
        self._tried = torch.zeros(len(clean), dtype=torch.bool, device=clean.device)

    def note(self, queries: Tensor) -> None:
        """A query is a form of the row in its place if the call holds all rows, and otherwise of the nearest."""
        if self._tried.all() or not len(queries) or queries[0].numel() != self._clean.shape[1]:
            return
        queries = queries.detach().flatten(1).to(self._clean)
        if len(queries) == len(self._clean):
            self._tried |= (queries != self._clean).any(1)
            return
        distances = torch.cdist(queries, self._clean, compute_mode="donot_use_mm_for_euclid_dist")
        least = distances.amin(1, keepdim=True)
        self._tried |= ((distances == least) & (least > 0)).any(0)

    def causes(self, found: Tensor) -> NDArray[np.int8]:
        """For the inputs that the code returned."""
        return unchanged_causes(~self._tried & (found.flatten(1) == self._clean).all(1))
