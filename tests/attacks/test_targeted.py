import pytest

from harness.attacks.black_box.boundary import Boundary
from harness.attacks.black_box.hop_skip_jump import HopSkipJump
from harness.attacks.black_box.spsa import SPSA
from harness.attacks.gradient.fgsm import FGSM
from harness.attacks.gradient.fmn import FMN
from harness.attacks.gradient.pgd import PGD
from harness.core.outcomes import Status
from harness.domains.image.attacks.square import Square
from harness.protocol.run import budgets_to_run
from tests.attacks.helpers import name
from tests.support import attacked, matrix

ATTACKS = [
    (FGSM(targeted=True), 0.25),
    (PGD(targeted=True), 0.2),
    (Square(targeted=True, queries=300), 0.4),
    (SPSA(targeted=True, queries=600, directions=8), 0.4),
    (Boundary(targeted=True, steps=100), 7),
    (HopSkipJump(targeted=True, queries=400), 7),
    (FMN(targeted=True, norm="l2", steps=30), 4),
]


@pytest.mark.parametrize(
    ("attack", "budget"),
    matrix(ATTACKS, quick=ATTACKS[:3]),
    ids=lambda value: name(value) if hasattr(value, "label") else "",
)
def test_a_targeted_success_is_the_samples_one_target(model, digits, attack, budget):
    # With the whole range to move in, PGD reveals each sample's target.
    aims = attacked(model, PGD(targeted=True, steps=40, restarts=3), digits.test, [1.0]).trials[1.0][0]
    outcomes = attacked(model, attack, digits.test, budgets_to_run(attack, [budget]))
    trials, hits = outcomes.stored(budget, 1)[0], outcomes.status(budget, 1)[0] == Status.BROKEN
    assert hits.sum() >= 3 and len(set(aims["prediction"])) > 5
    assert (trials["prediction"][hits] == aims["prediction"][hits]).all()
    assert (trials["prediction"][hits] != outcomes.samples["label"][hits]).all()
