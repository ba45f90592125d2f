"""The domain of images. torch is imported on use, since comparisons need none."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from harness.core.dataset import Split, shape_text
from harness.domains.image import corruptions
from harness.domains.image.display import ImageDisplay
from harness.domains.image.opening import ImageOpener
from harness.domains.image.suggested_attacks import BLACK_BOX_ATTACKS, SUGGESTED_ATTACKS
from harness.domains.image.threats import THREATS
from harness.protocol.domain import Corruptions, Domain, PublishedErrors

if TYPE_CHECKING:
    import torch
    from torch import Tensor

    from harness.models.inputs import Adapter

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
    generated=corruptions.GENERATED,
    generated_note="The corruptions were generated here. Their errors compare these models with each other, and not "
    "with figures published for CIFAR-10-C or ImageNet-C.",
    published_errors=ALEXNET,
)


class Images(Domain):
    name = "image"
    sample_name = "image"
    continuous = True
    black_box_attacks = BLACK_BOX_ATTACKS
    suggested_attacks = SUGGESTED_ATTACKS
    threats = THREATS
    data = ImageOpener()
    display = ImageDisplay()
    corruptions = COMMON_CORRUPTIONS

    @property
    def adapter(self) -> "Adapter":
        from harness.domains.image.models.adapter import ImageAdapter

        return ImageAdapter()

    def corrupted_split(self, split: Split, kind: str, severity: int, published: str | None) -> Split:
        from harness.domains.image.corruptions.splits import corrupted

        return corrupted(split, kind, severity, published)

    def batch(self, split: Split, sample_ids: NDArray[np.int64], device: "torch.device") -> "Tensor":
        import torch

        return torch.from_numpy(split.inputs(sample_ids)).to(device)

    def to_user(self, batch: "Tensor") -> "Tensor":
        return batch.clone()

    def _batch_of(self, samples: Any, like: "Tensor | None", any_count: bool) -> "Tensor":
        import torch

        try:
            # A copy, since torch refuses an array that is flipped and warns of one that is read-only.
            batch = samples if isinstance(samples, torch.Tensor) else torch.from_numpy(np.array(samples))
        except (TypeError, ValueError, RuntimeError) as error:
            raise ValueError(f"a {type(samples).__name__}. Give one tensor or array.") from error
        if batch.ndim != 4 or (like is not None and batch.shape[1:] != like.shape[1:]):
            wanted = "(N, C, H, W)" if like is None else shape_text(like.shape)
            raise ValueError(f"{shape_text(batch.shape) or 'one value'} for a batch of {wanted}. Keep that shape.")
        return batch

    def target_classes(self, split: Split) -> NDArray[np.int64]:
        """Also those that a subset of a dataset lacks."""
        return np.arange(max(2, int(split.labels.max()) + 1))

    def valid(self, batch: "Tensor") -> "Tensor":
        pixels = batch.flatten(1)
        return (pixels.amin(1) >= 0) & (pixels.amax(1) <= 1)


IMAGES = Images()
