"""Proofs for networks on images."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from harness.attacks.proofs.checked import CheckedNetwork
from harness.attacks.proofs.network.prover import Answer, quick_bounds, settle
from harness.attacks.proofs.network.reduction import OutOfTime, TooLarge
from harness.attacks.proofs.refusal import CannotBound
from harness.core.budgets import Norm, widest, within
from harness.core.dataset import Split
from harness.core.deadline import require_time, seconds_left
from harness.core.fields import Positive
from harness.core.outcomes import Cause, Status
from harness.domains.image.attacks.strongest import StrongestOnImages
from harness.domains.image.threats import PIXEL_BOUNDS
from harness.models.classifier import Classifier
from harness.protocol.attack import Attack
from harness.protocol.batch import AttackBatch, Proposal, Report, part_of
from harness.protocol.distances import per_row
from harness.protocol.goal import Goal
from harness.protocol.proposing import proposals
from harness.protocol.rows import ActiveRows
from harness.protocol.traits import Method, Traits

# Branching can pay where the quick bound lies at most this many clean margins below 0.
PROMISING_BOUND = 1.5


class ExactOnImages(Attack):
    """Breaks each sample or proves it safe, on small ReLU networks. The default attack runs first, and then branch and
    bound on each sample that is left.

    A sample that is neither proved safe nor broken is open. It counts as unbroken if the attack could test it.

    Wang et al. 2021, "Beta-CROWN: Efficient Bound Propagation with Per-neuron Split Constraints for Neural Network
    Robustness Verification", https://arxiv.org/abs/2103.06624

    Args:
        seconds: The time limit for the proof of one sample at one budget.
    """

    kind = "exact"
    revision = 2
    norms = ("linf",)
    call_length = StrongestOnImages.call_length
    norm: Norm = "linf"
    seconds: Positive = 10
    targeted: bool = False

    @property
    def traits(self) -> Traits:
        method = Method(scale_free=True, counts_queries=False, strong=True)
        return Traits(
            norm=self.norm,
            access="structure",
            targeted=self.targeted,
            deterministic=True,
            needs_pool=True,
            method=method,
        )

    def can_pay(self, model: Classifier, split: Split, inputs: Tensor, goal: Goal, budget: float) -> bool:
        """Return whether the model can be read, and the quick bound of one of the samples comes near to a proof."""
        deadline = time.monotonic() + self.seconds
        try:
            checked = CheckedNetwork(model, inputs, split)
            for row in range(len(inputs)):
                box, clean = _box(inputs[row], widest(budget)), inputs[row : row + 1]
                network = checked.for_goal(goal[row : row + 1], *box, clean)
                if (quick_bounds(network, *box, deadline) > -PROMISING_BOUND * network(clean.cpu())[0].relu()).all():
                    return True
        except (CannotBound, OutOfTime, TooLarge):
            pass
        return False

    def propose(self, model: Classifier, batch: AttackBatch, budgets: Sequence[float]) -> Iterator[Proposal]:
        search = _Search(model, batch)
        attacking, proving = (part_of(batch.report, index, 2) for index in range(2))
        tries = [search.attack(budget, part_of(attacking, done, len(budgets))) for done, budget in enumerate(budgets)]
        for row in range(len(batch)):
            search.prove(row, tries, self.seconds)
            proving((row + 1) / len(batch))
        yield from map(search.proposal, tries)


@dataclass(frozen=True)
class _Tries:
    """What the attack left at one budget."""

    budget: float
    # The best point of each row that held, and else the clean sample.
    points: Tensor
    causes: NDArray[np.int8]


class _Search:
    """An example serves every larger budget, and a proof every smaller one."""

    def __init__(self, model: Classifier, batch: AttackBatch) -> None:
        self._model, self._batch = model, batch
        self._checked = CheckedNetwork(model, batch.inputs, batch.split)
        self._attacked = model.tuned() if model.access == "gradients" else self._checked.with_gradients()
        # Per row: the verified example and its distance, and the largest budget that is proved safe.
        self._examples = batch.inputs.clone()
        self._distances = np.full(len(batch), np.inf, np.float32)
        self._proved = np.zeros(len(batch))

    def attack(self, budget: float, report: Report) -> _Tries:
        batch, attack = self._batch, StrongestOnImages()
        tries = _Tries(budget, batch.inputs.clone(), np.zeros(len(batch), np.int8))
        rows = ActiveRows(torch.from_numpy(~within(self._distances, budget)).to(batch.inputs.device))
        if rows:
            # With the default attack's own noise, luck does not put that ahead of this one.
            part = replace(batch.only(rows), attack_label=attack.label, report=report)
            (found,) = proposals(attack, self._attacked, part, [budget])
            assert isinstance(found, Proposal)
            trials = self._verified(rows, found, budget)
            held = torch.from_numpy(trials["status"] == Status.HELD).to(batch.inputs.device)
            tries.points[rows.indices[held]] = found.change[held]
            tries.causes[rows.indices.cpu().numpy()] = trials["cause"]
        return tries

    def prove(self, row: int, tries: Sequence[_Tries], seconds: float) -> None:
        """Bisect the budgets, since a row that is left open at one would be so at the larger ones."""
        left = [each for each in tries if not within(self._distances[row], each.budget)]
        while left:
            middle = len(left) // 2
            if self._settled(row, left[middle], seconds) is Answer.PROVED:
                self._proved[row], left = left[middle].budget, left[middle + 1 :]
            else:
                left = [each for each in left[:middle] if not within(self._distances[row], each.budget)]

    def proposal(self, tries: _Tries) -> Proposal:
        broken = within(self._distances, tries.budget)
        settled = broken | (self._proved >= tries.budget)
        claimed = torch.from_numpy(broken).to(tries.points.device)
        change = self._examples.where(per_row(claimed, tries.points), tries.points)
        causes = np.where(settled, Cause.NONE, tries.causes).astype(np.int8)
        return Proposal(change, 0, claimed=claimed, causes=causes, settled=torch.from_numpy(settled))

    def _settled(self, row: int, tries: _Tries, seconds: float) -> Answer:
        clean, goal = self._batch.inputs[row], self._batch.goal[row : row + 1]
        rows = ActiveRows(torch.arange(len(self._batch), device=clean.device) == row)

        def breaks(flat: Tensor) -> bool:
            inputs = flat.reshape(-1, *clean.shape).clamp(*_box(clean, tries.budget)).to(clean)
            margins = goal.repeated(len(inputs)).margin(self._model.logits(inputs))
            best = int(margins.nan_to_num(-torch.inf).argmax())
            if margins[best] >= 0:
                self._verified(rows, Proposal(inputs[best : best + 1], 0), tries.budget)
            return bool(within(self._distances[row], tries.budget))

        box = _box(clean, widest(tries.budget))
        network = self._checked.for_goal(goal, *box, torch.stack([clean, tries.points[row]]))
        answer = settle(network, *box, min(seconds, seconds_left()), breaks)
        # A proof that a command's time limit has cut short must not be stored as one that had all its seconds.
        require_time()
        return answer

    def _verified(self, rows: ActiveRows, found: Proposal, budget: float) -> NDArray[np.void]:
        """Return the protocol's verdicts on these rows, and keep their successes."""
        batch = self._batch
        trials = batch.verify(self._model, batch.only(rows), found, StrongestOnImages().traits, budget)
        is_broken = trials["status"] == Status.BROKEN
        chosen = torch.from_numpy(is_broken).to(batch.inputs.device)
        self._examples[rows.indices[chosen]] = found.change[chosen]
        self._distances[rows.indices.cpu().numpy()[is_broken]] = trials["distance"][is_broken]
        return trials


def _box(image: Tensor, radius: float) -> tuple[Tensor, Tensor]:
    """Return the ends of the images within this distance, in float64 and on the CPU."""
    centre = image.cpu().double()
    return PIXEL_BOUNDS.clip(centre - radius), PIXEL_BOUNDS.clip(centre + radius)
