"""Goals as layers. The oracle is the classifier's own answer, on a model whose scores are its pixels, scaled."""

import itertools

import pytest
import torch
from torch import nn

from harness.attacks.proofs import goals
from harness.attacks.proofs.checked import CheckedNetwork
from harness.attacks.proofs.network.graph import Network
from harness.attacks.proofs.values import Value
from harness.domains.evasion import with_evasion
from harness.protocol.goal import Flip, Misclassify, Target
from harness.runner.models.thresholds import as_asked
from tests.models.support import adapted, dataset_of
from tests.support import matrix

CLASSES = 5
LAYERS = {"": nn.Identity(), "softmax": nn.Softmax(1), "log": nn.LogSoftmax(1), "sigmoid": nn.Sigmoid()}
GENERATOR = torch.Generator().manual_seed(0)
# Ordinary scores, near ties, and scores that saturate any activation. A pixel of 0.5 is a score of 0.
SPREADS = torch.tensor([0.02, 1e-7, 0.5]).repeat_interleave(1500)[:, None]
PIXELS = (0.5 + SPREADS * (2 * torch.rand(len(SPREADS), CLASSES, generator=GENERATOR) - 1)).view(-1, 1, 1, CLASSES)
ORDINARY = slice(1500)


class Scores(nn.Module):
    def __init__(self, outputs):
        super().__init__()
        self.outputs = outputs

    def forward(self, images):
        return (images.flatten(1)[:, : self.outputs] - 0.5) * 250


def model_and_split(activation, outputs, evade=(), **settings):
    classes = len(settings.get("classes", ())) or max(2, outputs)
    if settings.get("multi_label"):
        dataset = dataset_of(PIXELS[:32], torch.ones(32, classes), multi_label=True)
    else:
        dataset = dataset_of(PIXELS[:32], torch.arange(32) % classes)
    model = adapted(nn.Sequential(Scores(outputs), LAYERS[activation]), dataset=dataset, **settings).classifier
    if evade:
        dataset = with_evasion(dataset, dataset.source.model_copy(update={"evade": tuple(map(str, evade))}))
    return as_asked(model, dataset), dataset.test


def assert_safe_where_the_model_is(model, split, each_goal):
    checked, logits = CheckedNetwork(model, PIXELS, split), model.logits(PIXELS)
    ends = torch.zeros(1, 1, CLASSES).double(), torch.ones(1, 1, CLASSES).double()
    for goal in each_goal:
        seems_safe = (checked.for_goal(goal, *ends, PIXELS[:1])(PIXELS) > 0).all(1)
        is_safe = ~goal.reached(logits)
        assert not (seems_safe & ~is_safe).any()
        assert (is_safe & ~seems_safe)[ORDINARY].float().mean() < 0.01


def class_goals(classes):
    return [kind(torch.tensor([label])) for kind in (Misclassify, Target) for label in classes]


@pytest.mark.parametrize("activation", matrix(LAYERS, quick=["sigmoid"]))
@pytest.mark.parametrize("settings", [{}, {"classes": ("3", "0", "1")}, {"evade": (1, 2)}], ids=str)
def test_the_top_class(activation, settings):
    model, split = model_and_split(activation, CLASSES, multi_label=False, **settings)
    assert_safe_where_the_model_is(model, split, class_goals(range(2)))


@pytest.mark.parametrize(
    ("activation", "settings"),
    [
        *itertools.product(["", "sigmoid"], [{}, {"classes": ("1", "0")}, {"threshold": 0.9}, {"threshold": 1e-4}]),
        ("", {"threshold": -2.5}),
        ("", {"threshold": 0.7, "returns": "logits", "classes": ("1", "0")}),
    ],
    ids=str,
)
def test_one_output(activation, settings):
    assert_safe_where_the_model_is(*model_and_split(activation, 1, **settings), class_goals(range(2)))


@pytest.mark.parametrize("activation", matrix(["", "softmax", "log"], quick=["softmax"]))
@pytest.mark.parametrize(
    "settings",
    [
        {"outputs": 2, "threshold": 0.999},
        {"outputs": CLASSES, "threshold": 0.2, "flagged": (1,)},
        {"outputs": CLASSES, "threshold": 0.9, "flagged": (1, 3), "evade": (1, 3)},
        {"outputs": CLASSES, "threshold": 0.3, "flagged": (1,), "evade": (0, 1)},
        {"outputs": CLASSES, "threshold": 0.6, "flagged": (0,), "classes": ("4", "2", "1")},
    ],
    ids=str,
)
def test_a_threshold_on_a_probability(activation, settings):
    model, split = model_and_split(activation, multi_label=False, **settings)
    assert_safe_where_the_model_is(model, split, class_goals(range(2)))


@pytest.mark.parametrize("activation", matrix(["", "sigmoid"], quick=["sigmoid"]))
@pytest.mark.parametrize("settings", [{}, {"threshold": 0.8}, {"threshold": 0.01, "classes": ("4", "0", "2")}], ids=str)
def test_labels(activation, settings):
    model, split = model_and_split(activation, CLASSES, multi_label=True, **settings)
    truths = (torch.rand(3, len(split.label_names), generator=GENERATOR) < 0.5).split(1)
    assert_safe_where_the_model_is(model, split, map(Flip.of, truths))
    hiding = model_and_split(activation, CLASSES, (0, 2), multi_label=True, **settings)
    assert_safe_where_the_model_is(*hiding, [Misclassify(torch.tensor([1]))])


def test_the_bounds_on_log_sum_exp_hold_and_are_close():
    pairs = torch.stack([torch.zeros(40_001), torch.linspace(-20, 20, 40_001)], 1).double()
    many = 3 * torch.randn(2000, 7, generator=GENERATOR, dtype=torch.float64)
    for scores, levels in ((pairs, 1), (many, 3)):
        for shift, side in ((0, 1), (-goals.CHORD_GAP, -1)):
            bound = goals._log_sum_exp(Value(Network(scores.shape[1]), 0), shift).as_output()(scores)[:, 0]
            slack = side * (bound - scores.logsumexp(1))
            assert slack.min() > -1e-12 and slack.max() <= levels * goals.CHORD_GAP
