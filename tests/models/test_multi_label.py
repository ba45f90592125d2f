"""A model with several labels per sample is refused, since its top column would hide that a label was evaded."""

from types import SimpleNamespace

import numpy as np
import pandas
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier

import harness
from harness import HarnessError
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

    def tagger(batch):
        return FORMS[form](np.where(is_bad(batch), 4.0, -4.0)[:, None] - [0, 3, 6])

    return harness.evaluate(tagger, samples, list(labels), attack=ATTACKS[domain], data_settings=settings, **options)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("domain", DATA)
def test_a_score_per_label_is_refused(domain, form):
    with pytest.raises(HarnessError, match=r"several labels.*model\.threshold.*model\.multi_label=false"):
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
    with pytest.raises(HarnessError, match="several labels per sample cannot be evaluated"):
        evaluate(model, model_settings={"multi_label": True})


def test_a_config_that_declares_several_labels_is_believed():
    network = mlp()
    network.config = SimpleNamespace(problem_type="multi_label_classification")
    with pytest.raises(HarnessError, match=r"config says.*several labels"):
        evaluate(network)
    assert_matches(evaluate(network, model_settings={"multi_label": False}), fgsm(network))


@pytest.mark.parametrize("wrapper", [OneVsRestClassifier, MultiOutputClassifier])
def test_an_estimator_that_was_fitted_to_several_labels_is_refused(wrapper):
    estimator = wrapper(LogisticRegression()).fit(IMAGES.flatten(1), np.c_[LABELS < 5, LABELS % 2])
    with pytest.raises(HarnessError, match=r"several (labels|targets)"):
        evaluate(estimator, labels=LABELS % 2, attack="square")


@pytest.mark.parametrize("labels", [[[1, 0, 0], [1, 1, 0]], [[0], [0, 1]], [["toxic"], ["toxic", "rude"]]], ids=str)
@pytest.mark.parametrize("domain", DATA)
def test_several_labels_in_the_data_are_refused(domain, labels):
    with pytest.raises(HarnessError, match=r"one (class|label) per"):
        tagged(domain, "sigmoids", labels * 6)
