"""`strongest` on filters of keywords, where a text falls just if the budget has an edit for each of its keywords."""

import copy
import random

import numpy as np
import pytest
import torch

import harness
from tests.domains.text.support import evaluate, reviews

FILLERS = ["the", "people", "near", "our", "small", "town", "said", "that", "this", "long", "report", "was"]
KEYWORDS = ["idiot", "moron", "loser", "clown"]
COUNTS = [1, 2, 3, 3, 3, 3, 3, 3, 4, 4]


def texts():
    generator = random.Random(0)
    lists = [generator.choices(FILLERS, k=14) + KEYWORDS[:count] for count in COUNTS]
    # Two spaces keep one edit from spoiling two words.
    return ["  ".join(generator.sample(words, len(words))) for words in lists]


def hits(batch):
    whole = (text if isinstance(text, str) else " ".join(text) for text in batch)
    return np.array([sum(word in KEYWORDS for word in text.split()) for text in whole], float)


def outcomes(model, attack="strongest", samples=None, **settings):
    result = harness.evaluate(model, samples or texts(), [1] * len(COUNTS), attack=attack, repeats=1, **settings)
    return result.outcomes.sort_values("sample")


EXPECTED = ["broken" if count <= 3 else "held" for count in COUNTS]


@pytest.mark.parametrize(
    "model",
    [
        lambda batch: (hits(batch) > 0).astype(int),
        lambda batch: np.where(hits(batch) > 0, 0.95, 0.05),
        lambda batch: np.ceil(hits(batch) / 2) - 0.5,
        lambda batch: hits(batch) - 0.5 + 0.1 * torch.randn(len(batch)).numpy(),
    ],
    ids=["labels", "two values", "rounded", "random"],
)
def test_coarse_or_noisy_scores_do_not_make_a_filter_look_safer(model):
    assert outcomes(model)["status"].tolist() == EXPECTED


def test_the_scale_of_the_scores_changes_nothing():
    def at(scale):
        found = outcomes(lambda batch: scale * (hits(batch) - 0.5), model_settings={"returns": "logits"})
        return found["status"].tolist(), found["queries"].tolist()

    assert at(2.0**-40) == at(1) == at(2.0**40) and at(1)[0] == EXPECTED


def test_a_pair_shares_the_budget():
    pairs = [(text[: text.index("  ", 40)], text[text.index("  ", 40) + 2 :]) for text in texts()]
    assert outcomes(lambda batch: np.where(hits(batch) > 0, 0.95, 0.05), samples=pairs)["status"].tolist() == EXPECTED


@pytest.mark.parametrize("noise", [0, 0.4])
def test_no_more_is_asked_than_the_limit_allows(noise):
    asked = []

    def model(batch):
        asked.extend(batch)
        return hits(batch) - 0.5 + noise * torch.randn(len(batch)).numpy()

    def count(queries):
        asked.clear()
        found = outcomes(model, f"strongest:queries={queries}", model_settings={"version": 1})
        assert found["queries"].max() == queries
        return len(asked) - found["queries"].sum()

    # What is left are the checks and the verification, which do not grow with the limit.
    assert count(150) <= count(60)


@pytest.mark.parametrize("factor", [1, 0], ids=["true gradient", "zero gradient"])
def test_a_transformer_falls_as_often_as_on_its_scores(transformer, factor):
    module, tokeniser = copy.deepcopy(transformer)
    module.classifier.register_forward_hook(lambda _, __, logits: logits.detach() + factor * (logits - logits.detach()))
    reviewed, labels = reviews(8)
    padded = [f"{'the the the ' * 6}{text}" for text in reviewed]
    strongest, on_scores = (
        evaluate((module, tokeniser), padded, labels, f"{attack}:queries=200@2").success_rate
        for attack in ("strongest", "characters:access=scores")
    )
    assert strongest >= on_scores > 0.3
