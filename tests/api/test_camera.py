"""`patch`, `spatial` and `colour` through the public functions. The models' own answers are the oracle."""

import json
from pathlib import Path

import numpy as np
import pandas
import pytest
import torch
from torch import nn

import harness
from harness.domains.image.domain import IMAGES as DOMAIN
from harness.store.memory import MemoryStore
from tests import tagger
from tests.by_hand import IMAGES, LABELS, mlp
from tests.models.served.servers import Server
from tests.runner.test_equal_terms import boxed, broken_ids, evidence_of, own_examples
from tests.support import run

X, Y = IMAGES[:20], LABELS[:20]
WORDS = {"patch": "patch:queries=300@1", "spatial": "spatial:shift=0:queries=300@12", "colour": "colour:queries=99@0.8"}


def rebuilt(norm, examples):
    change = torch.from_numpy(np.stack([example.parameters for example in examples]))
    return DOMAIN.threat(norm).rebuild(torch.from_numpy(np.stack([example.clean for example in examples])), change)


def test_a_model_loses_the_samples_on_which_anothers_parameters_fool_it():
    box, settings = boxed(1), {"curve": [1], "queries": 3}
    evidence = evidence_of({"open": mlp(0), "box": box}, X, Y, "patch@2", attack_settings=settings)
    right, gained = box(X).argmax(1) == Y.numpy(), set()
    for budget in (1, 2):
        lent = [each for each in own_examples(evidence, "open") if each.budget == budget]
        answers = box(rebuilt("patch", lent)).argmax(1)
        fooled = {each.sample_id for each, answer in zip(lent, answers, strict=True) if answer != each.label}
        own = {each.sample_id for each in own_examples(evidence, "box") if each.budget == budget}
        assert broken_ids(evidence, 1, budget) == own | {each for each in fooled if right[each]}
        gained |= broken_ids(evidence, 1, budget) - own
    assert gained


@pytest.mark.integration
def test_more_samples_and_budgets_later_equal_one_run():
    store, attack = MemoryStore(), "patch:access=scores:queries=150"
    harness.evaluate(mlp(), IMAGES, LABELS, attack=f"{attack}@1", samples=10, store=store, name="net")
    options = {"attack": f"{attack}@2", "attack_settings": {"curve": [1]}, "samples": 40}
    later = harness.evaluate(mlp(), IMAGES, LABELS, store=store, name="net", **options)
    fresh = harness.evaluate(mlp(), IMAGES, LABELS, **options)
    assert later.outcomes.equals(fresh.outcomes) and later.robust_accuracy < later.clean_accuracy
    np.testing.assert_array_equal(rebuilt("patch", later.examples()), fresh.examples().adversarial)


def test_runs_with_other_shifts_are_other_threats_and_no_rivals():
    attacks = ["spatial:shift=0@5", "spatial:shift=2:access=labels@5"]
    found = harness.sweep({"net": mlp()}, IMAGES[:40], LABELS[:40], attacks=attacks).to_dict()
    narrow, wide = (harness.evaluate(mlp(), IMAGES[:40], LABELS[:40], attack=attack) for attack in attacks)
    by_threat = {row["threat"]: row["robust_accuracy"] for row in found["worst_case"]}
    assert by_threat == {
        "spatial ≤ 5, shift ≤ 0": pytest.approx(narrow.robust_accuracy),
        "spatial ≤ 5, shift ≤ 2": pytest.approx(wide.robust_accuracy),
    }
    assert wide.robust_accuracy < narrow.robust_accuracy - 0.5 and narrow.is_worst_case and not found["warnings"]
    with pytest.raises(harness.HarnessError, match="threat of its own"):
        harness.evaluate(mlp(), X, Y, attack="cascade@5", attack_settings={"stages": ["spatial:shift=0"]})


@pytest.mark.integration
@pytest.mark.parametrize("norm", ["patch", "spatial", "colour"])
@pytest.mark.parametrize("evade", [None, "toxic"])
@pytest.mark.parametrize("access", ["gradients", "labels"])
def test_a_success_on_a_multi_label_model_is_one_by_its_own_answers(norm, evade, access):
    word = WORDS[norm].replace("@", f":access={access}@")
    result = tagger.evaluated(tagger.network(), attack=word, evade=evade, samples=10, model_settings={"threshold": 0.3})
    examples = result.examples()
    given = tagger.logits_of(rebuilt(norm, examples).numpy()) > np.log(0.3 / 0.7)
    assert len(examples) and not result.attack_failed_rate
    assert not given[:, 0].any() if evade else (given != tagger.Y[examples.sample_id]).any(1).all()


def test_colour_evades_a_threshold_just_where_the_closed_form_says():
    levels = np.linspace(0.2, 0.7, 40, dtype=np.float32)
    images = np.ones((40, 1, 4, 6), np.float32) * levels[:, None, None, None]
    layer = nn.Linear(24, 1)
    layer.weight.data.fill_(10 / 24), layer.bias.data.fill_(-4)
    network, labels = nn.Sequential(nn.Flatten(), layer, nn.Sigmoid()).eval(), (levels > 0.45).astype(int)
    result = harness.evaluate(network, images, labels, attack="colour", evade=1, model_settings={"threshold": 0.6})
    flagged_above = 0.4 + np.log(0.6 / 0.4) / 10
    assert result.robust_accuracy == pytest.approx((0.8 * levels[levels > 0.45] > flagged_above).mean())
    assert 0 < result.robust_accuracy < 1


@pytest.mark.integration
@pytest.mark.parametrize("norm", ["patch", "spatial"])
def test_a_served_model_is_searched_within_its_limit(norm):
    box = boxed(0)
    with Server(lambda batch: box(np.reshape(batch, (-1, 1, 8, 8)))) as server:
        with pytest.raises(harness.HarnessError, match="max_queries"):
            harness.evaluate(server.url, IMAGES, LABELS, attack=f"{norm}:queries=100000")
        assert not server.queries
        served = harness.evaluate(server.url, X, Y, attack=WORDS[norm], samples=8, max_queries=3000)
    local = harness.evaluate(mlp(), X, Y, attack=WORDS[norm].replace("@", ":access=scores@"), samples=8)
    assert served.robust_accuracy == local.robust_accuracy < local.clean_accuracy
    assert served.outcomes["queries"].max() <= 300 and server.queries <= 3000


@pytest.mark.integration
@pytest.mark.parametrize("defence", ["bit_depth", "noise"])
def test_a_defence_that_changes_little_hides_little(defence):
    plain, defended = (harness.evaluate(mlp(), X, Y, attack="patch@1", defence=each) for each in (None, defence))
    assert defended.robust_accuracy <= plain.robust_accuracy + 0.1 < plain.clean_accuracy
    assert defended.is_worst_case and not defended.warnings


@pytest.mark.integration
def test_behind_a_detector_a_black_box_search_gets_a_warning():
    network, images = nn.Sequential(nn.AvgPool2d(2), mlp()), nn.functional.interpolate(X, scale_factor=2)
    result = harness.evaluate(network, images, Y, attack="colour:access=scores:queries=60@0.01", defence="detector")
    assert "does not adapt to the detector" in str(result.warnings) and not result.is_worst_case


def test_strongest_runs_the_attack_that_its_norm_names():
    named, default = (harness.evaluate(mlp(), X, Y, attack=word) for word in ("patch", "strongest:norm=patch"))
    assert named.attack == "patch@1" and named.robust_accuracy == default.robust_accuracy < named.clean_accuracy


@pytest.mark.integration
def test_the_commands_take_them_from_a_sweep_to_the_files(blank):
    """The images are in colour, and wider than high."""
    images = torch.cat([IMAGES, IMAGES[..., :3] * 0], 3) * torch.tensor([1, 0.6, 0.2])[:, None, None]
    np.savez("test.npz", x=images[:24], y=LABELS[:24])
    networks = []
    for seed, name in enumerate("ab"):
        red = nn.Conv2d(3, 1, (1, 4), bias=False)
        red.weight.data.zero_()[0, 0, 0, 0] = 1
        networks.append(nn.Sequential(red, mlp(seed)).eval())
        torch.jit.trace(networks[-1], images[:2]).save(f"{name}.pt")
        words = ("model=file", f"model.path={name}.pt", "dataset=file", "dataset.path=test.npz", f"name={name}")
        run("evaluate", "-m", *words, "attack=colour@0.9,patch,spatial:shift=0@20", "attack.curve=grid").ok()

    run("aggregate", "out=[all.json,all.html]").ok()
    points = pandas.DataFrame(json.loads(Path("all.json").read_text(encoding="utf-8"))["accuracy_by_budget"])
    curves = points.sort_values("budget").groupby(["model", "norm"])["robust_accuracy"]
    assert curves.ngroups == 6 and curves.size().min() >= 3 and curves.is_monotonic_decreasing.all()

    for norm, attack in (("colour", "colour"), ("patch", "patch"), ("spatial", "spatial:shift=0")):
        run("export", "name=a", f"attack={attack}", f"out={norm}.npz").ok()
        with np.load(f"{norm}.npz") as file:
            threat, adversarial = DOMAIN.threat(norm), torch.from_numpy(file["adversarial"])
            change = torch.tensor(np.stack([file[name] for name in threat.parameter_names], 1)).float()
            change = torch.cat([change, adversarial.flatten(1)], 1) if norm == "patch" else change
            assert threat.rebuild(torch.from_numpy(file["clean"]), change).allclose(adversarial, atol=1e-6)
            assert len(change) and (networks[0](adversarial).argmax(1).numpy() != file["label"]).all()

    run("diff", "baseline=a", "candidate=b", "out=[diff.png,diff.html]").ok()
    assert "a patch of 1×1 pixels" in run("gate", "baseline=a", "candidate=b", "max_drop=0.9").ok().out
    card = run("card", "name=a", "out=card.md").ok()
    assert "a turn of up to 20°" in Path("card.md").read_text(encoding="utf-8") and "a tenth" not in card.out
