"""Models that transformers saved, loaded from a folder without running any code from it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from harness.core.errors import HarnessError, imported

LOCAL = {"trust_remote_code": False, "local_files_only": True}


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
