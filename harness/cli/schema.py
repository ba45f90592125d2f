"""The types of the composed configs. An impossible value fails here, before any work."""

from typing import Any, Literal

from pydantic import ConfigDict

from harness.core.budgets import Budget
from harness.core.fields import Count, Seed, Settings
from harness.core.model_spec import Recipe
from harness.core.source import ClassNames, DataSource
from harness.core.specs import AskedProtocol, Curve, DataDefaults, Training
from harness.domains.settings import DataSettings, SavedModelSettings
from harness.runner.workspace import ModelLabels, WorkspaceSettings


class Named(Settings):
    name: str


class DatasetConfig(DataSettings):
    samples: Count
    budgets: dict[str, Budget]
    training: Recipe
    hardening: dict[str, Budget]
    grid: tuple[float, ...]
    customary_budgets: dict[str, Budget | None]

    @property
    def source(self) -> DataSource:
        return DataSettings(**self.model_dump(include=set(DataSettings.model_fields))).anchored()

    @property
    def defaults(self) -> DataDefaults:
        return DataDefaults(budgets=self.budgets, grid=self.grid)


class RecipeConfig(Named, Recipe):
    pass


class TrainConfig(WorkspaceSettings, ModelLabels):
    store: str | None
    framework: Named
    dataset: DatasetConfig
    model: SavedModelSettings
    recipe: RecipeConfig
    train: Recipe
    defence: dict[str, Any]
    seed: Seed
    init: Literal["shared", "native"]
    dry_run: bool

    @property
    def training(self) -> Training:
        return Training(
            framework=self.framework.name,
            model=self.model.name,
            seed=self.seed,
            recipe=self.recipe.name,
            train=self.train,
            init=self.init,
            interface=self.model.interface,
            usual=Recipe(**self.recipe.model_dump(exclude={"name"})),
        )


class AttackConfig(Settings):
    """The keys that every attack has. The others are checked by the attack's own class."""

    model_config = ConfigDict(extra="allow")
    eps: Budget | None
    curve: Curve
    stop_early: bool = True


class EvaluateConfig(TrainConfig):
    attack: AttackConfig
    evade: ClassNames
    protocol: AskedProtocol
    force: bool


SCHEMAS: dict[str, type[TrainConfig]] = {"train": TrainConfig, "evaluate": EvaluateConfig}
