"""What is asked for, as typed and frozen requests. Hydra builds them, and so does the Python API."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import BeforeValidator

from harness.core.attack_word import AttackWord
from harness.core.budgets import Budget, format_budget, parse_budget
from harness.core.dataset import Dataset
from harness.core.errors import HarnessError, suggest
from harness.core.fields import Count, NonNegativeCount, Seed, Settings, as_list, flatten, nested, spell
from harness.core.model_spec import Defence, ModelSpec, Recipe
from harness.core.origin import Interface, SavedModel
from harness.core.paths import CONF
from harness.core.source import FILE, ClassNames, DataSource

# An attack that lacks one of these settings would run as if it had not been given, and answer another question.
THREAT_SETTINGS = ("norm", "targeted", "access", "noise", "decimals", "top_k")
# These keys say what is asked of any attack, and are no settings of its class.
REQUEST_KEYS = ("eps", "curve", "stop_early")
DEFAULT_ATTACK = "strongest"


def _sample_count(value: Any) -> Any:
    if value != "all" and (type(value) is not int or value < 1):
        raise ValueError("it should be a whole number from 1 up, or all")
    return value


SampleCount = Annotated[int | Literal["all"], BeforeValidator(_sample_count)]


def _curve(value: Any) -> Any:
    return value if value == "grid" else as_list(() if value is None else value)


# More budgets, or "grid" for the dataset's.
Curve = Annotated[tuple[Budget, ...] | Literal["grid"], BeforeValidator(_curve)]


class Protocol(Settings):
    samples: SampleCount = 1000
    repeats: Count = 10
    seed: Seed = 0


class AskedProtocol(Settings):
    """A protocol that may leave the repeats to each attack."""

    samples: SampleCount = Protocol().samples
    repeats: Count | None = None
    seed: Seed = Protocol().seed

    def completed(self, usual_repeats: int) -> Protocol:
        return Protocol(samples=self.samples, repeats=self.repeats or usual_repeats, seed=self.seed)


class AttackSpec(Settings):
    # The kind of a built-in attack, or the name of a user's own.
    name: str
    # Those that are left out keep their defaults.
    settings: dict[str, Any] = {}  # noqa: RUF012 (pydantic copies defaults)
    # None stands for the dataset's budget.
    eps: Budget | None = None
    curve: Curve = ()
    # Whether `eps` and `curve` were given once for a whole sweep. They are distances then, which a corruption ignores.
    shares_budgets: bool = False
    # Which of those two the user has typed for all the attacks, which must then share a norm.
    typed_for_all: tuple[Literal["eps", "curve"], ...] = ()
    # What is asked of the threat model, in settings that this attack does not have. It must meet that or be refused.
    threat: dict[str, Any] = {}  # noqa: RUF012 (pydantic copies defaults)
    # For a minimising attack. False runs it to the end.
    stop_early: bool = True
    # A user's own attack: `module.function` and the folder of its config file, or else the Python object.
    target: str | None = None
    config_dir: str | None = None
    function: Any = None
    # Set where a stored run shows it to be built in, so that a user's config file of its name does not apply.
    built_in: bool = False

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read a word such as `pgd:steps=50@8/255`."""
        word = AttackWord.read(text).with_name_as_setting()
        try:
            eps = None if word.budget is None else parse_budget(word.budget)
        except ValueError as error:
            raise HarnessError(f"Cannot read the budget of {text}: {error}.") from error
        return cls(name=word.label, settings=nested(word.values), eps=eps)

    @property
    def word(self) -> str:
        """The attack as commands and Python take it, with all its settings."""
        label, settings = self.name, flatten(self.settings)
        if settings.get("name", "").isidentifier() and not self.config_dir:
            label += f".{settings.pop('name')}"
        if self.curve:
            settings["curve"] = self.curve if self.curve == "grid" else spell(list(map(format_budget, self.curve)))
        if not self.stop_early:
            settings["stop_early"] = "false"
        return str(AttackWord(label, settings, None if self.eps is None else format_budget(self.eps)))


class Training(Settings):
    """A model that the harness trains."""

    framework: str
    model: str
    seed: Seed
    recipe: str
    train: Recipe
    init: Literal["shared", "native"]
    # The recipe before any change. The model's default name spells out where `train` differs from it.
    usual: Recipe | None = None
    # Only a threshold applies to it.
    interface: Interface = Interface()

    @classmethod
    def of(cls, stored: ModelSpec) -> Self:
        return cls(**stored.model_dump(include=set(cls.model_fields)), interface=stored.reading)

    def on(self, dataset: Dataset, defence: Defence) -> ModelSpec:
        # A user's dataset is named after its test split alone.
        train_data = dataset.train.hash[:16] if dataset.source.name == FILE else None
        settings = self.model_dump(exclude={"usual", "interface"})
        reading = Interface.of(self.interface)
        return ModelSpec(**settings, dataset=dataset.name, train_data=train_data, reading=reading, defence=defence)


class ModelObject(Settings):
    """A model that was handed over in Python."""

    model: Any
    interface: Interface = Interface()


class ModelRequest(Settings):
    name: str | None = None
    # The start of the default name of a user's model, in place of its file's name.
    stem: str | None = None
    # None stands for the stored model of that name, with the defence that it has.
    source: Training | SavedModel | ModelObject | None = None
    # The framework that a user's model was said to be in.
    framework: str | None = None
    defence: Defence = Defence()
    tags: dict[str, str] = {}  # noqa: RUF012 (pydantic copies defaults)
    # The step of training. The result is then a point on the curve `name`.
    step: NonNegativeCount | None = None

    def with_interface(self, **changes: object) -> Self:
        """Return the request with these of the model's settings changed."""
        assert self.source is not None
        source = self.source.model_copy(update={"interface": self.source.interface.model_copy(update=changes)})
        return self.model_copy(update={"source": source})


class DataObject(Settings):
    """Samples that were handed over in Python. Without `y`, `x` holds their labels too."""

    x: Any
    y: Any = None


def dataset_files() -> dict[str, Path]:
    """The built-in config files, by the name of their dataset."""
    return {path.stem: path for path in (CONF / "dataset").glob("*.yaml")}


class DataDefaults(Settings):
    """What a dataset's config file says of attacks on it."""

    # By an attack's label, or else by its norm.
    budgets: dict[str, Budget]
    # The multiples of the budget that `curve="grid"` stands for.
    grid: tuple[float, ...]

    @classmethod
    def of(cls, data: DataSource) -> Self:
        """From the built-in file, which is plain YAML so that this needs no Hydra."""
        files = dataset_files()
        name = data.option
        if name not in files:
            raise HarnessError(f"There is no dataset {name}. {suggest(name, files)}")
        settings = yaml.safe_load(files[name].read_text(encoding="utf-8"))
        return cls(budgets=settings["budgets"], grid=settings["grid"])


class Spec(Settings):
    """One job: a model to store, and unless `attack` is None, an evaluation of it."""

    model: ModelRequest
    # None stands for the data that the stored model came with.
    data: DataSource | None = None
    # The samples themselves, where `data` describes ones in memory.
    data_object: DataObject | None = None
    # None stands for those of the built-in dataset that `data` names.
    defaults: DataDefaults | None = None
    # The name that the data must have. Its file may have changed since stored runs read it.
    data_name: str | None = None
    # In place of that of `data`.
    evade: ClassNames = ()
    attack: AttackSpec | None = None
    protocol: Protocol = Protocol()
    # Cover at least this much of the order, for a group whose other models get samples wrong.
    positions: int = 0
    # Hand back the outcomes and every adversarial example, for which a long sweep has no room.
    keeps_examples: bool = False
    # Compute again what the store holds already.
    force: bool = False
    # Only say what would be computed.
    dry_run: bool = False
