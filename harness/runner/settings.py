"""The checked settings that every caller gives the runner, from a command or from Python."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field

from harness.core.fields import Count, Settings, flatten
from harness.runner.workspace import Opened, Workspace
from harness.store import open_store
from harness.store.base import Store
from harness.store.models import RESERVED_TAGS, is_users_tag

MAX_TEXT_LENGTH = 200


def _device(value: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", value):
        raise ValueError("it should be auto, cpu, cuda or cuda:N")
    return value


def _one_short_line(value: str) -> str:
    if not 0 < len(value) <= MAX_TEXT_LENGTH or re.search(r"[\x00-\x1f\x7f\ud800-\udfff]", value):
        raise ValueError(f"it should be one line of 1 to {MAX_TEXT_LENGTH} characters")
    return value


def _users_tags(tags: Any) -> dict[str, str]:
    if not isinstance(tags, Mapping):
        raise ValueError("write each tag as tags.KEY=VALUE")
    flat = flatten(tags)
    for key in flat:
        if not is_users_tag(key) or not re.fullmatch(r"[\w-]+(\.[\w-]+)*", key):
            raise ValueError(f"a tag's key is a plain word other than {', '.join(RESERVED_TAGS)}")
    return flat


Text = Annotated[str, AfterValidator(_one_short_line)]


class ModelLabels(Settings):
    """What a user calls a model."""

    name: Text | None = None
    tags: Annotated[dict[Text, Text], BeforeValidator(_users_tags)] = {}  # noqa: RUF012 (pydantic copies defaults)


class WorkspaceSettings(Settings):
    """conf/workspace.yaml explains them."""

    mlflow_experiment: Text | None = None
    data_dir: str | None = None
    device: Annotated[str, AfterValidator(_device)] = "auto"
    batch_size: Count | None = None
    max_queries: Count | None = None
    trust: bool = False
    min_accuracy: Annotated[float, Field(ge=0, le=1)] | None = None

    @classmethod
    def of(cls, workspace: Workspace) -> Self:
        return cls(**{key: getattr(workspace, key) for key in cls.model_fields})

    def workspace_on(self, store: Store, opened: Opened) -> Workspace:
        """The store has its experiment already."""
        keys = WorkspaceSettings.model_fields.keys() - {"mlflow_experiment"}
        return Workspace(store, **self.model_dump(include=keys), opened=opened)

    def workspace_at(self, location: str | None, opened: Opened) -> Workspace:
        """Workspaces with the same `opened` share their connection to a store."""
        store = opened.once(
            ("store", location, self.mlflow_experiment), lambda: open_store(location, self.mlflow_experiment)
        )
        return self.workspace_on(store, opened)
