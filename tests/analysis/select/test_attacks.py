"""A store that holds several versions of an attack."""

from pathlib import Path

import numpy as np
import torch

import harness
from harness.analysis.inventory import inventory
from harness.analysis.select.catalogue import Catalogue
from tests.analysis.helpers import report_of
from tests.by_hand import IMAGES, LABELS, fgsm, mlp
from tests.planted import first, plant_attack, plant_model
from tests.support import aggregate, by_name, client_of, run, runs_of

ATTACK = """
import torch
def attack(model, inputs, labels, eps):
    loss = torch.nn.functional.cross_entropy(model(inputs.requires_grad_()).double(), labels, reduction="sum")
    return (inputs + {share} * eps * torch.autograd.grad(loss, inputs)[0].sign()).clamp(0, 1)
"""


def rates_and_notes(store):
    result = report_of(store)
    rates = {name: next(iter(rates.values())) for name, rates in by_name(result, "success_rate").items()}
    return rates, " ".join(result["notes"])


def test_the_present_version_is_chosen_and_else_one_that_all_models_have(memory):
    one, other = plant_model(memory, "one"), plant_model(memory, "other")
    plant_attack(memory, one, first(100), version="1")
    for model in (one, other):
        plant_attack(memory, model, first(500), version="0")
    rates, notes = rates_and_notes(memory)
    assert rates == {"one": 0.5, "other": 0.5} and "version 0 here, which is not that of the present code" in notes

    plant_attack(memory, other, first(200), version="1")
    plant_attack(memory, one, first(500), version="0")
    rates, notes = rates_and_notes(memory)
    assert rates == {"one": 0.1, "other": 0.2} and "version 1 here, that of the present code" in notes
    catalogue = Catalogue.of(memory)
    assert inventory(catalogue, catalogue.models).lacking == []


def test_an_edit_to_an_own_attack_that_was_undone_is_left_out(blank):
    np.savez("test.npz", x=IMAGES, y=LABELS)
    torch.export.save(torch.export.export(mlp(), (IMAGES[:4],)), "net.pt2")
    Path("mine/attack").mkdir(parents=True)
    Path("mine/attack/step.yaml").write_text("_target_: step.attack\nnorm: linf\ndeterministic: true\n")
    for share in (1, 0.1):
        Path("mine/step.py").write_text(ATTACK.format(share=share))
        run(
            "evaluate",
            "--config-dir=mine",
            "model.path=net.pt2",
            "name=net",
            "dataset.path=test.npz",
            "attack=step@0.08",
        ).ok()
    Path("mine/step.py").write_text(ATTACK.format(share=1))
    right, held = fgsm(mlp())
    rates, notes = rates_and_notes(blank)
    assert rates == {"net": (right & ~held).sum().item() / right.sum().item()} and "that of the present code" in notes
    run("card", "name=net", "out=card.md").ok()
    assert f"{100 * rates['net']:.1f}" in Path("card.md").read_text(encoding="utf-8")


def test_filling_an_older_version_runs_the_present_one_for_every_model(blank):
    np.savez("test.npz", x=IMAGES, y=LABELS)
    for seed, samples in enumerate((100, 20)):
        torch.export.save(torch.export.export(mlp(seed), (IMAGES[:4],)), f"net{seed}.pt2")
        harness.evaluate(f"net{seed}.pt2", "test.npz", attack="fgsm@0.08", samples=samples, store=blank)
    for stored in runs_of("mlruns"):
        record = stored.data.tags["harness.record"].replace('"version": "1"', '"version": "0"')
        client_of("mlruns").set_tag(stored.info.run_id, "harness.record", record)
        client_of("mlruns").set_tag(stored.info.run_id, "harness.units_key", "older")
    assert aggregate("attacks=fgsm")["attacks"][0]["attack"]["version"] == "0"
    result = aggregate("attacks=fgsm", "protocol.samples=80", "fill=true")
    assert result["attacks"][0]["attack"]["version"] == "1" and result["protocol"]["samples"] == 80
