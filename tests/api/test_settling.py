"""`settle`, on planted outcomes and on models that are really attacked."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import harness
from tests.planted import first, plant_attack, plant_model
from tests.support import TORCH_0, TORCH_1, aggregate, run, runs_of

SIZE = 2000
# Evenly spread, so that every prefix has about the same rates.
POINTS = (np.arange(SIZE) * 0.618034) % 1
X = torch.tensor(0.1 + 0.8 * POINTS, dtype=torch.float32).reshape(-1, 1, 1, 1).expand(-1, 1, 5, 5).contiguous()
Y = torch.tensor(POINTS > 0.5).long()


def threshold_at(value):
    model = nn.Sequential(nn.Flatten(), nn.Linear(25, 2))
    model[1].weight.data = torch.tensor([[0.0], [1.0]]).repeat(1, 25)
    model[1].bias.data = torch.tensor([0, -25 * value])
    return model


def plant(store, **rates):
    for name, rate in rates.items():
        plant_attack(store, plant_model(store, name), rate > POINTS)


@pytest.mark.parametrize(("threshold", "verdict", "samples"), [(0.7, "fail", 150), (0.5001, "pass", 300)])
def test_a_gate_of_models_in_memory_stops_once_it_knows(threshold, verdict, samples):
    models = threshold_at(0.5), threshold_at(threshold)
    result = harness.gate(*models, X, Y, attacks="fgsm@0.05", max_drop=0.02, settle=True)
    assert (result.verdict, result.to_dict()["samples"]) == (verdict, samples)


def test_a_sweep_goes_on_from_its_samples_until_there_is_a_winner():
    models = {"centred": threshold_at(0.5), "shifted": threshold_at(0.53)}
    # With a gap between the classes, only the shifted threshold comes within the attack's reach.
    kept = (X[:, 0, 0, 0] - 0.5).abs() > 0.05
    options = {"attacks": "fgsm@0.04", "samples": 50}
    assert not harness.sweep(models, X[kept], Y[kept], **options).established
    settled = harness.sweep(models, X[kept], Y[kept], settle=True, **options)
    assert settled.established == [("centred", "shifted")] and 50 < settled.to_dict()["protocol"]["samples"] <= 800
    read_once = harness.sweep(models, zip(X[kept], Y[kept], strict=True), settle=True, **options)
    assert read_once.verdict == settled.verdict


def test_a_settled_comparison_reproduces_and_extends_with_its_allowance(blank):
    plant(blank, a=0.3, b=0.315, c=0.315)
    settled = aggregate("exclude=c", "settle=true")
    assert settled["established"] == [["a", "b"]] and settled["looks"] == [150, 300, 600, 1200, 2000]
    assert settled["protocol"]["samples"] in (600, 1200)
    assert harness.compare(exclude="c", settle=True).verdict == settled["verdict"]
    again = aggregate("reproduce=last")
    assert (again["verdict"], again["looks"]) == (settled["verdict"], settled["looks"])
    assert aggregate("extend=last", "models=c", "save=false")["looks"] == settled["looks"]
    assert aggregate("extend=last", "models=c", "settle=true")["leaders"] == ["a"]
    run("aggregate", "settle=true", "fill=false").refused("fill=false")
    run("aggregate", "settle=true", "reproduce=last").refused("settle does not apply")


def test_settling_ends_with_the_data_or_where_samples_cannot_help(blank):
    plant(blank, a=0.3, b=0.301)
    tied = aggregate("settle=true")
    assert tied["protocol"]["samples"] == SIZE and "more than the data holds." in tied["verdict"]
    plant_attack(blank, plant_model(blank, "failing"), POINTS < 0.3, failed=first(1, SIZE))
    result = harness.gate("a", "failing", max_drop=0.05, settle=True)
    assert result.verdict == "inconclusive" and result.to_dict()["samples"] == 150


@pytest.mark.integration
def test_the_commands_attack_more_samples_of_stored_models(store):
    words = ("gate", f"baseline={TORCH_0}", f"candidate={TORCH_1}", "max_drop=0.15", "attacks=fgsm", "out=gate.json")
    before = len(runs_of(store))
    assert run(*words, "settle=true").code in (0, 1) and len(runs_of(store)) > before
    assert json.loads(Path("gate.json").read_text())["samples"] in (150, 300, 600, 1000)
    result = aggregate("models=torch-*", "attacks=fgsm", "settle=true")
    assert result["established"] or result["protocol"]["samples_wanted"] == 1000
