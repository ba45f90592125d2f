"""Stored models by name, run id or glob."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from harness.core.errors import HarnessError, suggest
from harness.store.evaluations import Evaluation
from harness.store.models import StoredModel

SHORTEST_ID_PREFIX = 8


def models_matching(
    pattern: str, models: Sequence[StoredModel], evaluations: Sequence[Evaluation] = ()
) -> list[StoredModel]:
    """An exact name wins, so a name with `*` or `[` stays itself. An evaluation's id stands for its model."""
    found = [model for model in models if model.name == pattern]
    if not found and len(pattern) >= SHORTEST_ID_PREFIX:
        evaluated = {run.model_name for run in evaluations if run.run_id.startswith(pattern)}
        found = [model for model in models if model.run_id.startswith(pattern) or model.name in evaluated]
    if not found:
        found = [model for model in models if fnmatchcase(model.name, pattern)]
    if not found:
        hint = suggest(pattern, (model.name for model in models))
        raise HarnessError(f"No stored model matches {pattern}. {hint} `harness list` shows them all.")
    return found
