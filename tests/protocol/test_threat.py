"""The attacks on continuous inputs know of samples only what the threat tells them."""

from dataclasses import replace

import pytest
import torch

from harness.attacks.black_box.boundary import Boundary
from harness.attacks.black_box.hop_skip_jump import HopSkipJump
from harness.attacks.black_box.spsa import SPSA
from harness.attacks.gradient.fgsm import FGSM
from harness.attacks.gradient.fmn import FMN
from harness.attacks.gradient.pgd import PGD
from harness.attacks.wrappers.minimum_norm import DeepFool
from harness.models.classifier import Classifier
from harness.protocol.distances import L1, L2, LINF
from harness.protocol.threat import Box, ContinuousThreat
from tests.attacks.helpers import distances, name
from tests.support import targets_of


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
    assert proposal.inputs.min() >= -4 and proposal.inputs.max() <= -2
    assert model.fooled(proposal.inputs, batch.labels).float().mean() >= 0.8
    assert attack.traits.minimises or distances(proposal.inputs, inputs, norm).max() <= budget * 1.0001
