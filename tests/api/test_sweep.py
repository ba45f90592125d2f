"""`harness.sweep`, against FGSM in plain torch and against the commands."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf
from torch import nn

import harness
from harness import HarnessError
from harness.store.records.evaluations import find_evaluations
from tests.by_hand import EPS, IMAGES, LABELS, fgsm, mlp
from tests.support import aggregate, by_name, run, runs_of


def sweep(models=None, **options):
    options = {"attacks": [f"fgsm@{EPS}"], "repeats": 1} | options
    return harness.sweep(models or {"a": mlp(0), "b": mlp(1)}, IMAGES, LABELS, **options)


def rates(comparison):
    return {(row.model, row.attack): row.success_rate for row in comparison.rates.itertuples()}


def test_the_rates_are_over_the_samples_that_all_models_get_right():
    (right_a, held_a), (right_b, held_b) = fgsm(mlp(0)), fgsm(mlp(1))
    common = right_a & right_b
    expected = {("a", "fgsm@0.08"): ~held_a[common], ("b", "fgsm@0.08"): ~held_b[common]}
    assert rates(sweep()) == pytest.approx({key: broken.double().mean().item() for key, broken in expected.items()})
    assert not list(Path().iterdir())


def test_a_weak_model_does_not_shrink_the_common_samples():
    half_blind = nn.Sequential(mlp(1), nn.Linear(10, 10, bias=False))
    half_blind[1].weight.data = torch.diag((torch.arange(10) < 5).float())
    assert len(sweep({"a": mlp(0), "b": half_blind}, samples=30).to_dict()["sample_ids"]) == 30


def test_it_stores_and_compares_what_the_commands_do(blank):
    np.savez("digits.npz", x=IMAGES.numpy(), y=LABELS.numpy())
    for seed, name in enumerate("ab"):
        torch.export.save(torch.export.export(mlp(seed), (IMAGES[:4],)), f"{name}.pt2")
    attacks = ["fgsm@0.08", "pgd:steps=3@0.08"]
    compared = harness.sweep({"a": "a.pt2", "b": "b.pt2"}, "digits.npz", attacks=attacks, repeats=2, store="mlruns")
    ran = run("evaluate", "-m", "name=a,b", "attack=fgsm@0.08,pgd@0.08", "attack.steps=3", "protocol.repeats=2").ok()
    assert "0 done, 4 reused" in ran.out
    document = aggregate(f"attacks=[{','.join(attacks)}]")
    for key in ("R", "R_interval", "success_rate"):
        assert by_name(compared.to_dict(), key) == by_name(document, key)
    assert rates(harness.sweep(["a", "b"], attacks=attacks, repeats=2, store="mlruns")) == rates(compared)
    assert len(runs_of("mlruns")) == 4


def test_budgets_and_settings_go_to_the_attacks_that_take_them():
    def signs(model, inputs, labels, eps, direction):
        return (inputs + direction * eps).clamp(0, 1)

    settings = {"steps": 2, "direction": -1}
    compared = sweep(attacks=["fgsm@0.02", "pgd", signs], eps=[0.05, 0.1], attack_settings=settings)
    labels = list(compared.rates["attack"].unique())
    assert labels[:3] == ["fgsm@0.02", "pgd:steps=2@0.05", "pgd:steps=2@0.1"]
    assert len(labels) == 5 and all("direction=-1" in label for label in labels[3:])


def test_a_defence_can_be_one_models_alone():
    both = rates(sweep({"plain": mlp(), "rounded": mlp()}, defence={"rounded": {"bits": 1}}, attacks="fgsm@0.01"))
    assert both["plain", "fgsm@0.01"] != both["rounded", "fgsm@0.01"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"attacks": ["fgsm", "boundary"], "eps": 0.1}, "different norms"),
        ({"eps": 0.1}, "no effect"),
        ({"attack_settings": {"steps": 3}}, "None of the attacks has a setting steps"),
        ({"attacks": []}, "attacks is empty"),
        ({"models": {"a": mlp(), "box": lambda x: mlp()(torch.from_numpy(x)).detach().numpy()}}, "gives only scores"),
    ],
)
def test_a_mistake_is_named_before_any_attack_runs(options, message, memory):
    with pytest.raises(HarnessError, match=message):
        sweep(store=memory, **options)
    assert not find_evaluations(memory)


def test_the_containers_of_a_hydra_config_are_taken_like_lists_and_dictionaries():
    options = {"attacks": ["fgsm", ["fgsm", "pgd"]], "eps": [0.05], "model_settings": {"mean": [0.1]}}
    assert rates(sweep(**OmegaConf.create(options))) == rates(sweep(**options))


def test_what_a_model_from_memory_lacks_is_named_as_a_call_that_fills_it(blank):
    sweep(store="mlruns")
    error = run("aggregate", "attacks=[pgd:steps=2@0.05]").refused().err
    calls = re.findall(r"harness\.evaluate\(\.\.\., .*", error)
    assert len(calls) == 2 and "fill=true" not in error and "harness evaluate" not in error
    for seed, call in enumerate(calls):
        eval(call.replace("...", f"mlp({seed}), IMAGES, LABELS, store='mlruns'"))
    assert set(by_name(aggregate("attacks=[pgd:steps=2@0.05]"), "R")) == {"a", "b"}
