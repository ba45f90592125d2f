"""All that reads runs with `evade`, on linear filters whose recall and false positives have closed forms."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import logit
from torch import nn

import harness
from harness.store.memory import MemoryStore
from harness.store.records.curves import read_curve
from harness.store.records.evaluations import find_evaluations
from tests.analysis.helpers import only, refused
from tests.support import run

RANDOM = np.random.default_rng(0)
Y = (np.arange(4000) % 20 == 0).astype(int)
# Both pixels tell the classes apart, but an attacker can close the small gap of the second.
X = (0.4 + Y[:, None] * [0.2, 0.03] + RANDOM.normal(0, [0.05, 0.0075], (len(Y), 2))).astype(np.float32)
IMAGES = X.reshape(-1, 1, 1, 2)
EPS = 0.01
# The pixel that each filter reads, its scale, and the value above which it flags.
FILTERS = {"sturdy": (0, 20, 0.515), "brittle": (1, 130, 0.41725), "everything": (0, 20, -1), "lax": (0, 20, 0.5)}
FILTERS |= {"twin": (0, 30, 0.515), "nothing": (0, 20, 2)}
QUICK = {"attacks": f"fgsm@{EPS}", "repeats": 1, "min_accuracy": 0}
CLASSES = {"data_settings": {"classes": ["ham", "spam"]}}


def network(name):
    pixel, scale, cut = FILTERS[name]
    layer = nn.Linear(2, 2)
    layer.weight.data, layer.bias.data = torch.zeros(2, 2), torch.tensor([0.0, -scale * cut])
    layer.weight.data[1, pixel] = scale
    return nn.Sequential(nn.Flatten(), layer).eval()


def caught(name, label=1, eps=0.0, threshold=0.5):
    pixel, scale, cut = FILTERS[name]
    return X[label == Y, pixel] - eps > cut + logit(threshold) / scale


def swept(*names, rows=slice(None), **options):
    models = {name: network(name) for name in names}
    return harness.sweep(models, IMAGES[rows], Y[rows], **{"evade": "spam", **QUICK, **CLASSES, **options})


def gated(baseline, candidate, rows=slice(None), **options):
    options = {"evade": "spam", "max_drop": 0.05, **QUICK, **CLASSES, **options}
    return harness.gate(network(baseline), network(candidate), IMAGES[rows], Y[rows], **options)


@pytest.fixture(scope="module")
def evaded():
    store = MemoryStore()
    swept("sturdy", "brittle", "everything", store=store)
    return store


def test_the_verdict_is_on_the_recall_under_attack(evaded):
    comparison = harness.compare(["sturdy", "brittle"], store=evaded)
    assert comparison.established == [("sturdy", "brittle")]
    assert f"recall of spam under attack is at most {caught('sturdy', eps=EPS).mean():.1%}" in comparison.verdict
    for name, row in comparison.ranking.iterrows():
        assert row["mean_success_rate"] == pytest.approx(1 - caught(name, eps=EPS).mean())
        assert row["false_positive_rate"] == pytest.approx(caught(name, 0).mean())
    assert comparison.calibration.empty and comparison.shift.empty and comparison.rare_classes.empty


def test_a_model_that_catches_nothing_is_ranked_last_and_costs_the_others_no_samples():
    store = MemoryStore()
    comparison = swept("sturdy", "nothing", samples=50, store=store)
    assert comparison.ranking.loc["nothing", "mean_success_rate"] == 1 and list(comparison.ranking["R"]) == [0, 1]
    assert min(run.positions for run in find_evaluations(store)) < Y.sum()
    comparison.write("report.html")
    assert "misses most" in harness.card("nothing", store=store).markdown


def test_a_model_that_flags_everything_wins_nothing(evaded):
    comparison = harness.compare(store=evaded)
    assert comparison.established == [("sturdy", "brittle")] and not comparison.to_dict()["leaders"]
    assert "flags more harmless" in comparison.verdict and "model.false_positive_rate" in comparison.next_steps[0]
    assert "**" not in harness.table(store=evaded).markdown
    assert "flags most harmless samples" in repr(harness.card("everything", store=evaded))
    gate = harness.gate("sturdy", "everything", max_drop=0.05, store=evaded)
    assert gate.checks["verdict"].tolist() == ["pass", "pass", "fail"] and gate.checks["candidate"][2] == 1


def test_the_csv_has_the_false_positive_rate_and_reads_back(evaded):
    comparison = harness.compare(store=evaded)
    comparison.write("rates.csv")
    rates = pd.read_csv("rates.csv", index_col="model")
    assert rates["false_positive_rate"].to_dict() == pytest.approx(
        {name: caught(name, 0).mean() for name in rates.index}
    )
    again = harness.compare(table="rates.csv")
    assert again.ranking["R"].to_dict() == comparison.ranking["R"].to_dict() and "false-positive rates" in repr(again)


def test_a_tie_in_recall_names_the_one_that_flags_more():
    verdict = swept("everything", "lax", attacks="fgsm@0.001", samples=30).verdict
    assert "tie for first" in verdict and "everything flags more harmless samples than lax" in verdict


def test_no_report_calls_a_recall_an_accuracy(evaded):
    texts = [harness.card("sturdy", store=evaded).html, harness.table(store=evaded).latex]
    texts.append(repr(harness.gate("sturdy", "brittle", max_drop=0.05, store=evaded)))
    for path in map(Path, ("report.html", "report.md", "report.tex")):
        harness.compare(slices="class", store=evaded).write(path)
        texts.append(path.read_text("utf-8"))
    for text in texts:
        assert "ecall of spam" in text and "false-positive rate" in text
        assert not re.findall(r".{0,40}(?:[Aa]ccura|\bECE\b)", text)


@pytest.mark.parametrize(
    ("harmless", "phrase"), [(0, "no harmless samples"), (4, "4 harmless samples cannot rule out")]
)
def test_too_few_harmless_samples_give_no_winner_and_no_pass(harmless, phrase):
    rows = np.concatenate([np.flatnonzero(Y), np.flatnonzero(Y == 0)[:harmless]])
    comparison = swept("brittle", "everything", rows=rows, settle=True)
    assert not comparison.established and phrase in comparison.verdict
    assert gated("brittle", "sturdy", rows, settle=True).verdict == "inconclusive"


def test_a_group_that_flags_more_wins_nothing():
    def verdict(first):
        models = {f"{name}{seed}": network(name) for name in (first, "brittle") for seed in (0, 1)}
        for name, model in models.items():
            model[1].bias.data[1] += 0.01 * int(name[-1])
        tags = {name: {"kind": name[:-1], "seed": name[-1]} for name in models}
        return harness.sweep(models, IMAGES, Y, evade=1, tags=tags, by="kind", **QUICK)

    assert verdict("sturdy").established == [("sturdy", "brittle")]
    comparison = verdict("everything")
    assert not comparison.established and "could explain that" in comparison.effects["sentence"][0]
    assert only(comparison.to_dict()["groups"], name="everything")["false_positive_rate"] == 1


def test_models_at_one_rate_are_paired_on_the_samples_that_chose_no_threshold():
    settings = {"sturdy": {"false_positive_rate": 0.05}, "brittle": {"false_positive_rate": 0.05}}
    comparison = swept("sturdy", "brittle", "lax", model_settings=settings)
    points = comparison.operating_points.set_index("model")
    assert ("sturdy", "brittle") in comparison.established
    assert points["samples"].tolist() == [2800] * 3 and points["threshold_samples"]["sturdy"] == 1000
    with refused("add evade=CLASS"):
        swept("sturdy", "brittle", "lax", model_settings=settings, evade=None)


def test_the_gate_limits_the_rise_apart_from_the_drop():
    rise = caught("lax", 0).mean() - caught("sturdy", 0).mean()
    result = gated("sturdy", "lax")
    assert 0.005 < rise < 0.02 and result.verdict == "fail" and result.checks["drop"][2] == pytest.approx(rise)
    assert gated("sturdy", "lax", max_false_positive_rise=0.02).passed
    with refused("Add evade=CLASS"):
        gated("sturdy", "lax", evade=None, max_false_positive_rise=0.02, samples=50)


def test_the_curves_are_the_closed_form_and_the_attacked_one_stops_at_the_threshold(memory):
    swept("sturdy", store=memory)
    for threshold in (0.2, 0.8):
        options = {"attack": QUICK["attacks"], "model_settings": {"threshold": threshold}, "min_accuracy": 0}
        harness.evaluate(network("sturdy"), IMAGES, Y, evade=1, store=memory, **options, **CLASSES)
    comparison = harness.compare("sturdy", store=memory, save=True)
    clean, attacked = comparison.to_dict()["recall_curves"]
    harmless, bad = np.sort(X[Y == 0, 0])[::-1], X[Y == 1, 0]
    for row, eps in ((clean, 0), (attacked, EPS)):
        for rate, recall in zip(row["false_positive_rates"], row["recalls"], strict=True):
            cut = harmless[round(rate * len(harmless))]
            assert recall == pytest.approx(np.mean(bad - eps > cut), abs=0.011)
        others = [[caught("sturdy", *each, t).mean() for each in ((0, 0), (1, eps))] for t in (0.8, 0.2)]
        np.testing.assert_allclose(row["other_points"], others)
    assert max(attacked["false_positive_rates"]) == pytest.approx(caught("sturdy", 0).mean())
    assert max(clean["false_positive_rates"]) > 0.99
    assert harness.compare(reproduce="last", store=memory).to_dict()["recall_curves"] == [clean, attacked]


def test_a_diff_lists_the_false_positives_too(evaded):
    rows = harness.diff("sturdy", "everything", store=evaded).samples
    listed = rows[rows["outcome"] == "false_positive"]
    assert sorted(listed["sample_id"]) == np.flatnonzero(Y == 0)[~caught("sturdy", 0)].tolist()
    assert set(listed["fails"]) == {"candidate"} and set(rows.drop(listed.index)["label_name"]) == {"spam"}


def test_without_evade_the_rare_class_comes_first(memory):
    options = {"attack": "fgsm@0.012", "samples": "all", "name": "brittle", "store": memory}
    result = harness.evaluate(network("brittle"), IMAGES, Y, min_accuracy=0, **options, **CLASSES)
    clean, robust = (caught("brittle", eps=eps).mean() for eps in (0, 0.012))
    figures = f"recall of spam {clean:.1%}, under attack at most {robust:.1%}"
    assert result.notes[0].startswith(figures) and 'evade="spam"' in result.notes[1]
    assert f"false-positive rate {caught('brittle', 0).mean():.1%}" in result.notes[0]
    for text in map(repr, (harness.compare(store=memory), harness.card("brittle", store=memory))):
        opening = " ".join(" ".join(text.splitlines()[:10]).split())
        assert figures in opening and 'evade="spam"' in opening and "200 of 4,000" in opening
    comparison = harness.compare(store=memory)
    assert repr(comparison).partition("\n\n")[0].replace("\n", ".\n", 1).split() == comparison.verdict.split()


def test_a_card_does_not_say_that_a_model_held_up_which_lost_its_rare_class():
    images = np.where(Y[:, None, None, None], IMAGES, IMAGES - 0.1).astype(np.float32)
    card = harness.card(network("brittle"), images, Y, **QUICK | {"attacks": "fgsm@0.02"})
    assert "vulnerable on a minority class" in repr(card) and "recall of class 1" in repr(card)


def test_a_label_of_a_multi_label_model_has_its_own_threshold(memory):
    layer = nn.Linear(2, 2)
    layer.weight.data, layer.bias.data = torch.tensor([[0.0, 130], [20, 0]]), torch.tensor([-130 * 0.415, -20 * 0.515])
    model, labels = nn.Sequential(nn.Flatten(), layer, nn.Sigmoid()), np.column_stack([X[:, 1] > 0.415, Y])
    options = {"model_settings": {"multi_label": True, "threshold": 0.2}, "name": "both", "store": memory}
    card = harness.card(model, IMAGES, labels, evade="spam", **options, **QUICK, **CLASSES)
    (point,) = harness.compare(evade=1, store=memory).to_dict()["operating_points"]
    assert "it answers spam where the probability of that is above 0.2" in repr(card) and point["threshold"] == 0.2
    assert point["false_positive_rate"] == pytest.approx(caught("sturdy", 0, 0, 0.2).mean())


def test_a_curve_over_training_has_the_false_positive_rate(memory):
    options = {"attack": QUICK["attacks"], "name": "net", "step": 3, "store": memory}
    harness.evaluate(network("lax"), IMAGES, Y, evade="spam", **options, **CLASSES)
    (point,) = read_curve(memory, "net")
    assert point.attack_title == "fgsm@0.01 recall of spam"
    assert point.metrics["false_positive_rate"] == pytest.approx(caught("lax", 0).mean())


@pytest.fixture
def files():
    np.savez("data.npz", x=IMAGES, y=Y)
    for name in ("sturdy", "brittle", "twin"):
        torch.jit.script(network(name)).save(f"{name}.pt")


def test_the_key_chooses_among_stored_runs_and_fills(files, memory):
    # The name 1 is that of the first class.
    common = {"store": memory, "min_accuracy": 0, "trust": True}
    options = {"data_settings": {"classes": [1, 2]}, "samples": 100, **common}
    np.savez("data.npz", x=IMAGES, y=Y + 1)
    harness.sweep({name: f"{name}.pt" for name in ("sturdy", "brittle")}, "data.npz", attacks="fgsm@0.01", **options)
    with refused("attack=fgsm@0.01", "evade=2"):
        harness.compare(evade=2, **common)
    with refused("evade=fraud names no class"):
        harness.compare(evade="fraud", fill=True, **common)
    assert "recall of class 2" in harness.compare(evade=2, fill=True, save=True, **common).verdict
    with refused("with evade=1", "chosen by evade=2"):
        harness.table(evade=1, **common)
    usual = harness.compare(**common)
    assert "evade" not in usual.to_dict() and usual.shift.empty and any("evade=2" in note for note in usual.notes)
    harness.evaluate("twin.pt", "data.npz", name="twin", attack="fgsm@0.01", **options)
    extended = harness.compare("twin", extend="last", fill=True, **common).to_dict()
    assert extended["evade"] == ["2"] and len(extended["operating_points"]) == 3
    examples = harness.export("brittle", evade=2, **common).examples
    assert len(examples) and Y[examples.sample_id].all() and (examples.adversarial[:, 0, 0, 1] <= 0.41726).all()
    assert "harness card name=twin evade=2" in harness.card("twin", evade=2, **common).markdown
    # Only all the harmless samples can show so small a rise.
    gate = {"evade": 2, "max_drop": 0.05, "max_false_positive_rise": 0.001, **common}
    assert harness.gate("sturdy", "twin", **gate).verdict == "inconclusive"
    settled = harness.gate("sturdy", "twin", settle=True, **gate)
    assert settled.passed and settled.to_dict()["operating_points"][0]["samples"] == 3800


def test_the_command_gates_one_file_at_two_thresholds(files):
    words = ("baseline=sturdy.pt", "candidate=sturdy.pt", "dataset.path=data.npz", "trust=true", "min_accuracy=0")
    thresholds = ("model.threshold=0.5", "model.candidate.threshold=0.2")
    ran = run("gate", *words, *thresholds, "evade=1", f"attacks=fgsm@{EPS}", "max_drop=0.05", "out=gate.json")
    points = json.loads(Path("gate.json").read_text())["operating_points"]
    assert ran.code == 1 and "a rise is beyond 0.5 points" in ran.out
    for point, threshold in zip(points, (0.5, 0.2), strict=True):
        assert point["threshold"] == threshold
        assert point["false_positive_rate"] == pytest.approx(caught("sturdy", 0, 0, threshold).mean())
    assert "fgsm (evade=1)" in run("list").ok().out
    assert "ecall of class 1" in run("aggregate").ok().out
    run("aggregate", "reproduce=last", "evade=1").refused("evade does not apply")
