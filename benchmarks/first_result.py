"""One FGSM step on a large model in Python, beside the same step by hand: what the checks on a model cost.

Arguments such as `resnet50@20` choose the networks and the numbers of photos.
"""

import logging
import sys
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

import harness
from benchmarks.own_models import RESNET_18
from benchmarks.scoreboard import Scoreboard, in_turns

CASES = ("resnet18@8", "resnet18@20", "resnet50@8")
EPS = 1 / 255
ROUNDS = 3
DEFINED: dict[str, Any] = {"__name__": __name__}
exec(RESNET_18, DEFINED)


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        layer, width = DEFINED["layer"], outputs // 4
        stride = 2 if outputs == 2 * inputs else 1
        narrow = (*layer(inputs, width, 1, 1), nn.ReLU(), *layer(width, width, 3, stride), nn.ReLU())
        self.body = nn.Sequential(*narrow, *layer(width, outputs, 1, 1))
        self.shortcut = nn.Sequential(*layer(inputs, outputs, 1, stride) if inputs != outputs else ())
        # As after training. With random weights at full scale, so deep a network is chaotic.
        nn.init.constant_(self.body[-1].weight, 0.2)

    def forward(self, features: Tensor) -> Tensor:
        return (self.body(features) + self.shortcut(features)).relu()


def resnet50() -> nn.Module:
    widths = [64, *[256] * 3, *[512] * 4, *[1024] * 6, *[2048] * 3]
    stem = (*DEFINED["layer"](3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
    blocks = (Bottleneck(*pair) for pair in pairwise(widths))
    return nn.Sequential(*stem, *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(2048, 1000))


NETWORKS: dict[str, Callable[[], nn.Module]] = {"resnet18": DEFINED["resnet18"], "resnet50": resnet50}


@torch.no_grad()
def subject(name: str, count: int) -> tuple[nn.Module, Tensor, Tensor]:
    """Random weights cost what trained ones do. The labels are the network's answers, so every photo is attacked."""
    torch.manual_seed(0)
    photos = nn.functional.interpolate(torch.rand(count, 3, 7, 7), 224, mode="bilinear")
    network = NETWORKS[name]()
    torch.optim.swa_utils.update_bn([photos[:8]], network)
    return network.eval(), photos, network(photos).argmax(1)


def by_hand(network: nn.Module, photos: Tensor, labels: Tensor) -> float:
    with torch.no_grad():
        right = network(photos).argmax(1) == labels
    inputs = photos.clone().requires_grad_()
    (gradient,) = torch.autograd.grad(nn.functional.cross_entropy(network(inputs), labels), inputs)
    with torch.no_grad():
        held = network((photos + EPS * gradient.sign()).clamp(0, 1)).argmax(1) == labels
    return (right & held).double().mean().item()


def measure(board: Scoreboard, name: str, count: int) -> None:
    network, photos, labels = subject(name, count)
    rows: list[int] = []
    network.register_forward_hook(lambda module, inputs, outputs: rows.append(len(outputs)))

    def ours() -> tuple[float, int]:
        rows.clear()
        return harness.evaluate(network, photos, labels, attack="fgsm", eps=EPS).robust_accuracy, sum(rows)

    results = in_turns({"ours": ours, "by hand": lambda: by_hand(network, photos, labels)}, ROUNDS)
    (seconds, (accuracy, passes)), (least, expected) = results.values()
    title = f"FGSM on a {name} and {count} photos"
    measured = f"{seconds / least:.2f}× ({seconds:.1f} s against {least:.1f} s)"
    met = seconds <= 2 * least and abs(accuracy - expected) < 1e-9
    board.add(f"{title}, against by hand", measured, "2× at most, with the same result", met)
    board.at_most(f"{title}, passes a photo", passes / count, 6)


def main(cases: list[str]) -> int:
    logging.getLogger("harness").setLevel(logging.WARNING)
    board = Scoreboard()
    for case in cases or CASES:
        name, _, count = case.partition("@")
        measure(board, name, int(count))
    return board.finish()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
