"""Where a dataset comes from, in the settings that open it again."""

from collections.abc import Callable
from numbers import Real
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator

from harness.core.fields import Encoding, Extensible, as_list

FILE = "file"
# Data that was handed over in Python. Nothing can open it again.
MEMORY = "memory"


def _class_names(classes: Any) -> list[Any]:
    """Return the classes as a command line gives them. From Python they may be numbers or a path."""
    names = []
    for name in as_list(classes):
        if isinstance(name, Real):
            names.append(str(float(name)).removesuffix(".0"))
        else:
            names.append(str(name) if isinstance(name, Path) else name)
    return names


def _label_place(labels: Any) -> Any:
    """Return a list of headings as texts. From Python it may be a DataFrame's columns."""
    return (
        _class_names(labels)
        if isinstance(labels, list | tuple) or (hasattr(labels, "tolist") and not isinstance(labels, str))
        else labels
    )


ClassNames = Annotated[tuple[str, ...], BeforeValidator(_class_names)]


def absolute_if_found(text: str, exists: Callable[[Path], bool] = Path.is_file) -> str:
    """Return a file's absolute path. A text that names no file is a column, an array, a class or a name on a hub."""
    path = Path(text).expanduser()
    return str(path.absolute()) if exists(path) else text


class DataSource(Extensible):
    """The keys of `dataset.*` that every domain has. The files in conf/dataset explain them."""

    later_fields: ClassVar[tuple[str, ...]] = ("encoding", "domain", "evade", "multi_label")

    # A named dataset, MEMORY, or the domain's `user_option`.
    name: str
    domain: str = "image"
    path: str | None = None
    # A list names one column for each label of a multi-label model.
    labels: Annotated[str | tuple[str, ...], BeforeValidator(_label_place)] | None = None
    classes: ClassNames = ()
    encoding: Encoding | None = None
    # KIND@SEVERITY, and the folder of its published images.
    corruption: str | None = None
    published: str | None = None
    # The classes whose samples alone are attacked. Users give it as a key of its own.
    evade: ClassNames = ()
    # Whether its labels are read as sets. The runner sets this for a multi-label model.
    multi_label: bool = False

    @property
    def label_place(self) -> str | None:
        """The one column, array or file that `labels` names."""
        return self.labels if isinstance(self.labels, str) else None

    @property
    def label_columns(self) -> tuple[str, ...]:
        """The columns that `labels` lists, of which each holds one label as 0 or 1."""
        return self.labels if isinstance(self.labels, tuple) else ()

    @property
    def user_option(self) -> str:
        """The option of `dataset` for a user's own files of this domain."""
        return FILE if self.domain == "image" else self.domain

    @property
    def is_users(self) -> bool:
        """Whether the data is the user's, and no named dataset."""
        return self.name in (self.user_option, MEMORY)

    @property
    def option(self) -> str:
        """The option of `dataset` that holds its defaults."""
        return self.user_option if self.is_users else self.name

    @property
    def clean(self) -> Self:
        """The data as it is read, without a corruption or a class to evade."""
        return self.model_copy(update={"corruption": None, "published": None, "evade": ()})

    @property
    def is_part(self) -> bool:
        """Whether the source names one of several datasets in its file."""
        return False

    @property
    def is_adversarial(self) -> bool:
        """Whether the source names samples that were made to fool models."""
        return False

    @property
    def is_cropped(self) -> bool:
        """Whether the samples are cut to size as they are read, which a model must then not do again."""
        return False

    @property
    def report_settings(self) -> tuple[object, ...]:
        """The settings that change a run's measures or notes, and leave its outcomes as they are."""
        return ()

    def anchored(self) -> Self:
        """Return the source with absolute paths, so that it opens from any folder."""
        return self.model_copy(update=self._absolute_paths())

    def _absolute_paths(self) -> dict[str, Any]:
        return {
            "path": self.path and str(Path(self.path).expanduser().absolute()),
            "published": self.published and str(Path(self.published).expanduser().absolute()),
            "labels": absolute_if_found(self.label_place) if self.label_place else self.labels,
            "classes": (absolute_if_found(self.classes[0]),) if len(self.classes) == 1 else self.classes,
        }
