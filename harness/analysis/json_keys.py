"""How the fields of a row, which is a frozen dataclass, become the keys of the JSON."""

from dataclasses import dataclass, fields
from functools import cache


@dataclass(frozen=True)
class JsonKey:
    """The annotation of a field whose key differs from its name."""

    key: str | None


# The annotation of a field that only the reports' wording uses.
NOT_IN_JSON = JsonKey(None)


@cache
def json_keys(row_type: type) -> dict[str, str]:
    """The key of each field that the JSON holds, by the field's name."""
    keys = {}
    for field in fields(row_type):
        (annotation,) = getattr(field.type, "__metadata__", [JsonKey(field.name)])
        if annotation.key:
            keys[field.name] = annotation.key
    return keys
