"""What a goal adds to an attack's time. One network is read as ten classes, and as ten labels.

The budget is so small that no sample breaks, so every goal takes the same steps. `--samples N` makes it quicker.
"""

import argparse
import sys
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

import harness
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
# Each with the model's settings, and what it evades.
GOALS = {
    "any mistake": ({}, ()),
    "evading a class": ({}, ("0",)),
    "evading it at a threshold": ({"threshold": 0.3, "flagged": (0,)}, ("0",)),
    "any flip": ({"multi_label": True}, ()),
    "hiding one label": ({"multi_label": True}, ("0",)),
    "hiding three labels": ({"multi_label": True}, ("0", "1", "2")),
}
BAD_SHARE = 0.02


def lenet() -> nn.Module:
    def block(inputs: int, outputs: int) -> list[nn.Module]:
        return [nn.Conv2d(inputs, outputs, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)]

    dense = [nn.Linear(16 * 7 * 7, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10)]
    module = nn.Sequential(*block(1, 6), *block(6, 16), nn.Flatten(), *dense).eval().requires_grad_(False)
    # Every sample has the first three labels, so that each goal attacks them all.
    module[-1].bias.copy_(torch.tensor([3.0, 2, 2, *[-2] * 7]))
    return module


def runner_for(module: nn.Module, images: torch.Tensor, settings: dict[str, Any], evade: tuple[str, ...]) -> partial:
    logits, multi_label = module(images).numpy(), "multi_label" in settings
    source = DataSettings(name=MEMORY, multi_label=multi_label)
    dataset = IMAGES.data.from_python(images, logits > 0 if multi_label else np.argmax(logits, 1), source)
    model = adapt_to(dataset, from_object(module, None, "cpu"), ModelSettings(**settings), None).classifier
    if evade:
        dataset = with_evasion(dataset, source.model_copy(update={"evade": evade}))
    model = as_asked(model, dataset)
    protocol = Protocol(samples="all", repeats=1)
    return partial(run_protocol, IMAGES, lambda: model, split=dataset.test, protocol=protocol, budgets=[BUDGET])


def among_harmless_samples(board: Scoreboard, module: nn.Module, bad: torch.Tensor) -> None:
    """Time whole calls of the default attack, with the checks and the false-positive rate, against a filtered file."""
    images = torch.cat([bad, torch.rand(round(len(bad) / BAD_SHARE) - len(bad), *bad.shape[1:])])
    labels = (np.arange(len(images)) >= len(bad)).astype(int)
    evaluate = partial(harness.evaluate, module, eps=BUDGET, samples=len(bad), min_accuracy=0)
    calls = {"alone": partial(evaluate, bad, labels[: len(bad)]), "evade": partial(evaluate, images, labels, evade=0)}
    (usual, _), (seconds, result) = in_turns(calls, 3).values()
    attacked = sorted(result.outcomes["sample"])
    board.add("2% bad: attacked", f"{len(attacked)} of {len(images)}", "the bad", attacked == list(range(len(bad))))
    add_time(board, "2% bad: a whole call of strongest, against a file of those alone", seconds, usual)


def add_time(board: Scoreboard, case: str, seconds: float, usual: float) -> None:
    added = seconds / usual - 1
    result = f"{added:+.0%} ({seconds:.2f} s against {usual:.2f} s)"
    board.add(case, result, f"at most {MOST_ADDED:+.0%}", added <= MOST_ADDED)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=200)
    torch.manual_seed(0)
    module, images = lenet(), torch.rand(parser.parse_args().samples, 1, 28, 28)
    runners = {goal: runner_for(module, images, *asked) for goal, asked in GOALS.items()}
    board = Scoreboard()
    for attack in ATTACKS:
        timed = in_turns({goal: partial(run, attack=attack) for goal, run in runners.items()}, 7)
        usual, _ = timed.pop("any mistake")
        for goal, (seconds, _) in timed.items():
            add_time(board, f"{attack.label}, {goal}", seconds, usual)
    among_harmless_samples(board, module, images)
    return board.finish()


if __name__ == "__main__":
    sys.exit(main())
