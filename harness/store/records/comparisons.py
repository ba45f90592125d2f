"""Saved comparisons and cards, and the Markdown that the MLflow UI shows in their overview."""

import json
import logging
import re
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from harness.core.errors import HarnessError, suggest
from harness.core.hashing import digest
from harness.core.visible import visible
from harness.core.words import fine_percent
from harness.store.base import Store
from harness.store.runs import DESCRIPTION_TAG, GROUP_TAG, MAX_TAG_LENGTH, NewRun

logger = logging.getLogger(__name__)

DOCUMENT_FILE = "comparison.json"
# Of the lines. The rest of the tag is for the closing sentences, and for a copy's longer links.
MAX_LENGTH = MAX_TAG_LENGTH - 800
# Markup, and what starts a list, an emoji, a mention or a link. An underscore inside a word is none of them.
MARKUP = re.compile(r"[\\`*\[\]<>&|~#@\n\r]|(?<![^\W_])_|_(?![^\W_])|:(?! )|^[^a-zA-Z]|(?i:(?<=www))\.|\.(?=\.)")


def save_comparison(store: Store, document: Mapping[str, Any], content: bytes, markdown: bytes) -> str:
    """Save a comparison and return its run's id, or that of an earlier run with the very same comparison."""
    identity = digest(content.decode())
    if same := _whole_run(store, "comparison", identity):
        return same
    models = document["models"]
    attacks = [attack["selector"] for attack in document["attacks"]]
    description = describe_comparison(document, store.run_link)
    run = NewRun(
        kind="comparison",
        name=f"comparison of {len(models)} models · {', '.join(attacks)}"[:200],
        record={},
        files={DOCUMENT_FILE: content, "comparison.md": markdown},
        started=time.time(),
        hashes={"document_hash": identity},
        tags={"sweep": "comparisons", GROUP_TAG: "comparisons", DESCRIPTION_TAG: description},
        params={
            "dataset": document["dataset"],
            "models": ", ".join(model["name"] for model in models),
            "attacks": ", ".join(attacks),
            "protocol.seed": str(document["protocol"]["seed"]),
            "protocol.samples": str(document["protocol"]["samples"]),
        },
        metrics={"R_by_rank": [model["R"] for model in models]},
    )
    return store.write(run)


def save_card(store: Store, model_name: str, files: Mapping[str, bytes], summary: Sequence[str] = ()) -> str:
    """Save a card and return its run's id, or that of an earlier run with the very same card."""
    identity = digest([content.decode() for content in files.values()])
    if same := _whole_run(store, "card", identity):
        return same
    run = NewRun(
        kind="card",
        name=f"{model_name} · card",
        record={"model_name": model_name},
        files=files,
        started=time.time(),
        hashes={"document_hash": identity},
        tags={"sweep": "cards", GROUP_TAG: "cards", "model_name": model_name, DESCRIPTION_TAG: describe_card(summary)},
    )
    return store.write(run)


def load_comparison(store: Store, typed_id: str) -> tuple[str, dict[str, Any]]:
    """The run id and the document of a comparison, given its run id, the start of one, or `last`."""
    ids = [run.id for run in store.runs("comparison")]
    if typed_id == "last" and store.damage.unreadable_with("harness.kind", "comparison") and ids:
        logger.warning(f"The last comparison that can be read is {ids[-1][:8]}.")
    found = ids[-1:] if typed_id == "last" else [run_id for run_id in ids if run_id.startswith(typed_id)]
    if len(found) != 1:
        problem = "Several saved comparisons start with" if found else "There is no saved comparison"
        raise HarnessError(f"{problem} {typed_id}. {suggest(typed_id, (run_id[:8] for run_id in found or ids))}")
    try:
        return found[0], json.loads(store.read(found[0], DOCUMENT_FILE))
    except ValueError as error:
        raise store.damaged(found[0], DOCUMENT_FILE, error) from error


def _whole_run(store: Store, kind: str, identity: str) -> str | None:
    runs = store.runs(kind, document_hash=identity)
    return next((run.id for run in runs if store.has_whole(run.id, run.checksums)), None)


def describe_comparison(document: Mapping[str, Any], run_link: Callable[[str], str]) -> str:
    """The verdict, and a line for each model. Links give way where they would crowd out a model."""
    is_ranked = bool(document["attacks"])
    rates = {row["model"]: row["false_positive_rate"] for row in document.get("operating_points", ())}
    plain, linked, with_sources = [], [], []
    for model in document["models"]:
        name = _text(model["name"])
        rank, indicator = (f"Rank {model['rank']}: ", f", R = {_indicator(model)}") if is_ranked else ("", "")
        if (rate := rates.get(model["name"])) is not None:
            rank, indicator = "", f"{indicator}, false-positive rate {fine_percent(rate)}%"
        plain.append(f"- {rank}{name}{indicator}")
        linked.append(f"- {rank}[{name}]({run_link(model['run_id'])}){indicator}")
        sources = [f"[{_text(label)}]({run_link(run_id)})" for label, ids in model["runs"].items() for run_id in ids]
        with_sources.append(" · ".join([linked[-1], *sources]))
    opening = [_text(document["verdict"]), ""]
    lines = next((lines for lines in (with_sources, linked) if _fits(opening + lines)), plain)
    legend = "Lower R is more robust; brackets are 95% intervals. " if is_ranked else ""
    return _joined(opening + lines, f"{legend}Under Artifacts, comparison.md has the whole report.")


def describe_card(summary: Sequence[str]) -> str:
    closing = "Brackets are 95% intervals. Under Artifacts, card.html has the whole card."
    return _joined([f"- {_text(line)}" for line in summary], closing)


def _indicator(model: Mapping[str, Any]) -> str:
    """The rank goes by the R that failed tries would give, so that is shown where it differs."""
    text = f"{model['R']:.2f}"
    if interval := model["R_interval"]:
        text += f" [{interval[0]:.2f}, {interval[1]:.2f}]"
    pessimistic = model["R_if_failures_succeed"]
    return text if pessimistic == model["R"] else f"{text}, or {pessimistic:.2f} if failed tries count as successes"


def _fits(lines: Sequence[str]) -> bool:
    return len("\n".join(lines)) <= MAX_LENGTH


def _joined(lines: list[str], closing: str) -> str:
    if not _fits(lines):
        closing = f"The rest does not fit here. {closing}"
    while not _fits(lines):
        lines = lines[:-1]
    return "\n".join([*lines, "", closing])


def _text(text: str) -> str:
    """MLflow's Markdown honours a backslash before some characters only, but a character reference for all."""
    return MARKUP.sub(lambda found: f"&#{ord(found[0])};", visible(text))
