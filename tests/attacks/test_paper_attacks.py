import inspect

import numpy as np
import pytest
import torch

from harness.attacks.base import distances
from harness.attacks.boundary import Boundary
from harness.attacks.fgsm import FGSM
from harness.attacks.foolbox import Foolbox, foolbox
from harness.attacks.noise import gaussian_rows
from harness.attacks.starts import blend_towards_originals, find_starts
from harness.core.dataset import Split
from harness.core.errors import HarnessError
from harness.core.outcomes import Cause, Status
from harness.core.seeds import keyed_seeds
from harness.domains.image.attacks.single_pixel import SinglePixel
from harness.domains.image.domain import IMAGES
from harness.models.classifier import Classifier
from harness.models.seeding import seeded
from harness.protocol.verify import verify
from harness.training.frameworks.torch import build
from tests.support import attacked, broken, targets_of, tensors


@pytest.fixture(scope="module")
def peer(lenet):
    return foolbox.PyTorchModel(build(*lenet).eval(), (0, 1), device="cpu")


def test_fgsm_agrees_with_foolbox_sample_by_sample(any_framework_model, peer, digits):
    budgets = [0.05, 0.1, 0.2, 0.3]
    outcomes = attacked(any_framework_model, FGSM(), digits.test, budgets, samples=400)
    inputs, labels = tensors(digits.test, outcomes.samples["id"][outcomes.correct])
    expected = foolbox.attacks.FGSM()(peer, inputs, labels, epsilons=budgets)[2].numpy()
    unsaturated = outcomes.samples["confidence"][outcomes.correct] < 1 - 1e-5
    assert unsaturated.mean() > 0.9 and 0.05 < expected[1].mean() < 0.95
    for budget, theirs in zip(budgets, expected, strict=True):
        np.testing.assert_array_equal(broken(outcomes, budget)[0, unsaturated], theirs[unsaturated])


def test_fgsm_is_not_blinded_by_large_logits(model, digits):
    scaled = Classifier(lambda inputs: model(inputs) * 1e4)
    plain, large = (attacked(each, FGSM(), digits.test, [0.1], samples=400) for each in (model, scaled))
    assert not (large.trials[0.1]["status"] == Status.FAILED).any()
    assert broken(large, 0.1).mean() == pytest.approx(broken(plain, 0.1).mean(), abs=0.02)


def test_unbudgeted_fgsm_finds_the_first_of_a_thousand_steps(model, digits):
    outcomes = attacked(model, FGSM(), digits.test, [np.inf])
    trials = outcomes.trials[np.inf][0, outcomes.correct]
    steps = torch.arange(1, 1001)[:, None, None, None] / 1000
    for trial, sample_id in zip(trials[:8], outcomes.samples["id"][outcomes.correct], strict=False):
        image, label = tensors(digits.test, [sample_id])
        loss = torch.nn.functional.cross_entropy(model(image.requires_grad_()).double(), label)
        direction = torch.autograd.grad(loss, image)[0].sign()
        hits = model.logits((image + steps * direction).clamp(0, 1)).argmax(1) != label
        assert trial["distance"] == pytest.approx(steps[hits].min().item() if hits.any() else np.inf, abs=1e-6)


def single_pixel_hits(model, image, label):
    """Per position, whether black or white there fools the model."""
    channels, height, width = image.shape
    hits = torch.zeros(height * width, dtype=torch.bool)
    for value in (0, 1):
        candidates = torch.where(torch.eye(height * width).bool()[:, None], value, image.flatten(1))
        hits |= model.logits(candidates.view(-1, channels, height, width)).argmax(1) != label
    return hits


def test_single_pixel_equals_brute_force(model, digits):
    outcomes = attacked(model, SinglePixel(), digits.test, [1.0], samples=100, repeats=3)
    samples = zip(*tensors(digits.test, outcomes.samples["id"][outcomes.correct]), strict=True)
    expected = [bool(single_pixel_hits(model, *sample).any()) for sample in samples]
    assert 0 < sum(expected) < len(expected)
    assert broken(outcomes, 1.0, 3).tolist() == [expected] * 3


def test_single_pixel_on_colour_images_succeeds_as_often_as_a_random_draw_should():
    generator = torch.Generator().manual_seed(0)
    weights = torch.randn(3 * 6 * 6, 4, generator=generator)
    model = Classifier(lambda inputs: (inputs.flatten(1) - 0.5) @ weights)
    pixels = torch.randint(0, 256, (25, 3, 6, 6), generator=generator, dtype=torch.uint8)
    split = Split(pixels.numpy(), model.logits(pixels / 255).argmax(1).numpy())
    outcomes = attacked(model, SinglePixel(positions=1), split, [1.0], repeats=200)
    samples = zip(*tensors(split, outcomes.samples["id"]), strict=True)
    chances = np.array([single_pixel_hits(model, *sample).float().mean() for sample in samples])
    assert chances.max() > 0.2
    assert (np.abs(broken(outcomes, 1.0, 200).mean(0) - chances) <= 4 * np.sqrt(chances * (1 - chances) / 200)).all()


def test_single_pixel_classifies_a_candidate_once_for_all_repeats(model, digits):
    cost = {}
    for repeats in (1, 10):
        sizes = []
        counted = Classifier(lambda inputs, sizes=sizes: sizes.append(len(inputs)) or model.function(inputs))
        attacked(counted, SinglePixel(), digits.test, [1.0], repeats=repeats)
        cost[repeats] = sum(sizes)
    assert 784 * 20 < cost[10] < 1.05 * cost[1] < 25 * 784 * 2 * 0.7


def test_boundary_approaches_the_closed_form_distance(linear):
    model, targets, exact = linear(2)
    (proposal,) = Boundary(steps=2500).propose(model, targets, [0.0])
    ratio = distances(proposal.inputs, targets.inputs, "l2") / exact
    assert model.fooled(proposal.inputs, targets.labels).all()
    assert ratio.min() > 0.999 and ratio.max() < 1.02


def test_boundary_is_no_weaker_than_foolbox_from_the_same_starts(model, peer, digits):
    inputs, labels = tensors(digits.test, np.arange(0, 1000, 25))
    correct = ~model.fooled(inputs, labels)
    targets = targets_of(inputs[correct], labels[correct], inputs)
    starts = blend_towards_originals(model, targets, find_starts(model, targets)).inputs
    torch.manual_seed(0)
    theirs = foolbox.attacks.BoundaryAttack(steps=600).run(peer, targets.inputs, targets.labels, starting_points=starts)
    (ours,) = Boundary(steps=600).propose(model, targets, [0.0])
    assert distances(ours.inputs, targets.inputs, "l2").mean() <= distances(theirs, targets.inputs, "l2").mean()


def test_a_stopped_boundary_answers_larger_budgets_exactly(model, digits):
    stopped, direct, whole = (attacked(model, Boundary(steps=150), digits.test, [stop]) for stop in (3.0, 4.0, 0.0))
    assert 0 < broken(stopped, 3.0).mean() < broken(stopped, 4.0).mean()
    np.testing.assert_array_equal(broken(stopped, 4.0), broken(direct, 4.0))
    np.testing.assert_array_equal(broken(stopped, 3.0), broken(whole, 3.0))
    assert (stopped.status(2.0, 1) == Status.NOT_RUN).all()


@pytest.mark.parametrize("attack", [Boundary(steps=20), Foolbox(name="BoundaryAttack", options={"steps": 20})])
def test_samples_without_a_start_fail_and_the_others_proceed(attack):
    # Class 0 everywhere but at the one image of class 1, which only the pool can supply, and not for itself.
    pixels = np.random.default_rng(0).integers(0, 200, (25, 1, 4, 4), dtype=np.uint8)
    constant = Classifier(lambda inputs: torch.tensor([1.0, 0.0]).repeat(len(inputs), 1))
    hopeless = attacked(constant, attack, Split(pixels, np.zeros(25, np.int64)), [0.0])
    assert (hopeless.status(1.0, 1) == Status.FAILED).all() and (hopeless.causes(1.0, 1) == Cause.NO_START).all()

    pixels[0] = 255
    bright = Classifier(lambda inputs: torch.stack([0.95 + 0 * inputs.sum((1, 2, 3)), inputs.amin((1, 2, 3))], 1))
    targets = targets_of(
        *tensors(Split(pixels, (np.arange(25) == 0).astype(np.int64)), np.arange(25)), torch.zeros(1, 1, 4, 4)
    )
    (proposal,) = attack.propose(bright, targets, [0.0])
    assert bright.fooled(proposal.inputs, targets.labels).tolist() == [True] + [False] * 24
    first, *others = verify(bright, targets, proposal, attack, 0.0)
    # The nearest image of class 0 has one pixel at 0.95.
    assert (first["status"], first["cause"]) == (Status.HELD, Cause.NONE) and 0.049 < first["distance"] < 0.21
    assert {(trial["status"], trial["cause"]) for trial in others} == {(Status.FAILED, Cause.NO_START)}


def test_noise_is_standard_normal_and_belongs_to_its_row():
    seeds, like = keyed_seeds("noise", np.arange(400)), torch.empty(400, 1, 28, 28)
    first, second = (gaussian_rows(seeds, draw, like).flatten(1) for draw in (1, 2))
    assert abs(first.mean()) < 0.01 and abs(first.std() - 1) < 0.01
    assert abs((first * second).mean()) < 0.01 and abs((first[1:] * first[:-1]).mean()) < 0.01
    assert torch.equal(gaussian_rows(seeds[7:9], 1, like[7:9]).flatten(1), first[7:9])


def test_a_wrapped_attack_matches_foolbox_run_directly(any_framework_model, peer, digits):
    attack = Foolbox(name="LinfPGD", options={"steps": 10, "rel_stepsize": 0.2})
    outcomes = attacked(any_framework_model, attack, digits.test, [0.08], samples=200, repeats=2)
    inputs, labels = tensors(digits.test, outcomes.samples["id"][outcomes.correct])
    torch.manual_seed(0)
    expected = foolbox.attacks.LinfPGD(**attack.options)(peer, inputs, labels, epsilons=0.08)[2].float().mean()
    assert 0.1 < expected < 0.9
    assert broken(outcomes, 0.08, 2).mean() == pytest.approx(expected.item(), abs=0.03)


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
@pytest.mark.parametrize("name", [name for name in CATALOGUE if "Brendel" not in name])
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
            return next(attack.propose(model, targets_of(inputs, labels, inputs), [0.5])).inputs

    first, again, other = map(proposed, (0, 0, 1))
    assert first.isfinite().all() and not torch.equal(first, inputs)
    assert torch.equal(first, again)
    assert torch.equal(first, other) or not attack.traits.deterministic
