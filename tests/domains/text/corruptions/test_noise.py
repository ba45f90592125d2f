import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.domains.text.corruptions.noise import NOISES
from tests.domains.text.support import evaluate, levenshtein, reviews

PROSE = (
    "Thank you for the movie, because it is really great! People don't know what they are going to see tonight, "
    "and I would probably wait for two hours before the show. Please tell everyone about it."
)


@pytest.mark.parametrize("kind", NOISES)
def test_each_severity_changes_more(kind):
    distances = [levenshtein(PROSE, NOISES[kind].applied(PROSE, severity, 0)) for severity in range(1, 6)]
    assert distances[0] > 0 and distances == sorted(set(distances))


@given(st.text(min_size=1).filter(str.strip), st.sampled_from(list(NOISES)), st.integers(1, 5), st.integers(0, 99))
def test_any_text_stays_a_text_and_gets_the_same_noise_again(text, kind, severity, seed):
    noisy = NOISES[kind].applied(text, severity, seed)
    assert noisy.strip() and noisy == NOISES[kind].applied(text, severity, seed)


def test_case_and_unknown_words_cannot_fool_a_model_that_ignores_them(pipeline):
    kinds = ("case_punctuation", "unknown_words", "typos")
    rates = [evaluate(pipeline, *reviews(60), f"corruption.{kind}@5").success_rate for kind in kinds]
    assert rates[:2] == [0, 0] and rates[2] > 0.05
