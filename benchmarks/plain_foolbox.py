"""A trained model and its samples as a Foolbox user would set them up, in each framework's own tensors."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from benchmarks.timing import Trained
from harness.attacks.wrappers.foolbox import foolbox
from harness.training.frameworks import load_framework

COMPARED = ("torch", "tensorflow")


@dataclass(frozen=True)
class PlainFoolbox:
    model: Any
    inputs: Any
    labels: Any

    def rates(self, attack: Any, budgets: list[float], **options: Any) -> NDArray[np.float64]:
        return self.successes(attack, budgets, **options).mean(1)

    def successes(self, attack: Any, budgets: list[float], **options: Any) -> NDArray[np.bool_]:
        return attack(self.model, self.inputs, self.labels, epsilons=budgets, **options)[2].numpy()


def plain_foolbox(framework: str, model: Trained, sample_ids: NDArray[np.int64]) -> PlainFoolbox:
    network = load_framework(framework).build(model.architecture, model.weights)
    inputs, labels = model.test.inputs(sample_ids), model.test.labels[sample_ids]
    if framework == "torch":
        return PlainFoolbox(
            foolbox.PyTorchModel(network.eval(), (0, 1), "cpu"), *map(torch.from_numpy, (inputs, labels))
        )
    import tensorflow as tf

    return PlainFoolbox(
        foolbox.TensorFlowModel(network, (0, 1)), *map(tf.constant, (inputs.transpose(0, 2, 3, 1), labels))
    )
