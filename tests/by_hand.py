"""Small models on scikit-learn's digits, and FGSM in plain torch as the oracle for what the harness reports."""

import copy
from functools import cache

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn

import harness

EPS = 0.08
_PIXELS, _LABELS = load_digits(return_X_y=True)
_IMAGES = torch.tensor(_PIXELS / 16, dtype=torch.float32).view(-1, 1, 8, 8)
IMAGES, LABELS = _IMAGES[:100], torch.tensor(_LABELS[:100])
TRAIN_IMAGES, TRAIN_LABELS = _IMAGES[100:], torch.tensor(_LABELS[100:])


class Then(nn.Module):
    """A network, and a function of its outputs."""

    def __init__(self, network, function):
        super().__init__()
        self.network, self.function = network, function

    def forward(self, images):
        return self.function(self.network(images))


def trained(model, images=TRAIN_IMAGES, labels=TRAIN_LABELS, steps=60, lr=0.02):
    optimiser = torch.optim.Adam(model.parameters(), lr)
    for _ in range(steps):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(images[:500]), labels[:500]).backward()
        optimiser.step()
    optimiser.zero_grad()
    return model.eval()


def mlp(seed=0):
    return copy.deepcopy(_trained_mlp(seed))


@cache
def _trained_mlp(seed):
    torch.manual_seed(seed)
    return trained(nn.Sequential(nn.Flatten(), nn.Linear(64, 24), nn.ReLU(), nn.Linear(24, 10)))


def fgsm(logits, images=IMAGES, labels=LABELS, eps=EPS, predict=None):
    """The samples that are classified correctly, and those that still are after one step."""
    predict = predict or (lambda batch: logits(batch).argmax(1))
    inputs = images.clone().requires_grad_()
    scores = logits(inputs).double()
    # Cross-entropy, scaled per sample so that it cannot vanish.
    others = scores.scatter(1, labels[:, None], -torch.inf).logsumexp(1)
    (gradient,) = torch.autograd.grad((others - scores.gather(1, labels[:, None])[:, 0]).sum(), inputs)
    right = predict(images) == labels
    return right, right & (predict((images + eps * gradient.sign()).clamp(0, 1)) == labels)


def evaluate(model, images=IMAGES, labels=LABELS, attack="fgsm", eps=EPS, **options):
    return harness.evaluate(model, images, labels, attack=attack, eps=eps, **{"repeats": 1, **options})


def assert_matches(result, expected):
    """Sample by sample. The attack must have broken some and not all, or the comparison would show little."""
    right, held = expected
    status = result.outcomes.set_index("sample")["status"].sort_index().to_numpy()
    np.testing.assert_array_equal(status != "clean_error", right)
    np.testing.assert_array_equal(status == "held", held)
    np.testing.assert_array_equal(status == "broken", right & ~held)
    assert 0 < held.sum() < right.sum()
