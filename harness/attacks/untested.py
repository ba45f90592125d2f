"""Telling which samples an attack or a corruption left as they were, without testing the model on any change."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from harness.attacks.gradients import WatchedModel
from harness.core.outcomes import Cause
from harness.models.classifier import Classifier


def unchanged_causes(is_unchanged: Tensor | NDArray[np.bool_]) -> NDArray[np.int8]:
    """For `Proposal.causes`."""
    return np.where(torch.as_tensor(is_unchanged).cpu().numpy(), Cause.UNCHANGED, Cause.NONE).astype(np.int8)


def causes_of_one_try(found: Tensor, clean: Tensor) -> NDArray[np.int8]:
    """For an attack that shows the model nothing but its result."""
    return unchanged_causes((found == clean).flatten(1).all(1))


class WatchedForChanges(WatchedModel):
    """For an attack that is not ours. It also notes the rows of which it is shown a changed form."""

    def __init__(self, model: Classifier, goals: Tensor, clean: Tensor) -> None:
        super().__init__(model, goals)
        self._clean = clean.flatten(1)
        self._tried = torch.zeros(len(clean), dtype=torch.bool, device=clean.device)

    def __call__(self, inputs: Tensor) -> Tensor:
        logits = super().__call__(inputs)
        self._note_changes(inputs)
        return logits

    def _note_changes(self, queries: Tensor) -> None:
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
        """For the inputs that the attack returned."""
        return unchanged_causes(~self._tried & (found.flatten(1) == self._clean).all(1))
