"""Robustness over training: each call of `harness.evaluate` with a `step` adds a model and a point on a curve."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from harness.api.arguments import checked
from harness.core.errors import HarnessError
from harness.core.fields import NonNegativeCount, Settings
from harness.runner.job import PlannedJob
from harness.runner.models.stored import RequestedModel, spec_as_stored
from harness.runner.record import Finished
from harness.store.base import Store
from harness.store.curves import CURVE_TAG, log_point
from harness.store.models import model_hash, model_named


class Point(Settings):
    name: str
    step: NonNegativeCount

    def model_of(self, job: PlannedJob) -> RequestedModel:
        """Each step's weights are a model of their own, which can be compared like any other."""
        name = f"{self.name}-step{self.step}"
        earlier = model_named(job.workspace.store, name)
        hash_now = model_hash(spec_as_stored(job.workspace, job.model))
        # Training that resumes from a checkpoint repeats steps, and must not stop over a name.
        if earlier and earlier.hash != hash_now:
            name += f"-{hash_now[:8]}"
        return replace(job.model, name=name, tags={**job.model.tags, CURVE_TAG: self.name, "step": str(self.step)})

    def log(self, store: Store, finished: Finished, tags: Mapping[str, str]) -> None:
        summary = finished.summary
        bounds = {
            "clean_accuracy": summary.clean_accuracy_bounds,
            "robust_accuracy": summary.robust_accuracy_bounds,
            "success_rate": summary.success_rate_bounds,
        }
        metrics = {}
        for name, ends in bounds.items():
            if ends is None:
                continue
            metrics[name] = ends[0]
            if ends[1] != ends[0]:
                metrics[f"{name}_high"] = ends[1]
        run = finished.evaluation
        log_point(store, self.name, self.step, run.title, metrics, tags, dataset=run.dataset)


def point_of(name: str | None, step: Any, store: object) -> Point | None:
    if step is None:
        return None
    if name is None or store is None:
        raise HarnessError("step adds a point to a curve in the store. Pass name and store too.")
    return checked(Point, {"name": name, "step": step})
