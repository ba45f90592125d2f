"""Every adversarial example of an evaluation: kept as it runs, or else found and verified again."""

import io
import logging
import pickle
import tempfile
import weakref
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import torch

from harness.core.budgets import format_budget, within
from harness.core.dataset import Split, labels_of
from harness.core.errors import HarnessError
from harness.core.examples import Example
from harness.core.outcomes import NO_PREDICTION, RUN_TO_THE_END, Outcomes, Records, Status
from harness.core.seeds import keyed_seeds
from harness.core.specs import Protocol
from harness.models.classifier import Classifier
from harness.models.seeding import seeded
from harness.protocol.batch import AttackBatch, Proposal
from harness.protocol.calls import change_in, example_in
from harness.protocol.clean import clean_predictions
from harness.protocol.domain import Domain
from harness.protocol.goal import Target, any_mistake
from harness.protocol.order import blocks
from harness.protocol.verify import predict
from harness.runner.evaluate import attack_again
from harness.runner.record import Finished
from harness.runner.request import Case, Request
from harness.store.records.attacks import AttackRecord

logger = logging.getLogger(__name__)

BYTES_IN_MEMORY = 8 * 2**20
# Two distances that differ by less than this share are taken for those of one example.
DISTANCE_TOLERANCE = 1e-3
# Another device may round differently as it rebuilds an input from a change's parameters.
REBUILD_TOLERANCE = 1e-5
IDS_NAMED = 5


class ExampleSpool:
    """A spool of the first success on each sample: in memory while they are few, and then in a temporary file."""

    def __init__(self, request: Request) -> None:
        self._eps = request.eps
        self._minimises = request.attack.traits.minimises
        # The ids of the samples on which it has seen a success.
        self.broken: set[int] = set()
        self._offsets: dict[int, int] = {}
        self._file = tempfile.SpooledTemporaryFile(BYTES_IN_MEMORY)  # noqa: SIM115 (closed with this object)
        weakref.finalize(self, self._file.close)

    def add(self, batch: AttackBatch, proposal: Proposal, trials: Records, budget: float) -> None:
        # A minimising attack runs once, and its distances say which budgets each input is within.
        if budget != self._eps and not self._minimises:
            return
        succeeded = (trials["status"] > Status.CLEAN_ERROR) & within(trials["distance"], self._eps)
        self.broken.update(batch.sample_ids[succeeded].tolist())
        # A full disk must not cost the evaluation. What is missing is then computed again on request.
        with suppress(OSError):
            for row in np.flatnonzero(succeeded).tolist():
                if int(batch.sample_ids[row]) not in self._offsets:
                    self._write(example_in(batch, proposal, trials, self._eps, row))

    def holds_all_of(self, finished: Finished) -> bool:
        return set(broken_samples(finished)) <= self._offsets.keys()

    def read(self, sample_ids: Sequence[int]) -> list[Example]:
        """Return the examples that the spool has of these samples."""
        examples = []
        for sample_id in sample_ids:
            if sample_id in self._offsets:
                self._file.seek(self._offsets[sample_id])
                examples.append(pickle.load(self._file))
        return examples

    def _write(self, example: Example) -> None:
        offset = self._file.seek(0, io.SEEK_END)
        pickle.dump(example, self._file)
        self._file.flush()
        self._offsets[example.sample_id] = offset


def broken_samples(finished: Finished) -> list[int]:
    """The ids of the samples that any repeat broke, ascending."""
    outcomes, run = finished.outcomes, finished.evaluation
    is_broken = (outcomes.status(run.eps, run.protocol.repeats) == Status.BROKEN).any(0)
    return sorted(outcomes.samples["id"][is_broken].tolist())


@dataclass(frozen=True)
class Recovered:
    examples: list[Example]
    # A sentence for each way in which they disagree with the stored outcomes.
    disagreements: list[str]


def found_again(case: Case, outcomes: Outcomes, sample_ids: Sequence[int]) -> Recovered:
    """Attack again, as far as these samples need, which the stored `outcomes` show as broken. Nothing is stored."""
    request = case.request
    title = f"{case.title}@{format_budget(request.eps)}"
    logger.info(f"{title}: attacking again, for the examples")
    status = outcomes.status(request.eps, request.protocol.repeats)
    positions = np.flatnonzero(np.isin(outcomes.samples["id"], sample_ids))
    first_successes = (status[:, positions] == Status.BROKEN).argmax(0)
    # A minimising attack must stop where it stopped then.
    stop = outcomes.sources(request.eps)[-1]
    shortened = replace(
        request,
        protocol=Protocol(samples=1, repeats=int(first_successes.max()) + 1, seed=request.protocol.seed),
        positions=int(positions.max()) + 1,
        curve=(stop,),
        stop_early=stop != RUN_TO_THE_END,
    )
    spool = ExampleSpool(shortened)
    attack_again(replace(case, request=shortened), spool.add)
    examples = spool.read(sample_ids)
    if len(examples) < len(spool.broken.intersection(sample_ids)):
        raise HarnessError("The temporary folder has no room for the examples. Free some space, or set TMPDIR.")

    held = outcomes.samples["id"][(status == Status.HELD).all(0)].tolist()
    disagreeing = {
        "stored as broken, but not broken this time, and so left out": sorted(set(sample_ids) - spool.broken),
        "stored as held, and so left out, but broken this time": sorted(spool.broken.intersection(held)),
        "broken again, but with another prediction or distance than is stored": _unlike_stored(
            examples, outcomes, stop
        ),
    }
    return Recovered(examples, [_sentence(ids, what) for what, ids in disagreeing.items() if ids])


def verified_again(
    domain: Domain, model: Classifier, split: Split, attack: AttackRecord, budget: float, examples: Sequence[Example]
) -> Recovered:
    """Keep the examples that pass the protocol's checks on a fresh prediction, of them and of their clean samples."""
    confirmed = []
    rejected = []
    for block in blocks(len(examples)):
        part = examples[block]
        for example in _as_predicted(domain, model, split, attack, budget, part):
            if example.prediction == NO_PREDICTION:
                rejected.append(example.sample_id)
            else:
                confirmed.append(example)
    what = "stored as broken, but not confirmed by a fresh prediction, and so left out"
    if model.random:
        what += ", as happens near the boundary of a random model"
    return Recovered(confirmed, [_sentence(rejected, what)] if rejected else [])


def _as_predicted(
    domain: Domain, model: Classifier, split: Split, attack: AttackRecord, budget: float, examples: Sequence[Example]
) -> list[Example]:
    """Return each example with the model's prediction on it, or with NO_PREDICTION where that is no success."""
    sample_ids = np.array([example.sample_id for example in examples])
    labels, truth = split.labels[sample_ids], torch.from_numpy(split.truth(sample_ids))
    candidates = Split(np.stack([example.adversarial for example in examples]), labels)
    inputs = domain.batch(candidates, np.arange(len(examples)), model.device)
    with model.cores_reserved(), seeded(int(keyed_seeds("again", sample_ids[0])[0]), model.device):
        predicted = predict(model, inputs, truth.to(model.device))
    predictions = predicted.classes.cpu()
    clean = domain.batch(split, sample_ids, model.device)
    goal = any_mistake(truth)
    if attack.targeted:
        # The prediction that was recorded is the target.
        goal = Target(torch.tensor([example.prediction for example in examples]))
    threat = domain.threat(attack.norm).with_settings(attack.settings).for_rows(goal, split)
    rebuilt, distances = threat.apply(clean, change_in(examples, inputs), budget)
    succeeded = goal.accepts(predictions).numpy()
    succeeded &= domain.valid(inputs).cpu().numpy() & within(distances.cpu().numpy(), budget)
    succeeded &= rebuilt.isclose(inputs, atol=REBUILD_TOLERANCE, equal_nan=True).flatten(1).all(1).cpu().numpy()
    succeeded &= clean_predictions(domain, model, split, sample_ids)["prediction"] == labels
    answers = np.where(succeeded, predictions.numpy(), NO_PREDICTION).tolist()
    given = [None] * len(examples) if predicted.given is None else predicted.given.numpy()
    return [
        replace(example, prediction=answer, predicted_labels=None if row is None else labels_of(row, split.label_names))
        for example, answer, row in zip(examples, answers, given, strict=True)
    ]


def _unlike_stored(examples: Sequence[Example], outcomes: Outcomes, stop: float) -> list[int]:
    """The samples whose example matches none of the successes that are stored under the budget `stop`."""
    position_of = {sample_id: position for position, sample_id in enumerate(outcomes.samples["id"].tolist())}
    unlike = []
    for example in examples:
        trials = outcomes.trials[stop][:, position_of[example.sample_id] :][:, :1]
        successes = trials[(trials["status"] > Status.CLEAN_ERROR) & np.isfinite(trials["distance"])]
        as_far = np.isclose(successes["distance"], example.distance, rtol=DISTANCE_TOLERANCE)
        if len(successes) and not (as_far & (successes["prediction"] == example.prediction)).any():
            unlike.append(example.sample_id)
    return unlike


def _sentence(sample_ids: Sequence[int], what: str) -> str:
    named = ", ".join(map(str, sample_ids[:IDS_NAMED]))
    more = ", ..." if len(sample_ids) > IDS_NAMED else ""
    subject = f"sample {named} is" if len(sample_ids) == 1 else f"{len(sample_ids)} samples ({named}{more}) are"
    return f"{subject} {what}."
