"""Multi-label models, against the closed forms of a linear one and the models' own answers."""

import numpy as np
import pandas
import pytest
import torch
from scipy.special import expit, logit
from torch import nn

import harness
from harness.core.errors import HarnessError
from harness.store.memory import MemoryStore
from tests.support import matrix
from tests.tagger import (
    BIASES,
    EPS,
    LOGITS,
    NAMES,
    WEIGHTS,
    X,
    Y,
    assert_held,
    evaluated,
    holds_against_any_flip,
    ids_with,
    leads_at,
    least_lead,
    logits_of,
    named,
    network,
)

THRESHOLDS = {
    "none": (None, 0.5),
    "one": (0.3, 0.3),
    "list": ([0.3, 0.6, 0.5, 0.2], [0.3, 0.6, 0.5, 0.2]),
    "by name": ({"spam": 0.2, "insult": 0.7}, [0.5, 0.7, 0.5, 0.2]),
}
MODELS = {
    "logits": network,
    "sigmoids": lambda: network(nn.Sigmoid()),
    "function": lambda: lambda images: expit(logits_of(images)),
}
CASES = [
    *((model, thresholds) for model in MODELS for thresholds in ("none", "list")),
    ("function", "one"),
    ("function", "by name"),
]
REACH = EPS * np.abs(WEIGHTS).sum(1)


def attack_on(model):
    return "strongest" if isinstance(model, nn.Module) else "strongest:queries=400"


@pytest.mark.parametrize(("model", "thresholds"), matrix(CASES, [("function", "by name"), ("sigmoids", "list")]))
def test_any_flip_equals_its_closed_form(model, thresholds):
    model, (given, each) = MODELS[model](), THRESHOLDS[thresholds]
    result = evaluated(model, attack=attack_on(model), model_settings={"threshold": given}, samples=40)
    is_right = ((leads_at(each) > 0) == Y).all(1)
    assert result.clean_accuracy == pytest.approx(is_right[result.outcomes["sample"][:40]].mean())
    assert_held(result, holds_against_any_flip(thresholds=each))
    assert result.thresholds == dict(zip(NAMES, np.broadcast_to(each, 4), strict=True))
    examples = result.examples()
    assert examples.labels == named(Y[examples.sample_id])
    assert examples.predicted_labels == named(logits_of(examples.adversarial) > logit(each))
    assert list(result.outcomes["clean_labels"]) == named(leads_at(each)[result.outcomes["sample"]] > 0)


@pytest.mark.integration
@pytest.mark.parametrize(("norm", "eps", "dual"), [("l2", 0.025, 2), ("l1", 0.05, np.inf)])
def test_any_flip_equals_its_closed_form_in_other_norms(norm, eps, dual):
    result = evaluated(network(), attack=f"strongest:norm={norm}@{eps}", samples=40)
    assert_held(result, holds_against_any_flip(eps, order=dual))


@pytest.mark.parametrize(("model", "thresholds"), matrix(CASES, [("logits", "list"), ("function", "one")]))
def test_hiding_one_label_equals_its_closed_form(model, thresholds):
    model, (given, each) = MODELS[model](), THRESHOLDS[thresholds]
    result = evaluated(model, attack=attack_on(model), evade="insult", model_settings={"threshold": given})
    leads, has = leads_at(each)[:, 1], Y[:, 1] == 1
    assert (result.evade, result.threshold) == ("insult", np.broadcast_to(each, 4)[1])
    assert result.clean_accuracy == pytest.approx(np.mean(leads[has] > 0))
    assert_held(result, leads > REACH[1])
    assert result.false_positive_rate == pytest.approx(np.mean(leads[~has] > 0))
    assert not any("insult" in labels for labels in result.examples().predicted_labels)


@pytest.mark.parametrize(
    ("model", "labels", "slack"),
    matrix(
        [("logits", (0, 1), 0.05), ("logits", (0, 1, 2), 0.05), ("function", (0, 1), 0.3)], [("logits", (0, 1), 0.05)]
    ),
)
def test_hiding_several_labels_equals_the_linear_program(model, labels, slack):
    labels, eps = list(labels), 0.04
    model = MODELS[model]()
    result = evaluated(model, attack=attack_on(model), evade=[NAMES[label] for label in labels], eps=eps)
    has_all, has_none = Y[:, labels].all(1), ~Y[:, labels].any(1)
    assert sorted(result.outcomes["sample"]) == np.flatnonzero(has_all).tolist()
    assert result.clean_accuracy == pytest.approx((LOGITS[has_all][:, labels] > 0).any(1).mean())
    assert result.false_positive_rate == pytest.approx((LOGITS[has_none][:, labels] > 0).any(1).mean())
    held, broken = ([least_lead(row, labels, eps) for row in ids_with(result, status)] for status in ("held", "broken"))
    # An attack reaches the very corner of the two constraints only in the limit.
    assert max(broken) <= 0 and min(held) > -slack


def test_labels_that_lie_near_their_thresholds_and_hardly_move_do_not_hold_up_a_search():
    stubborn = np.random.default_rng(1).normal(0, 0.05, (10, 16))

    def model(images):
        return np.c_[logits_of(images), (images.reshape(len(images), -1) - 0.5) @ stubborn.T - 0.15]

    result = evaluated(model, y=model(X) > 0, attack="strongest:queries=1000@0.012", samples=40, data_settings={})
    assert_held(result, (np.abs(LOGITS) > 0.012 * np.abs(WEIGHTS).sum(1)).all(1))


def test_a_model_that_gives_only_its_answers_is_attacked_by_those():
    def answers(images):
        return logits_of(images) > 0

    result = evaluated(answers, attack="strongest:queries=1000", samples=40)
    held = holds_against_any_flip()
    assert not held[ids_with(result, "broken")].any() and held[ids_with(result, "held")].mean() > 0.9
    assert set(result.thresholds.values()) == {None}
    with pytest.raises(HarnessError, match="A threshold needs scores"):
        evaluated(answers, model_settings={"threshold": 0.3})


def test_outputs_that_are_no_probabilities_keep_their_units():
    def percent(images):
        return 100 * expit(logits_of(images))

    with pytest.raises(HarnessError, match=r"nothing says where a label begins.*model\.threshold=50"):
        evaluated(percent)
    result = evaluated(percent, attack="square:queries=2", model_settings={"threshold": 30})
    assert result.clean_accuracy == pytest.approx(((leads_at(0.3) > 0) == Y).all(1).mean())


def test_model_classes_keeps_some_of_the_labels():
    settings = {"model_settings": {"classes": [3]}, "data_settings": {}}
    result = evaluated(network(), attack="fgsm", y=pandas.DataFrame({"spam": Y[:, 3]}), **settings)
    assert result.robust_accuracy == pytest.approx(np.mean(LOGITS[:, 3] * (2 * Y[:, 3] - 1) > REACH[3]))


@pytest.mark.parametrize(("model", "labels"), matrix([("sigmoids", (3,)), ("logits", (2, 3))], [("sigmoids", (3,))]))
def test_a_rate_chooses_the_threshold_of_the_evaded_labels_alone(model, labels):
    labels = list(labels)
    result = evaluated(MODELS[model](), attack="fgsm", evade=labels, model_settings={"false_positive_rate": 0.1})
    assert list(result.thresholds.values()) == [result.threshold if label in labels else 0.5 for label in range(4)]
    flagged = (leads_at(result.threshold)[:, labels] > 0).any(1)
    assert result.clean_accuracy == pytest.approx(flagged[Y[:, labels].all(1)].mean())
    harmless = flagged[~Y[:, labels].any(1)]
    choosing = len(harmless) // 2
    above = int(0.1 * (choosing + 1)) - 1
    assert result.false_positive_rate == pytest.approx((harmless.sum() - above) / (len(harmless) - choosing))


def signed_step(model, inputs, labels, eps):
    inputs = inputs.clone().requires_grad_()
    (gradient,) = torch.autograd.grad(nn.functional.cross_entropy(model(inputs), labels), inputs)
    return (inputs + eps * gradient.sign()).clamp(0, 1)


L2, L1, L0 = ":norm=l2@0.025", ":norm=l1@0.05", ":norm=l0@1"
# Each with the order of its dual norm, or with None where its budget has no closed form here.
ATTACKS = {
    **dict.fromkeys(["fgsm", "pgd", "race", "apgd_ce:steps=10", "apgd_dlr:steps=10", "apgd_t:steps=5"], 1),
    **dict.fromkeys(["fab_t:steps=5", "square:queries=200", "square:queries=200:decimals=2", "spsa:queries=500"], 1),
    **dict.fromkeys(["adaptive_square:queries=200", "strongest:access=labels:queries=300", signed_step], 1),
    **dict.fromkeys(["foolbox.LinfPGD", "cascade:stages=[fgsm,apgd_ce]", "fmn:norm=linf"], 1),
    **dict.fromkeys([f"{name}{L2}" for name in ("deepfool", "hop_skip_jump:queries=500", "pgd")], 2),
    **dict.fromkeys(["ddn:steps=60@0.08", "boundary:steps=100@0.15", "carlini_wagner:steps=20@0.15"], 2),
    f"square:queries=100{L1}": np.inf,
    f"strongest:access=scores:queries=200{L0}": None,
    "single_pixel@1": None,
}
# These aim at each label in turn, so on a linear model they miss nothing.
EXACT = ("race", "apgd_t:steps=5", "fab_t:steps=5")


@pytest.mark.parametrize(
    ("attack", "evade"),
    matrix(
        [(attack, evade) for attack in ATTACKS for evade in (None, ("toxic", "spam"))],
        [("foolbox.LinfPGD", None), ("square:queries=200", None), (signed_step, None)],
    ),
)
def test_every_attack_finds_only_true_successes(attack, evade):
    eps = float(attack.partition("@")[2] or EPS) if isinstance(attack, str) else EPS
    scale = 3 if evade and ATTACKS[attack] else 1
    word = attack.partition("@")[0] if isinstance(attack, str) else attack
    result = evaluated(network(), attack=word, eps=scale * eps, evade=evade, samples=15)
    examples = result.examples()
    given = logits_of(examples.adversarial) > 0
    assert examples.sample_id.tolist() == ids_with(result, "broken") and examples.predicted_labels == named(given)
    assert not given[:, [0, 3]].any() if evade else (given != Y[examples.sample_id]).any(1).all()
    assert len(examples) and not result.attack_failed_rate
    if ATTACKS[attack] and not evade:
        can_break = ~holds_against_any_flip(eps, order=ATTACKS[attack])
        assert can_break[examples.sample_id].all()
        assert attack not in EXACT or not can_break[ids_with(result, "held")].any()


@pytest.mark.integration
@pytest.mark.parametrize("evade", [None, "toxic"])
@pytest.mark.parametrize(("attack", "defence"), [("pgd", {"noise": 0.002}), ("corruption.contrast@3", None)])
def test_defences_and_corruptions_take_several_labels(attack, defence, evade):
    result = evaluated(network(), attack=attack, defence=defence, evade=evade, samples=10)
    rows = result.outcomes[result.outcomes["status"].isin(["held", "broken"])]
    pairs = zip(rows["labels"], rows["predicted_labels"], strict=True)
    succeeded = [evade not in given if evade else given != labels for labels, given in pairs]
    assert len(rows) and succeeded == list(rows["status"] == "broken")


@pytest.mark.integration
def test_a_detector_watches_the_search_for_a_flip():
    model, images = nn.Sequential(nn.AvgPool2d(3), network()).eval(), X.repeat(3, 2).repeat(3, 3)
    result = evaluated(model, images, attack="square:queries=20@0.02", defence="detector", samples=10)
    examples = result.examples()
    given = model(torch.tensor(examples.adversarial)) > 0
    assert examples.predicted_labels == named(given) and not any(map(tuple.__eq__, named(given), examples.labels))
    assert result.outcomes["first_alarm"].any()


@pytest.mark.integration
def test_a_transfer_and_a_certificate_keep_to_the_closed_form():
    options = {"store": (store := MemoryStore()), "samples": 15}
    torch.jit.script(network()).save("source.pt")
    evaluated("source.pt", attack="fgsm", name="source", **options)
    result = evaluated(network(nn.Sigmoid()), attack="transfer:source=source", **options)
    assert ids_with(result, "broken") and not holds_against_any_flip()[ids_with(result, "broken")].any()
    settings = {"model_settings": {"multi_label": True}, "evade": 1, "samples": "all", "store": store}
    rows = harness.sweep(
        {"tagger": network()}, X, Y, attacks="certify:sigma=0.05:draws=500@0.03", **settings
    ).certificates
    radii = LOGITS[Y[:, 1] == 1, 1] / np.linalg.norm(WEIGHTS[1])
    for radius, certified in zip(rows["radii"][0], rows["certified_accuracy"][0], strict=True):
        assert certified <= np.mean(radii > radius)
    assert rows["certified_accuracy"][0][0] > 0.8


def test_the_faster_twin_of_a_convolution_gives_the_same_answers():
    layer = nn.Conv2d(1, 4, (2, 8))
    layer.weight.data, layer.bias.data = torch.tensor(WEIGHTS).view(4, 1, 2, 8), torch.tensor(BIASES)
    model = nn.Sequential(layer, nn.Flatten(), nn.Sigmoid()).eval()
    result = evaluated(model, attack="pgd", model_settings={"threshold": 0.3}, samples=40)
    examples = result.examples()
    assert examples.predicted_labels == named(logits_of(examples.adversarial) > logit(0.3))
    assert not (result.attack_failed_rate or holds_against_any_flip(thresholds=0.3)[examples.sample_id].any())


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"attack": "pgd:targeted=true"}, "no class to aim at"),
        ({"attack": "square:top_k=1"}, "scores each label alone"),
        ({"attack": "certify", "eps": None}, "Add evade=LABEL"),
        ({"attack": "ood", "eps": None}, "confidence of one answer"),
        ({"evade": "rude"}, "evade=rude names no label.*toxic"),
        ({"evade": 4}, "evade=4 names no label"),
        ({"y": Y * [1, 1, 1, 0], "evade": ["toxic", "spam"]}, "no sample with the label toxic and spam"),
        ({"model_settings": {"threshold": [0.5, 0.5]}}, "lists 2 values, and the model has 4 labels"),
        ({"model_settings": {"threshold": {"rude": 0.5}}}, "model.threshold has 'rude'"),
        ({"model_settings": {"threshold": {"spam": "high"}}}, "model.threshold is a number, a list"),
        ({"model_settings": {"threshold": 1.5}}, "is a probability for this model"),
        ({"model_settings": {"false_positive_rate": 0.1}}, "Add evade="),
        ({"model_settings": {"threshold": [0.5] * 4, "multi_label": False}, "y": Y[:, 0]}, "needs model.multi_label"),
        ({"y": Y[:, :3], "data_settings": {}}, "has 3 labels and .* has 4"),
        ({"y": Y[:, 0]}, "one number per sample"),
        ({"y": Y[:, [1, 2, 3, 0]]}, r"fit the labels in the order \[spam,toxic,insult,threat\]"),
        ({"y": np.roll(Y, 1, 0)}, "near chance"),
        ({"min_accuracy": 0.99}, "below min_accuracy"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_request_that_cannot_be_met_is_refused(options, phrase):
    with pytest.raises(HarnessError, match=phrase):
        evaluated(network(nn.Sigmoid()), **options)


def test_a_named_dataset_has_one_class_per_sample():
    with pytest.raises(HarnessError, match="mnist_5k has one class per sample"):
        harness.evaluate(network(), "mnist_5k", model_settings={"multi_label": True})
