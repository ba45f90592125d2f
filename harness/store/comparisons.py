"""Saved comparisons and cards in the store."""

import json
import logging
import time
from collections.abc import Mapping, Sequence
from typing import Any

from harness.core.errors import HarnessError, suggest
from harness.core.hashing import digest
from harness.store.base import Store
from harness.store.descriptions import DESCRIPTION_TAG, describe_card, describe_comparison
from harness.store.runs import NewRun
from harness.store.view import GROUP_TAG

logger = logging.getLogger(__name__)

DOCUMENT_FILE = "comparison.json"


def save_comparison(store: Store, document: Mapping[str, Any], content: bytes, markdown: bytes) -> str:
    """Returns the run id. If the very same comparison is saved already, that is the id of the earlier run."""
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
    """Returns the run id. If the very same card is saved already, that is the id of the earlier run."""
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
