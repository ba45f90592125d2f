"""Black-box attacks on a model behind a detector. Each try has a history of its own, so none depends on another."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from harness.core.budgets import UNBUDGETED, within
from harness.core.dataset import Split
from harness.core.hashing import digest
from harness.core.outcomes import Cause, Records
from harness.models.classifier import Classifier, Detector
from harness.models.seeding import seeded
from harness.protocol.attack import Attack
from harness.protocol.batch import AttackBatch, Proposal, part_of
from harness.protocol.domain import Domain
from harness.protocol.order import blocks, sample_order
from harness.protocol.proposing import proposals
from harness.protocol.rows import ActiveRows
from harness.protocol.threat import DistanceThreat
from harness.protocol.traits import Traits
from harness.protocol.verify import verify

MOST_CLEAN_QUERIES = 10_000


class _Watch:
    """Stands between one try and the model. A refused query gets NaN, which no attack takes for a success."""

    def __init__(self, model: Classifier, row: AttackBatch, budget: float) -> None:
        assert model.detector is not None
        self._model = model
        self._history = model.detector.empty_history()
        self._row = row
        self._budget = budget
        self._queries = 0
        self._outputs = 0
        # Of the answered queries that reached the goal: the digest of each, and the closest valid one.
        self._successes: set[str] = set()
        self._closest: Tensor | None = None
        self._least_distance = np.inf
        self.first_alarm = 0

    def classifier(self) -> Classifier:
        model = self._model
        return Classifier(
            self._answer,
            model.device,
            model.batch_size,
            access=model.access,
            padded=False,
            metered=True,
            random=model.random,
            refuses=True,
            multi_label=model.multi_label,
            hidden=model.hidden,
        )

    def settled(self, proposal: Proposal) -> Proposal:
        """Return the proposal with the inputs and failures that remain, given that a refused query achieves nothing."""
        threat, clean = self._row.threat, self._row.inputs
        inputs = threat.rebuild(clean, proposal.change)
        is_unanswered_success = _digest_of(inputs) not in self._successes and self._fools_the_model(inputs)
        if is_unanswered_success:
            # The attacker still has to get it past the detector.
            self._answer(inputs)
        if not self.first_alarm or _digest_of(inputs) in self._successes:
            return proposal
        if self._closest is not None:
            return Proposal(self._closest, proposal.queries, claimed=True)
        change = threat.no_change(clean) if is_unanswered_success or inputs.isnan().any() else proposal.change
        # If refusals have left the attack without a start or a direction, it has met the defence and not a fault.
        return Proposal(change, proposal.queries, causes=proposal.causes)

    def verify(self, _: Classifier, row: AttackBatch, proposal: Proposal, traits: Traits, budget: float) -> Records:
        """Verify a stage of a cascade. The protocol's own verdict is no query."""
        return verify(self._model, row, self.settled(proposal), traits, budget)

    def _fools_the_model(self, inputs: Tensor) -> bool:
        if not self._row.domain.valid(inputs).all():
            return False
        # The verdict on a random model could go either way.
        return self._model.random or bool(self._row.goal.reached(self._model.logits(inputs)))

    def _answer(self, inputs: Tensor) -> Tensor:
        flags = self._history.add(inputs)
        if any(flags) and not self.first_alarm:
            self.first_alarm = self._queries + flags.index(True) + 1
        self._queries += len(flags)
        # The first query is never flagged, so the number of outputs is known by the time that one is.
        if all(flags):
            return inputs.new_full((len(inputs), self._outputs), torch.nan)
        is_answered = ~torch.tensor(flags, device=inputs.device)
        answered = inputs[is_answered].detach()
        answers = self._model.logits(answered)
        self._outputs = answers.shape[1]
        for success in answered[self._row.goal.reached(answers)]:
            self._remember(success[None])
        logits = answers.new_full((len(inputs), self._outputs), torch.nan)
        logits[is_answered] = answers
        return logits

    def _remember(self, success: Tensor) -> None:
        self._successes.add(_digest_of(success))
        row = self._row
        if not isinstance(row.threat, DistanceThreat):
            # A query does not show the parameters that it was made from.
            return
        distance = row.threat.distances(success, row.inputs).cpu().numpy()
        if distance[0] < self._least_distance and within(distance, self._budget)[0] and row.domain.valid(success):
            self._closest, self._least_distance = success, distance[0]


def watched_proposals(
    model: Classifier, attack: Attack, batch: AttackBatch, budgets: Sequence[float]
) -> Iterator[Proposal]:
    """Propose for one row at a time, since that alone tells whose each query is, for any attack."""
    for done, budget in enumerate(budgets):
        tries = []
        for index in range(len(batch)):
            row = batch.only(ActiveRows(torch.arange(len(batch), device=model.device) == index))
            report = part_of(batch.report, done * len(batch) + index, len(budgets) * len(batch))
            tries.append(_watched_try(model, attack, replace(row, report=report), budget))
        yield _joined(tries)


def false_alarms(domain: Domain, detector: Detector, split: Split) -> tuple[int, int]:
    """Return how many clean samples are flagged when they arrive in one history, and how many arrive."""
    history = detector.empty_history()
    ids = sample_order(len(split), 0)[:MOST_CLEAN_QUERIES]
    flagged = sum(sum(history.add(domain.batch(split, ids[block], torch.device("cpu")))) for block in blocks(len(ids)))
    return flagged, len(ids)


def _watched_try(model: Classifier, attack: Attack, row: AttackBatch, budget: float) -> Proposal:
    watch = _Watch(model, row, UNBUDGETED if attack.traits.minimises else budget)
    with seeded(int(row.seeds[0]), model.device):
        (proposal,) = proposals(attack, watch.classifier(), replace(row, verify=watch.verify), [budget])
        assert isinstance(proposal, Proposal)
        proposal = watch.settled(proposal)
    # An attack that asks many queries at once sends some after its success, which an attacker would not.
    is_after_the_end = attack.traits.method.counts_queries and watch.first_alarm > int(proposal.queries)
    return replace(proposal, first_alarm=0 if is_after_the_end else watch.first_alarm)


def _joined(tries: Sequence[Proposal]) -> Proposal:
    def column(name: str) -> Tensor:
        return torch.tensor([torch.as_tensor(getattr(proposal, name)).item() for proposal in tries])

    causes = [Cause.NONE if proposal.causes is None else proposal.causes[0] for proposal in tries]
    return Proposal(
        torch.cat([proposal.change for proposal in tries]),
        column("queries"),
        no_gradient=column("no_gradient"),
        no_start=column("no_start"),
        claimed=column("claimed"),
        causes=np.array(causes, np.int8),
        first_alarm=column("first_alarm"),
    )


def _digest_of(inputs: Tensor) -> str:
    return digest(inputs.detach().cpu().numpy())
