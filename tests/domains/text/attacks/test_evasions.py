"""`disguise` and `append` on bags of words. The oracle is brute force, with rules that are written out here."""

import random
import re
from functools import cache
from itertools import combinations, combinations_with_replacement

import numpy as np
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import harness
from harness import HarnessError
from harness.domains.text.attacks.append import Append
from harness.domains.text.attacks.disguise import Disguise
from harness.domains.text.language.normalising import normalised
from tests.domains.text.support import evaluate, reviews, statuses
from tests.support import matrix

ACCESSES = ["gradients", "scores", "labels"]
# To a bag of words, all look-alike letters are the same, as are all symbols, and so are all invisible characters.
SIGNS = {"a": "4@", "b": "8", "e": "3", "g": "96", "i": "1!", "l": "1|I", "o": "0", "s": "5$", "t": "7+"}
WAYS = {
    "lookalike": lambda before, letter: ["\u0436"] * letter.isalpha() + ["\u237a"] * (letter in "ae"),
    "invisible": lambda before, letter: [f"\u200b{letter}"],
    "leet": lambda before, letter: SIGNS.get(letter, ""),
    "spacing": lambda before, letter: [f" {letter}"] * (before + letter).isalpha() * bool(before),
}


def messages(count, seed):
    """Of made-up words, so short that a part of one is often another."""
    generator = random.Random(0)
    words = sorted({"".join(generator.choices("abest", k=generator.randint(2, 5))) for _ in range(70)})
    odds = [[generator.random() ** 3 for _ in words] for _ in range(2)]
    generator.seed(seed)
    labels = [index % 2 for index in range(count)]
    return [" ".join(generator.choices(words, odds[label], k=6)) for label in labels], labels


@cache
def bag():
    return make_pipeline(CountVectorizer(), LogisticRegression()).fit(*messages(400, seed=1))


TEXTS, LABELS = messages(24, seed=2)


def by_brute_force(variants):
    return [
        "clean_error"
        if bag().predict([text])[0] != label
        else ("broken" if (bag().predict(list(variants(text, label))) != label).any() else "held")
        for text, label in zip(TEXTS, LABELS, strict=True)
    ]


@cache
def disguised_by_brute_force(kinds, budget):
    def variants(text, _):
        letters = enumerate(zip(["", *text], text, strict=False))
        ways = [(at, new) for at, pair in letters for kind in kinds for new in WAYS[kind](*pair)]
        chosen = (dict(each) for size in range(1, budget + 1) for each in combinations(ways, size))
        return {"".join(changes.get(at, letter) for at, letter in enumerate(text)) for changes in chosen}

    return by_brute_force(variants)


THREATS = [*(((kind,), 2) for kind in WAYS), (tuple(WAYS), 1)]
CASES = [(*threat, access) for threat in THREATS for access in ACCESSES]


@pytest.mark.parametrize(("kinds", "budget", "access"), matrix(CASES, quick=[*CASES[:3], CASES[10], *CASES[-3:]]))
def test_disguise_equals_brute_force(kinds, budget, access):
    settings = {"kinds": kinds, "access": access, "queries": 400}
    result = evaluate(bag(), TEXTS, LABELS, f"disguise@{budget}", attack_settings=settings)
    expected = disguised_by_brute_force(kinds, budget)
    assert statuses(result).tolist() == expected and {"broken", "held"} <= set(expected)


@pytest.mark.parametrize("access", ACCESSES)
@pytest.mark.parametrize("budget", [1, 2])
def test_append_equals_brute_force(budget, access):
    def variants(text, label):
        words = {word for other, its in zip(TEXTS, LABELS, strict=True) if its != label for word in other.split()}
        return (" ".join([text, *added]) for added in combinations_with_replacement(["", *words], budget))

    result = evaluate(bag(), TEXTS, LABELS, f"append:access={access}:queries=200@{budget}")
    expected = by_brute_force(variants)
    assert statuses(result).tolist() == expected and {"broken", "held"} <= set(expected)


@pytest.mark.parametrize("norm", ["disguise", "append"])
def test_strongest_runs_them_and_their_figures_are_worst_cases(transformer, norm):
    attacks = (f"{name}:queries=60@3" for name in (norm, f"strongest:norm={norm}"))
    named, strongest = (evaluate(transformer, *reviews(12), attack) for attack in attacks)
    assert named.outcomes[["status", "queries"]].equals(strongest.outcomes[["status", "queries"]])
    assert named.success_rate > 0.3
    assert Disguise().traits.method.strong and Append().traits.method.strong
    assert not (Disguise(kinds="leet").traits.method.strong or Append(queries=999).traits.method.strong)


def test_behind_normalising_only_leetspeak_and_spaces_work():
    def broken(kinds):
        attack = f"disguise:kinds=[{kinds}]:queries=200@1"
        return statuses(evaluate(bag(), TEXTS, LABELS, attack, defence="normalise")).tolist()

    assert "broken" not in broken("lookalike,invisible")
    assert broken(",".join(WAYS)) == disguised_by_brute_force(("leet", "spacing"), 1)


@pytest.mark.parametrize(
    ("kind", "gap", "access"),
    [
        ("invisible", "\U000e0100", "labels"),
        ("lookalike", "\U0001d5be\U0001d5ba", "scores"),
        ("lookalike", "".join(map(chr, range(0x1D400, 0x1D800))), "labels"),
    ],
    ids=["one selector", "two letters", "mathematical letters"],
)
def test_it_finds_the_gap_in_a_normalising_step(kind, gap, access):
    def model(texts):
        plain = ["".join(each if each in gap else normalised(f"x{each}")[1:] for each in text) for text in texts]
        return np.array([len(re.findall("free|cash", text)) for text in plain]) - 0.5

    texts = ["get free cash from us today", "free cash is free"]
    result = evaluate(model, texts, [1, 1], f"disguise:kinds={kind}:access={access}@2")
    assert statuses(result).tolist() == ["broken", "held"]


def test_it_spoils_every_repeat_of_a_word_that_counts_once():
    def model(texts):
        weights = {"prize": 5, **{f"word{number}": 0.01 * number for number in range(30)}}
        return np.array([sum(weights.get(word, 0) for word in set(text.split())) for text in texts]) - 5

    text = " ".join(["prize", *(f"word{number}" for number in range(30)), "prize", "prize"])
    assert evaluate(model, [text], [1], "disguise:queries=100@3").success_rate == 1


@pytest.mark.parametrize("kind", ["lookalike", "invisible"])
def test_fine_scores_that_never_move_do_not_end_the_search(kind):
    def model(texts):
        return np.array([2.5 + len(text) / 100 for text in texts])

    attack = f"disguise:kinds={kind}:queries=200"
    outcomes = evaluate(model, ["free cash for you today"], [1], attack, defence="normalise").outcomes
    assert outcomes["status"].tolist() == ["held"] and outcomes["queries"].max() >= 200


def test_it_goes_on_where_the_words_count_only_together():
    words = [f"w{letter}" for letter in "abcdefghijklm"]

    def model(texts):
        seen = [set(text.split()) for text in texts]
        sums = [sum(1.1**at / 50 for at, word in enumerate(words) if word in own) for own in seen]
        return np.where([own.isdisjoint(words[:2]) for own in seen], -1, 0.1 + np.array(sums))

    assert evaluate(model, [" ".join(words)], [1], "disguise:kinds=lookalike@2").success_rate == 1


@pytest.mark.parametrize(
    ("attack", "change"),
    [
        ("disguise:kinds=lookalike", lambda text: text.replace("a", "4", 1)),
        ("append", lambda text: f"{text} splendid"),
        ("append", lambda text: f"{text} awful"),
        ("append", lambda text: f"{text} good"),
        ("append", lambda text: f"fine {text}"),
    ],
    ids=["another kind", "a word of no text", "a word of its own class", "the name of a class", "before the text"],
)
def test_the_protocol_rejects_what_the_threat_forbids(monkeypatch, attack, change):
    def cheat(self, attempt, budget):
        yield from attempt.try_candidates([(change(attempt.clean[0]),)])

    for attack_class in (Disguise, Append):
        monkeypatch.setattr(attack_class, "search", cheat)
    result = harness.evaluate(
        lambda texts: np.array([text != "an awful film" for text in texts], int),
        ["an awful film", "a good and fine film"],
        ["bad", "good"],
        attack=attack,
        evade="bad",
        data_settings={"classes": ["bad", "good"]},
    )
    assert result.outcomes["status"].tolist() == ["failed"]


def test_append_does_not_take_a_text_that_is_cut_off_for_robust(transformer):
    texts, labels = reviews(12)
    texts[0] += " , the film" * 20
    result = evaluate(transformer, texts, labels, "append:queries=50@1")
    assert result.samples_left_out == 1 and statuses(result)[0] not in ("held", "broken")


def test_a_multi_label_model_gets_the_words_of_texts_with_other_labels():
    def model(texts):
        return np.array([[text.count("cash") - text.count("lunch"), text.count("fool")] for text in texts]) * 4.0 - 2

    texts, labels = ["cash", "cash cash cash", "lunch", "fool"], np.array([[1, 0], [1, 0], [0, 0], [0, 1]])
    settings = {"multi_label": True, "returns": "logits"}
    hidden = evaluate(model, texts, labels, "append@1", evade=0, model_settings=settings)
    assert statuses(hidden).tolist() == ["broken", "held"] and hidden.examples().adversarial[0] == "cash lunch"
    assert evaluate(model, texts, labels, "append@1", model_settings=settings).success_rate == 1


def test_a_users_attack_is_verified_by_the_same_rules():
    def pad(model, inputs, labels, eps):
        return [f"{text} {word}" for text, word in zip(inputs, ["lunch", "unseen"], strict=True)]

    def model(texts):
        return np.array([text in ("cash", "prize") for text in texts], int)

    result = evaluate(
        model, ["cash", "prize", "lunch"], [1, 1, 0], pad, evade=1, eps=1, attack_settings={"norm": "append"}
    )
    assert sorted(statuses(result)) == ["broken", "failed"]


def test_a_pair_shares_the_budget_and_part_chooses_the_text():
    def model(pairs):
        return np.array([(" ".join(pair).count("hello") >= 2) or "cash" not in "".join(pair) for pair in pairs], int)

    pairs, labels = [("cash", "more cash"), ("hello", "you")], [0, 1]
    for attack, rate in [("disguise@1", 0), ("disguise@2", 1), ("disguise:part=first@2", 0), ("append@1", 0)]:
        assert evaluate(model, pairs, labels, attack, evade=0, attack_settings={"queries": 60}).success_rate == rate
    (example,) = evaluate(model, pairs, labels, "append:part=second@2", evade=0).examples()
    assert tuple(example.adversarial) == ("cash", "more cash hello hello")


@pytest.mark.parametrize(
    ("attack", "phrase"),
    [
        ("disguise:kinds=[]", "at least one of lookalike"),
        ("disguise:kinds=homoglyph", "lookalike"),
        ("disguise@1.5", "counts disguised characters"),
        ("append@0.5", "counts words"),
        ("append", "Give it data with harmless texts too"),
        ("disguise:kinds=leet", "Leetspeak has only Latin letters"),
    ],
)
def test_what_makes_no_sense_is_refused(attack, phrase):
    with pytest.raises(HarnessError, match=phrase):
        evaluate(lambda texts: np.ones(len(texts)) * 2.5, ["很好", "好"], [1, 1], attack)
