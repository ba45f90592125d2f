"""What one evaluation sends to a served model or a function, and whether a server stays the same throughout."""

import logging
import random
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from harness.core.dataset import Split
from harness.core.errors import HarnessError
from harness.core.outcomes import Records, Status
from harness.domains.registry import domain_on
from harness.models.classifier import Classifier
from harness.models.served.fingerprint import Exchange, Fingerprint, recording
from harness.models.served.traffic import Traffic
from harness.protocol.answers import searches_a_black_box
from harness.protocol.batch import AttackBatch, Proposal
from harness.protocol.calls import Observer
from harness.protocol.run import Result
from harness.protocol.verify import predict
from harness.runner.models.served import (
    FINGERPRINT_FILE,
    FINGERPRINT_TAG,
    fingerprint_of,
    has_fingerprint,
    require_same_answers,
    still_answers,
)
from harness.runner.request import Case
from harness.runner.resume import Sent, Unfinished
from harness.runner.workspace import Workspace
from harness.store.records.evaluations import Evaluation, load_examples
from harness.store.records.models import StoredModel

logger = logging.getLogger(__name__)

# How many inputs it holds of each kind. A try that fails often ends where it began, so the search is sampled too.
ROOM = {"broken": 8, "held": 4, "searched": 12}
MOST_EXCHANGES = sum(ROOM.values())


class RunFingerprint:
    """Inputs that one evaluation of a served model tried or ended on, with the server's answers.

    A filter in front of a model leaves its answers to clean samples as they were, so only such inputs can show it.
    """

    def __init__(self, of_model: Fingerprint, resumed: list[Exchange], *, searches: bool) -> None:
        self.fingerprint = replace(of_model, exchanges=resumed)
        # That as a file. It is empty while there is no exchange.
        self.content = self.fingerprint.to_bytes() if resumed else b""
        # A label or a rounded score beside a boundary can differ between two replicas of one model.
        self.is_telling = of_model.is_telling
        self._room = dict(ROOM) if self.is_telling else dict.fromkeys(ROOM, 0)
        self._searches = searches
        # For each kind, a random choice of the present call's inputs: each with its lot.
        self._chosen: dict[str, list[tuple[float, Tensor]]] = {kind: [] for kind in ROOM}
        self._lots = random.Random(0)
        self._model: Classifier | None = None

    def watching(self, model: Classifier) -> Classifier:
        self._model = model

        def function(inputs: Tensor) -> Tensor:
            self._offer("searched", inputs, self._lots.randrange(len(inputs)))
            return model.function(inputs)

        if not self._searches:
            return model
        watched = replace(model, function=function)
        watched.clean_predictions = model.clean_predictions
        return watched

    def observe(self, batch: AttackBatch, proposal: Proposal, trials: Records, budget: float) -> None:
        for row in np.flatnonzero(np.isin(trials["status"], (Status.BROKEN, Status.HELD))).tolist():
            kind = "broken" if np.isfinite(trials["distance"][row]) else "held"
            self._offer(kind, batch.threat.rebuild(batch.inputs, proposal.change), row)

    @torch.no_grad()
    def ask(self) -> None:
        """Record the answers to the inputs that were chosen in a call of the attack."""
        exchanges = self.fingerprint.exchanges
        known = len(exchanges)
        for kind, chosen in self._chosen.items():
            by_shape: dict[torch.Size, list[Tensor]] = {}
            for _, sample in chosen[: MOST_EXCHANGES - len(exchanges)]:
                by_shape.setdefault(sample.shape, []).append(sample)
            with recording() as new:
                for samples in by_shape.values():
                    assert self._model is not None
                    # A search's queries have been through the defence already.
                    (self._model.function if kind == "searched" else self._model.logits)(torch.cat(samples))
            exchanges += [exchange for exchange in new if np.isfinite(exchange.outputs).all()]
            self._room[kind] -= len(chosen)
            chosen.clear()
        if len(exchanges) > known:
            self.content = self.fingerprint.to_bytes()

    def _offer(self, kind: str, inputs: Tensor, row: int) -> None:
        if self._room[kind]:
            chosen = self._chosen[kind]
            chosen.append((self._lots.random(), inputs[row : row + 1].detach().clone()))
            chosen.sort(key=lambda entry: entry[0])
            del chosen[self._room[kind] :]


def is_metered(workspace: Workspace, model: StoredModel) -> bool:
    """Whether the model's queries have a limit. Nothing is loaded, so one limited function counts for all in Python."""
    limits_functions = workspace.max_queries or workspace.counts.remote
    return bool(model.spec.served or (limits_functions and model.spec.framework == "python"))


class Meter:
    """The count of one evaluation's queries, and its fingerprint. It passes the progress on to `unfinished`."""

    def __init__(self, case: Case, unfinished: Unfinished) -> None:
        self._case, self._unfinished = case, unfinished
        self._workspace, self._model, self._request = case.workspace, case.model, case.request
        self._origin = case.user_model.origin if case.user_model else case.model.spec.origin
        self._counts = case.workspace.counts
        self._sent_before = self._counts.queries
        self._for_checks = self._counts.queries - self._counts.charged
        self._run = self._run_fingerprint() if case.model.spec.served else None

    @property
    def sent(self) -> Sent:
        earlier = self._unfinished.sent
        return Sent(earlier.queries + self._counts.queries - self._sent_before, earlier.for_checks + self._for_checks)

    @property
    def traffic(self) -> Traffic | None:
        """What the session has sent by now, if the model is metered."""
        return replace(self._workspace.traffic) if is_metered(self._workspace, self._model) else None

    @property
    def files(self) -> dict[str, bytes]:
        return {FINGERPRINT_FILE: self._run.content} if self._run and self._run.content else {}

    @property
    def tags(self) -> dict[str, str]:
        return {FINGERPRINT_TAG: str(len(self._run.fingerprint.exchanges))} if self._run and self.files else {}

    def reusable(self, earlier: list[Evaluation]) -> list[Evaluation]:
        """A server's runs that have no fingerprint are checked by their adversarial examples."""
        store = self._workspace.store
        if not (self._run and self._run.is_telling and earlier) or self._model.behaviour.random:
            return earlier
        if not earlier[-1].stored_budgets or any(has_fingerprint(store, run.run_id) for run in earlier):
            return earlier
        if not (examples := load_examples(store, earlier[-1].run_id)[:MOST_EXCHANGES]):
            # Everything held, perhaps behind a filter that is gone.
            return []
        domain, test = domain_on(self._request.dataset), self._request.dataset.test
        examples = [domain.completed(example, test) for example in examples]
        split = Split(np.stack([one.adversarial for one in examples]), np.array([one.label for one in examples]))
        model = self._case.classifier
        inputs = domain.batch(split, np.arange(len(split)), model.device)
        truth = torch.from_numpy(test.truth(np.array([one.sample_id for one in examples])))
        if predict(model, inputs, truth).classes.tolist() != [one.prediction for one in examples]:
            raise HarnessError(
                f"The server no longer answers the adversarial examples of {self._model.name} as it did, so those "
                "results do not hold for it. To evaluate it as a new model, give model.url and a new model.version."
            )
        return earlier

    @cached_property
    def classifier(self) -> Classifier:
        return self._run.watching(self._case.classifier) if self._run else self._case.classifier

    def observing(self, observe: Observer | None) -> Observer:
        def both(batch: AttackBatch, proposal: Proposal, trials: Records, budget: float) -> None:
            if observe:
                observe(batch, proposal, trials, budget)
            if self._run:
                self._run.observe(batch, proposal, trials, budget)

        return both

    def save(self, new: Result) -> None:
        if self._run:
            self._run.ask()
        self._unfinished.save(new, replace(self.sent, fingerprint=self.files.get(FINGERPRINT_FILE, b"")))

    @contextmanager
    def running(self) -> Iterator[None]:
        try:
            yield
            if self._run and self._counts.queries > self._sent_before:
                assert self._origin is not None
                require_same_answers(self._workspace, self._model, self._origin, self._run.fingerprint)
        except BaseException:
            if self._counts.queries > self._sent_before and is_metered(self._workspace, self._model):
                with suppress(HarnessError):
                    self._unfinished.save_count(self.sent)
            raise
        finally:
            self._counts.charged = self._counts.queries

    def _run_fingerprint(self) -> RunFingerprint:
        assert self._origin is not None
        resumed = []
        if content := self._unfinished.sent.fingerprint:
            fingerprint = Fingerprint.from_bytes(content)
            if still_answers(self._workspace, self._origin, fingerprint):
                resumed = fingerprint.exchanges
            else:
                logger.info(
                    f"{self._model.name}: it answers otherwise than before the interruption, so this starts anew"
                )
                self._unfinished.start_anew()
        searches = searches_a_black_box(self._request.attack.traits, self._model.behaviour.access)
        return RunFingerprint(fingerprint_of(self._workspace, self._model), resumed, searches=searches)
