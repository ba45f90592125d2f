"""`strongest` on filters of keywords and on naive Bayes, for which it is known just which texts can fall."""

import copy
import random
from collections import Counter

import numpy as np
import pytest
import torch
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline

import harness
from tests.domains.text.oracles import NaiveBayesOracle, falls_to_one_edit
from tests.domains.text.support import evaluate, reviews, statuses
from tests.support import matrix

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


def messages(count, seed):
    """Of made-up words. Some are far commoner in one class, and few of those are at one edit from another word."""
    generator = random.Random(0)
    words = ["".join(generator.choices("abcdefghijklmnop", k=generator.randint(2, 5))) for _ in range(150)]
    odds = [[generator.random() ** 4 for _ in words] for _ in range(2)]
    generator.seed(seed)
    labels = [index % 2 for index in range(count)]
    return [" ".join(generator.choices(words, odds[label], k=12)) for label in labels], labels


@pytest.fixture(scope="module")
def bayes():
    return make_pipeline(CountVectorizer(), MultinomialNB()).fit(*messages(400, seed=1))


def test_the_oracle_for_naive_bayes_agrees_with_brute_force(bayes):
    short = [text[:15] for text in messages(20, seed=2)[0]]
    cases = list(zip(short, bayes.predict(short), strict=True))
    expected = [falls_to_one_edit(bayes, *case) for case in cases]
    assert [NaiveBayesOracle(bayes).falls(*case, 1) for case in cases] == expected and len(set(expected)) == 2


def shortfall(bayes, model, samples, labels, count=30):
    """The share of the texts that can fall and that `strongest` leaves."""
    found = evaluate(model, samples, labels, "strongest@3", samples=count).outcomes.query("status != 'clean_error'")
    oracle = NaiveBayesOracle(bayes)
    falls = np.array([oracle.falls(samples[sample], labels[sample], 3) for sample in found["sample"]])
    broken = (found["status"] == "broken").to_numpy()
    assert 0.3 < falls.mean() < 0.9 and not broken[~falls].any()
    return (falls & ~broken).mean()


@pytest.mark.parametrize("shown", matrix(["scores", "rounded", "labels"], quick=["scores"]))
def test_it_comes_near_the_exact_answer_whatever_naive_bayes_shows(bayes, shown):
    model = {
        "scores": lambda batch: bayes.predict_proba(batch),
        "rounded": lambda batch: (np.floor(10 * bayes.predict_proba(batch)[:, 1]).clip(0, 9) + 0.5) / 10,
        "labels": lambda batch: bayes.predict(batch),
    }[shown]
    assert shortfall(bayes, model, *messages(300, seed=2)) <= 0.1


def test_a_pipelines_vocabulary_serves_where_the_data_says_nothing(bayes):
    samples = messages(60, seed=2)[0][::2]
    assert shortfall(bayes, bayes, samples, [0] * len(samples)) <= 0.05


@pytest.mark.parametrize("access", matrix(["gradients", "labels"], quick=["labels"]))
def test_an_outcome_does_not_depend_on_the_other_texts_that_are_attacked(bayes, access):
    def found(samples, **settings):
        attack = f"strongest:access={access}:queries=200@3"
        result = evaluate(bayes, *messages(60, seed=2), attack, samples=samples, **settings)
        return result.outcomes.head(5)[["sample", "status", "queries"]].to_numpy().tolist()

    assert found(5, batch_size=64) == found(40)


def test_it_writes_only_what_the_alphabet_has(bayes):
    samples, labels = messages(30, seed=2)
    result = evaluate(bayes, samples, labels, "strongest:alphabet=z:queries=200@3")
    assert "broken" in statuses(result)
    assert all(set(Counter(each.adversarial) - Counter(each.clean)) <= {"z"} for each in result.examples())
