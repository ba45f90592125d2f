"""A search whose queries got no answer has not shown that a sample holds."""

import numpy as np
import pytest

import harness
from tests.models.served.servers import Server
from tests.models.served.test_limits import evaluated
from tests.support import matrix

# One edit cannot break the last four.
TEXTS = [
    f"{f'{word} ' * (1 + 2 * (number > 1))}film number {number}" for number in range(4) for word in ("great", "dull")
]


def sentiment(texts):
    score = np.array([text.count("great") - text.count("dull") + len(text) % 3 / 7 - 0.1 for text in texts])
    return np.stack([-score, score], 1)


class Lapsing:
    """From the first changed sample on, it loses so many answers to changed samples, and then recovers."""

    def __init__(self, predict, is_changed, lost):
        self.predict, self.is_changed, self.lost = predict, is_changed, lost

    def __call__(self, batch):
        answers = self.predict(batch).tolist()
        for row, sample in enumerate(batch):
            if self.lost and self.is_changed(sample):
                self.lost -= 1
                answers[row] = [None] * len(answers[row])
        return answers


def assert_bounds_hold_the_truth(result, truth):
    low, high = result.robust_accuracy_bounds
    assert low <= truth.robust_accuracy <= high and low < high
    assert set(result.outcomes["status"]) <= {"failed", "broken", "clean_error"}


@pytest.mark.parametrize("is_served", [True, False])
def test_texts_whose_search_got_nulls_are_unknown(is_served):
    def attacked(model):
        options = {"attack": "characters:queries=20@1", "data_settings": {"encoder": "none"}, "repeats": 1}
        return harness.evaluate(model, TEXTS, [1, 0] * 4, **options)

    lapsing = Lapsing(sentiment, lambda text: text not in TEXTS and "number" in text, 30)
    with Server(lapsing) as server:
        result = attacked(server.url if is_served else lambda texts: np.array(lapsing(texts), float))
    assert_bounds_hold_the_truth(result, attacked(sentiment))


@pytest.mark.parametrize(
    "attack",
    matrix(
        ["square:queries=10@0.1", "spsa:queries=9:directions=2@0.1", "boundary:steps=3@2"],
        quick=["square:queries=10@0.1"],
    ),
)
def test_images_whose_search_got_nulls_are_unknown(server, scores, attack):
    def is_changed(image):
        levels = np.array(image) * 255
        return abs(levels - levels.round()).max() > 0.01 and levels.mean() < 90

    truth = evaluated(server.url, attack)
    server.predict = Lapsing(scores, is_changed, 15)
    assert_bounds_hold_the_truth(evaluated(server.url, attack), truth)
