"""What the readers of a user's images share."""

from dataclasses import dataclass

from harness.core.dataset import Shape, Split
from harness.core.errors import HarnessError
from harness.core.source import DataSource


@dataclass(frozen=True)
class ReadImages:
    split: Split
    shape: Shape
    class_names: tuple[str, ...]
    dropped_alpha: bool


def refuse_settings(source: DataSource, form: str, *keys: str) -> None:
    """Raise an error if any of these settings is given, since they do not apply to this form of data."""
    for key in keys:
        if getattr(source, key):
            instead = " model.resize adapts them to a model." if form == "arrays" else ""
            raise HarnessError(f"dataset.{key} does not apply to {form}. Leave it out.{instead}")
