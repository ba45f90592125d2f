"""Equal Python objects have one hash, and objects that could answer differently do not."""

import functools
import os
import sqlite3
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from torch import nn

from harness.models.identity.object_hash import Unhashable, object_hash
from harness.training.frameworks.tensorflow import keras
from tests.by_hand import IMAGES, mlp
from tests.models.support import BlindToDigits, Noisy, tree

SCALE = 1


def closure_over(value):
    return lambda images: images * value


def keras_model(slope):
    keras.utils.set_random_seed(0)
    return keras.Sequential([keras.Input((4,)), keras.layers.Dense(2), keras.layers.ReLU(negative_slope=slope)])


def with_hook(scale):
    module = mlp()
    module.register_forward_hook(lambda module, inputs, outputs: scale * outputs)
    return module


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "make",
    [
        Noisy,
        tree,
        closure_over,
        keras_model,
        with_hook,
        lambda value: functools.partial(np.multiply, value),
        lambda value: eval(f"lambda images: images * {value}"),
        lambda value: nn.Sequential(mlp(), nn.Hardtanh(0, value)),
        lambda value: torch.jit.trace(BlindToDigits(value), IMAGES[:2]),
        lambda value: torch.export.export(BlindToDigits(value), (IMAGES[:2],)).module(),
    ],
    ids=["attribute", "tree", "closure", "keras", "hook", "partial", "code", "layer", "traced", "exported"],
)
def test_equal_objects_have_one_hash_and_others_do_not(make):
    assert object_hash(make(1)) == object_hash(make(1)) != object_hash(make(2))


def test_a_global_that_a_function_uses_is_part_of_it(monkeypatch):
    def predict(images):
        return images * SCALE

    before = object_hash(predict)
    monkeypatch.setattr(sys.modules[__name__], "SCALE", 2)
    assert object_hash(predict) != before


def test_a_file_that_is_read_on_each_call_is_part_of_the_model():
    hashes = []
    for content in ("1", "1", "2"):
        Path("threshold.txt").write_text(content)
        hashes.append(object_hash(None, Path("threshold.txt").read_text))
    assert hashes[0] == hashes[1] != hashes[2]


def test_state_that_python_cannot_see_is_unhashable():
    with pytest.raises(Unhashable):
        object_hash(None, lambda: subprocess.run([sys.executable, "-S", "-c", ""]))
    with pytest.raises(Unhashable):
        object_hash(closure_over(sqlite3.connect(":memory:")))
    with pytest.raises(Unhashable):
        object_hash(functools.cache(tree))


def test_an_environment_variable_that_the_code_reads_is_part_of_it(monkeypatch):
    def scaled(batch):
        return batch * float(os.environ["SCALE"])

    hashes = []
    for scale, other in (("1", "a"), ("1", "b"), ("0.8", "b")):
        monkeypatch.setenv("SCALE", scale)
        monkeypatch.setenv("OTHER", other)
        hashes.append(object_hash(scaled))
    assert hashes[0] == hashes[1] != hashes[2]


def test_the_address_that_a_vectoriser_keeps_is_no_part_of_it():
    first, again, other = (TfidfVectorizer(stop_words=[word]).fit(["win the cash"]) for word in ("the", "the", "win"))
    assert first._stop_words_id != again._stop_words_id
    assert object_hash(first) == object_hash(again) != object_hash(other)
