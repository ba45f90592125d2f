"""The share that survives every threat at once, against counting by hand."""

import numpy as np
import pytest

from harness.core.outcomes import Cause
from harness.protocol.traits import Method
from tests.analysis.helpers import compared, only, report_of
from tests.planted import first, plant_attack, plant_model

THREATS = (("linf", 0.1), ("l2", 1), ("l0", 1))


@pytest.mark.parametrize("seed", range(3))
def test_a_sample_is_broken_if_any_threat_broke_it_and_else_unknown_if_any_failed(memory, seed):
    generator, size, expected = np.random.default_rng(seed), 200, {}
    for name in "ab":
        model, correct = plant_model(memory, name), generator.random(size) < 0.9
        broken, failed = generator.random((2, len(THREATS), size)) < [[[0.2]], [[0.1]]]
        for (norm, eps), *outcomes in zip(THREATS, broken, failed, strict=True):
            plant_attack(
                memory, model, outcomes[0], failed=outcomes[1], correct=correct, label=norm, norm=norm, eps=eps
            )
        unbroken = correct & ~(broken & ~failed).any(0)
        expected[name] = [(unbroken & ~failed.any(0)).mean(), unbroken.mean()]
    report = report_of(memory)
    for name, bounds in expected.items():
        row = only(report["union"], model=name)
        assert row["robust_accuracy_bounds"] == pytest.approx(bounds) and row["robust_accuracy"] == bounds[0]
        assert (row["samples"], len(row["threats"])) == (size, 3)


def test_it_is_on_the_samples_that_every_threat_tried(memory):
    model = plant_model(memory, "m")
    plant_attack(memory, model, first(100, 1000), test_size=1000)
    untried = ~first(300, 400)
    plant_attack(
        memory, model, first(150, 400), failed=untried, cause=Cause.UNCHANGED, label="b", norm="l2", test_size=1000
    )
    (row,) = compared(memory).union.itertuples()
    assert (row.samples, row.robust_accuracy_bounds) == (300, [0.5, 0.5])


@pytest.mark.parametrize("strong", [False, True])
def test_it_is_a_worst_case_only_if_every_threat_is(memory, strong):
    model = plant_model(memory, "m")
    plant_attack(memory, model, first(100), label="a", method=Method(strong=True))
    plant_attack(memory, model, first(100), label="b", norm="l2", method=Method(strong=strong))
    assert report_of(memory)["union"][0]["is_worst_case"] == strong


def test_two_budgets_of_one_threat_have_none(memory):
    model = plant_model(memory, "m")
    plant_attack(memory, model, first(100), label="a")
    plant_attack(memory, model, first(200), label="b", eps=0.2)
    assert compared(memory).union.empty
