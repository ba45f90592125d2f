"""Validated types shared by every group of settings, and their spelling on a command line."""

import codecs
import re
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SerializerFunctionWrapHandler,
    model_serializer,
)

Count = Annotated[int, Field(strict=True, ge=1)]
NonNegativeCount = Annotated[int, Field(strict=True, ge=0)]
Seed = Annotated[int, Field(strict=True, ge=0, lt=2**32)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
MAX_STEPS = 1_000_000
MAX_QUERIES = 100_000_000
MAX_ROUNDS = 10_000


def at_most(limit: int) -> AfterValidator:
    def check(count: int) -> int:
        if count > limit:
            raise ValueError(f"the limit is {limit:,}")
        return count

    return AfterValidator(check)


Steps = Annotated[Count, at_most(MAX_STEPS)]
# For one sample.
Queries = Annotated[Count, at_most(MAX_QUERIES)]
# How often something is done over, for each step or sample.
Rounds = Annotated[Count, at_most(MAX_ROUNDS)]


def require_few_steps(steps: int, rounds: int, key: str) -> None:
    """`key` is the setting that holds `rounds`."""
    if steps * rounds > MAX_STEPS:
        raise ValueError(f"steps × {key} is {steps * rounds:,}, and the limit is {MAX_STEPS:,}")


def as_list(value: Any) -> Any:
    """Lets one value stand for a list of one."""
    if hasattr(value, "tolist"):
        # An array or a tensor.
        value = value.tolist()
    return value if isinstance(value, list | tuple | range) else [value]


def _encoding_name(encoding: object) -> str:
    try:
        # A byte-order mark is dropped in any case.
        return codecs.lookup(str(encoding)).name.removesuffix("-sig")
    except LookupError:
        raise ValueError("it should name an encoding, such as shift_jis or cp1251") from None


Encoding = Annotated[str, BeforeValidator(_encoding_name)]


class Settings(BaseModel):
    """Immutable, and an unknown key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", protected_namespaces=())


class Record(Settings):
    """Settings that are stored, and that come out as they were written."""

    # Fields that came after format 1, which are left out at their defaults. Each subclass names only its own.
    later_fields: ClassVar[tuple[str, ...]] = ()
    # The order in which the fields are written, if it is not that of their declaration. Any others follow.
    stored_order: ClassVar[tuple[str, ...]] = ()

    @model_serializer(mode="wrap")
    def _as_stored(self, serialise: SerializerFunctionWrapHandler) -> dict[str, Any]:
        fields, declared = serialise(self), type(self).model_fields
        for base in type(self).__mro__:
            for name in vars(base).get("later_fields", ()):
                if getattr(self, name) == declared[name].default:
                    fields.pop(name, None)
        return self._in_stored_order(fields)

    def _in_stored_order(self, fields: dict[str, Any]) -> dict[str, Any]:
        return {name: fields[name] for name in self.stored_order if name in fields} | fields


class Extensible(Record):
    """Settings to which each domain adds its own keys, in a subclass. Two are equal if the same keys are set alike."""

    @classmethod
    def of(cls, settings: "Extensible | Mapping[str, Any]") -> Self:
        """Return the same settings with this class's keys."""
        if isinstance(settings, cls):
            return settings
        return cls.model_validate(settings.given if isinstance(settings, Extensible) else settings)

    @property
    def given(self) -> dict[str, Any]:
        """The keys that are not at their defaults."""
        declared, named = type(self).model_fields, self.model_fields_set
        values = vars(self).items()
        return self._in_stored_order(
            {key: value for key, value in values if key in named and value != declared[key].default}
        )

    def keys_beyond(self, kind: "type[Extensible]") -> list[str]:
        """Return the given keys that `kind` does not declare."""
        return [key for key in self.given if key not in kind.model_fields]

    def __eq__(self, other: object) -> bool:
        # Planning a sweep compares thousands of these.
        if type(other) is type(self):
            return vars(self) == vars(other)
        return isinstance(other, Extensible) and self.given == other.given

    def __hash__(self) -> int:
        return hash(frozenset(self.given.items()))


def spell(value: object) -> str:
    """A setting's value as it is typed on a command line."""
    if value is None:
        return "null"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(spell, value))}]"
    return str(value).lower() if isinstance(value, bool) else str(value)


def without_interpolation(text: str) -> str:
    """Text with each `${` escaped, so that a config holds it as it is."""
    return re.sub(r"(\\*)(\$\{)", r"\1\1\\\2", text)


def text_argument(text: str) -> str:
    """Text as the value of a key, quoted if a sweep would split or change it."""
    if re.fullmatch(r"[\w./:~+=*@-]+", text) and text != "null":
        return text
    # Backslashes are special only before an interpolation, a quote or the end. There they are doubled.
    text = without_interpolation(text)
    text = re.sub(r'(\\*)"', r'\1\1\\"', text)
    text = re.sub(r"(\\+)$", r"\1\1", text)
    return f'"{text}"'


def leaves(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings under their dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, Mapping):
            flat |= leaves(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def nested(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The reverse of `leaves`."""
    tree: dict[str, Any] = {}
    for dotted_key, value in settings.items():
        *parents, key = dotted_key.split(".")
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[key] = value
    return tree


def flatten(settings: Mapping[str, Any]) -> dict[str, str]:
    """Nested settings under their dotted keys, spelt as on a command line."""
    return {key: spell(value) for key, value in leaves(settings).items()}


def same_value(first: str, second: str) -> bool:
    """Whether two spellings mean one value, as 1e-3 and 0.001 do."""
    try:
        return first == second or float(first) == float(second)
    except ValueError:
        return False
