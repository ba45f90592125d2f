"""The built-in defences of images, as part of the classifier that is attacked."""

import io
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from harness.domains.defences import behind, with_bpda
from harness.domains.image.models.blacklight import Blacklight
from harness.domains.image.settings import ImageDefence
from harness.models.classifier import Classifier


def defended(model: Classifier, defence: ImageDefence) -> Classifier:
    def preprocess(inputs: Tensor, bpda: bool) -> Tensor:
        if defence.resize:
            inputs = _randomly_shrunk(inputs, defence.resize)
        if defence.noise:
            inputs = (inputs + defence.noise * torch.randn(inputs.shape, device=inputs.device)).clamp(0, 1)
        if defence.bits:
            inputs = with_bpda(partial(_rounded, levels=2**defence.bits - 1), inputs, bpda)
        if defence.jpeg:
            inputs = with_bpda(partial(_compressed, quality=defence.jpeg), inputs, bpda)
        return inputs

    model = behind(model, preprocess, is_random=defence.random)
    if scale := defence.logit_scale:
        model = replace(model, postprocess=lambda logits: logits * scale)
    return replace(model, detector=Blacklight(defence.detector)) if defence.detector else model


def _rounded(inputs: Tensor, levels: int) -> Tensor:
    return (inputs * levels).round() / levels


def _compressed(inputs: Tensor, quality: int) -> Tensor:
    from PIL import Image

    images = (inputs * 255).round().to(torch.uint8).permute(0, 2, 3, 1).cpu().numpy().copy()
    for image in images:
        # JPEG knows colour and grey, so other bands are compressed one by one.
        planes = [image] if image.shape[2] == 3 else image.transpose(2, 0, 1)
        for plane in planes:
            file = io.BytesIO()
            Image.fromarray(plane).save(file, "JPEG", quality=quality)
            plane[:] = np.asarray(Image.open(file))
    return torch.from_numpy(images).to(inputs.device).permute(0, 3, 1, 2) / 255


def _randomly_shrunk(inputs: Tensor, smallest: float) -> Tensor:
    """Shrink each image by a factor from `smallest` to 1, and place it anywhere on a black canvas."""
    size, across, down = torch.rand(3, len(inputs), device=inputs.device)
    zoom = 1 / (smallest + (1 - smallest) * size)
    transform = inputs.new_zeros(len(inputs), 2, 3)
    transform[:, 0, 0] = transform[:, 1, 1] = zoom
    transform[:, 0, 2] = (zoom - 1) * (2 * across - 1)
    transform[:, 1, 2] = (zoom - 1) * (2 * down - 1)
    grid = torch.nn.functional.affine_grid(transform, list(inputs.shape), align_corners=False)
    return torch.nn.functional.grid_sample(inputs, grid, align_corners=False)
