"""Where a dataset comes from, in the settings that open it again."""

import json
from collections.abc import Callable, Mapping
from numbers import Real
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field

from harness.core.fields import Count, Record, Size, as_list
from harness.core.text_files import Encoding

FILE = "file"
# Data that was handed over in Python. Nothing can open it again.
MEMORY = "memory"
TEXT_KEYS = ("text", "task", "split_by", "subset", "encoder")
TABLE_KEYS = ("schema", "decimal", "codes")


def _class_names(classes: Any) -> list[Any]:
    """From Python they may be numbers or a path, which a command line gives as text."""
    names = []
    for name in as_list(classes):
        if isinstance(name, Real):
            names.append(str(float(name)).removesuffix(".0"))
        else:
            names.append(str(name) if isinstance(name, Path) else name)
    return names


def _schema_text(schema: Any) -> Any:
    """From Python it may be a dictionary. As JSON, it can be hashed and stored."""
    return json.dumps(schema, ensure_ascii=False, default=_as_json) if isinstance(schema, Mapping) else schema


def _as_json(value: Any) -> Any:
    """For NumPy's numbers and arrays, and for dates."""
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _headings(names: Any) -> list[str]:
    return [str(name) for name in as_list(names)]


class _WithSchema:
    """A model that declared this field itself would get a warning, since pydantic once had a method of that name."""

    schema: Annotated[str | None, BeforeValidator(_schema_text)] = None


class DataSource(_WithSchema, Record):  # type: ignore[misc]
    """`name` is a named dataset, MEMORY, FILE, "text" or "table". Their files in conf/dataset explain the rest."""

    later_fields = ("resize", "interpolation", "encoding", "domain", "quoting", *TEXT_KEYS, *TABLE_KEYS)

    name: str
    domain: Literal["image", "text", "table"] = "image"
    path: str | None = None
    labels: str | None = None
    images: str | None = None
    classes: Annotated[tuple[str, ...], BeforeValidator(_class_names)] = ()
    layout: Literal["nchw", "nhwc"] | None = None
    bgr: bool = False
    size: Size | None = None
    resize: Count | None = None
    interpolation: Literal["bilinear", "bicubic"] | None = None
    channels: Count | None = None
    encoding: Encoding | None = None
    text: Annotated[tuple[str, ...], BeforeValidator(as_list), Field(max_length=2)] = ()
    quoting: bool | None = None
    task: str | None = None
    split_by: str | None = None
    subset: str | None = None
    encoder: str | None = None
    decimal: Literal["point", "comma"] | None = None
    codes: Annotated[tuple[str, ...], BeforeValidator(_headings)] | None = None
    # KIND@SEVERITY, and the folder of its published images.
    corruption: str | None = None
    published: str | None = None

    @property
    def own_option(self) -> str:
        """The option of `dataset` for a user's own files of this domain."""
        return FILE if self.domain == "image" else self.domain

    @property
    def is_own(self) -> bool:
        return self.name in (self.own_option, MEMORY)

    @property
    def option(self) -> str:
        """The option of `dataset` that holds its defaults."""
        return self.own_option if self.is_own else self.name

    @property
    def clean(self) -> Self:
        return self.model_copy(update={"corruption": None, "published": None})

    def anchored(self) -> Self:
        """With absolute paths, so that it opens from any folder."""

        def absolute(text: str, exists: Callable[[Path], bool] = Path.is_file) -> str:
            """A text that names no file is a column, an array, a class or a name on a hub."""
            path = Path(text).expanduser()
            return str(path.absolute()) if exists(path) else text

        return self.model_copy(
            update={
                "path": self.path and str(Path(self.path).expanduser().absolute()),
                "published": self.published and str(Path(self.published).expanduser().absolute()),
                "schema": self.schema if (self.schema or "{").startswith("{") else absolute(str(self.schema)),
                "encoder": self.encoder and absolute(self.encoder, Path.is_dir),
                "labels": self.labels and absolute(self.labels),
                "classes": (absolute(self.classes[0]),) if len(self.classes) == 1 else self.classes,
            }
        )
