"""`attack=strongest` on models that are built to mislead. Each decides as a linear one, so the truth is known."""

import sys
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.beside_reference import survivors
from benchmarks.scoreboard import Scoreboard
from harness.core.budgets import Norm
from harness.domains.image.attacks.strongest import StrongestOnImages
from harness.domains.image.data.named import open_dataset
from harness.domains.image.dataset import ImageSplit
from harness.protocol.order import sample_order
from tests.attacks.helpers import highest_leads

SAMPLES = 100
BUDGETS: dict[Norm, float] = {"linf": 0.05, "l2": 0.9, "l1": 8, "l0": 8}
RIDGE = 3000
# In the units of the logits, whose usual margin is about 4.
LOGIT_SCALE = 10


def _gaps(logits: Tensor) -> Tensor:
    return logits - logits.amax(1, keepdim=True)


DISGUISES: dict[str, Callable[[nn.Module, Tensor], Tensor]] = {
    "plain": lambda model, images: model(images),
    "ripples": lambda model, images: model(images + 0.0002 * torch.sin(50_000 * images)),
    "rounding": lambda model, images: model((images * 4080).round() / 4080),
    "plateau": lambda model, images: _gaps(model(images)).clamp_min(-0.5),
    "saturation": lambda model, images: (20 * _gaps(model(images))).tanh(),
    "tiny scores": lambda model, images: 1e-9 * model(images),
    "random noise": lambda model, images: model(images) + 0.1 * torch.randn(len(images), 10),
}


class Disguised(nn.Module):
    def __init__(self, model: nn.Module, disguise: Callable[[nn.Module, Tensor], Tensor]) -> None:
        super().__init__()
        self.model, self.disguise = model, disguise

    def forward(self, images: Tensor) -> Tensor:
        return self.disguise(self.model, images)


def ridge_regression(train: ImageSplit) -> nn.Linear:
    images = torch.from_numpy(train.inputs(slice(None))).flatten(1)
    targets = LOGIT_SCALE * torch.eye(10)[train.labels]
    centred = images - images.mean(0)
    weights = torch.linalg.solve(centred.T @ centred + RIDGE * torch.eye(784), centred.T @ targets)
    layer = nn.Linear(784, 10).requires_grad_(False)
    layer.load_state_dict({"weight": weights.T, "bias": targets.mean(0) - images.mean(0) @ weights})
    return layer


def main(names: list[str]) -> int:
    board, data = Scoreboard(), open_dataset("mnist")
    layer = ridge_regression(data.train)
    ids = sample_order(len(data.test), 0)[:SAMPLES]
    split = ImageSplit(np.asarray(data.test.pixels[ids]), data.test.labels[ids])
    images, labels = torch.from_numpy(split.inputs(slice(None))), torch.from_numpy(split.labels)
    for norm, budget in BUDGETS.items():
        truth = int((highest_leads(layer.weight, layer(images.flatten(1)), images, labels, norm, budget) < 0).sum())
        for name in names or DISGUISES:
            model = Disguised(nn.Sequential(nn.Flatten(), layer), DISGUISES[name]).eval()
            ours = int(survivors(model, StrongestOnImages(norm=norm), split, budget).sum())
            measured = f"{ours / SAMPLES:.0%} for a true {truth / SAMPLES:.0%}"
            board.add(f"{name}, {norm} {budget}", measured, "at most one sample above", ours <= truth + 1)
    return board.finish()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
