from dataclasses import replace

import numpy as np
import pytest
import torch

from harness.attacks.black_box.boundary import Boundary
from harness.attacks.black_box.hop_skip_jump import HopSkipJump
from harness.attacks.black_box.spsa import SPSA
from harness.domains.image.attacks.single_pixel import SinglePixel
from harness.domains.image.attacks.square import Square
from tests.attacks.helpers import name, rate
from tests.support import proposal_of, targets_of, tensors


@pytest.mark.parametrize(
    ("attack", "budget"),
    [
        (Square(queries=40), 0.05),
        (Square(queries=40, norm="l2"), 0.5),
        (Square(queries=40, norm="l1"), 3),
        (SPSA(queries=100, directions=8), 0.05),
        (HopSkipJump(queries=200), 0.0),
        (Boundary(queries=100), 0.0),
        (SinglePixel(queries=30), 1.0),
    ],
    ids=lambda value: name(value) if hasattr(value, "label") else "",
)
def test_the_query_budget_is_hard_and_truly_counted(model, digits, attack, budget):
    inputs, labels = tensors(digits.test, np.arange(0, 1000, 50))
    seen = replace(attack.view(model), queries=0)
    torch.manual_seed(0)
    proposal = proposal_of(attack, seen, targets_of(inputs[:1], labels[:1], inputs[-1:]), budget)
    assert attack.queries / 2 < seen.queries == int(proposal.queries) <= attack.queries


def test_an_attack_sees_only_what_its_access_allows(model, digits):
    inputs = tensors(digits.test, np.arange(0, 1000, 10))[0].requires_grad_()
    truth = model.logits(inputs).softmax(1)
    views = {
        "labels": Boundary(),
        "scores": Square(),
        "rounded": Square(decimals=1),
        "top": Square(top_k=2),
        "noisy": Square(noise=0.05),
    }
    seen = {key: attack.view(model)(inputs) for key, attack in views.items()}
    assert all(not shown.requires_grad and torch.equal(shown.argmax(1), truth.argmax(1)) for shown in seen.values())
    assert seen["labels"].unique().tolist() == [0, 1]
    torch.testing.assert_close(seen["scores"].exp(), truth)
    torch.testing.assert_close(seen["rounded"].exp(), truth.round(decimals=1), atol=1e-3, rtol=0)
    assert ((seen["top"].exp() > 2e-12).sum(1) <= 2).all()
    assert (seen["noisy"].exp() - truth).amax(1).mean() > 0.05
    coarse, fine = (rate(model, Square(queries=200, decimals=decimals), digits.test, 0.2) for decimals in (0, None))
    assert coarse < fine
