"""A linear model of four labels on tiny images, with the closed form of each goal on it."""

import numpy as np
import torch
from scipy.optimize import linprog
from scipy.special import expit, logit
from torch import nn

import harness

NAMES = ["toxic", "insult", "threat", "spam"]
RANDOM = np.random.default_rng(0)
X = RANDOM.uniform(0.3, 0.7, (400, 1, 2, 8)).astype(np.float32)
FLAT = X.reshape(len(X), -1).astype(float)
# The labels differ in scale, so the nearest to its threshold is not always the easiest to flip.
WEIGHTS = (RANDOM.normal(0, 6, (4, 16)) * [[1], [2], [0.5], [1]]).astype(np.float32)
BIASES = (-WEIGHTS.sum(1) / 2 + [1, 1, -1, -2]).astype(np.float32)
LOGITS = FLAT @ WEIGHTS.T + BIASES
Y = (RANDOM.random(LOGITS.shape) < expit(4 * LOGITS)).astype(int)
EPS = 0.008


def network(*after):
    layer = nn.Linear(16, len(NAMES))
    layer.weight.data, layer.bias.data = torch.tensor(WEIGHTS), torch.tensor(BIASES)
    return nn.Sequential(nn.Flatten(), layer, *after).eval()


def logits_of(images):
    return np.reshape(images, (len(images), -1)).astype(float) @ WEIGHTS.T + BIASES


def leads_at(thresholds=0.5):
    return LOGITS - logit(thresholds)


def holds_against_any_flip(eps=EPS, thresholds=0.5, order=1):
    """`order` is that of the dual norm."""
    return (leads_at(thresholds) * (2 * Y - 1) > eps * np.linalg.norm(WEIGHTS, order, axis=1)).all(1)


def least_lead(row, labels, eps=EPS, thresholds=0.5):
    """Return how low the highest lead among these labels can be brought in L∞, by a linear program."""
    rows = np.c_[WEIGHTS[labels], -np.ones(len(labels))]
    bounds = [(-eps, eps)] * 16 + [(None, None)]
    return linprog(np.eye(17)[-1], rows, -leads_at(thresholds)[row, labels], bounds=bounds).fun


def evaluated(model, x=X, y=Y, *, model_settings=(), **options):
    options = {"samples": "all", "repeats": 1, "data_settings": {"classes": NAMES}} | options
    if "@" not in str(options.get("attack")):
        options.setdefault("eps", EPS)
    return harness.evaluate(model, x, y, model_settings={"multi_label": True, **dict(model_settings)}, **options)


def ids_with(result, status):
    return sorted(result.outcomes["sample"][result.outcomes["status"] == status])


def assert_held(result, holds):
    """Assert that the attacked samples which held are those that the closed form flags, and that not all did."""
    assert holds[ids_with(result, "held")].all() and not holds[ids_with(result, "broken")].any()
    assert set(result.outcomes["status"]) - {"clean_error"} == {"held", "broken"}


def named(rows):
    return [tuple(np.array(NAMES)[np.asarray(row, bool)].tolist()) for row in rows]
