"""Giving a model each category as it knows it. A text file has no types, and its cells may have stray spaces."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas
from numpy.typing import NDArray

from harness.core.errors import HarnessError, suggest
from harness.domains.table.data.cell_values import category_values, meaning
from harness.domains.table.models.known_categories import Known
from harness.domains.table.models.user_call import answers
from harness.domains.table.rows.features import Feature
from harness.domains.table.rows.feed import Feed
from harness.domains.table.rows.forms import Categories

# pandas reads these as gaps, so a model that it fed has never seen them.
GAPS_IN_PANDAS = ("NA", "N/A", "n/a", "#N/A", "#NA", "<NA>", "NULL", "null", "NaN", "nan", "None")
MOST_NAMED = 3
ROWS_ASKED = 1000
NO_CATEGORY = "a category that no data has"


def as_known(feature: Feature, known: Sequence[Known]) -> Categories | None:
    """The form of a file's column in the model's own spelling. None if the model has no categories for it."""
    form = feature.form
    if not (isinstance(form, Categories) and form.spellings):
        return None
    values = [value for entry in known if entry.column == feature.name for value in entry.values]
    values = values or list(_likeliest(form, [entry for entry in known if entry.column is None]))
    if not values:
        return None
    alike: dict[Any, list[Any]] = {}
    for value in dict.fromkeys(values):
        alike.setdefault(meaning(value), []).append(value)
    *spellings, gaps = form.spellings
    found = [_match(feature, cell, spelt, alike) for cell, spelt in zip(form.cells, spellings, strict=True)]
    are_names = any(isinstance(value, str) for value in values)
    keeps_spaces = any(isinstance(match, str) and match != match.strip() for match in found)
    cells = []
    for cell, spelt, match in zip(form.cells, spellings, found, strict=True):
        if match is not None:
            cells.append(match)
        elif spelt and spelt <= set(GAPS_IN_PANDAS):
            cells.append(np.nan)
        elif are_names:
            cells.append(min(spelt) if spelt and (keeps_spaces or not isinstance(cell, str)) else str(cell))
        else:
            cells.append(cell if isinstance(meaning(cell), str) else meaning(cell))
    gap = next((text for text in sorted(gaps) if text in values), np.nan)
    return replace(form, cells=tuple(cells), gap=gap, is_doubtful=False)


def as_hashed(feed: Feed, rows: NDArray[Any], scores: Callable[[Any], Any]) -> Feed:
    """Return the feed with each file's column in the spelling of a model that keeps only hashes of its categories.

    That is the spelling in which most rows score otherwise than with a category that the model cannot know.
    """
    rows = rows[:: -(-len(rows) // ROWS_ASKED)]
    for index in feed.columns:
        form = feed.form(index)
        if index in feed.forms or not (isinstance(form, Categories) and form.spellings):
            continue
        as_written = tuple(min(spelt, default=cell) for cell, spelt in zip(form.cells, form.spellings, strict=False))
        as_read = category_values(map(str, form.cells), ".")
        styles = [form.cells, as_written, tuple(as_read[str(cell)] for cell in form.cells)]
        if len({tuple(map(str, cells)) for cells in styles}) == 1:
            continue
        *feeds, unknown = (
            replace(feed, forms={**feed.forms, index: replace(form, cells=cells, is_doubtful=False)})
            for cells in (*styles, (NO_CATEGORY,) * len(form.cells))
        )
        if (baseline := answers(scores, unknown.rows(rows))) is None:
            continue
        replies = (answers(scores, each.rows(rows)) for each in feeds)
        counts = [0 if reply is None else (reply != baseline).any(1).sum() for reply in replies]
        if max(counts):
            feed = feeds[np.argmax(counts)]
    return feed


def checked_categories(entry: Known, feature: Feature, form: Any) -> str | None:
    """A note on the categories that the model treats as unknown. One that it would fail on or misread is an error."""
    if not isinstance(form, Categories):
        _require_numbers_known(entry, feature)
        return None
    values = set(entry.values)
    unseen = [cell for cell in form.cells if cell not in values and not pandas.isna([cell])[0]]
    if not unseen:
        return None
    named = ", ".join(map(repr, unseen[:MOST_NAMED])) + (" and more" if len(unseen) > MOST_NAMED else "")
    hint = suggest(str(unseen[0]), map(str, values))
    if not entry.tolerates_others:
        raise HarnessError(
            f"The model never saw the category {named} in {feature.name}, and cannot take it. Correct or remove the "
            f"rows that have it, and take it out of the schema's values. {hint}"
        )
    folded = {_folded(value) for value in values}
    misspelt = [cell for cell in unseen if _folded(cell) in folded]
    if form.spellings and not feature.is_listed and (misspelt or len(unseen) == len(form.cells) > 1):
        first = (misspelt or unseen)[0]
        raise HarnessError(
            f"The file has {first!r} in {feature.name}, which the model would treat as unknown. Spell the column as "
            "in training, or confirm it by listing its values in the schema. "
            f"{suggest(str(first), map(str, values))}"
        )
    return f"it never saw {named} in {feature.name}, and treats that as unknown"


def _match(feature: Feature, cell: Any, spelt: frozenset[str], alike: dict[Any, list[Any]]) -> Any:
    """Return the model's own value for a category, or None if the model does not know it."""
    candidates = alike.get(meaning(cell), [])
    if len(candidates) > 1:
        candidates = [value for value in candidates if value in (spelt or {cell})] or candidates
    if len(candidates) > 1:
        raise HarnessError(
            f"The model tells {candidates[0]!r} from {candidates[1]!r} in {feature.name}, and in a text file such "
            "spaces and zeros make no other category. Give the data as Parquet or as a DataFrame."
        )
    return candidates[0] if candidates else None


def _likeliest(form: Categories, untraced: Sequence[Known]) -> Sequence[Any]:
    """Return the values of the encoder that knows most of a column's names, where a user's step hides which gets it."""
    names = {meaning(cell) for cell in form.cells if isinstance(cell, str)}

    def shared(entry: Known) -> int:
        return len(names & {meaning(value) for value in entry.values if isinstance(value, str)})

    best = max(untraced, key=shared, default=None)
    return best.values if best and 2 * shared(best) > len(names) else ()


def _folded(value: Any) -> str:
    return " ".join(str(value).casefold().split())


def _require_numbers_known(entry: Known, feature: Feature) -> None:
    problem = None
    if any(isinstance(value, str) for value in entry.values):
        problem = f"with names such as {entry.values[0]!r}, and the data has numbers"
    elif not entry.tolerates_others and feature.can_change:
        is_small = feature.is_whole and feature.high - feature.low < len(entry.values)
        numbers = range(int(feature.low), int(feature.high) + 1) if is_small else ()
        if not (is_small and {feature.form.cell(float(number)) for number in numbers} <= set(entry.values)):
            problem = "and would fail on a number between its values"
    if problem:
        raise HarnessError(
            f"The model takes {feature.name} as a category, {problem}. Set its type to category in the schema."
        )
