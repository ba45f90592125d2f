"""A Foolbox attack that is handed over in Python, against the same attack by name."""

from dataclasses import replace

import pytest

from harness.attacks.wrappers.foolbox import Foolbox, attacks, foolbox
from harness.core.errors import HarnessError
from harness.core.specs import AttackSpec
from harness.domains.catalogue import build_attack
from harness.domains.image.domain import IMAGES
from harness.protocol.run import budgets_to_run
from tests.attacks.helpers import linear_problem
from tests.attacks.wrappers.test_foolbox import CATALOGUE
from tests.support import assert_same_trials, attacked


def built(code, **settings):
    return build_attack(AttackSpec(name="own", function=code, settings=settings), IMAGES)


@pytest.mark.parametrize(
    ("attack_class", "options", "settings"),
    [
        (attacks.LinfPGD, {"steps": 3, "rel_stepsize": 0.2}, {"targeted": True}),
        (attacks.L2DeepFoolAttack, {"steps": 3}, {}),
        (attacks.BoundaryAttack, {"steps": 5}, {}),
        (attacks.DatasetAttack, {}, {"norm": "l1"}),
    ],
)
def test_an_instance_and_a_class_give_the_outcomes_of_the_name(attack_class, options, settings):
    model, split = linear_problem()
    named = Foolbox(name=attack_class.__name__, options=options, **settings)
    budgets = budgets_to_run(named, [0.05])
    expected = attacked(model, named, split, budgets)
    objects = (
        built(attack_class(**options), **settings),
        built(attack_class, **options, **settings),
        built(attack_class, options=options, **settings),
    )
    for attack in objects:
        assert_same_trials(attacked(model, attack, split, budgets), expected)
        assert attack.model_dump(mode="json") == named.model_dump(mode="json")
        assert attack.identity(None) == objects[0].identity(None) != named.identity(None)


def test_every_attack_has_the_traits_of_its_name_and_can_be_hashed():
    for name in CATALOGUE:
        if "Brendel" in name:
            continue
        options = {"steps": 2} if name == "VirtualAdversarialAttack" else {}
        attack = built(getattr(attacks, name)(**options))
        expected = Foolbox(name=name, options=options).traits
        assert attack.traits == replace(expected, method=expected.method.model_copy(update={"from_python": True}))
        assert not attack.notes(3)


def test_the_instance_is_hashed_and_copied_as_it_was_handed_over():
    instance = attacks.LinfPGD()
    attack = built(instance)
    instance.something_new = 1
    assert built(instance).identity(None) != attack.identity(None) == built(attacks.LinfPGD()).identity(None)


def test_a_users_subclass_is_not_taken_for_a_deterministic_black_box():
    class Mine(attacks.base.FixedEpsilonAttack):
        distance = foolbox.distances.l1

        def run(self, model, inputs, criterion, *, epsilon):
            return inputs

    traits = built(Mine).traits
    assert (traits.norm, traits.access, traits.deterministic, traits.minimises) == ("l1", "gradients", False, False)


@pytest.mark.parametrize(
    ("code", "settings", "message"),
    [
        (attacks.LinfPGD(), {"steps": 3}, "set up already"),
        (attacks.LinfPGD(), {"norm": "l2"}, "works in the linf norm"),
        (attacks.LinfPGD(steps=-1), {}, "a count from 0 up"),
        (attacks.LinfPGD().repeat(2), {}, "Pass the attack that it wraps"),
        (attacks.LinfPGD, {"step": 3}, "Did you mean steps"),
        (attacks.SpatialAttack(), {}, "rotates and shifts"),
        (attacks.InversionAttack, {"norm": "l3"}, "l3 is not valid"),
        (attacks.InversionAttack(distance=foolbox.distances.LpDistance(3)), {}, "measures in L3"),
    ],
)
def test_what_cannot_run_as_asked_is_refused(code, settings, message):
    with pytest.raises(HarnessError, match=message):
        built(code, **settings)
