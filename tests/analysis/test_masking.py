"""What masking warnings say, and what they suggest."""

import itertools

import numpy as np
import pytest

from harness.analysis.next_attack import next_attack
from harness.attacks.follow_ups import Purpose
from harness.core.outcomes import Cause
from harness.domains.image.domain import IMAGES
from harness.store.attacks import AttackRecord
from tests.analysis.helpers import report_of
from tests.planted import first, plant_attack, plant_model


def test_a_result_beyond_the_budget_is_not_blamed_on_the_gradient(memory):
    plant_attack(memory, plant_model(memory, "m"), first(0), failed=first(500), cause=Cause.OVER_BUDGET)
    (warning,) = report_of(memory)["warnings"]
    assert "beyond the budget on 50.0%" in warning["message"] and not warning["command"]


@pytest.mark.parametrize(
    "purpose", [Purpose.ADAPTIVE, Purpose.SCALE_FREE, Purpose.ON_LABELS, Purpose.WITHOUT_GRADIENTS, Purpose.STRONGER]
)
def test_advice_never_repeats_an_attack_that_failed(purpose):
    for norm, budget in itertools.product(("linf", "l2", "l1", "l0"), (1.0, np.inf)):
        failed = []
        advised = []
        while spec := next_attack(IMAGES.follow_ups[purpose], norm, budget, "gradients", failed):
            assert spec not in advised
            settings = {"variant": "standard"} | spec.settings
            failed.append(AttackRecord.model_construct(kind=spec.name, settings=settings, target="", access="labels"))
            advised.append(spec)
        assert advised
