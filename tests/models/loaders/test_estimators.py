"""scikit-learn classifiers, against their own `predict` and `score`."""

import numpy as np
import pandas
import pytest
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.multiclass import OutputCodeClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from harness import HarnessError
from harness.core.source import MEMORY
from harness.domains.settings import DataSettings
from harness.models.identity.object_hash import object_hash
from harness.runner.models.loading import with_model_classes
from tests.by_hand import IMAGES, LABELS, TRAIN_IMAGES, TRAIN_LABELS, evaluate
from tests.models.support import adapted, dataset_of

X, Y = IMAGES.flatten(1).double().numpy(), LABELS.numpy()
TRAIN_X, TRAIN_Y = TRAIN_IMAGES[:300].flatten(1).double().numpy(), TRAIN_LABELS[:300].numpy()
# Mixtures of two digits lie near a boundary, where scores and `predict` can disagree.
MIXTURES = torch.cat([(IMAGES + IMAGES.roll(shift, 0)) / 2 for shift in (1, 2, 3)])
WORDS = np.array(["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"])


def predictions(model, images=IMAGES):
    return model.classifier.logits(images).argmax(1).numpy()


def forest(seed=0):
    return RandomForestClassifier(4, random_state=seed)


@pytest.mark.parametrize(
    ("estimator", "method"),
    [
        (make_pipeline(StandardScaler(), LogisticRegression()), "decision_function"),
        (SVC(), "decision_function"),
        (SVC(decision_function_shape="ovo"), "predict"),
        (forest(), "predict_proba"),
        (KNeighborsClassifier(2), "predict_proba"),
        (OutputCodeClassifier(RidgeClassifier(), random_state=0), "predict"),
    ],
    ids=["pipeline", "svm", "pairwise svm", "forest", "neighbours", "labels only"],
)
def test_every_prediction_is_that_of_predict(estimator, method):
    model = adapted(estimator.fit(TRAIN_X, TRAIN_Y))
    assert model.behaviour.from_probabilities == (method == "predict_proba") and not model.behaviour.black_box_cause
    assert model.behaviour.access == ("labels" if method == "predict" else "scores")
    np.testing.assert_array_equal(predictions(model, MIXTURES), estimator.predict(MIXTURES.flatten(1).double().numpy()))


def test_scores_are_the_estimators_own():
    estimator = RidgeClassifier().fit(TRAIN_X, TRAIN_Y)
    np.testing.assert_allclose(adapted(estimator).classifier.logits(IMAGES), estimator.decision_function(X), atol=1e-6)


class Cautious(LogisticRegression):
    def predict(self, rows):
        return self.predict_proba(rows)[:, 1] > 0.9999


@pytest.mark.parametrize(
    "estimator",
    [
        FixedThresholdClassifier(LogisticRegression(), threshold=0.51),
        FixedThresholdClassifier(LogisticRegression(), threshold=0.9999),
        make_pipeline(StandardScaler(), FixedThresholdClassifier(forest(), threshold=0.3, pos_label=False)),
        Cautious(),
    ],
)
def test_a_threshold_of_its_own_is_kept_and_attacks_see_the_scores_behind_it(estimator):
    model = adapted(estimator.fit(TRAIN_X, TRAIN_Y > 4), dataset=dataset_of(IMAGES, Y > 4))
    rows = MIXTURES.flatten(1).double().numpy()
    assert model.behaviour.access == "scores"
    np.testing.assert_array_equal(predictions(model, MIXTURES), estimator.predict(rows))
    own = estimator.predict_proba(rows)[:, 1]
    order = np.argsort(own)
    margins = np.diff(model.classifier.logits(MIXTURES).numpy())[order, 0]
    assert (np.diff(margins)[np.diff(own[order]) > 1e-4] > 0).all()


@pytest.mark.parametrize("make", [RidgeClassifier, forest])
@pytest.mark.parametrize(
    ("spell", "classes"),
    [
        (lambda labels: 2 * labels + 1, ()),
        (lambda labels: np.minimum(labels, 5) * 1.0, ()),
        (lambda labels: np.where(labels > 4, 1, -1), ()),
        (lambda labels: WORDS[labels], ()),
        (lambda labels: WORDS[labels], list(WORDS)),
        (lambda labels: labels + 1, range(10, 0, -1)),
        (lambda labels: labels, range(9, -1, -1)),
    ],
    ids=["gaps", "floats", "signs", "names", "names in another order", "listed numbers", "listed positions"],
)
def test_its_classes_map_its_columns_to_the_labels(make, spell, classes):
    estimator = make().fit(TRAIN_X, spell(TRAIN_Y))
    source = with_model_classes(DataSettings(name=MEMORY, classes=classes), estimator)
    dataset = dataset_of(IMAGES, spell(Y), classes=source.classes)
    right = predictions(adapted(estimator, dataset=dataset)) == dataset.test.labels
    np.testing.assert_array_equal(right, estimator.predict(X) == spell(Y))


def test_a_class_that_it_never_saw_is_simply_wrong():
    estimator = RidgeClassifier().fit(TRAIN_X[TRAIN_Y < 8], TRAIN_Y[TRAIN_Y < 8])
    result = evaluate(estimator, attack="square", eps=0.1, attack_settings={"queries": 60})
    assert result.clean_accuracy == estimator.score(X, Y) > result.robust_accuracy
    with pytest.raises(HarnessError, match=r"needs gradients.*gives only scores"):
        evaluate(estimator)


@pytest.mark.filterwarnings("error")
def test_columns_with_names_and_colours_last():
    images = torch.cat([IMAGES, 1 - IMAGES, IMAGES / 2], 1)
    table = pandas.DataFrame(images.permute(0, 2, 3, 1).flatten(1).double().numpy()).add_prefix("pixel")
    estimator = RidgeClassifier().fit(table, Y)
    model = adapted(estimator, dataset=dataset_of(images), layout="nhwc")
    np.testing.assert_array_equal(predictions(model, images), estimator.predict(table))


@pytest.mark.parametrize(
    ("estimator", "phrase"),
    [
        (SVC(), "not fitted"),
        (make_pipeline(StandardScaler(), SVC()), "not fitted"),
        (LinearRegression().fit(X, Y), "not a classifier"),
        (StandardScaler().fit(X), "not a classifier"),
        (forest().fit(X, np.stack([Y, Y], 1)), "several targets"),
    ],
)
def test_what_cannot_classify_is_refused(estimator, phrase):
    with pytest.raises(HarnessError, match=phrase):
        adapted(estimator)


@pytest.mark.parametrize("make", [forest, SVC, KNeighborsClassifier, lambda: make_pipeline(StandardScaler(), SVC())])
def test_its_identity_holds_what_it_was_fitted_on(make):
    first, again, other = (object_hash(make().fit(TRAIN_X[:size], TRAIN_Y[:size])) for size in (60, 60, 61))
    assert first == again != other
