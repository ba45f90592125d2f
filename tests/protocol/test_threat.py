"""The attacks and the verification know of samples and changes only what the threat tells them."""

from dataclasses import replace

import pytest
import torch

from harness.attacks.black_box.boundary import Boundary
from harness.attacks.black_box.hop_skip_jump import HopSkipJump
from harness.attacks.black_box.spsa import SPSA
from harness.attacks.cascade import Cascade
from harness.attacks.gradient.fgsm import FGSM
from harness.attacks.gradient.fmn import FMN
from harness.attacks.gradient.pgd import PGD
from harness.attacks.wrappers.minimum_norm import DeepFool
from harness.core.outcomes import Cause, Status
from harness.models.classifier import Classifier
from harness.protocol.attack import Attack
from harness.protocol.batch import Proposal
from harness.protocol.calls import example_in
from harness.protocol.distances import L1, L2, LINF
from harness.protocol.threat import Box, ContinuousThreat, Threat
from harness.protocol.traits import Traits
from harness.protocol.verify import verify
from tests.attacks.helpers import distances, name
from tests.support import mistaken, targets_of


class Features(ContinuousThreat):
    def require_budget(self, budget, title, shape=None):
        pass


@pytest.mark.parametrize(
    "attack",
    [
        FGSM(),
        PGD(),
        PGD(norm="l2"),
        SPSA(queries=200, directions=8),
        FMN(norm="l1"),
        DeepFool(),
        Boundary(steps=50),
        HopSkipJump(queries=200),
    ],
    ids=name,
)
def test_an_attack_works_on_flat_samples_with_other_bounds(attack):
    generator = torch.Generator().manual_seed(0)
    weights = torch.randn(6, 2, generator=generator)
    model = Classifier(lambda inputs: (inputs + 3) @ weights)
    inputs = (3 * torch.rand(20, 6, generator=generator) - 4.5).clamp(-4, -2)
    norm = attack.traits.norm
    threat = Features(norm, Box(-4, -2), {"linf": LINF, "l2": L2, "l1": L1}[norm])
    batch = replace(targets_of(inputs, model.logits(inputs).argmax(1), inputs), threat=threat)
    budget = 0.0 if attack.traits.minimises else 1.5
    (proposal,) = attack.propose(attack.view(model), batch, [budget])
    assert proposal.change.min() >= -4 and proposal.change.max() <= -2
    assert mistaken(model, proposal.change, batch.labels).float().mean() >= 0.8
    assert attack.traits.minimises or distances(proposal.change, inputs, norm).max() <= budget * 1.0001


class Brightening(Threat):
    """A threat that the harness does not have. Its change is one number a row."""

    def rebuild(self, originals, change):
        return originals + change[:, None, None, None]

    def no_change(self, originals):
        return originals.new_zeros(len(originals))

    def sizes(self, originals, change, budget):
        return change.abs()

    def require_budget(self, budget, title, shape=None):
        pass


class Brighten(Attack):
    kind = "brighten"
    by: float

    @property
    def traits(self):
        return Traits(norm="linf", access="labels")

    def propose(self, model, batch, budgets):
        yield Proposal(batch.filled(self.by), 1)


def test_a_threat_with_parameters_is_one_subclass_for_the_verification_and_the_cascade():
    model = Classifier(lambda images: (images.mean((1, 2, 3))[:, None] - 0.5) * torch.tensor([-1, 1]))
    images = torch.tensor([0.45, 0.35, 0.1]).view(3, 1, 1, 1).expand(3, 1, 2, 2)
    batch = replace(targets_of(images, torch.zeros(3, dtype=torch.long), images), threat=Brightening("linf"))
    attack = Cascade(stages=[Brighten(by=0.1), Brighten(by=0.2)])
    (proposal,) = attack.propose(model, batch, [0.25])
    trials = verify(model, batch, proposal, attack.traits, 0.25)
    assert trials["status"].tolist() == [Status.BROKEN, Status.BROKEN, Status.HELD]
    assert trials["distance"].tolist() == pytest.approx([0.1, 0.2, torch.inf])
    assert example_in(batch, proposal, trials, 0.25, 1).adversarial == pytest.approx(0.55)
    too_much = verify(model, batch, Proposal(torch.tensor([0.3, 0.7, 0.2]), 1), attack.traits, 0.25)
    assert too_much["cause"].tolist() == [Cause.OVER_BUDGET, Cause.OUT_OF_RANGE, Cause.NONE]
