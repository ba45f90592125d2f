"""Attacks on a linear model, whose smallest adversarial perturbations are known exactly."""

import math

import pytest
import torch

from harness.attacks.black_box.boundary import Boundary
from harness.attacks.black_box.hop_skip_jump import HopSkipJump
from harness.attacks.black_box.spsa import SPSA
from harness.attacks.gradient.fmn import FMN
from harness.attacks.gradient.pgd import PGD
from harness.attacks.wrappers.minimum_norm import DDN, CarliniWagner, DeepFool
from harness.domains.image.attacks.autoattack import (
    ApgdCrossEntropy,
)
from harness.domains.image.attacks.race import Race
from harness.domains.image.attacks.square import Square
from tests.attacks.helpers import distances, name
from tests.support import matrix, mistaken, proposal_of

DUAL = {"linf": 1, "l2": 2, "l1": math.inf}


@pytest.mark.parametrize(
    ("attack", "slack"),
    matrix(
        [
            (PGD(), 1.001),
            (PGD(loss="margin"), 1.001),
            (PGD(norm="l2", steps=50), 1.02),
            (ApgdCrossEntropy(steps=20), 1.001),
            (SPSA(), 1.15),
            (Square(queries=1500), 1.1),
            (Square(norm="l2", queries=1500), 1.5),
            (Race(), 1.001),
            (Race(norm="l2"), 1.001),
        ],
        quick=[(PGD(), 1.001), (PGD(norm="l2", steps=50), 1.02), (Race(), 1.001)],
    ),
    ids=lambda value: "" if isinstance(value, float) else name(value),
)
def test_a_fixed_budget_attack_breaks_what_a_linear_model_allows(linear, attack, slack):
    model, batch, exact = linear(DUAL[attack.traits.norm])
    budget = exact.median().item()
    torch.manual_seed(0)
    proposal = proposal_of(attack, attack.view(model), batch, budget)
    fooled = mistaken(model, proposal.change, batch.labels)
    assert distances(proposal.change, batch.inputs, attack.traits.norm).max() <= budget * 1.0001
    assert fooled[exact * slack < budget].all() and not fooled[exact > budget * 1.001].any()


@pytest.mark.parametrize(
    ("attack", "slack"),
    matrix(
        [
            (DeepFool(), 1.03),
            (DeepFool(norm="linf"), 1.05),
            (CarliniWagner(), 1.05),
            (DDN(), 1.05),
            (FMN(norm="linf"), 1.05),
            (FMN(norm="l2"), 1.02),
            (FMN(norm="l1"), 1.1),
            (HopSkipJump(), 1.05),
            (HopSkipJump(norm="linf"), 1.2),
        ],
        quick=[(DDN(), 1.05), (FMN(norm="linf"), 1.05), (HopSkipJump(), 1.05)],
    ),
    ids=lambda value: "" if isinstance(value, float) else name(value),
)
def test_a_minimising_attack_approaches_the_closed_form(linear, attack, slack):
    model, batch, exact = linear(DUAL[attack.traits.norm])
    proposal = proposal_of(attack, attack.view(model), batch, 0.0)
    ratio = distances(proposal.change, batch.inputs, attack.traits.norm) / exact
    assert mistaken(model, proposal.change, batch.labels).all()
    assert ratio.min() > 0.999 and ratio.median() < slack


def test_boundary_approaches_the_closed_form_distance(linear):
    model, batch, exact = linear(2)
    proposal = proposal_of(Boundary(steps=2500), model, batch, 0.0)
    ratio = distances(proposal.change, batch.inputs, "l2") / exact
    assert mistaken(model, proposal.change, batch.labels).all()
    assert ratio.min() > 0.999 and ratio.max() < 1.02
