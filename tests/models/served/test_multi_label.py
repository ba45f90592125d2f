"""A server that scores each label by itself."""

import numpy as np
import pytest

from harness import HarnessError
from tests.models.served.test_limits import evaluated


def test_a_score_per_label_is_refused(server):
    server.predict = lambda images: np.outer(0.9 + np.mean(images, (1, 2, 3)) / 10, np.linspace(1, 0.1, 10)).tolist()
    with pytest.raises(HarnessError, match="may give a sample several labels"):
        evaluated(server.url)
