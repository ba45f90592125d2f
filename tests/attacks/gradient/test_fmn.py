import numpy as np
import pytest

from harness.attacks.gradient.fmn import FMN
from harness.attacks.wrappers.foolbox import Foolbox
from tests.support import attacked, matrix


@pytest.mark.parametrize(
    ("norm", "peer"),
    matrix(
        [("linf", "LInfFMNAttack"), ("l2", "L2FMNAttack"), ("l1", "L1FMNAttack"), ("l0", "L0FMNAttack")],
        quick=[("linf", "LInfFMNAttack")],
    ),
)
def test_fmn_always_succeeds_and_is_no_weaker_than_foolboxs(model, digits, norm, peer):
    runs = (attacked(model, attack, digits.test, [0.0]) for attack in (FMN(norm=norm), Foolbox(name=peer)))
    ours, theirs = (outcomes.trials[0.0]["distance"][0, outcomes.correct] for outcomes in runs)
    assert np.isfinite(ours).all() and ours.mean() <= 1.02 * theirs.mean()
