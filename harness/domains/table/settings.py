"""The keys of `dataset.*` that are for tables. conf/dataset/table.yaml explains them."""

import json
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from harness.core.fields import as_list
from harness.core.source import DataSource, absolute_if_found


def _schema_text(schema: Any) -> Any:
    """Turn a dictionary from Python into JSON, which can be hashed and stored."""
    return json.dumps(schema, ensure_ascii=False, default=_as_json) if isinstance(schema, Mapping) else schema


def _as_json(value: Any) -> Any:
    """Convert NumPy's numbers and arrays, and dates."""
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _headings(names: Any) -> list[str]:
    return [str(name) for name in as_list(names)]


class _WithSchema:
    """A model that declared this field itself would get a warning, since pydantic once had a method of that name."""

    schema: Annotated[str | None, BeforeValidator(_schema_text)] = None


class TableSource(_WithSchema, DataSource):  # type: ignore[misc]
    later_fields = ("schema", "decimal", "codes", "quoting")

    decimal: Literal["point", "comma"] | None = None
    codes: Annotated[tuple[str, ...], BeforeValidator(_headings)] | None = None
    quoting: bool | None = None

    @property
    def report_settings(self) -> tuple[object, ...]:
        return *super().report_settings, bool(self.schema)

    def _absolute_paths(self) -> dict[str, Any]:
        is_file = self.schema and not self.schema.startswith("{")
        return super()._absolute_paths() | ({"schema": absolute_if_found(str(self.schema))} if is_file else {})
