"""A user's defence on texts. The oracle is brute force on a model that has the defence inside."""

import random
from pathlib import Path

import joblib
import numpy as np
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from harness import HarnessError
from tests.domains.text.oracles import falls_to_one_edit
from tests.domains.text.support import OPINIONS, evaluate, reviews, statuses, write_reviews
from tests.support import aggregate, by_name, run

WORDS = [*OPINIONS[0], *OPINIONS[1]]


def corrected(texts):
    """Restores an opinion that still has its first three letters, which makes many texts longer or shorter."""
    by_start = {word[:3]: word for word in WORDS}
    return [" ".join(by_start.get(word[:3], word) for word in text.split(" ")) for text in texts]


def constant(texts):
    return ["great funny"] * len(texts)


def test_attacks_meet_the_defended_model(pipeline):
    texts, labels = (column[3:7] for column in reviews(12))
    inside = make_pipeline(FunctionTransformer(corrected), pipeline)
    result = evaluate(pipeline, texts, labels, "strongest:queries=8000@1", defence=corrected, batch_size=200)
    expected = [
        "broken" if falls_to_one_edit(inside, *sample) else "held" for sample in zip(texts, labels, strict=True)
    ]
    assert statuses(result).tolist() == expected and len(set(expected)) == 2
    examples = result.examples()
    assert all(inside.predict([example.adversarial])[0] != example.label for example in examples)
    assert "-with-corrected-" in result.name


def test_a_transformer_behind_a_defence_is_attacked_as_the_function_of_both(transformer):
    module, tokeniser = transformer

    def both(texts):
        return module(**tokeniser(corrected(texts), return_tensors="pt", padding=True)).logits.detach().numpy()

    texts, labels = reviews(6)
    attack = "characters:queries=60@2"
    defended = evaluate(transformer, texts, labels, attack, defence=corrected, batch_size=5)
    by_hand = evaluate(both, texts, labels, attack, model_settings={"version": 1})
    columns = ["status", "queries"]
    assert defended.outcomes[columns].equals(by_hand.outcomes[columns])
    assert defended.outcomes["queries"].min() > 0


def test_a_chain_applies_in_order_and_decides_the_clean_predictions(pipeline):
    texts, labels = reviews(12)

    def negated(texts):
        return [text.replace("great", "awful").replace("funny", "dull") for text in texts]

    for chain, answer in (([constant, negated], 0), ([negated, constant], 1)):
        result = evaluate(pipeline, texts, labels, "characters:queries=20@1", defence=chain)
        assert statuses(result).tolist() == ["held" if label == answer else "clean_error" for label in labels]


def test_a_defence_gets_pairs_as_pairs():
    def scores(pairs):
        return np.array([[len(first), len(second)] for first, second in pairs], float)

    def swapped(pairs):
        return [(second, first) for first, second in pairs]

    pairs = [("a", "a long one"), ("a long one", "b")]
    assert evaluate(scores, pairs, [0, 1], "characters:queries=5@1", defence=swapped).clean_accuracy == 1


def test_a_random_defence_is_judged_by_its_majority_and_repeats_itself(pipeline):
    def rarely_constant(texts):
        return ["great funny" if random.random() < 0.05 else text for text in texts]

    texts, labels = reviews(12)
    first, second = (evaluate(pipeline, texts, labels, "strongest:queries=40@0", defence=rarely_constant) for _ in "ab")
    assert first.clean_accuracy == first.robust_accuracy == 1 and first.outcomes.equals(second.outcomes)


@pytest.mark.parametrize(
    ("defence", "phrase"),
    [
        (lambda texts: texts[1:], "defence lambda gave 7 texts for 8"),
        (lambda texts: " ".join(texts), "gave a str. Give a list of strings"),
        (lambda texts: texts.lower(), "fails on a batch of texts: AttributeError"),
        ("jpeg", "defence.jpeg is for images"),
        ([corrected, "detector"], "defence.detector is for images"),
    ],
)
def test_a_faulty_defence_is_refused(pipeline, defence, phrase):
    with pytest.raises(HarnessError, match=phrase):
        evaluate(pipeline, *reviews(12), "characters@1", defence=defence)


def test_a_command_takes_a_defence_from_a_file_and_runs_it_again_by_name(blank, pipeline):
    Path("conf/defence").mkdir(parents=True)
    Path("conf/mine.py").write_text("def replace(texts, by): return [by for _ in texts]")
    Path("conf/defence/flat.yaml").write_text("_target_: mine.replace\nby: great funny")
    joblib.dump(pipeline, "model.joblib")
    write_reviews("reviews.csv", 20)
    words = ("model.path=model.joblib", "dataset=text", "dataset.path=reviews.csv", "trust=true", "--config-dir=conf")
    run("train", *words, "defence=flat", "name=defended").ok()
    run("train", *words, "name=plain").ok()
    run("evaluate", "-m", "name=plain,defended", "attack=characters@2", "protocol.repeats=1").ok()
    rates = by_name(aggregate(), "success_rate")
    assert list(rates["defended"].values()) == [0] and min(rates["plain"].values()) > 0.5
