"""Everything that decides which model a training run produces, and what it is wrapped in."""

from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, JsonValue, PrivateAttr, SerializeAsAny

from harness.core.budgets import Budget
from harness.core.fields import (
    Count,
    Extensible,
    NonNegative,
    NonNegativeCount,
    Positive,
    Record,
    Seed,
    Settings,
    Steps,
    at_most,
    flatten,
)
from harness.core.hashing import digest
from harness.core.origin import Interface, Origin
from harness.core.serving import Served

MAX_SHIFT = 1024


class Recipe(Settings):
    """AdamW with a short warm-up and a cosine decay from `lr`."""

    epochs: Steps
    batch_size: Count
    lr: Positive
    weight_decay: NonNegative
    shift: Annotated[NonNegativeCount, at_most(MAX_SHIFT)]
    flip: bool
    noise: NonNegative = 0.0
    pgd_eps: Annotated[Budget, Field(le=1)] = 0.0
    pgd_steps: Steps = 7


class UserDefence(Record):
    """A user's function or module from a batch to a batch. `runner.models.user_defences` makes and loads these."""

    later_fields = ("packages_hash",)

    name: str
    # Of all that the Python object holds, code included. Unique if some of that cannot be hashed.
    state_hash: str
    # Of the installed packages whose code it uses.
    packages_hash: str | None = None
    # For one from a config: `module.member`, its arguments, and the folder and hash of its source files.
    target: str | None = None
    arguments: dict[str, JsonValue] = {}  # noqa: RUF012 (pydantic copies defaults)
    folder: str | None = None
    code_hash: str | None = None
    # Of the files that it reads as it runs, which is known only once it has run on data.
    reads_hash: str | None = None
    # Private, so that no stored record can set them: the object that was handed over in Python, and whether the
    # user has just named the target.
    _function: Any = PrivateAttr(None)
    _named_by_user: bool = PrivateAttr(False)

    @property
    def hash(self) -> str:
        """A hash of the defence that is the same wherever its files lie."""
        own = digest(self.target, self.arguments, self.code_hash, self.state_hash)
        return digest(own, self.packages_hash) if self.packages_hash else own

    def __eq__(self, other: object) -> bool:
        return isinstance(other, UserDefence) and (self.hash, self.reads_hash) == (other.hash, other.reads_hash)

    def __hash__(self) -> int:
        return hash(self.hash)


class Defence(Extensible):
    """Built-in steps, a user's defence, or a chain of both kinds. Each domain adds the keys of its built-in steps."""

    later_fields: ClassVar[tuple[str, ...]] = ("user", "detector", "chain")

    logit_scale: Positive | None = None
    # It sees each query before the steps do.
    detector: Annotated[int, Field(strict=True, ge=1, le=49)] | None = None
    user: UserDefence | None = None
    # In the order in which they apply. Each link is one built-in step or one defence of the user's.
    chain: tuple["Defence", ...] = ()

    @property
    def preprocessing(self) -> dict[str, float]:
        """The domain's built-in steps that are set, in the order in which they apply."""
        return {key: getattr(self, key) for key in self.keys_beyond(Defence)}

    @property
    def steps(self) -> dict[str, float]:
        """All built-in keys that are set, outside any chain."""
        return self.preprocessing | {key: value for key in ("logit_scale", "detector") if (value := getattr(self, key))}

    @property
    def is_flat(self) -> bool:
        """Whether `steps` describes the whole defence."""
        return not (self.user or self.chain)

    @property
    def users(self) -> list[UserDefence]:
        return [link.user for link in (self, *self.chain) if link.user]

    @property
    def settings(self) -> dict[str, Any]:
        """The keys of `defence.*` that models are selected by. Those of a chain follow their link's number."""
        links = {str(number): link.settings for number, link in enumerate(self.chain, start=1)}
        return dict(self.user.arguments) if self.user else links | self.steps

    @property
    def identity(self) -> dict[str, Any]:
        """What the defence adds to a model's hash."""
        links = {"chain": [link.identity for link in self.chain]} if self.chain else {}
        return {"user": [self.user.hash, self.user.reads_hash]} if self.user else links | self.steps

    @property
    def random(self) -> bool:
        """Whether a built-in step is random. A user's defence has to be run to tell."""
        return any(link.random for link in self.chain)

    @property
    def label(self) -> str:
        if self.user:
            return f"{self.user.name}-{self.user.hash[:8]}"
        steps = [key if value is True else f"{key}{value:g}" for key, value in self.steps.items()]
        return "-".join([*(link.label for link in self.chain), *steps]) or "none"

    @property
    def suffix(self) -> str:
        return "" if self == Defence() else f"-with-{self.label}"

    def with_reads_hashes(self, hash_of: Callable[[UserDefence], str | None]) -> Self:
        """Return the defence with a new `reads_hash` on each defence of the user's."""
        user = self.user and self.user.model_copy(update={"reads_hash": hash_of(self.user)})
        chain = tuple(link.with_reads_hashes(hash_of) for link in self.chain)
        return self.model_copy(update={"user": user, "chain": chain})


class ModelSpec(Record):
    """A model that the harness trains has a seed and a recipe; a user's own has an origin instead."""

    later_fields = ("reading",)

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
    # A trained model's threshold. That of a user's model is in its origin.
    reading: Interface = Interface()
    defence: SerializeAsAny[Defence] = Defence()

    @property
    def served(self) -> Served | None:
        return self.origin.served if self.origin else None

    @property
    def interface(self) -> Interface:
        return self.origin.interface if self.origin else self.reading

    @property
    def training_key(self) -> str:
        """Models with the same key have the same weights, whatever their defence and threshold."""
        return digest(self.model_dump(exclude={"defence", "reading"}, exclude_none=True))

    def flat(self) -> dict[str, str]:
        """Return the settings that models can be selected and grouped by."""
        settings = self.model_dump(exclude={"origin", "reading"}, exclude_none=True) | {
            "defence": self.defence.settings
        }
        given = {**self.interface.given, "factory": self.origin.factory if self.origin else None}
        if self.served:
            given |= {"url": self.served.url, "protocol": self.served.protocol, **self.served.chat_settings}
        model_keys = flatten({"model": {key: value for key, value in given.items() if value is not None}})
        return {"defence": self.defence.label, **flatten(settings), **model_keys}

    def default_name(self, defaults: Recipe) -> str:
        """Return a trained model's name, which spells out the training settings that differ from `defaults`."""
        assert self.train is not None
        parts = [self.framework, self.model, self.dataset, f"s{self.seed}"]
        parts += [choice for choice in (self.recipe, self.init) if choice and choice not in ("standard", "shared")]
        usual = flatten(defaults.model_dump())
        parts += [f"{key}{value}" for key, value in flatten(self.train.model_dump()).items() if value != usual[key]]
        if self.reading.has_threshold:
            point = self.reading.threshold or f"rate{self.reading.false_positive_rate}"
            parts += [f"at{point}", f"on{'+'.join(map(str, self.reading.flagged_classes))}"]
        return "-".join(parts) + self.defence.suffix
