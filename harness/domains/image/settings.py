"""The keys of `dataset.*`, `model.*` and `defence.*` that are for images. The files in conf/ explain them."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, FiniteFloat, model_validator

from harness.core.fields import Count, Positive, as_list, at_most
from harness.core.model_spec import Defence
from harness.core.origin import Interface
from harness.core.source import DataSource

MAX_RESIZE = 8192
Layout = Literal["nchw", "nhwc", "nhw", "flat"]
Side = Annotated[Count, at_most(MAX_RESIZE)]


def _height_and_width(size: Any) -> Any:
    return size if isinstance(size, list | tuple) else (size, size)


def _black_and_white(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else (0, value)


Size = Annotated[tuple[Side, Side], BeforeValidator(_height_and_width)]


class ImageSource(DataSource):
    later_fields = ("resize", "interpolation")

    images: str | None = None
    layout: Literal["nchw", "nhwc"] | None = None
    bgr: bool = False
    size: Size | None = None
    resize: Count | None = None
    interpolation: Literal["bilinear", "bicubic"] | None = None
    channels: Count | None = None

    @property
    def is_cropped(self) -> bool:
        return self.resize is not None


class ImageInterface(Interface):
    resize: Size | None = None
    channels: Literal[1, 3] | None = None
    bgr: bool = False
    range: Annotated[tuple[FiniteFloat, FiniteFloat], BeforeValidator(_black_and_white)] | None = None
    mean: Annotated[tuple[FiniteFloat, ...], BeforeValidator(as_list)] | None = None
    std: Annotated[tuple[Positive, ...], BeforeValidator(as_list)] | None = None
    layout: Layout | None = None

    @model_validator(mode="after")
    def _has_a_range(self) -> Self:
        if self.range and self.range[0] == self.range[1]:
            raise ValueError("model.range needs two different values, for black and for white")
        return self

    @property
    def normalises(self) -> bool:
        return bool(self.mean or self.std)

    @property
    def rescales(self) -> bool:
        return bool(self.range) or self.normalises


class ImageDefence(Defence):
    resize: Annotated[float, Field(gt=0, lt=1)] | None = None
    noise: Positive | None = None
    bits: Annotated[int, Field(strict=True, ge=1, le=8)] | None = None
    jpeg: Annotated[int, Field(strict=True, ge=1, le=100)] | None = None

    @property
    def random(self) -> bool:
        return bool(self.resize or self.noise) or super().random
