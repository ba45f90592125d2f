"""`evade` and operating points, against the closed forms of linear models and the models' own probabilities."""

import joblib
import numpy as np
import pandas
import pytest
import torch
from scipy.special import expit, logit, softmax
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from torch import nn

import harness
from harness.core.errors import HarnessError
from harness.runner.models.train import architecture_of
from harness.store import open_store
from harness.store.records.evaluations import find_evaluations, load_outcomes
from harness.store.records.models import load_weights, model_named
from harness.training.frameworks.torch import build
from tests.support import SMALL, TORCH_0, matrix, run, runs_of

RANDOM = np.random.default_rng(0)
X = RANDOM.uniform(0.3, 0.7, (1200, 1, 2, 8)).astype(np.float32)
WEIGHTS = RANDOM.normal(0, 4, 16).astype(np.float32)
BIAS = float(-WEIGHTS.sum() / 2 - 2.5)
SCORES = X.reshape(len(X), -1) @ WEIGHTS + BIAS
Y = (RANDOM.random(len(X)) < expit(2 * SCORES)).astype(int)
EPS = 0.01
REACH = EPS * np.abs(WEIGHTS).sum()


def linear(weights, biases, *after):
    layer = nn.Linear(16, len(biases))
    layer.weight.data, layer.bias.data = torch.tensor(np.array(weights)).float(), torch.tensor(biases).float()
    return nn.Sequential(nn.Flatten(), layer, *after).eval()


def probability(images):
    return expit(images.reshape(len(images), -1).astype(float) @ WEIGHTS + BIAS)


FORMS = {
    "logits": lambda: linear([0 * WEIGHTS, WEIGHTS], [0, BIAS]),
    "softmax": lambda: linear([0 * WEIGHTS, WEIGHTS], [0, BIAS], nn.Softmax(1)),
    "log_softmax": lambda: linear([0 * WEIGHTS, WEIGHTS], [0, BIAS], nn.LogSoftmax(1)),
    "sigmoid": lambda: linear([WEIGHTS], [BIAS], nn.Sigmoid()),
    "one probability": lambda: probability,
    "two probabilities": lambda: lambda images: np.stack([1 - probability(images), probability(images)], 1),
}


def evaluated(model, evade, x=X, y=Y, *, attack=None, eps=EPS, samples="all", **settings):
    settings = {"model_settings": settings, "samples": samples, "repeats": 1}
    if attack is None and not isinstance(model, nn.Module):
        attack = "strongest:queries=300"
    return harness.evaluate(model, x, y, attack=attack, eps=eps, evade=evade, **settings)


def test_only_the_evaded_class_is_attacked_and_the_figures_are_its_recall():
    result = evaluated(FORMS["logits"](), 1)
    assert sorted(result.outcomes["sample"]) == np.flatnonzero(Y).tolist()
    assert result.clean_accuracy == pytest.approx(np.mean(SCORES[Y == 1] > 0))
    assert result.robust_accuracy == pytest.approx(np.mean(SCORES[Y == 1] > REACH))
    assert result.false_positive_rate == pytest.approx(np.mean(SCORES[Y == 0] > 0))
    examples = result.examples()
    assert len(examples) and (Y[examples.sample_id] == 1).all() and (probability(examples.adversarial) <= 0.5).all()


@pytest.mark.parametrize(
    ("form", "evade"),
    matrix(
        [(form, evade) for form in FORMS for evade in (0, 1)], [("logits", 1), ("sigmoid", 0), ("one probability", 1)]
    ),
)
def test_a_threshold_is_on_the_probability_of_the_evaded_class(form, evade):
    result = evaluated(FORMS[form](), evade, threshold=0.25)
    leads = (SCORES if evade else -SCORES) - logit(0.25)
    assert result.threshold == 0.25
    assert result.clean_accuracy == pytest.approx(np.mean(leads[evade == Y] > 0))
    assert result.robust_accuracy == pytest.approx(np.mean(leads[evade == Y] > REACH))
    assert result.false_positive_rate == pytest.approx(np.mean(leads[evade != Y] > 0))


def test_one_output_that_is_no_probability_keeps_its_units():
    result = evaluated(linear([WEIGHTS], [BIAS]), 1, threshold=-1)
    assert result.robust_accuracy == pytest.approx(np.mean(SCORES[Y == 1] > REACH - 1))
    assert "it answers 1 where its output is above -1.0" in result.notes


@pytest.mark.parametrize(
    ("form", "evade"),
    matrix([(form, evade) for form in [*FORMS, "one logit"] for evade in (0, 1)], [("softmax", 1), ("one logit", 0)]),
)
def test_a_rate_chooses_the_threshold_on_samples_that_do_not_measure_it(form, evade, tmp_path):
    model = FORMS[form]() if form in FORMS else linear([WEIGHTS], [BIAS])
    result = evaluated(model, evade, false_positive_rate=0.1)
    cut = logit(result.threshold) if form in FORMS else result.threshold * (1 if evade else -1)
    leads = (SCORES if evade else -SCORES) - cut
    assert result.robust_accuracy == pytest.approx(np.mean(leads[evade == Y] > REACH))
    harmless = leads[evade != Y]
    choosing = min(len(harmless) // 2, 500)
    # The samples that chose it have just under the rate above it, and the measured ones are all the rest.
    above = int(0.1 * (choosing + 1)) - 1
    assert result.false_positive_rate == pytest.approx(((harmless > 0).sum() - above) / (len(harmless) - choosing))


def test_the_chosen_threshold_meets_its_rate_on_average():
    rates = []
    for seed in range(12):
        rows = np.random.default_rng(seed).permutation(len(X))[:300]
        result = evaluated(FORMS["logits"](), None, X[rows], Y[rows], attack="fgsm", false_positive_rate=0.05)
        assert result.evade == "1"
        rates.append(result.false_positive_rate)
    assert np.mean(rates) == pytest.approx(0.05, abs=0.02)


def test_a_probability_that_equals_the_threshold_is_not_above_it():
    rows = pandas.DataFrame(X.reshape(len(X), -1)[:, :4].astype(float), columns=list("abcd"))
    forest = RandomForestClassifier(10, random_state=0).fit(rows[:600], Y[:600])
    shares = forest.predict_proba(rows[600:])[:, 1]
    result = harness.evaluate(
        forest, rows[600:], Y[600:], attack="search:queries=20@0.05", evade=1, repeats=1,
        model_settings={"threshold": 0.3}, min_accuracy=0,
    )  # fmt: skip
    assert (shares == 0.3).any()
    assert result.clean_accuracy == pytest.approx(np.mean(shares[Y[600:] == 1] > 0.3))
    assert result.false_positive_rate == pytest.approx(np.mean(shares[Y[600:] == 0] > 0.3))


def overconfident():
    return linear([12 * WEIGHTS], [12 * BIAS + 40], nn.Sigmoid())


def test_an_extreme_threshold_is_on_the_probability_as_the_model_rounds_it():
    model = overconfident()
    result = evaluated(model, 0, attack="pgd", threshold=1e-12)
    worst = X + EPS * np.sign(WEIGHTS).reshape(X.shape[1:])
    clean, attacked = ((1 - model(torch.from_numpy(each)) > 1e-12)[:, 0].numpy() for each in (X, worst))
    assert result.clean_accuracy == pytest.approx(clean[Y == 0].mean())
    assert result.robust_accuracy == pytest.approx(attacked[Y == 0].mean(), abs=0.002)


def test_a_rate_that_no_deployable_threshold_meets_is_refused():
    for model in (overconfident(), lambda images: expit(12 * logit(probability(images)) + 60)):
        with pytest.raises(HarnessError, match="rounds to 1"):
            evaluated(model, 1, false_positive_rate=0.01)


THREE = RANDOM.normal(0, 5, (3, 16))
THREE_BIASES = (-THREE.sum(1) / 2).tolist()
THREE_LOGITS = X.reshape(len(X), -1) @ THREE.T + THREE_BIASES
THREE_LABELS = (THREE_LOGITS + RANDOM.gumbel(0, 1, THREE_LOGITS.shape)).argmax(1)


@pytest.mark.parametrize("evade", [2, [0, 2]])
def test_a_threshold_among_several_classes_is_on_the_sum_of_the_evaded_probabilities(evade):
    result = evaluated(linear(THREE, THREE_BIASES), evade, y=THREE_LABELS, threshold=0.3)
    flagged, is_bad = softmax(THREE_LOGITS, 1)[:, np.ravel(evade)].sum(1) > 0.3, np.isin(THREE_LABELS, evade)
    assert result.clean_accuracy == pytest.approx(flagged[is_bad].mean())
    assert result.false_positive_rate == pytest.approx(flagged[~is_bad].mean())
    attacked = result.examples().adversarial.reshape(-1, 16) @ THREE.T + THREE_BIASES
    assert len(attacked) and (softmax(attacked, 1)[:, np.ravel(evade)].sum(1) < 0.3 + 1e-5).all()


def test_a_move_between_two_evaded_classes_is_no_success():
    result = evaluated(linear(THREE, THREE_BIASES), [0, 2], y=THREE_LABELS)
    assert result.evade == "0 or 2"
    assert result.clean_accuracy == pytest.approx(np.mean(THREE_LOGITS.argmax(1)[THREE_LABELS != 1] != 1))
    attacked = result.examples().adversarial.reshape(-1, 16) @ THREE.T + THREE_BIASES
    assert len(attacked) and (attacked.argmax(1) == 1).all()


def test_a_strict_threshold_or_a_very_rare_class_is_not_taken_for_a_broken_model():
    assert evaluated(FORMS["logits"](), 1, attack="fgsm", threshold=0.95).clean_accuracy < 0.1


TEXTS = [f"{start} {end}" for start in ("win cash", "free prize", "see you", "at home") for end in "abcdefghijklmnop"]
KINDS = ["spam"] * 32 + ["ham"] * 32


@pytest.mark.parametrize("classifier", [LogisticRegression(), LinearSVC()])
def test_a_text_filter_is_evaded_by_the_name_of_its_class(classifier):
    model = make_pipeline(CountVectorizer(), classifier).fit(TEXTS, KINDS)
    result = harness.evaluate(model, TEXTS, KINDS, evade="Spam", eps=2, model_settings={"threshold": 0.6})
    examples = result.examples()
    scores = getattr(model, "predict_proba", lambda texts: model.decision_function(texts)[:, None])
    assert (result.evade, result.clean_accuracy, result.false_positive_rate) == ("spam", 1, 0)
    assert len(examples) == 32 and (scores(list(examples.adversarial))[:, -1] <= 0.6).all()


def test_a_file_of_bad_samples_alone_has_no_false_positive_rate():
    result = evaluated(FORMS["logits"](), 1, X[Y == 1], Y[Y == 1], attack="fgsm")
    assert result.false_positive_rate is None and result.clean_accuracy == pytest.approx(np.mean(SCORES[Y == 1] > 0))


def test_a_function_is_sent_only_the_harmless_samples_that_are_needed():
    sent = []

    def counting(images):
        sent.append(len(images))
        return probability(images)

    settings = {"attack": "square:queries=10@0.01", "evade": 1, "samples": 10, "repeats": 1, "max_queries": 10**5}
    result = harness.evaluate(counting, X, Y, model_settings={"false_positive_rate": 0.2}, **settings)
    # 250 choose the threshold and 200 measure it.
    assert 450 < result.queries_sent == sum(sent) < 1100


@pytest.mark.parametrize(
    ("model", "evade", "settings", "phrase"),
    [
        ("logits", "fraud", {}, "evade=fraud names no class"),
        ("logits", 2, {}, "Choose from: 0, 1"),
        ("logits", [0, 1], {}, "lists every class"),
        ("logits", 1, {"threshold": 1.5}, "is a probability"),
        ("logits", 1, {"threshold": 0.5, "false_positive_rate": 0.1}, "Leave it or model.threshold out"),
        ("logits", 1, {"false_positive_rate": 5}, "model.false_positive_rate"),
        ("logits", 1, {"false_positive_rate": 0.0001}, "needs at least 19,998 harmless samples"),
        ("labels", 1, {"threshold": 0.5}, "A threshold needs scores"),
        ("labels", 1, {"false_positive_rate": 0.1}, "A threshold needs scores"),
        ("three", None, {"threshold": 0.5}, "evade=CLASS"),
        ("three", None, {"false_positive_rate": 0.1}, "evade=CLASS"),
    ],
)
def test_a_request_that_cannot_be_met_is_refused(model, evade, settings, phrase):
    models = FORMS | {
        "labels": lambda: lambda images: (probability(images) > 0.5).astype(int),
        "three": lambda: linear(THREE, THREE_BIASES),
    }
    with pytest.raises(HarnessError, match=phrase):
        evaluated(models[model](), evade, y=THREE_LABELS if model == "three" else Y, **settings)


def test_a_rate_is_not_taken_to_be_that_of_the_commoner_class():
    with pytest.raises(HarnessError, match="Add evade=CLASS"):
        evaluated(linear([WEIGHTS, 0 * WEIGHTS], [BIAS, 0]), None, y=1 - Y, false_positive_rate=0.1)


def test_a_command_stores_the_chosen_threshold_and_the_models_name_brings_it_back():
    pandas.DataFrame({"text": TEXTS, "label": KINDS}).to_csv("sms.csv", index=False)
    joblib.dump(make_pipeline(CountVectorizer(), LogisticRegression()).fit(TEXTS, KINDS), "filter.joblib")
    common = ("store=runs", "name=filter", "attack=characters@1")
    model = ("model.path=filter.joblib", "trust=true", "dataset=text", "dataset.path=sms.csv")
    first = run("evaluate", *common, *model, "evade=spam", "model.false_positive_rate=0.1").ok()
    assert "recall of spam 100.0%" in first.out + first.err
    assert "false-positive rate 0.0% [0.0, 20.6] (16 samples)" in first.out + first.err
    again = run("evaluate", *common).ok()
    assert "(reused)" in again.out + again.err
    run("evaluate", *common, "force=true", "evade=1").ok()
    stored = runs_of("runs")
    assert {each.data.params["evade"] for each in stored} == {"spam"} and len(stored) == 2
    assert stored[0].data.metrics["robust_accuracy"] == stored[1].data.metrics["robust_accuracy"]
    run("evaluate", *common, "evade=ham").refused("was chosen on these samples")


def test_a_trained_model_takes_a_threshold_and_keeps_its_weights(store, digits):
    common = ("evaluate", *SMALL, "evade=3", "attack=fgsm")
    assert "gets those weights" in run(*common, "model.threshold=0.1").ok().err
    run(*common, "model.false_positive_rate=0.05").ok()
    opened = open_store(None)
    plain, given = (model_named(opened, TORCH_0 + suffix) for suffix in ("", "-at0.1-on3"))
    network = build(architecture_of(plain.spec, digits.shape, 10), load_weights(opened, plain)).eval()
    (evaluation,) = find_evaluations(opened, model_hash=given.hash)
    outcomes = load_outcomes(opened, [evaluation])
    for samples in (outcomes.samples, outcomes.harmless):
        chances = network(torch.from_numpy(digits.test.inputs(samples["id"]))).softmax(1)[:, 3]
        assert ((samples["prediction"] == 3) == (chances > 0.1).numpy()).all()
    name = f"name={TORCH_0}-atrate0.05-on3"
    assert "(reused)" in run("evaluate", name, *SMALL[2:], "attack=fgsm").ok().out
    assert "(reused)" in run(*common, name).ok().out
    assert "chosen for a false-positive rate of 5%" in " ".join(run("card", name).ok().out.split())
    run("evaluate", *SMALL, "model.threshold=0.1").refused("evade=CLASS")
