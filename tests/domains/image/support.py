"""Opening a user's images, as `dataset=file` does."""

import numpy as np
import pytest

from harness import HarnessError
from harness.domains.image.data.user_images import open_images
from harness.domains.settings import DataSettings

NAMES = np.array(["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"])


def opened(path, **settings):
    return open_images(DataSettings(name="file", path=str(path), **settings).anchored())


def refused(path, *phrases, **settings):
    with pytest.raises(HarnessError) as raised:
        opened(path, **settings).test.inputs(slice(None))
    assert all(phrase in str(raised.value) for phrase in phrases), raised.value
