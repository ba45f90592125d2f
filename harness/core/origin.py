"""What a user's own model is: its files, and how it takes its inputs."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, FiniteFloat, JsonValue, SerializeAsAny, model_validator

from harness.core.errors import HarnessError
from harness.core.fields import Extensible, Record, as_list
from harness.core.hashing import digest
from harness.core.serving import Served, Serving

SERVED = "http"
# The format of an MLflow model that has no file in another one. Only the store can load it.
LOGGED_FUNCTION = "pyfunc"
UNHASHABLE = "unhashable"


def _texts(value: Any) -> list[str]:
    return [str(item) for item in as_list(value)]


def _per_label(thresholds: Any) -> list[Any]:
    """Return a list of thresholds as numbers, and those by name as sorted pairs, so that both can be hashed."""
    are_named = hasattr(thresholds, "items")
    values = list(dict(thresholds).values()) if are_named else as_list(thresholds)
    if not values or not all(isinstance(value, Real) and math.isfinite(value) for value in values):
        raise HarnessError(
            "model.threshold is a number, a list with one for each label, or some labels' numbers by name, as in "
            "'model.threshold={toxic:0.3}'."
        )
    numbers = list(map(float, values))
    return sorted(zip(map(str, dict(thresholds)), numbers, strict=True)) if are_named else numbers


class Interface(Extensible):
    """The keys of `model.*` that say how to read a model's outputs. Each domain adds those that prepare its inputs."""

    later_fields: ClassVar[tuple[str, ...]] = (
        "threshold",
        "multi_label",
        "false_positive_rate",
        "flagged",
        "chosen_on",
        "thresholds",
    )

    output: int | str | None = None
    returns: Literal["logits", "probabilities", "labels"] | None = None
    # The model answers `flagged_classes` where their probability, or else its one output, is above this value.
    threshold: FiniteFloat | None = None
    # For a multi-label model: what the user gave as `threshold`, if that was a list, or numbers by name.
    thresholds: tuple[float, ...] | tuple[tuple[str, float], ...] = ()
    false_positive_rate: Annotated[float, Field(gt=0, lt=1)] | None = None
    # The runner sets these two: the labels of `evade`, and the hash of the data that the rate is met on.
    flagged: tuple[int, ...] = ()
    chosen_on: str | None = None
    # Whether each output is a label of its own. None leaves that to the checks.
    multi_label: bool | None = None
    classes: Annotated[tuple[str, ...], BeforeValidator(_texts)] = ()
    # Which of a checkpoint's sets of weights to load.
    state: str | None = None
    # The user's own label for a state that cannot be hashed.
    version: Annotated[str, BeforeValidator(str)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _with_thresholds(cls, settings: Any) -> Any:
        given = settings.get("threshold") if isinstance(settings, Mapping) else None
        if not (isinstance(given, Mapping | list | tuple) or getattr(given, "shape", ()) != ()):
            return settings
        return {**settings, "threshold": None, "thresholds": _per_label(given)}

    @model_validator(mode="after")
    def _has_one_operating_point(self) -> Self:
        if (self.threshold is not None or self.thresholds) and self.false_positive_rate:
            raise HarnessError("model.false_positive_rate chooses the threshold. Leave it or model.threshold out.")
        return self

    @property
    def has_threshold(self) -> bool:
        return self.threshold is not None or bool(self.thresholds) or self.false_positive_rate is not None

    @property
    def flagged_classes(self) -> tuple[int, ...]:
        return self.flagged or (1,)

    def at_threshold(self, chosen: float | None) -> Self:
        """Return the settings with a threshold in place of a false-positive rate. Any will do until one is chosen."""
        if self.false_positive_rate is None:
            return self
        return self.model_copy(update={"false_positive_rate": None, "threshold": 0.5 if chosen is None else chosen})

    @property
    def normalises(self) -> bool:
        """Whether the inputs are centred or divided by given statistics."""
        return False

    @property
    def rescales(self) -> bool:
        """Whether the inputs are given any scale, by statistics or by a range."""
        return False

    def over(self, defaults: "Interface") -> Self:
        """Return these settings, with those of `defaults` for the keys that are not given."""
        return self.model_validate(defaults.given | self.given)


class Origin(Record):
    later_fields = ("served", "packages_hash")

    # The name of a `ModelFormat`, LOGGED_FUNCTION, SERVED, `python` for a factory, or `memory`, which leaves no files.
    format: str
    # The file or folder to load, or a factory's weights, relative to the stored copy.
    entry: str | None = None
    files_hash: str
    factory: str | None = None
    options: dict[str, JsonValue] = {}  # noqa: RUF012 (pydantic copies defaults)
    # Of what a factory built, since its code may read files of its own.
    state_hash: str | None = None
    # Of all that the Python object holds, code included. UNHASHABLE if some of that cannot be hashed.
    object_hash: str | None = None
    # Of the installed packages whose code that object uses.
    packages_hash: str | None = None
    # Sets it apart from another model with the same files, weights and first outputs. See `runner.models.identity`.
    distinction: str | None = None
    # Whether loading runs Python code from the files.
    runs_code: bool = False
    interface: SerializeAsAny[Interface] = Interface()
    # For a model behind a URL. Its only file is its fingerprint; see `runner.models.served`.
    served: Served | None = None

    @property
    def content_hash(self) -> str:
        content = digest(self.format, self.files_hash, self.factory, self.options, self.state_hash)
        more = [part for part in (self.distinction, self.packages_hash) if part]
        return digest(content, *more) if more else content

    def differs_in_code(self, other: "Origin") -> bool:
        """Whether the hashes of the two objects show that they differ.

        Each begins with a hash of the libraries, since another Python or torch gives equal objects other hashes.
        """
        if not (self.object_hash and other.object_hash):
            return False
        same_libraries = self.object_hash.partition("-")[0] == other.object_hash.partition("-")[0]
        return same_libraries and self.object_hash != other.object_hash


class SavedModel(Serving):
    """A `model` config: an architecture's name, or file, huggingface, python or http with their keys."""

    name: str
    path: str | None = None
    factory: str | None = None
    weights: str | None = None
    options: dict[str, JsonValue] = {}  # noqa: RUF012 (pydantic copies defaults)
    interface: SerializeAsAny[Interface] = Interface()

    @model_validator(mode="after")
    def _has_the_keys_of_its_kind(self) -> Self:
        given = [key for key, field in Serving.model_fields.items() if getattr(self, key) != field.default]
        if given and not self.is_served:
            raise HarnessError(f"model.{given[0]} is for a model behind a URL. Leave it out.")
        if self.is_served and (self.path or self.factory or self.weights or self.options):
            raise HarnessError("A model behind a URL has no path, factory, weights or options. Leave those out.")
        return self

    @property
    def is_users(self) -> bool:
        return self.name in ("file", "huggingface", "python", SERVED)

    @property
    def is_served(self) -> bool:
        return self.name == SERVED

    def served(self, batch_size: int | None) -> Served:
        if not self.url:
            raise HarnessError("model=http needs the model's address. Add model.url=http://HOST:PORT/invocations.")
        return Served(**self.model_dump(include=set(Serving.model_fields)), batch_size=batch_size)
