"""What users' models return: votes, masks, labels and some of their classes. The oracle is the model itself."""

import warnings
from pathlib import Path

import joblib
import numpy as np
import pytest
import torch
from sklearn.tree import DecisionTreeClassifier
from torch import nn

from harness import HarnessError
from harness.models.scores import STRIPPED_NOTE
from tests.by_hand import IMAGES, LABELS, TRAIN_IMAGES, TRAIN_LABELS, Then, assert_matches, evaluate, fgsm, mlp
from tests.models.support import adapted, loaded

WORDS = np.array(["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"])


class SoftVote(nn.Module):
    def __init__(self, sharpness, in_place=False):
        super().__init__()
        self.members, self.sharpness, self.in_place = nn.ModuleList(map(mlp, range(3))), sharpness, in_place

    def forward(self, images):
        *others, total = [(self.sharpness * member(images)).softmax(1) for member in self.members]
        if self.in_place:
            return total.clone().add_(others[0]).add_(others[1]).div_(3)
        return (total + others[0] + others[1]) / 3

    def exact_logarithm(self, images):
        members = [(self.sharpness * member(images)).double().log_softmax(1) for member in self.members]
        return torch.stack(members).logsumexp(0)


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("sharpness", [1, 12], ids=["mild", "underflowing"])
def test_a_soft_vote_is_attacked_as_a_whole(sharpness, in_place):
    vote = SoftVote(sharpness, in_place)
    result = evaluate(vote)
    assert_matches(result, fgsm(vote.exact_logarithm, predict=lambda images: vote(images).argmax(1)))
    assert STRIPPED_NOTE not in " ".join(result.notes)


def test_a_vote_whose_members_agree_on_every_probe_is_not_its_last_member():
    """In every format. The first member disagrees only where the top left pixel is white."""

    class Veto(nn.Module):
        def __init__(self):
            super().__init__()
            self.network = mlp()

        def forward(self, images):
            logits, white = self.network(images), (images[:, 0, 0, :1] > 0.9999).float()
            first = (logits + 1000 * white * torch.eye(10)[9]).softmax(1)
            return 0.6 * first + 0.4 * logits.softmax(1)

    with warnings.catch_warnings(action="ignore"):
        torch.export.save(torch.export.export(Veto(), (IMAGES[:4],)), "veto.pt2")
        torch.jit.trace(Veto(), IMAGES[:4]).save("veto.pt")
        torch.onnx.export(Veto().eval(), (IMAGES[:4],), "veto.onnx", dynamo=False)
    marked = IMAGES.clone()
    marked[:, 0, 0, 0] = 1
    for file in ("veto.pt2", "veto.pt", "veto.onnx"):
        logits = loaded(Path(file)).classifier.logits(marked)
        torch.testing.assert_close(logits.softmax(1), Veto()(marked), atol=1e-5, rtol=0)


def test_a_softmax_is_stripped_although_another_head_runs_after_it():
    network = mlp()
    result = evaluate(Then(network, lambda z: (z.softmax(1), z.sum(1).sigmoid())))
    assert "stripped" in result.notes[0]
    assert_matches(result, fgsm(network))


def test_where_sigmoids_saturate_the_prediction_is_the_models_and_not_that_of_its_logits():
    model = Then(mlp(), lambda z: (10 * z + 15).sigmoid())
    assert (model(IMAGES).argmax(1) != model.network(IMAGES).argmax(1)).any()
    outcomes = evaluate(model, min_accuracy=0).outcomes.sort_values("sample")
    assert outcomes["clean_prediction"].tolist() == model(IMAGES).argmax(1).tolist()


@pytest.mark.parametrize("activation", [nn.Identity(), nn.Softmax(1), nn.LogSoftmax(1)], ids=str)
def test_a_class_that_is_masked_with_minus_infinity_changes_nothing(activation):
    network = mlp()
    result = evaluate(nn.Sequential(network, nn.ConstantPad1d((0, 1), -torch.inf), activation))
    assert_matches(result, fgsm(network))


@pytest.mark.parametrize("mask", [-torch.inf, -1e9])
def test_a_masked_class_does_not_hide_that_a_model_is_random(mask):
    model = nn.Sequential(Then(mlp(), lambda z: z + torch.randn_like(z)), nn.ConstantPad1d((0, 1), mask))
    assert any("random" in note for note in evaluate(model, samples=10).notes)


@pytest.mark.parametrize(
    ("spell", "classes"),
    [
        (lambda labels: labels.astype(float), []),
        (lambda labels: labels.astype(str), []),
        (lambda labels: WORDS[labels], ["sorted"]),
        (lambda labels: WORDS[labels].astype(object), list(WORDS)),
        (lambda labels: labels + 1, [str(number) for number in range(1, 11)]),
        (lambda labels: np.where(labels < 5, -1.0, 1.0), ["-1", "1"]),
        (lambda labels: labels < 5, []),
    ],
    ids=["floats", "digits", "names", "objects", "from one", "signs", "booleans"],
)
def test_labels_are_read_as_scikit_learn_returns_them(spell, classes):
    tree = DecisionTreeClassifier(random_state=0).fit(TRAIN_IMAGES.flatten(1), spell(TRAIN_LABELS.numpy()))
    labels = spell(LABELS.numpy())
    result = evaluate(
        lambda images: tree.predict(images.reshape(-1, 64)),
        labels=labels,
        attack="single_pixel",
        eps=1,
        data_settings={"classes": classes},
    )
    right = tree.predict(IMAGES.flatten(1)) == labels
    assert result.clean_accuracy == pytest.approx(right.mean())

    # Brute force: every pixel of every image, black and white.
    changed = IMAGES.flatten(1)[:, None, None].repeat(1, 2, 64, 1)
    changed[:, 0, range(64), range(64)], changed[:, 1, range(64), range(64)] = 0, 1
    held = (tree.predict(changed.view(-1, 64)).reshape(100, -1) == labels[:, None]).all(1)
    assert result.robust_accuracy == pytest.approx((right & held).mean())


def test_positions_are_not_taken_for_names_that_are_numbers():
    network = mlp()
    result = evaluate(
        lambda images: network(torch.tensor(images)).argmax(1),
        labels=LABELS + 1,
        attack="single_pixel",
        eps=1,
        data_settings={"classes": [str(number) for number in range(1, 11)]},
    )
    assert result.clean_accuracy == pytest.approx(fgsm(network)[0].float().mean())


def test_names_that_the_data_does_not_know_are_refused():
    with pytest.raises(HarnessError, match=r"answers 'cat'.*dataset\.classes"):
        evaluate(lambda images: ["cat"] * len(images), attack="single_pixel", eps=1)


def test_a_missing_class_is_refused_and_model_classes_keeps_the_others():
    network, kept = mlp(), [0, 1, 2, 3, 4, 5, 6, 8, 9]
    images, labels = IMAGES[LABELS != 7], LABELS[LABELS != 7]
    data = {"images": images, "labels": [f"class{label}" for label in labels], "data_settings": {"classes": "sorted"}}
    with pytest.raises(HarnessError, match=r"has 9 classes .* has 10 outputs.*model\.classes"):
        evaluate(network, **data, min_accuracy=0)
    expected = fgsm(lambda batch: network(batch)[:, kept], images, labels - (labels > 7).long())
    for model in (network, Then(network, lambda z: z.softmax(1))):
        assert_matches(evaluate(model, **data, model_settings={"classes": kept}), expected)
    with pytest.raises(HarnessError, match="from 0 to 9"):
        evaluate(network, **data, model_settings={"classes": [0, 10]})


def test_more_names_than_outputs_are_refused():
    with pytest.raises(HarnessError, match=r"has 11 classes .* has 10 outputs"):
        evaluate(mlp(), labels=WORDS[LABELS], data_settings={"classes": ["background", *WORDS]})


ODD = LABELS % 2


def regression():
    """One output, fitted to the labels 0 and 1 by least squares."""
    features = np.c_[TRAIN_IMAGES.flatten(1), np.ones(len(TRAIN_IMAGES))]
    solution = torch.tensor(np.linalg.lstsq(features, (TRAIN_LABELS % 2).numpy(), rcond=1e-2)[0]).float()
    layer = nn.Linear(64, 1)
    layer.load_state_dict({"weight": solution[None, :-1], "bias": solution[-1:]})
    return nn.Sequential(nn.Flatten(), layer)


def fgsm_above(threshold, network, labels=ODD):
    return fgsm(lambda images: nn.functional.pad(network(images), (1, 0), value=threshold), labels=labels, eps=0.03)


@pytest.mark.parametrize(
    ("head", "threshold"),
    [
        (lambda score: score, 0.5),
        (lambda score: score + 1, 1.5),
        (lambda score: 100 * (8 * score - 4).sigmoid(), 50),
        (lambda score: nn.functional.logsigmoid(8 * score - 4), -0.693147),
    ],
    ids=["regression", "from one", "percent", "log-probability"],
)
def test_one_output_that_is_no_logit_is_refused_until_its_threshold_is_given(head, threshold):
    model = Then(regression(), head)
    with pytest.raises(HarnessError, match=rf"model\.threshold={threshold},.*model\.returns=logits"):
        evaluate(model, labels=ODD)
    with pytest.raises(HarnessError, match=rf"model\.threshold={threshold},"):
        evaluate(model, labels=1 - ODD, model_settings={"classes": [1, 0]})
    result = evaluate(model, labels=ODD, eps=0.03, model_settings={"threshold": threshold})
    assert_matches(result, fgsm_above(0.5, model.network))


def test_one_logit_is_cut_at_zero_with_a_note_and_the_user_has_the_last_word():
    network = regression()
    result = evaluate(Then(network, lambda score: 2 * score - 1), labels=ODD, eps=0.03)
    assert_matches(result, fgsm_above(0.5, network))
    assert "model.threshold" in result.notes[0]
    for settings in ({"returns": "logits"}, {"threshold": 0}):
        result = evaluate(network, labels=ODD, eps=0.03, model_settings=settings, min_accuracy=0.1)
        assert_matches(result, fgsm_above(0, network))


def test_probabilities_that_overshoot_keep_their_gradients():
    network = regression()
    result = evaluate(network, labels=ODD, eps=0.1, model_settings={"returns": "probabilities"})
    assert_matches(
        result, fgsm(lambda images: nn.functional.pad(network(images), (1, 0), value=0.5), labels=ODD, eps=0.1)
    )


def test_a_saturated_sigmoid_is_stripped_at_any_threshold():
    logit = Then(regression(), lambda score: 60 * score - 30)
    result = evaluate(Then(logit, torch.sigmoid), labels=ODD, eps=0.03, model_settings={"threshold": 0.99})
    assert_matches(result, fgsm_above(np.log(99), logit))
    assert "stripped" in result.notes[0]


def test_a_threshold_among_many_classes_needs_to_be_told_its_class():
    with pytest.raises(HarnessError, match="Name the one that it flags"):
        evaluate(mlp(), model_settings={"threshold": 0.5})
    with pytest.raises(HarnessError, match="A threshold needs scores"):
        evaluate(regression(), labels=ODD, model_settings={"threshold": 0.5, "returns": "labels"})


@pytest.mark.parametrize(
    "head",
    [
        lambda z: z.sigmoid().clamp(1e-7, 1 - 1e-7),
        lambda z: 100 * z.sigmoid(),
        lambda z: 100 * z.softmax(1),
        lambda z: (z / 4).tanh(),
        lambda z: ((z / 4).tanh() + 1) / 2,
    ],
    ids=["clamped", "sigmoid percent", "softmax percent", "tanh", "shifted tanh"],
)
def test_a_squashing_head_is_stripped_so_it_adds_no_robustness(head, request):
    model = Then(mlp(), head)
    scale = 4 if "tanh" in request.node.name else 1
    result = evaluate(model)
    assert_matches(result, fgsm(lambda x: model.network(x) / scale, predict=lambda x: model(x).argmax(1)))
    assert "stripped" in result.notes[0]


@pytest.mark.parametrize("activation", [torch.sigmoid, torch.tanh])
def test_squashed_scores_that_cannot_be_stripped_are_attacked_as_log_odds(activation):
    logits = Then(mlp(), lambda z: z / 6)
    model = Then(logits, lambda z: (activation(z) + activation(z)) / 2)
    result = evaluate(model)
    assert_matches(result, fgsm(logits))
    assert "log-odds" in result.notes[0]
    assert_matches(evaluate(model, model_settings={"returns": "logits"}), fgsm(model))


def test_a_head_that_reverses_the_order_is_not_stripped():
    model = Then(mlp(), lambda z: (-z / 6).tanh() * -1)
    result = evaluate(model)
    assert_matches(result, fgsm(lambda images: model.network(images) / 6))
    assert STRIPPED_NOTE not in " ".join(result.notes)


@pytest.mark.parametrize("classes", [[*range(1, 11)], range(1, 11), np.arange(1, 11), np.arange(1.0, 11)])
def test_classes_may_be_numbers_in_python(classes):
    assert_matches(evaluate(mlp(), labels=LABELS + 1, data_settings={"classes": classes}), fgsm(mlp()))


def test_a_backbone_under_no_grad_is_named_as_the_cause_of_a_black_box():
    network = mlp()
    with pytest.raises(HarnessError, match=r"no gradient reaches its input, as with torch\.no_grad"):
        evaluate(Then(Then(nn.Identity(), torch.no_grad()(network[:3].forward)), network[3]))
    network[:3].requires_grad_(False)
    assert_matches(evaluate(network), fgsm(network))


def test_the_accuracy_under_a_setting_that_was_found_is_of_all_samples_judged():
    network, images, labels = mlp(), TRAIN_IMAGES[-300:], TRAIN_LABELS[-300:]
    accuracy = (network(images).argmax(1) == labels).float().mean()
    with pytest.raises(HarnessError, match=rf"model\.range=\[1,0\] it gets {accuracy:.0%}"):
        evaluate(Then(Then(nn.Identity(), lambda x: 1 - x), network), images, labels)


@pytest.mark.parametrize("compress", [0, 3])
def test_a_joblib_file_is_not_called_damaged(compress):
    joblib.dump(DecisionTreeClassifier(), "tree.joblib", compress=compress)
    with pytest.raises(HarnessError, match=r"is a pickle or joblib file.*trust=true"):
        loaded(Path("tree.joblib"))


@pytest.mark.parametrize(
    ("row", "last", "settings"),
    [
        ([1e7, 1e7 + 0.3], nn.Identity(), {}),
        ([1, 1 + 1e-12], nn.Identity(), {}),
        ([0, 1e-60], nn.Identity(), {}),
        ([1e60, 2e60], nn.Identity(), {}),
        ([0.5 - 1e-10, 0.5 + 1e-10], nn.Identity(), {"returns": "probabilities"}),
        ([1e7, 1e7 + 0.3, 1e9], nn.Identity(), {"classes": [0, 1]}),
        # The probability is 0.802, and would be 0.731 in float32.
        ([1e7, 1e7 + 1.4], nn.Identity(), {"threshold": 0.78}),
        ([1e7, 1e7 + 1.4], nn.Softmax(1), {"threshold": 0.78}),
    ],
)
def test_a_decision_in_float64_stands(row, last, settings):
    layer = nn.Linear(IMAGES[0].numel(), len(row)).double().requires_grad_(False)
    layer.weight.zero_(), layer.bias.copy_(torch.tensor(row, dtype=torch.float64))
    model = adapted(nn.Sequential(nn.Flatten(), layer, last), **settings).classifier
    logits = model.logits(torch.as_tensor(IMAGES[:1]))
    assert logits.isfinite().all() and logits.argmax() == 1
