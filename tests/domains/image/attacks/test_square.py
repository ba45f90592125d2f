"""Square against the reference implementation."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pyautoattack.square import SquareAttack

from harness.core.budgets import NORM_NAMES
from harness.domains.image.attacks.square import Square
from harness.models.classifier import Classifier
from harness.protocol.rows import ActiveRows
from tests.attacks.helpers import distances, random_linear
from tests.support import mistaken, proposal_of, targets_of, tensors

SHAPES = st.tuples(st.integers(1, 5), st.integers(1, 40), st.integers(1, 40))


def by_reference(model, batch, norm, budget, queries, seed=0):
    reference = SquareAttack(model.logits, NORM_NAMES[norm], n_queries=queries - 1, eps=budget)
    reference.init_hyperparam(batch.inputs)
    torch.manual_seed(seed)
    return reference.attack_single_run(batch.inputs, batch.labels)[1].clamp(0, 1)


@settings(max_examples=25)
@given(st.sampled_from(["linf", "l2"]), SHAPES)
@example("l2", (3, 24, 32))
@example("l2", (1, 14, 14))
def test_square_spends_its_budget_and_its_queries_on_any_shape(norm, shape):
    model, batch = random_linear(shape)
    # Asking for the labels used queries too.
    model.queries = 0
    proposal = proposal_of(Square(norm=norm, queries=20), model, batch, 0.05)
    assert proposal.queries.sum() == model.queries and proposal.queries.max() <= 20
    assert distances(proposal.change, batch.inputs, norm).numpy() == pytest.approx(0.05, rel=1e-3)


@settings(max_examples=15)
@given(SHAPES)
@example((4, 32, 24))
def test_square_in_l1_runs_on_any_shape_and_is_the_reference_where_that_runs(shape):
    model, batch = random_linear(shape)
    torch.manual_seed(0)
    proposal = proposal_of(Square(norm="l1", queries=4), model, batch, 0.05)
    assert distances(proposal.change, batch.inputs, "l1").max() < 0.0501
    with suppress(RuntimeError, ZeroDivisionError):
        assert torch.equal(proposal.change, by_reference(model, batch, "l1", 0.05, 4))


@pytest.mark.integration
@pytest.mark.parametrize(("norm", "budget"), [("linf", 0.15), ("l2", 2.5)])
def test_square_is_as_strong_as_the_reference(model, digits, norm, budget):
    inputs = tensors(digits.test, np.arange(0, 1000, 5))[0]
    batch = targets_of(inputs, model.logits(inputs).argmax(1), inputs)
    ours = proposal_of(Square(norm=norm, queries=200), model, batch, budget).change
    # The reference tries the same squares on all rows of a batch, so one seed's luck would decide.
    parts = [batch.only(ActiveRows(torch.arange(len(batch)) // 40 == part)) for part in range(5)]
    theirs = torch.cat([by_reference(model, rows, norm, budget, 200, seed) for seed, rows in enumerate(parts)])
    rate, reference_rate = (mistaken(model, found, batch.labels).float().mean().item() for found in (ours, theirs))
    assert 0.2 < reference_rate < 0.9 and rate > reference_rate - 0.05


def test_square_is_as_strong_on_a_wide_image_as_on_the_same_one_upright():
    model, batch = random_linear((2, 14, 20), samples=100)
    upright = Classifier(lambda inputs: model(inputs.mT)), replace(batch, inputs=batch.inputs.mT.contiguous())
    rates = []
    for classifier, rows in ((model, batch), upright):
        torch.manual_seed(0)
        proposal = proposal_of(Square(norm="l2", queries=300), classifier, rows, 0.2)
        rates.append(mistaken(classifier, proposal.change, rows.labels).float().mean().item())
    assert 0.2 < rates[1] < 0.9 and rates[0] > rates[1] - 0.07
