from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.recfunctions import repack_fields

from harness.attacks.base import Proposal
from harness.attacks.boundary import Boundary
from harness.attacks.fgsm import FGSM
from harness.attacks.foolbox import Foolbox
from harness.attacks.hop_skip_jump import HopSkipJump
from harness.attacks.pgd import PGD
from harness.attacks.spsa import SPSA
from harness.core.budgets import format_budget, parse_budget
from harness.core.examples import examples_from_bytes, examples_to_bytes
from harness.core.model_spec import Defence
from harness.core.outcomes import Cause, Outcomes, Status
from harness.core.specs import Protocol
from harness.domains.image.attacks.single_pixel import SinglePixel
from harness.domains.image.defences import defended
from harness.domains.image.domain import IMAGES
from harness.models.classifier import Classifier
from harness.protocol.order import blocks, sample_order
from harness.protocol.run import run_protocol
from harness.protocol.verify import verify
from harness.stats.summary import summarise
from tests.support import assert_same_trials, attacked, run_process, targets_of

ATTACKS = [
    (FGSM(), [0.1, 0.2]),
    (SinglePixel(positions=60), [1.0]),
    (Boundary(steps=60), [4.0]),
    (PGD(steps=4, restarts=2), [0.1, 0.2]),
    (SPSA(queries=30, directions=4), [0.2, 0.3]),
    (HopSkipJump(queries=100), [4.0]),
    (Foolbox(name="LinfPGD", options={"steps": 3, "rel_stepsize": 0.4}), [0.1, 0.2]),
]
every_attack = pytest.mark.parametrize(("attack", "budgets"), ATTACKS, ids=[each.label for each, _ in ATTACKS])


@given(st.integers(1, 3000), st.integers(1, 3000))
def test_blocks_tile_the_order_and_do_not_move(size, more):
    assert [position for block in blocks(size) for position in range(size)[block]] == list(range(size))
    assert blocks(size)[:-1] == blocks(size + more)[: len(blocks(size)) - 1]


@given(st.integers(0, 2**32 - 1))
def test_the_order_is_a_shuffle_even_of_a_file_sorted_by_class(seed):
    order = sample_order(1000, seed)
    assert sorted(order) == list(range(1000))
    assert len(set(order[:200] // 100)) == 10


@given(st.one_of(st.floats(0, 1e3), st.integers(0, 255).map(lambda level: f"{level}/255")))
def test_a_budget_survives_being_printed(typed):
    assert parse_budget(format_budget(parse_budget(typed))) == parse_budget(typed)


def test_spellings_of_a_budget():
    assert parse_budget(0.1 + 0.2) == 0.3
    assert parse_budget("8/255") == parse_budget(8 / 255) != parse_budget("0.031")
    assert format_budget(parse_budget(8 / 255)) == "8/255"


@every_attack
def test_the_batch_size_changes_nothing(any_framework_model, digits, attack, budgets):
    models = (any_framework_model, replace(any_framework_model, batch_size=13))
    assert_same_trials(*(attacked(each, attack, digits.test, budgets, repeats=2) for each in models))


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


def test_verification_does_not_trust_the_attack():
    def logits(inputs):
        score = inputs[:, 0, 0, 0] - 0.55
        return torch.stack([-score, score], 1).where(inputs[:, 0, 0, 1:] != 0.45, torch.nan)

    cases = {
        (0.6, 0.5): (Status.BROKEN, Cause.NONE),
        (0.6000005, 0.5): (Status.BROKEN, Cause.NONE),
        (0.54, 0.5): (Status.HELD, Cause.NONE),
        (0.601, 0.5): (Status.FAILED, Cause.OVER_BUDGET),
        (0.6, 0.45): (Status.FAILED, Cause.NAN_OUTPUT),
        (np.nan, 0.5): (Status.FAILED, Cause.OUT_OF_RANGE),
        (0.6, 1.01): (Status.FAILED, Cause.OUT_OF_RANGE),  # though within the budget of its original
    }
    proposed = torch.tensor(list(cases)).view(-1, 1, 1, 2)
    originals = torch.full_like(proposed, 0.5)
    originals[-1, 0, 0, 1] = 1
    targets = targets_of(originals, torch.zeros(len(cases), dtype=torch.long), originals)
    trials = verify(Classifier(logits), targets, Proposal(proposed, 1), FGSM(), 0.1)
    assert trials[["status", "cause"]].tolist() == list(cases.values())
    greedy = verify(Classifier(logits), targets, Proposal(originals, 6), SinglePixel(queries=5), 1.0)
    assert (greedy["cause"] == Cause.TOO_MANY_QUERIES).all()
    mistaken = verify(Classifier(logits), targets, Proposal(proposed, 1, claimed=True), FGSM(), 0.1)
    assert mistaken["cause"][:3].tolist() == [Cause.NONE, Cause.NONE, Cause.UNCONFIRMED]


def test_trials_stored_without_a_cause_load_and_pool_with_new_ones(model, digits):
    blind = defended(model, Defence(bits=3))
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


@pytest.mark.parametrize("attack", [FGSM(), Foolbox(name="FGSM")], ids=["ours", "wrapped"])
@pytest.mark.parametrize("gradient", [0.0, np.nan])
def test_useless_gradients_are_neither_success_nor_robustness(model, digits, attack, gradient):
    def masked(inputs):
        inputs = inputs + 0
        if inputs.requires_grad:
            inputs.register_hook(lambda real: torch.full_like(real, gradient))
        return model(inputs)

    summary = summarise(attacked(Classifier(masked), attack, digits.test, [0.1]), 0.1, 20, 1)
    assert (summary.success_rate, summary.failed_rate, summary.robust_accuracy) == (0, 1, 0)


def test_examples_still_fool_the_model_when_reloaded(model, digits):
    result = run_protocol(
        IMAGES, lambda: model, Boundary(steps=100), digits.test, Protocol(samples=20, repeats=2), [0.0]
    )
    examples = examples_from_bytes(examples_to_bytes(result.examples))
    assert len({example.sample_id for example in examples}) == 8
    for example in examples:
        assert model.logits(torch.from_numpy(example.adversarial[None])).argmax() == example.prediction != example.label


def test_the_core_imports_without_hydra_mlflow_or_tensorflow():
    imports = "harness.protocol.run, harness.attacks.boundary, harness.training.frameworks.torch"
    code = f"import sys, {imports}; print(*sys.modules)"
    assert not {"hydra", "mlflow", "tensorflow"} & set(run_process("-c", code).ok().out.split())
