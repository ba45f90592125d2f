"""From [0, 1] NCHW images to the inputs that a user's model takes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from harness.core.dataset import Dataset, Shape, shape_text
from harness.core.errors import HarnessError
from harness.core.origin import Interface
from harness.domains.image.settings import ImageInterface, Layout
from harness.models.failures import ModelFailure, UnreadableAnswer
from harness.models.inputs import Inputs
from harness.models.network import Network
from harness.models.seeding import seeded

LUMA = (0.299, 0.587, 0.114)
GREY_OR_COLOUR = {1: 3, 3: 1}
LAYOUTS: tuple[Layout, ...] = ("nchw", "nhwc", "nhw", "flat")
# How frameworks word an input that does not fit.
ABOUT_SHAPES = re.compile(r"shape|\bsizes?\b|\bdim|\dD\b|channel|\brank\b|\bfeatures\b|unpack|broadcast", re.I)
ABOUT_TYPES = re.compile(r"dtype|\btype\b|should be the same", re.I)
SIZE_ADVICE = "Set model.resize, model.channels or model.layout to what it takes."


class UnfitInputs(HarnessError):
    """This way of preparing the images does not suit the model or the settings."""


@dataclass(frozen=True)
class ImageInputs(Inputs):
    interface: ImageInterface

    def prepare(self, images: Tensor, /) -> Tensor:
        interface = self.interface
        if interface.resize is None:
            images = self.network.resize(images)
        elif interface.resize != images.shape[2:]:
            images = torch.nn.functional.interpolate(images, interface.resize, mode="bilinear", antialias=True)
        if interface.channels not in (None, images.shape[1]):
            images = _grey_or_colour(images, interface.channels)
        if interface.bgr:
            images = _blue_first(images)
        black, white = interface.range or (0, 1)
        images = images * (white - black) + black
        if interface.mean:
            images = images - _per_channel(interface.mean, images)
        if interface.std:
            images = images / _per_channel(interface.std, images)
        if not self.dtype.is_floating_point:
            images = images.round()
        return _laid_out(images, interface.layout).to(self.dtype)

    def notes(self, shape: Shape) -> list[str]:
        if self.interface.channels in (None, shape[0]):
            return []
        return [f"it takes {'colour' if shape[0] == 1 else 'grey'} images, so the data's are converted inside it"]


def find_inputs(network: Network, interface: Interface, images: Tensor) -> ImageInputs:
    """Find the layout, channels and type that the file declares, or else the first under which the model runs."""
    errors: list[HarnessError] = []
    settings = ImageInterface.of(interface).over(network.interface)
    if network.metered and network.input_types == (torch.uint8,):
        # A server that declares bytes takes grey levels.
        settings = settings.over(ImageInterface(range=(0, 255)))
    for candidate in _candidates(network, settings, images.shape[1]):
        try:
            _try_out(candidate, images)
            return candidate
        except (UnfitInputs, ModelFailure) as error:
            errors.append(error)
    raise _most_telling(errors)


def needs_fourth_channel(network: Network, interface: Interface, dataset: Dataset) -> bool:
    """Whether the model is to get the data's fourth channel, which was dropped as alpha.

    That is so if it runs only with it. The user's own call on an array would pass it too, so there it is enough
    that it changes the outputs.
    """
    images = torch.from_numpy(dataset.test.inputs(np.array([0]))).to(network.device)

    def outputs_for(batch: Tensor) -> Any:
        try:
            with seeded(0, network.device):
                inputs = find_inputs(network, interface, batch)
                return inputs.raw_outputs(inputs.one_batch(batch)).tolist()
        except (UnfitInputs, ModelFailure):
            return None

    without = outputs_for(images)
    if without is not None and (dataset.test.paths or network.metered):
        return False
    return outputs_for(torch.cat([images, 1 - images[:, :1]], 1)) not in (None, without)


def _candidates(network: Network, interface: ImageInterface, data_channels: int) -> Iterator[ImageInputs]:
    channel_counts: list[int | None] = [interface.channels]
    if interface.channels is None and data_channels in GREY_OR_COLOUR:
        channel_counts.append(GREY_OR_COLOUR[data_channels])
    layouts = [interface.layout] if interface.layout else list(dict.fromkeys([network.usual_layout, *LAYOUTS]))
    for channels in channel_counts:
        for layout in layouts:
            if layout == "nhw" and (channels or data_channels) != 1 and not interface.layout:
                continue
            for dtype in network.input_types:
                yield ImageInputs(network, interface.model_copy(update={"layout": layout, "channels": channels}), dtype)


def _try_out(inputs: ImageInputs, images: Tensor) -> None:
    """Raise an error unless the network takes the images in this form and returns a row for each."""
    batch = inputs.one_batch(images)
    declared = inputs.network.input_shape
    if declared and not _fits(batch, declared):
        raise UnfitInputs(
            f"The images are {shape_text(images.shape[1:])} (channels first), and the model takes "
            f"{shape_text(declared)}. {SIZE_ADVICE}"
        )
    outputs = inputs.raw_outputs(batch)
    if len(batch) > 1 and outputs.shape[:1] != (len(batch),):
        raise UnfitInputs(
            f"For {len(batch)} images of {shape_text(images.shape[1:])} the model returns "
            f"{shape_text(outputs.shape) or 'one value'}, not a row each. {SIZE_ADVICE}"
        )


def _most_telling(errors: list[HarnessError]) -> HarnessError:
    """Most tries fail only because their shape or type was wrong. An error about anything else is the model's own."""
    failures = [error for error in errors if isinstance(error, ModelFailure)]
    if not failures:
        return errors[0]
    if accepted := [error for error in failures if isinstance(error, UnreadableAnswer)]:
        return accepted[0]
    if "numpy.ndarray" in str(failures[0].__cause__):
        return _with_advice(failures[0], "A function gets NumPy arrays; for tensors and gradients, give an nn.Module.")
    well_typed = [error for error in failures if not ABOUT_TYPES.search(str(error.__cause__ or error))] or failures
    for error in well_typed:
        if not ABOUT_SHAPES.search(str(error.__cause__ or error)):
            return error
    return _with_advice(well_typed[0], "If it takes other images, set model.resize, model.channels or model.layout.")


def _with_advice(error: ModelFailure, advice: str) -> ModelFailure:
    error.args = (f"{error} {advice}",)
    return error


def _fits(batch: Tensor, declared: tuple[int | None, ...]) -> bool:
    if batch.ndim != len(declared):
        return False
    return all(expected in (None, side) for expected, side in zip(declared[1:], batch.shape[1:], strict=True))


def _grey_or_colour(images: Tensor, channels: int | None) -> Tensor:
    if GREY_OR_COLOUR.get(images.shape[1]) != channels:
        raise UnfitInputs(
            f"model.channels converts between grey and colour, and the images have {images.shape[1]} channels. "
            "Leave it out, and give data with the model's channels."
        )
    if channels == 3:
        return images.expand(-1, 3, -1, -1)
    return (images * _per_channel(LUMA, images)).sum(1, keepdim=True)


def _blue_first(images: Tensor) -> Tensor:
    """Channels after the third, such as alpha, keep their place."""
    return torch.cat([images[:, :3].flip(1), images[:, 3:]], 1)


def _per_channel(values: tuple[float, ...], images: Tensor) -> Tensor:
    if len(values) not in (1, images.shape[1]):
        raise UnfitInputs(
            f"model.mean and model.std have {len(values)} values for {images.shape[1]} channels. "
            "Give one value, or one per channel."
        )
    return images.new_tensor(values)[:, None, None]


def _laid_out(images: Tensor, layout: Layout | None) -> Tensor:
    if layout == "nhwc":
        return images.permute(0, 2, 3, 1).contiguous()
    if layout == "flat":
        return images.contiguous().flatten(1)
    if layout == "nhw":
        if images.shape[1] != 1:
            raise UnfitInputs("model.layout=nhw is for grey images. Add model.channels=1, or choose another layout.")
        return images[:, 0].contiguous()
    return images.contiguous()
