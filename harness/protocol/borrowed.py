"""Examples that were found on other models, put to this one and verified like any proposal."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from harness.core.dataset import Split
from harness.core.examples import Example
from harness.core.outcomes import Outcomes, Status
from harness.core.specs import Protocol
from harness.models.classifier import Classifier
from harness.models.failures import memory_errors_explained
from harness.models.seeding import seeded
from harness.protocol.attack import Attack
from harness.protocol.batch import Proposal
from harness.protocol.calls import Caller, change_in, example_in
from harness.protocol.domain import Domain
from harness.protocol.order import blocks
from harness.protocol.run import Result
from harness.protocol.verify import verify


def unbroken(outcomes: Outcomes, budget: float, repeats: int) -> NDArray[np.bool_]:
    """Return, per position, whether the model is right there, and no try broke it."""
    return outcomes.correct & (outcomes.status(budget, repeats) != Status.BROKEN).all(0)


def meet_examples(
    domain: Domain,
    model: Classifier,
    attack: Attack,
    split: Split,
    protocol: Protocol,
    budget: float,
    *,
    own: Outcomes,
    lent: Iterable[Sequence[Example]],
) -> Result:
    """Outcomes that hold only the new successes, as tries of the first repeat, and an example for each.

    Args:
        domain, model, attack, split, protocol, budget: As the model was attacked.
        own: The outcomes of that. Only the samples that are still unbroken are tried.
        lent: For each other model, at most one example of a sample.
    """
    trials = own.not_run(1)
    met = replace(own, trials={budget: trials})
    pool = domain.batch(split, own.samples["id"][:1], model.device)
    caller = Caller(
        domain=domain, model=model, attack=attack, split=split, protocol=protocol, pool=pool, source=None, outcomes=met
    )
    is_open = unbroken(own, budget, protocol.repeats)
    queries = own.stored(budget, 1)["queries"][0].copy()
    found = []
    tries = 0
    for examples in lent:
        by_id = {example.sample_id: example for example in examples}
        offered = np.flatnonzero(is_open & np.isin(own.samples["id"], list(by_id)))
        for block in blocks(len(offered)):
            positions = offered[block]
            batch = caller.batch(np.zeros_like(positions), positions, lambda share: None)
            chosen = [domain.completed(by_id[each], split) for each in batch.sample_ids.tolist()]
            candidates = Split(np.stack([example.adversarial for example in chosen]), split.labels[batch.sample_ids])
            proposal = Proposal(change_in(chosen, domain.batch(candidates, np.arange(len(batch)), model.device)), 1)
            with model.cores_reserved(), memory_errors_explained(), seeded(int(batch.seeds[0]), model.device):
                verified = verify(model, batch, proposal, attack.traits, budget)
            queries[positions] += 1
            verified["queries"] = queries[positions]
            rows = np.flatnonzero(verified["status"] == Status.BROKEN)
            trials[0, positions[rows]] = verified[rows]
            is_open[positions[rows]] = False
            found += [example_in(batch, proposal, verified, budget, row) for row in rows.tolist()]
        tries += len(offered)
    return Result(met, [domain.as_stored(example, model.reader) for example in found], tries)
