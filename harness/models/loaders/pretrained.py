"""Models that transformers saved, loaded from a folder without running any code from it."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from harness.core.errors import HarnessError, imported

LOCAL = {"trust_remote_code": False, "local_files_only": True}
MULTI_LABEL = "multi_label_classification"


def has_multi_label_config(model: Any) -> bool:
    """Return whether the config of a module, a pipeline or a pair with a tokeniser says that each output is a label."""
    if type(model).__name__ == "TextClassificationPipeline":
        chosen = model._postprocess_params.get("function_to_apply")
        return (not chosen or chosen.value != "softmax") and has_multi_label_config(model.model)
    config = getattr(model[0] if isinstance(model, tuple | list) and model else model, "config", None)
    # One output stands for two classes.
    return getattr(config, "problem_type", None) == MULTI_LABEL and getattr(config, "num_labels", 2) > 1


def holds_multi_label_config(folder: Path) -> bool:
    """Return the same of a saved model, without loading it. Loading reports a config that cannot be read."""
    try:
        config = json.loads((folder / "config.json").read_bytes())
        return config.get("problem_type") == MULTI_LABEL and len(config.get("id2label") or (0, 1)) > 1
    except (OSError, ValueError, AttributeError):
        return False


def pretrained_classifier(auto_class: str, folder: Path, sample: str) -> Any:
    """`auto_class` names the class of transformers that loads it, and `sample` is what it classifies."""
    loader = getattr(imported("transformers", "huggingface"), auto_class)
    with quiet():
        module, report = loader.from_pretrained(folder, use_safetensors=True, output_loading_info=True, **LOCAL)
    # transformers fills missing weights at random, and goes on.
    unmatched = sorted([*report["missing_keys"], *report["unexpected_keys"]])
    if unmatched:
        raise HarnessError(
            f"The weights are not those of a whole {sample} classifier: {len(unmatched)} keys do not match, such as "
            f"{unmatched[0]}. Choose a model that was trained to classify {sample}s."
        )
    return module


@contextmanager
def quiet() -> Iterator[None]:
    """The logging of transformers is the calling program's too, so it is restored."""
    settings = imported("transformers", "huggingface").logging
    verbosity = settings.get_verbosity()
    showed_bars = settings.is_progress_bar_enabled()
    settings.set_verbosity_error()
    settings.disable_progress_bar()
    try:
        yield
    finally:
        settings.set_verbosity(verbosity)
        if showed_bars:
            settings.enable_progress_bar()
