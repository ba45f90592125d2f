"""The domain of images. torch and Pillow are imported on use, since comparisons and plain arrays need only one."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from harness.attacks.domain import Corruptions, Domain, PublishedErrors
from harness.attacks.threat import Threat
from harness.core.budgets import Measure
from harness.core.dataset import Split
from harness.core.examples import Example
from harness.domains.image import corruptions
from harness.domains.image.follow_ups import FOLLOW_UPS
from harness.domains.image.threats import image_threat

if TYPE_CHECKING:
    import torch
    from torch import Tensor

ALEXNET = PublishedErrors(
    name="alexnet",
    by_kind=corruptions.ALEXNET_ERRORS,
    clean=corruptions.ALEXNET_CLEAN_ERROR,
    edition=corruptions.IMAGENET_C,
    classes=1000,
    samples=50_000,
    note="AlexNet's errors hold for the published ImageNet-C only, on data with all 1,000 classes. "
    "Set baseline to a stored model.",
)
COMMON_CORRUPTIONS = Corruptions(
    kinds=corruptions.KINDS,
    severities=corruptions.SEVERITIES,
    generated=corruptions.GENERATED,
    generated_note="The corruptions were generated here. Their errors compare these models with each other, and not "
    "with figures published for CIFAR-10-C or ImageNet-C.",
    published_errors=ALEXNET,
)


class Images(Domain):
    name = "image"
    units = "pixels in [0, 1]"
    first_attack = "fgsm"
    follow_ups = FOLLOW_UPS
    corruptions = COMMON_CORRUPTIONS

    def batch(self, split: Split, sample_ids: NDArray[np.int64], device: "torch.device") -> "Tensor":
        import torch

        return torch.from_numpy(split.inputs(sample_ids)).to(device)

    def valid(self, batch: "Tensor") -> "Tensor":
        pixels = batch.flatten(1)
        return (pixels.amin(1) >= 0) & (pixels.amax(1) <= 1)

    def threat(self, norm: Measure) -> Threat:
        return image_threat(norm)

    def picture(self, examples: Sequence[Example], norm: str, class_names: Sequence[str]) -> bytes:
        from harness.domains.image.pictures import examples_picture

        return examples_picture(examples, norm, class_names)


IMAGES = Images()
