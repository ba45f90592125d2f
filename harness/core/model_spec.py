"""Everything that decides which model a training run produces, and what it is wrapped in."""

from typing import Annotated, Literal

from pydantic import Field

from harness.core.budgets import Budget
from harness.core.fields import Count, NonNegative, NonNegativeCount, Positive, Seed, Settings, flatten
from harness.core.hashing import digest
from harness.core.origin import Origin


class Recipe(Settings):
    """AdamW with a short warm-up and a cosine decay from `lr`."""

    epochs: Count
    batch_size: Count
    lr: Positive
    weight_decay: NonNegative
    shift: NonNegativeCount
    flip: bool
    noise: NonNegative = 0.0
    pgd_eps: Annotated[Budget, Field(le=1)] = 0.0
    pgd_steps: Count = 7


class Defence(Settings):
    """The steps that are set apply in this order."""

    resize: Annotated[float, Field(gt=0, lt=1)] | None = None
    noise: Positive | None = None
    bits: Annotated[int, Field(strict=True, ge=1, le=8)] | None = None
    jpeg: Annotated[int, Field(strict=True, ge=1, le=100)] | None = None
    logit_scale: Positive | None = None

    @property
    def random(self) -> bool:
        return bool(self.resize or self.noise)

    @property
    def label(self) -> str:
        return "-".join(f"{key}{value:g}" for key, value in self if value) or "none"

    @property
    def suffix(self) -> str:
        return "" if self == Defence() else f"-with-{self.label}"


class ModelSpec(Settings):
    """A model that the harness trains has a seed and a recipe; a user's own has an origin instead."""

    framework: str
    model: str
    # What it was trained on, or first evaluated on.
    dataset: str
    seed: Seed | None = None
    recipe: str | None = None
    train: Recipe | None = None
    init: Literal["shared", "native"] | None = None
    # A user's dataset is named after its test split alone.
    train_data: str | None = None
    origin: Origin | None = None
    defence: Defence = Defence()

    @property
    def training_key(self) -> str:
        """Models with the same key have the same weights, whatever their defence."""
        return digest(self.model_dump(exclude={"defence"}, exclude_none=True))

    def overrides(self) -> dict[str, str]:
        """As the keys and values of a command line, apart from the data and a user's files."""
        implied = {"dataset", "train_data", "origin", *(("framework", "model") if self.origin else ())}
        return flatten(self.model_dump(exclude=implied, exclude_none=True))

    def flat(self) -> dict[str, str]:
        """What models can be selected and grouped by."""
        settings = self.model_dump(exclude={"origin"}, exclude_none=True)
        given = {**self.origin.interface.given, "factory": self.origin.factory} if self.origin else {}
        own = flatten({"model": {key: value for key, value in given.items() if value is not None}})
        return {"defence": self.defence.label, **flatten(settings), **own}

    def default_name(self, defaults: Recipe) -> str:
        assert self.train is not None
        parts = [self.framework, self.model, self.dataset, f"s{self.seed}"]
        parts += [each for each in (self.recipe, self.init) if each and each not in ("standard", "shared")]
        own, usual = flatten(self.train.model_dump()), flatten(defaults.model_dump())
        parts += [f"{key}{value}" for key, value in own.items() if value != usual[key]]
        return "-".join(parts) + self.defence.suffix
