"""The common corruptions of images as an evaluation."""

from harness.attacks.corrupting import Corrupting
from harness.core.dataset import Dataset
from harness.domains.image.corruptions.splits import edition
from harness.domains.image.domain import IMAGES


class Corruption(Corrupting):
    """One of 15 kinds, such as `fog`: generated, or read from a folder with CIFAR-10-C or ImageNet-C.

    Hendrycks and Dietterich 2019, "Benchmarking Neural Network Robustness to Common Corruptions and Perturbations",
    https://arxiv.org/abs/1903.12261
    """

    domain = IMAGES

    def identity(self, dataset: Dataset) -> str:
        return f"{self.version}+{edition(dataset.test, self.name, self.published)}"
