"""Every attack on texts and on tables counts a success only where a multi-label model's own answers show one."""

import itertools

import numpy as np
import pandas
import pytest

import harness
from tests.support import matrix
from tests.tagger import FLAT, NAMES, WEIGHTS, Y, logits_of, named, network

WORDS = ("fool", "stupid", "kill", "cash")
TEXTS = [" ".join(["well", *chosen, "then"]) for count in range(4) for chosen in itertools.permutations(WORDS, count)]
ROWS = pandas.DataFrame(FLAT, columns=[f"x{column}" for column in range(16)])


def keywords(texts):
    """Each word has its label, and the word "well" speaks against them all."""
    return np.array([[4.0 * (word in text.split()) - 1 - 2 * text.count("well") for word in WORDS] for text in texts])


def misspell(model, inputs, labels, eps):
    return [text.replace("o", "0", 1).replace("i", "1", 1) for text in inputs]


def shift(model, inputs, labels, eps):
    step = 0.03 * np.sign(WEIGHTS[0] + WEIGHTS[1])
    tries = [(inputs + sign * step).clip(ROWS.min(), ROWS.max(), axis=1) for sign in (1, -1)]
    return tries[0].where(pandas.Series((model(tries[0]).argmax(1) != labels).numpy(), inputs.index), tries[1], axis=0)


ON_TEXTS = [
    "strongest@2",
    "strongest:access=labels@2",
    "characters@2",
    "deepwordbug@2",
    "disguise@2",
    "append@1",
    misspell,
]
ON_ROWS = [
    *(
        f"{name}:queries=200@{budget}"
        for name, budget in [("search", 0.1), ("strongest", 2), ("strongest:norm=l2", 0.3)]
    ),
    *("capgd@0.1", "caa:queries=200@0.1", "strongest:norm=linf:access=labels:queries=200@0.1", shift),
]


@pytest.mark.parametrize(
    ("attack", "evade"),
    matrix(
        itertools.product([*ON_TEXTS, *ON_ROWS], [None, ("toxic", "insult")]),
        [("strongest@2", None), ("capgd@0.1", None)],
    ),
)
def test_a_success_is_one_by_the_models_own_answers(attack, evade):
    if attack in ON_TEXTS:
        model, x, y, eps, settings = keywords, TEXTS, keywords(TEXTS) > 0, 2, {"encoder": "none"}
    else:
        model, x, y, eps, settings = network(), ROWS, Y, 0.1, {"decimal": "point"}
    result = harness.evaluate(
        model, x, y, attack=attack, eps=eps if callable(attack) else None, evade=evade, samples=10, repeats=1,
        model_settings={"multi_label": True}, data_settings={"classes": NAMES, **settings},
    )  # fmt: skip
    examples = result.examples()
    changed = list(examples.adversarial)
    given = (keywords(changed) if attack in ON_TEXTS else logits_of(pandas.DataFrame(changed).to_numpy())) > 0
    assert len(examples) and examples.predicted_labels == named(given) and not result.attack_failed_rate
    assert not given[:, :2].any() if evade else (given != y[examples.sample_id]).any(1).all()
