"""Robustness over training: each evaluation with a `step` adds a model, and a point on a curve."""

from dataclasses import replace

from harness.core.specs import ModelRequest
from harness.runner.models.stored import RequestedModel, spec_as_stored
from harness.runner.record import Finished
from harness.runner.workspace import Workspace
from harness.stats.summary import false_positive_bounds
from harness.store.base import Store
from harness.store.records.curves import CURVE_TAG, log_point
from harness.store.records.models import model_hash, model_named


def at_step(workspace: Workspace, model: RequestedModel, step: int) -> RequestedModel:
    """Name a step's weights after their curve. They are a model of their own, to be compared like any other."""
    name = f"{model.name}-step{step}"
    earlier = model_named(workspace.store, name)
    hash_now = model_hash(spec_as_stored(workspace, model))
    # Training that resumes from a checkpoint repeats steps, and must not stop over a name.
    if earlier and earlier.hash != hash_now:
        name += f"-{hash_now[:8]}"
    return replace(model, name=name, tags={**model.tags, CURVE_TAG: model.name, "step": str(step)})


def log_step(store: Store, request: ModelRequest, finished: Finished) -> None:
    assert request.name is not None and request.step is not None
    metrics: dict[str, float] = {}
    for name in ("clean_accuracy", "robust_accuracy", "success_rate"):
        if bounds := getattr(finished.summary, f"{name}_bounds"):
            low, high = bounds
            metrics |= {name: low} if low == high else {name: low, f"{name}_high": high}
    if flagged := false_positive_bounds(finished.outcomes):
        metrics["false_positive_rate"] = flagged[1]
    run = finished.evaluation
    # The metrics keep their names, so the series says that they are recalls.
    series = f"{run.title} {run.words.subject}" if run.evaded else run.title
    log_point(store, request.name, request.step, series, metrics, request.tags, dataset=run.dataset)
