"""Which samples a run has proved safe, and whether a stored example refutes its proofs."""

from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import NDArray

from harness.core.budgets import within
from harness.core.outcomes import Outcomes, Status
from harness.domains.registry import domain_of
from harness.store.records.attacks import AttackRecord
from harness.store.records.evaluations import Evaluation


def proved_budgets(attack: AttackRecord, outcomes: Outcomes) -> NDArray[np.float64]:
    """Return the largest budget at which each sample is proved safe, or 0. A proof holds for smaller budgets too."""
    largest = np.zeros(len(outcomes))
    for budget, trials in outcomes.trials.items() if attack.may_prove else ():
        is_proved = (trials["status"] == Status.HELD) & trials["settled"]
        largest = np.maximum(largest, np.where(is_proved.any(0), budget, 0))
    return largest


def refutation_of(
    prover: Evaluation, outcomes: Outcomes, stored: Iterable[Evaluation], load: Callable[[Evaluation], Outcomes]
) -> AttackRecord | None:
    """Return an attack that has broken a sample within the budget of its proof, which voids all the prover's proofs.

    `stored` are the model's runs, of any attack, budget and protocol seed.
    """
    budgets = dict(zip(outcomes.samples["id"].tolist(), proved_budgets(prover.attack, outcomes).tolist(), strict=True))
    if not any(budgets.values()):
        return None
    for run in stored:
        if not _is_covered(run, prover):
            continue
        other = load(run)
        distances = np.full(len(other), np.inf)
        for trials in other.trials.values():
            found = np.where(trials["status"] > Status.CLEAN_ERROR, trials["distance"], np.inf)
            distances = np.minimum(distances, found.min(0))
        proved = np.array([budgets.get(sample_id, 0) for sample_id in other.samples["id"].tolist()])
        if any(within(distances[proved == budget], budget).any() for budget in set(proved) - {0}):
            return run.attack
    return None


def _is_covered(run: Evaluation, prover: Evaluation) -> bool:
    """Say whether the prover's proofs rule out the successes of this run."""
    if run.data_hash != prover.data_hash or not run.attack.role.is_adversarial:
        return False
    # The protocol's seed draws the targets.
    if prover.attack.targeted and not (run.attack.targeted and run.protocol.seed == prover.protocol.seed):
        return False
    domain = domain_of(prover.data)
    return domain.threat(prover.attack.norm).includes(domain.threat(run.attack.norm))
