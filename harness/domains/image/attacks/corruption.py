"""The common corruptions of images as an evaluation."""

from harness.attacks.corrupting import Corrupting
from harness.core.dataset import Dataset
from harness.domains.image.corruptions.splits import edition
from harness.domains.image.domain import IMAGES


class Corruption(Corrupting):
    """Replaces each image by its corrupted form.

    Hendrycks and Dietterich 2019, "Benchmarking Neural Network Robustness to Common Corruptions and Perturbations",
    https://arxiv.org/abs/1903.12261

    Args:
        name, published: See `Corrupting`.
    """

    domain = IMAGES

    def identity(self, dataset: Dataset) -> str:
        return f"{self.version}+{edition(dataset.test, self.name, self.published)}"
