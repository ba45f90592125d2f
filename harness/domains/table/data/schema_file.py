"""A schema as users write it. Problems raise ValueError."""

import math
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import BeforeValidator, Field, InstanceOf, ValidationError, model_validator

from harness.core.errors import UNKNOWN_KEY, first_line, suggest
from harness.core.fields import Settings, as_list
from harness.domains.table.data.raw_table import MAX_COLUMNS
from harness.domains.table.rows.features import Direction
from harness.domains.tabular.text_files import file_text

MAX_CONSTRAINTS = 1000
DRAFT_HEADER = """\
# The types and bounds were inferred from the data. Edit this file, and name it in dataset.schema.
# A feature may also have `mutable: false`, or `direction: up` or `down`. Columns that are no features go in `ignore`.
# For attack.norm=cost, give each feature that may change a price for one unit or another category, as in `cost: 2`.
# A constraint reads like `debt <= 3 * income` or `age >= 21 or debt <= 10000`.
"""
Texts = Annotated[tuple[str, ...], BeforeValidator(lambda value: as_list(value) if value else ())]
Bound = Annotated[str, BeforeValidator(str)]


class Quoted(str):
    """A value in quotes, which is a name even if it looks like a number."""


def _price(text: Any) -> float:
    try:
        price = float(text)
    except (TypeError, ValueError):
        price = math.nan
    if not 0 <= price < math.inf:
        raise ValueError(
            f"a price is a finite number from 0 up, such as 2.5, and not {str(text)[:40]}. If no price buys a change, "
            "write `mutable: false`"
        )
    return abs(price)


class Entry(Settings):
    """One feature of a schema. Bounds and values that are left out come from the data."""

    type: Literal["integer", "real", "category", "time"]
    # Bounds are texts, since one may be a date, or have more digits than a float.
    min: Bound | None = None
    max: Bound | None = None
    values: Annotated[tuple[InstanceOf[str], ...], Field(min_length=1)] | None = None
    mutable: bool = True
    direction: Direction | None = None
    cost: Annotated[float, BeforeValidator(_price)] | None = None

    @model_validator(mode="after")
    def _fits_its_type(self) -> Self:
        if self.type == "category" and (self.min, self.max, self.direction) != (None, None, None):
            raise ValueError("a category has no min, max or direction")
        if self.type != "category" and self.values:
            raise ValueError("only a category has values")
        if self.cost is not None and not self.mutable:
            raise ValueError("it has a cost, but cannot change. Remove `cost` or `mutable: false`")
        bounds = [_finite(bound) for bound in (self.min, self.max) if bound is not None and self.type != "time"]
        if bounds != sorted(bounds):
            raise ValueError("its min is above its max")
        return self


def _finite(bound: str) -> float:
    try:
        number = float(bound)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"its bound {bound[:40]} is no finite number")
    return number


class SchemaFile(Settings):
    label: str | None = None
    features: Annotated[dict[str, Entry], Field(min_length=1)]
    ignore: Texts = ()
    constraints: Annotated[Texts, Field(max_length=MAX_CONSTRAINTS)] = ()


class _Loader(yaml.BaseLoader):  # type: ignore[misc]
    """Leaves every value as text, where YAML would take the category `no` for false and `010` for 8."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        if isinstance(parent, yaml.MappingNode) and len(parent.value) >= MAX_COLUMNS:
            raise ValueError(f"it has over {MAX_COLUMNS:,} keys, which is the limit of columns. Give a part of them.")
        return super().compose_node(parent, index)

    def construct_sequence(self, node: Any, deep: bool = False) -> Any:
        values = zip(super().construct_sequence(node, deep), node.value, strict=True)
        return [Quoted(value) if getattr(item, "style", None) else value for value, item in values]

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        keys = Counter(key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode))
        if twice := [key for key, count in keys.items() if count > 1]:
            raise ValueError(f"it has {twice[0]} twice. Remove one.")
        mapping = super().construct_mapping(node, deep)
        # In braces, YAML reads `cost: 1,500` as a cost of 1 and a key 500.
        if digits := [key for key, value in mapping.items() if value == "" and key.replace(".", "").isdecimal()]:
            line = node.start_mark.line + 1
            raise ValueError(f"line {line} has a number with a comma before {digits[0]}. Write it like 1500 or 1.5.")
        return {key: value for key, value in mapping.items() if value not in ("", "null", "~")}


def read_schema(location: str) -> SchemaFile:
    """Read the schema at `location`: a path, or the JSON of a schema that was handed over in Python."""
    text = location if is_inline(location) else file_text(Path(location), None, "the schema")
    try:
        return SchemaFile.model_validate(yaml.load(text, _Loader))
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f"line {mark.line + 1}" if mark else "it"
        cause = getattr(error, "problem", None) or first_line(error)
        raise ValueError(
            f"{place} is not valid YAML ({cause}). Indent with spaces, and put a constraint in quotes if it begins "
            "with a backtick or a quote."
        ) from error
    except ValidationError as error:
        raise ValueError(_complaint(error)) from error


def is_inline(location: str) -> bool:
    return location.startswith("{")


def draft_text(label: str, entries: dict[str, dict[str, Any]]) -> str:
    def dumped(content: dict[str, Any], flow: bool | None) -> str:
        return yaml.safe_dump(content, sort_keys=False, allow_unicode=True, default_flow_style=flow, width=10**6)

    features = dumped({"features": entries}, None)
    return f"{DRAFT_HEADER}{dumped({'label': label}, False)}{features}ignore: []\nconstraints: []\n"


def _complaint(error: ValidationError) -> str:
    problem = error.errors()[0]
    place = ".".join(map(str, problem["loc"]))
    if problem["type"] in UNKNOWN_KEY:
        keys = (SchemaFile if len(problem["loc"]) == 1 else Entry).model_fields
        return f"{place} is no key of a schema. {suggest(str(problem['loc'][-1]), keys)}"
    if problem["type"] in ("model_type", "dict_type", "missing"):
        return (
            f"{place or 'it'} is missing or incomplete. Write lines such as `age: {{type: integer}}` under `features:`."
        )
    reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    return f"{place} is not valid: {reason}."
