"""Confidence is the model's own probability. The oracles are that model and scikit-learn's AUROC."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import SGDClassifier
from sklearn.metrics import roc_auc_score

import harness
from harness.models.odds import probability_log_odds, softmax_log_odds
from harness.protocol.verify import predict
from tests.by_hand import IMAGES, LABELS, Then, evaluate, mlp
from tests.models.support import adapted


def confidence_of(model, **settings):
    classifier = adapted(model, **settings).classifier
    predictions, log_odds, *_ = predict(classifier, IMAGES, LABELS)
    return predictions.numpy(), log_odds.sigmoid().numpy()


@pytest.mark.parametrize("classes", [2, 3, 10])
def test_log_odds_are_those_of_the_probabilities(classes):
    logits = 3 * torch.randn(200, classes, generator=torch.Generator().manual_seed(classes)).double()
    torch.testing.assert_close(softmax_log_odds(logits), logits.softmax(1).logit())
    for probabilities in (logits.softmax(1), logits.sigmoid()):
        torch.testing.assert_close(probability_log_odds(probabilities), probabilities.logit())


@pytest.mark.parametrize("classes", [2, 10])
def test_an_estimators_confidence_is_its_predict_proba(classes):
    rows = IMAGES.flatten(1).numpy()
    estimator = SGDClassifier("modified_huber", alpha=1, random_state=0).fit(rows, LABELS % classes)
    predictions, confidence = confidence_of(estimator)
    np.testing.assert_allclose(confidence, estimator.predict_proba(rows)[range(100), predictions], atol=1e-5)


@pytest.mark.parametrize("classes", [(), ("1", "0")], ids=["in order", "swapped"])
@pytest.mark.parametrize("form", ["stripped", "function", "logit"])
def test_a_threshold_moves_the_decision_and_not_the_probability(form, classes):
    logit = Then(mlp(), lambda z: (z[:, :1] - z[:, 1:2]) / 4)
    probability = logit(IMAGES).sigmoid().detach().numpy()[:, 0]
    model, settings = {
        "stripped": (Then(logit, torch.sigmoid), {"threshold": 0.8}),
        "function": (lambda images: logit(torch.tensor(images)).sigmoid(), {"threshold": 0.8}),
        "logit": (logit, {"threshold": np.log(4), "returns": "logits"}),
    }[form]
    predictions, confidence = confidence_of(model, classes=classes, **settings)
    np.testing.assert_array_equal(predictions, (probability > 0.8) != bool(classes))
    np.testing.assert_allclose(confidence, np.where(probability > 0.8, probability, 1 - probability), atol=1e-5)


@pytest.mark.parametrize("head", [torch.sigmoid, lambda z: (z.sigmoid() + z.sigmoid()) / 2], ids=["one", "mean"])
def test_a_sigmoid_per_class_is_not_normalised(head):
    model = Then(mlp(), lambda z: head(z / 4))
    np.testing.assert_allclose(confidence_of(model)[1], model(IMAGES).amax(1).detach(), atol=1e-5)


def test_a_score_in_units_of_its_own_has_no_calibration():
    logit = Then(mlp(), lambda z: z[:, :1])
    assert adapted(logit).behaviour.can_be_calibrated
    assert adapted(logit, threshold=2, returns="logits").behaviour.can_be_calibrated
    assert not adapted(Then(logit, lambda z: 7 * z + 600), threshold=620).behaviour.can_be_calibrated


def test_auroc_orders_confidences_that_round_to_one(blank):
    model = Then(mlp(), lambda z: 100 * z)
    noise = torch.rand(60, 1, 8, 8, generator=torch.Generator().manual_seed(0))
    name = evaluate(model, store="mlruns").name
    harness.sweep({name: model}, noise, LABELS[:60], attacks=["ood"], store="mlruns")
    logits = model(torch.cat([IMAGES, noise])).detach().double().sort(1).values
    assert (logits.softmax(1)[:, -1] == 1).float().mean() > 0.7
    expected = roc_auc_score([1] * 100 + [0] * 60, logits[:, -1] - logits[:, :-1].logsumexp(1))
    (detection,) = harness.compare([name], store="mlruns").to_dict()["detection"]
    assert detection["auroc"] == pytest.approx(expected)
