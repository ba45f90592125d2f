"""The registered versions and runs that a model was fetched from. They are tags, and no part of its identity."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from pydantic import ValidationError

from harness.core.fields import Settings
from harness.core.hashing import digest
from harness.core.visible import visible_line
from harness.store.base import Store
from harness.store.runs import DESCRIPTION_TAG, MAX_TAG_LENGTH

# One tag for each source, which the harness reads back.
RECORD_PREFIX = "harness.fetched."
# One tag for each of these fields, for people to see and filter by.
SHOWN_PREFIX = "harness.source."
SHOWN_FIELDS = ("uri", "name", "version", "run_id", "model_id")


class ModelSource(Settings):
    """What a `models:/` or `runs:/` URI meant when it was fetched. What does not apply is empty."""

    # As the user gave it.
    uri: str
    name: str = ""
    version: str = ""
    run_id: str = ""
    model_id: str = ""
    # Markdown links to their pages, where those have an address.
    links: tuple[str, ...] = ()

    @property
    def text(self) -> str:
        return f"{self.uri} is {self.meaning}"

    @property
    def meaning(self) -> str:
        parts = {
            f"version {self.version} of {self.name}": self.name,
            f"logged model {self.model_id}": self.model_id,
            f"from run {self.run_id}": self.run_id,
        }
        return ", ".join(part for part, applies in parts.items() if applies)

    @property
    def markdown(self) -> str:
        escaped = re.sub(r"[\\`*_\[\]()<>&~|$]", r"\\\g<0>", visible_line(self.text))
        return " · ".join([escaped, *self.links])


@dataclass(frozen=True)
class ResolvedModel:
    """Where a URI led. It names no server, whose address can hold a password, so it can be handed to a worker."""

    uri: str
    # Of those that are tried in turn.
    server_number: int
    # A URI that means the same files wherever an alias moves.
    files: str
    sources: tuple[ModelSource, ...]


def sources_of(store: Store, run_id: str) -> list[ModelSource]:
    return sources_in(store.tags(run_id))


def sources_in(tags: Mapping[str, str]) -> list[ModelSource]:
    sources = []
    for key, value in sorted(tags.items()):
        if key.startswith(RECORD_PREFIX):
            # No figure rests on it, and the next fetch writes it again.
            with suppress(ValidationError):
                sources.append(ModelSource.model_validate_json(value))
    return sources


def add_sources(store: Store, run_id: str, new: Sequence[ModelSource]) -> None:
    """Add to a run's sources. The same files can arrive as several versions, and their results hold for each."""
    if not new:
        return
    by_key = {_record_key(source): source for source in (*new, *sources_of(store, run_id))}
    sources = sorted(by_key.values(), key=lambda source: (source.name, source.version.zfill(20), source.uri))
    tags = {key: source.model_dump_json() for key, source in by_key.items()}
    for field in SHOWN_FIELDS:
        if values := dict.fromkeys(getattr(source, field) for source in sources if getattr(source, field)):
            tags[SHOWN_PREFIX + field] = ", ".join(values)[-MAX_TAG_LENGTH:]
    present = store.tags(run_id)
    tags[DESCRIPTION_TAG] = _description(present, sources)
    store.set_tags(run_id, {key: value for key, value in tags.items() if present.get(key) != value})


def _record_key(source: ModelSource) -> str:
    return RECORD_PREFIX + digest([getattr(source, field) for field in SHOWN_FIELDS])[:12]


def _description(tags: Mapping[str, str], sources: Iterable[ModelSource]) -> str:
    """People edit descriptions, so this only adds a paragraph for each source that is new to the run."""
    description = tags.get(DESCRIPTION_TAG, "")
    for source in sources:
        longer = f"{description}\n\n{source.markdown}".lstrip("\n")
        if _record_key(source) not in tags and source.markdown not in description and len(longer) <= MAX_TAG_LENGTH:
            description = longer
    return description
