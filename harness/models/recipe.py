"""Everything that decides which model a training run produces, and what it is wrapped in."""

from typing import Annotated

from pydantic import Field

from harness.budgets import Budget
from harness.fields import Count, NonNegative, NonNegativeCount, Positive, Seed, Settings, flatten
from harness.hashing import digest

ADAM_EPSILON = 1e-8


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


class ModelSpec(Settings):
    framework: str
    model: str
    dataset: str
    seed: Seed
    recipe: str
    train: Recipe
    defence: Defence = Defence()

    @property
    def training_key(self) -> str:
        """Models with the same key have the same weights, whatever their defence."""
        return digest(self.model_dump(exclude={"defence"}))

    def overrides(self) -> dict[str, str]:
        """As the keys and values of a command line."""
        return flatten(self.model_dump(exclude_none=True))

    def flat(self) -> dict[str, str]:
        return {"defence": self.defence.label, **self.overrides()}

    def default_name(self, defaults: Recipe) -> str:
        parts = [self.framework, self.model, self.dataset, f"s{self.seed}"]
        if self.recipe != "standard":
            parts.append(self.recipe)
        own, usual = flatten(self.train.model_dump()), flatten(defaults.model_dump())
        parts += [f"{key}{value}" for key, value in own.items() if value != usual[key]]
        if self.defence != Defence():
            parts.append(f"with-{self.defence.label}")
        return "-".join(parts)
