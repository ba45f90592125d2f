"""The grid's models, with their samples and budgets. The published ones are in `models/` under HARNESS_DATA_DIR."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.grid import imagenet
from benchmarks.timing import BRIEF_RESNET, STORE, trained
from harness.core.budgets import Norm
from harness.domains.image.data.named import open_dataset
from harness.domains.image.dataset import ImageSplit
from harness.protocol.order import sample_order
from harness.training.frameworks.torch import build
from tests import published

FOLDER = Path(os.environ.get("HARNESS_DATA_DIR", "."))
CACHE = STORE / "grid"
PAIR_TRAINING_STEPS = 1500


@dataclass(frozen=True)
class Subject:
    load: Callable[[Path], nn.Module]
    dataset: str
    samples: int
    # At each, robust accuracy lies between 10% and 90%.
    budgets: dict[Norm, tuple[float, ...]]

    @cached_property
    def module(self) -> nn.Module:
        return self.load(FOLDER)

    @cached_property
    def split(self) -> ImageSplit:
        if self.dataset == "photos":
            # The photos have no labels, so the model's own answers count.
            pixels = imagenet.photos().contiguous()
            return ImageSplit(pixels.numpy(), self.module(pixels / 255).argmax(1).numpy())
        test = open_dataset("mnist" if self.dataset == "pairs" else self.dataset).test
        ids = sample_order(len(test), 0)[: self.samples * (2 if self.dataset == "pairs" else 1)]
        images, labels = torch.from_numpy(test.inputs(ids)), torch.from_numpy(test.labels[ids])
        if self.dataset == "pairs":
            images, labels = _side_by_side(images, labels)
        return ImageSplit(np.rint(255 * images.numpy()).astype(np.uint8), labels.numpy())


def _side_by_side(digits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    return torch.cat([digits[::2], digits[1::2]], 3), 10 * labels[::2] + labels[1::2]


def _resnet20(folder: Path) -> nn.Module:
    model = trained(*BRIEF_RESNET)
    return build(model.architecture, model.weights).eval().requires_grad_(False)


def _pair_reader(folder: Path) -> nn.Module:
    """Has 100 classes: the number that two digits make."""
    torch.manual_seed(0)
    body = [nn.Conv2d(1, 16, 4, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 4, 2, 1), nn.ReLU(), nn.Flatten()]
    network = nn.Sequential(*body, nn.Linear(32 * 7 * 14, 128), nn.ReLU(), nn.Linear(128, 100))
    path = CACHE / "pairs.pt"
    if not path.exists():
        train = open_dataset("mnist").train
        optimiser = torch.optim.Adam(network.parameters(), 0.002)
        for ids in np.random.default_rng(0).integers(len(train), size=(PAIR_TRAINING_STEPS, 128)):
            images, labels = _side_by_side(torch.from_numpy(train.inputs(ids)), torch.from_numpy(train.labels[ids]))
            optimiser.zero_grad()
            nn.functional.cross_entropy(network(images), labels).backward()
            optimiser.step()
        CACHE.mkdir(parents=True, exist_ok=True)
        torch.save(network.state_dict(), path)
    network.load_state_dict(torch.load(path, weights_only=True))
    return network.eval().requires_grad_(False)


def _budgets(*pairs: tuple[float, float]) -> dict[Norm, tuple[float, ...]]:
    return dict(zip(("linf", "l2", "l1", "l0"), pairs, strict=True))


def _linf_in_255ths(linf: tuple[float, float], *others: tuple[float, float]) -> dict[Norm, tuple[float, ...]]:
    return _budgets((linf[0] / 255, linf[1] / 255), *others)


SUBJECTS = {
    "mnist_cnn_a": Subject(published.mnist_cnn_a, "mnist", 100, _budgets((0.3, 0.32), (1.5, 1.75), (3, 5), (2, 4))),
    "cifar_cnn_a": Subject(published.cifar_cnn_a, "cifar10", 100, _linf_in_255ths((2, 6), (0.3, 0.8), (4, 10), (1, 4))),
    "trades": Subject(published.trades, "mnist", 50, _budgets((0.335, 0.35), (1.5, 1.85), (5, 7.5), (5, 8))),
    # These confirm what was tuned on the first three.
    "convex": Subject(published.convex, "mnist", 100, _budgets((0.15, 0.165), (1.25, 1.5), (3, 4), (2, 4))),
    "pairs": Subject(_pair_reader, "pairs", 100, _budgets((0.04, 0.06), (0.7, 1.1), (4, 7), (3, 6))),
    "resnet2b": Subject(published.cifar_resnet2b, "cifar10", 100, _linf_in_255ths((4, 8), (0.3, 0.7), (2, 4), (1, 3))),
    "resnet20": Subject(_resnet20, "cifar10", 50, _linf_in_255ths((1, 1.25), (0.15, 0.2), (2, 3), (1, 2))),
}
# AutoAttack takes up to a quarter of an hour for each photo that holds.
LARGE_SUBJECTS = {
    "resnet50": Subject(imagenet.resnet50, "photos", 8, {"linf": (0.2 / 255, 0.25 / 255)}),
    "vit": Subject(imagenet.vit_tiny, "photos", 8, {"linf": (0.25 / 255,)}),
}
