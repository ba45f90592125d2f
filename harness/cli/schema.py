"""The types of the composed configs. An impossible value fails here, before any work."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, ConfigDict, Field, field_validator

from harness.core.budgets import Budget
from harness.core.fields import Count, Seed, Settings, flatten
from harness.core.model_spec import Defence, ModelSpec, Recipe
from harness.core.origin import SavedModel
from harness.core.source import DataSource
from harness.core.specs import Protocol
from harness.runner.workspace import Opened, Workspace
from harness.store import open_store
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


Text = Annotated[str, AfterValidator(_one_short_line)]


class WorkspaceConfig(Settings):
    store: str | None
    data_dir: str | None
    device: Annotated[str, AfterValidator(_device)]
    batch_size: Count | None
    trust: bool
    min_accuracy: Annotated[float, Field(ge=0, le=1)] | None

    def workspace(self, opened: Opened, **options: Any) -> Workspace:
        settings = self.model_dump(include=WorkspaceConfig.model_fields.keys() - {"store"})
        return Workspace(
            opened.once(("store", self.store), lambda: open_store(self.store)), **settings, **options, opened=opened
        )


class Named(Settings):
    name: str


class DatasetConfig(DataSource):
    samples: Count
    budgets: dict[str, Budget]
    training: Recipe
    hardening: dict[str, Budget]
    grid: tuple[float, ...]
    customary_budgets: dict[str, Budget | None]

    @property
    def source(self) -> DataSource:
        return DataSource(**self.model_dump(include=set(DataSource.model_fields))).anchored()


class RecipeConfig(Named, Recipe):
    pass


class TrainConfig(WorkspaceConfig):
    framework: Named
    dataset: DatasetConfig
    model: SavedModel
    recipe: RecipeConfig
    train: Recipe
    defence: Defence
    seed: Seed
    init: Literal["shared", "native"]
    dry_run: bool
    name: Text | None
    tags: dict[Text, Text]

    @field_validator("tags", mode="before")
    @classmethod
    def _users_tags(cls, tags: Any) -> Any:
        if not isinstance(tags, dict):
            raise ValueError("write each tag as tags.KEY=VALUE")
        flat = flatten(tags)
        for key in flat:
            if not is_users_tag(key) or not re.fullmatch(r"[\w-]+(\.[\w-]+)*", key):
                raise ValueError(f"a tag's key is a plain word other than {', '.join(RESERVED_TAGS)}")
        return flat

    def trained_spec(self, dataset: str, train_data: str | None) -> ModelSpec:
        groups = {group: getattr(self, group).name for group in ("framework", "model", "recipe")}
        settings = {key: getattr(self, key) for key in ("seed", "init", "train", "defence")}
        return ModelSpec(**groups, **settings, dataset=dataset, train_data=train_data)


class AttackConfig(Settings):
    """The keys that every attack has. The others are checked by the attack's own class."""

    model_config = ConfigDict(extra="allow")
    eps: Budget | None
    curve: tuple[Budget, ...] | Literal["grid"]
    stop_early: bool = True

    @field_validator("curve", mode="before")
    @classmethod
    def _listed(cls, curve: Any) -> Any:
        return curve if isinstance(curve, list) or curve == "grid" else [curve]


class EvaluateConfig(TrainConfig):
    attack: AttackConfig
    protocol: Protocol
    force: bool
