"""`spatial` beside Foolbox's grid, and `patch` beside a plain Patch-RS, on users' plain torch modules.

    python -m benchmarks.camera [spatial] [patch] [--scale 0.2]

It needs MNIST, CIFAR-10 and the published models in HARNESS_DATA_DIR. Our times include the checks on the model, and
verification. `patch` was tuned on `cifar_cnn_a` and on MNIST models, and only a little on `resnet2b`.
"""

import argparse
import math
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import foolbox
import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.beside_reference import Flags, as_users_model, outcomes_of, survivors, tensors_for
from benchmarks.grid.subjects import SUBJECTS, Subject
from benchmarks.plain_patch_rs import patch_rs
from benchmarks.scoreboard import Scoreboard, in_turns
from benchmarks.timing import trained
from harness.core.outcomes import Status
from harness.domains.image.attacks.camera.attacks import Patch, Spatial
from harness.domains.image.domain import IMAGES
from harness.models.loaders.torch_modules import from_module
from harness.training.frameworks.torch import build

ANGLE, SHIFT = 30, 3
GRID = torch.cartesian_prod(torch.linspace(-ANGLE, ANGLE, 31), *[torch.linspace(-SHIFT, SHIFT, 5)] * 2)
QUERIES = 10_000
SPEED_UP, MOST_PASSES, MOST_GAP = 5, len(GRID) / 5, 0.05


def _lenet5(folder: Path) -> nn.Module:
    model = trained("dataset=mnist", "model=lenet5")
    return build(model.architecture, model.weights).eval().requires_grad_(False)


# These two are plainly trained.
TURNED = {"lenet5": Subject(_lenet5, "mnist", 200, {}), "resnet20": replace(SUBJECTS["resnet20"], samples=32)}
# Each with the patch's side.
PATCHED = {"cifar_cnn_a": (replace(SUBJECTS["cifar_cnn_a"], samples=150), 3), "resnet2b": (SUBJECTS["resnet2b"], 3)}


def _turned(subject: Subject) -> tuple[Flags, float]:
    """Return the samples that survive `spatial`, and its mean passes on those that it attacked."""
    outcomes = outcomes_of(subject.module, Spatial(shift=SHIFT), subject.split, ANGLE)
    trials = outcomes.trials[ANGLE][0]
    survived = np.isin(trials["status"], (Status.HELD, Status.FAILED))
    return survived[outcomes.samples["id"].argsort()], trials["queries"][outcomes.correct].mean()


@torch.no_grad()
def _turned_by_foolbox(subject: Subject) -> Flags:
    attack = foolbox.attacks.SpatialAttack(SHIFT, ANGLE, num_translations=5, num_rotations=31)
    inputs, labels = tensors_for(subject.module, subject.split)
    return ~attack(foolbox.PyTorchModel(subject.module, (0, 1)), inputs, labels)[2].numpy()


@torch.no_grad()
def _broken_by_the_grid(subject: Subject, among: Flags) -> int:
    def is_broken(image: Tensor, label: Tensor) -> bool:
        images = IMAGES.threat("spatial").rebuild(image.expand(len(GRID), -1, -1, -1), GRID)
        return bool((subject.module(images).argmax(1) != label).any())

    return sum(map(is_broken, *(values[among] for values in tensors_for(subject.module, subject.split))))


def _add_race(board: Scoreboard, case: str, seconds: tuple[float, float], ours: Flags, theirs: Flags) -> None:
    board.add(
        case,
        f"{seconds[1] / seconds[0]:.1f}× ({seconds[0]:.1f} s against {seconds[1]:.1f} s); "
        f"robust {ours.mean():.1%} against {theirs.mean():.1%}",
        f"{SPEED_UP}×, and no higher",
        seconds[1] >= SPEED_UP * seconds[0] and ours.sum() <= theirs.sum(),
    )


def spatial(board: Scoreboard, scale: float) -> None:
    for name, whole in TURNED.items():
        subject = _loaded(whole, scale)
        contenders = {"ours": partial(_turned, subject), "theirs": partial(_turned_by_foolbox, subject)}
        (seconds, (ours, passes)), (their_seconds, theirs) = in_turns(contenders, 1).values()
        _add_race(board, f"{name}: spatial, against Foolbox", (seconds, their_seconds), ours, theirs)
        board.at_most(f"{name}: survivors that the 775-point grid breaks", _broken_by_the_grid(subject, ours), 0)
        board.at_most(f"{name}: passes a sample", passes, MOST_PASSES)


def patch(board: Scoreboard, scale: float) -> None:
    for name, (whole, side) in PATCHED.items():
        subject = _loaded(whole, scale)
        torch.manual_seed(0)
        contenders = {
            "ours": partial(survivors, subject.module, Patch(), subject.split, side),
            "theirs": partial(patch_rs, subject.module, *tensors_for(subject.module, subject.split), side, QUERIES),
        }
        (seconds, ours), (their_seconds, theirs) = in_turns(contenders, 3).values()
        _add_race(board, f"{name}: patch@{side}, against Patch-RS", (seconds, their_seconds), ours, theirs.numpy())
        on_scores = survivors(subject.module, Patch(access="scores", queries=QUERIES), subject.split, side)
        board.at_most(f"{name}: robust on scores, less with gradients", on_scores.mean() - ours.mean(), MOST_GAP)


def _loaded(whole: Subject, scale: float) -> Subject:
    """Return the subject with a share of its samples. Its model has run once, so that no contender pays for that."""
    subject = replace(whole, samples=max(8, math.ceil(scale * whole.samples)))
    inputs, _ = tensors_for(subject.module, subject.split)
    as_users_model(from_module(subject.module, None), subject.split).tuned().logits(inputs[:8])
    return subject


def main(words: list[str]) -> int:
    parts = {"spatial": spatial, "patch": patch}
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--scale", type=float, default=1, help="of the number of samples")
    arguments = parser.parse_args(words)
    board = Scoreboard()
    for name in arguments.parts or parts:
        parts[name](board, arguments.scale)
    return board.finish()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
