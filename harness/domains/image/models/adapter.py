"""What models need to know of images."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from harness.core.dataset import Shape
from harness.core.model_spec import Defence
from harness.core.origin import Interface
from harness.domains.image.models.defences import defended
from harness.domains.image.models.inputs import find_inputs
from harness.domains.image.settings import ImageDefence, ImageInterface
from harness.models.classifier import Classifier
from harness.models.inputs import Adapter, Inputs
from harness.models.network import Network

# Interpolation and blurring round a little beyond [0, 1].
OVERSHOOT = 1e-3
NO_SCALE: dict[str, Any] = {"range": None, "mean": None, "std": None}
USUAL_SCALES: tuple[dict[str, Any], ...] = (
    {},
    {"range": (0, 255)},
    {"range": (-1, 1)},
    {"range": (1, 0)},
    {"mean": (0.1307,), "std": (0.3081,)},
    {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)},
    {"range": (0, 255), "bgr": True, "mean": (103.939, 116.779, 123.68)},
)


class ImageAdapter(Adapter):
    usual_settings = (
        *(NO_SCALE | scale for scale in USUAL_SCALES),
        {"layout": "nhwc"},
        {"layout": "nchw"},
        {"bgr": True},
    )
    tunes_models = True
    has_brief_attacks = True
    settings = ImageInterface
    input_advice = "see model.mean, model.std, model.range, model.bgr, model.layout and model.resize"

    def find_inputs(self, network: Network, interface: Interface, batch: Tensor) -> Inputs:
        return find_inputs(network, interface, batch)

    def noise(self, count: int, shape: Shape) -> Tensor:
        return torch.rand(count, *shape)

    def fixed_noise(self, count: int, shape: Shape) -> Tensor:
        return torch.from_numpy(np.random.default_rng(0).random((count, *shape), dtype=np.float32))

    def range_problem(self, batch: Tensor) -> str | None:
        low, high = batch.detach().aminmax()
        if low < -OVERSHOOT or high > 1 + OVERSHOOT:
            return (
                f"values from {low:.3g} to {high:.3g}, and images lie in [0, 1]. Clamp or rescale them; "
                "model.range, model.mean and model.std give the model its own scale."
            )
        return None

    def defended(self, model: Classifier, defence: Defence) -> Classifier:
        return defended(model, ImageDefence.of(defence))

    def load_hugging_face(self, folder: Path, device: str) -> Network:
        from harness.domains.image.models.hugging_face import load_hugging_face

        return load_hugging_face(folder, device)
