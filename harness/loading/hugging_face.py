"""Image classifiers saved by transformers, with safetensors weights and no remote code."""

import json
from pathlib import Path
from typing import Any

from harness.errors import HarnessError, imported
from harness.loading.network import Network
from harness.loading.torch_modules import from_module, frozen
from harness.models.origin import Interface


def load_hugging_face(folder: Path, device: str) -> Network:
    transformers = imported("transformers", "huggingface")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    module, report = transformers.AutoModelForImageClassification.from_pretrained(
        folder, use_safetensors=True, trust_remote_code=False, local_files_only=True, output_loading_info=True
    )
    # transformers fills missing weights at random, and goes on.
    if unmatched := sorted([*report["missing_keys"], *report["unexpected_keys"]]):
        raise HarnessError(
            f"The weights are not those of a whole image classifier: {len(unmatched)} keys do not match, such as "
            f"{unmatched[0]}. Choose a model that was trained to classify images."
        )
    processor = folder / "preprocessor_config.json"
    interface = _interface(json.loads(processor.read_text("utf-8"))) if processor.is_file() else Interface()
    channels = getattr(module.config, "num_channels", None)
    return from_module(frozen(module, device), None, interface=interface, input_shape=(None, channels, None, None))


def _interface(processor: dict[str, Any]) -> Interface:
    """The final size, scale and normalisation. Cropping is left to the dataset, so the whole image is attacked."""
    size = processor.get("do_center_crop", "crop_size" in processor) and processor.get("crop_size")
    size = size or (processor.get("do_resize", True) and processor.get("size")) or None
    if isinstance(size, dict):
        size = size.get("shortest_edge") or (size["height"], size["width"])
    white = round(255 * (processor.get("rescale_factor", 1 / 255) if processor.get("do_rescale", True) else 1), 9)
    normalises = processor.get("do_normalize", True)
    return Interface(
        resize=size,
        bgr=processor.get("do_flip_channel_order", False),
        range=(
            -white / 2 if processor.get("rescale_offset") else 0,
            white / (2 if processor.get("rescale_offset") else 1),
        ),
        mean=processor.get("image_mean") if normalises else None,
        std=processor.get("image_std") if normalises else None,
    )
