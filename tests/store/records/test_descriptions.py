"""What the MLflow UI is given to show. tests/cli/commands/test_ui.py looks at it in a browser."""

import re

import pytest

from harness.core.specs import Protocol
from harness.store.memory import MemoryStore
from harness.store.records.comparisons import describe_comparison
from harness.store.runs import GROUP_TAG, MAX_TAG_LENGTH
from tests.planted import first, plant_attack, plant_model


def described(count, attacks=("fgsm", "pgd"), **figures):
    models = [
        {
            "name": f"model-{index}",
            "rank": index + 1,
            "R": index / 100,
            "R_interval": [0, 9],
            "R_if_failures_succeed": index / 100,
            "run_id": f"{index:032x}",
            "runs": {attack: [f"{index:032x}"] for attack in attacks},
            **figures,
        }
        for index in range(count)
    ]
    document = {"verdict": "A verdict.", "attacks": list(attacks), "models": models}
    return describe_comparison(document, lambda run_id: f"#/experiments/1/runs/{run_id}")


@pytest.mark.parametrize(("count", "links"), [(10, 30), (50, 50), (130, 0)])
def test_links_give_way_before_a_model_does(count, links):
    text = described(count)
    assert len(text) <= MAX_TAG_LENGTH and text.count("](#/") == links
    shown = re.findall(r"model-(\d+)\S*, R = (\S+)", text)
    assert shown == [(str(index), f"{index / 100:.2f}") for index in range(count)]


def test_it_says_when_models_are_left_out():
    text = described(400)
    assert len(text) <= MAX_TAG_LENGTH and text.startswith("A verdict.") and "The rest does not fit" in text


def test_r_is_not_shown_as_surer_than_it_is():
    assert "R = 0.00 [0.00, 9.00], or 2.00 if failed tries" in described(1, R_if_failures_succeed=2)
    for word in (r"\bR\b", "Rank"):
        assert re.search(word, described(2)) and not re.search(word, described(2, attacks=()))


def test_evaluations_share_a_group_only_if_they_differ_in_the_model_alone():
    store = MemoryStore()
    one, other = plant_model(store, "one"), plant_model(store, "other", seed=1)

    def group(model, **changes):
        return store.tags(plant_attack(store, model, first(5, 10), **changes))[GROUP_TAG]

    changes = [
        {},
        {"label": "pgd"},
        {"settings": {"steps": 3}},
        {"version": "2"},
        {"eps": 0.2},
        {"data_hash": "other data under the same name"},
        {"protocol": Protocol(samples=10, repeats=1, seed=1)},
    ]
    assert len({group(one, **change) for change in changes}) == len(changes)
    assert group(one) == group(other)
