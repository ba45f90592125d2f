"""The common corruptions of images as an evaluation."""

from harness.attacks.corrupting import Corrupting
from harness.core.dataset import Dataset
from harness.domains.image.corruptions.splits import edition
from harness.domains.image.domain import IMAGES


class Corruption(Corrupting):
    """Applies the 15 common corruptions, each at five severities.

    Hendrycks and Dietterich 2019, "Benchmarking Neural Network Robustness to Common Corruptions and Perturbations",
    https://arxiv.org/abs/1903.12261

    Kinds:
        gaussian_noise: Adds Gaussian noise.
        shot_noise: Adds Poisson noise, as in low light.
        impulse_noise: Sets random values to black or white.
        defocus_blur: Blurs as a lens that is out of focus does.
        glass_blur: Blurs and scatters pixels, as frosted glass does.
        motion_blur: Smears the image along a line.
        zoom_blur: Smears the image away from its centre.
        snow: Adds streaks of snow.
        frost: Overlays frost.
        fog: Overlays fog.
        brightness: Raises the brightness.
        contrast: Lowers the contrast.
        elastic_transform: Stretches and squeezes small regions.
        pixelate: Lowers the resolution.
        jpeg_compression: Compresses the image as a JPEG.
    """

    domain = IMAGES

    def identity(self, dataset: Dataset) -> str:
        return f"{self.version}+{edition(dataset.test, self.name, self.published)}"
