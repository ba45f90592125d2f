"""No attack reports robustness that it did not test: on a model without a gradient, and on a random one."""

import inspect
from pathlib import Path

import numpy as np
import pytest
import torch

from harness.attacks.black_box.boundary import Boundary
from harness.attacks.black_box.hop_skip_jump import HopSkipJump
from harness.attacks.black_box.spsa import SPSA
from harness.attacks.cascade import Cascade
from harness.attacks.gradient.fgsm import FGSM
from harness.attacks.gradient.fmn import FMN
from harness.attacks.gradient.pgd import PGD
from harness.attacks.gradient.transfer import Transfer
from harness.attacks.wrappers.foolbox import REFUSED, Foolbox, foolbox
from harness.attacks.wrappers.minimum_norm import DDN, CarliniWagner, DeepFool
from harness.attacks.wrappers.user import UserTensorAttack
from harness.core.errors import Incompatible
from harness.core.outcomes import Cause, Status
from harness.domains.image.attacks.adaptive_square import AdaptiveSquare
from harness.domains.image.attacks.autoattack import (
    ApgdCrossEntropy,
    ApgdEachClass,
    ApgdRatio,
    AutoAttack,
    FabEachClass,
)
from harness.domains.image.attacks.camera.attacks import Colour, Patch, Spatial
from harness.domains.image.attacks.race import Race
from harness.domains.image.attacks.single_pixel import SinglePixel
from harness.domains.image.attacks.square import Square
from harness.domains.image.attacks.strongest import StrongestOnImages
from harness.domains.image.dataset import ImageSplit
from harness.models.classifier import Classifier
from harness.protocol.registry import registered
from harness.protocol.run import budgets_to_run
from harness.protocol.traits import ENOUGH_DRAWS
from harness.store.records.older_formats import method_in_format_1
from tests.domains.other_domains import DOMAIN_OF
from tests.support import attacked, matrix

FEW = {"eot": ENOUGH_DRAWS}
QUICK = {"steps": 10, "binary_search_steps": 2, "directions": 20, "repeats": 3, "initial_gradient_eval_steps": 5}
# So that ten steps reach the boundary.
BOLD = {"initial_const": 10.0, "stepsize": 0.05, "initial_stepsize": 0.005, "xi": 0.1}


def from_foolbox(name):
    accepted = inspect.signature(getattr(foolbox.attacks, name)).parameters
    return Foolbox(name=name, options={key: value for key, value in (QUICK | BOLD).items() if key in accepted}, **FEW)


FOOLBOX = sorted(
    {member.__name__ for _, member in inspect.getmembers(foolbox.attacks, inspect.isclass)} - {"Attack", *REFUSED}
)
BUILT_IN = [
    FGSM(**FEW),
    PGD(steps=5, **FEW),
    FMN(steps=10, **FEW),
    Race(**FEW),
    StrongestOnImages(access="scores", queries=200),
    AutoAttack(),
    AutoAttack(variant="rand", **FEW),
    ApgdCrossEntropy(steps=5, **FEW),
    ApgdRatio(steps=5, **FEW),
    ApgdEachClass(steps=5, **FEW),
    FabEachClass(steps=5),
    CarliniWagner(steps=20, searches=3, **FEW),
    DDN(steps=10, **FEW),
    DeepFool(steps=10, **FEW),
    Square(queries=100),
    AdaptiveSquare(queries=100),
    SPSA(queries=100, directions=8),
    HopSkipJump(queries=200),
    Boundary(steps=50),
    SinglePixel(),
    Transfer(source="itself", steps=5, **FEW),
    Patch(queries=500, **FEW),
    Spatial(),
    Colour(),
]
# Brendel and Bethge's attacks need numba, which is not a dependency and compiles for a long time.
ATTACKS = [*BUILT_IN, *(from_foolbox(name) for name in FOOLBOX if "Brendel" not in name)]
CASCADE = Cascade(stages=[FGSM(**FEW), PGD(steps=5, **FEW)])
LATER = ("race", "strongest", "adaptive_square", "patch", "spatial", "colour")
IN_FORMAT_1 = [attack for attack in ATTACKS if attack.kind not in LATER]


def cases(attacks):
    return matrix(attacks, quick=[attack for attack in attacks if attack.kind in ("pgd", "fmn", "ddn", "square")])


every_attack = pytest.mark.parametrize("attack", cases([*ATTACKS, CASCADE]), ids=lambda attack: attack.label)

GENERATOR = torch.Generator().manual_seed(0)
WEIGHTS = torch.randn(25, 3, generator=GENERATOR)
PIXELS = torch.randint(90, 165, (200, 1, 5, 5), generator=GENERATOR, dtype=torch.uint8)
# Within each of these, every sample has an adversarial input.
GENEROUS = {"linf": 0.3, "l2": 1.5, "l1": 7.0, "l0": 1.0, "patch": 2.0, "spatial": 90.0, "colour": 0.9}


def linear(inputs):
    return (inputs.flatten(1) - 0.5) @ WEIGHTS


def stepped(inputs):
    """The same model on these samples, and flat around each."""
    return linear((inputs * 255).round() / 255)


def noisy(inputs):
    return linear(inputs + 0.02 * torch.randn_like(inputs))


# Far enough from the boundary that noise does not change a clean prediction.
CLEAR = PIXELS[linear(PIXELS / 255).topk(2).values.diff()[:, 0] < -0.4][:20]
SPLIT = ImageSplit(CLEAR.numpy(), linear(CLEAR / 255).argmax(1).numpy())


def outcomes_on(function, attack, budget, *, random=False):
    model = Classifier(function, random=random)
    return attacked(model, attack, SPLIT, budgets_to_run(attack, [budget]), random=random, source=lambda: model)


def held(function, attack, **options):
    budget = GENEROUS[attack.traits.norm]
    return (outcomes_on(function, attack, budget, **options).status(budget, 1) == Status.HELD).sum()


def is_earned(count, attack):
    """Whether about as many samples hold against this attack on the model that hides nothing."""
    return count <= 2 or count <= held(linear, attack) + 2


def test_these_are_all_the_attacks():
    others = {"cascade", "foolbox", "certify", "clean", "corruption", "ood", *DOMAIN_OF}
    assert {attack.kind for attack in BUILT_IN} == registered().keys() - others and len(SPLIT) == 20


@every_attack
def test_without_a_gradient_an_attack_fails_or_does_as_well_as_with_one(attack):
    assert is_earned(held(stepped, attack), attack)


@every_attack
def test_on_a_random_model_an_attack_gets_a_warning_or_fails_or_does_as_well(attack):
    """The masking checks warn of every attack that averages too few draws."""
    if attack.kind == "foolbox" and attack.traits.method.starts_adversarial:
        with pytest.raises(Incompatible, match="random model"):
            held(noisy, attack, random=True)
    else:
        count = held(noisy, attack, random=True)
        assert attack.traits.method.draws < ENOUGH_DRAWS or is_earned(count, attack)


@pytest.mark.parametrize(
    "attack",
    cases([attack for attack in ATTACKS if attack.traits.access == "gradients" and attack.traits.minimises]),
    ids=lambda attack: attack.label,
)
def test_a_minimising_attack_without_a_gradient_holds_at_no_budget(attack):
    outcomes = outcomes_on(stepped, attack, 1.0)
    assert (outcomes.causes(0.001, 1) == Cause.NO_GRADIENT).all()
    assert all((outcomes.status(budget, 1) != Status.HELD).all() for budget in (0.1, 1.0, np.inf))
    if "Carlini" in attack.label or attack.kind == "carlini_wagner" or "EAD" in attack.label:
        assert (outcomes.status(np.inf, 1) == Status.FAILED).all()


def test_spsa_fails_where_the_scores_are_flat():
    outcomes = outcomes_on(stepped, SPSA(queries=100, directions=8), 0.01)
    assert (outcomes.causes(0.01, 1) == Cause.NO_GRADIENT).all()


def test_a_users_attack_that_works_in_chunks_fails_without_a_gradient():
    Path("in_chunks.py").write_text(
        "import torch\n"
        "def attack(model, inputs, labels, eps):\n"
        "    chunks = [chunk.requires_grad_() for chunk in inputs.clone().split(3)]\n"
        "    for chunk, classes in zip(chunks, labels.split(3)):\n"
        "        torch.nn.functional.cross_entropy(model(chunk), classes).backward()\n"
        "    return (inputs + eps * torch.cat([chunk.grad for chunk in chunks]).sign()).clamp(0, 1)\n"
    )
    attack = UserTensorAttack.load("in_chunks", "in_chunks.attack", [Path.cwd()], {"norm": "linf"})
    assert (outcomes_on(stepped, attack, 0.01).causes(0.01, 1) == Cause.NO_GRADIENT).all()
    assert (outcomes_on(linear, attack, 0.001).status(0.001, 1) == Status.HELD).all()


@pytest.mark.parametrize(
    "attack",
    [
        *IN_FORMAT_1,
        Foolbox(name="FGSM"),
        Foolbox(name="FGM"),
        UserTensorAttack(norm="l2"),
        UserTensorAttack(norm="l2", access="labels"),
    ],
    ids=lambda attack: attack.kind,
)
def test_a_record_without_a_method_is_read_as_its_attack_declares(attack):
    settings = attack.model_dump(mode="json")
    method = method_in_format_1(attack.kind, settings, attack.traits.access, is_users=attack.is_users)
    assert method == attack.traits.method
