"""Everything that decides which model a training run produces."""

from harness.fields import Count, NonNegative, NonNegativeCount, Positive, Seed, Settings, flatten, spell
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


class ModelSpec(Settings):
    framework: str
    model: str
    dataset: str
    seed: Seed
    recipe: str
    train: Recipe

    @property
    def key(self) -> str:
        return digest(self.model_dump())

    def flat(self) -> dict[str, str]:
        """As the keys and values of a command line."""
        return flatten(self.model_dump())

    def default_name(self, defaults: Recipe) -> str:
        parts = [self.framework, self.model, self.dataset, f"s{self.seed}"]
        if self.recipe != "standard":
            parts.append(self.recipe)
        parts += [f"{key}{spell(value)}" for key, value in self.train if value != getattr(defaults, key)]
        return "-".join(parts)
