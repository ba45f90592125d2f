import pytest

from harness.attacks.black_box.hop_skip_jump import HopSkipJump
from harness.attacks.black_box.spsa import SPSA
from harness.attacks.gradient.fmn import FMN
from harness.attacks.gradient.pgd import PGD
from harness.attacks.wrappers.minimum_norm import CarliniWagner
from harness.domains.image.attacks.autoattack import (
    ApgdEachClass,
    ApgdRatio,
    AutoAttack,
    FabEachClass,
)
from harness.domains.image.attacks.camera.attacks import Patch, Spatial
from harness.domains.image.attacks.race import Race
from harness.domains.image.attacks.square import Square
from harness.protocol.run import budgets_to_run
from tests.attacks.helpers import name
from tests.support import attacked, broken, matrix


@pytest.mark.parametrize(
    ("attack", "budget"),
    matrix(
        [
            (PGD(steps=10), 0.1),
            (ApgdRatio(steps=10), 0.1),
            (ApgdEachClass(steps=5), 0.1),
            (FabEachClass(steps=5), 0.1),
            (AutoAttack(variant="rand"), 0.1),
            (Race(), 0.1),
            (Square(queries=150), 0.2),
            (Square(queries=150, norm="l2"), 3),
            (SPSA(queries=200, directions=8), 0.2),
            (HopSkipJump(queries=300), 3.5),
            (CarliniWagner(steps=20, searches=3, lr=0.3), 2.5),
            (FMN(steps=30), 0.1),
            (Patch(), 2),
            (Spatial(shift=1), 10),
        ],
        quick=[(PGD(steps=10), 0.1)],
    ),
    ids=lambda value: name(value) if hasattr(value, "label") else "",
)
def test_the_same_weights_give_the_same_outcomes_in_every_framework(models, digits, attack, budget):
    runs = (attacked(model, attack, digits.test, budgets_to_run(attack, [budget])) for model in models.values())
    first, *others = (broken(outcomes, budget) for outcomes in runs)
    assert 0 < first.mean() < 1
    assert all((first != other).sum() <= 1 for other in others)
