"""What a goal on labels adds to an attack's time. One network is read as ten classes, and as ten labels.

The budget is so small that no sample breaks, so every goal takes the same steps. `--samples N` makes it quicker.
"""

import argparse
import sys
from functools import partial

import numpy as np
import torch
from torch import nn

from benchmarks.scoreboard import Scoreboard, in_turns
from harness.attacks.gradient.pgd import PGD
from harness.core.source import MEMORY
from harness.core.specs import Protocol
from harness.domains.evasion import with_evasion
from harness.domains.image.attacks.square import Square
from harness.domains.image.domain import IMAGES
from harness.domains.settings import DataSettings, ModelSettings
from harness.protocol.run import run_protocol
from harness.runner.models.loading import adapt_to, from_object
from harness.runner.models.thresholds import as_asked

BUDGET = 1e-7
MOST_ADDED = 0.1
ATTACKS = (PGD(steps=40), Square(queries=100))
# Each with the labels that it evades. None stands for a model of classes.
GOALS = {"any mistake": None, "any flip": (), "hiding one label": ("0",), "hiding three labels": ("0", "1", "2")}


def lenet() -> nn.Module:
    def block(inputs: int, outputs: int) -> list[nn.Module]:
        return [nn.Conv2d(inputs, outputs, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)]

    dense = [nn.Linear(16 * 7 * 7, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10)]
    module = nn.Sequential(*block(1, 6), *block(6, 16), nn.Flatten(), *dense).eval().requires_grad_(False)
    # Every sample has the first three labels, so that each goal attacks them all.
    module[-1].bias.copy_(torch.tensor([3.0, 2, 2, *[-2] * 7]))
    return module


def runner_for(module: nn.Module, images: torch.Tensor, evade: tuple[str, ...] | None) -> partial:
    logits, multi_label = module(images).numpy(), evade is not None
    source = DataSettings(name=MEMORY, multi_label=multi_label)
    dataset = IMAGES.data.from_python(images, logits > 0 if multi_label else np.argmax(logits, 1), source)
    settings = ModelSettings(multi_label=multi_label)
    model = adapt_to(dataset, from_object(module, None, "cpu"), settings, None).classifier
    if evade:
        dataset = with_evasion(dataset, source.model_copy(update={"evade": evade}))
    model = as_asked(model, dataset)
    protocol = Protocol(samples="all", repeats=1)
    return partial(run_protocol, IMAGES, lambda: model, split=dataset.test, protocol=protocol, budgets=[BUDGET])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=200)
    torch.manual_seed(0)
    module, images = lenet(), torch.rand(parser.parse_args().samples, 1, 28, 28)
    runners = {goal: runner_for(module, images, evade) for goal, evade in GOALS.items()}
    board = Scoreboard()
    for attack in ATTACKS:
        timed = in_turns({goal: partial(run, attack=attack) for goal, run in runners.items()}, 7)
        usual, _ = timed.pop("any mistake")
        for goal, (seconds, _) in timed.items():
            added = seconds / usual - 1
            result = f"{added:+.0%} ({seconds:.2f} s against {usual:.2f} s)"
            board.add(f"{attack.label}, {goal}", result, f"at most {MOST_ADDED:+.0%}", added <= MOST_ADDED)
    return board.finish()


if __name__ == "__main__":
    sys.exit(main())
