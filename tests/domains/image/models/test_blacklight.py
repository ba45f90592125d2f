import hashlib

import numpy as np
import pytest
import torch

from harness.core.errors import HarnessError
from harness.domains.image.models.blacklight import Blacklight, _salt, fingerprint


def by_the_paper(image):
    """The 50 largest SHA-256 hashes of the windows of 20 salted and quantised values."""
    values = np.around((image.transpose(1, 2, 0).ravel() * 255 + _salt(image.size)) % 255 / 50).astype(np.uint8)
    return set(sorted({hashlib.sha256(values[start : start + 20]).digest() for start in range(image.size - 19)})[-50:])


def with_noise(images, size, generator):
    return (images + size * generator.standard_normal(images.shape, np.float32)).clip(0, 1)


@pytest.mark.parametrize("size", [0, 0.002, 0.008, 0.03])
def test_noise_leaves_as_many_hashes_as_it_does_under_sha_256(size):
    generator = np.random.default_rng(0)
    images = generator.random((40, 3, 16, 16), np.float32)
    pairs = list(zip(images, with_noise(images, size, generator), strict=True))
    ours, papers = (
        np.mean([len(hashes(first) & hashes(second)) for first, second in pairs])
        for hashes in (fingerprint, by_the_paper)
    )
    assert ours == pytest.approx(papers, abs=2.5)


@pytest.mark.parametrize("threshold", [10, 25])
def test_a_query_is_flagged_exactly_if_some_earlier_one_shares_more_than_the_threshold(threshold):
    generator = np.random.default_rng(1)
    originals = generator.random((5, 3, 12, 12), np.float32)
    stream = np.array(
        [with_noise(originals[index % 5], generator.uniform(0, 0.025), generator) for index in range(300)]
    )
    hashes = list(map(fingerprint, stream))
    expected = [any(len(new & old) > threshold for old in hashes[:index]) for index, new in enumerate(hashes)]
    assert 30 < sum(expected) < 270
    assert Blacklight(threshold).empty_history().add(torch.from_numpy(stream)) == expected


def test_an_image_too_small_for_a_whole_fingerprint_is_refused():
    with pytest.raises(HarnessError, match="at least 69 values"):
        fingerprint(np.zeros((1, 8, 8), np.float32))
