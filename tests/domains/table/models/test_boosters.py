"""What the user says of a booster's output is said of its probabilities."""

import lightgbm
import numpy as np
import pandas
import pytest
import xgboost
from sklearn.linear_model import LogisticRegression

from harness.core.errors import HarnessError
from tests.domains.table.support import evaluate, predictions

ROWS = pandas.DataFrame(np.random.default_rng(0).normal(size=(80, 2)), columns=["a", "b"])
LABELS = (ROWS.a + np.random.default_rng(1).normal(size=80) > 0).astype(int)


def from_xgboost(objective, labels=LABELS):
    model = xgboost.train({"objective": objective, "max_depth": 2, "nthread": 1}, xgboost.DMatrix(ROWS, labels), 4)
    return model, model.predict(xgboost.DMatrix(ROWS))


def from_lightgbm(**settings):
    settings = {"objective": "binary", "verbose": -1, "min_data_in_leaf": 5, "num_threads": 1, **settings}
    model = lightgbm.train(settings, lightgbm.Dataset(ROWS, LABELS), 15)
    return model, model.predict(ROWS)


def from_classifier(model):
    return model.fit(ROWS, LABELS), model.predict_proba(ROWS)[:, 1]


MODELS = {
    "binary:logistic": lambda: from_xgboost("binary:logistic"),
    "reg:logistic": lambda: from_xgboost("reg:logistic"),
    "lightgbm": from_lightgbm,
    "steep lightgbm": lambda: from_lightgbm(sigmoid=3),
    "XGBClassifier": lambda: from_classifier(xgboost.XGBClassifier(n_estimators=4, max_depth=2, n_jobs=1)),
    "linear": lambda: from_classifier(LogisticRegression()),
}


def answers(model, **settings):
    return predictions(evaluate(model, ROWS, LABELS, "search:queries=5", None, model_settings=settings))


@pytest.mark.parametrize("name", MODELS)
def test_a_threshold_is_a_probability(name):
    model, probabilities = MODELS[name]()
    assert answers(model, threshold=0.3) == (probabilities > 0.3).tolist()
    assert answers(model, returns="probabilities") == (probabilities > 0.5).tolist()


def test_a_threshold_on_the_margin_has_to_be_asked_for():
    model, probabilities = from_xgboost("binary:logistic")
    assert answers(model, threshold=-1, returns="logits") == (probabilities > 1 / (1 + np.e)).tolist()
    with pytest.raises(HarnessError, match=r"is a probability for this model.*model.returns=logits"):
        answers(model, threshold=-1)


def test_outputs_that_a_booster_lacks_are_refused():
    with pytest.raises(HarnessError, match="binary:hinge gives no probabilities"):
        answers(from_xgboost("binary:hinge")[0], returns="probabilities")
    with pytest.raises(HarnessError, match="several labels"):
        answers(from_xgboost("binary:logistic", (ROWS > 0).astype(int))[0])


def test_xgboosts_old_binary_format_is_named(tmp_path):
    texts = b"".join(len(text).to_bytes(8, "little") + text for text in (b"binary:logistic", b"gbtree"))
    (tmp_path / "model.bin").write_bytes(np.float32(0.5).tobytes().ljust(136, b"\0") + texts)
    with pytest.raises(HarnessError, match="old binary format"):
        answers(tmp_path / "model.bin")


@pytest.mark.parametrize(("booster", "kind"), [("gbtree", np.ndarray), ("gblinear", pandas.DataFrame)])
def test_an_xgboost_classifier_gets_arrays_where_it_takes_them(booster, kind, monkeypatch):
    model = xgboost.XGBClassifier(booster=booster, n_estimators=4, n_jobs=1).fit(ROWS, LABELS)
    expected, given, predict = model.predict(ROWS).tolist(), set(), xgboost.XGBClassifier.predict

    def noting(self, rows):
        given.add(type(rows))
        return predict(self, rows)

    monkeypatch.setattr(xgboost.XGBClassifier, "predict", noting)
    assert predictions(evaluate(model, ROWS, LABELS, "search:queries=24@0.1", None)) == expected
    assert given == {kind}
