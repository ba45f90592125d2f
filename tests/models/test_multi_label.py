"""A model that may give a sample several labels must say so, since its top column would hide that one was evaded."""

from types import SimpleNamespace

import numpy as np
import pandas
import pytest
import torch

import harness
from harness import HarnessError
from tests import tagger
from tests.by_hand import IMAGES, LABELS, Then, assert_matches, evaluate, fgsm, mlp

TEXTS = [f"you are {'very ' * count}rude" for count in range(12)]
ROWS = pandas.DataFrame(np.random.default_rng(0).random((12, 2)) + 1, columns=["a", "b"])
DATA = {
    "images": (IMAGES[:12], {}, lambda images: (images == 0).any((1, 2, 3))),
    "texts": (TEXTS, {"encoder": "none"}, lambda texts: np.array(["rude" in text for text in texts])),
    "tables": (ROWS, {}, lambda rows: rows["a"].isin(ROWS["a"]).to_numpy() & (rows["b"] > 1.2).to_numpy()),
}
ATTACKS = {"images": "square@0.1", "texts": "characters", "tables": "search"}
FORMS = {
    "sigmoids": lambda logits: 1 / (1 + np.exp(-logits)),
    "percent": lambda logits: 100 / (1 + np.exp(-logits)),
    "logits": lambda logits: logits,
    "indicators": lambda logits: (logits > 0).astype(int),
}


def tagged(domain, form, labels=(0,) * 12, **options):
    samples, settings, is_bad = DATA[domain]

    def model(batch):
        return FORMS[form](np.where(is_bad(batch), 4.0, -4.0)[:, None] - [0, 3, 6])

    return harness.evaluate(model, samples, list(labels), attack=ATTACKS[domain], data_settings=settings, **options)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("domain", DATA)
def test_a_score_per_label_needs_the_key(domain, form):
    with pytest.raises(HarnessError, match=r"several labels.*model\.multi_label=true.*model\.multi_label=false"):
        tagged(domain, form)


@pytest.mark.parametrize(
    "options", [{"min_accuracy": 0}, {"model_settings": {"returns": "probabilities"}}, {"labels": [0, 1] * 6}], ids=str
)
def test_no_other_setting_lets_it_through(options):
    with pytest.raises(HarnessError, match="several labels"):
        tagged("texts", "sigmoids", **options)


def test_the_user_settles_it_either_way():
    network, zeros = mlp(), LABELS == 0
    model, data = Then(network, torch.sigmoid), {"images": IMAGES[zeros], "labels": LABELS[zeros], "eps": 0.1}
    with pytest.raises(HarnessError, match="may give a sample several labels"):
        evaluate(model, **data)
    assert_matches(evaluate(model, **data, model_settings={"multi_label": False}), fgsm(network, **data))


def test_a_config_that_declares_several_labels_is_believed():
    declared = tagger.network()
    declared.config = SimpleNamespace(problem_type="multi_label_classification")
    result = harness.evaluate(declared, tagger.X, tagger.Y, eps=tagger.EPS, samples=15)
    tagger.assert_held(result, tagger.holds_against_any_flip())
    network = mlp()
    network.config = declared.config
    assert_matches(evaluate(network, model_settings={"multi_label": False}), fgsm(network))


@pytest.mark.parametrize("labels", [[[1, 0, 0], [1, 1, 0]], [[0], [0, 1]], [["toxic"], ["toxic", "rude"]]], ids=str)
@pytest.mark.parametrize("domain", DATA)
def test_several_labels_in_the_data_need_the_key(domain, labels):
    with pytest.raises(HarnessError, match=r"one class per.*model\.multi_label=true"):
        tagged(domain, "sigmoids", labels * 6)
