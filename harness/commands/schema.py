"""The types of the composed configs. An impossible value fails here, before any work."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, ConfigDict, field_validator

from harness.budgets import Budget
from harness.fields import Count, Seed, Settings, flatten
from harness.jobs.workspace import Workspace
from harness.models.recipe import Defence, ModelSpec, Recipe
from harness.protocol.order import Protocol
from harness.store.client import Store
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

    def workspace(self, stores: dict[str | None, Store], **options: str) -> Workspace:
        """`stores` lets the jobs of a sweep share their connections."""
        store = stores.setdefault(self.store, Store(self.store))
        return Workspace(store, self.data_dir, self.device, self.batch_size, **options)


class Named(Settings):
    name: str


class DatasetConfig(Named):
    samples: Count
    budgets: dict[str, Budget]
    training: Recipe
    hardening: dict[str, Budget]
    grid: tuple[float, ...]
    customary_budgets: dict[str, Budget]


class RecipeConfig(Named, Recipe):
    pass


class TrainConfig(WorkspaceConfig):
    framework: Named
    dataset: DatasetConfig
    model: Named
    recipe: RecipeConfig
    train: Recipe
    defence: Defence
    seed: Seed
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

    @property
    def spec(self) -> ModelSpec:
        groups = {group: getattr(self, group).name for group in ("framework", "model", "dataset", "recipe")}
        return ModelSpec(**groups, seed=self.seed, train=self.train, defence=self.defence)

    @property
    def model_name(self) -> str:
        return self.name or self.spec.default_name(self.recipe)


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
