"""Image classifiers saved by transformers or timm, with safetensors weights and no remote code."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from PIL import Image
from torch import Tensor, nn

from harness.core.errors import imported
from harness.core.origin import Interface
from harness.domains.image.models.processors import MeasuredProcessor
from harness.models.loaders.formats import has_joint_processor
from harness.models.loaders.pretrained import LOCAL, pretrained_classifier, quiet
from harness.models.loaders.torch_modules import from_module, frozen
from harness.models.network import Network, Samples

NO_PROCESSOR_NOTE = "it has no image processor, so it gets images in [0, 1] unless model.mean and the like are set"
CROP_NOTE = "dataset.resize has cropped the images to its size, so its processor does not crop them again"


@dataclass(frozen=True)
class _Published:
    module: nn.Module
    channels: int | None
    class_names: list[str]
    process: Callable[[Image.Image], Tensor | None] | None


def load_hugging_face(folder: Path, device: str) -> Network:
    config = json.loads((folder / "config.json").read_bytes())
    is_timm = "pretrained_cfg" in config
    if is_timm:
        imported("timm", "timm")
    model = _from_timm(folder, config) if is_timm and "model_type" not in config else _from_transformers(folder)
    network = from_module(frozen(model.module, device), None, input_shape=(None, model.channels, None, None))
    # One output stands for two classes, and transformers makes up names where it was given none.
    if len(model.class_names) > 1 and model.class_names[0] != "LABEL_0":
        network = replace(network, class_names=tuple(map(str, model.class_names)))
    if model.process is None:
        return replace(network, notes=(NO_PROCESSOR_NOTE,))
    processor = MeasuredProcessor(model.process, model.channels or 3)
    network = replace(network, interface=processor.interface, resize=processor.resize)

    def for_data(batches: Sequence[Tensor], samples: Samples, interface: Interface) -> Network:
        if samples.are_cropped and samples.batch.shape[2:] == processor.size and processor.crops:
            return replace(network, resize=processor.resize_unless_sized, notes=(CROP_NOTE,))
        return network

    return replace(network, for_data=for_data)


def pixel_values(processor: Any, image: Image.Image) -> Tensor | None:
    batch = processor(image, return_tensors="pt").get("pixel_values")
    return batch[0] if batch is not None and len(batch) == 1 else None


def _from_transformers(folder: Path) -> _Published:
    transformers = imported("transformers", "huggingface")
    module = pretrained_classifier("AutoModelForImageClassification", folder, "image")
    config = module.config
    process = None
    has_processor = (folder / "preprocessor_config.json").is_file() or has_joint_processor(folder)
    if has_processor or config.model_type == "timm_wrapper":
        with quiet():
            process = partial(pixel_values, transformers.AutoImageProcessor.from_pretrained(folder, **LOCAL))
    channels = getattr(getattr(config, "vision_config", config), "num_channels", None)
    return _Published(module, channels, [name for _, name in sorted((config.id2label or {}).items())], process)


def _from_timm(folder: Path, config: dict[str, Any]) -> _Published:
    timm = imported("timm", "timm")
    module = timm.create_model(f"local-dir:{folder}", pretrained=True)
    settings = timm.data.resolve_data_config(model=module)
    transform = timm.data.create_transform(**settings)
    return _Published(module, settings["input_size"][0], list(config.get("label_names") or ()), transform)
