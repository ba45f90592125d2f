"""A server that scores each label by itself."""

import numpy as np
import pandas
import pytest
from scipy.special import expit

from harness import HarnessError
from tests import tagger
from tests.models.served.test_limits import evaluated


def test_a_score_per_label_needs_the_key(server):
    server.predict = lambda images: np.outer(0.9 + np.mean(images, (1, 2, 3)) / 10, np.linspace(1, 0.1, 10)).tolist()
    with pytest.raises(HarnessError, match="may give a sample several labels"):
        evaluated(server.url)


def test_a_column_for_each_label_is_matched_to_the_data_by_name(server):
    def records(images):
        return pandas.DataFrame(expit(tagger.logits_of(images)), columns=tagger.NAMES).to_dict("records")

    server.predict, names = records, tagger.NAMES
    options = {
        "attack": "strongest:queries=300",
        "samples": 12,
        "y": pandas.DataFrame(tagger.Y, columns=names)[names[::-1]],
    }
    with pytest.raises(HarnessError, match=r"another order.*dataset\.classes=\[toxic,insult,threat,spam\]"):
        tagger.evaluated(server.url, **options, data_settings={})
    tagger.assert_held(tagger.evaluated(server.url, **options), tagger.holds_against_any_flip())
