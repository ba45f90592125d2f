"""A batch becomes the samples that users' code takes, and what that code returns becomes a batch again."""

import numpy as np
import pandas
import pytest
import torch
from pandas.testing import assert_frame_equal

from harness.core.errors import HarnessError
from harness.domains.image.domain import IMAGES
from harness.domains.registry import domain_on
from harness.domains.text.batches import encode
from harness.domains.text.domain import TEXTS
from tests.domains.table.rows.test_types import everything, opened
from tests.domains.table.support import loans


def bound(frame):
    table = opened(frame)
    return domain_on(table), torch.from_numpy(table.rows)


@pytest.mark.parametrize("seed", [0, 1])
def test_rows_of_every_type_come_back_as_they_were(seed):
    frame = everything(seed)
    domain, batch = bound(frame)
    assert_frame_equal(domain.to_user(batch), frame)
    assert np.array_equal(domain.from_user(frame, batch), batch, equal_nan=True)


def test_changed_rows_equal_those_of_a_table_that_has_them():
    rows, _ = loans(30)
    changed = rows.assign(income=rows.income + 0.5, job=rows.job[::-1].to_numpy())
    domain, batch = bound(rows)
    shuffled = changed[rows.columns[::-1]].sort_values("debt")
    assert torch.equal(domain.from_user(shuffled, batch), bound(changed)[1])
    assert torch.equal(domain.from_user(shuffled, batch, any_count=True), bound(changed.loc[shuffled.index])[1])


def test_a_change_in_place_leaves_the_batch_alone():
    domain, batch = bound(pandas.DataFrame({"a": [0.5, 1.5], "b": [2.5, 3.5]}))
    frame = domain.to_user(batch)
    frame.iloc[0, 0] = 9
    assert batch[0, 0] == 0.5


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows.to_numpy(), "a ndarray. Give a DataFrame"),
        (lambda rows: rows.drop(columns="age"), "without the column age"),
        (lambda rows: rows.assign(score=1), "an extra column score"),
        (lambda rows: pandas.concat([rows, rows.age], axis=1), "an extra column age"),
        (lambda rows: rows.assign(age="old"), "column age holds 'old', which is no number"),
        (lambda rows: rows.assign(job="pilot"), "column job holds 'pilot', which is none of its categories"),
        (lambda rows: rows[1:], "29 rows for 30"),
    ],
)
def test_wrong_rows_get_a_short_error(change, message):
    domain, batch = bound(loans(30)[0])
    with pytest.raises(HarnessError, match=f"^The attack mine gave .*{message}"):
        domain.from_user(change(domain.to_user(batch)), batch, by="The attack mine")


@pytest.mark.parametrize("texts", [["a cat", "", "é😀"], [("a", "b c"), ("dd", "e")]])
def test_texts_and_pairs_come_back_as_they_were(texts):
    assert TEXTS.to_user(encode(texts)) == texts
    for given in (texts, tuple(texts), pandas.Series(texts), np.array(texts)):
        assert TEXTS.to_user(TEXTS.from_user(given)) == texts


@pytest.mark.parametrize(
    ("given", "like", "message"),
    [
        ("ab", ["a", "b"], "a str. Give a list of strings"),
        (["a", None], ["a", "b"], "holds None"),
        ([("a", "b")], ["a"], "Give a list of strings"),
        (["ab"], [("a", "b")], "Give a list of pairs of strings"),
        ([], ["a"], "0 texts for 1"),
    ],
)
def test_wrong_texts_get_a_short_error(given, like, message):
    with pytest.raises(HarnessError, match=message):
        TEXTS.from_user(given, encode(like))


def test_images_keep_their_gradient_and_arrays_are_taken():
    batch = torch.rand(2, 1, 4, 4, generator=torch.Generator().manual_seed(0)).requires_grad_()
    IMAGES.from_user(3 * IMAGES.to_user(batch), batch).sum().backward()
    assert torch.equal(batch.grad, torch.full_like(batch, 3))
    flipped = batch.detach().double().numpy()[..., ::-1]
    assert torch.equal(IMAGES.from_user(flipped, batch), batch.flip(3))
    for wrong, message in [(None, "a NoneType"), (batch[:, 0], "Keep that shape"), (batch[:1], "1 images for 2")]:
        with pytest.raises(HarnessError, match=message):
            IMAGES.from_user(wrong, batch)
