"""Five published models, from state dicts in `models/` under the data folder."""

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
    return _loaded(_two_convolutions(1, 28), folder / "models" / "convex_mnist.pth")


def mnist_cnn_a(folder):
    """Dathathri et al. 2020: `mnist_cnn_a_adv.pth`."""
    return _loaded(_two_convolutions(1, 28), folder / "models" / "mnist_cnn_a_adv.pth")


def cifar_cnn_a(folder):
    """Dathathri et al. 2020: `cifar_cnn_a_adv.pth`."""
    network = _loaded(_two_convolutions(3, 32), folder / "models" / "cifar_cnn_a_adv.pth")
    return nn.Sequential(_Normalise([125.3, 123.0, 113.9], [63.0, 62.1, 66.7]), *network).eval()


def cifar_resnet2b(folder):
    """Wang et al. 2021: `cifar_resnet2b.pth`."""
    body = [nn.Conv2d(3, 8, 3, 2, 1), nn.ReLU(), _Residual(8, 16, 2), _Residual(16, 16, 1), nn.Flatten()]
    network = nn.Sequential(*body, nn.Linear(1024, 100), nn.ReLU(), nn.Linear(100, 10))
    normalise = _Normalise([125.307, 122.961, 113.8575], [63.0105, 62.0925, 66.708])
    return nn.Sequential(normalise, *_loaded(network, folder / "models" / "cifar_resnet2b.pth")).eval()


def as_classifier(network):
    return tuned_classifier(network, "cpu")


class _Normalise(nn.Module):
    def __init__(self, mean, deviation):
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1) / 255)
        self.register_buffer("deviation", torch.tensor(deviation).view(-1, 1, 1) / 255)

    def forward(self, images):
        return (images - self.mean) / self.deviation


class _Residual(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(inputs, outputs, 3, stride, 1), nn.ReLU(), nn.Conv2d(outputs, outputs, 3, 1, 1)
        )
        self.shortcut = nn.Conv2d(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, features):
        return (self.body(features) + self.shortcut(features)).relu()


def _two_convolutions(channels, side):
    body = [nn.Conv2d(channels, 16, 4, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 4, 2, 1), nn.ReLU(), nn.Flatten()]
    return nn.Sequential(*body, nn.Linear(32 * (side // 4) ** 2, 100), nn.ReLU(), nn.Linear(100, 10))


def _loaded(network, path):
    saved = torch.load(path, map_location="cpu", weights_only=True)
    saved = saved.get("state_dict", saved)
    network.load_state_dict(dict(zip(network.state_dict(), saved.values(), strict=True)))
    return network.eval().requires_grad_(False)
