"""Labels and classes in the forms that people save."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness import HarnessError
from harness.domains.labels import class_indices
from tests.domains.image.support import NAMES, opened


@pytest.mark.parametrize(
    ("form", "classes"),
    [
        (lambda y: np.eye(10)[y], ()),
        (lambda y: np.eye(10)[y] * 0.9 + 0.01, ()),
        (lambda y: y[:, None], ()),
        (lambda y: y[None], ()),
        (lambda y: y.astype(np.float32), ()),
        (lambda y: y.astype(str), ()),
        (lambda y: np.char.mod("%.18e", y), ()),
        (lambda y: NAMES[y], tuple(NAMES)),
        (lambda y: NAMES[y].astype(bytes), tuple(NAMES)),
        (lambda y: y + 1, tuple(map(str, range(1, 11)))),
    ],
)
def test_every_form_of_labels_is_the_same_data(few, form, classes):
    np.savez("test.npz", images=few.pixels, labels=form(few.labels))
    assert opened("test.npz", classes=classes).test.hash == few.hash


@pytest.mark.parametrize(
    ("labels", "classes", "phrase"),
    [
        ([0, -1], (), "out of range"),
        ([0, 2], ("cat", "dog"), "out of range"),
        ([0.5, 1], (), "no whole number"),
        ([np.nan, 1], (), "no whole number"),
        (["cat", "dog"], (), "dataset.classes=[cat,dog]"),
        (["cat", "dogs"], ("cat", "dog"), "Did you mean dog?"),
        ([[1, 1], [0, 1]], (), "not one-hot"),
    ],
)
def test_labels_that_would_mislead_are_refused(labels, classes, phrase):
    with pytest.raises(HarnessError) as raised:
        class_indices(np.array(labels), classes, "the data")
    assert phrase in str(raised.value)


@settings(max_examples=25)
@given(st.permutations(list(NAMES)))
def test_names_map_to_the_outputs_as_listed(order):
    indices, names = class_indices(NAMES, tuple(order), "the data")
    assert [names[index] for index in indices] == list(NAMES) and list(names) == order


@pytest.mark.parametrize(
    "content",
    [
        "\ufeffdog\r\ncat\r\n",
        '["dog", "cat"]',
        '{"cat": 1, "dog": 0}',
        '{"cat": "1", "dog": "0"}',
        json.dumps({"id2label": {"1": "cat", "0": "dog"}}),
    ],
)
def test_classes_from_a_file(content):
    Path("classes").write_text(content, encoding="utf-8")
    assert class_indices(np.array(["cat", "dog"]), ("classes",), "")[0].tolist() == [1, 0]
    assert class_indices(np.array(["10", "9", "2"]), ("sorted",), "")[0].tolist() == [0, 2, 1]


@pytest.mark.parametrize(("header", "separator"), [("", " "), ("", "\t"), ("id,name\n", ",")])
def test_a_file_of_classes_may_number_its_lines(few, header, separator):
    Path("classes.txt").write_text(header + "".join(f"{index}{separator}{name}\n" for index, name in enumerate(NAMES)))
    for labels in (NAMES[few.labels], few.labels):
        np.savez("test.npz", x=few.pixels, y=labels)
        dataset = opened("test.npz", classes="classes.txt")
        assert dataset.test.labels.tolist() == few.labels.tolist() and dataset.classes == 10
