"""The figures of each label, against the closed forms of a linear model."""

from pathlib import Path

import numpy as np
import pytest

import harness
from harness.store.memory import MemoryStore
from tests.tagger import EPS, LOGITS, NAMES, WEIGHTS, X, Y, evaluated, logits_of, named, network

GIVEN, HAS = LOGITS > 0, Y == 1
ATTACK = f"fgsm@{EPS}"


def test_only_evading_a_label_gives_its_recall_under_attack():
    options = {"attack": ATTACK, "name": "tagger", "store": (store := MemoryStore())}
    examples = evaluated(network(), **options).examples()
    rows = harness.compare(store=store).labels
    assert rows["label"].tolist() == NAMES and rows["samples"].tolist() == HAS.sum(0).tolist()
    np.testing.assert_allclose(rows["recall"], (GIVEN & HAS).sum(0) / HAS.sum(0))
    np.testing.assert_allclose(rows["false_positive_rate"], (GIVEN & ~HAS).sum(0) / (~HAS).sum(0))
    had, has_now = HAS[examples.sample_id], logits_of(examples.adversarial) > 0
    assert rows["hidden"].tolist() == (had & ~has_now).sum(0).tolist()
    assert rows["added"].tolist() == (~had & has_now).sum(0).tolist()
    assert rows["robust_recall"].isna().all()

    evaluated(network(), **options, evade="insult")
    # The shorter run of a weaker attack takes no samples away.
    evaluated(network(), **options | {"attack": f"square:queries=2@{EPS}"}, evade="insult", samples=10)
    evaluated(network(), **options | {"attack": "fgsm@0.1"}, evade="spam")
    rows = harness.compare(store=store).labels.set_index("label")
    held = LOGITS[HAS[:, 1], 1] > EPS * np.abs(WEIGHTS[1]).sum()
    assert rows["robust_recall"].dropna().to_dict() == {"insult": pytest.approx(held.mean())}
    harness.card("tagger", store=store).write("card.md")
    assert 'The recall under attack of toxic, threat and spam (evade="toxic")' in Path("card.md").read_text("utf-8")


def test_a_card_does_not_say_that_a_model_held_up_which_loses_a_rare_label():
    signed, reach = LOGITS * (2 * Y - 1), EPS * np.abs(WEIGHTS).sum(1)
    is_sturdy, is_hidden = (signed > reach).all(1) & ~HAS[:, 0], HAS[:, 0] & (signed[:, 0] < reach[0]) & GIVEN[:, 0]
    rows = np.r_[np.resize(np.flatnonzero(is_sturdy), 400), np.flatnonzero(is_hidden)[:8]]
    options = {"attack": ATTACK, "name": "tagger", "store": (store := MemoryStore())}
    assert evaluated(network(), X[rows], Y[rows], **options).robust_accuracy > 0.97
    assert "held up only as a whole" in repr(harness.card("tagger", store=store))
    evaluated(network(), X[rows], Y[rows], **options, evade="toxic")
    assert "vulnerable on a label" in repr(harness.card("tagger", store=store))


def test_a_diff_names_the_labels():
    np.savez("test.npz", x=X, y=Y)
    store = MemoryStore()
    for name, threshold in (("plain", None), ("eager", 0.2)):
        settings = {"name": name, "store": store, "model_settings": {"threshold": threshold}}
        evaluated(network(), "test.npz", None, attack=ATTACK, samples=25, **settings)
    rows = harness.diff("plain", "eager", store=store).samples
    assert rows["label_name"].tolist() == [", ".join(names) or "no label" for names in named(Y[rows["sample_id"]])]
    errors = rows[(rows["outcome"] == "clean_error") & (rows["fails"] == "candidate")]
    given = named(LOGITS[errors["sample_id"]] > np.log(0.2 / 0.8))
    assert len(errors) and errors["prediction_name"].tolist() == list(map(", ".join, given))
