"""The keys of `dataset.*`, `model.*` and `defence.*` that are for texts. The files in conf/ explain them."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from harness.core.fields import Count, as_list
from harness.core.model_spec import Defence
from harness.core.origin import Interface
from harness.core.source import DataSource, absolute_if_found


class TextSource(DataSource):
    later_fields = ("text", "quoting", "task", "split_by", "subset", "encoder")

    text: Annotated[tuple[str, ...], BeforeValidator(as_list), Field(max_length=2)] = ()
    quoting: bool | None = None
    task: str | None = None
    split_by: str | None = None
    subset: str | None = None
    encoder: str | None = None

    @property
    def is_part(self) -> bool:
        return bool(self.task or self.subset)

    @property
    def is_adversarial(self) -> bool:
        """Only AdvGLUE has tasks."""
        return bool(self.task)

    @property
    def report_settings(self) -> tuple[object, ...]:
        return *super().report_settings, self.encoder

    def _absolute_paths(self) -> dict[str, Any]:
        return super()._absolute_paths() | {"encoder": self.encoder and absolute_if_found(self.encoder, Path.is_dir)}


class TextInterface(Interface):
    later_fields = ("max_length",)

    max_length: Count | None = None


class TextDefence(Defence):
    later_fields = ("normalise",)

    normalise: Annotated[bool, Field(strict=True)] = False
