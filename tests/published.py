"""Two published MNIST models, from state dicts in `models/` under the data folder."""

import torch
from torch import nn

from harness.training.frameworks.torch_inference import tuned_classifier


def trades(folder):
    """Zhang et al. 2019: `trades_mnist_smallcnn.pt`."""
    convolutions = [(1, 32), (32, 32), (32, 64), (64, 64)]
    layers = []
    for index, (inputs, outputs) in enumerate(convolutions):
        layers += [nn.Conv2d(inputs, outputs, 3), *[nn.MaxPool2d(2)] * (index % 2), nn.ReLU()]
    head = [nn.Linear(1024, 200), nn.ReLU(), nn.Linear(200, 200), nn.ReLU(), nn.Linear(200, 10)]
    return _loaded(nn.Sequential(*layers, nn.Flatten(), *head), folder / "models" / "trades_mnist_smallcnn.pt")


def convex(folder):
    """Wong and Kolter 2018: `convex_mnist.pth`."""
    body = [nn.Conv2d(1, 16, 4, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 4, 2, 1), nn.ReLU(), nn.Flatten()]
    head = [nn.Linear(1568, 100), nn.ReLU(), nn.Linear(100, 10)]
    return _loaded(nn.Sequential(*body, *head), folder / "models" / "convex_mnist.pth")


def as_classifier(network):
    return tuned_classifier(network, "cpu")


def _loaded(network, path):
    saved = torch.load(path, map_location="cpu", weights_only=True)
    network.load_state_dict(dict(zip(network.state_dict(), saved.values(), strict=True)))
    return network.eval().requires_grad_(False)
