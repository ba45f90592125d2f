"""What one evaluation sends to a served model or a function, and whether a server stays the same throughout."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache

import numpy as np
import torch

from harness.attacks.batch import AttackBatch, Proposal
from harness.core.dataset import Split
from harness.core.errors import HarnessError
from harness.core.outcomes import Records
from harness.domains.registry import domain_on
from harness.models.classifier import Classifier
from harness.models.served.fingerprint import Fingerprint
from harness.protocol.answers import searches_a_black_box
from harness.protocol.calls import Observer
from harness.protocol.run import Result
from harness.protocol.verify import predict
from harness.runner.own import OwnModel
from harness.runner.recording import Finished
from harness.runner.request import Request
from harness.runner.resuming import Sent, Unfinished
from harness.runner.run_fingerprint import MOST_EXCHANGES, RunFingerprint
from harness.runner.served import (
    FINGERPRINT_FILE,
    FINGERPRINT_TAG,
    fingerprint_of,
    has_fingerprint,
    require_same_answers,
    still_answers,
)
from harness.runner.workspace import Workspace
from harness.store.evaluations import Evaluation, load_examples
from harness.store.models import StoredModel

logger = logging.getLogger(__name__)

Loader = Callable[[], Classifier]


def is_metered(workspace: Workspace, model: StoredModel) -> bool:
    """Told without loading it, so in a command that limits one function it holds for every model in Python."""
    limits_functions = workspace.max_queries or workspace.counts.remote
    return bool(model.spec.served or (limits_functions and model.spec.framework == "python"))


class Meter:
    """For any other model it counts nothing, and only passes the evaluation's progress on to `unfinished`."""

    def __init__(
        self, workspace: Workspace, model: StoredModel, request: Request, own: OwnModel | None, unfinished: Unfinished
    ) -> None:
        self._workspace, self._model, self._request, self._unfinished = workspace, model, request, unfinished
        self._origin = own.origin if own else model.spec.origin
        self._counts = workspace.counts
        self._sent_before = self._counts.queries
        self._for_checks = self._counts.queries - self._counts.charged
        self._run = self._run_fingerprint() if model.spec.served else None

    @property
    def sent(self) -> Sent:
        earlier = self._unfinished.sent
        return Sent(earlier.queries + self._counts.queries - self._sent_before, earlier.for_checks + self._for_checks)

    @property
    def files(self) -> dict[str, bytes]:
        return {FINGERPRINT_FILE: self._run.content} if self._run and self._run.content else {}

    @property
    def tags(self) -> dict[str, str]:
        return {FINGERPRINT_TAG: str(len(self._run.fingerprint.exchanges))} if self._run and self.files else {}

    def reusable(self, earlier: list[Evaluation], classifier: Loader) -> list[Evaluation]:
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
        model = classifier()
        inputs = domain.batch(split, np.arange(len(split)), model.device)
        if predict(model, inputs, torch.from_numpy(split.labels))[0].tolist() != [one.prediction for one in examples]:
            raise HarnessError(
                f"The server no longer answers the adversarial examples of {self._model.name} as it did, so those "
                "results do not hold for it. To evaluate it as a new model, give model.url and a new model.version."
            )
        return earlier

    def watching(self, classifier: Loader) -> Loader:
        run = self._run
        return cache(lambda: run.watching(classifier())) if run else classifier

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

    def with_count(self, finished: Finished) -> Finished:
        sent = self.sent
        finished = replace(finished, queries_sent=sent.queries + sent.for_checks)
        if not is_metered(self._workspace, self._model):
            return finished
        return replace(finished, traffic=replace(self._workspace.traffic))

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
