"""Attack a model under the protocol, computing only the units that are not known yet."""

import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import islice, pairwise

import numpy as np
from numpy.typing import NDArray

from harness.core.console import activity, progress
from harness.core.dataset import Split
from harness.core.deadline import require_time, seconds_left
from harness.core.examples import Example, first_examples
from harness.core.outcomes import RUN_TO_THE_END, SAMPLE, Cause, Outcomes, Status
from harness.core.specs import Protocol
from harness.models.classifier import TILE, Classifier
from harness.models.failures import memory_errors_explained
from harness.protocol.attack import Attack
from harness.protocol.batch import POOL_SIZE, Report
from harness.protocol.calls import Call, Caller, Observer, examples_kept
from harness.protocol.clean import fewest_samples, whole_blocks
from harness.protocol.domain import Domain
from harness.protocol.order import RESERVE_SHARE, attack_order, blocks, sample_limit, sample_order
from harness.protocol.traits import Traits

# Enough rows to keep batches full while samples leave early, and few enough to stay in cache.
ROWS_PER_CALL = 1000
VALUES_PER_CALL = ROWS_PER_CALL * 3 * 32 * 32
# An interruption loses the call in flight. So a call holds one block, or the small first ones together,
# and takes in more only while it stays this short.
SAMPLES_PER_SLOW_CALL = 125
QUICK_CALL_SECONDS = 5
# On a GPU a call holds this many batches, so that they stay full for longer while samples leave.
GPU_BATCHES_PER_CALL = 4
# For a metered model, blocks are cut to this size, so that an outage loses few queries.
METERED_BLOCK_SIZE = 25
# Under a time limit, a call is planned to take at most this share of the time that is left.
SHARE_OF_TIME_LEFT = 0.25
# It holds at least one tile of images. A search on a text or a row fills batches by itself, so there it holds fewer.
SEARCHES_PER_TIMED_CALL = 2


@dataclass(frozen=True)
class Result:
    outcomes: Outcomes
    examples: list[Example]
    units_computed: int


def budgets_to_run(attack: Attack, budgets: Sequence[float], *, stop_early: bool = True) -> list[float]:
    """Return the budgets under which results are stored. A budget of zero needs no attack."""
    traits = attack.traits
    if traits.role.certifies:
        return [RUN_TO_THE_END]
    positive = sorted({budget for budget in budgets if budget > 0})
    if not traits.minimises or not positive:
        return positive
    if stop_early and traits.method.stops_early:
        return [positive[0]]
    return [RUN_TO_THE_END]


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
    order: NDArray[np.int64] | None = None,
    seconds_per_try: float | None = None,
    random: bool = False,
    metered: bool = False,
    source: Callable[[], Classifier] | None = None,
    title: str = "Attacking",
    checkpoint: Callable[[Result], None] = lambda so_far: None,
    observe: Observer | None = None,
) -> Result:
    """Attack the protocol's samples, as far as their outcomes are not known yet.

    Args:
        domain: What the samples are.
        model: Loads the model. It is called only if something is left to compute.
        attack: What to run on it.
        split: The test data.
        protocol: How many samples, how often, and in which order.
        budgets: From `budgets_to_run`.
        known: The outcomes of earlier runs.
        positions: Cover at least this much of the order.
        order: The ids of the samples, in place of the protocol's order.
        seconds_per_try: A guess, for work that a time limit may end. Only the protocol's samples and `positions` are
            covered then, right or wrong, and a slow model's calls hold only a few.
        random: Whether the model is random.
        metered: Whether each query counts. Only the samples asked for are attacked then, and not whole blocks.
        source: Loads the model that a transfer attack works on.
        title: The text of the progress bar.
        checkpoint: Gets what has been computed, after each call of the attack.
        observe: Sees each proposal once it is verified.
    """
    traits = attack.traits
    order = attack_order(split, protocol.seed) if order is None else order
    known = known or Outcomes(np.zeros(0, SAMPLE), traits.minimises, runs_once(attack, random))
    asked = sample_limit(protocol.samples, len(order))
    is_timed = seconds_per_try is not None
    cover, reserve = (fewest_samples, 0.0) if metered or is_timed else (whole_blocks, RESERVE_SHARE)
    least_correct = math.ceil(asked * (1 + reserve)) if traits.role.breaks_samples and not is_timed else 0
    with activity(f"{title}: predicting"):
        samples = cover(domain, model, split, order, known, max(asked, positions), least_correct)
    repeats = 1 if known.deterministic else protocol.repeats
    known = replace(known.cropped(len(samples), repeats, budgets), samples=samples)
    slow_size = (TILE if domain.continuous else SEARCHES_PER_TIMED_CALL) if is_timed else SAMPLES_PER_SLOW_CALL
    block_size = slow_size if is_timed else METERED_BLOCK_SIZE if metered else None
    missing = _missing_pairs(known, budgets, repeats, block_size)
    if not missing:
        return Result(known, [], 0)

    classifier = model()
    pool = domain.batch(
        split, _pool_ids(split, protocol.seed)[: POOL_SIZE if traits.needs_pool else 1], classifier.device
    )
    fresh = replace(known, trials={})
    with memory_errors_explained():
        source_model = source() if source else None
    caller = Caller(
        domain=domain,
        model=classifier,
        attack=attack,
        split=split,
        protocol=protocol,
        pool=pool,
        source=source_model,
        outcomes=fresh,
        observe=observe,
    )
    most_rows = _most_rows(classifier, traits, pool[0].numel(), random)
    # Calls that draw from a global generator are seeded one by one, and so cannot share a server's requests.
    rows_at_once = 0 if classifier.concurrency == 1 or random or traits.wrapped else classifier.rows_per_call
    is_on_cpu = classifier.device.type == "cpu"
    examples: list[Example] = []
    units = 0
    seconds_per_row = seconds_per_try or math.inf
    with progress(title, sum(call.size for call in missing)) as bar:
        while missing:
            seconds = min(attack.call_length * QUICK_CALL_SECONDS, SHARE_OF_TIME_LEFT * seconds_left())
            # A GPU's kernels round by the size of a batch, so there that size must not depend on the clock.
            quick_rows = seconds / seconds_per_row if is_on_cpu else math.inf
            calls = [_next_call(missing, most_rows, quick_rows, slow_size)]
            while missing and missing[0].budgets == calls[0].budgets and _size(*calls, missing[0]) <= rows_at_once:
                calls.append(_next_call(missing, most_rows, quick_rows, slow_size))
            started, done = time.perf_counter(), bar.n

            def report(share: float, start: float = done, size: int = _size(*calls)) -> None:
                require_time()
                bar.update(max(0, start + share * size - bar.n))

            with classifier.cores_reserved(), memory_errors_explained():
                found = _run_together(caller, calls, report)
            seconds_per_row = max(time.perf_counter() - started, 1e-6) / _size(*calls)
            examples = first_examples(examples + found, examples_kept(domain, attack, split))
            units += sum(len(call.budgets) * len(call.pairs) for call in calls)
            checkpoint(Result(fresh, examples, units))
            bar.update(max(0, done + _size(*calls) - bar.n))
    return Result(known.updated(fresh), examples, units)


def _pool_ids(split: Split, seed: int) -> NDArray[np.int64]:
    """Under `evade`, the other classes come first, since only their samples are starts."""
    order = sample_order(len(split), seed)
    return order[split.evasion.attacked[order].argsort(kind="stable")] if split.evasion else order


def _missing_pairs(known: Outcomes, budgets: Sequence[float], repeats: int, block_size: int | None) -> deque[Call]:
    """Return one call for each block and repeat that lacks a budget. `block_size` replaces the order's blocks."""
    gaps = {budget: known.stored(budget, repeats)["status"] == Status.NOT_RUN for budget in budgets}
    calls: deque[Call] = deque()
    for block in _small_blocks(gaps, len(known), block_size) if block_size else blocks(len(known)):
        for repeat in range(repeats):
            missing = tuple(budget for budget in budgets if gaps[budget][repeat, block].any())
            if missing:
                calls.append(Call(missing, [(block, repeat)]))
    return calls


def _small_blocks(gaps: dict[float, NDArray[np.bool_]], size: int, block_size: int) -> list[slice]:
    """Return blocks that also end wherever an earlier run did, so that no try is paid for twice."""
    edges = {*range(0, size, block_size), size}
    for is_gap in gaps.values():
        edges.update((np.flatnonzero(np.diff(is_gap).any(0)) + 1).tolist())
    return [slice(start, stop) for start, stop in pairwise(sorted(edges))]


def _most_rows(model: Classifier, traits: Traits, values: int, random: bool) -> int:
    """Return the most rows in one call, for samples of so many values. A call always holds at least one block."""
    if random:
        return 1
    if model.metered and not traits.wrapped:
        return model.batch_size
    if model.device.type != "cpu":
        return model.batch_size * (1 if traits.wrapped else GPU_BATCHES_PER_CALL)
    return 1 if traits.wrapped else min(ROWS_PER_CALL, VALUES_PER_CALL // values)


def _run_together(caller: Caller, calls: Sequence[Call], report: Report) -> list[Example]:
    """Run calls with the same budgets as one, so that a server gets their queries at once."""
    joined = Call(calls[0].budgets, [pair for call in calls for pair in call.pairs])
    examples = caller.run(joined, report)
    causes = (caller.outcomes.trials[budget]["cause"][joined.rows()] for budget in joined.budgets)
    if len(calls) == 1 or caller.attack.marks_unanswered or not any(Cause.NAN_OUTPUT in each for each in causes):
        return examples
    # A lost answer fails its whole call, and must not fail the others. The server's answers are remembered.
    return [example for call in calls for example in caller.run(call, lambda share: None)]


def _size(*calls: Call) -> int:
    return sum(call.size for call in calls)


def _next_call(missing: deque[Call], most_rows: int, quick_rows: float, slow_size: int) -> Call:
    """Take as many pairs off the front as one call may hold. Up to `slow_size` samples, it need not be quick."""
    call = missing.popleft()
    while missing and missing[0].budgets == call.budgets:
        block = missing[0].first_block
        needed = missing[0].size
        if block != call.last_block:
            # A block's repeats stay together where they fit, because an attack may share work between them.
            upcoming = islice(missing, ROWS_PER_CALL // needed + 1)
            needed *= sum(later.first_block == block for later in upcoming)
            if block.stop - call.first_block.start > slow_size and call.size + needed > quick_rows:
                break
        if call.size + needed > most_rows:
            break
        call = Call(call.budgets, call.pairs + missing.popleft().pairs)
    return call
