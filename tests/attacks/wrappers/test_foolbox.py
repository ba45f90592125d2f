import inspect

import numpy as np
import pytest
import torch

from harness.attacks.wrappers.foolbox import Foolbox, foolbox
from harness.core.errors import HarnessError
from harness.domains.image.domain import IMAGES
from harness.models.classifier import Classifier
from harness.models.seeding import seeded
from tests.attacks.helpers import distances, every_framework
from tests.support import attacked, broken, matrix, proposal_of, targets_of, tensors


@every_framework
def test_a_wrapped_attack_matches_foolbox_run_directly(any_framework_model, peer, digits):
    attack = Foolbox(name="LinfPGD", options={"steps": 10, "rel_stepsize": 0.2})
    outcomes = attacked(any_framework_model, attack, digits.test, [0.08], samples=200, repeats=2)
    inputs, labels = tensors(digits.test, outcomes.samples["id"][outcomes.correct])
    torch.manual_seed(0)
    expected = foolbox.attacks.LinfPGD(**attack.options)(peer, inputs, labels, epsilons=0.08)[2].float().mean()
    assert 0.1 < expected < 0.9
    assert broken(outcomes, 0.08, 2).mean() == pytest.approx(expected.item(), abs=0.03)


@pytest.mark.integration
def test_a_wrapped_attack_differentiates_one_pass_many_times(any_framework_model, peer, digits):
    outcomes = attacked(any_framework_model, Foolbox(name="L2DeepFoolAttack"), digits.test, [0.0])
    inputs, labels = tensors(digits.test, outcomes.samples["id"][outcomes.correct])
    expected = distances(foolbox.attacks.L2DeepFoolAttack().run(peer, inputs, labels), inputs, "l2")
    np.testing.assert_allclose(outcomes.trials[0.0]["distance"][0, outcomes.correct], expected, rtol=0.02)


def test_attacks_that_no_budget_describes_are_refused_with_the_reason():
    with pytest.raises(HarnessError, match="rotates and shifts"):
        Foolbox(name="SpatialAttack")
    for name in ("InversionAttack", "DatasetAttack"):
        with pytest.raises(HarnessError, match="nothing within a budget"):
            Foolbox(name=name).checked_budget(1.0, IMAGES.threat("l2"), (1, 8, 8))
        assert Foolbox(name=name).checked_budget(np.inf, IMAGES.threat("l2"), (1, 8, 8)) == np.inf


CATALOGUE = sorted(
    {member.__name__ for _, member in inspect.getmembers(foolbox.attacks, inspect.isclass)}
    - {"Attack", "BinarizationRefinementAttack", "SpatialAttack"}
)


QUICK = {
    "steps": 5,
    "binary_search_steps": 2,
    "directions": 20,
    "repeats": 3,
    "initial_gradient_eval_steps": 5,
    "initial_const": 10.0,
}


# Brendel and Bethge's attacks need numba, which is not a dependency.
@pytest.mark.parametrize(
    "name",
    matrix((name for name in CATALOGUE if "Brendel" not in name), quick=["LinfProjectedGradientDescentAttack"]),
)
def test_every_foolbox_attack_runs_and_is_as_deterministic_as_declared(name):
    generator = torch.Generator().manual_seed(0)
    weights = torch.randn(36, 3, generator=generator)
    model = Classifier(lambda inputs: (inputs.flatten(1) - 0.5) @ weights)
    pixels = torch.randint(0, 256, (10, 1, 6, 6), generator=generator, dtype=torch.uint8)
    inputs = pixels / 255
    accepted = inspect.signature(getattr(foolbox.attacks, name)).parameters
    attack = Foolbox(name=name, options={key: value for key, value in QUICK.items() if key in accepted})
    labels = model.logits(inputs).argmax(1)

    def proposed(seed):
        with seeded(seed, model.device):
            return proposal_of(attack, model, targets_of(inputs, labels, inputs), 0.5).change

    first, again, other = map(proposed, (0, 0, 1))
    assert first.isfinite().all() and not torch.equal(first, inputs)
    assert torch.equal(first, again)
    assert torch.equal(first, other) or not attack.traits.deterministic
