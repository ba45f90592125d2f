"""Users' attacks as Python objects: functions, callable objects and subclasses of the public base class."""

import sqlite3
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

from harness.attacks.gradient.fgsm import FGSM
from harness.attacks.public import Attack
from harness.core.errors import HarnessError
from harness.core.outcomes import Status
from harness.core.specs import AttackSpec
from harness.domains.catalogue import build_attack
from harness.domains.image.domain import IMAGES
from tests import by_hand
from tests.attacks.helpers import linear_problem
from tests.support import attacked

MODEL, SPLIT = linear_problem()


def one_step(model, inputs, labels, eps, share=1.0):
    loss = torch.nn.functional.cross_entropy(model(inputs.requires_grad_()), labels)
    return (inputs + share * eps * torch.autograd.grad(loss, inputs)[0].sign()).clamp(0, 1)


class CallableStep:
    def __init__(self, share=1.0):
        self.share = share

    def __call__(self, model, inputs, labels, eps):
        return one_step(model, inputs, labels, eps, self.share)


class OneStep(Attack):
    norm = "linf"
    deterministic = True
    share: float = 1.0

    def run(self, model, inputs, labels, eps):
        return one_step(model, inputs, labels, eps, self.share)


class AnyNorm(Attack):
    norm: str = "l1"

    def run(self, model, inputs, labels, eps):
        return inputs


def built(code, **settings):
    return build_attack(AttackSpec(name="own", function=code, settings=settings), IMAGES)


def statuses(attack, budget):
    return attacked(MODEL, attack, SPLIT, [budget], samples=50).status(budget, 1)


@pytest.mark.parametrize(
    ("code", "settings", "label"),
    [
        (one_step, {"share": 0.5}, "one_step"),
        (partial(one_step, share=0.5), {}, "one_step"),
        (lambda *arguments: one_step(*arguments, 0.5), {}, "lambda"),
        (CallableStep, {"share": 0.5}, "CallableStep"),
        (CallableStep(0.5), {}, "CallableStep"),
        (OneStep, {"share": 0.5}, "OneStep"),
        (OneStep(share=0.5), {}, "OneStep"),
    ],
)
def test_every_form_of_one_step_equals_fgsm(code, settings, label):
    attack = built(code, **settings)
    expected = statuses(FGSM(), 0.03)
    assert set(expected.ravel()) == {Status.HELD, Status.BROKEN}
    np.testing.assert_array_equal(statuses(attack, 0.06), expected)
    assert attack.label == label and attack.is_users and attack.traits.method.from_python
    assert attack.identity(None) == built(code, **settings).identity(None)


def test_a_norm_that_nobody_named_is_linf_with_a_note():
    assert built(one_step).traits.norm == "linf" and "taken as Linf" in built(one_step).notes(3)[0]
    for attack, norm in ((built(one_step, norm="l2"), "l2"), (built(OneStep), "linf"), (built(AnyNorm), "l1")):
        assert attack.traits.norm == norm and not attack.notes(3)
    assert built(AnyNorm, norm="l2").traits.norm == "l2"


def test_a_function_with_a_norm_parameter_gets_that_setting():
    norms = set()
    attack = built(lambda model, inputs, labels, eps, norm="l1": norms.add(norm) or inputs, norm="l2")
    statuses(attack, 0.1)
    assert norms == {"l2"}


def test_the_record_shows_all_settings_and_the_hash_covers_those_that_are_objects():
    assert built(OneStep).model_dump(exclude_unset=True) == {"norm": "linf", "deterministic": True, "share": 1.0}
    assert built(partial(one_step, share=2)).model_dump(exclude_unset=True) == {"norm": "linf", "share": 2}
    first, second = (built(one_step, share=torch.tensor(share)) for share in (1.0, 2.0))
    assert first.model_dump(mode="json")["share"] == "<Tensor>" and first.identity(None) != second.identity(None)


SOURCE = """
from harness.attacks.public import Attack
SCALE = 1
def helper(inputs): return inputs * SCALE
def enclosing(offset): return lambda inputs: inputs + offset
shift = enclosing(2)
def function(model, inputs, labels, eps, factor=3): return shift(helper(inputs)) * factor - 4
class Subclass(Attack):
    norm = "l2"
    steps: int = 5
    def run(self, model, inputs, labels, eps): return function(model, inputs, labels, eps) / 6
"""


def identity_in(source, name):
    namespace = {"__name__": "notebook"}
    exec(source, namespace)
    return built(namespace[name]).identity(None)


@pytest.mark.parametrize("number", "123456")
def test_any_change_to_code_globals_closure_or_state_makes_another_attack(number):
    changed = SOURCE.replace(f" {number}\n", " 9\n").replace(f"{number})", "9)")
    assert changed != SOURCE and identity_in(changed, "Subclass") != identity_in(SOURCE, "Subclass")
    assert (identity_in(changed, "function") == identity_in(SOURCE, "function")) == (number in "56")


def test_an_unrelated_edit_keeps_the_identity():
    assert identity_in(f"OTHER = 1\n{SOURCE}", "Subclass") == identity_in(SOURCE, "Subclass")


def imports_late(model, inputs, labels, eps):
    from tests.attacks import helpers

    return helpers.distances(inputs, inputs, "l2")


def test_an_attack_that_cannot_be_hashed_is_never_reused():
    database = sqlite3.connect(":memory:")
    for code in (CallableStep(database), imports_late, lambda *arguments: imports_late(*arguments)):
        first, second = built(code, norm="l2"), built(code, norm="l2")
        assert first.identity(None) == first.identity(None) != second.identity(None)
        assert "cannot be hashed" in first.notes(3)[0]
    database.close()


def test_a_subclass_works_by_its_target_and_declares_its_own_norm():
    Path("mine").mkdir()
    Path("mine/subclassed.py").write_text(SOURCE)
    spec = AttackSpec(name="theirs", target="subclassed.Subclass", config_dir=str(Path("mine").absolute()))
    attack = build_attack(spec.model_copy(update={"settings": {"steps": 7}}), IMAGES)
    assert (attack.label, attack.traits.norm, attack.model_dump()["steps"]) == ("theirs", "l2", 7)
    assert attack.is_users and not attack.traits.method.from_python
    with pytest.raises(HarnessError, match="does not say what its budget measures"):
        build_attack(spec.model_copy(update={"target": "subclassed.function"}), IMAGES)


@pytest.mark.parametrize(
    ("code", "settings", "message"),
    [
        (lambda inputs, labels: inputs, {}, "Cannot use lambda as an attack"),
        (one_step, {"shares": 1}, "shares"),
        (one_step, {"norm": "l3"}, "attack.norm=l3 is not valid"),
        (Attack, {}, "abstract"),
        (OneStep, {"share": "much"}, "attack.share=much is not valid"),
        (OneStep, {"shares": 1}, "no setting attack.shares"),
        (OneStep, {"norm": "l2"}, "has norm=linf, not l2"),
        (OneStep(), {"share": 2}, "set up already"),
    ],
)
def test_what_cannot_run_as_asked_is_refused(code, settings, message):
    with pytest.raises(HarnessError, match=message):
        built(code, **settings)


def signs_with_late_budget(model, inputs, labels, step=0.01, eps=0.02):
    return (inputs - eps).clamp(0, 1)


def signs_with_keyword_budget(model, inputs, labels, *, epsilon):
    return (inputs - epsilon).clamp(0, 1)


def test_the_budget_reaches_the_parameter_that_is_named_for_it():
    with pytest.raises(HarnessError, match="as step, its fourth parameter, or as eps"):
        by_hand.evaluate(by_hand.mlp(), attack=signs_with_late_budget, eps=0.5)
    for attack, settings in ((signs_with_late_budget, {"step": 1}), (signs_with_keyword_budget, {})):
        examples = by_hand.evaluate(by_hand.mlp(), attack=attack, eps=0.5, attack_settings=settings).examples()
        assert len(examples) and (examples.distance == 0.5).all()


def test_fgsm_as_tutorials_write_it():
    def tutorial(model, inputs, labels, eps):
        model.eval()
        inputs.requires_grad = True
        loss = torch.nn.functional.cross_entropy(model(inputs).double(), labels)
        model.zero_grad()
        loss.backward()
        return (inputs + eps * inputs.grad.sign()).clamp(0, 1)

    by_hand.assert_matches(by_hand.evaluate(by_hand.mlp(), attack=tutorial), by_hand.fgsm(by_hand.mlp()))
    with pytest.raises(HarnessError, match="has no parameters"):
        by_hand.evaluate(by_hand.mlp(), attack=lambda model, inputs, labels, eps: model.parameters())


def test_stores_and_their_keys_know_a_users_attack_by_the_names_of_the_first_release():
    """A key hashes our own classes and functions by their module."""
    named_budget = built(signs_with_keyword_budget)
    function = named_budget._function.func
    assert (function.__module__, function.__qualname__) == ("harness.attacks.own", "_with_named_budget")
    assert (Attack.__module__, Attack.__name__) == ("harness.attacks.public", "Attack")
    assert (named_budget.target, named_budget.version) == ("harness.attacks.own.OwnAttack", "3")
    settings = {"bpda": True, "eot": 10, "norm": "linf", "access": "gradients", "deterministic": False}
    assert list(named_budget.model_dump().items()) == list(settings.items())
