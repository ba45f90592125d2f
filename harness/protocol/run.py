"""Attack a model under the protocol, computing only the units that are not known yet."""

import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import torch
from numpy.typing import NDArray

from harness.attacks.base import Attack, AttackBatch, Certificates, Proposal
from harness.attacks.domain import Domain
from harness.core.console import progress
from harness.core.dataset import Split
from harness.core.examples import EXAMPLES_KEPT, Example, first_examples
from harness.core.memory import memory_errors_explained
from harness.core.outcomes import RUN_TO_THE_END, SAMPLE, TRIAL, Outcomes, Records, Status
from harness.core.roles import Role
from harness.core.seeds import keyed_seeds
from harness.core.specs import Protocol
from harness.models.classifier import TILE, Classifier
from harness.models.goals import towards
from harness.models.seeding import seeded
from harness.protocol.order import RESERVE_SHARE, blocks, sample_limit, sample_order
from harness.protocol.verify import certified, predict, verify

POOL_SIZE = 200
# Enough rows to keep batches full while samples leave early, and few enough to stay in cache.
ROWS_PER_CALL = 1000
VALUES_PER_CALL = ROWS_PER_CALL * 3 * 32 * 32
VALUES_READ_AT_ONCE = 100 * 3 * 256 * 256
# An interruption loses the call in flight. So a call holds one block, or the small first ones together,
# and takes in more only while it stays this short.
SAMPLES_PER_SLOW_CALL = 125
QUICK_CALL_SECONDS = 5


@dataclass(frozen=True)
class Result:
    outcomes: Outcomes
    examples: list[Example]
    units_computed: int


@dataclass(frozen=True)
class _Call:
    """The (block, repeat) pairs that one call of the attack covers."""

    budgets: tuple[float, ...]
    pairs: list[tuple[slice, int]]

    @property
    def size(self) -> int:
        return sum(block.stop - block.start for block, _ in self.pairs)


def budgets_to_run(attack: Attack, budgets: Sequence[float], *, stop_early: bool = True) -> list[float]:
    """The budgets under which results are stored. A budget of zero needs no attack."""
    if attack.traits.role is Role.CERTIFICATE:
        return [RUN_TO_THE_END]
    positive = sorted({budget for budget in budgets if budget > 0})
    if not (attack.traits.minimises and positive):
        return positive
    return [positive[0] if stop_early and attack.traits.method.stops_early else RUN_TO_THE_END]


def runs_once(attack: Attack, random: bool) -> bool:
    """Only an attack gains from more tries on a random model."""
    return attack.traits.deterministic and not (random and attack.traits.role.is_adversarial)


def run_protocol(
    domain: Domain,
    model: Callable[[], Classifier],
    attack: Attack,
    split: Split,
    protocol: Protocol,
    budgets: Sequence[float],
    *,
    known: Outcomes | None = None,
    positions: int = 0,
    random: bool = False,
    source: Callable[[], Classifier] | None = None,
    title: str = "Attacking",
    checkpoint: Callable[[Result], None] = lambda so_far: None,
) -> Result:
    """Cover the protocol's samples, and at least `positions` of the order, at the budgets to run.

    `model` and `source` are called only if something is left to compute, so `random` says whether the model is.
    `checkpoint` gets what has been computed, after each call of the attack.
    """
    traits = attack.traits
    order = sample_order(len(split), protocol.seed)
    known = known or Outcomes(np.zeros(0, SAMPLE), traits.minimises, runs_once(attack, random))
    wanted = sample_limit(protocol.samples, len(split))
    correct_wanted = math.ceil(wanted * (1 + RESERVE_SHARE)) * traits.role.breaks_samples
    samples = np.zeros(0, SAMPLE)
    for block in blocks(len(split)):
        stored = block.stop <= len(known)
        new = known.samples[block] if stored else clean_predictions(domain, model(), split, order[block])
        samples = np.concatenate([samples, new])
        if (samples["prediction"] == samples["label"]).sum() >= correct_wanted and len(samples) >= max(
            wanted, positions
        ):
            break

    repeats = 1 if known.deterministic else protocol.repeats
    known = replace(known.cropped(len(samples), repeats, budgets), samples=samples)
    missing = _missing_pairs(known, budgets, repeats)
    fresh = replace(known, trials={})
    examples: list[Example] = []
    units, seconds_per_row = 0, math.inf
    if not missing:
        return Result(known, examples, units)
    pool = torch.from_numpy(split.inputs(order[: POOL_SIZE if traits.needs_pool else 1])).to(model().device)
    most_rows = 1 if traits.wrapped or random else min(ROWS_PER_CALL, VALUES_PER_CALL // pool[0].numel())
    with progress(title, sum(call.size for call in missing)) as bar:
        while missing:
            call = _next_call(missing, most_rows, QUICK_CALL_SECONDS / seconds_per_row)
            started = time.perf_counter()

            def report(share: float, start: float = bar.n, size: int = call.size) -> None:
                bar.update(max(0, start + share * size - bar.n))

            with model().cores_reserved(), memory_errors_explained():
                found = _attack(
                    model(), attack, split, protocol.seed, call, fresh, repeats, report, pool, source and source()
                )
            seconds_per_row = max(time.perf_counter() - started, 1e-6) / call.size
            examples = first_examples(examples + found)
            units += len(call.budgets) * len(call.pairs)
            checkpoint(Result(fresh, examples, units))
            report(1)
    return Result(known.updated(fresh), examples, units)


def clean_predictions(domain: Domain, model: Classifier, split: Split, sample_ids: NDArray[np.int64]) -> Records:
    samples = np.zeros(len(sample_ids), SAMPLE)
    samples["id"], samples["label"] = sample_ids, split.labels[sample_ids]
    # A block of large images is read in parts, unless the model's random draws would change with that.
    rows = len(samples) if model.random else max(TILE, VALUES_READ_AT_ONCE // split.inputs(sample_ids[:1]).size)
    with model.cores_reserved(), seeded(int(keyed_seeds("clean", sample_ids[0])[0]), model.device):
        for start in range(0, len(samples), rows):
            part = samples[start : start + rows]
            inputs = domain.batch(split, part["id"], model.device)
            predictions, confidence = predict(
                model, inputs, torch.from_numpy(split.labels[part["id"]]).to(model.device)
            )
            part["prediction"], part["confidence"] = predictions.cpu().numpy(), confidence.cpu().numpy()
    return samples


def _missing_pairs(known: Outcomes, budgets: Sequence[float], repeats: int) -> deque[_Call]:
    gaps = {budget: known.stored(budget, repeats)["status"] == Status.NOT_RUN for budget in budgets}
    return deque(
        _Call(missing, [(block, repeat)])
        for block in blocks(len(known))
        for repeat in range(repeats)
        if (missing := tuple(budget for budget in budgets if gaps[budget][repeat, block].any()))
    )


def _next_call(missing: deque[_Call], most_rows: int, quick_rows: float) -> _Call:
    """Take as many pairs off the front as one call may hold."""
    call = missing.popleft()
    while missing and missing[0].budgets == call.budgets:
        block, needed = missing[0].pairs[0][0], missing[0].size
        if block != call.pairs[-1][0]:
            # A block's repeats stay together where they fit, because an attack may share work between them.
            needed *= sum(each.pairs[0][0] == block for each in islice(missing, ROWS_PER_CALL // needed + 1))
            if block.stop - call.pairs[0][0].start > SAMPLES_PER_SLOW_CALL and call.size + needed > quick_rows:
                break
        if call.size + needed > most_rows:
            break
        call = _Call(call.budgets, call.pairs + missing.popleft().pairs)
    return call


def _attack(
    model: Classifier,
    attack: Attack,
    split: Split,
    seed: int,
    call: _Call,
    outcomes: Outcomes,
    repeats: int,
    report: Callable[[float], None],
    pool: torch.Tensor,
    source: Classifier | None,
) -> list[Example]:
    """Run one call, and write its verified trials into `outcomes`."""
    positions = np.concatenate([np.arange(block.start, block.stop) for block, _ in call.pairs])
    rounds = np.concatenate([np.full(block.stop - block.start, repeat) for block, repeat in call.pairs])
    for budget in call.budgets:
        layer = outcomes.trials.setdefault(budget, np.zeros((repeats, len(outcomes)), TRIAL))
        layer[rounds, positions] = outcomes.untouched(1)[0, positions]
    attacked = outcomes.correct[positions] | attack.traits.role.covers_clean_errors
    if not attacked.any():
        return []
    positions, rounds = positions[attacked], rounds[attacked]
    sample_ids = outcomes.samples["id"][positions]
    inputs = torch.from_numpy(split.inputs(sample_ids)).to(model.device)
    labels = torch.from_numpy(split.labels[sample_ids]).to(model.device)
    targets = AttackBatch(
        inputs=inputs,
        labels=labels,
        goals=towards(_other_classes(split, seed, sample_ids).to(model.device)) if attack.traits.targeted else labels,
        sample_ids=sample_ids,
        seeds=keyed_seeds(seed, attack.label, rounds, sample_ids),
        sample_seeds=keyed_seeds(seed, attack.label, "sample", sample_ids),
        pool=pool,
        report=report,
        source=source,
        split=split,
    )
    # What draws from a global generator is seeded per budget, so that no budget depends on the others.
    alone = attack.traits.wrapped or model.random
    view = _ticking(attack.view(model), report) if attack.traits.wrapped else attack.view(model)
    examples = []
    for budgets in [(each,) for each in call.budgets] if alone else [call.budgets]:
        with seeded(int(targets.seeds[0]), model.device):
            for budget, proposal in zip(budgets, attack.propose(view, targets, budgets), strict=True):
                if isinstance(proposal, Certificates):
                    outcomes.trials[budget][rounds, positions] = certified(targets, proposal)
                    continue
                trials = verify(model, targets, proposal, attack, budget)
                trials["status"][~outcomes.correct[positions]] = Status.CLEAN_ERROR
                outcomes.trials[budget][rounds, positions] = trials
                examples += _examples(targets, proposal, trials, budget)
    return examples


def _ticking(model: Classifier, report: Callable[[float], None]) -> Classifier:
    """Other libraries report no progress, and one block can take minutes. This keeps the bar's clock running."""

    def function(inputs: torch.Tensor) -> torch.Tensor:
        report(0)
        return model.function(inputs)

    return replace(model, function=function)


def _other_classes(split: Split, seed: int, sample_ids: NDArray[np.int64]) -> torch.Tensor:
    """A random class other than the label, the same for every model, attack and repeat."""
    classes = max(2, int(split.labels.max()) + 1)
    shifts = 1 + (keyed_seeds(seed, "target", sample_ids) % np.uint64(classes - 1)).astype(np.int64)
    return torch.from_numpy((split.labels[sample_ids] + shifts) % classes)


def _examples(targets: AttackBatch, proposal: Proposal, trials: Records, budget: float) -> list[Example]:
    shown = np.isfinite(trials["distance"]) if budget == RUN_TO_THE_END else trials["status"] == Status.BROKEN
    rows = np.flatnonzero(shown)
    first_of_each_sample = np.sort(np.unique(targets.sample_ids[rows], return_index=True)[1])
    return [
        Example(
            sample_id=int(targets.sample_ids[row]),
            label=int(targets.labels[row]),
            prediction=int(trials["prediction"][row]),
            budget=budget,
            distance=float(trials["distance"][row]),
            clean=targets.inputs[row].cpu().numpy().copy(),
            adversarial=proposal.inputs[row].cpu().numpy().copy(),
        )
        for row in rows[first_of_each_sample[:EXAMPLES_KEPT]]
    ]
