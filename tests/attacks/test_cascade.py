from dataclasses import replace

import numpy as np
import pytest
import torch

from harness.core.errors import HarnessError
from harness.core.outcomes import Cause, Status
from harness.core.specs import AttackSpec
from harness.domains.catalogue import build_attack
from harness.domains.image.domain import IMAGES
from harness.models.classifier import Classifier
from harness.protocol import registry
from harness.protocol.run import budgets_to_run
from tests.attacks.helpers import linear_problem
from tests.support import assert_same_trials, attacked

MODEL, SPLIT = linear_problem()
BUDGET = 0.03


def cascade(*stages):
    return build_attack(AttackSpec(name="cascade", settings={"stages": list(stages)}), IMAGES)


def outcomes_of(attack, model=MODEL, budget=BUDGET):
    return attacked(model, attack, SPLIT, budgets_to_run(attack, [budget]), samples=50, repeats=2, random=model.random)


def statuses(attack, model=MODEL):
    return outcomes_of(attack, model).status(BUDGET, 2)


def rounded(inputs):
    return MODEL((inputs * 255).round() / 255)


@pytest.mark.parametrize(
    ("stages", "budget"),
    [
        (["spsa:queries=9:directions=4", "pgd:steps=1:step_size=0.5", "fmn:steps=4", "fgsm"], BUDGET),
        (["square:queries=20", "spsa:queries=50:directions=4"], BUDGET),
        (["boundary:steps=10", "hop_skip_jump:queries=150"], 0.4),
        (["pgd:steps=1:step_size=0.5:targeted=true", "fgsm:targeted=true"], BUDGET),
    ],
)
def test_it_breaks_the_union_of_its_stages_and_pays_only_for_survivors(stages, budget):
    union = np.zeros((2, 50), bool)
    queries = np.zeros((2, 50), int)
    counts = []
    for stage in stages:
        alone = outcomes_of(build_attack(AttackSpec.parse(stage), IMAGES), budget=budget)
        queries += np.where(union, 0, alone.stored(budget, 2)["queries"])
        union |= alone.status(budget, 2) == Status.BROKEN
        counts.append(union.sum())
    assert 0 < counts[0] < counts[-1] < union.size
    together = outcomes_of(cascade(*stages), budget=budget)
    np.testing.assert_array_equal(together.status(budget, 2), np.where(union, Status.BROKEN, Status.HELD))
    np.testing.assert_array_equal(together.stored(budget, 2)["queries"], queries)


def test_a_stage_gets_only_survivors_and_sees_only_what_its_access_allows():
    seen = []

    def spy(model, inputs, labels, eps):
        seen.append((len(inputs), model(inputs.requires_grad_()).requires_grad))
        return inputs

    survivors = (statuses(cascade("fgsm")) == Status.HELD).sum()
    outcomes_of(cascade("fgsm", spy))
    assert sum(rows for rows, _ in seen) == survivors and all(gradients for _, gradients in seen)
    # Only Square's view of the model rounds the scores.
    assert (statuses(cascade("square:queries=20:decimals=0")) != statuses(cascade("square:queries=20"))).any()


def test_a_row_holds_only_if_some_stage_could_test_it():
    flat = Classifier(rounded)
    blind = outcomes_of(cascade("fgsm", "pgd"), flat)
    # PGD's random start breaks a few.
    assert set(blind.causes(BUDGET, 2)[blind.status(BUDGET, 2) != Status.BROKEN]) == {Cause.NO_GRADIENT}
    by_square = statuses(build_attack(AttackSpec.parse("square:queries=20"), IMAGES), flat)
    assert set(by_square.ravel()) == {Status.HELD, Status.BROKEN}
    np.testing.assert_array_equal(statuses(cascade("fgsm", "square:queries=20"), flat), by_square)
    np.testing.assert_array_equal(statuses(cascade("square:queries=20", "fgsm"), flat), by_square)


def test_an_invalid_success_is_handed_on_and_its_fault_stays_visible():
    def cheat(model, inputs, labels, eps):
        return 1 - inputs

    broken = statuses(cascade("fgsm")) == Status.BROKEN
    for stages in ([cheat, "fgsm"], ["fgsm", cheat]):
        outcomes = outcomes_of(cascade(*stages))
        np.testing.assert_array_equal(outcomes.status(BUDGET, 2), np.where(broken, Status.BROKEN, Status.FAILED))
        assert (outcomes.causes(BUDGET, 2)[~broken] == Cause.OVER_BUDGET).all()


def test_the_batch_size_changes_nothing_on_a_random_model():
    noisy = replace(MODEL, preprocess=lambda inputs, bpda: inputs + 0.01 * torch.randn_like(inputs), random=True)
    attack = cascade("fgsm:eot=2", "square:queries=10")
    assert_same_trials(outcomes_of(attack, noisy), outcomes_of(attack, replace(noisy, batch_size=8)))


def test_its_traits_follow_from_its_stages():
    black_box = cascade("square:queries=20:noise=0.01", "hop_skip_jump:norm=linf:queries=100").traits
    assert (black_box.access, black_box.method.query_limit) == ("scores", 120)
    assert black_box.needs_pool and black_box.wrapped and not black_box.minimises
    assert cascade("fgsm", "fmn").traits.deterministic and not cascade("fgsm", "pgd").traits.deterministic
    # One step that averages draws does not make up for an iterative attack that does not.
    method = cascade("fgsm", "apgd_ce:eot=1").traits.method
    assert method.iterative and method.naive and method.draws == 1 and not method.scale_free


def test_its_identity_follows_from_its_stages(monkeypatch):
    def key(attack):
        return attack.model_dump(mode="json"), attack.identity(None)

    attack = cascade("fgsm", "pgd:steps=20:restarts=2", "foolbox.LinfPGD:options.steps=3")
    settings, identity = key(attack)
    assert settings == {"stages": ["fgsm", "pgd:restarts=2", "foolbox:name=LinfPGD:options.steps=3"]}
    assert key(cascade(*settings["stages"])) == key(attack)
    as_one_text = AttackSpec(name="cascade", settings={"stages": f"[{','.join(settings['stages'])}]"})
    assert key(build_attack(as_one_text, IMAGES)) == key(attack)
    version = attack.version
    declared = registry.declaration_of
    monkeypatch.setattr(registry, "declaration_of", lambda path: replace(declared(path), revision=99))
    assert attack.version != version and attack.identity(None) != identity


def test_a_users_stage_takes_the_norm_of_the_others_and_passes_for_no_built_in_one():
    def pgd(model, inputs, labels, eps):
        return inputs

    attack = cascade(pgd, "ddn")
    assert attack.traits.norm == "l2" and attack.traits.method.from_python and not attack.notes(3)
    assert attack.model_dump()["stages"] == ["own.pgd:norm=l2", "ddn"]


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        ([], "needs stages"),
        (["fgsm", "boundary"], "share a norm"),
        (["fgsm", "pgd:targeted=true"], "only one is targeted"),
        (["fgsm@0.1"], "share the cascade's"),
        (["fgsn"], "Did you mean fgsm"),
        (["pgd:steps=0"], "steps=0 is not valid"),
        (["clean"], "is no attack"),
        (["transfer:source=other"], "needs another model"),
        (["pgd:skip_survived=true"], "skip_survived"),
        (["cascade:stages=fgsm"], "stage of another"),
        ([3], "Cannot use int as an attack"),
    ],
)
def test_stages_that_do_not_fit_are_refused(stages, message):
    with pytest.raises(HarnessError, match=message):
        cascade(*stages)


@pytest.mark.parametrize(
    ("stage", "budget", "message"), [("fgsm", np.inf, "needs a budget"), ("single_pixel", 2, "is 1")]
)
def test_a_budget_must_suit_the_cascade_and_every_stage(stage, budget, message):
    attack = cascade(stage)
    with pytest.raises(HarnessError, match=message):
        attack.checked_budget(budget, IMAGES.threat(attack.traits.norm), (1, 6, 6))
