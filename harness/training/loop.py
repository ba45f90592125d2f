"""The training loop. Batches and learning rates come from here, so every framework sees the same ones."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from harness.core.console import progress
from harness.core.dataset import Split
from harness.core.errors import HarnessError
from harness.core.model_spec import Recipe
from harness.training.frameworks import Trainer

WARM_UP_SHARE = 0.05
# Faced with the full budget from the start, a small network often collapses to one class.
PGD_RAMP_SHARE = 0.3


@dataclass(frozen=True)
class Progress:
    """All that a run needs to go on after an epoch as if it had never stopped."""

    curves: dict[str, list[float]]
    generator_state: Mapping[str, Any]
    trainer_state: list[NDArray[Any]]
    seconds: float


def fit(
    trainer: Trainer,
    split: Split,
    recipe: Recipe,
    seed: int,
    title: str,
    earlier: Progress | None = None,
    checkpoint: Callable[[Progress], None] = lambda reached: None,
) -> Progress:
    """Train in place. The curves have one value an epoch.

    Args:
        trainer: Holds the weights and the optimiser.
        split: The training data.
        recipe: How to train.
        seed: Decides the batches, the augmentation and the starts of adversarial training.
        title: Names the work in the progress bar and in errors.
        earlier: Where an interrupted run had got to.
        checkpoint: Is called after each epoch.
    """
    generator = np.random.default_rng([seed, 1])
    reached = earlier or Progress({"train_loss": [], "train_accuracy": []}, {}, [], 0)
    if earlier:
        generator.bit_generator.state = dict(earlier.generator_state)
        trainer.restore(earlier.trainer_state)
    epochs_done = len(reached.curves["train_loss"])
    steps_per_epoch = math.ceil(len(split) / recipe.batch_size)
    step = epochs_done * steps_per_epoch
    total_steps = recipe.epochs * steps_per_epoch
    with progress(title, total_steps - step) as bar:
        for epoch in range(epochs_done + 1, recipe.epochs + 1):
            loss_sum = 0.0
            correct_sum = 0
            started = time.perf_counter()
            for inputs, labels in _epoch(split, recipe, generator):
                if recipe.pgd_eps:
                    budget = recipe.pgd_eps * min(1.0, (step + 1) / (PGD_RAMP_SHARE * total_steps))
                    inputs = _adversarial(trainer, inputs, labels, budget, recipe.pgd_steps, generator)
                loss, correct = trainer.step(inputs, labels, _learning_rate(recipe.lr, step, total_steps))
                if not math.isfinite(loss):
                    raise HarnessError(
                        f"{title} diverged in epoch {epoch}: the loss is {loss}. "
                        f"Use a smaller train.lr than {recipe.lr}."
                    )
                loss_sum += loss * len(labels)
                correct_sum += correct
                step += 1
                bar.update()
            sums = {"train_loss": loss_sum, "train_accuracy": correct_sum}
            curves = {key: [*curve, sums[key] / len(split)] for key, curve in reached.curves.items()}
            seconds = reached.seconds + time.perf_counter() - started
            reached = Progress(curves, generator.bit_generator.state, trainer.state(), seconds)
            checkpoint(reached)
    return reached


def _adversarial(
    trainer: Trainer,
    inputs: NDArray[np.float32],
    labels: NDArray[np.int64],
    budget: float,
    steps: int,
    generator: np.random.Generator,
) -> NDArray[np.float32]:
    """L∞ PGD from a random start, against the weights as they are now."""
    lowest = np.maximum(inputs - budget, 0)
    highest = np.minimum(inputs + budget, 1)
    points = (inputs + budget * (2 * generator.random(inputs.shape, np.float32) - 1)).clip(lowest, highest)
    for _ in range(steps):
        points = (points + 2.5 * budget / steps * np.sign(trainer.input_gradient(points, labels))).clip(lowest, highest)
    return points


def _learning_rate(peak: float, step: int, total_steps: int) -> float:
    warm_up = min(1.0, (step + 1) / (WARM_UP_SHARE * total_steps))
    return peak * warm_up * (1 + math.cos(math.pi * step / total_steps)) / 2


def _epoch(
    split: Split, recipe: Recipe, generator: np.random.Generator
) -> Iterator[tuple[NDArray[np.float32], NDArray[np.int64]]]:
    order = generator.permutation(len(split))
    for start in range(0, len(order), recipe.batch_size):
        rows = order[start : start + recipe.batch_size]
        yield _augment(split.inputs(rows), recipe, generator), split.labels[rows]


def _augment(inputs: NDArray[np.float32], recipe: Recipe, generator: np.random.Generator) -> NDArray[np.float32]:
    if recipe.shift:
        margin = (recipe.shift, recipe.shift)
        padded = np.pad(inputs, ((0, 0), (0, 0), margin, margin), mode="reflect")
        tops, lefts = generator.integers(2 * recipe.shift + 1, size=(2, len(inputs)))
        crops = sliding_window_view(padded, inputs.shape[2:], axis=(2, 3))
        inputs = crops[np.arange(len(inputs)), :, tops, lefts]
    if recipe.flip:
        flipped = generator.random(len(inputs)) < 0.5
        inputs[flipped] = inputs[flipped, :, :, ::-1]
    if recipe.noise:
        inputs = (inputs + recipe.noise * generator.standard_normal(inputs.shape, np.float32)).clip(0, 1)
    return inputs
