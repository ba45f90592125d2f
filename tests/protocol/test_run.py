from dataclasses import replace

import pytest
import torch
from numpy.lib.recfunctions import repack_fields

from harness.attacks.black_box.boundary import Boundary
from harness.attacks.black_box.hop_skip_jump import HopSkipJump
from harness.attacks.black_box.spsa import SPSA
from harness.attacks.cascade import Cascade
from harness.attacks.gradient.fgsm import FGSM
from harness.attacks.gradient.pgd import PGD
from harness.attacks.wrappers.foolbox import Foolbox
from harness.core.examples import examples_from_bytes, examples_to_bytes
from harness.core.outcomes import Cause, Outcomes
from harness.core.specs import Protocol
from harness.domains.image.attacks.single_pixel import SinglePixel
from harness.domains.image.attacks.square import Square
from harness.domains.image.domain import IMAGES
from harness.domains.image.models.defences import defended
from harness.domains.settings import DefenceSettings
from harness.protocol.order import sample_order
from harness.protocol.run import run_protocol
from tests.attacks.helpers import every_framework
from tests.support import assert_same_trials, attacked, matrix, run_process

ATTACKS = [
    (FGSM(), [0.1, 0.2]),
    (SinglePixel(positions=60), [1.0]),
    (Boundary(steps=60), [4.0]),
    (PGD(steps=4, restarts=2), [0.1, 0.2]),
    (SPSA(queries=30, directions=4), [0.2, 0.3]),
    (Square(queries=30), [0.2, 0.3]),
    (HopSkipJump(queries=100), [4.0]),
    (Cascade(stages=[FGSM(), PGD(steps=3), SPSA(queries=10, directions=4)]), [0.1, 0.2]),
    (Foolbox(name="LinfPGD", options={"steps": 3, "rel_stepsize": 0.4}), [0.1, 0.2]),
]
every_attack = pytest.mark.parametrize(
    ("attack", "budgets"),
    matrix(ATTACKS, quick=[case for case in ATTACKS if case[0].kind == "pgd"]),
    ids=[attack.label for attack, _ in ATTACKS],
)


@every_framework
@every_attack
def test_the_batch_size_changes_nothing(any_framework_model, digits, attack, budgets):
    models = (any_framework_model, replace(any_framework_model, batch_size=13))
    assert_same_trials(*(attacked(model, attack, digits.test, budgets, repeats=2) for model in models))


@every_attack
def test_a_top_up_equals_one_run_and_computes_only_what_is_missing(model, digits, attack, budgets):
    small = attacked(model, attack, digits.test, budgets[:1], samples=20, repeats=1)
    stored = Outcomes.from_bytes(small.to_bytes(), minimises=small.minimises, deterministic=small.deterministic)
    protocol = Protocol(samples=40, repeats=2)
    whole, topped_up = (
        run_protocol(IMAGES, lambda: model, attack, digits.test, protocol, budgets, known=known)
        for known in (None, stored)
    )
    assert_same_trials(whole.outcomes, topped_up.outcomes)
    assert topped_up.units_computed == whole.units_computed - 1
    again = run_protocol(IMAGES, pytest.fail, attack, digits.test, protocol, budgets, known=topped_up.outcomes)
    assert_same_trials(again.outcomes, whole.outcomes)


def test_repeats_and_seeds_draw_different_noise(model, digits):
    first, second = attacked(model, Boundary(steps=10), digits.test, [0.0], repeats=2).trials[0.0]["distance"]
    assert (first != second).mean() > 0.8
    assert (sample_order(1000, 0)[:50] != sample_order(1000, 1)[:50]).any()


def test_trials_stored_without_a_cause_load_and_pool_with_new_ones(model, digits):
    blind = defended(model, DefenceSettings(bits=3))
    small = attacked(blind, FGSM(bpda=False), digits.test, [0.1])
    fields = ["status", "distance", "prediction", "confidence", "queries"]
    content = replace(small, trials={0.1: repack_fields(small.trials[0.1][fields])}).to_bytes()
    old = Outcomes.from_bytes(content, minimises=False, deterministic=True)
    pooled, whole = (
        attacked(blind, FGSM(bpda=False), digits.test, [0.1], samples=60, known=known) for known in (old, None)
    )
    assert_same_trials(pooled, whole)
    causes = pooled.causes(0.1, 1)[0]
    assert set(causes[: len(old)]) == {Cause.NONE}
    assert set(causes[len(old) :][pooled.correct[len(old) :]]) == {Cause.NO_GRADIENT}


def test_examples_still_fool_the_model_when_reloaded(model, digits):
    result = run_protocol(
        IMAGES, lambda: model, Boundary(steps=100), digits.test, Protocol(samples=20, repeats=2), [0.0]
    )
    examples = examples_from_bytes(examples_to_bytes(result.examples))
    assert len({example.sample_id for example in examples}) == 8
    for example in examples:
        assert model.logits(torch.from_numpy(example.adversarial[None])).argmax() == example.prediction != example.label


@pytest.mark.integration
def test_the_core_imports_without_hydra_mlflow_or_tensorflow():
    imports = "harness.protocol.run, harness.attacks.black_box.boundary, harness.training.frameworks.torch"
    code = f"import sys, {imports}; print(*sys.modules)"
    assert not {"hydra", "mlflow", "tensorflow"} & set(run_process("-c", code).ok().out.split())
