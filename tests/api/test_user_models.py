"""Users' models in memory, with the mistakes that users make. Each is compared with its plain twin."""

import copy
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import harness
from harness import HarnessError
from harness.training.frameworks import load_framework
from harness.training.frameworks.torch import build


class Wrapped(nn.Module):
    def __init__(self, network, before=lambda x: x, after=lambda x: x):
        super().__init__()
        self.network, self.before, self.after = network, before, after

    def forward(self, inputs):
        return self.after(self.network(self.before(inputs)))


@pytest.fixture(scope="module")
def net(lenet):
    return build(*lenet).eval()


@pytest.fixture(scope="module")
def data(digits):
    return digits.test.pixels[::8], digits.test.labels[::8]


def evaluated(model, data, attack="fgsm", eps=0.1, **options):
    return harness.evaluate(model, *data, attack=attack, eps=eps, **{"repeats": 1, **options})


def statuses(result):
    return result.outcomes["status"].to_numpy()


def refused(model, data, *phrases, **options):
    with pytest.raises(HarnessError) as raised:
        evaluated(model, data, **options)
    assert all(phrase in str(raised.value) for phrase in phrases), raised.value


@pytest.fixture(scope="module")
def plain(net, data):
    return evaluated(net, data)


def test_the_result_is_that_of_fgsm_written_out_and_nothing_is_written(plain, net, data):
    inputs, labels = torch.tensor(data[0] / 255, dtype=torch.float32, requires_grad=True), torch.tensor(data[1])
    logits = net(inputs)
    (gradient,) = torch.autograd.grad(nn.functional.cross_entropy(logits.double(), labels), inputs)
    right = logits.argmax(1) == labels
    held = right & (net((inputs + 0.1 * gradient.sign()).clamp(0, 1)).argmax(1) == labels)
    assert (plain.clean_accuracy, plain.robust_accuracy) == (right.sum().item() / 125, held.sum().item() / 125)
    assert plain.success_rate_interval[0] < plain.success_rate < plain.success_rate_interval[1]
    assert set(plain.outcomes.query("status == 'held'")["sample"]) == set(held.nonzero()[:, 0].tolist())
    assert evaluated(net, data).name == plain.name and not list(Path().iterdir())
    assert all(each.requires_grad and each.grad is None for each in net.parameters())


@pytest.mark.parametrize(
    "activation",
    [lambda z: z.softmax(1), lambda z: z.log_softmax(1), lambda z: z.softmax(1).log(), lambda z: z.sigmoid()],
    ids=["softmax", "log-softmax", "log of softmax", "sigmoid"],
)
def test_a_final_softmax_is_stripped(plain, net, data, activation):
    result = evaluated(Wrapped(net, after=activation), data)
    assert "stripped" in result.notes[0]
    assert (statuses(result) == statuses(plain)).all()


def test_probabilities_that_cannot_be_stripped_are_flagged_when_they_underflow(plain, net, data):
    def by_hand(logits):
        powers = (logits - logits.amax(1, keepdim=True)).exp()
        return powers / powers.sum(1, keepdim=True)

    mild, sharp = (evaluated(Wrapped(net, after=lambda z, k=k: by_hand(k * z)), data) for k in (1, 100))
    assert "clamped" in mild.notes[0] and not mild.warnings and (statuses(mild) == statuses(plain)).mean() > 0.98
    assert any("underflow" in each for each in sharp.warnings) and sharp.robust_accuracy <= plain.robust_accuracy


@pytest.mark.parametrize("attack", ["fgsm", "pgd"])
def test_huge_logits_change_no_rate(net, data, attack):
    usual, scaled = (evaluated(each, data, attack) for each in (net, Wrapped(net, after=lambda z: z * 1e4)))
    assert scaled.success_rate == pytest.approx(usual.success_rate, abs=0.025) and not scaled.attack_failed_rate


def test_one_sigmoid_output_is_two_classes(net, digits):
    rows = np.flatnonzero(np.isin(digits.test.labels, (3, 5)))[::4]
    pair = digits.test.pixels[rows], digits.test.labels[rows] == 5
    heads = (lambda z: z[:, [3, 5]], lambda z: (z[:, 5:6] - z[:, 3:4]).sigmoid(), lambda z: z[:, 5] - z[:, 3])
    two, *single = (evaluated(Wrapped(net, after=head), pair, "pgd") for head in heads)
    assert 0 < two.success_rate < 1 and all((statuses(each) == statuses(two)).all() for each in single)


@pytest.mark.parametrize(("classes", "attack"), [((3, 5), "apgd_dlr"), ((3, 5, 8), "apgd_t")])
def test_a_loss_that_needs_more_classes_is_replaced(net, digits, classes, attack):
    rows = np.flatnonzero(np.isin(digits.test.labels, classes))[::8]
    few, model = (digits.test.pixels[rows], digits.test.labels[rows]), Wrapped(net, after=lambda z: z[:, list(classes)])
    pgd, apgd = (
        evaluated(model, few, each, attack_settings={"steps": 20}, data_settings={"classes": list(map(str, classes))})
        for each in ("pgd", attack)
    )
    assert "margin" in apgd.notes[0] and apgd.success_rate >= pgd.success_rate - 0.05 > 0


@pytest.mark.parametrize(
    ("undo", "settings"),
    [
        (lambda x: x * 0.5 + 0.25, {"mean": 0.25, "std": 0.5}),
        (lambda x: x / 255, {"range": [0, 255]}),
        (lambda x: (x + 1) / 2, {"range": [-1, 1]}),
        (lambda x: x.permute(0, 3, 1, 2), {"layout": "nhwc"}),
        (lambda x: x.view(-1, 784).mm(torch.eye(784)).view(-1, 1, 28, 28), {"layout": "flat"}),
        (lambda x: x[:, 2:] * 2 + 0.5, {"channels": 3, "bgr": True, "mean": [9, 9, 0.5], "std": [1, 1, 2]}),
    ],
)
def test_preprocessing_is_inside_the_model_so_the_budget_stays_in_pixels(plain, net, data, undo, settings):
    result = evaluated(Wrapped(net, before=undo), data, model_settings=settings)
    assert (statuses(result) == statuses(plain)).mean() > 0.98
    assert result.outcomes.query("status == 'broken'")["distance"].max() == pytest.approx(0.1)


def test_a_keras_model_gets_the_same_outcomes(plain, lenet, data):
    assert (statuses(evaluated(load_framework("tensorflow").build(*lenet), data)) == statuses(plain)).all()


def test_a_model_can_resize(net, data, plain):
    large = data[0].repeat(2, 2).repeat(2, 3), data[1]
    refused(net, large, "1×56×56", "model.resize")
    assert evaluated(net, large, model_settings={"resize": 28}).clean_accuracy > plain.clean_accuracy - 0.05


def test_a_model_in_training_mode_is_evaluated_in_inference_mode_and_left_as_it_was(plain, net, data):
    model = nn.Sequential(nn.BatchNorm2d(1, eps=1e-12), nn.Dropout(0.5), copy.deepcopy(net)).train()
    result = evaluated(model, data)
    assert (statuses(result) == statuses(plain)).all() and not result.notes
    assert all(each.training for each in model.modules()) and model[0].num_batches_tracked == 0


def test_a_model_that_stays_random_is_flagged(net, data):
    noisy = evaluated(Wrapped(net, before=lambda x: nn.functional.dropout(x, 0.1)), data, attack_settings={"eot": 1})
    assert "random" in noisy.notes[0] and "random" in noisy.warnings[0]


def test_wrong_preprocessing_stops_before_any_attack_and_names_the_fix(net, data):
    wants_bytes = Wrapped(net, before=lambda x: x / 255)
    refused(wants_bytes, data, "near chance", "with model.range=[0,255] it gets 9", "model.mean", "dataset.classes")
    refused(Wrapped(net, before=lambda x: x / 60), data, "Found: with model.range=[0,255]")
    refused(Wrapped(net, after=lambda z: z[:, [1, 2, 3, 4, 5, 0, 6, 7, 8, 9]]), data, "far less than it could")
    refused(Wrapped(net, after=lambda z: z.roll(1, 1)), data, "classes in another order")
    refused(net, (data[0], data[1] + 1), "out of range", "dataset.classes")
    assert evaluated(wants_bytes, data, min_accuracy=0).clean_accuracy < 0.3


def test_without_a_budget_to_spend_robust_accuracy_is_clean_accuracy(net, data):
    result = evaluated(net, data, "pgd", 0)
    assert (result.robust_accuracy, result.success_rate) == (result.clean_accuracy, 0)


def test_budgets_as_people_type_them(net, data):
    assert [evaluated(net, data, eps=each).attack for each in ("8/255", 8 / 255, 0.031)] == ["fgsm@8/255"] * 2 + [
        "fgsm@0.031"
    ]
    refused(net, data, "8/255", eps=8)
    refused(net, data, "no default budget", "attack.eps", eps=None)


def test_a_black_box_says_which_attacks_work_and_gets_the_same_outcomes(net, data):
    def scores(batch):
        assert isinstance(batch, np.ndarray)
        return net(torch.from_numpy(batch)).softmax(1).detach().numpy()

    def labels(batch):
        return scores(batch).argmax(1).tolist()

    refused(scores, data, "needs gradients", "square", "boundary")
    refused(Wrapped(net, after=torch.Tensor.detach), data, "needs gradients")
    refused(labels, data, "needs scores", "hop_skip_jump", attack="square")
    white, *black = (
        evaluated(each, data, "boundary", 5, samples=20, attack_settings={"steps": 30})
        for each in (net, scores, labels)
    )
    assert 0 < white.success_rate < 1 and all((statuses(each) == statuses(white)).all() for each in black)


def test_several_outputs_need_choosing(plain, net, data):
    both = Wrapped(net, after=lambda z: (z[:, :4], z))
    refused(both, data, "model.output")
    assert (statuses(evaluated(both, data, model_settings={"output": 1})) == statuses(plain)).all()


def test_large_data_is_streamed_in_batches(net):
    images, largest = np.full((60, 3, 160, 160), 128, np.uint8), []
    shrink = nn.AdaptiveAvgPool2d(28)
    model = Wrapped(net, before=lambda x: largest.append(len(x)) or shrink(x[:, :1]))
    assert evaluated(model, (images, np.arange(60) % 2), min_accuracy=0).clean_accuracy <= 0.5
    assert max(largest) <= 16


def test_with_a_store_the_results_can_be_compared(net, data, blank):
    rates = {
        name: evaluated(model, data, name=name, store="mlruns").robust_accuracy
        for name, model in (("plain", net), ("dim", Wrapped(net, before=lambda x: x / 2)))
    }
    worst_case = harness.compare(store="mlruns").worst_case
    assert dict(zip(worst_case["model"], worst_case["robust_accuracy"], strict=True)) == rates
    refused(Wrapped(net, before=lambda x: x / 3), data, "stands for a model", name="dim", store="mlruns")
