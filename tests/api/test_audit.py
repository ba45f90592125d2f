import json
import re
import shlex
from pathlib import Path
from types import SimpleNamespace

import joblib
import numpy as np
import pandas
import pytest
import torch
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier
from torch import nn

import harness
from harness.api import audit_steps
from harness.core.deadline import TimeIsUp, time_limit
from harness.core.specs import AttackSpec
from harness.domains.catalogue import build_attack
from harness.domains.recognition import recognised_domain
from harness.domains.registry import DOMAINS
from harness.models.classifier import Classifier
from harness.protocol.order import sample_order
from harness.runner.audit_plan import audited_attacks
from harness.store.memory import MemoryStore
from harness.store.records.evaluations import find_evaluations
from tests.models.served.servers import Server
from tests.support import aggregate, composed, run, runs_of

GENERATOR = torch.Generator().manual_seed(0)
LABELS = torch.arange(100) % 2
# Every pixel is a little brighter in class 1.
IMAGES = 0.475 + 0.05 * LABELS.view(-1, 1, 1, 1) + 0.03 * torch.randn(100, 1, 6, 6, generator=GENERATOR)
EVEN = torch.ones(36)
# These add nothing to the score of a class, and much to what an attacker can do.
UNEVEN = EVEN + 3 * torch.tensor([1.0, -1.0]).repeat(18)
SMALL = {"eps": 0.001}


def linear(weights):
    layer = nn.Linear(36, 2)
    layer.weight.data = torch.stack([-weights, weights])
    layer.bias.data = -0.5 * layer.weight.data.sum(1)
    return nn.Sequential(nn.Flatten(), layer).eval()


def distances(weights):
    """Each sample's L∞ distance to the boundary, which is negative if it is misclassified."""
    return ((IMAGES.flatten(1) - 0.5) @ weights * (2 * LABELS - 1) / weights.abs().sum()).numpy()


def audited(**options):
    models = {"even": linear(EVEN), "uneven": linear(UNEVEN)}
    return harness.audit(models, IMAGES, LABELS, **{"attacks": ["pgd:steps=5"], "samples": 32, **options})


class WithCheckpoints(MemoryStore):
    def __init__(self, folder):
        super().__init__()
        self._folder = folder

    @property
    def unfinished(self):
        return self._folder


@pytest.fixture
def slow(monkeypatch):
    """A clock on which each sample's pass takes a hundredth of a second, and nothing else takes any time."""
    clock, timed = SimpleNamespace(now=0.0), Classifier._timed

    def ticking(model, batch):
        logits = timed(model, batch)
        clock.now += len(batch) / 100
        # The latency that sizes an attack's calls is read from here.
        model.seconds_per_row = 1 / 100
        return logits

    time = SimpleNamespace(monotonic=lambda: clock.now, perf_counter=lambda: clock.now)
    for module in ("core.deadline", "api.audit", "attacks.probe", "protocol.run"):
        monkeypatch.setattr(f"harness.{module}.time", time)
    monkeypatch.setattr(Classifier, "_timed", ticking)
    return clock


def test_the_budget_is_found_on_other_samples_and_the_figures_are_the_closed_form():
    comparison = audited()
    document = comparison.to_dict()
    found, customary = (attack["budget"] for attack in document["attacks"])
    set_aside, used = sample_order(100, 0)[-20:], document["sample_ids"]
    assert customary == pytest.approx(8 / 255) and found == pytest.approx(4 / 255)
    assert len(used) == 32 and not set(used) & set(set_aside.tolist())
    for name, weights in (("even", EVEN), ("uneven", UNEVEN)):
        rates = comparison.rates.success_rate[comparison.rates.model == name]
        assert list(rates) == [np.mean(distances(weights)[used] < budget) for budget in (found, customary)]
    assert comparison.established == [("even", "uneven")]


@pytest.mark.parametrize(
    ("most", "constraints", "budgets"),
    [(40, [], [0.025, 0.05]), (40, ["total == 100 * count"], [0.025, 0.05]), (3, [], [0.34]), (1, [], [1])],
    ids=["a quarter is too little", "a wider range only follows", "the usual is too little", "flags"],
)
def test_the_budget_for_whole_numbers_lets_something_move(most, constraints, budgets):
    """One step of `count` breaks every row, so the least budget that allows it is right. The usual one is 0.05."""
    labels = np.arange(20) % 2
    rows = pandas.DataFrame({"count": labels, "total": 100 * labels})
    features = {
        "count": {"type": "integer", "min": 0, "max": most},
        "total": {"type": "integer", "min": 0, "max": 100 * most, "mutable": bool(constraints)},
    }
    tree = DecisionTreeClassifier().fit(rows.assign(total=0), labels)
    schema = {"features": features, "constraints": constraints}
    attack = "search:queries=50" if constraints else "strongest:norm=linf"
    options = {"attacks": [attack], "samples": 8, "data_settings": {"schema": schema}}
    comparison = harness.audit({"tree": tree}, rows, labels, **options)
    assert [attack["budget"] for attack in comparison.to_dict()["attacks"]] == budgets
    assert comparison.rates.success_rate.tolist() == [1] * len(budgets)


def test_equal_models_get_more_samples_but_never_those_set_aside():
    models = {"first": linear(UNEVEN), "second": linear(UNEVEN.flip(0))}
    comparison = harness.audit(models, IMAGES, LABELS, attacks=["fgsm"], samples=16)
    both_right = (distances(UNEVEN) > 0) & (distances(UNEVEN.flip(0)) > 0)
    usable = sample_order(100, 0)[:80]
    assert comparison.to_dict()["sample_ids"] == usable[both_right[usable]].tolist() and not comparison.established


def test_a_limit_leaves_the_rest_unknown_and_the_next_call_goes_on(slow, tmp_path):
    store = WithCheckpoints(tmp_path)
    options = {"attacks": ["pgd:steps=5", "spatial"], "eps": 0.015, "samples": 32}
    whole = audited(**options)
    needed, slow.now = slow.now, 0
    with pytest.raises(harness.HarnessError, match="their robustness is unknown"):
        audited(minutes=0.02, store=store, **options)

    partial = audited(minutes=needed / 60 / 2, store=store, **options)
    assert slow.now <= needed / 2 + 1.2 and list(partial.rates.attack.unique()) == ["pgd:steps=5@0.015"]
    assert any("Unknown" in note and "a turn of up to" in note for note in partial.notes)

    results = [audited(minutes=needed / 60 / 2, store=store, **options) for _ in range(4)]
    assert results[-1].rates.equals(whole.rates) and not any("Unknown" in note for note in results[-1].notes)


def stopped(monkeypatch, condition):
    """End the time at the first of an audit's runs whose spec meets the condition."""
    whole = audit_steps._run

    def run_or_stop(specs, *purpose):
        if condition(specs[0][0]):
            raise TimeIsUp
        return whole(specs, *purpose)

    monkeypatch.setattr(audit_steps, "_run", run_or_stop)


def saved_cards(monkeypatch):
    """Return the list that gets the Markdown of each card."""
    cards = []
    monkeypatch.setattr("harness.api.card.Card.write", lambda card, path: cards.append(card.markdown))
    return cards


def test_the_cards_of_an_unfinished_audit_are_on_its_samples_and_name_what_is_unknown(monkeypatch):
    stopped(monkeypatch, lambda spec: spec.attack.eps == 0.002 and spec.protocol.samples > 8)
    monkeypatch.setattr(audit_steps.Steps, "_at_breaking_budget", lambda steps, start: start.model_copy(update=SMALL))
    monkeypatch.setattr(audit_steps, "customary_budget", lambda attack, dataset: 0.002)
    cards = saved_cards(monkeypatch)
    comparison = audited(attacks=["fgsm", "colour@0.2"], out="result.json")
    assert comparison.to_dict()["protocol"]["accuracy_samples"] == 8 and len(cards) == 2
    for card in cards:
        assert "cannot be told yet: the audit has not tested colours changed by up to 20%" in card
        assert "ended the audit early" in card.partition("\n## ")[0] and "None follows" not in card
        assert set(re.findall(r"of (\d+) images", card)) == {"8"}


def test_the_first_result_may_take_the_time_of_the_cards(slow, monkeypatch):
    cards = saved_cards(monkeypatch)
    with monkeypatch.context() as first_look_alone:
        stopped(first_look_alone, lambda spec: spec.protocol.samples > 8)
        audited(eps=0.015)
    # This leaves time for the report, and not for two cards.
    seconds, slow.now = slow.now + 6.3, 0
    comparison = audited(eps=0.015, minutes=seconds / 60, out="result.json")
    assert comparison.to_dict()["sample_ids"] and Path("result.json").exists() and slow.now <= seconds and not cards


def test_proofs_that_the_limit_cuts_short_are_unknown(slow, monkeypatch):
    monkeypatch.setattr("harness.api.audit_request.audited_attacks", lambda domain: [AttackSpec(name="fgsm")])
    stopped(monkeypatch, lambda spec: spec.attack.name == "exact")
    comparison = audited(attacks=None, eps=0.015, samples=8, minutes=0.25)
    assert any("in no figure here: the proofs." in note for note in comparison.notes)


@pytest.mark.parametrize(
    ("domain", "norms"),
    [
        ("image", ["linf", "spatial", "colour", "patch"]),
        ("text", ["characters", "disguise", "append", "words"]),
        ("table", ["l0", "linf"]),
    ],
)
def test_the_threats_are_those_of_the_preset(domain, norms):
    *threats, corruption = audited_attacks(DOMAINS[domain])
    traits = [build_attack(threat, DOMAINS[domain]).traits for threat in threats]
    assert [each.norm for each in traits] == norms and all(each.method.strong for each in traits)
    assert corruption.name == "corruption"


def test_a_distance_that_is_typed_for_the_preset_is_no_budget_for_a_turn():
    jobs = composed("evaluate", "experiment=audit attack.eps=8/255")
    budgets = {job.overrides["attack"]: job.config["attack"]["eps"] for job in jobs}
    assert budgets["pgd"] == "8/255" and budgets["spatial"] is None


SENTENCES = ["a fine and moving film", "not worth the time at all", "the best of this year"]


@pytest.mark.parametrize(
    ("columns", "of_models", "expected"),
    [
        ({"file": ["a.png", "b.JPG", "c/d.png"], "caption": SENTENCES}, None, "image"),
        ({"text": ["好", "坏", "不错"]}, None, "text"),
        ({"body": SENTENCES}, None, "text"),
        ({"age": [30, 40, 50], "job": ["works in town"] * 3}, None, "table"),
        ({"link": ["http://a/b.png", "http://c/d.png", "http://e/f.png"], "content": [1, 2, 3]}, None, "table"),
        ({"comment": SENTENCES, **{name: [1, 2, 3] for name in "abcd"}}, "table", "table"),
        ({"comment": SENTENCES, **{name: [1, 2, 3] for name in "abcd"}}, None, None),
    ],
)
def test_the_domain_follows_from_the_file_or_a_model(columns, of_models, expected):
    pandas.DataFrame(columns | {"label": [0, 1, 0]}).to_csv("data.csv", index=False)
    if expected:
        assert recognised_domain("data.csv", {}, of_models).name == expected
        return
    with pytest.raises(harness.HarnessError, match=r"dataset\.text=comment.*dataset=table"):
        recognised_domain("data.csv", {}, of_models)


@pytest.mark.parametrize(("columns", "expected"), [(30, "table"), (784, "image")])
def test_a_matrix_is_a_table_unless_it_makes_square_images(columns, expected):
    assert recognised_domain(np.zeros((5, columns)), {}, None).name == expected


@pytest.mark.parametrize(
    ("words", "phrase"),
    [
        ([], "Name the models"),
        (["models=[a.pt2]"], "Name the test data"),
        (["models=[a.pt2]", "dataset=mnist_5k", "minutes=0"], "minutes=0 is not valid"),
        (["models=[a.pt2]", "dataset.path=test.csv", "out=test.csv"], "would overwrite test data"),
        (["models=[a.pt2]", "dataset=mnist_5k", "attacks=[certify]"], "Run certify with"),
        (["models=[net]", "model.mean=0.5"], "all are stored"),
    ],
)
def test_mistakes_are_refused_before_any_work(words, phrase):
    run("audit", *words).refused(phrase)
    assert not Path("mlruns").exists()


@pytest.mark.integration
def test_a_model_that_cannot_be_bounded_gets_no_proof_and_no_note(memory, monkeypatch):
    monkeypatch.setattr("harness.api.audit_request.audited_attacks", lambda domain: audited_attacks(domain)[:1])
    models = {"linear": linear(EVEN), "curved": nn.Sequential(linear(UNEVEN), nn.Softsign())}
    comparison = harness.audit(models, IMAGES, LABELS, eps=0.015, samples=8, store=memory)
    assert {run.model_name for run in find_evaluations(memory) if run.attack.kind == "exact"} == {"linear"}
    assert list(comparison.rates.attack.unique()) == ["strongest@0.015"] and "Unknown" not in str(comparison)


def served_scores(images):
    return linear(UNEVEN)(torch.tensor(images, dtype=torch.float32).view(-1, 1, 6, 6)).detach().numpy()


@pytest.mark.integration
def test_a_served_model_keeps_its_cap_and_is_compared_at_equal_access(memory):
    with Server(served_scores) as server:
        models = {"local": linear(EVEN), "served": server.url}
        options = {"eps": 0.005, "attack_settings": {"queries": 200}, "max_queries": 5000, "store": memory}
        comparison = harness.audit(models, IMAGES, LABELS, **options)
        assert 2500 < server.queries <= 5000
        server.latency = 3
        with pytest.raises(TimeIsUp), time_limit(0.5):
            harness.evaluate(server.url, IMAGES, LABELS, eps=0.01, samples=1)
    assert any("The limit on queries" in note and "a patch" in note for note in comparison.notes)
    assert {run.attack.access for run in find_evaluations(memory) if run.model_name == "local"} == {
        "gradients",
        "scores",
    }


@pytest.mark.integration
def test_the_command_writes_a_report_and_cards_and_a_second_call_adds_nothing(blank):
    for folder, weights in (("old", UNEVEN), ("new", EVEN)):
        Path(folder).mkdir()
        torch.jit.save(torch.jit.trace(linear(weights), IMAGES[:2]), f"{folder}/net.pt")
    np.savez("test.npz", x=IMAGES, y=LABELS)
    words = ("audit", "models=[*/net.pt]", "dataset.path=test.npz", "protocol.samples=16")
    printed = run(*words, "out=[pages,result.json]").ok().out
    pages = sorted(path.name.partition("-net-")[0] for path in Path("pages").iterdir())
    assert pages == ["audit.html", "new", "old"] and "new-net-" in printed
    document = json.loads(Path("result.json").read_text())
    assert {attack["attack"]["norm"] for attack in document["attacks"]} == {"linf", "spatial", "colour", "patch"}
    assert len(document["union"]) == 2 and len(document["corruptions"]) == 2 * 15
    assert [(row["unknown"], row["proved_safe"] + row["broken"] > 0) for row in document["proofs"]][:2] == [
        (0, True)
    ] * 2
    assert aggregate("reproduce=last")["models"] == document["models"]
    before = len(runs_of("mlruns"))
    run(*words, "out=[]", "save=false").ok()
    assert len(runs_of("mlruns")) == before
    run(*shlex.split(re.search(r"harness (export .*)", printed)[1])).ok()
    assert len(np.load("examples.npz")["adversarial"])


@pytest.mark.integration
def test_texts_need_no_key_and_what_is_not_installed_is_called_unknown(blank, monkeypatch):
    monkeypatch.setenv("WNSEARCHDIR", "nowhere")
    texts = [f"{first} {word} today" for first in "abcdefghij" for word in ("win cash now", "see you soon")]
    labels = ["spam", "ham"] * 10
    pandas.DataFrame({"text": texts, "label": labels}).to_csv("mail.csv", index=False)
    joblib.dump(make_pipeline(CountVectorizer(), LogisticRegression()).fit(texts, labels), "filter.joblib")
    words = ("models=[filter.joblib]", "dataset.path=mail.csv", "trust=true", "evade=spam", "attack.queries=50")
    run("audit", *words, "out=result.json", "save=false").ok()
    document = json.loads(Path("result.json").read_text())
    assert {attack["attack"]["norm"] for attack in document["attacks"]} == {"characters", "disguise", "append"}
    assert any("Unknown" in note and "WordNet" in note for note in document["notes"])
