"""The fingerprint of one evaluation of a served model: inputs that its attack tried or ended on, with their answers.

A filter in front of a model leaves its answers to clean samples as they were, so only such inputs can show it.
"""

import random
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from harness.attacks.batch import AttackBatch, Proposal
from harness.core.outcomes import Records, Status
from harness.models.classifier import Classifier
from harness.models.served.fingerprint import Exchange, Fingerprint, recording

# How many inputs it holds of each kind. A try that fails often ends where it began, so the search is sampled too.
ROOM = {"broken": 8, "held": 4, "searched": 12}
MOST_EXCHANGES = sum(ROOM.values())


class RunFingerprint:
    def __init__(self, of_model: Fingerprint, resumed: list[Exchange], *, searches: bool) -> None:
        self.fingerprint = replace(of_model, exchanges=resumed)
        # That as a file. It is empty while there is no exchange.
        self.content = self.fingerprint.to_bytes() if resumed else b""
        # A label or a rounded score beside a boundary can differ between two replicas of one model.
        self.is_telling = of_model.is_telling
        self._room = dict(ROOM) if self.is_telling else dict.fromkeys(ROOM, 0)
        self._searches = searches
        # For each kind, a random choice of the present call's inputs: their lots, and how to ask about each.
        self._chosen: dict[str, list[tuple[float, Callable[[], object]]]] = {kind: [] for kind in ROOM}
        self._lots = random.Random(0)
        self._model: Classifier | None = None

    def watching(self, model: Classifier) -> Classifier:
        self._model = model

        def function(inputs: Tensor) -> Tensor:
            self._offer("searched", model.function, inputs, self._lots.randrange(len(inputs)))
            return model.function(inputs)

        if not self._searches:
            return model
        watched = replace(model, function=function)
        watched.clean_predictions = model.clean_predictions
        return watched

    def observe(self, batch: AttackBatch, proposal: Proposal, trials: Records, budget: float) -> None:
        assert self._model is not None
        for row in np.flatnonzero(np.isin(trials["status"], (Status.BROKEN, Status.HELD))).tolist():
            kind = "broken" if np.isfinite(trials["distance"][row]) else "held"
            self._offer(kind, self._model.logits, proposal.inputs, row)

    @torch.no_grad()
    def ask(self) -> None:
        """After a call of the attack. Each input gets a request of its own, as it will when it is sent again."""
        exchanges = self.fingerprint.exchanges
        known = len(exchanges)
        for kind, chosen in self._chosen.items():
            with recording() as new:
                for _, ask in chosen[: MOST_EXCHANGES - len(exchanges)]:
                    ask()
            exchanges += [exchange for exchange in new if np.isfinite(exchange.outputs).all()]
            self._room[kind] -= len(chosen)
            chosen.clear()
        if len(exchanges) > known:
            self.content = self.fingerprint.to_bytes()

    def _offer(self, kind: str, function: Callable[[Tensor], Tensor], inputs: Tensor, row: int) -> None:
        if self._room[kind]:
            chosen = self._chosen[kind]
            chosen.append((self._lots.random(), partial(function, inputs[row : row + 1].detach().clone())))
            chosen.sort(key=lambda entry: entry[0])
            del chosen[self._room[kind] :]
