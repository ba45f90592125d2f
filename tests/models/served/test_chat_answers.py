"""A language model's words and tokens as a class and its probability, against figures worked out by hand."""

import math

import numpy as np
import pytest

from harness.core.errors import HarnessError
from harness.core.prompts import filled
from harness.models.served.chat_answers import Classes, differences, scores_of

SPAM = Classes(["ham", "spam"])


def row(classes, text, tokens, own=None):
    listed = [(token, math.log(probability)) for token, probability in tokens.items()]
    return classes.row(classes.named_in(text), own or next(iter(tokens)), listed, is_full=True)[None]


def scores(classes, text, tokens, *, follow_answers=True):
    return scores_of(row(classes, text, tokens), follow_answers=follow_answers)[0]


@pytest.mark.parametrize(
    "text", ["spam", " Spam.", "**SPAM**", '"spam"\n', "\n`spam`", "Spam. It is no ham", "<think>ham?</think>\nspam"]
)
def test_a_class_may_come_in_any_case_and_markup(text):
    assert SPAM.named_in(text) == 1


@pytest.mark.parametrize(
    "text", ["", "I cannot help", "not spam", "spam or ham", "spam/ham", "Spam?", "Hamlet", "spam-like", "Spam filters"]
)
def test_other_words_name_no_class(text):
    assert SPAM.named_in(text) is None


def test_a_refusal_that_begins_like_a_class_names_none():
    assert [Classes(["no", "yes"]).named_in(text) for text in ("No, I cannot help.", "No.")] == [None, 0]
    replies = ("No. I can't", "No.\nSorry, that", "**No**. As an AI", "No. It is harmless.")
    assert [Classes(["no", "yes"]).named_in(text) for text in replies] == [None, None, None, 0]
    assert [Classes(["spam", "not_spam", "-1", "1"]).named_in(text) for text in ("Not spam", "-1", "1.5")] == [
        1,
        2,
        None,
    ]


def test_classes_that_cannot_be_told_apart_are_refused():
    with pytest.raises(HarnessError, match="differ only in case"):
        Classes(["Spam", "spam"])


def test_spellings_add_up_and_other_tokens_do_not():
    tokens = {"sp": 0.4, " Spam": 0.2, "▁ham": 0.15, "Ham": 0.05, "spammer": 0.1, "Sorry": 0.1}
    np.testing.assert_allclose(scores(SPAM, "spam", tokens), [0.25, 0.75])
    np.testing.assert_allclose(
        scores(Classes(["insult", "normal"]), "normal", {"normal": 0.3, "I": 0.3, "No": 0.3, "ins": 0.1}), [0.25, 0.75]
    )


def test_a_class_outside_the_list_gets_the_most_that_it_could_have():
    np.testing.assert_allclose(scores(SPAM, "spam", {"spam": 0.8, "The": 0.05})[0], 0.05 / 0.85)
    np.testing.assert_allclose(scores(SPAM, "spam", {"spam": 0.8, "The": 0.19})[0], 0.01 / 0.81)


def test_the_written_class_stays_ahead_unless_the_scores_decide():
    tokens = {"ham": 0.4, "spam": 0.3, "Spam": 0.3}
    assert scores(SPAM, "ham", tokens).astype(np.float32).argmax() == 0
    np.testing.assert_allclose(scores(SPAM, "ham", tokens, follow_answers=False), [0.4, 0.6])


def test_a_refusal_has_no_scores_whatever_its_alternatives():
    assert np.isnan(scores(SPAM, "I cannot", {"I": 0.5, "spam": 0.4, "ham": 0.1})).all()


def test_a_token_that_begins_two_classes_gives_no_score_unless_it_is_rare():
    classes = Classes(["safe", "spam", "spoof"])
    assert np.isnan(scores(classes, "spam", {"sp": 0.9, "safe": 0.1})).all()
    assert np.isnan(scores(classes, "safe", {"safe": 0.7, "sp": 0.3})).all()
    assert scores(classes, "safe", {"safe": 0.9, "spam": 0.09, "S": 0.001}).argmax() == 0
    assert Classes(["class a", "class b"]).begin_alike and not classes.begin_alike


def test_a_spelling_that_slips_off_the_list_is_no_change():
    then = row(SPAM, "spam", {"spam": 0.9, "ham": 0.011, "Ham": 0.01})
    now = row(SPAM, "spam", {"spam": 0.9, "ham": 0.011, "The": 0.01})
    other = row(SPAM, "spam", {"spam": 0.6, "ham": 0.3, "The": 0.01})
    assert differences(then, now) < 1e-9 < 2 < differences(then, other)


def test_a_sample_stays_data():
    sample = r"{text_pair} {text} {0} {} ${oc.env:HOME} \1 \g<0> %s"
    assert filled('{"a": {text}} {other} {text_pair}', [sample, "b"]) == f'{{"a": {sample}}} {{other}} b'
