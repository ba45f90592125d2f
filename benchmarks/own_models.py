"""What a user's own torch model costs: PGD beside its built-in twin, and a first FGSM beside one by hand.

Arguments choose among `lenet5`, `resnet20` and `first_result`.
"""

import os
import pty
import subprocess
import sys
import tempfile
import time
import warnings
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn

from benchmarks.beside_reference import as_users_model
from benchmarks.pgd import CASES, RESTARTS, STEP_SIZE, STEPS
from benchmarks.scoreboard import Scoreboard, in_turns
from benchmarks.timing import ours, trained
from harness.attacks.gradient.pgd import PGD
from harness.models.loaders.pt2 import load_exported
from harness.models.loaders.torch_modules import from_module
from harness.models.network import Network
from harness.training.frameworks import load_framework
from harness.training.frameworks.torch import build

RESNET_18 = """
import torch
from torch import nn


class Block(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.body = nn.Sequential(*layer(inputs, outputs, 3, stride), nn.ReLU(), *layer(outputs, outputs, 3, 1))
        self.shortcut = nn.Sequential(*layer(inputs, outputs, 1, stride) if stride > 1 else ())

    def forward(self, x):
        return (self.body(x) + self.shortcut(x)).relu()


def layer(inputs, outputs, size, stride):
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs)


def resnet18():
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    blocks = [Block(inputs, outputs, outputs // inputs) for inputs, outputs in zip(widths, widths[1:])]
    stem = [*layer(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    return nn.Sequential(*stem, *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000))
"""
# Random weights cost what trained ones do. The labels are the model's own answers, so that every photo is attacked.
PREPARE = """
import numpy as np, torch
from net import resnet18
torch.manual_seed(0)
x = torch.nn.functional.interpolate(torch.rand(20, 3, 7, 7), 224, mode="bilinear")
net = resnet18()
with torch.no_grad():
    for _ in range(30):
        net(x[:, :, ::4, ::4])
    torch.save(net.eval().state_dict(), "net.pt")
    np.savez("photos.npz", x=x, y=net(x).argmax(1))
"""
BY_HAND = """
import numpy as np, torch
from net import resnet18
net = resnet18().eval()
net.load_state_dict(torch.load("net.pt"))
x, y = (torch.from_numpy(np.load("photos.npz")[key]) for key in "xy")
(gradient,) = torch.autograd.grad(torch.nn.functional.cross_entropy(net(x.requires_grad_()), y), x)
with torch.no_grad():
    print((net((x + gradient.sign() / 255).clamp(0, 1)).argmax(1) != y).float().mean())
"""
FGSM = ("model.factory=net.py:resnet18", "model.weights=net.pt", "dataset.path=photos.npz", "attack=fgsm@1/255")


def forms(module: nn.Module, batch: torch.Tensor) -> dict[str, Network]:
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        path = Path(folder, "net.pt2")
        torch.export.save(torch.export.export(module, (batch,)), path)
        return {
            "a module": from_module(module, None),
            "TorchScript": from_module(torch.jit.trace(module, batch), None),
            ".pt2": load_exported(path, "cpu", None, trusted=False),
        }


def beside_built_in(board: Scoreboard, name: str) -> None:
    """The first round of each form also makes its twin, which the median leaves out."""
    case = CASES[name]
    model = trained(*case.settings)
    module = build(model.architecture, model.weights).eval().requires_grad_(False)
    networks = forms(module, torch.from_numpy(model.test.inputs(np.arange(1))))
    classifiers = {"built in": load_framework("torch").classifier(model.architecture, model.weights, "cpu")}
    classifiers |= {form: as_users_model(network, model.test) for form, network in networks.items()}
    attack = PGD(steps=STEPS, restarts=RESTARTS, step_size=STEP_SIZE)
    runs = {form: partial(ours, each, model, attack, case.budgets, case.samples) for form, each in classifiers.items()}
    results = in_turns(runs, 3)
    built_in, (built_in_rates, _) = results.pop("built in")
    for form, (seconds, (rates, _)) in results.items():
        board.add(
            f"PGD on {name} as {form}",
            f"{seconds / built_in:.2f}× the time ({seconds:.1f} s against {built_in:.1f} s)",
            "1.15× at most, at most 0.01 weaker",
            seconds <= 1.15 * built_in and bool((rates >= built_in_rates - 0.01).all()),
        )


def seconds_to_first_line(command: list[str], folder: str) -> float:
    """On a terminal. Also waits for the command to end."""
    screen, terminal = pty.openpty()
    start = time.perf_counter()
    with subprocess.Popen(command, cwd=folder, stdout=terminal, stderr=terminal) as process:
        os.close(terminal)
        output = os.read(screen, 4096)
        seconds = time.perf_counter() - start
        # Reading fails once the command has closed its terminal.
        with suppress(OSError):
            while more := os.read(screen, 4096):
                output += more
    os.close(screen)
    assert process.returncode == 0, output
    return seconds


def first_result(board: Scoreboard) -> None:
    """Whole processes. Each of the harness's runs checks the model and makes a new store."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "net.py").write_text(RESNET_18, encoding="utf-8")
        subprocess.run([sys.executable, "-c", PREPARE], cwd=folder, check=True)

        def evaluate() -> float:
            store = f"store={tempfile.mkdtemp(dir=folder)}"
            return seconds_to_first_line([sys.executable, "-m", "harness", "evaluate", *FGSM, store], folder)

        by_hand = partial(seconds_to_first_line, [sys.executable, "-c", BY_HAND], folder)
        (seconds, first_line), (least, _) = in_turns({"ours": evaluate, "by hand": by_hand}, 3).values()
    measured = f"{seconds / least:.1f}× ({seconds:.1f} s against {least:.1f} s)"
    board.add("FGSM on a ResNet-18 and 20 photos, against by hand", measured, "2.5× at most", seconds <= 2.5 * least)
    board.add("its first line", f"{first_line:.1f} s", "2 s at most", first_line <= 2)


def main(names: list[str]) -> int:
    board = Scoreboard()
    for name in names or ("lenet5", "resnet20", "first_result"):
        if name == "first_result":
            first_result(board)
        else:
            beside_built_in(board, name)
    return board.finish()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
