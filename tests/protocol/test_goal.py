from dataclasses import dataclass, replace

import pytest
import torch
from torch.nn.functional import cross_entropy

from harness.attacks.black_box.hop_skip_jump import HopSkipJump
from harness.attacks.gradient.pgd import PGD
from harness.core.outcomes import Status
from harness.domains.image.attacks.race import Race
from harness.domains.image.attacks.square import Square
from harness.domains.image.domain import IMAGES
from harness.protocol.goal import Goal, Misclassify, Target
from harness.protocol.verify import verify
from tests.attacks.helpers import name, random_linear
from tests.support import proposal_of

LOGITS = torch.randn(40, 4, generator=torch.Generator().manual_seed(0))
CLASSES = torch.arange(40) % 4
both_goals = pytest.mark.parametrize(("kind", "sign"), [(Misclassify, 1), (Target, -1)])


@both_goals
def test_the_margin_is_the_gap_to_the_best_other_class_and_agrees_with_the_test(kind, sign):
    goal = kind(CLASSES)
    rows = zip(LOGITS.tolist(), CLASSES.tolist(), strict=True)
    expected = torch.tensor([sign * (max(row[:own] + row[own + 1 :]) - row[own]) for row, own in rows])
    torch.testing.assert_close(goal.margin(LOGITS), expected)
    assert goal.reached(LOGITS).equal(expected > 0) and 0 < (expected > 0).sum() < 40
    leads, best = goal.leads(LOGITS).max(1)
    assert leads.equal(goal.margin(LOGITS)) and goal.via(best).margin(LOGITS).equal(leads)


@both_goals
def test_the_smooth_margin_points_the_way_of_cross_entropy(kind, sign):
    logits = LOGITS.clone().requires_grad_()
    losses = kind(CLASSES).smooth_margin(logits).sum(), sign * cross_entropy(logits, CLASSES)
    ours, theirs = (torch.autograd.grad(loss, logits)[0] for loss in losses)
    torch.testing.assert_close(torch.cosine_similarity(ours, theirs), torch.ones(40))


def test_logits_that_are_not_finite_reach_no_goal():
    logits = torch.tensor([[0, torch.inf], [0, torch.nan], [0, 1]])
    for goal in (Misclassify(torch.tensor([0])), Target(torch.tensor([1]))):
        assert goal.reached(logits).tolist() == [False, False, True]


def test_a_goals_rows_follow_those_of_its_batch():
    goal = Misclassify(CLASSES).via((CLASSES + 1 + torch.arange(40) // 20) % 4)
    margins = goal.margin(LOGITS)
    parts = zip(goal.split(7), LOGITS.split(7), strict=True)
    assert torch.cat([part.margin(logits) for part, logits in parts]).equal(margins)
    assert goal.repeated(3).margin(LOGITS.repeat_interleave(3, 0)).equal(margins.repeat_interleave(3))
    distinct, positions = goal.distinct()
    assert len(distinct) == 8 and distinct[positions].margin(LOGITS).equal(margins)


@dataclass(frozen=True, eq=False)
class EitherTarget(Goal):
    """A goal that the harness does not have."""

    seconds: torch.Tensor

    def accepts(self, predictions):
        return (predictions == self.classes) | (predictions == self.seconds)

    def margin(self, logits):
        wanted = torch.stack([self.classes, self.seconds], 1)
        return logits.gather(1, wanted).amax(1) - logits.scatter(1, wanted, -torch.inf).amax(1)


@pytest.mark.parametrize(
    "attack", [PGD(), Race(), Square(queries=200), HopSkipJump(norm="linf", queries=300)], ids=name
)
def test_a_new_goal_is_one_subclass_for_the_attacks_and_the_verification(attack):
    model, batch = random_linear((1, 6, 6), classes=5)
    batch = replace(batch, goal=EitherTarget((batch.labels + 1) % 5, (batch.labels + 2) % 5))
    proposal = proposal_of(attack, attack.view(model), batch, 0.3)
    shifts = (model.logits(proposal.change).argmax(1) - batch.labels) % 5
    assert set(shifts.tolist()) == {1, 2}
    assert (verify(model, batch, proposal, attack.traits, 0.3)["status"] == Status.BROKEN).all()
    other = replace(batch, goal=Target((batch.labels + 3) % 5), threat=IMAGES.threat("linf"))
    assert (verify(model, other, proposal, attack.traits, 0.3)["status"] != Status.BROKEN).all()
