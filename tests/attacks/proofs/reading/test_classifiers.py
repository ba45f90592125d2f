"""The models that the harness trains, as networks. Each framework's own logits are the oracle."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from harness.attacks.proofs.reading.classifiers import read_classifier
from harness.runner.models import train
from harness.training.architectures import Architecture
from harness.training.frameworks import FRAMEWORKS
from harness.training.layers import BatchNorm, Conv, Dense, GlobalAveragePool, MaxPool, Relu, Residual
from harness.training.weights import initial_weights
from tests.support import matrix

BLOCK = Residual((Conv("body", 3, 3, 3, padding=1, bias=False), BatchNorm("norm", 3)))
LAYERS = Conv("first", 1, 3, 3), MaxPool(), Relu(), BLOCK, Relu(), GlobalAveragePool(), Dense("last", 3, 4)


@pytest.mark.parametrize("framework", matrix(FRAMEWORKS, quick=["torch"]))
def test_a_trained_model_is_read_in_every_framework(framework, monkeypatch):
    architecture, generator = Architecture((1, 8, 8), LAYERS), np.random.default_rng(0)
    weights = initial_weights(architecture, 0)
    weights = {name: each + generator.random(each.shape, np.float32) / 4 for name, each in weights.items()}
    monkeypatch.setattr(train, "architecture_of", lambda *_: architecture)
    workspace, spec = SimpleNamespace(device_for=lambda spec: "cpu"), SimpleNamespace(framework=framework)
    model = train.trained_classifier(workspace, spec, SimpleNamespace(shape=(1, 8, 8), outputs=4), weights)
    images = torch.from_numpy(generator.random((8, 1, 8, 8), np.float32))
    torch.testing.assert_close(read_classifier(model, images[:1]).network(images).float(), model.logits(images))
