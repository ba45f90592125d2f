"""The model as another author's attack gets it. A watch on its calls tells whether the attack tested each row."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from harness.attacks.gradients import unusable
from harness.models.classifier import Classifier
from harness.protocol.batch import unchanged_causes
from harness.protocol.goal import Goal


class WatchedModel:
    """A classifier for another library's attack. Averages a random model, and notes what the attack got from it.

    Rows can be told apart only in calls that hold all of them.
    """

    def __init__(self, model: Classifier, goal: Goal) -> None:
        self._model = model
        self._goal = goal
        self._blind: Tensor | None = None
        # Whether each gradient that was taken of only some rows had a usable row.
        self.partial_gradients: set[bool] = set()
        self.ever_fooled = torch.zeros(len(goal), dtype=torch.bool, device=model.device)

    def __call__(self, inputs: Tensor) -> Tensor:
        if inputs.requires_grad:
            inputs = inputs.view_as(inputs)
            inputs.register_hook(self._note)
        if self._model.draws == 1:
            logits = self._model(inputs)
        else:
            logits = torch.stack([self._model(inputs) for _ in range(self._model.draws)]).mean(0)
        if len(inputs) == len(self._goal):
            self.ever_fooled = self.ever_fooled | self._goal.reached(logits.detach())
        return logits

    @property
    def took_whole_gradients(self) -> bool:
        return self._blind is not None

    def never_had_a_gradient(self) -> Tensor:
        return torch.zeros_like(self.ever_fooled) if self._blind is None else self._blind

    def _note(self, gradient: Tensor) -> None:
        blind = unusable(gradient)
        if len(blind) == len(self._goal):
            self._blind = blind if self._blind is None else self._blind & blind
        else:
            self.partial_gradients.add(not blind.all())


class WatchedForChanges(WatchedModel):
    """For an attack that is not ours. It also notes the rows of which it is shown a changed form."""

    def __init__(self, model: Classifier, goal: Goal, clean: Tensor) -> None:
        super().__init__(model, goal)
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
