"""scikit-learn's multi-layer perceptron."""

import copy
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from harness.attacks.proofs.network.graph import Network
from harness.domains.table.exact.refusal import cannot_encode

PERCEPTRON = "MLPClassifier"


def from_perceptron(model: Any) -> Network:
    """Return the network of its raw scores. With two classes, the score of the first is 0."""
    if model.activation not in ("relu", "identity"):
        raise cannot_encode(f"an {PERCEPTRON} with the activation {model.activation}", "It takes relu.")
    # NumPy computes in the finer of the inputs' type and the weights'.
    is_fine = all(weights.dtype == np.float64 for weights in model.coefs_)
    network = Network(len(model.coefs_[0]), torch.float64 if is_fine else torch.float32)
    for depth, (weights, biases) in enumerate(zip(model.coefs_, model.intercepts_, strict=True)):
        if depth and model.activation == "relu":
            network.relu(network.output)
        network.dense(network.output, torch.tensor(weights.T), torch.tensor(biases))
    if model.n_outputs_ == 1:
        network.pick(network.output, torch.tensor([-1, 0]))
    return network


def raw_scores(model: Any, inputs: Any) -> NDArray[Any]:
    """Return what the library itself puts into its last activation, for which it has no method."""
    bare = copy.copy(model)
    bare.out_activation_ = "identity"
    return bare.predict_proba(inputs)[:, -model.n_outputs_ :]
