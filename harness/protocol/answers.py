"""Whether a black box answered all of a search. A sample has not held against a query that got no answer."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from harness.core.behaviour import Access
from harness.core.outcomes import Cause
from harness.models.classifier import Classifier
from harness.protocol.batch import Proposal
from harness.protocol.traits import Traits


def searches_a_black_box(traits: Traits, offered: Access) -> bool:
    """Return whether the attack works by asking a model that shows only this much."""
    return offered != "gradients" and traits.queries_the_model(offered)


class AnswerWatch:
    """Sees the queries of one call of an attack, which `model` takes."""

    def __init__(self, model: Classifier) -> None:
        self._plain = model
        self.model = replace(model, function=self._answer)
        # The first and the latest queries that got no answer.
        self._unanswered: list[Tensor] = []

    def marked(self, proposal: Proposal) -> Proposal:
        """Nothing tells which row a query was for, so all rows of the call fail unless they are broken."""
        if not self._has_lost_answers():
            return proposal
        return replace(proposal, causes=np.full(len(proposal.change), Cause.NAN_OUTPUT, np.int8))

    def _answer(self, inputs: Tensor) -> Tensor:
        logits = self._plain.function(inputs)
        if not logits.isfinite().all():
            self._unanswered[1:] = [inputs[~logits.isfinite().all(1)][:1].detach().clone()]
        return logits

    @torch.no_grad()
    def _has_lost_answers(self) -> bool:
        """NaN that comes again for the same input is the model's own. A metered model is not asked again."""
        model = self._plain
        if model.metered:
            return bool(self._unanswered)
        again = (model.function(query.repeat_interleave(model.tile, 0)) for query in self._unanswered)
        return any(logits.isfinite().all() for logits in again)
