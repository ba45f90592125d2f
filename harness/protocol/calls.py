"""One call of an attack: its batch, and the verified trials and examples that come of it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from harness.core.dataset import Split, labels_of
from harness.core.examples import Example
from harness.core.outcomes import RUN_TO_THE_END, Outcomes, Records, Status
from harness.core.seeds import keyed_seeds
from harness.core.specs import Protocol
from harness.models.classifier import Classifier
from harness.models.seeding import seeded
from harness.protocol.answers import AnswerWatch, searches_a_black_box
from harness.protocol.attack import Attack
from harness.protocol.batch import AttackBatch, Certificates, Proposal, Report
from harness.protocol.domain import Domain
from harness.protocol.goal import Target, any_mistake
from harness.protocol.monitoring import watched_proposals
from harness.protocol.proposing import proposals
from harness.protocol.verify import certified, verify

# Sees each proposal with its verified trials and its budget.
Observer = Callable[[AttackBatch, Proposal, Records, float], None]
# Of the examples of one budget, where other models are to meet them. It holds 1,365 images of CIFAR-10.
MOST_VALUES_KEPT = 2**22
# A twin costs about 50 passes and saves a quarter of each later one, and many samples leave an attack early.
PASSES_FOR_A_TWIN = 400


def examples_kept(domain: Domain, attack: Attack, split: Split) -> int:
    """Return how many examples a run stores for each budget."""
    if not (attack.lends_examples and domain.continuous):
        return domain.examples_kept
    return max(domain.examples_kept, MOST_VALUES_KEPT // split.inputs(np.zeros(1, np.int64)).size)


@dataclass(frozen=True)
class Call:
    """The (block, repeat) pairs that one call of the attack covers."""

    budgets: tuple[float, ...]
    pairs: list[tuple[slice, int]]

    @property
    def size(self) -> int:
        return sum(block.stop - block.start for block, _ in self.pairs)

    @property
    def first_block(self) -> slice:
        return self.pairs[0][0]

    @property
    def last_block(self) -> slice:
        return self.pairs[-1][0]

    def rows(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Return the repeat of each row, and its position in the order."""
        repeats = [np.full(block.stop - block.start, repeat) for block, repeat in self.pairs]
        positions = [np.arange(block.start, block.stop) for block, _ in self.pairs]
        return np.concatenate(repeats), np.concatenate(positions)


@dataclass(frozen=True, kw_only=True)
class Caller:
    """What all the calls of one evaluation share. Their trials are written into `outcomes`."""

    domain: Domain
    model: Classifier
    attack: Attack
    split: Split
    protocol: Protocol
    pool: Tensor
    source: Classifier | None
    outcomes: Outcomes
    observe: Observer | None = None

    def run(self, call: Call, report: Report) -> list[Example]:
        """Attack, verify and record. Returns a few of the successes."""
        traits = self.attack.traits
        repeats, positions = call.rows()
        self._record_untouched(call.budgets, repeats, positions)
        if not traits.role.covers_clean_errors:
            correct = self.outcomes.correct[positions]
            repeats = repeats[correct]
            positions = positions[correct]
        if not len(positions):
            return []
        batch = self.batch(repeats, positions, report)
        # A twin rounds otherwise, so the choice must not depend on how many samples are asked for, or are left.
        is_worth_tuning = self.attack.passes_per_try * self.split.attackable >= PASSES_FOR_A_TWIN
        model = self.model.tuned() if is_worth_tuning else self.model
        groups = [call.budgets]
        if traits.wrapped or self.model.random:
            # What draws from a global generator is seeded per budget, so that no budget depends on the others.
            groups = [(budget,) for budget in call.budgets]

        examples = []
        most_examples = examples_kept(self.domain, self.attack, self.split)
        for budgets in groups:
            with seeded(int(batch.seeds[0]), self.model.device):
                for budget, proposal in zip(budgets, self._proposals(model, batch, budgets), strict=True):
                    if isinstance(proposal, Certificates):
                        trials = certified(batch, proposal)
                    else:
                        trials = verify(self.model, batch, proposal, traits, budget)
                        trials["status"][~self.outcomes.correct[positions]] = Status.CLEAN_ERROR
                        found = _examples(batch, proposal, trials, budget, most_examples)
                        examples += [self.domain.as_stored(example, self.model.reader) for example in found]
                        if self.observe:
                            self.observe(batch, proposal, trials, budget)
                    self.outcomes.trials[budget][repeats, positions] = trials
        return examples

    def _proposals(
        self, model: Classifier, batch: AttackBatch, budgets: Sequence[float]
    ) -> Iterator[Proposal | Certificates]:
        marks_itself = model.metered and self.attack.marks_unanswered
        if marks_itself or not searches_a_black_box(self.attack.traits, model.access):
            return self._search(model, batch, budgets)
        watch = AnswerWatch(model)
        return (watch.marked(cast(Proposal, found)) for found in self._search(watch.model, batch, budgets))

    def _search(
        self, model: Classifier, batch: AttackBatch, budgets: Sequence[float]
    ) -> Iterator[Proposal | Certificates]:
        traits = self.attack.traits
        if model.detector and traits.queries_the_model(model.access):
            return watched_proposals(model, self.attack, batch, budgets)
        return proposals(self.attack, _ticking(model, batch.report) if traits.wrapped else model, batch, budgets)

    def _record_untouched(
        self, budgets: Sequence[float], repeats: NDArray[np.int64], positions: NDArray[np.int64]
    ) -> None:
        """Record the trials that a row keeps unless it is attacked."""
        layers = 1 if self.outcomes.deterministic else self.protocol.repeats
        for budget in budgets:
            layer = self.outcomes.trials.setdefault(budget, self.outcomes.not_run(layers))
            layer[repeats, positions] = self.outcomes.untouched(1)[0, positions]

    def batch(self, repeats: NDArray[np.int64], positions: NDArray[np.int64], report: Report) -> AttackBatch:
        traits = self.attack.traits
        device = self.model.device
        sample_ids = self.outcomes.samples["id"][positions]
        labels = torch.from_numpy(self.split.labels[sample_ids]).to(device)
        weights = self.model.multi_label.weights if self.model.multi_label else ()
        goal = any_mistake(torch.from_numpy(self.split.truth(sample_ids)).to(device), weights)
        if traits.targeted:
            goal = Target(
                torch.from_numpy(targets_of(self.domain, self.split, self.protocol.seed, sample_ids)).to(device)
            )
        return AttackBatch(
            inputs=self.domain.batch(self.split, sample_ids, device),
            labels=labels,
            goal=goal,
            sample_ids=sample_ids,
            repeats=repeats,
            protocol_seed=self.protocol.seed,
            attack_label=self.attack.label,
            domain=self.domain,
            threat=self.attack.narrowed(self.domain.threat(traits.norm)),
            pool=self.pool,
            report=report,
            verify=verify,
            source=self.source.tuned() if self.source else None,
            split=self.split,
        )


def _ticking(model: Classifier, report: Report) -> Classifier:
    """Other libraries report no progress, and one block can take minutes. This keeps the bar's clock running."""

    def function(inputs: Tensor) -> Tensor:
        report(0)
        return model.function(inputs)

    return replace(model, function=function)


def targets_of(domain: Domain, split: Split, seed: int, sample_ids: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return a random class other than the label, the same for every model, attack and repeat."""
    classes = domain.target_classes(split)
    shifts = 1 + (keyed_seeds(seed, "target", sample_ids) % np.uint64(len(classes) - 1)).astype(np.int64)
    return classes[(np.searchsorted(classes, split.labels[sample_ids]) + shifts) % len(classes)]


def _examples(batch: AttackBatch, proposal: Proposal, trials: Records, budget: float, most: int) -> list[Example]:
    shown = np.isfinite(trials["distance"]) if budget == RUN_TO_THE_END else trials["status"] == Status.BROKEN
    rows = np.flatnonzero(shown)
    first_of_each_sample = np.sort(np.unique(batch.sample_ids[rows], return_index=True)[1])
    kept = rows[first_of_each_sample[:most]]
    return [example_in(batch, proposal, trials, budget, row) for row in kept]


def example_in(batch: AttackBatch, proposal: Proposal, trials: Records, budget: float, row: int) -> Example:
    change = proposal.change[row : row + 1]
    adversarial = batch.threat.rebuild(batch.inputs[row : row + 1], change)
    sets = batch.split.label_sets if batch.split else None
    return Example(
        sample_id=int(batch.sample_ids[row]),
        label=int(batch.labels[row]),
        prediction=int(trials["prediction"][row]),
        budget=budget,
        distance=float(trials["distance"][row]),
        clean=batch.domain.sample(batch.inputs, row),
        adversarial=batch.domain.sample(adversarial, 0),
        parameters=None if adversarial is change else change[0].cpu().numpy().copy(),
        labels=labels_of(sets.members[batch.sample_ids[row]], sets.names) if sets else None,
        predicted_labels=labels_of(trials["given"][row], sets.names) if sets else None,
    )


def change_in(examples: Sequence[Example], inputs: Tensor) -> Tensor:
    """Return the change that was proposed for each example. `inputs` is the batch of their adversarial samples."""
    if examples[0].parameters is None:
        return inputs
    return torch.from_numpy(np.stack([example.parameters for example in examples])).to(inputs.device)
